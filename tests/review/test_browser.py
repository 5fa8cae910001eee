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

from bayes_llcm import Audit, fit_survey
from bayes_llcm.survey.review import refitting
from bayes_llcm.survey.review.store import Store
from bayes_llcm.survey.review.version import Version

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


def test_browse_counts_what_could_not_be_told_among_all_classes(review, tab, crowded):
    page = press(tab(review(**crowded)), "c", "b")
    assert text(page, "#labels .count") == text(page, "#sources .count") == str(1 + 4 * 33)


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
    monkeypatch.setattr(Audit, "_cut", None)
    answer_one("finish")


def test_browse_finds_enlarges_and_corrects_in_bulk(review, tab, crowded):
    opened = review("--audit", 0, **crowded)
    opened.call("certify")
    page = click(click(tab(opened), "Browse"), "Suggested, still to answer")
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
    click(page, "Change the label").locator("#search").get_by_text("Can’t tell").click()
    assert text(press(page), "#status") == f"Saved “Can’t tell” for {names[3]}."
    press(click(page, "Close"), "u", "u", "u")
    assert (text(page, "#found"), opened.session.answers) == ("Nothing matches", {})


def test_the_estimate_falls_as_the_model_learns_and_then_says_to_audit(review, tab, monkeypatch):
    opened, refitted, free = review("--max-error", 0.02), refitting._refitted, threading.Event()
    monkeypatch.setattr(refitting, "_refitted", lambda *given: free.wait(60) and refitted(*given))
    page = tab(opened)
    first = int(
        re.fullmatch(r"The model gets about (\d+) items wrong. Audit when that falls to 39.", text(page, "#counts"))[1]
    )
    opened.answer_all(opened.plan.waiting()[1:100])
    expect(press(page, "Enter").locator("#learning")).to_be_visible()
    assert text(press(page, "Enter"), "#status").startswith("Saved")  # The expert goes on meanwhile.
    assert 39 < int(re.search(r"\d+", text(page, "#counts"))[0]) < first
    free.set()
    while opened.settle()["items"]:
        opened.answer_all(opened.plan.waiting()[:50])
    page.reload()
    assert text(press(page), "#card-title") == "Ready for the audit"


def test_what_was_unticked_in_the_grid_stays_so_after_a_restart(review, tab, marked_up):
    def started():
        opened = review("--points", 10, model=marked_up.model, data=marked_up.photos)
        return opened, press(tab(opened), "g")

    page = press(started()[1], "ArrowRight", "ArrowRight", "Space")
    name = page.locator("#cells [aria-pressed=false]").get_attribute("title")
    opened, page = started()
    assert page.locator("#cells [aria-pressed=false]").get_attribute("title") == name
    cells = page.locator("#cells button").count()
    assert f"for {cells - 1} items" in text(press(page, "Enter"), "#status")
    assert name not in opened.session.items.names[opened.session.answered]


def test_enter_on_all_or_none_presses_that_button(review, tab, crowded):
    opened = review(**crowded)
    page = press(tab(opened), "g")
    page.locator("#grid-confirm").focus()
    press(page, "Tab", "Enter")
    assert (page.locator("#cells [aria-pressed=true]").count(), opened.session.answers) == (0, {})
    expect(page.locator("#grid")).to_be_visible()


@pytest.mark.parametrize("move", ["Next page", "Training data"])
def test_browse_relabels_only_what_it_shows_as_selected(review, tab, crowded, move):
    opened = review(**crowded)
    page = press(tab(opened), "b")
    tiles = page.locator("#gallery .tile")
    tiles.nth(1).click()
    click(page, move)
    tiles.nth(5).click(modifiers=["Shift"])
    name = page.locator("#gallery [aria-pressed=true]").get_attribute("title")
    click(page, "Label 1 selected").keyboard.type("crab\n")
    press(page)
    assert opened.session.items.names[opened.session.answered].tolist() == [name]


def test_a_failed_save_a_slow_one_and_a_lost_reply_are_each_shown_as_they_are(review, tab, crowded, held_saves):
    opened = review(**crowded)
    page = tab(opened)
    with held_saves():
        page.keyboard.type("123")
        assert text(page, "#status").startswith("Still saving")
    assert re.fullmatch(r"Saved .* 2 keys that you pressed meanwhile were ignored.", text(press(page), "#status"))

    page.route("**/api/answer", lambda route: route.fetch() and route.abort(), times=1)
    name = text(page, "#name")
    assert text(press(page, "1"), "#status").startswith("Saved")
    assert (len(opened.session.answers), text(page, "#name") != name) == (2, True)
    assert text(press(page, "u"), "#name") == name
    page.route("**/api/answer", lambda route: route.fetch() and route.abort(), times=1)
    press(page, "/").keyboard.type("soft  coral")
    assert text(press(page, "ArrowDown", "Enter"), "#status") == f"Saved “soft coral” for {name}."
    press(page, "u")
    page.route("**/api/answer", lambda route: route.abort(), times=1)
    assert text(press(page, "1"), "#status").startswith("Not saved")
    assert len(opened.session.answers) == 1

    press(page, "b").locator("#gallery .tile").first.click()
    with held_saves():
        page.locator("#unsure").dblclick()
        assert text(page, "#status").startswith("Still saving")
    press(press(page), "u")

    page.route("**/api/answer", lambda route: route.fulfill(status=400, json={"error": "The disk is full."}))
    press(page, "b").locator("#gallery .tile").first.dblclick()
    press(page, "/").keyboard.type("crab\n")
    expect(page.locator("#enlarged").get_by_text("Not saved. The disk is full.")).to_be_in_viewport()


def test_the_audit_says_what_cant_tell_costs_and_ends_in_a_pause_that_gives_its_result(review, tab):
    opened = review("--max-error", 0.02)
    page = tab(opened)
    expect(page.locator("#cost")).to_be_hidden()
    opened.call("certify")
    opened.answer_all(opened.plan.asked[:-2])
    page.reload()
    expect(press(page).locator("#cost")).to_be_in_viewport()
    name = text(page, "#name")
    assert (text(press(page, "Enter", "s", "g"), "#name"), "%" in text(page, "#options")) == (name, False)
    assert text(press(page, "c"), "#status").endswith("counts as a mistake by the model.")
    expect(press(page, "e").locator("#cover")).to_be_hidden()
    answers = len(opened.session.answers)
    press(page, "Escape", "1", "1", "Enter").reload()
    assert (text(press(page), "#card-title"), len(opened.session.answers)) == ("The audit is done", answers + 1)
    assert text(page, "#card-text").startswith(f"{opened.plan.accepted.sum()} of 1,500 labels were accepted")
    assert "±" in text(click(page, "Answer the rest"), "#options")


def test_an_old_answer_is_found_by_the_search_of_answered(review, tab):
    opened = review()
    opened.answer(answered := opened.plan.waiting()[:91], "sand")
    name = max(opened.session.items.names[answered], key=len)
    page = click(tab(opened), "Answered")
    assert text(page, "#found") == "1 to 60 of 91"
    page.keyboard.type(name)
    expect(page.locator("#found")).to_have_text("1 to 1 of 1")
    assert page.locator("#gallery .tile").get_attribute("title") == name


def test_the_search_for_a_class_ignores_spaces_and_hyphens(review, tab):
    opened = review()
    for item, label in enumerate(("Sea pen", "Sea star")):
        opened.answer([item], label, new=True)
    page = press(tab(opened), "/")
    for typed, found in (("sea-pen", "Sea pen"), ("seastar", "Sea star"), ("sea.star", "Sea star")):
        page.locator("#query").fill(typed)
        assert page.locator("#matches button").all_text_contents() == [found]


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_the_page_says_that_training_photos_have_moved_and_that_a_photo_is_unreadable(
    review, tab, crowded, tiny_hub_model, tmp_path
):
    training = shutil.copytree(crowded["model"].with_name("old"), tmp_path / "old")
    fit_survey(training, "single-head", backbone=str(tiny_hub_model), out=(model := tmp_path / "model"))
    training.rename(tmp_path / "moved")
    photos = shutil.copytree(crowded["data"], tmp_path / "photos")
    (photos / "dive0/0.png").write_bytes(b"not a photo")
    opened = review(model=model, data=photos)
    (photos / opened.call("state")["items"][0]["name"]).unlink()
    page = tab(opened)
    assert "training photos have moved" in text(page, "#notices")
    assert "1 item that could not be read, such as dive0/0.png" in text(page, "#notices")
    assert (text(page, "#answer .missing")[:25], page.locator("#options img").count()) == (
        "This photo cannot be read",
        0,
    )
    tile = press(page, "b").locator("#gallery .tile:empty").first
    assert "cannot be read" in tile.evaluate("tile => getComputedStyle(tile, '::before').content")


def test_a_whole_photo_shows_its_points_by_label_and_a_click_corrects_one(review, tab, marked_up):
    opened = review("--grid", 4, "--max-error", 0.2, model=marked_up.model, data=marked_up.photos)
    page = press(tab(opened), "p")
    points = page.locator("#photo-points button")
    assert (points.count(), text(page, "#photo-legend")) == (16, "Not answered yet 16")  # The model's are hidden.
    opened.call("certify")
    page.reload()
    first = opened.plan.asked[0]
    press(press(page), "p").locator("#photo-points [aria-current=true]").click()
    page.keyboard.type("=1+1\n")
    assert ("=1+1 1" in text(press(page), "#photo-legend"), first in opened.plan.asked) == (True, False)
    opened.answer_all(opened.plan.asked, marked_up.classes * 48)
    press(page, "Escape", "b").locator("#gallery .tile").first.dblclick()
    press(page, "p")
    colours = {
        each.get_attribute("title").split(",")[0]: each.evaluate("p => p.style.getPropertyValue('--colour')")
        for each in points.all()
    }
    assert sorted(colours) == marked_up.classes and len(set(colours.values())) == 2

    frame = page.locator("#photo-image").bounding_box()
    page.mouse.click(frame["x"] + frame["width"] * 15.5 / 60, frame["y"] + frame["height"] * 4.5 / 40)
    page.keyboard.type("kelp")
    press(page, "ArrowDown", "Enter")
    assert "kelp 1" in text(page, "#photo-legend")
    (item,) = [item for item, answer in opened.session.answers.items() if answer.label == "kelp"]
    assert opened.session.items.names[item] == f"{text(page, '#photo-title')}@4,15"
    page.locator("#photo-points [title=kelp]").click()
    press(page, "Tab", "Enter")
    assert ("Can’t tell 1" in text(page, "#photo-legend"), opened.session.answers[item].label) == (True, None)


def test_the_page_offers_coralnet_the_accepted_labels_and_names_what_cover_leaves_out(review, tab, marked_up):
    opened = review(
        "--points", 10, "--max-error", 0.2, "--exclude", "=1+1", model=marked_up.model, data=marked_up.photos
    )
    opened.call("certify")
    opened.answer(opened.plan.asked, "=1+1")
    opened.answer_all(opened.plan.waiting(), ["=1+1"] * 60)
    page = press(tab(opened), "e")
    assert text(page, "#cover-note").endswith("their total: =1+1.")
    page.locator("#format").select_option("coralnet")
    expect(click(page, "^Export").locator("#exported")).to_contain_text("certificate.json")
    page.get_by_label("Include the labels accepted").uncheck()
    expect(click(page, "^Export").locator("#exported")).to_contain_text("NOT certified")


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_the_tutorial_followed_through_the_page_is_a_typical_run_and_its_certificate_is_true(
    review, tab, tmp_path, exported, monkeypatch
):
    ran = update_tutorials.run((update_tutorials.TUTORIALS / "certified-labels.md").read_text("utf-8"), tmp_path)[1]
    truth, shown = ran["truth"], ran["certificate"]
    monkeypatch.setattr("secrets.randbits", lambda _: shown.seed)  # The page draws its own seed.
    opened = review(model=tmp_path / "model", data=tmp_path / "survey", seeded=False)
    labels = [truth.get(name) for name in opened.session.items.names]
    while items := opened.settle()["items"]:
        opened.answer([items[0]["id"]], labels[items[0]["id"]])
    taught = set(opened.session.items.names[opened.session.answered])
    page = click(tab(opened), "Start the audit")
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

    stack = opened.session.version.predictive([tmp_path / "survey" / row["item"] for row in rows])
    known = [at for at, row in enumerate(rows) if row["item"] in taught]
    expert, others = np.array([truth[row["item"]] for row in rows]), []
    for seed in range(100):
        audit = Audit(stack, seed=seed, known=(known, expert[known]), confidence=0.92)
        audit.record(audit.sample, expert[audit.sample])
        others.append((audit.certificate().labels != expert)[audit.certificate().accepted].sum())
    # The page's run is true, as most others would be.
    assert max((shown.labels != expert).sum(), np.quantile(others, 0.8)) <= 0.05 * len(rows)


def test_in_the_audit_the_number_beside_a_class_that_the_expert_added_picks_it(review, tab):
    opened = review()
    opened.answer([0], "kelp", new=True)
    opened.call("certify")
    page = tab(opened)
    assert page.locator(".option").last.text_content() == "4kelp"
    assert text(press(page, "4"), "#status").startswith("Saved “kelp”")
