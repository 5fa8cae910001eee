"""Seeded splits, folds and samples. None of them parts a photo, nor a group if there are several."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_llcm.datasets.groups import with_several
from bayes_llcm.errors import InputError, check_count, check_seed, warn

if TYPE_CHECKING:
    from bayes_llcm.datasets.items import Items

SPLITS = ("train", "validation", "test")
CALIBRATION = "calibration"  # Items that are held out only to set a guaranteed threshold.
CALIBRATION_SHARE = 0.25
UNKNOWN_CLASS = "which training lacks"
_FOLDS = 5
_WITHOUT_GROUPS = "if new items will come from these same groups, leave the groups out, as with --group-column none"


def held_out_folds(targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> list[np.ndarray]:
    """Up to `folds` disjoint masks of items to hold out: by group, or else evenly by class.

    A fold leaves every class something to train on, so tiny data may give no fold at all.
    """
    fold_of, masks = _fold_numbers(targets, groups, folds, seed), []
    groups = np.arange(len(targets)) if groups is None else groups
    for fold in range(folds):
        held = fold_of == fold
        sole_examples = held & ~np.isin(targets, targets[~held])
        held &= ~np.isin(groups, groups[sole_examples])
        if held.any():
            masks.append(held)
    return masks


def scoring_folds(items: "Items", seed: int) -> list[np.ndarray]:
    """Masks for cross-validation. A group is held out even if it has all of a class, so that the score is honest."""
    folds = _grouped_folds(items, seed, 2)
    return held_out_folds(pd.factorize(items.labels)[0], None, _FOLDS, seed) if folds is None else folds


def assign_splits(items: "Items", needed: tuple[str, ...], seed: int) -> "Items":
    """Items without a split train. Each `needed` split that is missing takes a fifth of the training items."""
    check_seed(seed)
    splits = np.where(items.splits == "", "train", items.splits).astype(object)
    if leak := groups_in_two_splits(items):
        raise InputError(leak)
    train = np.flatnonzero(splits == "train")
    if len(train) and (missing := [name for name in needed if name not in splits]):
        training = items[train]
        folds = _grouped_folds(training, seed, len(missing) + 1)
        held = _fifths_by_class(training, len(missing), seed) if folds is None else _best(training, folds, len(missing))
        for name, rows in zip(missing, held, strict=False):
            splits[train[rows]] = name
    return replace(items, splits=splits)


def groups_in_two_splits(items: "Items") -> str:
    """What to say of them, or "" if there are none. Data that is all one group can only be split by photo."""
    if items.groups is None or not units_of(items).any():
        return ""
    parted = with_several(items.groups, np.where(items.splits == "", "train", items.splits))
    if not parted:
        return ""
    return (
        f"{items.source} has dives, sites or other groups that are in two splits: {len(parted):,}, such as "
        f"{parted[0]!r}. That would flatter the results. Keep each in one split, or give no splits; or "
        f"{_WITHOUT_GROUPS}."
    )


def assign_calibration(items: "Items", preferred: np.ndarray, fewest: int, seed: int) -> "Items":
    """Sets aside the units whose training items are all `preferred`, and others at random up to a quarter.

    If that makes under `fewest` units, it sets none aside.
    """
    trains, units = items.splits == "train", units_of(items)
    others = np.random.default_rng(seed).permutation(np.unique(units[trains & ~preferred]))
    own = np.setdiff1d(units[trains], others)
    chosen = np.append(own, others[: max(0, round(CALIBRATION_SHARE * (len(own) + len(others))) - len(own))])
    held = trains & np.isin(units, chosen)
    if len(chosen) < fewest or len(set(items.labels[trains & ~held])) < 2:
        return items
    return replace(items, splits=np.where(held, CALIBRATION, items.splits).astype(object))


def drop_untrainable(items: "Items", needed: tuple[str, ...]) -> "Items":
    """Leaves out what cannot be scored, and checks that training and the `needed` splits remain."""
    classes = sorted(set(items.labels[items.splits == "train"]))
    if not classes:
        reasons = "".join(f" {reason}: {len(names)}, such as {names[0]}." for reason, names in items.left_out.items())
        raise InputError(f"{items.source} has no usable training images.{reasons} Give some the split train.")
    if len(classes) == 1:
        raise InputError(f"{items.source} has one class only ({classes[0]!r}) to train on. Add another class.")
    for label in sorted(set(items.labels) - set(classes)):
        items = items.without(items.labels == label, f"Of the class {label!r}, {UNKNOWN_CLASS}")
    items = items.without(items.doubted & (items.splits != "train"), "Held out, but marked for review")
    for name in needed:
        if name not in items.splits:
            raise InputError(
                f"{items.source} leaves no usable image for the {name} split. "
                "Give each class at least five images, under the same name in every split."
            )
    return items


def sampled(photo_of: np.ndarray, photos: int, seed: int) -> np.ndarray:
    """A mask of the items of a random sample of photos."""
    check_count("sample", photos)
    check_seed(seed)
    photo_of = pd.factorize(photo_of)[0]
    return np.random.default_rng(seed).permutation(photo_of.max() + 1)[photo_of] < photos


def units_of(items: "Items") -> np.ndarray:
    """Each item's group as a number. Items of different units are taken as independent."""
    return np.arange(len(items)) if items.groups is None else pd.factorize(items.groups)[0]


def _fold_numbers(targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> np.ndarray:
    picker = np.random.default_rng(seed)
    if groups is not None:
        return (picker.permutation(groups.max() + 1) % folds)[groups]
    shuffled, fold_of = picker.permutation(len(targets)), np.empty(len(targets), dtype=np.int64)
    fold_of[shuffled[np.argsort(targets[shuffled], kind="stable")]] = np.arange(len(targets)) % folds
    return fold_of


def _grouped_folds(items: "Items", seed: int, fewest: int) -> list[np.ndarray] | None:
    """By group, or by photo if there is only one. It takes `fewest` folds. None if the items are independent."""

    def by(units: np.ndarray) -> list[np.ndarray]:
        fold_of = _fold_numbers(items.labels, units, _FOLDS, seed)
        masks = (fold_of == fold for fold in range(fold_of.max() + 1))
        return [held for held in masks if len(set(items.labels[~held])) > 1]

    photos = items.photo_numbers
    shares_photos = photos.max() + 1 < len(items)
    if items.groups is not None:
        if len(folds := by(units_of(items))) >= fewest:
            return folds
        if not units_of(items).any():
            warn(f"{items.source} is all one group, so it is split by photo. The results hold for that group only.")
        elif not np.array_equal(photos, units_of(items)):
            raise InputError(
                f"{items.source} has too few dives, sites or other groups to split by. It takes {fewest}, each of "
                f"which leaves two classes to train on. Label more; or {_WITHOUT_GROUPS}."
            )
    return by(photos) if shares_photos else None


def _best(items: "Items", folds: list[np.ndarray], count: int) -> tuple[np.ndarray, ...]:
    """The `count` folds that leave the fewest items of classes that training would then lack."""
    targets = pd.factorize(items.labels)[0]

    def untrainable(held: tuple[np.ndarray, ...]) -> int:
        return int((~np.isin(targets, targets[~np.any(held, axis=0)])).sum())

    return min(itertools.combinations(folds, count), key=untrainable) if len(folds) > count else ()


def _fifths_by_class(items: "Items", count: int, seed: int) -> tuple[np.ndarray, ...]:
    """`count` masks, each with about a fifth of every class. Every class keeps an item for training."""
    picker, masks = np.random.default_rng(seed), np.zeros((count, len(items)), dtype=bool)
    for label in np.unique(items.labels):
        rows = picker.permutation(np.flatnonzero(items.labels == label))
        size = round(len(rows) / _FOLDS)
        for number, mask in enumerate(masks):
            mask[rows[1:][number * size : (number + 1) * size]] = True
    return tuple(masks)
