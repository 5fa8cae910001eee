"""Takes the README's pictures of the comparison report and the review page, on scikit-learn's digits, with Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import update_tutorials
from playwright.sync_api import Page, sync_playwright

FIGURES = Path(__file__).resolve().parent / "figures"
COMMAND = [sys.executable, "-m", "bayes_llcm"]


def report(page: Page, folder: Path) -> None:
    subprocess.run([*COMMAND, "compare", "--shift", "blur", "--out", "digits"], cwd=folder, check=True)
    page.set_viewport_size({"width": 1100, "height": 942})
    page.goto((folder / "digits/report.html").as_uri())
    page.screenshot(path=FIGURES / "report.png")


def review(page: Page, folder: Path) -> None:
    """Shows the clear dive of the practice survey that the tutorial makes, with its model."""
    update_tutorials.run((update_tutorials.TUTORIALS / "certified-labels.md").read_text("utf-8"), folder)
    command = [*COMMAND, "review", "model", "survey/clear", "--audit", "0", "--no-browser"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.set_viewport_size({"width": 1100, "height": 560})
            page.goto(next(line.split()[1] for line in server.stdout or () if line.startswith("Open ")))
            page.get_by_role("button", name="Start the audit").click()  # With no sample, it leads on to the answers.
            page.locator("#confirm-yes").click()
            page.locator("#options button").first.wait_for()
            page.wait_for_load_state("networkidle")
            page.screenshot(path=FIGURES / "review.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        report(tab, Path(scratch))
        review(tab, Path(scratch))
