"""Langevin dynamics, with a chain for each member of a committee.

The integrator is the BAOAB splitting (Leimkuhler and Matthews, arXiv 1203.5428). For a Gaussian posterior its draws
are exact at any stable step, so it can take long steps and skip the Metropolis test. The step shortens where the
posterior proves far from Gaussian.

The way from the mode to the bulk of the posterior is long, and the same for all. So a few members go first. They are
then copied to fill the committee, which moves until the copies of one member are as unlike as any others.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from bayes_llcm._common.matmul import linear
from bayes_llcm._common.progress import progress_bar
from bayes_llcm.inference.linear.class_curvature import ClassCurvature
from bayes_llcm.inference.linear.laplace import with_prior_shift
from bayes_llcm.inference.linear.regression import Regression, centred_noise

# Steps and times are in whitened coordinates, where a member forgets its place in about 2.
_FIRST_STEP, _LONGEST_STEP = 0.45, 1.0
_TIME_BETWEEN_CHECKS = 2.4
_FRICTION = 0.7
_ERROR_A_PARAMETER = 0.03  # The variance of a step's error in energy, for each parameter that the data determines.
_UNSTABLE = 8  # Times the allowed error. Such a step is taken again, shorter.
_SMOOTHING = 0.2  # The weight of the last step in the running mean of the error.
_ITEMS_WATCHED = 128
# Convergence is judged from members × parameters numbers, so a small model needs more members to go first.
_FEWEST_FIRST, _NUMBERS_NEEDED = 10, 5000
_APART = 0.85  # The variance between copies of one member, as a share of that between any two, that is enough.


@dataclass(frozen=True)
class Draws:
    weights: torch.Tensor  # (members, classes, directions)
    steps: int
    converged: bool


def run_langevin(regression: Regression, start: torch.Tensor, members: int, max_steps: int, progress: bool) -> Draws:
    """`start` is the mode, as one member, or else draws from a posterior near this one."""
    features, start = regression.on_device.items.features, start.to(regression.device)
    watched = features[torch.randperm(len(features))[:_ITEMS_WATCHED]]
    curvature = ClassCurvature.of(regression, regression.label_variances(start[:_FEWEST_FIRST]))
    parameters = max(curvature.effective_parameters(regression.prior_scale), 1)
    first = max(_FEWEST_FIRST, int(_NUMBERS_NEEDED / parameters))
    first = members if 2 * first > members else first
    with progress_bar("Committee", None, "steps", progress) as bar:
        chains = _Chains(regression, curvature, _copied(start, first), _ERROR_A_PARAMETER * parameters, bar.update)
        converged = _reach_posterior(chains, watched, len(start) > 1, max_steps)
        if converged and first < members:
            converged = _fill_committee(chains, members, watched, max_steps)
    weights = with_prior_shift(_copied(chains.weights, members), regression.prior_scale)
    return Draws(weights.cpu(), chains.steps, converged)


@dataclass(frozen=True)
class _Move:
    weights: torch.Tensor
    velocity: torch.Tensor  # This and the change, like the chains' gradients, are in whitened coordinates.
    change: torch.Tensor


class _Chains:
    """A chain for each member. A step is `move` and then `finish`, which does the costly part."""

    def __init__(
        self,
        regression: Regression,
        curvature: ClassCurvature,
        start: torch.Tensor,
        allowed_error: float,
        on_step: Callable[[], object],
    ) -> None:
        self._regression, self._curvature, self._on_step = regression, curvature, on_step
        self._allowed_error, self._usual_excess, self._step = allowed_error, 1.0, _FIRST_STEP
        self.weights, self._velocity = start, _noise_like(start)
        self._energy, self._gradient = self._energy_and_gradient(start)
        self.friction, self.time, self.steps = _FRICTION, 0.0, 0

    def copy_to(self, members: int) -> None:
        """Each copy gets a velocity of its own, so it is still a draw from the posterior."""
        self.weights, self._energy, self._gradient = (
            _copied(each, members) for each in (self.weights, self._energy, self._gradient)
        )
        self._velocity = _noise_like(self.weights)

    def move(self) -> _Move:
        kicked = self._velocity.add(self._gradient, alpha=-self._step / 2)
        kept = math.exp(-self.friction * self._step)
        velocity = _noise_like(kicked).mul_(math.sqrt(1 - kept**2)).add_(kicked, alpha=kept)
        change = kicked.add_(velocity).mul_(self._step / 2)
        self.steps += 1
        self._on_step()
        return _Move(self._curvature.colour(change).add_(self.weights), velocity, change)

    def finish(self, move: _Move) -> None:
        """Takes the move unless it was unstable, and sets the next step's length."""
        energy, gradient = self._energy_and_gradient(move.weights)
        # The trapezoid rule gives a Gaussian's change in energy exactly, so its error measures what is not Gaussian.
        # The error's mean over members only reflects their common drift.
        expected = move.change.mul_(self._gradient + gradient).sum((1, 2)) / 2
        excess = float((energy - self._energy - expected).var()) / self._allowed_error
        factor = 0.7
        if excess < _UNSTABLE:
            self.weights, self._energy, self._gradient = move.weights, energy, gradient
            self._velocity = move.velocity.add_(gradient, alpha=-self._step / 2)
            self.time += self._step
            # The step may grow only at first: one that keeps following the members would heat them.
            grows = self.time < _TIME_BETWEEN_CHECKS
            self._usual_excess += (excess - self._usual_excess) * (1 if grows else _SMOOTHING)
            factor = min(max(self._usual_excess, 0.1) ** -0.1, _LONGEST_STEP / self._step if grows else 1)
        self._step *= factor
        self._usual_excess *= factor**6  # The error's variance goes as the sixth power of the step.

    def expected_variance(self, features: torch.Tensor) -> float:
        """Of the logits, if the posterior were as wide as the curvature says."""
        return _variance(_logits(self._curvature.colour(_noise_like(self.weights)), features))

    def _energy_and_gradient(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        energy, gradient = self._regression.energy_and_gradient(weights)
        return energy, self._curvature.whiten_gradient(gradient)


def _reach_posterior(chains: _Chains, watched: torch.Tensor, spread_out: bool, max_steps: int) -> bool:
    """Steps until the logits keep their mean and spread from one check to the next."""
    before, expected = _logits(chains.weights, watched), chains.expected_variance(watched)
    next_check = _TIME_BETWEEN_CHECKS
    while chains.steps < max_steps:
        chains.finish(chains.move())
        if chains.time >= next_check:
            now = _logits(chains.weights, watched)
            if _steady(before, now, spread_out):
                return True
            # Where the posterior is wider than its curvature says, members need longer runs to cross it.
            widening = max(1.0, math.sqrt(_variance(now) / expected))
            chains.friction = _FRICTION / widening
            before, next_check = now, chains.time + max(_TIME_BETWEEN_CHECKS * widening, chains.time / 3)
    return False


def _fill_committee(chains: _Chains, members: int, watched: torch.Tensor, max_steps: int) -> bool:
    """Copies the members, and steps until the copies have parted."""
    originals = len(chains.weights)
    chains.copy_to(members)
    while chains.steps < max_steps:
        move = chains.move()
        logits = _logits(move.weights, watched)
        between_copies = float((logits[originals:] - logits[:-originals]).square().mean()) / 2
        if between_copies > _APART * _variance(logits):
            chains.weights = move.weights  # Its gradient would serve only a further step.
            return True
        chains.finish(move)
    return False


def _steady(before: torch.Tensor, now: torch.Tensor, spread_out: bool) -> bool:
    """`spread_out` says that the members were independent draws at the start, so need not forget where they were."""
    old, new, moved = _variance(before), _variance(now), _variance(now - before)
    mean, shift = now.mean(0), (now - before).mean(0)
    drift = float(shift.square().mean()) - moved / len(now)  # Beyond what chance gives.
    # The slowest change is that the mean grows as a whole, and chance does little along that one direction.
    growth = float((shift * mean).mean().square() / mean.square().mean())
    forgot = spread_out or moved > 0.55 * (old + new)
    return forgot and drift < 0.06 * new and growth < 0.02 * new and abs(old - new) < 0.2 * new


def _noise_like(values: torch.Tensor) -> torch.Tensor:
    """Drawn on the CPU, so that a seed gives the same members on every device, up to rounding."""
    return centred_noise(values.shape).to(values.device)


def _copied(values: torch.Tensor, members: int) -> torch.Tensor:
    return values[torch.arange(members) % len(values)]


def _logits(weights: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """(members, classes, items), without the offset common to all classes, which changes no probability."""
    logits = linear(weights, features)
    return logits - logits.mean(1, keepdim=True)


def _variance(logits: torch.Tensor) -> float:
    return float((logits - logits.mean(0)).square().mean()) * len(logits) / (len(logits) - 1)
