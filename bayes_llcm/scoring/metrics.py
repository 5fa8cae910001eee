"""`evaluate`: every metric, from one table of per-item scores that the bootstrap can resample."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch

from bayes_llcm.errors import check_count, check_share
from bayes_llcm.scoring.calibration import reliability
from bayes_llcm.scoring.confusion import confusion_matrix, macro_f1
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.scoring.selection import Selection
from bayes_llcm.scoring.truth import true_columns
from bayes_llcm.stack import FLOOR, MemberStack, chunks_of, mean_probs, prediction_of


@dataclass(frozen=True)
class ItemScores:
    """One entry an item, in float64."""

    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    top2_gap: np.ndarray
    nll: np.ndarray
    brier: np.ndarray
    entropy: np.ndarray
    expected_entropy: np.ndarray
    critical_k: np.ndarray

    @classmethod
    def of(cls, stack: MemberStack, y: Any) -> "ItemScores":
        truth = true_columns(stack, y)
        prediction = prediction_of(stack).numpy()
        second, first = np.partition(prediction, -2, axis=1)[:, -2:].T
        of_truth = prediction[np.arange(len(truth)), truth]
        error = prediction.copy()
        error[np.arange(len(truth)), truth] -= 1
        return cls(
            truth=truth,
            # Before temperature, whose rounding could make a tie.
            predicted=prediction_of(stack.using(temperature=1.0)).numpy().argmax(1),
            confidence=first,
            top2_gap=first - second,
            nll=0.0 - np.log(np.maximum(of_truth, FLOOR)),
            brier=np.square(error).sum(1),
            entropy=_entropy(mean_probs(stack)).numpy(),
            expected_entropy=torch.cat([_entropy(chunk.probs).mean(0) for chunk in chunks_of(stack)]).numpy(),
            critical_k=TopTwo.of(stack).ranking,
        )

    def take(self, rows: np.ndarray) -> "ItemScores":
        return ItemScores(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def right(self) -> np.ndarray:
        return self.truth == self.predicted

    @cached_property
    def by_confidence(self) -> Selection:
        return Selection.by_score(self.confidence, self.right)

    @cached_property
    def by_critical_k(self) -> Selection:
        return Selection.by_score(self.critical_k, self.right)


def _entropy(probs: torch.Tensor) -> torch.Tensor:
    return torch.special.entr(probs).sum(-1)


Metric = Callable[[ItemScores], Any]


def metric_table(bins: int = 15, target_accuracy: float = 0.95) -> dict[str, Metric]:
    check_count("bins", bins)
    check_share("target_accuracy", target_accuracy)
    return {
        "accuracy": lambda items: items.right.mean(),
        "f1": lambda items: macro_f1(items.truth, items.predicted),
        "confidence": lambda items: items.confidence.mean(),
        "top2_gap": lambda items: items.top2_gap.mean(),
        "nll": lambda items: items.nll.mean(),
        "brier": lambda items: items.brier.mean(),
        "ece": lambda items: reliability(items.confidence, items.right, bins).ece,
        "ece_equal_mass": lambda items: reliability(items.confidence, items.right, bins, True).ece,
        "auroc": lambda items: items.by_confidence.auroc(),
        "aurc": lambda items: items.by_confidence.aurc(),
        "coverage": lambda items: items.by_confidence.coverage_at(target_accuracy),
        "auroc_critical_k": lambda items: items.by_critical_k.auroc(),
        "aurc_critical_k": lambda items: items.by_critical_k.aurc(),
        "coverage_critical_k": lambda items: items.by_critical_k.coverage_at(target_accuracy),
        "entropy": lambda items: items.entropy.mean(),
        "expected_entropy": lambda items: items.expected_entropy.mean(),
        "mutual_information": lambda items: np.maximum(items.entropy - items.expected_entropy, 0).mean(),
    }


def evaluate(stack: MemberStack, y: Any, bins: int = 15, *, target_accuracy: float = 0.95) -> dict[str, Any]:
    """The metrics of the stack's prediction against the labels `y`; NaN where one is undefined.

    docs/scoring.md defines each. `confusion` is a list of rows, one for each true class.
    """
    table = metric_table(bins, target_accuracy)
    items = ItemScores.of(stack, y)
    confusion = confusion_matrix(items.truth, items.predicted, len(stack.classes))
    return {name: float(metric(items)) for name, metric in table.items()} | {"confusion": confusion.tolist()}
