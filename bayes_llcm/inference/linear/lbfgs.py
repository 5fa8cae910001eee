"""L-BFGS (Nocedal and Wright, Numerical Optimization, algorithm 7.5) for a convex function in whitened coordinates.

There a step of length 1 is nearly right from the start. torch's version starts with a tiny step, which costs a third
of all evaluations when a search takes only a few, and its first use imports torch's compiler.
"""

from collections import deque
from collections.abc import Callable

import torch

_HISTORY = 10
_MOST_HALVINGS = 30
_ROUNDING = 1e-6  # The share by which a value may seem to rise from rounding alone.


def minimise(
    value_and_gradient: Callable[[torch.Tensor], tuple[float, torch.Tensor]],
    point: torch.Tensor,
    iterations: int,
    tolerance: float,
) -> tuple[torch.Tensor, float]:
    """From the vector `point`, until no gradient exceeds `tolerance`. Returns the end, and its largest gradient."""
    value, gradient = value_and_gradient(point)
    history: deque[tuple[torch.Tensor, torch.Tensor, float]] = deque(maxlen=_HISTORY)
    for _ in range(iterations):
        if gradient.abs().max() <= tolerance:
            break
        step = _newton_step(gradient, history)
        for _ in range(_MOST_HALVINGS):
            new_value, new_gradient = value_and_gradient(point + step)
            if new_value <= value + _ROUNDING * abs(value):
                break
            step /= 2
        else:
            break
        change = new_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
        point, value, gradient = point + step, new_value, new_gradient
    return point, float(gradient.abs().max())


def _newton_step(gradient: torch.Tensor, history: deque[tuple[torch.Tensor, torch.Tensor, float]]) -> torch.Tensor:
    """−H⁻¹ gradient, for the H that fits the last steps and the changes in the gradient that they made."""
    result, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(float(step @ result) / curvature)
        result.sub_(change, alpha=shares[-1])
    if history:
        _, change, curvature = history[-1]
        result *= curvature / float(change @ change)
    for step, change, curvature in history:
        result.add_(step, alpha=shares.pop() - float(change @ result) / curvature)
    return result
