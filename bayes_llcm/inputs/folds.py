"""Seeded folds for cross-validation. Items with the same group stay in the same fold."""

import numpy as np


def held_out_folds(targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> list[np.ndarray]:
    """Up to `folds` disjoint masks of items to hold out: by group, or else evenly by class.

    A fold leaves every class something to train on, so tiny data may give no fold at all.
    """
    fold_of, masks = fold_numbers(targets, groups, folds, seed), []
    groups = np.arange(len(targets)) if groups is None else groups
    for fold in range(folds):
        held = fold_of == fold
        sole_examples = held & ~np.isin(targets, targets[~held])
        held &= ~np.isin(groups, groups[sole_examples])
        if held.any():
            masks.append(held)
    return masks


def fold_numbers(targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> np.ndarray:
    picker = np.random.default_rng(seed)
    if groups is not None:
        return (picker.permutation(groups.max() + 1) % folds)[groups]
    shuffled, fold_of = picker.permutation(len(targets)), np.empty(len(targets), dtype=np.int64)
    fold_of[shuffled[np.argsort(targets[shuffled], kind="stable")]] = np.arange(len(targets)) % folds
    return fold_of
