"""Seeded splits, folds and samples. A photo stays whole in each, and so does a group if there are several."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_llcm.datasets.groups import with_several
from bayes_llcm.errors import InputError, check_count, check_seed, warn
from bayes_llcm.inputs.folds import fold_numbers, held_out_folds

SPLITS = ("train", "validation", "test")
CALIBRATION = "calibration"  # Items that are held out only to set a guaranteed threshold.
CALIBRATION_SHARE = 0.25
UNKNOWN_CLASS = "which training lacks"
ENOUGH_HELD_OUT = 10_000  # Items. Cross-validation skips the folds after so many.
_FOLDS = 5
_WITHOUT_GROUPS = "if new items will come from these same groups, leave the groups out, as with --group-column none"


@dataclass(frozen=True)
class Grouping:
    """What a split needs to know of each item."""

    source: str  # For messages.
    labels: np.ndarray
    groups: np.ndarray | None
    photos: np.ndarray
    tuned: np.ndarray  # These trained the backbone, and are never held out.

    def __getitem__(self, rows: np.ndarray) -> "Grouping":
        groups = None if self.groups is None else self.groups[rows]
        return Grouping(self.source, self.labels[rows], groups, pd.factorize(self.photos[rows])[0], self.tuned[rows])


def scoring_folds(items: Grouping, seed: int) -> list[np.ndarray]:
    """Masks for cross-validation. A group is held out even if it has all of a class, so that the score is honest."""
    folds = _grouped_folds(items, seed, 0 if items.tuned.any() else 2)
    return held_out_folds(pd.factorize(items.labels)[0], None, _FOLDS, seed, items.tuned) if folds is None else folds


def assign_splits(given: np.ndarray, items: Grouping, needed: tuple[str, ...], seed: int) -> np.ndarray:
    """Items without a split train. Each `needed` split that is missing takes a fifth of the training items."""
    check_seed(seed)
    splits = np.where(given == "", "train", given).astype(object)
    if leak := groups_in_two_splits(given, items):
        raise InputError(leak)
    train = np.flatnonzero(splits == "train")
    if len(train) and (missing := [name for name in needed if name not in splits]):
        training = items[train]
        folds = _grouped_folds(training, seed, len(missing) + 1)
        held = _fifths_by_class(training, len(missing), seed) if folds is None else _best(training, folds, len(missing))
        for name, rows in zip(missing, held, strict=False):
            splits[train[rows]] = name
    return splits


def groups_in_two_splits(splits: np.ndarray, items: Grouping) -> str:
    """What to say of them, or "" if there are none. Data that is all one group can only be split by photo."""
    if items.groups is None or len(set(items.groups)) < 2:
        return ""
    leaked = with_several(items.groups, np.where(splits == "", "train", splits))
    if not leaked:
        return ""
    return (
        f"{items.source} has dives, sites or other groups that are in two splits: {len(leaked):,}, such as "
        f"{leaked[0]!r}. The accuracy would come out too high. Keep each in one split, or give no splits; or "
        f"{_WITHOUT_GROUPS}."
    )


def calibration_mask(
    labels: np.ndarray, units: np.ndarray, trains: np.ndarray, preferred: np.ndarray, fewest: int, seed: int
) -> np.ndarray:
    """Of the training items to set aside: the groups that are wholly `preferred`, and others up to a quarter.

    If that makes under `fewest` groups, it sets none aside.
    """
    others = np.random.default_rng(seed).permutation(np.unique(units[trains & ~preferred]))
    own = np.setdiff1d(units[trains], others)
    chosen = np.append(own, others[: max(0, round(CALIBRATION_SHARE * (len(own) + len(others))) - len(own))])
    held = trains & np.isin(units, chosen)
    return held & (len(chosen) >= fewest and len(set(labels[trains & ~held])) > 1)


def sampled(photo_of: np.ndarray, photos: int, seed: int) -> np.ndarray:
    """A mask of the items of a random sample of photos."""
    check_count("sample", photos)
    check_seed(seed)
    photo_of = pd.factorize(photo_of)[0]
    return np.random.default_rng(seed).permutation(photo_of.max() + 1)[photo_of] < photos


def _grouped_folds(items: Grouping, seed: int, fewest: int) -> list[np.ndarray] | None:
    """By group, or by photo if there is only one. It takes `fewest` folds. None if the items are independent."""

    def by(units: np.ndarray) -> list[np.ndarray]:
        fold_of = fold_numbers(items.labels, units, _FOLDS, seed, items.tuned)
        masks = (fold_of == fold for fold in range(fold_of.max() + 1))
        return [held for held in masks if len(set(items.labels[~held])) > 1]

    photos = items.photos
    shares_photos = photos.max() + 1 < len(photos)
    if items.groups is not None:
        groups = pd.factorize(items.groups)[0]
        if groups.any() and len(folds := by(groups)) >= fewest:
            return folds
        if not groups.any():
            warn(f"{items.source} is all one group, so it is split by photo. The results hold for that group only.")
        elif not np.array_equal(photos, groups):
            raise InputError(
                f"{items.source} has too few dives, sites or other groups to split by. It needs {fewest} that can "
                f"be held out with at least two classes left to train on. Label more; or {_WITHOUT_GROUPS}."
            )
    return by(photos) if shares_photos else None


def _best(items: Grouping, folds: list[np.ndarray], count: int) -> tuple[np.ndarray, ...]:
    """The `count` folds that leave the fewest items of classes that training would then lack."""
    targets = pd.factorize(items.labels)[0]

    def untrainable(held: tuple[np.ndarray, ...]) -> int:
        return int((~np.isin(targets, targets[~np.any(held, axis=0)])).sum())

    return min(itertools.combinations(folds, count), key=untrainable) if len(folds) > count else ()


def _fifths_by_class(items: Grouping, count: int, seed: int) -> tuple[np.ndarray, ...]:
    """`count` masks, each with about a fifth of every class. Every class keeps an item for training."""
    picker, masks = np.random.default_rng(seed), np.zeros((count, len(items.labels)), dtype=bool)
    for label in np.unique(items.labels):
        rows = picker.permutation(np.flatnonzero(items.labels == label))
        size = round(len(rows) / _FOLDS)
        for number, mask in enumerate(masks):
            mask[rows[1:][number * size : (number + 1) * size]] = True
    return tuple(masks)
