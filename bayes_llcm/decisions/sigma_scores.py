"""How right the labels are that the k-sigma rule accepts."""

import math
from typing import Any

import numpy as np

from bayes_llcm.decisions.ksigma import TopTwo
from bayes_llcm.metrics.confusion import confusion_matrix, macro_f1
from bayes_llcm.metrics.results import Metrics
from bayes_llcm.metrics.selection import Selection
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import MemberStack


def sigma_curve(stack: MemberStack, y: Any) -> Selection:
    """What k-sigma keeps at every k. An entry holds for k just below its `threshold`, down to the next.

    A stack without spread is ranked by confidence, and its thresholds are confidences.

    Args:
        stack: The members' predictions.
        y: The true label of each item.

    Returns:
        The exact curve, with an entry for each distinct critical k, highest first. Its arrays are `threshold`, `kept`,
        `fraction_kept`, `right`, `wrong` and `accuracy`, and `to_frame()` makes a data frame of them.

    Examples:
        >>> import bayes_llcm as bl
        >>> first_member, second_member = [[0.9, 0.1], [0.9, 0.1]], [[0.8, 0.2], [0.4, 0.6]]
        >>> stack = bl.MemberStack.from_probs([first_member, second_member], classes=["coral", "sand"])
        >>> curve = bl.sigma_curve(stack, ["coral", "sand"])
        >>> curve.fraction_kept, curve.accuracy
        (array([0.5, 1. ]), array([1. , 0.5]))
    """
    truth = true_columns(stack, y)
    top = TopTwo.of(stack)
    return Selection.by_score(top.ranking, top.column == truth)


def evaluate_at_k(stack: MemberStack, y: Any, k: float = 2.0) -> Metrics:
    """Scores the items that k-sigma accepts.

    Args:
        stack: The members' predictions.
        y: The true label of each item.
        k: As for `k_sigma`.

    Returns:
        A dict of `kept`, `fraction_kept`, and the `accuracy`, `f1` and `confusion` of the accepted items.

    Examples:
        >>> import bayes_llcm as bl
        >>> first_member, second_member = [[0.9, 0.1], [0.9, 0.1]], [[0.8, 0.2], [0.4, 0.6]]
        >>> stack = bl.MemberStack.from_probs([first_member, second_member], classes=["coral", "sand"])
        >>> accepted = bl.evaluate_at_k(stack, ["coral", "sand"], k=2)
        >>> accepted["fraction_kept"], accepted["accuracy"]
        (0.5, 1.0)
    """
    truth = true_columns(stack, y)
    top = TopTwo.of(stack)
    accepted = top.accepted(k)
    truth, predicted = truth[accepted], top.column[accepted]
    return Metrics(
        kept=len(truth),
        fraction_kept=len(truth) / len(stack),
        accuracy=float(np.mean(truth == predicted)) if len(truth) else math.nan,
        f1=float(macro_f1(truth, predicted, np.ones((1, len(truth))))[0]) if len(truth) else math.nan,
        confusion=confusion_matrix(truth, predicted, len(stack.classes)).tolist(),
    )
