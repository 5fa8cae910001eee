"""`evaluate`: every metric, from one set of per-item scores that the bootstrap can resample."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_llcm.errors import check_count, check_share
from bayes_llcm.metrics import ranking
from bayes_llcm.metrics.calibration import BinnedGaps, equal_mass_ece
from bayes_llcm.metrics.confusion import confusion_matrix, macro_f1
from bayes_llcm.metrics.results import Metrics
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import FLOOR, MemberStack, uncertainty_of
from bayes_llcm.uncertainty import Uncertainty


@dataclass(frozen=True)
class ItemScores:
    """A stack's scores beside the true labels: one entry an item, in float64."""

    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    top2_gap: np.ndarray
    nll: np.ndarray
    brier: np.ndarray
    entropy: np.ndarray
    expected_entropy: np.ndarray
    mutual_information: np.ndarray
    critical_k: np.ndarray  # Or the mean probability, where the stack has no spread to rank by.
    row: np.ndarray  # The item's position in the stack, and in `whole`.
    whole: Uncertainty = field(repr=False)  # Of the whole stack. It is too wide to copy for each resample.

    @classmethod
    def of(cls, stack: MemberStack, y: Any) -> "ItemScores":
        """The scores of `stack`, whose items have the true labels `y`."""
        truth = true_columns(stack, y)
        scores, row = uncertainty_of(stack), np.arange(len(truth))
        error = scores.prediction.copy()
        error[row, truth] -= 1
        return cls(
            truth=truth,
            predicted=scores.column,
            confidence=scores.confidence,
            top2_gap=scores.margin,
            nll=0.0 - np.log(np.maximum(scores.prediction[row, truth], FLOOR)),
            brier=np.square(error).sum(1),
            entropy=scores.entropy,
            expected_entropy=scores.expected_entropy,
            mutual_information=scores.mutual_information,
            critical_k=scores.critical_k if scores.has_spread else scores.top_mean,
            row=row,
            whole=scores,
        )

    def take(self, rows: np.ndarray) -> "ItemScores":
        """The items at `rows`, which may repeat."""
        names = (each.name for each in fields(self) if each.name != "whole")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @cached_property
    def right(self) -> np.ndarray:
        return self.truth == self.predicted


class Resampler:
    """Scores many resamples of some items at once. It sorts and bins the items once, and then only counts.

    `counts` says how often each item was drawn, over (resamples, items). At first, it holds each item once.
    """

    def __init__(self, items: ItemScores) -> None:
        self.items = items
        self._orders: dict[str, ranking.ScoreOrder] = {}
        self._binned: dict[tuple[int, bool], BinnedGaps] = {}
        self.count(np.ones((1, len(items.truth)), dtype=np.int64))

    def count(self, counts: np.ndarray) -> None:
        """Moves on to other resamples."""
        self.counts, self._weights = counts, counts.astype(np.float64)
        self._curves: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._weights @ values / self._weights.sum(1)

    def f1(self) -> np.ndarray:
        return macro_f1(self.items.truth, self.items.predicted, self._weights)

    def curve(self, score: str) -> tuple[np.ndarray, np.ndarray]:
        """A `Selection`'s `kept` and `right`, over (resamples, distinct scores)."""
        if score not in self._curves:
            order = self._order(score)
            self._curves[score] = order.totals(self.counts), order.totals(self.counts * self.items.right)
        return self._curves[score]

    def ece(self, bins: int, classwise: bool = False) -> np.ndarray:
        if (bins, classwise) not in self._binned:
            items = self.items
            if classwise:
                probs = items.whole.prediction[items.row]
                outcomes = items.truth[:, None] == np.arange(probs.shape[1])
            else:
                probs, outcomes = items.confidence[:, None], items.right[:, None]
            self._binned[bins, classwise] = BinnedGaps.of(probs, outcomes, bins)
        return self._binned[bins, classwise].ece(self._weights)

    def ece_equal_mass(self, bins: int) -> np.ndarray:
        gaps = self._order("confidence").totals(self._weights * (self.items.right - self.items.confidence))
        return equal_mass_ece(self.curve("confidence")[0], gaps, bins)

    def _order(self, score: str) -> ranking.ScoreOrder:
        if score not in self._orders:
            self._orders[score] = ranking.ScoreOrder.of(getattr(self.items, score))
        return self._orders[score]


Metric = Callable[[ItemScores], Any]


@dataclass(frozen=True)
class CountedMetric:
    """A `Metric` that can also score many resamples at once, which is many times quicker than one by one."""

    name: str
    of_resamples: Callable[[Resampler], np.ndarray]

    def __call__(self, items: ItemScores) -> float:
        return float(self.of_resamples(Resampler(items))[0])


def named_metrics(bins: int = 15, target_accuracy: float = 0.95) -> dict[str, Metric]:
    """Each metric of `evaluate` by name, as a function of `ItemScores`. The arguments are those of `evaluate`."""
    return {name: CountedMetric(name, formula) for name, formula in _formulas(bins, target_accuracy).items()}


def _formulas(bins: int, target_accuracy: float) -> dict[str, Callable[[Resampler], np.ndarray]]:
    check_count("bins", bins)
    check_share("target_accuracy", target_accuracy)
    return {
        "accuracy": lambda drawn: drawn.mean(drawn.items.right),
        "f1": lambda drawn: drawn.f1(),
        "confidence": lambda drawn: drawn.mean(drawn.items.confidence),
        "top2_gap": lambda drawn: drawn.mean(drawn.items.top2_gap),
        "nll": lambda drawn: drawn.mean(drawn.items.nll),
        "brier": lambda drawn: drawn.mean(drawn.items.brier),
        "ece": lambda drawn: drawn.ece(bins),
        "ece_equal_mass": lambda drawn: drawn.ece_equal_mass(bins),
        "ece_classwise": lambda drawn: drawn.ece(bins, classwise=True),
        "auroc": lambda drawn: ranking.area_under_roc(*drawn.curve("confidence")),
        "aurc": lambda drawn: ranking.area_under_risk(*drawn.curve("confidence")),
        "augrc": lambda drawn: ranking.area_under_generalised_risk(*drawn.curve("confidence")),
        "coverage": lambda drawn: ranking.largest_coverage(*drawn.curve("confidence"), target_accuracy),
        "auroc_critical_k": lambda drawn: ranking.area_under_roc(*drawn.curve("critical_k")),
        "aurc_critical_k": lambda drawn: ranking.area_under_risk(*drawn.curve("critical_k")),
        "coverage_critical_k": lambda drawn: ranking.largest_coverage(*drawn.curve("critical_k"), target_accuracy),
        "entropy": lambda drawn: drawn.mean(drawn.items.entropy),
        "expected_entropy": lambda drawn: drawn.mean(drawn.items.expected_entropy),
        "mutual_information": lambda drawn: drawn.mean(drawn.items.mutual_information),
    }


def evaluate(
    stack: MemberStack, y: Any, bins: int = 15, *, target_accuracy: float = 0.95, votes: Any = None
) -> Metrics:
    """Scores the stack's prediction against the true labels. docs/guides/scoring.md defines each metric.

    Args:
        stack: The members' predictions. Its average and temperature apply.
        y: The true label of each item. Each must be among the stack's classes.
        bins: How many bins the calibration errors use.
        target_accuracy: The accuracy at which `coverage` is read.
        votes: How many annotators chose each class: an array over (items, classes) in the stack's column order,
            or a data frame whose columns are classes. It adds the metrics named `votes_...`, which say how well
            the prediction matches the votes, and how well each score follows the annotators' disagreement.

    Returns:
        A dict from names to numbers, NaN where one is undefined. `confusion` is a list of rows, one for each
        true class.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
        >>> metrics = bl.evaluate(stack, [0, 0, 1, 1])
        >>> metrics["accuracy"], metrics["confusion"]
        (0.75, [[2, 0], [1, 1]])
    """
    formulas = _formulas(bins, target_accuracy)
    items = ItemScores.of(stack, y)
    each_once = Resampler(items)
    metrics = Metrics({name: float(formula(each_once)[0]) for name, formula in formulas.items()})
    if votes is not None:
        from bayes_llcm.metrics.votes import vote_metrics

        metrics.update(vote_metrics(items.whole, votes, stack.classes))
    metrics["confusion"] = confusion_matrix(items.truth, items.predicted, len(stack.classes)).tolist()
    return metrics
