"""The real command in a real browser, from the keyboard alone."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error, expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture
def tab():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=found, args=["--disable-quic"])
        except Error:
            if found:
                raise
            pytest.skip("No browser. Install Chromium, or run: playwright install chromium")
        faults = []

        def opened(link):
            page = browser.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog.message))
            page.on("request", lambda request: request.url.startswith(link) or faults.append(request.url))
            page.goto(link)
            return press(page)

        yield opened
        browser.close()
        assert faults == []


def press(page, *keys):
    for key in (None, *keys):
        if key:
            page.keyboard.press(key)
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    return page


def text(page, selector):
    return page.locator(selector).first.text_content()


def test_review_undo_reload_refit_and_export(server, tab, marked_up, exported):
    page = tab(server()[1])
    first, suggested = text(page, "#name"), text(page, ".option b")
    assert first.startswith("=&amp;")
    assert sorted(page.locator("#options b").all_text_contents()) == marked_up.classes
    middle = "canvas => [...canvas.getContext('2d').getImageData(canvas.width / 2 + 15, canvas.height / 2, 1, 1).data]"
    assert page.locator("canvas").evaluate(middle) == [255, 230, 0, 255]  # The point's mark.
    assert press(page, "z", "+").locator("canvas").evaluate(middle)[3] == 255

    assert text(press(page, "Enter"), "#status") == f"Saved “{suggested}” for {first}."
    second = text(page, "#name")
    press(page, "2").reload()
    assert text(press(page), "#counts").startswith("2 done")
    assert text(press(page, "u"), "#name") == second
    press(page, "/").keyboard.type("<b>kelp")
    assert text(press(page, "Enter"), "#status") == "Undone."  # A new class takes a second key.
    press(page, "ArrowDown", "Enter")
    unsure = text(page, "#name")
    press(page, "c", "/").keyboard.type("KEL")
    assert "“<b>kelp”" in text(press(page, "Enter"), "#status")

    assert text(page, "#prompt").startswith("Audit")
    assert "%" not in text(page, "#options")
    audited = text(page, "#name")
    assert text(press(page, "Enter", "s", "g"), "#name") == audited
    press(page, "1", "g")
    cells = page.locator("#cells button").count()
    assert f"for {cells - 1} items" in text(press(page, "ArrowRight", "Space", "Enter"), "#status")

    press(page, "r", "1")
    expect(page.locator("#model")).to_contain_text("Version 2")
    press(page, "e", "Enter")
    expect(page.locator("#exported")).to_contain_text("Wrote labels.csv")
    assert "<b>kelp" in text(page, "#cover")
    rows = {row["item"].removeprefix("'"): row for row in exported()}
    assert (rows[first]["label"].removeprefix("'"), rows[second]["label"]) == (suggested, "<b>kelp")
    assert (rows[unsure]["source"], rows[unsure]["label"]) == ("human", "")
    assert sum(row["source"] == "human" for row in rows.values()) == 5 + cells
    assert not any(cell.startswith("=") for row in [*rows.values(), *exported("cover.csv")] for cell in row.values())


def test_two_tabs_and_a_killed_server(server, tab):
    process, link = server()
    assert urlsplit(link).hostname == "127.0.0.1"
    one, other = tab(link), tab(link)
    name, label = text(one, "#name"), text(one, ".option b")
    press(one, "1")
    assert text(press(other, "2"), "#status") == f"Not saved. {name} has just been answered “{label}” in another tab."
    assert (text(other, "#name"), text(other, "#prompt")[:16]) == (name, "Already answered")
    assert text(press(other, "2"), "#status").startswith("Saved")
    assert text(press(one, "u"), "#status").startswith("Not undone")

    press(one, "1")
    process.kill()
    process.wait()
    waiting = text(one, "#name")
    assert text(press(one, "1"), "#status").startswith("Not saved. The server has stopped")
    assert text(one, "#name") == waiting
    again = tab(server()[1])
    assert (text(again, "#counts")[:6], text(again, "#name")) == ("2 done", waiting)
    assert text(press(again, "q", "q", "q", "s"), "#name") == name  # Among the answered, the last but one.
    assert text(press(again, "/", "Enter", "Escape", "c"), "#status") == f"Saved can’t tell for {name}."
