"""Accepting items from the highest score down. Tied items move together, so row order never matters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_llcm._labels import check_length
from bayes_llcm.errors import InputError


@dataclass(frozen=True)
class Selection:
    """For each distinct score, highest first: the items with at least that score, and those right."""

    threshold: np.ndarray
    kept: np.ndarray
    right: np.ndarray

    @classmethod
    def by_score(cls, scores: np.ndarray, right: np.ndarray) -> "Selection":
        order = np.argsort(-scores)
        ranked = scores[order]
        last_of_tie = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        return cls(ranked[last_of_tie], last_of_tie + 1, np.cumsum(right[order])[last_of_tie])

    @property
    def wrong(self) -> np.ndarray:
        return self.kept - self.right

    @property
    def accuracy(self) -> np.ndarray:
        return self.right / self.kept

    @property
    def fraction_kept(self) -> np.ndarray:
        return self.kept / self.kept[-1]

    def auroc(self) -> float:
        """The chance that a right item outscores a wrong one, a tie counting half."""
        right, wrong = np.append(0, self.right), np.append(0, self.wrong)
        pairs = right[-1] * wrong[-1]
        return float(np.diff(wrong) @ (right[1:] + right[:-1]) / (2 * pairs)) if pairs else float("nan")

    def aurc(self) -> float:
        """The error among the top n items, averaged over every n, and over every order within a tie."""
        top = np.arange(1, self.kept[-1] + 1)
        return float(np.mean(np.interp(top, np.append(0, self.kept), np.append(0, self.wrong)) / top))

    def coverage_at(self, accuracy: float) -> float:
        """The largest share of items that a threshold keeps at this accuracy or better."""
        return float(self.fraction_kept[self.accuracy >= accuracy].max(initial=0.0))

    def threshold_at(self, accuracy: float) -> float | None:
        """The lowest score that `coverage_at` keeps, or None if it keeps nothing."""
        reaching = self.threshold[self.accuracy >= accuracy]
        return float(reaching[-1]) if len(reaching) else None


def auroc(scores: Any, flags: Any) -> float:
    """How well `scores` rank the flagged items above the rest. NaN if all or none are flagged."""
    scores, flags = (each.detach().cpu() if hasattr(each, "detach") else each for each in (scores, flags))
    scores, flags = np.asarray(scores, dtype=np.float64), np.asarray(flags)
    if scores.ndim != 1 or flags.ndim != 1 or not len(scores):
        raise InputError("scores and flags must each hold one value an item, for at least one item.")
    check_length("flags", len(flags), len(scores))
    if np.isnan(scores).any():
        raise InputError(f"Row {np.isnan(scores).argmax()} of scores is NaN. Leave that item out.")
    if not np.isin(flags, (0, 1)).all():
        raise InputError("flags must be True or False, or 1 or 0.")
    return Selection.by_score(scores, flags.astype(bool)).auroc()
