"""Every item that a review can show: those of the survey first, then the rest of the model's labelled ones."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.datasets.embedding import Embedded
from bayes_llcm.datasets.items import PERSON, Items, concatenate, numbers, texts
from bayes_llcm.datasets.votes import vote
from bayes_llcm.errors import InputError, some, warn


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Ties the input's `rows` to the review's `items`, whose splits are those that they have in the model."""

    rows: Items
    item_of: np.ndarray  # For each row; -1 where it has a problem. Rows of one photo and place share an item.
    items: Items
    surveyed: int  # The first so many items are the survey's.

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.items.keys, dtype=object)

    def find(self, keys: Any) -> np.ndarray:
        """The item of each key, or -1."""
        return self._index.get_indexer(pd.Index(keys, dtype=object))


def make_catalogue(embedded: Embedded, labelled: Items | None, classes: list[str]) -> Catalogue:
    """`labelled` are the items that the model was fitted to."""
    rows = embedded.items if embedded.items.groups is not None else _grouped_by_folder(embedded.items)
    usable = rows.problems == ""
    for problem, count in Counter(rows.problems[~usable]).items():
        example = rows.names[rows.problems == problem][0]
        warn(f"Left out, and listed in the export: {count:,}. {problem}, such as {example}.")
    if not usable.any():
        raise InputError("No item of the data can be read, so there is nothing to review. Check the files.")
    # A row with a problem has no key, so it is numbered by its place in the table instead.
    place_of = numbers(np.where(usable, rows.keys, np.arange(len(rows)) if rows.item_of is None else rows.item_of))
    voted = vote(rows, place_of)
    item_of = np.where(usable, np.cumsum(voted.problems == "")[place_of] - 1, -1)
    firsts = np.unique(item_of[usable], return_index=True)[1]
    items = replace(
        voted[voted.problems == ""], features=embedded.features[firsts], splits=np.full(len(firsts), "", object)
    )
    if repeats := int(usable.sum()) - len(items):
        warn(f"{repeats:,} rows repeat a photo and place. They share its answer, and count once.")
    if strange := sorted(set(items.labels) - {"", *classes}):
        warn(
            f"The data's labels include {len(strange):,} that are not the model's classes: {some(strange)}. They count "
            "as new classes. If fit was given --merge, --level or --drop-label, give the same here."
        )
    survey = Catalogue(_with_winning_labels(rows, voted[place_of]), item_of, items, len(items))
    return survey if labelled is None else _with_labelled(survey, labelled, classes)


def _grouped_by_folder(rows: Items) -> Items:
    folders = (PurePosixPath(image).parent.as_posix() if rows.has_pictures else "." for image in rows.images)
    return replace(rows, groups=texts("" if folder == "." else folder for folder in folders))


def _with_winning_labels(rows: Items, winners: Items) -> Items:
    """An export has no Primary tags, so an outvoted row takes the winner's label. Tied rows keep their own."""
    own = np.where(rows.authority >= PERSON, rows.labels, "")
    outvoted = (winners.labels != "") & (winners.labels != own)
    given = np.where(outvoted, winners.given_labels, rows.given_labels)
    authority = np.where(outvoted, winners.authority, rows.authority)
    return replace(rows, labels=np.where(outvoted, winners.labels, own), authority=authority, given_labels=given)


def _with_labelled(survey: Catalogue, labelled: Items, classes: list[str]) -> Catalogue:
    items, known = survey.items, labelled[~pd.Index(labelled.keys, dtype=object).duplicated()]
    assert items.features is not None and known.features is not None
    if known.features.shape[1] != items.features.shape[1]:
        raise InputError(
            f"These items have {items.features.shape[1]} features, and those that were fitted had "
            f"{known.features.shape[1]}. Make both in the same way."
        )
    found = survey.find(known.keys)
    shared, rows, labels, splits = known[found >= 0], found[found >= 0], items.labels.copy(), items.splits.copy()
    is_class = pd.Index(labels[rows], dtype=object).isin(classes)  # A newer export may hold corrections.
    labels[rows], splits[rows] = np.where(is_class, labels[rows], shared.labels), shared.splits
    tuned = np.isin(np.arange(len(items)), rows[shared.tuned])
    return replace(
        survey, items=concatenate([replace(items, labels=labels, splits=splits, tuned=tuned), known[found < 0]])
    )
