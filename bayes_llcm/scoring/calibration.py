"""Top-label calibration: is a confidence of 0.8 right 80% of the time?"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Reliability:
    """One entry for each bin that holds items."""

    confidence: np.ndarray
    accuracy: np.ndarray
    count: np.ndarray

    @property
    def ece(self) -> float:
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.count))


def reliability(confidence: np.ndarray, right: np.ndarray, bins: int, equal_mass: bool = False) -> Reliability:
    """Bins are (low, high], so a confidence of 1 is in the top one and equal confidences share a bin."""
    edges = np.arange(1, bins) / bins
    if equal_mass:
        edges = np.quantile(confidence, edges, method="inverted_cdf")
    bin_of = np.searchsorted(edges, confidence, side="left")
    count = np.bincount(bin_of)
    used = count > 0
    return Reliability(
        confidence=np.bincount(bin_of, confidence)[used] / count[used],
        accuracy=np.bincount(bin_of, right)[used] / count[used],
        count=count[used],
    )
