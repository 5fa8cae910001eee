"""How well a score ranks right items above wrong ones. Tied items move together, so row order never matters."""

from dataclasses import dataclass

import numpy as np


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


# For each threshold from the highest down, `kept` counts the items that reach it, and `right` the right ones among
# them. Both may be over (resamples, thresholds). In a resample, a threshold may add no item.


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


def area_under_generalised_risk(kept: np.ndarray, right: np.ndarray) -> np.ndarray:
    """AUGRC (Traub et al., arXiv 2407.01032): the share of all items that are kept and wrong, over the share kept."""
    wrong = kept - right
    return (steps(kept) * (2 * wrong - steps(wrong))).sum(-1) / (2 * kept[..., -1] ** 2)


def largest_coverage(kept: np.ndarray, right: np.ndarray, accuracy: float) -> np.ndarray:
    reaching = right / np.maximum(kept, 1) >= accuracy
    return (kept * reaching).max(-1) / kept[..., -1]


def steps(totals: np.ndarray) -> np.ndarray:
    """Undoes a cumulative sum over the last axis."""
    differences = totals.copy()
    differences[..., 1:] -= totals[..., :-1]
    return differences
