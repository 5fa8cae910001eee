import io
import re
import shutil
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import Error, sync_playwright
from pypdf import PdfReader

import bayes_llcm as bl
from bayes_llcm.comparison.folder import Trial
from bayes_llcm.comparison.report.analysis import score_method
from bayes_llcm.comparison.report.choice import choose
from bayes_llcm.comparison.stacks import KeptStack
from bayes_llcm.datasets.memory import digits
from bayes_llcm.metrics.resampling import Resampled

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
LONG_NAME = "A_method_whose_owner_gave_it_a_very_long_name_indeed"


@pytest.fixture(scope="module")
def scored():
    """Scores of methods that are wrong on chosen items, which are ranked in their order."""
    data = digits().with_splits()
    classes = sorted(set(data.labels))

    def stack(split, wrong):
        truth = np.searchsorted(classes, data.part(split).labels)
        chosen = np.eye(10)[(truth + np.isin(np.arange(len(truth)), wrong)) % 10]
        confidence = np.linspace(0.99, 0.5, len(truth))[:, None]
        return KeptStack.of(
            bl.MemberStack.from_probs(chosen * confidence + (1 - chosen) * (1 - confidence) / 9, classes)
        )

    truth = {split: (data.part(split).labels, None) for split in ("validation", "test")}

    def score(wrong, *notes):
        return score_method([Trial(stack("validation", wrong), stack("test", [0]), {"notes": notes})], truth, ())

    good, as_good, poor = np.arange(200, 359, 10), np.arange(197, 356, 10), np.arange(0, 359, 4)
    return {"good": score(good), "as good": score(as_good), "poor": score(poor), "warned": score(good, "Collapsed.")}


@pytest.mark.parametrize(
    ("methods", "chosen", "words"),
    [
        ({"bnn": "good", "llcm-anchored": "as good"}, "llcm-anchored", "Both methods tie. Use Anchored LLCM: it is"),
        ({"bnn": "good", "single-head": "as good", "llcm": "poor"}, "single-head", "tie for best: all but LLCM."),
        ({"bnn": "good", "llcm-anchored": "poor"}, "bnn", "Last-layer BNN does best. Use Last-layer BNN."),
        ({"llcm": "warned", "bnn": "as good"}, "bnn", "it alone has no warning. LLCM is passed over, since its fit"),
        ({"llcm-anchored": "warned", "bnn": "poor"}, "bnn", "Anchored LLCM does best. Use Last-layer BNN: it does"),
        ({"llcm": "warned"}, "llcm", "No method is recommended"),
    ],
)
def test_ties_are_said_and_a_warning_is_never_recommended(scored, methods, chosen, words):
    assert scored["good"].validation.value < scored["as good"].validation.value
    choice = choose({name: scored[kind] for name, kind in methods.items()})
    assert choice.method == chosen
    assert words in str(choice)


def test_one_of_six_equal_methods_is_seldom_called_worse_than_the_luckiest():
    picker = np.random.default_rng(0)

    def method():
        value = picker.normal()
        validation = Resampled(value, value + picker.normal(size=1000))
        return SimpleNamespace(validation=validation, validation_aurc=value, fit_warnings=list)

    tied = [len(choose({name: method() for name in "abcdef"}).tied) for _ in range(200)]
    assert 0 < 1 - np.mean(tied) / 6 < 0.04  # Plain 95% intervals give 9%.


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, y = tmp_path_factory.mktemp("report"), np.arange(450) % 3
    x = 1.5 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(450, 6))
    np.savez(folder / "my reef.npz", features=x, labels=y)
    comparison = bl.compare(folder / "my reef.npz", ["llcm-anchored"], members=5)
    guesses = {split: comparison.stacks("llcm-anchored", split)[0] for split in ("validation", "test")}
    comparison.add(
        LONG_NAME, **{split: bl.MemberStack.from_logits(-each.logits, each.classes) for split, each in guesses.items()}
    )
    comparison.save(folder / "out")
    return folder / "out/report.html"


@pytest.fixture(scope="module")
def page(report):
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=found)
        except Error:
            if found:
                raise
            pytest.skip("No browser. Install Chromium, or run: playwright install chromium")
        tab = browser.new_page()
        tab.goto(report.as_uri())
        yield tab


def test_the_answer_has_a_command_and_a_picture_comes_before_the_tables(report):
    text = report.read_text("utf-8")
    assert "bayes-llcm fit &#39;my reef.npz&#39; --method llcm-anchored --max-error 0.05" in text
    assert text.index("<pre>") < text.index("<img") < text.index("<table")


@pytest.mark.parametrize("term", ["backbone", "AURC", "k-sigma", "critical k", "temperature", "NLL", "Brier", "ECE"])
def test_a_term_is_defined_where_it_first_appears(report, term):
    body = re.sub('(src|alt)="[^"]*"', "", report.read_text("utf-8").partition("<body>")[2])
    assert re.search(r"<(dfn|dt)>[\w, ]*$", body[: body.index(term)])


def test_a_method_with_a_warning_is_not_advised_without_it(tmp_path):
    with pytest.warns(bl.ResultWarning, match="not converged"):
        bl.compare(methods={"cut short": bl.AnchoredLLCM(members=3, prior_scale=1, max_steps=1)}, out=tmp_path)
    answer = (tmp_path / "report.html").read_text("utf-8").partition('id="answer"')[2].partition("</section>")[0]
    assert answer.index("No method is recommended") < answer.index("not converged") < answer.index("Once that is")
    assert "bl.fit_survey(" in answer


def test_a_closed_section_opens_on_the_screen(page):
    term = page.get_by_text("Top-2 gap").first
    for shown in (False, True):
        assert term.is_visible() == shown
        page.get_by_text("More metrics").click()


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_printing_keeps_every_cell_the_shading_and_the_closed_sections(page, paper):
    sheets = PdfReader(io.BytesIO(page.pdf(format=paper, print_background=False))).pages
    text = unicodedata.normalize("NFKC", " ".join(sheet.extract_text() for sheet in sheets))  # Fonts join "fi".
    printed = "".join(text.split())
    rows = ["".join(row.split()) for row in page.locator("tr").all_text_contents()]
    assert len(rows) == 20
    assert [row for row in rows if row not in printed] == []
    assert printed.count("Shareofthetrueclass") == 2  # In each method's confusion matrix.
    operations = (each for sheet in sheets for each in sheet.get_contents().operations)
    fills = [tuple(round(255 * part) for part in colour) for colour, name in operations if name == b"rg"]
    assert page.locator(".marked").count() > 0
    assert (0xFB, 0xE8, 0xBD) in fills
