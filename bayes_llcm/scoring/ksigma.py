"""The k-sigma rule of Gillis et al. (arXiv 2504.16952)."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_llcm._labels import as_labels
from bayes_llcm.errors import InputError
from bayes_llcm.scoring.confusion import confusion_matrix, macro_f1
from bayes_llcm.scoring.selection import Selection
from bayes_llcm.scoring.truth import true_columns
from bayes_llcm.stack import MemberStack, check_stack, mean_and_std


@dataclass(frozen=True)
class Decision:
    """NumPy arrays with one entry an item. An item is accepted at every k below its `critical_k`."""

    label: np.ndarray
    score: np.ndarray
    accepted: np.ndarray
    critical_k: np.ndarray


@dataclass(frozen=True)
class TopTwo:
    """Per item, of the two classes with the highest mean probability: i, μi, μi − μj and σi + σj."""

    column: np.ndarray
    confidence: np.ndarray
    gap: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, stack: MemberStack) -> "TopTwo":
        mean, std = (each.numpy() for each in mean_and_std(stack))
        columns = np.argsort(-mean, axis=1, kind="stable")[:, :2]
        first, second = np.take_along_axis(mean, columns, axis=1).T
        spread = np.take_along_axis(std, columns, axis=1).sum(1)
        return cls(columns[:, 0], first, first - second, spread)

    @property
    def critical_k(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(self.gap > 0, self.gap / self.spread, 0.0)

    @property
    def has_spread(self) -> bool:
        """Beyond the rounding that parts identical members."""
        return bool((self.spread > 1e-6).any())

    @property
    def ranking(self) -> np.ndarray:
        """Critical k; or confidence where there is no spread to rank by, as with one member."""
        return self.critical_k if self.has_spread else self.confidence

    def accepted(self, k: float) -> np.ndarray:
        if isinstance(k, bool) or not isinstance(k, numbers.Real) or not 0 <= float(k) < math.inf:
            raise InputError(f"k must be a finite number of at least 0, not {k!r}.")
        return self.critical_k > k


def k_sigma(stack: MemberStack, k: float = 2.0) -> Decision:
    """Accepts the label i where (μi − kσi) − (μj + kσj) > 0; the other items go to an expert.

    i and j are the two classes with the highest mean probability μ, and σ is the spread over members.
    The stack's average and temperature play no part.
    """
    check_stack(stack)
    top = TopTwo.of(stack)
    accepted = top.accepted(k)
    return Decision(as_labels(stack.classes)[top.column], top.gap - k * top.spread, accepted, top.critical_k)


def sigma_curve(stack: MemberStack, y: Any) -> Selection:
    """What k-sigma keeps at every k. An entry holds for k just below its `threshold`, down to the next.

    A stack without spread is ranked by confidence, and its thresholds are confidences.
    """
    truth = true_columns(stack, y)
    top = TopTwo.of(stack)
    return Selection.by_score(top.ranking, top.column == truth)


def evaluate_at_k(stack: MemberStack, y: Any, k: float = 2.0) -> dict[str, Any]:
    """`kept`, `fraction_kept`, and `accuracy`, `f1` and `confusion` among the items accepted at `k`."""
    truth = true_columns(stack, y)
    top = TopTwo.of(stack)
    accepted = top.accepted(k)
    truth, predicted = truth[accepted], top.column[accepted]
    return {
        "kept": len(truth),
        "fraction_kept": len(truth) / len(stack),
        "accuracy": float(np.mean(truth == predicted)) if len(truth) else math.nan,
        "f1": macro_f1(truth, predicted),
        "confusion": confusion_matrix(truth, predicted, len(stack.classes)).tolist(),
    }
