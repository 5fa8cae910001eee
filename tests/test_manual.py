"""The site builds strictly and stands alone, its reference is whole, and the tutorials do as they say."""

import inspect
import re
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pandas as pd
import pytest
import site_hooks
import update_tutorials
from playwright.sync_api import Error, expect, sync_playwright

import bayes_llcm as bl
from bayes_llcm.cli import main

NUMBER = re.compile(r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?%?")


@pytest.fixture(scope="module")
def site_folder(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    built = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.fixture(scope="module")
def site(site_folder):
    """The text of each page."""
    return {path.relative_to(site_folder).as_posix(): path.read_text("utf-8") for path in site_folder.rglob("*.html")}


@pytest.fixture
def tab(site_folder):
    """The front page in a browser. The search needs a server."""
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    handler = partial(SimpleHTTPRequestHandler, directory=site_folder)
    with sync_playwright() as playwright, ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        try:
            page = playwright.chromium.launch(executable_path=found).new_page()
        except Error:
            if found:
                raise
            pytest.skip("No browser. Install Chromium, or run: playwright install chromium")
        Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--max-error", "--among", "--no-browser"])
def test_the_search_has_a_flags_entry_among_its_first_three_pages(tab, flag):
    tab.get_by_role("textbox", name="Search").press_sequentially(flag)
    first_pages = tab.locator(".md-search-result__item:nth-child(-n + 3)")
    hits = first_pages.locator('a[href*="reference/commands.html#"] h2', has_text=flag)
    expect(hits.first).to_be_visible(timeout=60_000)


@pytest.mark.slow
def test_each_methods_guide_opens_with_an_equation_in_mathml(site):
    for name in ("methods", "llcm", "bnn", "anchored", "laplace", "dropout", "whole-networks"):
        assert 'display="block"' in site[f"guides/{name}.html"].partition("<h2")[0], name
    assert [name for name, page in site.items() if "arithmatex" in page] == []
    equations = re.findall(r"<math.*?</math>", "".join(site.values()), re.DOTALL)
    assert [each for each in equations if "\\" in each] == []  # A command that the converter does not know.


def test_the_librarys_pages_come_first_and_use_no_survey_words(project):
    navigation = (project / "mkdocs.yml").read_text("utf-8").partition("\nnav:")[2]
    library = re.match(r"\n  - Home: .*\n  - Library:\n((?:    .*\n)+)", navigation)[1]
    survey_word = re.compile(r"\b(?:survey|photo|dive|point)s?\b|(?<![\w-])--[a-z][\w-]*", re.IGNORECASE)
    found = {}
    for name in re.findall(r"\S+\.md", library):
        without_targets = re.sub(r"\]\(.*?\)", "", (project / "docs" / name).read_text("utf-8"))
        found[name] = survey_word.findall(without_targets)
    assert found and {name: words for name, words in found.items() if words} == {}


@pytest.mark.slow
def test_the_site_has_every_name_and_flag_and_loads_nothing_from_other_hosts(site):
    reference = "".join(page for name, page in site.items() if name.startswith("reference/"))
    assert [name for name in bl.__all__ if reference.count(f' id="bayes_llcm.{name}"') != 1] == []
    flags = {flag for command in main.commands.values() for each in command.params for flag in each.opts}
    assert [flag for flag in flags if flag.startswith("--") and flag not in site["reference/commands.html"]] == []
    from_elsewhere = re.compile(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="(?:https?:)?//[^"]*')
    assert from_elsewhere.findall("".join(site.values())) == []


def test_the_plain_reference_links_each_public_name_to_its_source(project):
    pages = "".join(path.read_text("utf-8") for path in (project / "docs/reference").glob("*.md"))
    sources = {name: inspect.getmodule(getattr(bl, name)).__name__.replace(".", "/") + ".py" for name in bl.__all__}
    assert dict(site_hooks.PUBLIC_NAME.findall(pages)) == sources
    assert [name for name in main.commands if f"| [`{name}`]" not in pages] == []


@pytest.mark.slow
def test_the_readmes_links_lead_somewhere(project, site):
    """MkDocs checks the manual's own."""
    links = re.findall(r"\]\(([^)#]+)(?:#([^)]+))?\)", (project / "README.md").read_text("utf-8"))
    assert links and [path for path, _ in links if not (project / path).exists()] == []
    pages = {f"docs/{name.removesuffix('.html')}.md": page for name, page in site.items()}
    assert [(path, anchor) for path, anchor in links if anchor and f'id="{anchor}"' not in pages[path]] == []


def agrees(shown, printed, leeway=1):
    """The same words, and numbers that differ no more than they do when a few items flip, as on another processor.

    What a flip is worth depends on the number of items, and not on the digits that are printed. A share of a few
    hundred items may move by 2 points, a count by 3, and any larger number by a tenth of itself. Finer claims are
    checked on the tutorial's variables. `leeway` multiplies those allowances.
    """

    def near(old, new):
        slack = 2 if old.endswith("%") else 3 if "." not in old else max(0.02, 10.0 ** -len(old.partition(".")[2]))
        old, new = (float(each.replace(",", "").removesuffix("%")) for each in (old, new))
        return abs(old - new) <= 1.001 * leeway * max(slack, 0 if abs(old) <= 1 else abs(old) / 10)

    shown, printed = (
        re.sub(r"\\textbf|[{}]", "", each) for each in (shown, printed)
    )  # A near tie may change the best.
    same_words = NUMBER.sub("0", shown).split() == NUMBER.sub("0", printed).split()
    return same_words and all(map(near, NUMBER.findall(shown), NUMBER.findall(printed)))


def test_what_counts_as_stale_output():
    assert agrees("accuracy 0.93 of 1,200, nll -0.00", "accuracy 0.91 of 1,150,  nll 0.01")
    assert not any(agrees("accuracy 0.93 True", new) for new in ("accuracy 0.90 True", "accuracy 0.93 False", ""))
    assert agrees("change -0.2%", "change +0.3%")
    assert agrees("gap -0.004, 1.7% wrong", "gap -0.007, 3.3% wrong")
    assert not any(agrees("gap -0.004, 3% wrong", new) for new in ("gap -0.030, 3% wrong", "gap -0.004, 6% wrong"))


def follow(name, folder, leeway=1):
    """Runs a page from its Markdown, checks what it shows, and returns its variables."""
    page = (update_tutorials.TUTORIALS.parent / f"{name}.md").read_text("utf-8")
    fresh, variables = update_tutorials.run(page, folder)
    shown, printed = (re.findall(r"```text\n(.*?)```", each, re.DOTALL) for each in (page, fresh))
    stale = [(old, new) for old, new in zip(shown, printed, strict=True) if not agrees(old, new, leeway)]
    assert stale == [], "Run docs/update_tutorials.py, and check that the page's words still hold."
    assert {path.name for path in folder.glob("*.png")} == set(update_tutorials.FIGURE.findall(page))
    return variables


@pytest.mark.slow
def test_bma_and_the_anchored_committee_doubt_alike_and_the_llcm_does_not(tmp_path):
    ran = follow("tutorials/bma-and-committee", tmp_path)
    stacks = ran["stacks"]
    aurc = {name: bl.evaluate(stack, ran["y_test"])["aurc"] for name, stack in stacks.items()}
    assert aurc["LLCM"] == pytest.approx(aurc["BMA"], abs=0.005)
    spread = {name: stack.std().mean().item() for name, stack in stacks.items()}
    assert spread["Anchored"] == pytest.approx(spread["BMA"], rel=0.25)
    assert spread["LLCM"] < spread["BMA"] / 5


def test_your_own_model_keeps_its_labels_and_its_error_budget(tmp_path):
    ran = follow("tutorials/your-own-model", tmp_path)
    assert (ran["decision"].label == ran["plain"].mean().argmax(1).numpy()).all()
    assert ran["wrong"][ran["decision"].accepted].mean() < 0.05 < ran["wrong"].mean()


@pytest.mark.slow
def test_a_survey_ends_with_a_label_for_every_photo_and_a_certificate_that_holds(tmp_path):
    # Each processor trains a slightly different network, and one more mistake in a sample moves an audit's cut.
    ran = follow("tutorials/certified-labels", tmp_path, leeway=4)
    final = pd.read_csv(tmp_path / "final-labels.csv")
    assert sorted(final["item"]) == sorted(ran["truth"])
    assert (final["label"] != final["item"].map(ran["truth"])).mean() <= 0.05 < ran["wrong"].mean()
    change = pd.read_csv(tmp_path / "change/differences.csv").set_index("class").loc["one"]
    before, after = (pd.Series(ran[name]).eq("one").mean() for name in ("truth", "later"))
    assert change["low"] < after - before < change["high"] < 0


def test_the_guide_caps_the_confidence_and_trains_a_committee_in_a_plain_loop(tmp_path):
    ran = follow("guides/llcm", tmp_path)
    assert 0.8 < ran["stack"].mean().max() < 0.885
    assert ran["predictive"](ran["x"]).probs.allclose(ran["network"](ran["x"]).softmax(-1), atol=1e-4)


def test_the_guides_example_of_prior_scale_prints_what_it_shows(tmp_path):
    assert follow("guides/bnn", tmp_path)["items"]["spread"].mean() > 0.25


@pytest.mark.slow
def test_a_comparison_for_a_paper_takes_25_lines(project, tmp_path):
    comparison = follow("tutorials/compare-for-a-paper", tmp_path)["comparison"]
    code = re.search(
        r"```python\n(.*?)```", (project / "docs/tutorials/compare-for-a-paper.md").read_text("utf-8"), re.S
    )
    assert len(code[1].splitlines()) <= 25
    assert comparison.table()["joint_nll"].idxmin() == "BMA"
    held = comparison.table(on="rotation 30")["shares_held"]
    assert held["BMA"] > 0.7 > held.drop("BMA").max()


@pytest.mark.slow
def test_the_workflow_finds_that_the_narrow_prior_is_too_narrow(tmp_path):
    ran = follow("tutorials/check-a-prior", tmp_path)
    narrow, wide = (
        float(ran["az"].psens(each, var_names=["weight", "bias"])["weight"].max())
        for each in ran["posteriors"].values()
    )
    assert narrow > 2 * wide
