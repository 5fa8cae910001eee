"""Seeded, stratified splits."""

from collections.abc import Mapping

import numpy as np


def stratified_split(labels: np.ndarray, shares: Mapping[str, float], seed: int) -> np.ndarray:
    """Each item's split: about its share of every class for each name in `shares`, and the rest "train".

    Every class keeps an item for training.
    """
    picker = np.random.default_rng(seed)
    split = np.full(len(labels), "train", dtype=object)
    for label in np.unique(labels):
        rows = picker.permutation(np.flatnonzero(labels == label))[1:]
        size = len(rows) + 1
        for name, share in shares.items():
            count = round(share * size)
            split[rows[:count]], rows = name, rows[count:]
    return split


def held_out_folds(targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> list[np.ndarray]:
    """Up to `folds` disjoint masks of items to hold out, never parting a group.

    A fold leaves every class something to train on, so tiny data may give no fold at all.
    """
    picker = np.random.default_rng(seed)
    if groups is None:
        shuffled = picker.permutation(len(targets))
        fold_of = np.empty(len(targets), dtype=np.int64)
        fold_of[shuffled[np.argsort(targets[shuffled], kind="stable")]] = np.arange(len(targets)) % folds
        groups = np.arange(len(targets))
    else:
        fold_of = (picker.permutation(groups.max() + 1) % folds)[groups]
    masks = []
    for fold in range(folds):
        held = fold_of == fold
        sole_examples = held & ~np.isin(targets, targets[~held])
        held &= ~np.isin(groups, groups[sole_examples])
        if held.any():
            masks.append(held)
    return masks
