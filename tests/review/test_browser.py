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
import update_tutorials
from playwright.sync_api import Error, expect, sync_playwright
from werkzeug.serving import make_server

from bayes_llcm import Audit, load
from bayes_llcm.survey.review.store import Store

expect.set_options(timeout=60_000)
pytestmark = pytest.mark.slow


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
        page.on(
            "request", lambda request: request.url.startswith((link, "blob:", "data:")) or faults.append(request.url)
        )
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
    process, link = server("--points", 25, "--max-error", 0.15, "--group-pattern", r"\d", "--seed", 0)
    assert urlsplit(link).hostname == "127.0.0.1"
    page = tab(link)

    def answer_step(step):
        while text(page, "#steps [aria-current]") == step and text(page, "#name"):
            label = marked_up.classes[int(text(page, "#name").rpartition(",")[2]) >= 30]
            assert ("±" in text(page, "#options")) == (step != "Audit")
            press(page, str(page.locator("#options b").all_text_contents().index(label) + 1))

    assert text(page, "#steps [aria-current]") == "Teach"
    answer_step("Teach")
    expect(page.locator("#card-title")).not_to_contain_text("learning")
    click(page, "Start the audit")
    page.locator("#confirm-yes").click()
    assert text(press(page), "#steps [aria-current]") == "Audit"
    answer_step("Audit")
    assert text(press(page, "u"), "#status").startswith("Not undone. That answer is part of an audit that has ended")
    if text(page, "#card-title") == "The audit is done":
        click(page, "Answer the rest")
        answer_step("Finish")
    assert (text(page, "#steps [aria-current]"), text(page, "#card-title")) == ("Export", "Certified")

    click(page, "See the results")
    assert page.locator("#cover th[scope=row]").count() == 1 + 6
    assert "The whole survey" in downloaded(page, page.locator("#bars-download"))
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
    assert text(press(page, "u"), "#status").startswith("This may not have been undone. The review did not reply")


def test_the_keyboard_alone_and_text_that_looks_like_markup(review, tab, marked_up, exported):
    page = tab(review("--points", 10, model=marked_up.model, data=marked_up.photos))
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
    assert text(press(page), "[name=answered]") == "Answered 2"
    assert text(press(page, "u"), "#name") == second
    press(page, "/").keyboard.type("<b>kelp")
    assert text(press(page, "Enter"), "#status").startswith("Undid")  # A new class takes a second key.
    press(page, "ArrowDown", "Enter")
    unsure = text(page, "#name")
    press(page, "c", "/").keyboard.type("KEL")
    assert "“<b>kelp”" in text(press(page, "Enter"), "#status")

    assert "<b>kelp" in text(press(page, "b"), "#gallery")
    assert "<b>kelp" in text(press(page, "e"), "#cover")
    page.locator("#export").press("Enter")
    expect(page.locator("#exported")).to_contain_text("NOT certified")
    rows = {row["item"].removeprefix("'"): row for row in exported()}
    assert (rows[first]["label"].removeprefix("'"), rows[second]["label"]) == (suggested, "<b>kelp")
    assert (rows[unsure]["source"], rows[unsure]["label"]) == ("human", "")
    assert sum(row["source"] == "human" for row in rows.values()) == 4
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


def test_buttons_stay_put_and_undo_says_what_it_undid_and_has_a_redo(review, tab, crowded):
    opened = review(**crowded)
    page = tab(opened)
    name, (label, other) = text(page, "#name"), page.locator("#options b").all_text_contents()[:2]
    skip, names = press(page, "1").get_by_role("button", name="Skip"), set()
    box = skip.bounding_box()
    for _ in range(15):
        page.mouse.click(box["x"] + 20, box["y"] + 10)
        names.add(text(press(page), "#name"))
        assert skip.bounding_box() == box
    assert (len(names), len(opened.session.answers)) == (15, 1)
    click(page, "Answered").locator("#gallery .tile").click()
    click(page, "Label 1 selected").keyboard.type(f"{other}\n")
    press(page)
    assert text(click(page, "Undo"), "#status") == f"Undid “{other}” for {name}."
    assert text(click(page, "Undo"), "#status") == f"Undid “{label}” for {name}."
    assert not opened.session.answers
    assert text(press(page, "y", "y"), "#status") == f"Redid “{other}” for {name}."
    assert [answer.label for answer in opened.session.answers.values()] == [other]


def test_keys_typed_during_a_save_are_never_other_commands(review, tab, crowded, held_saves):
    opened = review(**crowded)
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


def test_everything_is_in_reach_of_the_mouse_on_a_small_screen(review, tab, crowded):
    page = tab(review(**crowded))
    for button in page.locator("header button, #actions button, #answer .bar button, footer button").all():
        expect(button).to_be_in_viewport(ratio=1)
    for name, dialog in (("Other or new class", "#search"), ("Similar items", "#grid"), ("Help", "#help")):
        for button in click(page, name).locator(f"{dialog} :is(.heading, .buttons) button").all():
            expect(button).to_be_in_viewport(ratio=1)
        expect(click(page, "Close").locator(dialog)).to_be_hidden()
    assert all(words in text(page, "#help") for words in ("±", "90% confidence", "a mistake by the model"))
    assert click(page, "Other or new class").locator("#matches button").count() == 33
    page.locator("#matches button").last.click()
    assert text(press(page), "#status").startswith("Saved “crab”")


def test_the_chart_keeps_what_tells_long_names_apart(review, tab, survey, tmp_path):
    sites = [f"mcr_lter1_fringingreef_pole{pole}_qu1_20080415_left_camera.jpg" for pole in (1, 2, 3)]
    np.savez(tmp_path / "sites.npz", features=survey.features, groups=sites * 500)
    page = press(tab(review(data=tmp_path / "sites.npz")), "e")
    assert page.locator("#cover th[scope=row]").all_text_contents() == ["The whole survey", *sites]
    chart = downloaded(page, page.locator("#bars-download"))
    assert all(f"pole{pole}" in chart for pole in (1, 2, 3))


def test_the_tutorial_followed_through_the_page_is_a_typical_run_and_its_certificate_is_true(
    review, tab, tmp_path, exported, monkeypatch
):
    ran = update_tutorials.run((update_tutorials.TUTORIALS / "certified-labels.md").read_text("utf-8"), tmp_path)[1]
    truth, shown = ran["truth"], ran["certificate"]
    monkeypatch.setattr("secrets.randbits", lambda _: shown.seed)  # The page draws its own seed.
    opened = review(model=tmp_path / "model", data=tmp_path / "survey", seeded=False)
    page, labels = click(tab(opened), "Start the audit"), [truth[name] for name in opened.session.items.names]
    page.locator("#confirm-yes").click()
    for waiting, button in ((lambda: opened.plan.asked, "Answer the rest"), (opened.plan.waiting, "See the results")):
        press(page)
        opened.answer_all(waiting()[3:], labels)
        for _ in range(3):
            press(page, "/").keyboard.type(truth[text(page, "#name")])
            press(page, "Enter")
        click(page, button)
    expect(click(page, "^Export").locator("#exported")).to_contain_text("certificate.json")
    rows = exported()
    assert [row["label"] for row in rows] == shown.labels.tolist()

    stack = load(tmp_path / "model")([tmp_path / "survey" / row["item"] for row in rows])
    expert, others = np.array([truth[row["item"]] for row in rows]), []
    for seed in range(100):
        audit = Audit(stack, seed=seed, confidence=0.92)
        audit.record(audit.sample, expert[audit.sample])
        others.append((audit.certificate().labels != expert)[audit.certificate().accepted].sum())
    low, high = np.quantile(others, [0.1, 0.9])
    assert low <= (shown.labels != expert).sum() <= min(high, 0.05 * len(rows))
