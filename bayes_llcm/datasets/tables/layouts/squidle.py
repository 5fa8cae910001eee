"""Squidle+'s exports. Their columns are chosen at export, and older ones have flat headers."""

import re
from dataclasses import replace

import numpy as np

from bayes_llcm.datasets.tables.cells import Cells, Frame, as_numbers, as_places, as_truth, bounds_of
from bayes_llcm.datasets.tables.groups import GROUP_COLUMNS
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES, Layout
from bayes_llcm.errors import InputError, warn


def _in_pixels(cells: Cells, frame: Frame) -> bool:
    """Squidle+ gives fractions, but people convert them, or name other columns."""
    farthest = np.fmax(frame["x"], frame["y"])
    if 2 * (farthest > 1.5).sum() <= (farthest >= 0).sum():
        return False
    if "polygon" in cells:
        raise InputError(f"The points of {cells.sheet.name} must be fractions, as its polygons are. Export it again.")
    warn(f"The points of {cells.sheet.name} are too large to be fractions, and are taken as pixels.")
    return True


def _adjust(cells: Cells, frame: Frame) -> Frame:
    found = {
        "primary": cells.flags("tags", lambda cell: re.search(r"\bprimary\b", cell, re.I)),
        "doubted": cells.flags("review", as_truth),
        "fractions": cells.constant(not _in_pixels(cells, frame), bool),
    }
    if "polygon" in cells:  # Its corners are offsets from its point.
        bounds = np.nan_to_num(cells.column("polygon", lambda cell: bounds_of(as_numbers(cell)), "4f8"))
        bounds[:, :2] += np.c_[frame["x"], frame["y"]]
        found |= as_places(bounds)
    return found


_ROLES = COMMON_ROLES | {
    "label": ("label lineage names", "label name", "label translated name", "class name"),
    "leaf": ("label name",),
    "x": ("point x", "x"),
    "y": ("point y", "y"),
    "group": (*(f"point media deployment {name}" for name in ("key", "name", "id")), "deployment key", *GROUP_COLUMNS),
    "url": ("point media path best", "media path best", "media path", "path best"),
    "tags": ("tag names", "tags"),
    "review": ("needs review",),
    "polygon": ("point polygon", "point data polygon"),
}
_NESTED = Layout(
    "Squidle+",
    ("point media key",),
    _ROLES | {"image": ("point media key",)},
    ("id", "point id", "point media id", "label id"),
    other_labels=("label translated name", "label translated lineage names"),
    coordinate=Cells.numbers,
    adjust=_adjust,
    fixed_units=True,
)
SQUIDLE = (
    _NESTED,
    replace(_NESTED, required=("point media path best",), roles=_ROLES | {"image": ("point media path best",)}),
    replace(
        _NESTED,
        required=("media key",),
        roles=_ROLES | {"image": ("media key",)},
        ids=("id", "point id", "media id", "label id", "class id"),
        class_id="class id",  # Its label_id is the id of the row.
    ),
)
