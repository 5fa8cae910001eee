"""What describes a layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from bayes_llcm.datasets.tables.cells import Cells, Frame, as_label
from bayes_llcm.datasets.tables.groups import GROUP_COLUMNS

COMMON_ROLES = {
    "split": ("split", "partition", "subset"),
    "group": GROUP_COLUMNS,
    "targeted": ("point is targeted", "is targeted"),
}


@dataclass(frozen=True)
class Layout:
    """A header with all of `required` is in this layout. Each role takes the first of its names that is there."""

    name: str
    required: tuple[str, ...]
    roles: Mapping[str, tuple[str, ...]]
    ids: tuple[str, ...] = ()  # Columns that are carried into the predictions.
    tool: str = ""  # Its name in an export, where we write a file for its import.
    class_id: str = "label id"  # Which of those has the tool's id for the label's class.
    unless: tuple[str, ...] = ()  # Columns that rule it out.
    other_labels: tuple[str, ...] = ()  # Columns that could each be the label.
    label: Callable[[str], str] = as_label
    coordinate: Callable[[Cells, str], np.ndarray] = Cells.pixels
    adjust: Callable[[Cells, Frame], Frame] = lambda cells, frame: {}  # The columns that it adds or replaces.
    more_roles: Callable[[list[str]], Mapping[str, str]] = lambda header: {}  # Columns that only count together.
    has_items: Callable[[list[str], Mapping[str, str]], bool] = lambda header, named: True  # Not, say, label names.
    fixed_units: bool = False  # So --fractions is not for it.
    passes_columns_on: bool = False  # Its other columns are an earlier table's, and say nothing of its labels.
    machine_roles: tuple[str, ...] = ()  # Those that tell a machine's labels from people's.
    if_no_annotator: str = ""  # What to say if it has none of them.
    refusal: str = ""  # Why it cannot be read at all.
