"""Columns that are not read but look as if they should be. Each is named, with the flag that would take it."""

import re
from collections.abc import Iterator

import numpy as np

from bayes_llcm.datasets.blanks import is_placeholder
from bayes_llcm.datasets.folders import split_named
from bayes_llcm.datasets.tables.cells import TRUTHS, Cells, Frame
from bayes_llcm.datasets.tables.groups import MAYBE_GROUP
from bayes_llcm.datasets.tables.layouts.base import Layout
from bayes_llcm.datasets.tables.misreadings import holds_points

_LABEL = re.compile(r"(?!long |point |super)(\w+ ?)?(label|class|species|taxon|category)( ?\d| name)?|vernacular ?name")
_NO_PLACE = re.compile(r"utm|map|gps|geo|world|crs|res|dpi|size|dim|scale|accel|gyro|\b(m|cm|mm)\b")
_OUTLINE = re.compile(r"(.* )?(polygons?|segmentation|outline|points|b?box(es)?|boundingbox|shape attributes)")
_TARGETED = re.compile(r"(.* )?(targeted|(is|non ?)?random(ly)?)( point| placed)?")
_TWO_NUMBERS = re.compile(r"\d[^\d.]+\d")
_ADVICE = {
    "label": "The labels of {table} are taken from {label!r}, but could be in {columns}. "
    "Pick one with --label-column, or columns= in Python.",
    "split": "{table} is read without splits, but they could be in {columns}. "
    "Name the column with --split-column, or pass --split-column none.",
    "group": "{table} is read without dives or sites, so similar photos may fall on both sides of a split. "
    "They could be in {columns}. Name the column with --group-column, or pass --group-column none.",
    "x": "The rows of {table} are taken as {shapes}, but their coordinates could be in {columns}. "
    "Name the columns with {flags}, or give boxes as xmin, ymin, xmax and ymax.",
    "targeted": "The points of {table} count toward cover as random ones, but {columns} may say otherwise. "
    "Add a column is_targeted, with True for those that were not placed at random.",
}


def unused_columns(cells: Cells, layout: Layout, frame: Frame) -> dict[str, str]:
    """A sentence for each role that one of them might play. It looks only at the header and the first rows."""
    has_points = not np.isnan(frame["x"]).all()
    is_open = {
        "label": "label" in cells,
        "split": "split" not in cells,
        "group": not frame["group"].any(),
        "x": not (frame["width"].any() or frame["height"].any()),
        "targeted": has_points and "targeted" not in cells,
    }
    unused = {name: firsts for name, firsts in cells.sheet.first_cells().items() if name not in cells.found.values()}
    found = {"x": [] if has_points else list(_coordinate_pairs(unused))}
    for column, firsts in unused.items():
        for role in _possible_roles(column, [cell for cell in firsts if not is_placeholder(cell)], layout):
            found.setdefault(role, []).append(column)
    words = {"table": cells.sheet.name, "label": cells.found.get("label")}
    words["shapes"] = "points" if has_points else "whole images"
    words["flags"] = "--width-column and --height-column" if has_points else "--x-column and --y-column"
    return {
        role: advice.format(**words, columns=" or ".join(map(repr, found[role])))
        for role, advice in _ADVICE.items()
        if is_open[role] and found.get(role) and (role == "group" or not layout.passes_columns_on)
    }


def _possible_roles(column: str, firsts: list[str], layout: Layout) -> Iterator[str]:
    is_group = MAYBE_GROUP.search(column)
    is_label = _LABEL.fullmatch(column) and not is_group
    if (firsts and column in layout.other_labels) or (is_label and column not in layout.roles["label"]):
        yield "label"
    if {"train", "test"} & set(map(split_named, firsts)):
        yield "split"
    if firsts and is_group:
        yield "group"
    if (
        (_OUTLINE.fullmatch(column) and any(map(_TWO_NUMBERS.search, firsts)))
        or (column == "radius" and firsts)
        or holds_points(column, firsts)
    ):
        yield "x"
    if _TARGETED.fullmatch(column) and all(cell.lower() in TRUTHS for cell in firsts):  # Not a random number.
        yield "targeted"


def _coordinate_pairs(unused: dict[str, list[str]]) -> Iterator[str]:
    """Columns whose names differ only as x does from y, or a column from a row."""
    for column, firsts in unused.items():
        is_possible = not all(map(is_placeholder, firsts)) and not _NO_PLACE.search(column)
        for axis in re.finditer("x|column|col", column) if is_possible else ():
            other = column[: axis.start()] + ("y" if axis[0] == "x" else "row") + column[axis.end() :]
            if other in unused:
                yield from (column, other)
