"""BenthicNet's benchmarks, and its main table, which has a row for each label."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_llcm.datasets.blanks import is_blank, is_placeholder
from bayes_llcm.datasets.groups import nested_names
from bayes_llcm.datasets.tables.cells import LEVELS, Cells, Frame, as_label
from bayes_llcm.datasets.tables.layouts.base import Layout
from bayes_llcm.errors import warn

_LABELS = ("substrate", "catami substrate", "catami biota")


def _label(cell: str) -> str:
    """From such as "[0]". A label beats its ancestors. Several stay a list, to be left out as a tie."""
    is_list = cell.startswith("[") and cell.endswith("]")
    entries = re.split(r"[,;]", cell[1:-1]) if is_list else [cell]
    if "[" in entries[0] or "]" in entries[-1]:
        raise ValueError("Write it as a list, such as [0].")
    labels = list(dict.fromkeys(label for entry in entries if not is_blank(label := entry.strip(" '\""))))
    labels = [label for label in labels if not any(other.startswith(label + LEVELS) for other in labels)]
    return f"[{', '.join(labels)}]" if len(labels) > 1 else as_label("".join(labels))


def _adjust(cells: Cells, frame: Frame) -> Frame:
    dataset, site = cells.column("dataset"), cells.column("site")
    found = {"dataset": dataset, "site": site, "tied": cells.flags("label", lambda cell: _label(cell).startswith("["))}
    found["image"] = np.where(dataset == "", frame["image"], dataset + "/" + site + "/" + frame["image"])
    if cells.found.get("group") == "site":
        found["group"] = np.where(cells.flags("site", is_placeholder), site, nested_names(dataset, site))
    if not np.isnan(frame["x"]).all() and not frame["fractions"].any():
        found["fractions"] = _are_fractions(cells, frame)
    return found


def _are_fractions(cells: Cells, frame: Frame) -> np.ndarray:
    """The table does not give the units of its points, and its datasets come from many tools."""
    farthest = pd.Series(np.fmax(frame["x"], frame["y"]))
    in_pixels = farthest.groupby(cells.column("dataset")).transform("median").to_numpy() > 1
    if in_pixels.any() and "photo width" not in frame:
        warn(
            f"The points of {cells.column('dataset')[in_pixels.argmax()]} in {cells.sheet.name} are taken as pixels. "
            "That holds only for images at their original size, and BenthicNet's tars hold smaller copies."
        )
    return ~in_pixels


_BENCHMARK = Layout(
    "BenthicNet",
    ("dataset", "site", "image", "partition"),
    {
        "image": ("image",),
        "label": _LABELS,
        "split": ("partition",),
        "group": ("site",),
        "x": ("annotation column",),
        "y": ("annotation row",),
        "dataset": ("dataset",),
        "site": ("site",),
        "url": ("url",),
        **{f"photo {side}": (f"original {side}", side) for side in ("width", "height")},
    },
    other_labels=(*_LABELS, "catami relief", "catami bedforms", "original label"),
    label=_label,
    coordinate=Cells.numbers,
    adjust=_adjust,
)
# A copy of the main table may have lost its partition.
BENTHICNET = tuple(
    replace(_BENCHMARK, required=("dataset", "site", "image", mark))
    for mark in ("partition", "annotation column", "catami substrate", "catami biota")
)
