"""Coordinates in which the last layer's posterior is about Normal(0, 1), so that guides and NUTS need no tuning.

The change of coordinates is exact, with its Jacobian. A poor one costs steps, or narrows what a guide can fit.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch.distributions import Transform, biject_to
from torch.distributions.transforms import identity_transform

from bayes_llcm.errors import InputError
from bayes_llcm.inference.examples import FeatureData, Labelled
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.linear.regression import Basis, Curvature, Regression
from bayes_llcm.inference.pyro.model import last_layer, prior_draws, prior_sites
from bayes_llcm.inference.pyro.specification import LastLayerModel
from bayes_llcm.members.heads import Heads
from bayes_llcm.members.pyro_isolation import users_code

_PRIOR_DRAWS = 100  # From which a user's prior is measured.
_FIRST_WIDTH = 0.3  # Of a posterior about which nothing is known, as a share of the prior's.
_ROUGHLY = 0.03


@dataclass(frozen=True)
class Site:
    """One of the prior's own latent sites: value = constrain(location + spread × white)."""

    name: str
    location: torch.Tensor
    spread: torch.Tensor
    constrain: Transform
    event_dim: int
    plates: tuple[Any, ...]

    @classmethod
    def of(cls, name: str, site: dict[str, Any], location: torch.Tensor, spread: torch.Tensor) -> "Site":
        plates = tuple(frame for frame in site["cond_indep_stack"] if frame.vectorized)
        return cls(name, location, spread, _constrain(name, site), len(site["fn"].event_shape), plates)


@dataclass(frozen=True)
class Whitening:
    """weights = constrain((centre + curvature.colour(white)) @ mixing), and then the prior's own sites."""

    centre: torch.Tensor  # (classes, directions)
    curvature: Curvature
    mixing: torch.Tensor | None = None  # (directions, directions)
    log_mixing: float = 0.0  # The log of its determinant's size.
    constrain: Transform | None = None
    sites: tuple[Site, ...] = ()
    at_scale: float | None = None  # If set, the weights follow the site "prior_scale" as it leaves this value.
    growth: float = 0.0  # From 0 to 1.

    @property
    def size(self) -> int:
        return self.centre.numel() + sum(site.location.numel() for site in self.sites)

    def __call__(self, white: torch.Tensor) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """From (..., size) to each latent site's value, and the log of the Jacobian's determinant."""
        draws = white.shape[:-1]
        of_weights, *parts = white.split([self.centre.numel(), *(site.location.numel() for site in self.sites)], -1)
        of_weights = of_weights.unflatten(-1, self.centre.shape)
        values, log_volume = {}, self.curvature.deviation.log().sum().expand(draws)

        def constrained(transform: Transform, free: torch.Tensor) -> torch.Tensor:
            nonlocal log_volume
            value = transform(free)
            log_volume = log_volume + transform.log_abs_det_jacobian(free, value).reshape(*draws, -1).sum(-1)
            return value

        for site, part in zip(self.sites, parts, strict=True):
            free = site.location + site.spread * part.reshape(draws + site.location.shape)
            values[site.name] = constrained(site.constrain, free)
            log_volume = log_volume + site.spread.log().sum()
        if self.at_scale is None:
            weights = self.centre + self.curvature.colour(of_weights)
        else:
            widening, shift = self._following(values["prior_scale"][..., None, None] / self.at_scale, self.at_scale)
            weights = self.curvature.colour(self.curvature.whiten(self.centre) * shift + of_weights * widening)
            log_volume = log_volume + widening.log().sum((-2, -1))
        if self.mixing is not None:
            weights, log_volume = weights @ self.mixing, log_volume + len(self.centre) * self.log_mixing
        values["weights"] = weights if self.constrain is None else constrained(self.constrain, weights)
        return values, log_volume

    def _following(self, ratio: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
        """The factors on each direction's width and mean, when the prior's scale is multiplied by `ratio`.

        Weights that stayed put would pin the scale down, and it would hardly mix. So they all grow by a part
        of the ratio, as suits separable classes, and follow the rest as they would under a Gaussian likelihood.
        """
        grown = ratio**self.growth
        from_prior = (self.curvature.deviation / scale).square().clamp_max(1)
        variance = 1 / (1 - from_prior + from_prior * (grown / ratio).square())
        return grown * variance.sqrt(), grown * variance


@dataclass(frozen=True)
class WhitenedModel:
    """The last layer's model on its training items, with one latent site: the vector "white"."""

    model: LastLayerModel
    items: Labelled
    whitening: Whitening
    basis: Basis | None  # Along which `items` and the weights lie. None for the model's own coordinates.

    def __call__(self, batch_size: int | None = None) -> None:
        # Masked, since the density comes from the sites below. An autoguide starts from this distribution.
        standard = dist.Normal(self.whitening.centre.new_zeros(self.whitening.size), 1.0).to_event(1)
        values, log_volume = self.whitening(pyro.sample("white", standard.mask(False)))
        pyro.factor("volume", log_volume)
        with poutine.condition(data=values):
            last_layer(self.model, self.items.features, self.items.targets, batch_size, counts=self.items.weights)

    def draws(self, white: torch.Tensor) -> tuple[Heads, dict[str, torch.Tensor]]:
        """From (draws, size) to a head for each, and the prior's own sites."""
        values, _ = self.whitening(white.detach())
        weights = values.pop("weights")
        if not weights.isfinite().all():
            raise InputError("The fit gave weights that are not finite. Try another prior or guide.")
        if self.basis is None:
            return self.model.heads(weights), values
        if self.model.prior == "normal":
            assert self.model.prior_scale is not None
            heads = self.basis.heads(weights, self.model.prior_scale)
            return Heads(heads.weight, heads.bias, heads.centre, self.model.logit_norm), values
        scale = values["prior_scale"][:, None, None]  # Outside the basis, each draw has a prior of its own.
        return self.model.heads(scale * self.model.weights(self.basis.heads(weights / scale, 1.0))), values


def unit_logit_scale(logit_norm: float, classes: int, mean_square: float = 2.0) -> float:
    """The prior scale at which normalising changes the logits least, for features of this mean squared length."""
    return 1 / (logit_norm * math.sqrt(classes * mean_square))


def under_normal_prior(model: LastLayerModel, mode: Mode) -> WhitenedModel:
    mode = mode.aligned()
    assert model.prior_scale is not None
    return WhitenedModel(
        model, _to_multiply(mode.regression.items, mode.regression.device), _around(mode, model.prior_scale), mode.basis
    )


def under_hierarchical_prior(model: LastLayerModel, mode: Mode) -> WhitenedModel:
    """`mode` is under a scale near the posterior's. That sets the coordinates, and is no part of the model."""
    assert model.prior_scale is not None
    mode = mode.aligned()
    regression, whitening = mode.regression, _around(mode, mode.regression.prior_scale)
    growth, precision = _growth(mode, whitening.curvature)
    location = math.log(regression.prior_scale) + math.log(model.prior_scale / regression.prior_scale) / precision
    location_and_spread = torch.tensor([location, precision**-0.5], dtype=torch.float32)
    site = Site.of("prior_scale", prior_sites(model)["prior_scale"], *location_and_spread)
    whitening = replace(whitening, sites=(site,), at_scale=regression.prior_scale, growth=growth)
    return WhitenedModel(model, _to_multiply(regression.items, regression.device), whitening, mode.basis)


def _growth(mode: Mode, curvature: Curvature) -> tuple[float, float]:
    """The part of a change of scale by which all the weights grow, and then the precision of the log scale."""
    regression, features = mode.regression, mode.regression.items.features
    wider = replace(regression, prior_scale=4 * regression.prior_scale).most_probable(mode.weights, _ROUGHLY)
    if torch.equal((features @ wider[0].T).argmax(1), regression.items.targets):
        return 1.0, _FIRST_WIDTH**-2  # Where the classes can be separated, only the prior limits the weights' size.
    # How stiffly the data resists a change of the log scale: if the weights that it determines stay put,
    # and if all the weights grow together. The best blend of the two moves weighs each by the other's stiffness.
    if_staying = float((1 - (curvature.deviation / regression.prior_scale).square()).sum())
    logits = mode.weights[0] @ features.T
    probs = logits.softmax(0)
    if_growing = float((probs * (logits - (probs * logits).sum(0)).square()).sum(0) @ regression.importance)
    growth = if_staying / max(if_staying + if_growing, 1e-12)
    return growth, growth * if_growing + 1  # The scale's own prior adds the 1.


def under_users_prior(model: LastLayerModel, data: FeatureData) -> WhitenedModel:
    """The prior need not look the same from every direction, so it sees the weights in the model's own coordinates."""
    sites, draws = prior_sites(model), prior_draws(model, _PRIOR_DRAWS)
    free = {name: _constrain(name, site).inv(draws[name]) for name, site in sites.items()}
    medians = {name: values.median(0).values for name, values in free.items()}
    # 1.48 times the median of these is a normal distribution's standard deviation.
    distances = {name: (values - medians[name]).abs().clamp_min(1e-12) for name, values in free.items()}
    own = tuple(
        Site.of(name, site, medians[name], _FIRST_WIDTH * 1.48 * distances[name].median(0).values)
        for name, site in sites.items()
        if name != "weights"
    )
    plain = Basis(model.scaling, torch.eye(model.shape[1], dtype=torch.float32))
    items, constrain = plain.project(data.train), _constrain("weights", sites["weights"])
    spreads = 1.48 * distances["weights"].flatten(0, 1).median(0).values  # For each feature.
    if getattr(constrain, "base_transform", constrain) == identity_transform:
        whitening = replace(_under_normal_stand_in(model, plain, items, spreads), sites=own)
    else:
        centre, rotation = medians["weights"], torch.eye(len(medians["weights"]), dtype=torch.float32)
        curvature = Curvature(rotation, (_FIRST_WIDTH * spreads).expand_as(centre))
        whitening = Whitening(centre, curvature, constrain=constrain, sites=own)
    whitened = WhitenedModel(model, _to_multiply(items, data.device), whitening, None)
    # Normalised logits have no mode: shrinking the weights costs the likelihood nothing.
    with users_code("The prior's density", "It must have a log_prob that can be differentiated."):
        return whitened if model.logit_norm is not None else _moved_to_the_mode(whitened)


def _to_multiply(items: Labelled, device: torch.device | None) -> Labelled:
    """The features on the device. The labels stay on the CPU, where `last_layer` scores them."""
    return replace(items, features=items.features.to(device))


def _around(mode: Mode, prior_scale: float) -> Whitening:
    """Normalised logits ignore the weights' size, so there the mode is found at one scale and stretched to another."""
    curvature, stretch = mode.regression.curvature(mode.weights), prior_scale / mode.regression.prior_scale
    return Whitening(stretch * mode.weights[0], replace(curvature, deviation=stretch * curvature.deviation))


def _under_normal_stand_in(model: LastLayerModel, plain: Basis, items: Labelled, spreads: torch.Tensor) -> Whitening:
    """For the prior Normal(0, spreads²), which is Normal(0, 1) once the features are multiplied by `spreads`."""
    classes, stretched, scale = model.shape[0], Labelled(items.features * spreads, items.targets), 1.0
    if model.logit_norm is not None:
        scale = unit_logit_scale(model.logit_norm, classes, float(stretched.features.square().sum(1).mean()))
    regression = Regression(stretched, classes, scale, items.importance(model.class_weights))
    mode = Mode(plain, regression, stretched.features.new_zeros(1, *model.shape)).aligned()
    mode = replace(mode, weights=regression.most_probable(None, _ROUGHLY)).aligned()
    return replace(_around(mode, 1.0), mixing=mode.basis.axes.T * spreads, log_mixing=float(spreads.log().sum()))


def _moved_to_the_mode(whitened: WhitenedModel) -> WhitenedModel:
    """The prior's own sites stay at their medians, since the joint mode of a scale and its weights is at 0."""
    whitening = whitened.whitening
    offset = torch.zeros_like(whitening.centre, requires_grad=True)
    optimizer = torch.optim.LBFGS([offset], max_iter=100, tolerance_grad=_ROUGHLY, line_search_fn="strong_wolfe")

    def energy() -> torch.Tensor:
        optimizer.zero_grad()
        white = torch.cat([offset.flatten(), offset.new_zeros(whitening.size - offset.numel())])
        value = -poutine.trace(poutine.condition(whitened, {"white": white})).get_trace().log_prob_sum()
        value.backward()
        return value.detach()

    with pyro.validation_enabled(False):
        optimizer.step(energy)
    centre = whitening.centre + whitening.curvature.colour(offset.detach())
    return replace(whitened, whitening=replace(whitening, centre=centre))


def _constrain(name: str, site: dict[str, Any]) -> Transform:
    """From any real numbers to the values that the site can take."""
    with users_code(f"The prior's site {name!r}", "SVI and NUTS need a continuous distribution there."):
        return biject_to(site["fn"].support)
