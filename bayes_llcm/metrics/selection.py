"""Accepting items from the highest score down. Tied items move together, so row order never matters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.arrays import copy_as_tensor
from bayes_llcm._common.labels import check_length
from bayes_llcm.errors import InputError


@dataclass(frozen=True)
class ScoreOrder:
    """The items from the highest score down. One sort serves every resample."""

    order: np.ndarray
    last_of_tie: np.ndarray
    distinct: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray) -> "ScoreOrder":
        order = np.argsort(-scores)
        ranked = scores[order]
        last_of_tie = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        return cls(order, last_of_tie, ranked[last_of_tie])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each distinct score, the sum of `values`, over (..., items), of the items that score at least that."""
        totals = values.take(self.order, -1).cumsum(-1)
        return totals if len(self.distinct) == len(self.order) else totals.take(self.last_of_tie, -1)


@dataclass(frozen=True, repr=False)
class Selection:
    """What each threshold on a score keeps, as NumPy arrays with an entry for each distinct score, highest first.

    Attributes:
        threshold: The score.
        kept: How many items have at least that score.
        right: How many of those are right.
    """

    threshold: np.ndarray
    kept: np.ndarray
    right: np.ndarray

    @classmethod
    def by_score(cls, scores: np.ndarray, right: np.ndarray) -> "Selection":
        """The curve of each item's score in `scores`, where `right` says which items are right."""
        ordered = ScoreOrder.of(scores)
        return cls(ordered.distinct, ordered.last_of_tie + 1, ordered.totals(right))

    def __repr__(self) -> str:
        return (
            f"Selection(items={self.kept[-1]}, thresholds={len(self.kept)}, "
            f"accuracy={self.accuracy[-1]:.4g}, auroc={self.auroc():.4g}, aurc={self.aurc():.4g})"
        )

    @property
    def wrong(self) -> np.ndarray:
        """How many of the kept items are wrong."""
        return self.kept - self.right

    @property
    def accuracy(self) -> np.ndarray:
        """Of the kept items."""
        return self.right / self.kept

    @property
    def fraction_kept(self) -> np.ndarray:
        """Of all items."""
        return self.kept / self.kept[-1]

    def to_frame(self) -> pd.DataFrame:
        """A row for each `threshold`, with `kept`, `fraction_kept`, `right`, `wrong` and `accuracy`."""
        columns = ("threshold", "kept", "fraction_kept", "right", "wrong", "accuracy")
        return pd.DataFrame({name: getattr(self, name) for name in columns})

    def auroc(self) -> float:
        """The chance that a right item outscores a wrong one, a tie counting half."""
        return float(area_under_roc(self.kept, self.right))

    def aurc(self) -> float:
        """The error among the top n items, averaged over every n, and over every order within a tie."""
        return float(area_under_risk(self.kept, self.right))

    def coverage_at(self, accuracy: float) -> float:
        """The largest share of items that a threshold keeps at this `accuracy` or better."""
        return float(largest_coverage(self.kept, self.right, accuracy))

    def threshold_at(self, accuracy: float) -> float | None:
        """The lowest score that `coverage_at` keeps at this `accuracy`, or None if it keeps nothing."""
        reaching = self.threshold[self.accuracy >= accuracy]
        return float(reaching[-1]) if len(reaching) else None


# The next three take a `Selection`'s counts, or those of many resamples over (resamples, thresholds).
# In a resample, a threshold may add no item.


def area_under_roc(kept: np.ndarray, right: np.ndarray) -> np.ndarray:
    wrong = kept - right
    trapezoids = steps(wrong) * (2 * right - steps(right))
    with np.errstate(invalid="ignore"):  # NaN where all are right, or all wrong.
        return trapezoids.sum(-1) / (2 * right[..., -1] * wrong[..., -1])


def area_under_risk(kept: np.ndarray, right: np.ndarray) -> np.ndarray:
    # Within a tie, the top n hold on average `intercept + slope * n` wrong items. The sum of that over n,
    # divided by n, is a difference of harmonic numbers.
    wrong = kept - right
    slope = steps(wrong) / np.maximum(steps(kept), 1)
    intercept = wrong - slope * kept
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, kept[..., -1].max() + 1)))
    return (wrong[..., -1] + (intercept * steps(harmonic[kept])).sum(-1)) / kept[..., -1]


def largest_coverage(kept: np.ndarray, right: np.ndarray, accuracy: float) -> np.ndarray:
    reaching = right / np.maximum(kept, 1) >= accuracy
    return (kept * reaching).max(-1) / kept[..., -1]


def steps(totals: np.ndarray) -> np.ndarray:
    """Undoes a cumulative sum over the last axis."""
    differences = totals.copy()
    differences[..., 1:] -= totals[..., :-1]
    return differences


def auroc(scores: Any, flags: Any) -> float:
    """How well any scores rank the flagged items above the rest.

    Args:
        scores: A number for each item.
        flags: True or False for each item.

    Returns:
        The chance that a flagged item outscores another, a tie counting half. NaN if all or none are flagged.

    Examples:
        >>> import bayes_llcm as bl
        >>> bl.auroc([0.9, 0.8, 0.7, 0.1], [True, False, True, False])
        0.75
    """
    scores = copy_as_tensor(scores, "scores").double().numpy()
    flags = copy_as_tensor(flags, "flags").double().numpy()
    if scores.ndim != 1 or flags.ndim != 1 or not len(scores):
        raise InputError("scores and flags must each hold one value an item, for at least one item.")
    check_length("flags", len(flags), len(scores))
    if np.isnan(scores).any():
        raise InputError(f"Row {np.isnan(scores).argmax()} of scores is NaN. Leave that item out.")
    if not np.isin(flags, (0, 1)).all():
        raise InputError("flags must be True or False, or 1 or 0.")
    return Selection.by_score(scores, flags.astype(bool)).auroc()
