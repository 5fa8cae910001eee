"""The confusion matrix and macro F1."""

import numpy as np


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts over (true class, predicted class)."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def macro_f1(truth: np.ndarray, predicted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean F1 of the classes that are true or predicted at least once, in each resample.

    `counts` says how often each item was drawn, over (resamples, items).
    """
    resamples, classes = len(counts), max(truth.max(), predicted.max()) + 1
    first_cell = classes * np.arange(resamples)[:, None]

    def by_class(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        totals = np.bincount((first_cell + columns).ravel(), weights.ravel(), resamples * classes)
        return totals.reshape(resamples, classes)

    mentions = by_class(truth, counts) + by_class(predicted, counts)
    hits = by_class(truth, counts * (truth == predicted))
    return (2 * hits / np.maximum(mentions, 1)).sum(1) / (mentions > 0).sum(1)
