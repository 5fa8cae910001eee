"""Moves a whole committee to the posterior at once, by Hamiltonian steps with friction and noise.

The integrator is BAOAB (Leimkuhler and Matthews, arXiv 1203.5428). For a Gaussian posterior its draws are
exact at any stable step, so it can take long steps and skip the Metropolis test. What error remains is
held down by the step's energy error.
"""

import math
from dataclasses import dataclass

import torch

from bayes_llcm._matmul import linear
from bayes_llcm._progress import progress_bar
from bayes_llcm.inference.regression import Curvature, Regression

_FIRST_STEP, _LONGEST_STEP = 0.35, 0.6
_ERROR_A_DIRECTION, _LARGEST_ERROR = 2e-3, 4.0  # Variances of one step's error in energy.
_TIME_BETWEEN_CHECKS = 2.4  # In whitened coordinates, where a member forgets its place in about 2.
_UNSTABLE = 30  # Times the allowed error. Such a step is taken again, shorter.
_MEMORY = 0.2
_ITEMS_WATCHED = 256


@dataclass(frozen=True)
class Draws:
    weights: torch.Tensor  # (members, classes, directions)
    steps: int
    converged: bool


@dataclass(frozen=True)
class _State:
    weights: torch.Tensor
    velocity: torch.Tensor  # This and the gradient are in whitened coordinates.
    gradient: torch.Tensor
    energy: torch.Tensor  # (members,)


def run_langevin(
    regression: Regression, curvature: Curvature, start: torch.Tensor, spread_out: bool, max_steps: int, progress: bool
) -> Draws:
    """Steps until the committee's logits keep their mean and spread from one check to the next.

    `spread_out` says that `start` holds independent draws already, which need not forget where they were.
    """

    def state_at(weights: torch.Tensor, velocity: torch.Tensor) -> _State:
        energy, gradient = regression.energy_and_gradient(weights)
        return _State(weights, velocity, curvature.whiten_gradient(gradient), energy)

    features = regression.items.features
    watched = features[torch.randperm(len(features))[:_ITEMS_WATCHED]]
    state, before = state_at(start, torch.randn_like(start)), _logits(start, watched)
    whitened_variance = float(_logits(curvature.colour(state.velocity), watched).var(0).mean())
    shaped_by_data = float((1 - (curvature.deviation / regression.prior_scale).square()).sum())
    allowed = min(_ERROR_A_DIRECTION * max(shaped_by_data, 1), _LARGEST_ERROR)
    step, friction, time, next_check = _FIRST_STEP, 1.0, 0.0, _TIME_BETWEEN_CHECKS
    usual_excess = 1.0
    with progress_bar("Committee", None, "steps", progress) as bar:
        for steps in range(1, max_steps + 1):
            kicked = state.velocity.add(state.gradient, alpha=-step / 2)
            kept = math.exp(-friction * step)
            velocity = torch.randn_like(kicked).mul_(math.sqrt(1 - kept**2)).add_(kicked, alpha=kept)
            move = kicked.add_(velocity).mul_(step / 2)
            moved = state_at(curvature.colour(move).add_(state.weights), velocity)
            velocity.add_(moved.gradient, alpha=-step / 2)
            excess = _energy_error(state, moved, move, step) / allowed
            bar.update()
            if excess < _UNSTABLE:
                state, time = moved, time + step
                # The step may grow only at first: one that keeps following the members would heat them.
                grows = time < _TIME_BETWEEN_CHECKS
                usual_excess += (excess - usual_excess) * (1 if grows else _MEMORY)
                change = min(max(usual_excess, 0.3) ** -0.1, _LONGEST_STEP / step if grows else 1)
            else:
                change = 0.7
            step, usual_excess = step * change, usual_excess * change**6
            if time >= next_check:
                now = _logits(state.weights, watched)
                if _steady(before, now, spread_out):
                    return Draws(state.weights, steps, True)
                # Where the posterior is wider than its curvature says, members need longer runs to cross it.
                friction = min(1.0, math.sqrt(whitened_variance / float(now.var(0).mean())))
                before, next_check = now, time + max(_TIME_BETWEEN_CHECKS / friction, time / 2)
    return Draws(state.weights, max_steps, False)


def _energy_error(old: _State, new: _State, move: torch.Tensor, step: float) -> float:
    """The variance over members of the leapfrog's error in energy. Its mean only reflects their common drift."""
    work = (old.gradient + new.gradient).mul_((new.gradient - old.gradient).mul_(step**2 / 8).sub_(move, alpha=0.5))
    return float((new.energy - old.energy + work.sum((1, 2))).var())


def _logits(weights: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """(members, classes, items), without the offset common to all classes, which changes no probability."""
    logits = linear(weights, features)
    return logits - logits.mean(1, keepdim=True)


def _steady(before: torch.Tensor, now: torch.Tensor, spread_out: bool) -> bool:
    members = len(now)
    old, new = float(before.var(0).mean()), float(now.var(0).mean())
    moved = float((now - before).var(0).mean())
    drift = float((now - before).mean(0).square().mean()) - moved / members  # Beyond what chance gives.
    forgot = spread_out or moved > 0.55 * (old + new)
    return forgot and drift < 0.06 * new and abs(old - new) < 0.2 * new
