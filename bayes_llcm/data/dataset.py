"""`LabelledImages`: items with their labels and splits, and an account of whatever was left out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_llcm.data.source import Picture
from bayes_llcm.data.splits import held_out_folds, stratified_split
from bayes_llcm.errors import InputError, check_choice, check_seed, warn

SPLITS = ("train", "validation", "test")
UNKNOWN_CLASS = "which training lacks"
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class LabelledImages:
    """One entry an item in `items`, `names`, `labels`, `splits` ("" where there is none) and `groups`.

    `left_out` maps a reason to the names that it applies to.
    """

    source: str
    items: list[Picture] = field(repr=False)
    names: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    splits: np.ndarray = field(repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)
    left_out: Mapping[str, list[str]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.items)

    def part(self, split: str) -> "LabelledImages":
        """The items of "train", "validation" or "test"."""
        check_choice("split", split, SPLITS)
        return self._where(self.splits == split)

    def with_splits(self, seed: int = 0) -> "LabelledImages":
        """All three splits. One that is missing takes a fifth of each training class, or of the groups.

        Items of a class that training lacks move to `left_out`.
        """
        check_seed(seed)
        splits = np.where(self.splits == "", "train", self.splits).astype(object)
        train = np.flatnonzero(splits == "train")
        if missing := [name for name in SPLITS[1:] if name not in splits]:
            splits[train] = self._where(train)._carved(missing, seed)
        return replace(self, splits=splits)._usable()

    def _carved(self, missing: list[str], seed: int) -> np.ndarray:
        if self.groups is not None:
            targets, groups = (np.unique(values, return_inverse=True)[1] for values in (self.labels, self.groups))
            splits = np.full(len(self), "train", dtype=object)
            for name, held in zip(missing, held_out_folds(targets, groups, 5, seed), strict=False):
                splits[held] = name
            if set(missing) <= set(splits):
                return splits
            warn(f"{self.source} has too few groups to split by, so a group's items may be in two splits.")
        return stratified_split(self.labels, dict.fromkeys(missing, _HELD_OUT_SHARE), seed)

    def _usable(self) -> "LabelledImages":
        classes = np.unique(self.labels[self.splits == "train"])
        if not len(classes):
            reasons = "".join(
                f" {reason}: {len(names)}, such as {names[0]}." for reason, names in self.left_out.items()
            )
            raise InputError(f"{self.source} has no usable training images.{reasons} Put some in train/<class>/.")
        if len(classes) == 1:
            raise InputError(f"{self.source} has one class only ({classes[0]!r}) to train on. Add another class.")
        usable = self
        for label in np.setdiff1d(self.labels, classes):
            usable = usable._without(usable.labels == label, f"Of the class {label!r}, {UNKNOWN_CLASS}")
        for name in SPLITS[1:]:
            if name not in usable.splits:
                raise InputError(
                    f"{self.source} leaves no usable image for the {name} split. "
                    "Give each class at least five images, under the same name in every split."
                )
        return usable

    def _without(self, dropped: np.ndarray, reason: str) -> "LabelledImages":
        names = [*self.left_out.get(reason, ()), *self.names[dropped].tolist()]
        return replace(self._where(~dropped), left_out={**self.left_out, reason: names})

    def _where(self, chosen: Any) -> "LabelledImages":
        rows = np.arange(len(self))[chosen]
        return replace(
            self,
            items=[self.items[row] for row in rows],
            names=self.names[rows],
            labels=self.labels[rows],
            splits=self.splits[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


def texts(values: Any) -> np.ndarray:
    return np.array(list(values), dtype=object)
