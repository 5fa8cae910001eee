"""Wide features at the cost of narrow ones: most of their directions have too little data to move from the prior.

So the work is done along the leading principal axes, and the other directions are left to a Gaussian. Features with
up to 1,024 directions, and those whose every direction has enough data, keep them all and are treated exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn import functional as F

from bayes_llcm._common.matmul import linear
from bayes_llcm.inference.examples import Labelled
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.linear.regression import ITEMS_AT_ONCE, Basis, Regression, centred_noise
from bayes_llcm.inference.scaling import Scaling
from bayes_llcm.members.heads import Heads

_FEWEST_DIRECTIONS = 256
_LITTLE_DATA = 0.3  # The data's precision along a direction, as a share of the prior's.
_LITTLE_SIGNAL = 1.5
_EVEN_WEIGHT = 1.2


def leading_mode(train: Labelled, mode_in: Callable[[Basis], Mode]) -> Mode:
    """`mode_in` the smallest basis that leaves out only directions with little data."""
    features, directions = train.features, _FEWEST_DIRECTIONS
    scaling = Scaling.of(features, train.targets, train.weights)
    while 4 * directions < min(features.shape):
        mode = mode_in(Basis.leading(features, scaling, directions))
        # Outside the basis, `Marginal` takes one linear step, which overshoots for items that are weighted up.
        if mode.regression.importance.max() > _EVEN_WEIGHT or _signal_outside(mode, features) > _LITTLE_SIGNAL:
            break
        data = _data_at_edge(mode)
        if data <= _LITTLE_DATA:
            return mode
        if data > 4 * _LITTLE_DATA:
            break
        directions *= 2
    return mode_in(Basis.of(features, scaling))


def _signal_outside(mode: Mode, features: torch.Tensor) -> float:
    """The squared gradient of the log-likelihood outside the basis ÷ what chance alone would give.

    Labels can depend on directions of little variance, and a prior that was chosen without those cannot tell.
    """
    regression, axes = mode.regression, mode.basis.axes
    errors = F.one_hot(regression.items.targets, regression.classes).T - regression.mean_probs(mode.weights[:10])
    gradient, by_chance = torch.zeros(regression.classes, len(axes)), 1e-12
    for error, scaled in zip(errors.split(ITEMS_AT_ONCE, 1), mode.basis.scaled(features), strict=True):
        outside = scaled - linear(linear(scaled, axes.T), axes)
        gradient += error @ outside
        by_chance += float(error.square().sum(0) @ outside.square().sum(1))
    return float(gradient.square().sum()) / by_chance


def _data_at_edge(mode: Mode) -> float:
    """The data's precision ÷ the prior's, on the weakest eighth of the axes, which the next ones can hardly exceed."""
    regression, features = mode.regression, mode.regression.items.features
    variances = regression.label_variances(mode.weights[:10]).mean(0) * regression.importance
    return float((variances @ features[:, : features.shape[1] // 8].square()).mean()) * regression.prior_scale**2


def exact_head(mode: Mode, train: Labelled) -> Heads:
    """The most probable head over all directions, starting from the mode along the leading ones."""
    if mode.basis.partial:
        basis = mode.basis.completed()
        start = F.pad(mode.weights, (basis.axes.shape[1] - mode.weights.shape[2], 0))
        mode = Mode(basis, replace(mode.regression, items=basis.project(train)), start)
    return mode.basis.heads(mode.exact().weights)


@dataclass(frozen=True)
class Marginal:
    """The posterior along a basis, with the weights outside it integrated out.

    Those weights add noise of variance v = scale² ‖x outside the basis‖² to an item's logits, taken to be independent
    between items (Snelson and Ghahramani, NIPS 2005). A softmax of noisy logits is about that of the logits divided
    by √(1 + κ v) (MacKay, Neural Computation 4(5), 1992), so it is enough to divide the item's features by that.
    """

    basis: Basis
    regression: Regression
    train: Labelled
    damping: torch.Tensor  # (items,)

    @classmethod
    def of(cls, mode: Mode, train: Labelled) -> "Marginal":
        basis, regression = mode.basis, mode.regression
        if not basis.partial:
            return cls(basis, regression, train, torch.ones(len(train)))
        inside = regression.items.features
        squared_lengths = torch.cat([chunk.square().sum(1) for chunk in basis.scaled(train.features)])
        noise = regression.prior_scale**2 * (squared_lengths - inside.square().sum(1)).clamp_min(0)
        # κ is about π / 4 for two classes. Among many, only the noise's upper tail can change the winner, so κ falls.
        # This form was matched to exact posteriors with 2 to 33 classes.
        damping = (1 + noise / (1 + math.log(regression.classes) / 2)).rsqrt()
        return cls(basis, replace(regression, items=Labelled(inside * damping[:, None], train.targets)), train, damping)

    def heads(self, weights: torch.Tensor) -> Heads:
        """From draws along the basis. Outside it, members have the prior's spread about the posterior's mean."""
        axes = self.basis.axes
        if axes.shape[1] == len(axes):
            return self.basis.heads(weights)
        full = centred_noise((*weights.shape[:2], len(axes))).mul_(self.regression.prior_scale)
        if self.basis.partial:
            full += self._posterior_mean(weights)
        return self.basis.unscaled(full.add_(linear(weights - linear(full, axes.T), axes)))

    def _posterior_mean(self, weights: torch.Tensor) -> torch.Tensor:
        """The energy's gradient has a mean of 0, so the mean weights are scale² Σ (label − mean prediction) x."""
        regression = self.regression
        errors = F.one_hot(self.train.targets, regression.classes).T - regression.mean_probs(weights[:32])
        errors *= regression.prior_scale**2 * regression.importance * self.damping
        chunks = zip(errors.split(ITEMS_AT_ONCE, 1), self.basis.scaled(self.train.features), strict=True)
        return torch.stack([linear(error, features.T) for error, features in chunks]).sum(0)
