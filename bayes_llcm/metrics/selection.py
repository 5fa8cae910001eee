"""Accepting items from the highest score down. Tied items move together, so row order never matters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_llcm.metrics.ranking import ScoreOrder, area_under_risk, area_under_roc, largest_coverage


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
