"""Seeded folds for cross-validation. Items with the same group stay in the same fold."""

import numpy as np


def held_out_folds(
    targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int, never: np.ndarray | None = None
) -> list[np.ndarray]:
    """Up to `folds` disjoint masks of items to hold out: by group, or else evenly by class.

    A fold leaves every class something to train on, so tiny data may give no fold at all.
    """
    fold_of, masks = fold_numbers(targets, groups, folds, seed, never), []
    groups = np.arange(len(targets)) if groups is None else groups
    for fold in range(folds):
        held = fold_of == fold
        sole_examples = held & ~np.isin(targets, targets[~held])
        held &= ~np.isin(groups, groups[sole_examples])
        if held.any():
            masks.append(held)
    return masks


def fold_numbers(
    targets: np.ndarray, groups: np.ndarray | None, folds: int, seed: int, never: np.ndarray | None = None
) -> np.ndarray:
    """Each item's fold. It is −1 for those in the mask `never`, and for the rest of their groups."""
    if never is not None and never.any():
        free, fold_of = ~(never if groups is None else np.isin(groups, groups[never])), np.full(len(targets), -1)
        if free.any():
            own = None if groups is None else np.unique(groups[free], return_inverse=True)[1]
            fold_of[free] = fold_numbers(targets[free], own, folds, seed)
        return fold_of
    picker = np.random.default_rng(seed)
    if groups is not None:
        return (picker.permutation(groups.max() + 1) % folds)[groups]
    shuffled, fold_of = picker.permutation(len(targets)), np.empty(len(targets), dtype=np.int64)
    fold_of[shuffled[np.argsort(targets[shuffled], kind="stable")]] = np.arange(len(targets)) % folds
    return fold_of
