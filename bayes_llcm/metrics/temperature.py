"""Temperature scaling (Guo et al., arXiv 1706.04599), applied after the members are averaged."""

from typing import Any

import torch
from scipy.optimize import brentq

from bayes_llcm.errors import warn
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import MemberStack, log_average

LOWEST, HIGHEST = 0.01, 100.0


def fit_temperature(stack: MemberStack, y: Any) -> float:
    """The T in [0.01, 100] that minimises the NLL of softmax(log(mean) / T). Use held-out items.

    The stack's own temperature is ignored. Where no T inside the bounds is best, it warns.

    Args:
        stack: The members' predictions for held-out items, with the average that will be used.
        y: The true label of each item.

    Returns:
        The temperature, for `stack.using(temperature=...)`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1]] * 4)  # 90% sure, but only 75% right.
        >>> round(bl.fit_temperature(stack, [0, 0, 0, 1]), 2)
        2.0
    """
    truth = true_columns(stack, y)
    return temperature_of(log_average(stack), torch.from_numpy(truth))


def temperature_of(log_probs: torch.Tensor, truth: torch.Tensor) -> float:
    margin = log_probs - log_probs.gather(1, truth[:, None])

    def derivative(inverse: float) -> float:
        """Of the NLL, which is convex in 1 / T."""
        return float(((inverse * margin).softmax(1) * margin).sum(1).mean())

    if (margin <= 0).all():
        warn(
            "Every held-out item is right, so no temperature is best: the NLL falls as it nears 0. "
            "Keeping a temperature of 1. Calibrate on more items."
        )
        return 1.0
    if derivative(1 / HIGHEST) < 0 < derivative(1 / LOWEST):
        return 1 / brentq(derivative, 1 / HIGHEST, 1 / LOWEST)
    bound = HIGHEST if derivative(1 / HIGHEST) >= 0 else LOWEST
    warn(f"The best temperature is beyond the bound {bound:g}, which is used. Check the held-out labels.")
    return bound
