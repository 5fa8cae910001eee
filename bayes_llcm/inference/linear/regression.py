"""Softmax regression under a Gaussian prior: the model behind every Bayesian last layer.

Features are centred, scaled to a mean length of 1 and given a constant 1 for the bias. Every weight has
the prior Normal(0, scale²). That prior looks the same from every direction, so we work along the
principal axes of the features, and leave the directions in which no item varies to the prior.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch.nn import functional as F

from bayes_llcm._common.matmul import linear
from bayes_llcm.errors import ConvergenceWarning, warn
from bayes_llcm.inference.examples import Labelled
from bayes_llcm.inference.linear.lbfgs import minimise
from bayes_llcm.inference.scaling import Scaling
from bayes_llcm.members.heads import Heads

ITEMS_AT_ONCE = 4096
_LOGITS_AT_ONCE = 1 << 21
_ITERATIONS = (15, 30, 100, 300)  # Of L-BFGS. The curvature is measured again after each run, as the weights settle.
_CLOSE_ENOUGH = 0.1  # Deviations from the mode. Rounding can stop a search short of its tolerance, but not this far.


@dataclass(frozen=True)
class Basis:
    scaling: Scaling
    axes: torch.Tensor  # (features + 1, directions), orthonormal, and in rising order of the items' variance
    partial: bool = False  # Whether the items also vary in directions outside the basis.

    @classmethod
    def of(cls, features: torch.Tensor, scaling: Scaling) -> "Basis":
        if len(features) > features.shape[1]:
            return cls(scaling, principal_axes(_scaled_chunks(features, scaling)))
        scaled = _with_constant(features, scaling).double()
        variances, mixtures = torch.linalg.eigh(scaled @ scaled.T)
        spanned = variances > 1e-10 * variances.max()
        return cls(scaling, (scaled.T @ (mixtures[:, spanned] / variances[spanned].sqrt())).float())

    @classmethod
    def leading(cls, features: torch.Tensor, scaling: Scaling, directions: int) -> "Basis":
        """Nearly the leading principal axes, by a step of subspace iteration (Halko et al., arXiv 0909.4061)."""
        some = _with_constant(features[torch.arange(directions) * len(features) // directions], scaling)
        turned = sum(linear(chunk.T, linear(some, chunk)) for chunk in _scaled_chunks(features, scaling))
        span = torch.linalg.qr(turned)[0]
        turn = principal_axes(linear(chunk, span.T) for chunk in _scaled_chunks(features, scaling))
        return cls(scaling, span @ turn, partial=True)

    def completed(self) -> "Basis":
        """With axes for all the other directions, in front."""
        others = torch.linalg.qr(self.axes, mode="complete")[0][:, self.axes.shape[1] :]
        return replace(self, axes=torch.cat([others, self.axes], dim=1), partial=False)

    def scaled(self, features: torch.Tensor) -> Iterator[torch.Tensor]:
        """Chunks of (items, features + 1), as the prior sees them."""
        return _scaled_chunks(features, self.scaling)

    def project(self, items: Labelled) -> Labelled:
        projected = torch.empty(len(items), self.axes.shape[1], dtype=torch.float32)
        for chunk, out in zip(self.scaled(items.features), projected.split(ITEMS_AT_ONCE), strict=True):
            out.copy_(linear(chunk, self.axes.T))
        return replace(items, features=projected)

    def weights(self, heads: Heads) -> torch.Tensor:
        """The inverse of `heads`, for heads from any basis."""
        bias = heads(self.scaling.centre[None]).transpose(1, 2)
        return linear(torch.cat([heads.weight * self.scaling.length, bias], dim=2), self.axes.T).detach()

    def heads(self, weights: torch.Tensor, prior_scale: float = 0.0) -> Heads:
        """From (members, classes, directions). Directions outside the basis are drawn from the prior."""
        full = linear(weights, self.axes)
        if prior_scale and self.axes.shape[1] < self.axes.shape[0]:
            drawn = prior_scale * torch.randn_like(full)
            full += drawn - linear(linear(drawn, self.axes.T), self.axes)
        return self.unscaled(full)

    def unscaled(self, weights: torch.Tensor) -> Heads:
        """From (members, classes, features + 1) on the scaled features."""
        return Heads(weights[..., :-1] / self.scaling.length, weights[..., -1], self.scaling.centre)


def centred_noise(shape: Sequence[int]) -> torch.Tensor:
    """Normal(0, 1) for each member, and 0 in the mean over members, so that little chance enters their mean logits."""
    noise = torch.randn(tuple(shape))
    return noise.sub_(noise.mean(0)).mul_(math.sqrt(len(noise) / (len(noise) - 1)))


def principal_axes(chunks: Iterable[torch.Tensor]) -> torch.Tensor:
    gram = sum(linear(chunk.T, chunk.T).double() for chunk in chunks)
    return torch.linalg.eigh(gram)[1].float()


def _scaled_chunks(features: torch.Tensor, scaling: Scaling) -> Iterator[torch.Tensor]:
    return (_with_constant(chunk, scaling) for chunk in features.split(ITEMS_AT_ONCE))


def _with_constant(features: torch.Tensor, scaling: Scaling) -> torch.Tensor:
    return F.pad(scaling(features), (0, 1), value=1.0)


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

    def whiten_gradient(self, gradient: torch.Tensor) -> torch.Tensor:
        return (self.rotation.T @ gradient).mul_(self.deviation)


@dataclass(frozen=True)
class Regression:
    """Weights are (members, classes, directions). Each item's log-likelihood counts `importance` times.

    The sums over items run on `device`, and each result is on the device of the weights that it is for.
    """

    items: Labelled  # Along the axes of a `Basis`.
    classes: int
    prior_scale: float
    importance: torch.Tensor
    device: torch.device | None = None

    @cached_property
    def on_device(self) -> "Regression":
        return replace(self, items=self.items.to(self.device), importance=self.importance.to(self.device))

    def slices(self, members: int) -> list[slice]:
        """Runs of items, short enough that all the members' logits take little memory."""
        size = min(max(_LOGITS_AT_ONCE // (members * self.classes), 512), ITEMS_AT_ONCE)
        size *= 1 if self.on_device.importance.is_cpu else 8  # A GPU would wait for the next small run.
        return [slice(start, start + size) for start in range(0, len(self.items), size)]

    def _chunks(self, weights: torch.Tensor) -> Iterator[tuple[Labelled, torch.Tensor, torch.Tensor]]:
        """Some items, their importance, and their probabilities over (members, classes, items)."""
        there, weights = self.on_device, weights.to(self.device)
        for rows in self.slices(len(weights)):
            items = there.items[rows]
            yield items, there.importance[rows], linear(weights, items.features).softmax(1)

    def mean_probs(self, weights: torch.Tensor) -> torch.Tensor:
        """(classes, items)"""
        return torch.cat([probs.mean(0) for _, _, probs in self._chunks(weights)], dim=1).to(weights.device)

    def label_variances(self, weights: torch.Tensor) -> torch.Tensor:
        """The members' mean of p (1 − p), over (classes, items)."""
        return torch.cat([(probs * (1 - probs)).mean(0) for _, _, probs in self._chunks(weights)], dim=1).to(
            weights.device
        )

    def energy_and_gradient(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each member's negative log posterior, up to a constant, and its gradient."""
        home, weights = weights.device, weights.to(self.device)
        gradient = weights / self.prior_scale**2
        energy = (gradient * weights).sum(2).sum(1, dtype=torch.float64) / 2
        for items, importance, probs in self._chunks(weights):
            truth = items.targets.expand(len(weights), 1, -1)
            of_truth = probs.gather(1, truth)
            energy -= (of_truth[:, 0].clamp_min(1e-37).log() * importance).sum(1, dtype=torch.float64)
            errors = probs.scatter_(1, truth, of_truth - 1)
            gradient += linear(errors.mul_(importance), items.features.T)
        return energy.to(home), gradient.to(home)

    def curvature(self, weights: torch.Tensor) -> Curvature:
        """At the members' mean prediction."""
        return self.curvature_at(self.mean_probs(weights))

    def curvature_at(self, probs: torch.Tensor) -> Curvature:
        """At the prediction `probs`, over (classes, items)."""
        home, probs, there = probs.device, probs.to(self.device), self.on_device
        weighted = probs * there.importance
        rotation = torch.linalg.eigh((weighted.sum(1).diag() - weighted @ probs.T).double())[1].float()
        variances = (rotation.T.square() @ probs - (rotation.T @ probs).square()).clamp_min(0) * there.importance
        precision = probs.new_full((self.classes, self.items.features.shape[1]), self.prior_scale**-2)
        for start in range(0, len(self.items), ITEMS_AT_ONCE):
            rows = slice(start, start + ITEMS_AT_ONCE)
            precision.addmm_(variances[:, rows], there.items.features[rows].square())
        return Curvature(rotation.to(home), precision.rsqrt().to(home))

    def most_probable(self, start: torch.Tensor | None = None, tolerance: float = 1e-3) -> torch.Tensor:
        """One member, by L-BFGS, until no whitened gradient exceeds `tolerance`: about that many deviations."""
        features = self.items.features
        weights = features.new_zeros(1, self.classes, features.shape[1]) if start is None else start
        for iterations in _ITERATIONS:
            weights, distance = self._descend(weights, iterations, tolerance)
            if distance <= tolerance:
                return weights
        if not distance <= _CLOSE_ENOUGH:
            warn(
                f"The search for the most probable weights did not converge under a prior of scale "
                f"{self.prior_scale:.3g}. Pass a smaller prior_scale, and check the features for extreme values.",
                ConvergenceWarning,
            )
        return weights

    def _descend(self, start: torch.Tensor, iterations: int, tolerance: float) -> tuple[torch.Tensor, float]:
        """The weights, and the largest whitened gradient that is left."""
        curvature = self.curvature(start)

        def energy(white: torch.Tensor) -> tuple[float, torch.Tensor]:
            value, gradient = self.energy_and_gradient(start + curvature.colour(white.view_as(start)))
            return float(value), curvature.whiten_gradient(gradient).flatten()

        white, distance = minimise(energy, start.new_zeros(start.numel()), iterations, tolerance)
        return start + curvature.colour(white.view_as(start)), distance
