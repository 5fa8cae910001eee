"""Calibration: is a probability of 0.8 right 80% of the time?

Bins are (low, high], so a probability of 1 is in the top one, and equal probabilities share a bin.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_llcm.metrics.ranking import steps


@dataclass(frozen=True)
class BinnedGaps:
    """Each item's outcome minus its probability, filed under the probability's class and equal-width bin.

    Nearly all probabilities of many classes fall in the lowest bin. So that bin is dense, and the others sparse.
    """

    lowest: np.ndarray  # (items, classes)
    higher: sparse.csr_array  # (classes × bins, items)

    @classmethod
    def of(cls, probs: np.ndarray, outcomes: np.ndarray, bins: int) -> "BinnedGaps":
        """Both arrays are over (items, classes)."""
        gaps = outcomes - probs
        rows, columns = np.nonzero(probs > 1 / bins)
        cells = columns * bins + equal_width_bin(probs[rows, columns], bins)
        higher = sparse.csr_array((gaps[rows, columns], (cells, rows)), shape=(probs.shape[1] * bins, len(probs)))
        gaps[rows, columns] = 0
        return cls(gaps, higher)

    def ece(self, counts: np.ndarray) -> np.ndarray:
        """The mean calibration error of the classes, for each row of `counts` over (resamples, items)."""
        total = np.abs(counts @ self.lowest).sum(1) + np.abs(self.higher @ counts.T).sum(0)
        return total / (counts.sum(1) * self.lowest.shape[1])


def equal_mass_ece(kept: np.ndarray, gaps: np.ndarray, bins: int) -> np.ndarray:
    """The calibration error in bins whose edges are each resample's own quantiles of confidence.

    Over (resamples, distinct confidences), highest first, `kept` counts the items with at least that confidence,
    and `gaps` sums their outcome minus their confidence.
    """
    items = kept[:, -1:]
    # An edge is the confidence of this rank from the bottom, as in NumPy's "inverted_cdf" quantile.
    ranks = np.ceil(items * (np.arange(bins - 1, 0, -1) / bins))
    above = np.array([row.searchsorted(most, "right") for row, most in zip(kept, items - ranks, strict=True)])
    at_edges = np.where(above > 0, np.take_along_axis(gaps, above - 1, axis=1), 0)
    return np.abs(steps(np.hstack([at_edges, gaps[:, -1:]]))).sum(1) / items[:, 0]


def equal_width_bin(probs: np.ndarray, bins: int) -> np.ndarray:
    return np.searchsorted(np.arange(1, bins) / bins, probs, side="left")
