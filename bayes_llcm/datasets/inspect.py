"""`inspect_dataset`: what was understood and what is wrong, without decoding an image."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import FEWEST_EXAMPLES, rare_classes
from bayes_llcm.datasets.folders import NO_CLASS_FOLDER
from bayes_llcm.datasets.items import Items, grouping_of
from bayes_llcm.datasets.problems import names_for, rows_by_problem
from bayes_llcm.datasets.reader import Reader, ReadOptions
from bayes_llcm.datasets.splits import groups_in_two_splits
from bayes_llcm.datasets.tables.placing import ABSENT
from bayes_llcm.datasets.votes import BY_MACHINE, UNLABELLED
from bayes_llcm.errors import ResultWarning, recorded_warnings, warn

_EXAMPLES = 100


@dataclass(frozen=True)
class Inspection:
    """What `inspect_dataset` found.

    Attributes:
        understood: Each layout that was recognised, with the columns that it used.
        items: How many items have a label.
        classes: How many of those each class has, the largest first.
        unlabelled: How many items have no label, or only a machine's.
        missing_images: How many of the `photos` were not found.
        photos: How many photos the data names.
        groups: How many dives or sites there are.
        splits: How many labelled items each given split has.
        shapes: How many are an "image", a "point" or a "region".
        rare_classes: Those in fewer than three photos, which are never accepted.
        left_out: For each reason, a "count" and up to 100 "examples".
        warnings: What would weaken a fit.

    Examples:
        >>> import numpy as np
        >>> import bayes_llcm as bl
        >>> found = bl.inspect_dataset((np.eye(4), ["kelp", "kelp", "kelp", "crab"]))
        >>> found.to_frame()["rare"].to_dict()
        {'kelp': False, 'crab': True}
    """

    understood: list[str]
    items: int
    classes: dict[Any, int] = field(repr=False)
    unlabelled: int
    missing_images: int
    photos: int
    groups: int
    splits: dict[str, int]
    shapes: dict[str, int]
    rare_classes: list[Any] = field(repr=False)
    left_out: dict[str, dict[str, Any]] = field(repr=False)
    warnings: list[str] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """The classes as a table.

        Returns:
            A row for each class, with its `items` and whether it is `rare`.
        """
        columns = {"items": list(self.classes.values()), "rare": [each in self.rare_classes for each in self.classes]}
        return pd.DataFrame(columns, pd.Index(list(self.classes), dtype=object, name="class"))


def inspect_dataset(data: Any, **reading: Unpack[ReadOptions]) -> Inspection:
    """Says what labelled data holds and what is wrong with it, in seconds. A table's images need not be there.

    Args:
        data: A path, several, what `load_dataset` returns, or (x, y) or (x, y, groups) in memory.
        **reading: The keywords of `load_dataset`, such as `images`.

    Returns:
        The counts, with the warnings as data.

    Examples:
        >>> from pathlib import Path
        >>> import bayes_llcm as bl
        >>> _ = Path("labels.csv").write_text("image,label\\na.jpg,kelp\\nb.jpg,sand\\nc.jpg,\\n")
        >>> found = bl.inspect_dataset("labels.csv")
        >>> found.classes, found.unlabelled, found.missing_images
        ({'kelp': 1, 'sand': 1}, 1, 3)
    """
    with recorded_warnings(silence=ResultWarning) as warnings:
        reader = Reader(data, reading, labelled=True, carry=False)
        items = reader.voted()
        labelled = items.labels != ""
        classes, rare = _counts(items.labels[labelled]), rare_classes(items.labels[labelled], items.photo_of[labelled])
        groups = set() if items.groups is None else set(pd.unique(items.groups)) - {""}
        if len(groups) == 1:
            warn("There is one dive or site only, so splits will be by photo, and results will hold only there.")
        if leak := groups_in_two_splits(items.splits[labelled], grouping_of(items)[labelled]):
            warn(leak)
        if len(classes) < 2:
            warn("Fitting needs at least two classes.")
        if rare:
            names = ", ".join(map(str, rare))
            warn(
                f"These classes are in fewer than {FEWEST_EXAMPLES} photos, so they will always go to review: {names}."
            )
    left_out = _left_out(items)
    return Inspection(
        understood=_understood(items),
        items=int(labelled.sum()),
        classes=classes,
        unlabelled=sum(left_out[why]["count"] for why in (NO_CLASS_FOLDER, UNLABELLED, BY_MACHINE) if why in left_out),
        missing_images=len(np.unique(reader.rows.photo_of[reader.rows.problems == ABSENT])),
        photos=len(pd.unique(items.photo_of)),
        groups=len(groups),
        splits=_counts(items.splits[labelled]),
        shapes=_counts(items.shapes[labelled]) if items.has_pictures else {},
        rare_classes=list(rare),
        left_out=left_out,
        warnings=warnings,
    )


def _understood(items: Items) -> list[str]:
    if isinstance(items.photos, np.ndarray):
        return [f"{np.prod(items.photos.shape[1:]):,} features an item"]
    return list(items.provenance.layouts) or [
        "class folders" if items.provenance.kind == "folder" else "items in memory"
    ]


def _counts(values: np.ndarray) -> dict[Any, int]:
    return {name: count for name, count in Counter(values).most_common() if name != ""}


def _left_out(items: Items) -> dict[str, dict[str, Any]]:
    """Only the examples are named, since millions of rows may lack their images."""
    found = {reason: (len(names), names[:_EXAMPLES]) for reason, names in items.left_out.items()}
    for problem, rows in rows_by_problem(items).items():
        found[problem] = len(rows), names_for(problem, items[rows[:_EXAMPLES]])
    return {reason: {"count": count, "examples": examples} for reason, (count, examples) in found.items()}
