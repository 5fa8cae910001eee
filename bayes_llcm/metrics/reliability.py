"""Accuracy against confidence, in bins, for a reliability diagram."""

from dataclasses import dataclass

import numpy as np

from bayes_llcm.metrics.calibration import equal_width_bin


@dataclass(frozen=True)
class Reliability:
    """One entry for each bin that holds items."""

    confidence: np.ndarray
    accuracy: np.ndarray
    count: np.ndarray


def reliability(confidence: np.ndarray, right: np.ndarray, bins: int) -> Reliability:
    bin_of = equal_width_bin(confidence, bins)
    count = np.bincount(bin_of)
    used = count > 0
    return Reliability(
        confidence=np.bincount(bin_of, confidence)[used] / count[used],
        accuracy=np.bincount(bin_of, right)[used] / count[used],
        count=count[used],
    )
