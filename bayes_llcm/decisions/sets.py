"""Split conformal prediction sets, of the least ambiguous kind (Sadinle et al., arXiv 1609.00451)."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import Label
from bayes_llcm.errors import InputError, warn
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import Average, MemberStack, check_classes, prediction_of

_ROUNDING = 1e-12  # Numbers that differ by a smaller share count as equal.


@dataclass(frozen=True, repr=False)
class PredictionSets:
    """From `fit_sets`. An item's set holds each class whose probability reaches that class's threshold.

    Attributes:
        coverage: The least chance that a new item's set holds its true class.
        per_class: Whether that holds for the items of each class, or only over all items.
        classes: The labels, in the order of `thresholds` and `items`.
        thresholds: The least probability that puts each class in a set.
        items: How many calibration items each class had.
        average: The average of the stack that was calibrated.
        temperature: Its temperature.

    Examples:
        >>> import bayes_llcm as bl
        >>> held_out = bl.MemberStack.from_probs([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
        >>> sets = bl.fit_sets(held_out, [0, 0, 1, 1], coverage=0.8)
        >>> sets.to_frame()["threshold"].round(2).tolist()
        [0.4, 0.4]
        >>> sets.contains(bl.MemberStack.from_probs([[0.9, 0.1], [0.5, 0.5]])).tolist()
        [[True, False], [True, True]]
    """

    coverage: float
    per_class: bool
    classes: tuple[Label, ...]
    thresholds: tuple[float, ...]
    items: tuple[int, ...]
    average: Average
    temperature: float

    def __repr__(self) -> str:
        return (
            f"PredictionSets(coverage={self.coverage:g}, per_class={self.per_class}, "
            f"classes={len(self.classes)}, items={sum(self.items)})"
        )

    def contains(self, stack: MemberStack) -> np.ndarray:
        """Which classes are in each item's set. A set can be empty.

        Args:
            stack: Predictions of the model that was calibrated. They are combined with the average and
                temperature of the calibration, whatever the stack's own are.

        Returns:
            Booleans over (items, classes), in the order of `stack.classes`.
        """
        check_classes(stack, self.classes, "stack", "the stack given to fit_sets")
        thresholds = np.array([self.thresholds[self.classes.index(label)] for label in stack.classes])
        prediction = prediction_of(stack.using(average=self.average, temperature=self.temperature))
        return prediction.numpy() >= thresholds * (1 - _ROUNDING)

    def to_frame(self) -> pd.DataFrame:
        """The thresholds as a data frame.

        Returns:
            A row for each class, with its `threshold` and its calibration `items`.
        """
        return pd.DataFrame({"threshold": self.thresholds, "items": self.items}, pd.Index(self.classes, name="class"))


def fit_sets(stack: MemberStack, y: Any, coverage: float = 0.9, per_class: bool = False) -> PredictionSets:
    """Calibrates sets of classes that hold the true one with a chance of at least `coverage`.

    Among n items, the threshold is the ⌈(n + 1) × coverage⌉-th highest probability given to a true class
    (Sadinle et al., arXiv 1609.00451). The chance is over the draw of both these items and the new one, which
    must be exchangeable. With too few items for that rank, it warns, and the class is in every set.

    Args:
        stack: Predictions for held-out items that have chosen nothing, not even the temperature.
        y: The true label of each item.
        coverage: Between 0 and 1.
        per_class: Gives each class a threshold from its own items, so that rare classes are covered too.

    Returns:
        The thresholds. Their `contains(new_stack)` gives the sets.

    Examples:
        >>> import bayes_llcm as bl
        >>> held_out = bl.MemberStack.from_probs([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
        >>> sets = bl.fit_sets(held_out, [0, 0, 1, 1], coverage=0.8)
        >>> sets.contains(bl.MemberStack.from_probs([[0.9, 0.1], [0.5, 0.5]])).tolist()
        [[True, False], [True, True]]
    """
    truth = true_columns(stack, y)
    if not isinstance(coverage, numbers.Real) or not 0 < float(coverage) < 1:
        raise InputError(f"coverage must be a share between 0 and 1, such as 0.9, not {coverage!r}.")
    if not isinstance(per_class, bool | np.bool_):
        raise InputError(f"per_class must be True or False, not {per_class!r}.")
    coverage, classes = float(coverage), stack.classes
    of_truth = prediction_of(stack).numpy()[np.arange(len(truth)), truth]
    items = np.bincount(truth, minlength=len(classes))
    needed = math.ceil(coverage / (1 - coverage) * (1 - _ROUNDING))
    if per_class:
        thresholds = [_threshold(of_truth[truth == column], coverage) for column in range(len(classes))]
        if rare := [label for label, count in zip(classes, items, strict=True) if count < needed]:
            named = ", ".join(map(repr, rare[:8])) + (f" and {len(rare) - 8} more" if len(rare) > 8 else "")
            warn(
                f"A coverage of {coverage:g} needs {needed} items of each class. These have fewer, so they are in "
                f"every set: {named}. Calibrate on more of them, lower the coverage, or use per_class=False."
            )
    else:
        thresholds = [_threshold(of_truth, coverage)] * len(classes)
        if len(truth) < needed:
            warn(
                f"A coverage of {coverage:g} needs {needed} items, and there are {len(truth)}, so every set holds "
                "every class. Calibrate on more items, or lower the coverage."
            )
    return PredictionSets(
        coverage, bool(per_class), classes, tuple(thresholds), tuple(items.tolist()), stack.average, stack.temperature
    )


def _threshold(of_truth: np.ndarray, coverage: float) -> float:
    rank = math.ceil((len(of_truth) + 1) * coverage * (1 - _ROUNDING))
    return float(np.sort(of_truth)[-rank]) if rank <= len(of_truth) else 0.0
