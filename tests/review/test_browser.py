"""The page in a real browser."""

import json
import logging
import re
import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import Error, expect, sync_playwright
from werkzeug.serving import make_server

from bayes_llcm import Audit
from bayes_llcm.survey.review.store import Store
from bayes_llcm.survey.review.version import Version

expect.set_options(timeout=60_000)
ALL_TO_REVIEW = ("--k", 1e9)


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            yield playwright.chromium.launch(executable_path=found, args=["--disable-quic"])
        except Error:
            if found:
                raise
            pytest.skip("No browser. Install Chromium, or run: playwright install chromium")


@pytest.fixture
def tab(browser):
    """Opens a link, or serves an opened review, on a small laptop's screen."""
    context, faults, servers = browser.new_context(viewport={"width": 1280, "height": 600}), [], []
    logging.getLogger("werkzeug").setLevel(logging.ERROR)

    def opened(link):
        if not isinstance(link, str):
            servers.append(server := make_server("127.0.0.1", 0, link.app, threaded=True))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            link = f"http://127.0.0.1:{server.port}/token/"
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((link, "blob:")) or faults.append(request.url))
        page.goto(link)
        return press(page)

    yield opened
    context.close()
    for server in servers:
        server.shutdown()
    assert faults == []


@pytest.fixture(autouse=True)
def held_saves(monkeypatch):
    """Every save is slow, and within `with held_saves()` none ends."""
    add, free = Store.add, threading.Event()
    free.set()

    def slowly(*arguments):
        time.sleep(0.1)
        free.wait(60)
        return add(*arguments)

    @contextmanager
    def held():
        free.clear()
        try:
            yield
        finally:
            free.set()

    monkeypatch.setattr(Store, "add", slowly)
    return held


def press(page, *keys):
    for key in (None, *keys):
        if key:
            page.keyboard.press(key)
        page.wait_for_function("() => document.body.ariaBusy === 'false'")
    return page


def click(page, name):
    page.get_by_role("button", name=re.compile(name)).first.click()
    return press(page)


def text(page, selector):
    return page.locator(selector).first.text_content()


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return Path(download.value.path()).read_text("utf-8-sig")


def test_from_a_fit_to_a_certified_export(server, tab, marked_up, exported):
    """The real command. The expert knows that the left half of each photo is the first class."""
    process, link = server("--points", 25, "--max-error", 0.15, "--group-pattern", r"\d")
    assert urlsplit(link).hostname == "127.0.0.1"
    page = tab(link)

    def answer_step(step):
        while text(page, "#steps .now")[1:].startswith(step) and text(page, "#name"):
            label = marked_up.classes[int(text(page, "#name").rpartition(",")[2]) >= 30]
            assert ("±" in text(page, "#options")) == (step != "Certify")
            press(page, str(page.locator("#options b").all_text_contents().index(label) + 1))

    assert (text(page, "#steps .now"), text(page, "#counts")[:14]) == ("1Teach15 left", "0 done, about ")
    answer_step("Teach")
    page.locator("#card").get_by_role("button", name="Refit").click()
    expect(page.locator("#notices")).to_contain_text("Version 2 is ready")
    click(page, "Start the audit")
    page.locator("#confirm-yes").click()
    assert text(press(page), "#steps .now").startswith("2Certify")
    answer_step("Certify")
    assert text(press(page, "u"), "#status").startswith("Not undone. That was a blind answer")
    answer_step("Answer the rest")
    assert (text(page, "#steps .now"), text(page, "#card-title")) == ("4Export", "Certified")
    assert "needs a new audit" in text(press(page, "r"), "#confirm")
    press(page, "Enter")  # It cancels.

    click(page, "See the results")
    expect(page.locator("#unfinished")).to_be_hidden()
    assert page.locator("#groups [data-name]").count() == 6
    assert "Cover of" in downloaded(page, page.locator("#groups-download"))
    assert "'=1+1" in downloaded(page, page.get_by_role("link", name="Table (CSV)"))
    click(page, "Export")
    assert downloaded(page, page.get_by_role("link", name="methods.txt")).strip() == text(page, "#methods")
    assert re.search(r"on features from tiny-vit\d* \(", text(page, "#methods"))
    certificate = json.loads(downloaded(page, page.get_by_role("link", name="certificate.json")))
    rows = exported()
    assert sum(row["source"] == "machine" for row in rows) == certificate["accepted"] > 30
    wrong = sum(row["label"].removeprefix("'") != marked_up.classes[int(row["column"]) >= 30] for row in rows)
    assert wrong <= certificate["most_wrong"] <= 0.15 * 150

    process.kill()
    process.wait()
    assert text(press(page, "u"), "#status").startswith("Not undone. The server has stopped")


def test_the_keyboard_alone_and_text_that_looks_like_markup(review, tab, marked_up, exported):
    page = tab(review("--points", 10, "--audit", 12, *ALL_TO_REVIEW, model=marked_up.model, data=marked_up.photos))
    first, suggested = text(page, "#name"), text(page, ".option b")
    assert first.startswith("=&amp;")
    assert sorted(page.locator("#options b").all_text_contents()) == marked_up.classes
    pixel = "(c, down) => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2 + down, 1, 1).data]"
    press(page, "+", "+")
    assert page.locator("#picture").evaluate(pixel, 22) == [255, 230, 0, 255]  # The point's mark.
    press(page, *["ArrowDown"] * 25)
    assert page.locator("#picture").evaluate(pixel, -5)[3] == 255  # The photo is still in view.

    assert text(press(page, "Enter"), "#status") == f"Saved “{suggested}” for {first}."
    second = text(page, "#name")
    press(page, "2").reload()
    assert text(press(page), "#counts").startswith("2 done")
    assert text(press(page, "u"), "#name") == second
    press(page, "/").keyboard.type("<b>kelp")
    assert text(press(page, "Enter"), "#status").startswith("Undid")  # A new class takes a second key.
    press(page, "ArrowDown", "Enter")
    unsure = text(page, "#name")
    press(page, "c", "/").keyboard.type("KEL")
    assert "“<b>kelp”" in text(press(page, "Enter"), "#status")

    assert text(page, "#prompt").startswith("Audit")
    assert "%" not in text(page, "#options")
    audited = text(page, "#name")
    assert text(press(page, "Enter", "s", "g"), "#name") == audited
    assert "<b>kelp" in text(press(page, "1", "b"), "#gallery")
    assert "<b>kelp" in text(press(page, "e"), "#cover")
    page.locator("#export").press("Enter")
    expect(page.locator("#exported")).to_contain_text("Wrote labels.csv")
    rows = {row["item"].removeprefix("'"): row for row in exported()}
    assert (rows[first]["label"].removeprefix("'"), rows[second]["label"]) == (suggested, "<b>kelp")
    assert (rows[unsure]["source"], rows[unsure]["label"]) == ("human", "")
    assert sum(row["source"] == "human" for row in rows.values()) == 5
    assert not any(cell.startswith("=") for row in [*rows.values(), *exported("cover.csv")] for cell in row.values())


def test_two_tabs_never_overwrite_each_other(review, tab):
    opened = review()
    one, other = tab(opened), tab(opened)
    name, label = text(one, "#name"), text(one, ".option b")
    press(one, "1")
    assert text(press(other, "2"), "#status") == f"Not saved. {name} has just been answered “{label}” in another tab."
    assert (text(other, "#name"), text(other, "#prompt")[:12]) == (name, "You answered")
    assert text(press(other, "2"), "#status").startswith("Saved")
    assert text(press(one, "u"), "#status").startswith("Not undone")


def test_an_answer_comes_first_is_marked_and_is_kept_by_enter(review, tab, crowded):
    opened = review(*ALL_TO_REVIEW, **crowded)
    page = tab(opened)
    corrected = page.locator("#options b").nth(3).text_content()
    click(press(page, "4", "c"), "Answered")
    for label in ("Can’t tell", corrected):
        assert (text(page, ".option b"), text(page, ".option:first-child .badge")) == (label, "Your answer")
        assert text(press(page, "Enter"), "#status").startswith("Kept")
    assert [[answer.label for answer in each] for each in opened.session.histories.values()] == [[corrected], [None]]


def test_buttons_stay_put_and_undo_says_what_it_undid_and_has_a_redo(review, tab, crowded):
    opened = review("--audit", 0, *ALL_TO_REVIEW, **crowded)
    page = tab(opened)
    name, (label, other) = text(page, "#name"), page.locator("#options b").all_text_contents()[:2]
    skip, names = press(page, "1").get_by_role("button", name="Skip"), set()
    box = skip.bounding_box()
    for _ in range(15):
        page.mouse.click(box["x"] + 20, box["y"] + 10)
        names.add(text(press(page), "#name"))
        assert skip.bounding_box() == box
    assert (len(names), len(opened.session.answers)) == (15, 1)
    press(click(page, "Answered"), "2")
    assert text(click(page, "Undo"), "#status") == f"Undid “{other}” for {name}."
    assert text(click(page, "Undo"), "#status") == f"Undid “{label}” for {name}."
    assert not opened.session.answers
    assert text(press(page, "y", "y"), "#status") == f"Redid “{other}” for {name}."
    assert [answer.label for answer in opened.session.answers.values()] == [other]


def test_keys_typed_during_a_save_are_never_other_commands(review, tab, crowded, held_saves):
    opened = review(*ALL_TO_REVIEW, **crowded)
    page = tab(opened)
    with held_saves():
        page.keyboard.type("1/crab\n")
        assert text(page, "#search-note").startswith("Not saved")
    second = text(press(page), "#name")
    assert len(opened.session.answers) == 1
    assert text(press(page, "Enter"), "#status") == f"Saved “crab” for {second}."
    for key in ("Enter", "1"):
        for _ in range(4):
            page.keyboard.down(key)  # All but the first are repeats.
            press(page)
        page.keyboard.up(key)
    assert len(opened.session.answers) == 4
    assert all(answer.label for answer in opened.session.answers.values())
    assert not opened.call("state")["refit"]["message"]


def test_a_certificate_is_not_shown_for_other_items_or_after_an_undo(review, tab, survey, tmp_path):
    opened = review("--max-error", 0.02)
    opened.call("certify")
    opened.answer_all(opened.plan.asked)
    opened.answer_all(opened.plan.waiting("review")[1:])
    page = click(press(tab(opened), "Enter", "e"), "^Export")
    expect(page.locator("#exported")).to_contain_text("certificate.json")
    assert (text(press(page, "u"), "#verdict-title"), text(page, "#exported")) == ("Not certified yet", "")
    assert text(press(page, "y"), "#verdict-title") == "Certified"
    np.savez(tmp_path / "more.npz", features=np.r_[survey.features, survey.features[:5] + 1])
    page = press(tab(review(data=tmp_path / "more.npz")), "e")
    assert "these 1,505 are not the same" in text(page, "#notices")
    assert (text(page, "#verdict-title"), text(page, "#methods")) == ("Not certified yet", "")


def test_the_grid_remembers_what_was_unticked(review, tab, marked_up):
    opened = review("--points", 10, *ALL_TO_REVIEW, model=marked_up.model, data=marked_up.photos)
    page = press(tab(opened), "g")
    cells, unticked = page.locator("#cells button").count(), page.locator("#cells [aria-pressed=false]")
    press(page, "ArrowRight", "ArrowRight", "Space")
    name = unticked.get_attribute("title")
    press(page, "Escape").reload()
    press(page, "g")
    assert unticked.get_attribute("title") == name
    assert f"for {cells - 1} items" in text(press(page, "Enter"), "#status")
    assert name not in opened.session.items.names[opened.session.answered]


def test_everything_is_in_reach_of_the_mouse_on_a_small_screen(review, tab, crowded):
    page = tab(review(*ALL_TO_REVIEW, **crowded))
    for button in page.locator("header button, #actions button, #answer .bar button, footer button").all():
        expect(button).to_be_in_viewport(ratio=1)
    for name, dialog in (("Other or new class", "#search"), ("Grid of alike", "#grid"), ("Help", "#help")):
        for button in click(page, name).locator(f"{dialog} :is(.heading, .buttons) button").all():
            expect(button).to_be_in_viewport(ratio=1)
        expect(click(page, "Close").locator(dialog)).to_be_hidden()
    assert all(words in text(page, "#help") for words in ("±", "Critical k", "a mistake of the model’s"))
    assert click(page, "Other or new class").locator("#matches button").count() == 33
    page.locator("#matches button").last.click()
    assert text(press(page), "#status").startswith("Saved “crab”")


def test_cover_names_what_it_leaves_out_and_its_hint_gives_each_photos_cover(review, tab, marked_up):
    flags, data = ("--points", 10, "--exclude", "=1+1"), {"model": marked_up.model, "data": marked_up.photos}
    page = press(tab(review(*flags, **data)), "e")
    assert text(page, "#cover-note").endswith("their total: =1+1.")
    hint = re.search(r'with (\S+) "(.+)"', text(page, "#groups-note")).groups()
    assert press(tab(review(*flags, *hint, **data)), "e").locator("#groups [data-name]").count() == 6


def test_the_chart_keeps_what_tells_long_names_apart(review, tab, survey, tmp_path):
    sites = [f"mcr_lter1_fringingreef_pole{pole}_qu1_20080415_left_camera.jpg" for pole in (1, 2, 3)]
    np.savez(tmp_path / "sites.npz", features=survey.features, groups=sites * 500)
    page = press(tab(review(data=tmp_path / "sites.npz")), "e")
    assert page.locator("#groups [data-name] text:first-of-type").all_text_contents() == [
        f"…pole{pole}_…" for pole in (1, 2, 3)
    ]


def test_browse_counts_what_could_not_be_told_among_all_classes(review, tab, crowded):
    page = press(tab(review(*ALL_TO_REVIEW, "--audit", 0, **crowded)), "c", "b")
    assert text(page, "#labels .count") == text(page, "#sources .count") == str(160 + 4 * 33)


def test_an_answer_in_a_queue_of_100_000_sends_little_and_rebuilds_nothing(review, tab, tmp_path, monkeypatch):
    """In each step. Time is not measured, so this forbids the work that would take it."""
    np.savez(tmp_path / "large.npz", features=np.random.default_rng(0).normal(size=(100_000, 6)))
    opened = review("--max-error", 0.01, data=tmp_path / "large.npz")

    def answer_one(step):
        page = tab(opened)
        name = text(page, "#name")
        with monkeypatch.context() as patch, page.expect_response("**/api/answer") as reply:
            for owner, slow in ((Audit, "__init__"), (Audit, "cover"), (Version, "of"), (Store, "histories")):
                patch.setattr(owner, slow, None)
            press(page, "1")
        assert (opened.plan.step, text(page, "#status")[:5]) == (step, "Saved")
        assert text(page, "#name") not in ("", name)
        assert len(reply.value.body()) < 10_000

    answer_one("teach")
    opened.call("certify")
    answer_one("audit")
    opened.answer(opened.plan.asked, "sand")
    answer_one("finish")


def test_browse_finds_enlarges_and_corrects_in_bulk(review, tab, crowded):
    opened = review("--k", 0, **crowded)
    page = click(click(tab(opened), "Browse"), "Accepted labels")
    page.locator("#sought").fill("dive1/")
    expect(page.locator("#gallery")).not_to_contain_text("dive0")
    tiles = press(page).locator("#gallery .tile")
    names = [tiles.nth(at).get_attribute("title") for at in range(5)]
    tiles.nth(1).click()
    tiles.nth(4).click(modifiers=["Shift"])
    click(page, "Label 4 selected").keyboard.type("crab\n")
    assert text(press(page), "#status") == "Saved “crab” for 4 items."
    assert sorted(opened.session.items.names[opened.session.answered]) == sorted(names[1:])

    click(click(page, "Your answers"), "Select page").locator("#gallery .tile").first.dblclick()
    assert (text(page, "#enlarged-title"), text(page, "#enlarged-name")) == ("crab", names[4])
    page.wait_for_function(
        "c => c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data[3]",
        arg=page.query_selector("#enlarged-picture"),
    )
    click(press(page, "ArrowRight"), "Change the label").keyboard.type("00 bed\n")
    assert (text(press(page), "#enlarged-title"), text(page, "#enlarged-name")) == ("00 bed", names[3])
    assert text(page, "#relabel").endswith("Label 3 selected")  # What has just been corrected is left alone.
    press(click(page, "Close"), "u", "u")
    assert (text(page, "#found"), opened.session.answers) == ("Nothing matches", {})
