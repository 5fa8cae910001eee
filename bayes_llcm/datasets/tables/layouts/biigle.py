"""BIIGLE's CSV reports."""

import re
from functools import partial

import numpy as np

from bayes_llcm.datasets.tables.cells import Cells, Frame, as_numbers, as_places, bounds_of
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES, Layout

_ROLES = COMMON_ROLES | {
    "image": ("filename",),
    "label": ("label hierarchy", "label name"),
    "leaf": ("label name",),
}


def _bounds(cell: str) -> tuple[float, float, float, float]:
    values = as_numbers(cell)
    if len(values) == 3:  # A circle's centre and radius.
        return values[0], values[1], 2 * abs(values[2]), 2 * abs(values[2])
    return bounds_of(values)


def _shapes(cells: Cells, frame: Frame) -> Frame:
    bounds = cells.column("points", _bounds, "4f8")
    for row in np.flatnonzero(cells.flags("shape", lambda cell: cell.lower() == "ellipse")):
        # Its points are the four ends of its axes, and a tilted ellipse bulges past them.
        if len(ends := as_numbers(cells.column("points")[row])) == 8:
            bounds[row, 2:] = np.sqrt(8 * np.reshape(ends, (4, 2)).var(0))
    sizes = {
        f"photo {side}": cells.column("attributes", partial(_side, side), np.int32, 0) for side in ("width", "height")
    }
    return as_places(bounds) | sizes | {"clamps": cells.constant(True, bool)}


def _side(name: str, attributes: str) -> int:
    """The image's width or height, or 0 if BIIGLE has not recorded it."""
    return int(found[1]) if (found := re.search(rf'"{name}": ?"?([0-9]{{1,6}})\b', attributes)) else 0


BIIGLE_SHAPES = Layout(
    "BIIGLE annotations",
    ("filename", "shape name", "points"),
    _ROLES | {"shape": ("shape name",), "points": ("points",), "attributes": ("attributes",)},
    ("annotation id", "annotation label id", "image id", "label id"),
    adjust=_shapes,
    fixed_units=True,
)
BIIGLE_IMAGES = Layout(
    "BIIGLE image labels", ("filename", "image label id"), _ROLES, ("image label id", "image id", "label id")
)
_NO_VIDEO = "is a BIIGLE video report, and we read still images only. Pass the report of a volume of images."
BIIGLE_VIDEOS = tuple(
    Layout("BIIGLE video", marks, {}, refusal=_NO_VIDEO)
    for marks in [("video annotation label id",), ("video label id",), ("video filename", "shape name", "points")]
)
