"""The k-sigma rule of Gillis et al. (arXiv 2504.16952): accept the label i where μi − kσi > μj + kσj.

That is where k is below the critical k, (μi − μj) / (σi + σj), which uncertainty.py computes.
"""

import math
import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayes_llcm import uncertainty
from bayes_llcm.errors import InputError
from bayes_llcm.stack import MemberStack, by_chunks, check_stack

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Decision:
    """What `k_sigma` or `PosteriorPredictive.decide` decided, as NumPy arrays with one entry an item.

    Attributes:
        label: The predicted class.
        score: From `k_sigma`, (μi − kσi) − (μj + kσj), which passes above 0. From `decide`, the confidence or critical
            k that its rule judges, or -1 for a label that it never accepts.
        accepted: Whether the label stands without an expert.
        critical_k: The k-sigma rule accepts the item at every k below this.

    Examples:
        >>> import bayes_llcm as bl
        >>> first_member, second_member = [[0.9, 0.1], [0.9, 0.1]], [[0.8, 0.2], [0.4, 0.6]]
        >>> stack = bl.MemberStack.from_probs([first_member, second_member], classes=["coral", "sand"])
        >>> bl.k_sigma(stack).to_frame().round(2)
              label  score  accepted  critical_k
        item
        0     coral   0.42      True        4.95
        1     coral  -1.11     False        0.42
    """

    label: np.ndarray
    score: np.ndarray
    accepted: np.ndarray
    critical_k: np.ndarray

    def __repr__(self) -> str:
        return f"Decision(items={len(self.label)}, accepted={np.count_nonzero(self.accepted)})"

    def to_frame(self) -> "pd.DataFrame":
        """The decisions as a data frame.

        Returns:
            A row for each item, with its `label`, `score`, `accepted` and `critical_k`.
        """
        import pandas as pd

        return pd.DataFrame(vars(self)).rename_axis("item")


@dataclass(frozen=True)
class TopTwo:
    """Per item, of the two classes with the highest mean probability: i, μi, μi − μj and σi + σj."""

    column: np.ndarray
    confidence: np.ndarray
    gap: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, stack: MemberStack) -> "TopTwo":
        return cls(*by_chunks(stack, lambda chunk: uncertainty.top_two(probs := chunk.probs, probs.mean(0))))

    @property
    def critical_k(self) -> np.ndarray:
        return uncertainty.critical_k(self.gap, self.spread)

    @property
    def has_spread(self) -> bool:
        return uncertainty.has_spread(self.spread)

    @property
    def ranking(self) -> np.ndarray:
        """Critical k; or confidence where there is no spread to rank by, as with one member."""
        return self.critical_k if self.has_spread else self.confidence

    def accepted(self, k: float) -> np.ndarray:
        return self.critical_k >= just_above(k)


def just_above(k: float) -> float:
    """The least critical k that the rule accepts."""
    if isinstance(k, bool) or not isinstance(k, numbers.Real) or not 0 <= float(k) < math.inf:
        raise InputError(f"k must be a finite number of at least 0, not {k!r}.")
    return math.nextafter(k, math.inf)


def k_sigma(stack: MemberStack, k: float = 2.0) -> Decision:
    """Accepts the label i where (μi − kσi) − (μj + kσj) > 0; the other items go to an expert.

    i and j are the two classes with the highest mean probability μ, and σ is the spread over members.
    The stack's average and temperature play no part.

    Args:
        stack: The members' predictions.
        k: How many standard deviations must part the two classes. A larger k accepts fewer items.

    Returns:
        Each item's `label`, `score`, `accepted` and `critical_k`.

    Examples:
        >>> import bayes_llcm as bl
        >>> first_member, second_member = [[0.9, 0.1], [0.9, 0.1]], [[0.8, 0.2], [0.4, 0.6]]
        >>> stack = bl.MemberStack.from_probs([first_member, second_member], classes=["coral", "sand"])
        >>> bl.k_sigma(stack, k=2).accepted  # The members disagree about the second item.
        array([ True, False])
    """
    check_stack(stack)
    top = TopTwo.of(stack)
    accepted = top.accepted(k)
    return Decision(np.array(stack.classes)[top.column], top.gap - k * top.spread, accepted, top.critical_k)
