"""Our own predictions, and a review's export."""

import numpy as np

from bayes_llcm.datasets.tables.cells import Cells, Frame
from bayes_llcm.datasets.tables.layouts.base import Layout
from bayes_llcm.datasets.tables.layouts.plain import PLAIN

OUR_COLUMNS = {
    *("item", "label", "confidence", "critical k", "decision", "runner up", "runner up confidence", "spread"),
    *("mutual information", "problem", "source", "novelty", "targeted", "new label id"),
    *("audit id", "audit role", "model label"),
    *("image", "group", "row", "column", "width", "height", "shape"),
}


def is_machine(source: str) -> bool:
    return source.lower() != "human"


def _adjust(cells: Cells, frame: Frame) -> Frame:
    sizes = {name: np.abs(np.nan_to_num(cells.numbers(name))) for name in ("width", "height")}
    return sizes | {"machine": cells.flags("source", is_machine)}


OURS = Layout(
    "bayes-llcm predictions",
    ("decision", "critical k", "source"),
    {**PLAIN.roles, "x": ("column",), "y": ("row",)}
    | {name: (name,) for name in ("image", "source", "width", "height", "targeted")},
    adjust=_adjust,
    fixed_units=True,
    passes_columns_on=True,
    machine_roles=("source",),
)
# For rows of features there is no image, only each item's name.
OURS_OF_FEATURES = Layout(
    OURS.name,
    ("item", *OURS.required),
    {},
    unless=("image",),
    refusal="holds labels for rows of features. To fit to them, pass it after their .npz file.",
)
