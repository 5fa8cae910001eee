"""Softmax regression under a Gaussian prior: the model behind every Bayesian last layer.

Features are centred, scaled to a mean length of 1 and given a constant 1 for the bias. Every weight has
the prior Normal(0, scale²). That prior looks the same from every direction, so we work along the
principal axes of the features, and leave the directions in which no item varies to the prior.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch.nn import functional as F

from bayes_llcm._progress import progress_bar
from bayes_llcm.methods.examples import FeatureData, Labelled
from bayes_llcm.methods.heads import Heads, Scaling

_PRIOR_SCALES = [2 ** (step / 2) for step in range(-2, 15)]
_SCALE_WITHOUT_DATA = 4.0
_SMALLEST_GAIN = 1e-3


@dataclass(frozen=True)
class Basis:
    scaling: Scaling
    axes: torch.Tensor  # (features + 1, directions), orthonormal

    @classmethod
    def of(cls, features: torch.Tensor) -> "Basis":
        scaling = Scaling.of(features)
        if len(features) <= features.shape[1]:
            _, singular, axes = torch.linalg.svd(_with_constant(features, scaling).double(), full_matrices=False)
            variances, axes = singular.square(), axes.T
        else:
            gram = torch.zeros(features.shape[1] + 1, features.shape[1] + 1, dtype=torch.float64)
            for chunk in features.split(4096):
                scaled = _with_constant(chunk, scaling).double()
                gram.addmm_(scaled.T, scaled)
            variances, axes = torch.linalg.eigh(gram)
        return cls(scaling, axes[:, variances > 1e-11 * variances.max()].float())

    def project(self, items: Labelled) -> Labelled:
        projected = torch.empty(len(items), self.axes.shape[1], dtype=torch.float32)
        for chunk, out in zip(items.features.split(4096), projected.split(4096), strict=True):
            torch.mm(_with_constant(chunk, self.scaling), self.axes, out=out)
        return Labelled(projected, items.targets)

    def heads(self, weights: torch.Tensor, prior_scale: float = 0.0) -> Heads:
        """From (members, classes, directions). Directions outside the basis are drawn from the prior."""
        full = weights @ self.axes.T
        if prior_scale and self.axes.shape[1] < self.axes.shape[0]:
            drawn = prior_scale * torch.randn_like(full)
            full += drawn - drawn @ self.axes @ self.axes.T
        return Heads(full[..., :-1] / self.scaling.length, full[..., -1], self.scaling.centre)


def _with_constant(features: torch.Tensor, scaling: Scaling) -> torch.Tensor:
    return F.pad((features - scaling.centre) / scaling.length, (0, 1), value=1.0)


@dataclass(frozen=True)
class Curvature:
    """The posterior's precision as if diagonal along the feature axes and the axes of the class covariance.

    This is the eigenvalue-corrected Kronecker form of George et al. (arXiv 1806.03884). It only changes
    coordinates, so its errors cost steps and never bias a result.
    """

    rotation: torch.Tensor  # (classes, classes), orthogonal
    deviation: torch.Tensor  # (classes, directions)

    def colour(self, white: torch.Tensor) -> torch.Tensor:
        return self.rotation @ (white * self.deviation)

    def whiten(self, offset: torch.Tensor) -> torch.Tensor:
        return self.rotation.T @ offset / self.deviation


@dataclass(frozen=True)
class Regression:
    """Weights are (classes, directions)."""

    items: Labelled  # Along the axes of a `Basis`.
    classes: int
    prior_scale: float

    def probs(self, weights: torch.Tensor) -> torch.Tensor:
        """(classes, items)"""
        return (weights @ self.items.features.T).softmax(0)

    def curvature(self, probs: torch.Tensor) -> Curvature:
        covariance = probs.sum(1).diag() - probs @ probs.T
        rotation = torch.linalg.eigh(covariance.double())[1].float()
        variances = (rotation.T.square() @ probs - (rotation.T @ probs).square()).clamp_min(0)
        precision = torch.full((self.classes, self.items.features.shape[1]), self.prior_scale**-2, dtype=torch.float32)
        for variance, features in zip(variances.split(4096, 1), self.items.features.split(4096), strict=True):
            precision.addmm_(variance, features.square())
        return Curvature(rotation, precision.rsqrt())

    def most_probable(self, start: torch.Tensor | None = None, tolerance: float = 1e-3) -> torch.Tensor:
        """By L-BFGS, until no whitened slope exceeds `tolerance`: about that many posterior deviations."""
        features, targets = self.items.features, self.items.targets
        weights = features.new_zeros(self.classes, features.shape[1]) if start is None else start
        for iterations in (10, 30, 300):  # The curvature is measured again as the weights settle.
            weights, converged = self._descend(weights, iterations, tolerance, features, targets)
            if converged:
                break
        return weights

    def _descend(
        self,
        start: torch.Tensor,
        iterations: int,
        tolerance: float,
        features: torch.Tensor,
        targets: torch.Tensor,
    ) -> tuple[torch.Tensor, bool]:
        curvature = self.curvature(self.probs(start))
        white = torch.zeros_like(start)
        optimizer = torch.optim.LBFGS(
            [white],
            max_iter=iterations,
            tolerance_grad=tolerance,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        @torch.no_grad()
        def energy() -> torch.Tensor:
            weights = start + curvature.colour(white)
            log_probs = (weights @ features.T).log_softmax(0)
            errors = log_probs.exp().scatter_add_(0, targets[None], features.new_full((1, len(targets)), -1))
            slope = errors @ features + weights / self.prior_scale**2
            white.grad = curvature.rotation.T @ slope * curvature.deviation
            fit = log_probs.gather(0, targets[None]).sum(dtype=torch.float64)
            return weights.square().sum(dtype=torch.float64) / (2 * self.prior_scale**2) - fit

        optimizer.step(energy)
        assert white.grad is not None
        return start + curvature.colour(white), bool(white.grad.abs().max() <= tolerance)


@dataclass(frozen=True)
class Mode:
    """A regression, and its most probable weights."""

    basis: Basis
    regression: Regression
    weights: torch.Tensor

    @classmethod
    def of(cls, data: FeatureData, prior_scale: float | None, seed: int, progress: bool) -> "Mode":
        basis = Basis.of(data.train.features)
        regression = Regression(basis.project(data.train), data.classes, prior_scale or _SCALE_WITHOUT_DATA)
        start, items = None, regression.items
        if prior_scale is None:
            if data.validation is not None:
                trials = [(items, basis.project(data.validation))]
            else:
                trials = [(items[~held], items[held]) for held in map(torch.from_numpy, data.folds(seed))]
            if trials:
                prior_scale, start = _best_prior_scale(trials, data.classes, progress)
                regression = replace(regression, prior_scale=prior_scale)
        return cls(basis, regression, regression.most_probable(start))

    def aligned(self) -> "Mode":
        """The same, on axes that count each item by its uncertainty. `Curvature` is tighter along those."""
        items = self.regression.items
        uncertainty = (1 - self.regression.probs(self.weights).square().sum(0)).clamp_min(0)
        gram = torch.zeros(2 * [items.features.shape[1]], dtype=torch.float64)
        for features, weights in zip(items.features.split(4096), uncertainty.split(4096), strict=True):
            gram += (features.T * weights) @ features
        turn = torch.linalg.eigh(gram)[1].float()
        regression = replace(self.regression, items=Labelled(items.features @ turn, items.targets))
        return Mode(replace(self.basis, axes=self.basis.axes @ turn), regression, self.weights @ turn)


def _best_prior_scale(
    trials: list[tuple[Labelled, Labelled]], classes: int, progress: bool
) -> tuple[float, torch.Tensor | None]:
    """Widens the prior while the held-out NLL of the most probable weights falls."""
    starts: list[torch.Tensor | None] = [None] * len(trials)
    lowest, best, last_gain = math.inf, (_PRIOR_SCALES[0], starts[0]), 0.0
    with progress_bar("Prior", len(_PRIOR_SCALES), "scales", progress) as bar:
        for scale in _PRIOR_SCALES:
            total = 0.0
            for trial, (train, held_out) in enumerate(trials):
                starts[trial] = weights = Regression(train, classes, scale).most_probable(starts[trial], 0.03)
                total += float(F.cross_entropy(held_out.features @ weights.T, held_out.targets, reduction="sum"))
            nll = total / sum(len(held_out) for _, held_out in trials)
            gain = lowest - nll
            # Small gains that still grow mean a prior too narrow for weak features, not a plateau.
            if gain <= 0 or gain < min(_SMALLEST_GAIN, last_gain):
                break
            lowest, best, last_gain = nll, (scale, starts[0]), gain if math.isfinite(gain) else 0.0
            bar.update()
    return best
