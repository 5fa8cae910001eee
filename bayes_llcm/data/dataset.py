"""`LabelledImages`: items with their labels and splits, and an account of whatever was left out."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.data.splits import stratified_split
from bayes_llcm.errors import InputError, check_choice, check_count, check_seed, warn

SPLITS = ("train", "validation", "test")
UNKNOWN_CLASS = "which training lacks"
FEWEST_PHOTOS = 3
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class LabelledImages:
    """One entry an item in `items`, `names`, `labels`, `splits` ("" where there is none) and `groups`.

    Items are images, patches, or rows of features. A group is a dive or site; failing that, the photo of a
    point. `left_out` maps a reason to the names that it applies to.
    """

    source: str
    items: Any = field(repr=False)
    names: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    splits: np.ndarray = field(repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)
    left_out: Mapping[str, list[str]] = field(default_factory=dict, repr=False)
    patch_sizes: tuple[int, ...] = ()
    _photos: np.ndarray | None = field(default=None, repr=False)  # None where each item is a photo of its own.
    _doubted: np.ndarray | None = field(default=None, repr=False)  # These train, and never calibrate or test.

    def __len__(self) -> int:
        return len(self.names)

    def part(self, split: str) -> "LabelledImages":
        """The items of "train", "validation" or "test"."""
        check_choice("split", split, SPLITS)
        return self._where(self.splits == split)

    def with_splits(self, seed: int = 0) -> "LabelledImages":
        """All three splits. One that is missing takes a fifth of each training class, or of the groups.

        Items of a class that training lacks move to `left_out`.
        """
        return self._split(SPLITS[1:], seed)._usable()

    def _split(self, needed: tuple[str, ...], seed: int) -> "LabelledImages":
        check_seed(seed)
        splits = np.where(self.splits == "", "train", self.splits).astype(object)
        train = np.flatnonzero(splits == "train")
        if len(train) and (missing := [name for name in needed if name not in splits]):
            splits[train] = self._where(train)._carved(missing, seed)
        return replace(self, splits=splits)

    def _carved(self, missing: list[str], seed: int) -> np.ndarray:
        folds = self._folds(seed, len(missing) + 1)
        if folds is None:
            return stratified_split(self.labels, dict.fromkeys(missing, _HELD_OUT_SHARE), seed)
        targets, splits = numbers(self.labels), np.full(len(self), "train", dtype=object)

        def untrainable(held: tuple[np.ndarray, ...]) -> int:
            return int((~np.isin(targets, targets[~np.any(held, axis=0)])).sum())

        if len(folds) > len(missing):
            for name, held in zip(
                missing, min(itertools.combinations(folds, len(missing)), key=untrainable), strict=True
            ):
                splits[held] = name
        return splits

    def _folds(self, seed: int, fewest: int) -> list[np.ndarray] | None:
        """Up to five masks, by group, or by photo if the groups are too few. None if items are independent."""

        def by(units: np.ndarray) -> list[np.ndarray]:
            fold_of = (np.random.default_rng(seed).permutation(units.max() + 1) % 5)[units]
            masks = (fold_of == fold for fold in range(fold_of.max() + 1))
            return [held for held in masks if len(set(self.labels[~held])) > 1]

        if self.groups is not None:
            if len(folds := by(numbers(self.groups))) >= fewest:
                return folds
            if self._photos is None or not np.array_equal(numbers(self._photos), numbers(self.groups)):
                warn(f"{self.source} has too few groups to split by, so it is split by photo. Results may flatter.")
        return None if self._photos is None else by(numbers(self._photos))

    def _usable(self, needed: tuple[str, ...] = SPLITS[1:]) -> "LabelledImages":
        classes = sorted(set(self.labels[self.splits == "train"]))
        if not classes:
            reasons = "".join(
                f" {reason}: {len(names)}, such as {names[0]}." for reason, names in self.left_out.items()
            )
            raise InputError(f"{self.source} has no usable training images.{reasons} Give some the split train.")
        if len(classes) == 1:
            raise InputError(f"{self.source} has one class only ({classes[0]!r}) to train on. Add another class.")
        usable = self
        for label in sorted(set(self.labels) - set(classes)):
            usable = usable._without(usable.labels == label, f"Of the class {label!r}, {UNKNOWN_CLASS}")
        if usable._doubted is not None:
            usable = usable._without(usable._doubted & (usable.splits != "train"), "Held out, but marked for review")
        for name in needed:
            if name not in usable.splits:
                raise InputError(
                    f"{self.source} leaves no usable image for the {name} split. "
                    "Give each class at least five images, under the same name in every split."
                )
        return usable

    def _sample(self, photos: int | None, seed: int) -> "LabelledImages":
        if photos is None:
            return self
        return self._where(sampled(np.arange(len(self)) if self._photos is None else self._photos, photos, seed))

    def _rare_classes(self) -> list[Any]:
        return rare_classes(self.labels, np.arange(len(self)) if self._photos is None else self._photos)

    def _without(self, dropped: np.ndarray, reason: str) -> "LabelledImages":
        if not dropped.any():
            return self
        names = [*self.left_out.get(reason, ()), *self.names[dropped].tolist()]
        return replace(self._where(~dropped), left_out={**self.left_out, reason: names})

    def _where(self, chosen: Any) -> "LabelledImages":
        rows = np.arange(len(self))[chosen]
        arrays = {name: getattr(self, name) for name in ("names", "labels", "splits", "groups", "_photos", "_doubted")}
        items = [self.items[row] for row in rows] if isinstance(self.items, list) else self.items[rows]
        return replace(self, items=items, **{name: each[rows] for name, each in arrays.items() if each is not None})


def texts(values: Any) -> np.ndarray:
    return np.array(list(values), dtype=object)


def numbers(values: np.ndarray) -> np.ndarray:
    """From 0, in order of first appearance."""
    return pd.factorize(values)[0]


def sampled(photo_of: np.ndarray, photos: int, seed: int) -> np.ndarray:
    """A mask of the items of a random sample of photos."""
    check_count("sample", photos)
    check_seed(seed)
    photo_of = numbers(photo_of)
    return np.random.default_rng(seed).permutation(photo_of.max() + 1)[photo_of] < photos


def rare_classes(labels: np.ndarray, photos: np.ndarray) -> list[Any]:
    """Those seen in too few photos to trust, however many points they have."""
    support = pd.Series(photos).groupby(labels).nunique()
    return support.index[support < FEWEST_PHOTOS].tolist()
