"""Columns that are not read but look as if they should be. Each is named, with the flag that would take it."""

import re
from collections.abc import Iterator

import numpy as np

from bayes_llcm.datasets.blanks import is_placeholder
from bayes_llcm.datasets.folders import split_named
from bayes_llcm.datasets.tables.cells import TRUTHS, Cells, Frame
from bayes_llcm.datasets.tables.groups import MAYBE_GROUP
from bayes_llcm.datasets.tables.layouts import Match

_LABEL = re.compile(r"(?!long |point |super)(\w+ ?)?(label|class|species|taxon|category)( ?\d| name)?|vernacular ?name")
_NO_PLACE = re.compile(r"utm|map|gps|geo|world|crs|res|dpi|size|dim|scale|accel|gyro|\b(m|cm|mm)\b")
_OUTLINE = re.compile(r"(.* )?(polygons?|segmentation|outline|points|b?box(es)?|boundingbox|shape attributes)")
_PLACEMENT = re.compile(r"(.* )?(targeted|(is|non ?)?random(ly)?)( point| placed)?")
_TWO_NUMBERS = re.compile(r"\d[^\d.]+\d")

Examples = dict[str, list[str]]  # From each unused column to the filled cells among its first.


def unused_columns(cells: Cells, match: Match, frame: Frame) -> dict[str, str]:
    """A sentence for each role that one of them might play. It looks only at the header and the first rows."""
    sheet, examples = cells.sheet, {}
    for place, column in enumerate(sheet.header):
        if column and column not in cells.found.values():
            firsts = (row[place].strip() for row in sheet.top[1:] if place < len(row))
            examples[column] = [cell for cell in firsts if not is_placeholder(cell)]
    said = {
        "label": _labels(cells, match, examples),
        "split": _splits(cells, examples),
        "group": _groups(cells, frame, examples),
        "x": _places(cells, frame, examples),
        "targeted": _placement(cells, frame, examples),
    }
    return {role: sentence for role, sentence in said.items() if sentence}


def _listed(columns: list[str]) -> str:
    return " or ".join(map(repr, columns))


def _labels(cells: Cells, match: Match, examples: Examples) -> str:
    own = match.layout.roles.get("label", ())
    rivals = [
        column
        for column in examples
        if column in match.layout.rivals
        or (_LABEL.fullmatch(column) and column not in own and not MAYBE_GROUP.search(column))
    ]
    if not rivals or "label" not in cells:
        return ""
    return (
        f"The labels of {cells.sheet.name} are taken from {cells.found['label']!r}, but could be in "
        f"{_listed(rivals)}. Pick one with --label-column, or columns= in Python."
    )


def _splits(cells: Cells, examples: Examples) -> str:
    columns = [column for column, firsts in examples.items() if {"train", "test"} & set(map(split_named, firsts))]
    if not columns or "split" in cells:
        return ""
    return (
        f"{cells.sheet.name} is read without splits, but they could be in {_listed(columns)}. "
        "Name the column with --split-column, or pass --split-column none."
    )


def _groups(cells: Cells, frame: Frame, examples: Examples) -> str:
    columns = [column for column, firsts in examples.items() if firsts and MAYBE_GROUP.search(column)]
    if not columns or frame["group"].any():
        return ""
    return (
        f"{cells.sheet.name} is read without dives or sites, so similar photos may fall on both sides of a split. "
        f"They could be in {_listed(columns)}. Name the column with --group-column, or pass --group-column none."
    )


def _places(cells: Cells, frame: Frame, examples: Examples) -> str:
    if frame["width"].any() or frame["height"].any():
        return ""
    outlines = [
        column
        for column, firsts in examples.items()
        if (_OUTLINE.fullmatch(column) and any(map(_TWO_NUMBERS.search, firsts))) or (column == "radius" and firsts)
    ]
    if np.isnan(frame["x"]).all():
        columns, taken, fix = [*_pairs(examples), *outlines], "whole images", "--x-column and --y-column"
    else:
        columns, taken, fix = outlines, "points", "--width-column and --height-column"
    if not columns:
        return ""
    return (
        f"The rows of {cells.sheet.name} are taken as {taken}, but their places could be in "
        f"{', '.join(map(repr, columns))}. Name the columns with {fix}, or give boxes as xmin, ymin, xmax and ymax."
    )


def _placement(cells: Cells, frame: Frame, examples: Examples) -> str:
    columns = [
        column
        for column, firsts in examples.items()
        if _PLACEMENT.fullmatch(column) and all(cell.lower() in TRUTHS for cell in firsts)  # Not a random number.
    ]
    if not columns or "targeted" in cells or np.isnan(frame["x"]).all():
        return ""
    return (
        f"The points of {cells.sheet.name} count toward cover as random ones, but {_listed(columns)} may say "
        "otherwise. Add a column is_targeted, with True for those that were not placed at random."
    )


def _pairs(examples: Examples) -> Iterator[str]:
    """Columns whose names differ only as x does from y, or a column from a row."""
    for column, firsts in examples.items():
        for axis in re.finditer("x|column|col", column) if firsts and not _NO_PLACE.search(column) else ():
            other = column[: axis.start()] + ("y" if axis[0] == "x" else "row") + column[axis.end() :]
            if other in examples:
                yield from (column, other)
