"""Rewrites the manual's tables, numbers and figures from the records in studies/results/.

A page asks for them with these. RESULT is a record's file name without ".json".

    <!-- result: RESULT | TITLE -->           on a line of its own: that entry of the study's `tables(record)`.
    <!-- end -->                              With several RESULTs, their tables are set side by side

    <!-- number: RESULT > KEY > KEY : .1% --><!-- end -->    within a line: an entry of the record, or of the
                                                             study's `numbers(record)`, with Python's format

    ![words](../../studies/results/RESULT-NAME.png)          that entry of the study's `figures(record)`
"""

import argparse
import importlib
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from common import plots, records
from common.tables import side_by_side

from bayes_llcm._common.files import write_bytes

PROJECT = Path(__file__).resolve().parents[1]
RESULTS = PROJECT / "studies/results"
_BLOCK = re.compile(r"(<!-- result: ([^|\n]+) \| (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_NUMBER = re.compile(r"(<!-- number: (\S+) > (.+?)(?: : (\S+))? -->).*?(<!-- end -->)")
_FIGURE = re.compile(r"\]\([^()\s]*studies/results/([^()\s]+)\.png\)")


def pages() -> list[Path]:
    return [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]


@cache
def made(result: Path, kind: str) -> dict[str, Any]:
    record = records.read(result)
    with plots.style():
        entries: dict[str, Any] = getattr(importlib.import_module(record["study"]), kind, lambda _: {})(record)
    return record | entries if kind == "numbers" else entries


def _entry(result: str, kind: str, keys: list[str]) -> Any:
    found: Any = made(RESULTS / f"{result}.json", kind)
    for key in keys:
        entries = {str(place): each for place, each in enumerate(found)} if isinstance(found, list) else found
        if key not in entries:
            raise LookupError(f"The {kind} of {result} have no {key!r}, only {', '.join(map(repr, entries))}.")
        found = entries[key]
    return found


def updated(page: str) -> str:
    def block(match: re.Match[str]) -> str:
        shown = side_by_side([_entry(result, "tables", [match[3]]) for result in match[2].split()])
        return f"{match[1]}{shown}\n\n{match[4]}"

    def number(match: re.Match[str]) -> str:
        return f"{match[1]}{_entry(match[2], 'numbers', match[3].split(' > ')):{match[4] or ''}}{match[5]}"

    if stray := re.search(r"^[\s*>-]*<!-- number:.*", page, re.MULTILINE):
        raise ValueError(f"Markdown takes a line that starts with a comment for HTML. Put a word first: {stray[0]}")
    if stray := re.search(r"<!-- (result|number):.*", _NUMBER.sub("", _BLOCK.sub("", page))):
        raise ValueError(f"This marker cannot be read. `update_docs.py --help` shows the forms: {stray[0]}")
    return _NUMBER.sub(number, _BLOCK.sub(block, page))


def figures(page: str) -> Iterator[tuple[Path, Path]]:
    """Each figure that the page shows, and the record that it is drawn from."""
    for stem in _FIGURE.findall(page):
        results = [path for path in RESULTS.glob("*.json") if stem.startswith(f"{path.stem}-")]
        yield RESULTS / f"{stem}.png", max(results, key=lambda path: len(path.stem))


def _digest(result: Path) -> str:
    return records.identity_of(json.loads(result.read_bytes()))


def is_current(figure: Path, result: Path) -> bool:
    """A figure carries the digest of its record, since its pixels differ between versions of matplotlib."""
    return figure.exists() and _digest(result).encode() in figure.read_bytes()


def update(path: Path, redraw: bool = False) -> None:
    page = path.read_text(encoding="utf-8")
    if (rewritten := updated(page)) != page:
        write_bytes(path, rewritten.encode())
    for place, result in figures(page):
        if redraw or not is_current(place, result):
            figure = _entry(result.stem, "figures", [place.stem.removeprefix(f"{result.stem}-")])
            with plots.style():
                write_bytes(place, plots.png(figure, Record=_digest(result)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=Path, nargs="*", help="By default the README and all of docs/.")
    parser.add_argument("--redraw", action="store_true", help="Also the figures whose records are the same.")
    given = parser.parse_args()
    for each in given.pages or pages():
        update(each, given.redraw)
