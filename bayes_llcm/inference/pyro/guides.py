"""Guides for the last layer. They are fitted in whitened coordinates, and keep their parameters to themselves."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation, AutoLowRankMultivariateNormal, init_to_feasible
from pyro.poutine.guide import GuideMessenger
from pyro.poutine.runtime import effectful
from pyro.poutine.util import site_is_subsample

from bayes_llcm.errors import InputError
from bayes_llcm.inference.pyro.whitening import WhitenedModel
from bayes_llcm.members.pyro_isolation import empty_store, guide_store, link, users_code

_GUIDE_FIX = (
    "guide= takes an autoguide's class, such as AutoNormal, or a function from a model to its guide. "
    "Fit a guide that you wrote with Pyro's SVI on pyro_model, and pass both to PosteriorPredictive.from_pyro."
)
_RANK = 10


@effectful(type="param")
def _parameter(key: str, value: torch.Tensor) -> torch.Tensor:
    """Like `pyro.param`, this shows a parameter to SVI, but the store never hears of it."""
    shown = value.view_as(value)
    shown.unconstrained = lambda: value  # type: ignore[attr-defined]
    return shown


class MeanField:
    def __init__(self, size: int) -> None:
        self.loc = torch.zeros(size, dtype=torch.float32, requires_grad=True)
        self.log_scale = torch.zeros(size, dtype=torch.float32, requires_grad=True)

    def __call__(self, batch_size: int | None = None) -> None:
        loc, log_scale = (_parameter(name, value, name=f"white.{name}") for name, value in vars(self).items())
        pyro.sample("white", dist.Normal(loc, log_scale.exp()).to_event(1))


class WhitenedGuide:
    """A guide over the site "white" of `model`, with a parameter store of its own."""

    def __init__(self, model: WhitenedModel, choice: Any) -> None:
        if isinstance(choice, AutoGuide | GuideMessenger):
            raise InputError(f"This {type(choice).__name__} belongs to another model. {_GUIDE_FIX}")
        self.model, self._is_users = model, not isinstance(choice, str)
        self.store = None if choice == "mean-field" else empty_store()
        if choice == "low-rank":
            rank = min(_RANK, model.whitening.size)
            choice = partial(_LowRank, init_loc_fn=init_to_feasible, init_scale=1.0, rank=rank)
        with self.isolated():
            self.guide = MeanField(model.whitening.size) if choice == "mean-field" else choice(model)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        with users_code("The guide", _GUIDE_FIX) if self._is_users else nullcontext(), guide_store(self.store):
            yield

    def parameters(self, batch_size: int | None) -> dict[str, torch.Tensor]:
        if isinstance(self.guide, MeanField):
            return vars(self.guide)
        self.guide(batch_size)  # An autoguide makes its parameters at its first call.
        sites = poutine.trace(self.guide, param_only=True).get_trace(batch_size).nodes
        # A flow shows some of its parameters under two names.
        names = {site["value"].unconstrained(): name for name, site in sites.items() if site["type"] == "param"}
        return {name: parameter for parameter, name in names.items()}

    def draws(self, members: int, batch_size: int | None) -> torch.Tensor:
        """(members, size)"""
        # SVI fits this guide as one point, the mode. The Gaussian around that point is a further step.
        if isinstance(self.guide, AutoLaplaceApproximation):
            self.guide = self.guide.laplace_approximation(None)
        with torch.no_grad():
            if isinstance(self.guide, MeanField):
                return dist.Normal(self.guide.loc, self.guide.log_scale.exp()).sample((members,))
            traces = (poutine.trace(self.guide).get_trace(batch_size) for _ in range(members))
            return torch.stack([trace.nodes["white"]["value"] for trace in traces])


class PyroGuide:
    """`guide(x, y=None)`, with the latent sites of `pyro_model`. It ignores its arguments, and returns its draw.

    `whitened` is the guide that was fitted, over the one site "white". SVI trains its parameters, which
    never enter Pyro's parameter store.
    """

    def __init__(self, fitted: WhitenedGuide) -> None:
        self.whitened, self._store = fitted.guide, fitted.store
        self._whitening, self._prior_scale = fitted.model.whitening, fitted.model.model.prior_scale
        self._axes = None if fitted.model.basis is None else fitted.model.basis.axes

    def __call__(self, x: Any = None, y: Any = None) -> dict[str, torch.Tensor]:
        # Some autoguides run the model that they were fitted to, whose sites are not the caller's concern.
        guide = poutine.block(self.whitened, hide_fn=lambda site: site["is_observed"] or site_is_subsample(site))
        with guide_store(self._store), poutine.infer_config(config_fn=lambda site: {"is_auxiliary": True}):
            white = poutine.trace(guide).get_trace(None).nodes["white"]["value"]
        if self._store is not None:
            link(*self._store["params"].values())
        values, log_volume = self._whitening(white)
        weights = self._in_all_directions(values.pop("weights"), values.get("prior_scale", self._prior_scale))
        plates = {frame.name: frame for site in self._whitening.sites for frame in site.plates}
        plates = {name: pyro.plate(name, frame.size, dim=frame.dim) for name, frame in plates.items()}
        for site in self._whitening.sites:
            value, draws = values[site.name], white.ndim - 1
            for _ in range(min(draws, value.ndim - draws - site.event_dim)):
                draws -= 1  # Among several draws at once, an axis of length 1 stands for each plate.
                value = value.squeeze(draws)
            with ExitStack() as stack:
                for frame in site.plates:
                    stack.enter_context(plates[frame.name])
                values[site.name] = pyro.sample(site.name, dist.Delta(value, event_dim=site.event_dim))
        return values | {"weights": pyro.sample("weights", dist.Delta(weights, -log_volume, event_dim=2))}

    def _in_all_directions(self, weights: torch.Tensor, prior_scale: Any) -> torch.Tensor:
        """Where no training item varies, the posterior is the prior."""
        if self._axes is None:
            return weights
        if self._axes.shape[0] == self._axes.shape[1]:
            return weights @ self._axes.T
        scale = torch.as_tensor(prior_scale, dtype=weights.dtype)[..., None, None]
        prior = dist.Normal(weights.new_zeros(weights.shape[-2], self._unseen_axes.shape[1]), scale).to_event(2)
        unseen = pyro.sample("unseen_weights", prior, infer={"is_auxiliary": True})
        return weights @ self._axes.T + unseen @ self._unseen_axes.T

    @cached_property
    def _unseen_axes(self) -> torch.Tensor:
        assert self._axes is not None
        return torch.linalg.qr(self._axes, mode="complete").Q[:, self._axes.shape[1] :]


class _LowRank(AutoLowRankMultivariateNormal):
    """It starts near Normal(0, 1). Pyro's starts with half its variance in a few random directions."""

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        super()._setup_prototype(*args, **kwargs)
        with torch.no_grad():
            self.cov_factor.mul_(self.latent_dim**-0.5)
            self.scale = torch.ones_like(self.loc)
