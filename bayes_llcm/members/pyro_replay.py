"""One run of a user's Pyro model or guide, as far as the site that holds the logits."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from bayes_llcm.backbones.logits import with_two_classes
from bayes_llcm.errors import InputError

_LABELS = (dist.Categorical, dist.OneHotCategorical, dist.Bernoulli)
PER_ITEM = (
    "A member must be one fixed function of an item, so no latent site may belong to the items or take its "
    "shape from the batch. Sum such a site out, or put its mean into the logits."
)


class _Stop(Exception):
    pass


class Replay(Messenger):
    """Gives each latent site its value in `draw`. A plate that subsamples takes its rows in order, from `first_row`."""

    def __init__(self, site: str, draw: Mapping[str, torch.Tensor], first_row: int = 0) -> None:
        super().__init__()
        self._site, self._draw, self._first_row = site, draw, first_row
        self.logits: torch.Tensor | None = None
        self.shapes: dict[str, torch.Size] = {}  # Of each latent site.
        self.sampled: dict[str, dict[str, Any]] = {}  # The latent sites that `draw` had no value for.
        self.priors: dict[str, Any] = {}  # The distribution of each latent site.
        self.names: list[str] = []
        self.window: int | None = None  # The number of rows that a plate took.

    def run(self, program: Callable[..., Any], batch: Any) -> "Replay":
        with poutine.block(), suppress(_Stop), self:
            program(batch)
        return self

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        name, fn = site["name"], site["fn"]
        if site_is_subsample(site):
            if site["value"] is None and fn.subsample_size is not None:
                site["value"] = (self._first_row + torch.arange(fn.subsample_size, device=fn.device)) % fn.size
                self.window = self.window if fn.subsample_size == fn.size else fn.subsample_size
            return
        self.names.append(name)
        if name == self._site and (logits := _logits_of(site)) is not None:
            self.logits = logits
            raise _Stop
        if site["is_observed"]:
            return
        plates = (frame for frame in site["cond_indep_stack"] if frame.vectorized)
        if any(frame.full_size not in (None, frame.size) for frame in plates) and not isinstance(
            _unwrapped(fn), _LABELS
        ):
            raise InputError(f"The latent site {name!r} is in a plate that subsamples. {PER_ITEM}")
        self.priors[name] = fn
        self.shapes[name] = shape = fn.batch_shape + fn.event_shape
        if name in self._draw and _without_ones(self._draw[name].shape) == _without_ones(shape):
            site["value"], site["is_observed"] = self._draw[name].reshape(shape), True
        else:
            self.sampled[name] = site

    def _pyro_post_sample(self, site: dict[str, Any]) -> None:
        if site["name"] == self._site and not site_is_subsample(site):
            self.logits = site["value"]


def _unwrapped(fn: Any) -> Any:
    """The distribution under `to_event` and `mask`, which change no logit."""
    while isinstance(fn, torch.distributions.Independent | dist.MaskedDistribution):
        fn = fn.base_dist
    return fn


def _logits_of(site: dict[str, Any]) -> torch.Tensor | None:
    fn = _unwrapped(site["fn"])
    if isinstance(fn, dist.Bernoulli):
        return torch.stack([torch.zeros_like(fn.logits), fn.logits], dim=-1)
    if isinstance(fn, _LABELS):
        return fn.logits
    return site["value"] if site["is_observed"] else None


def _without_ones(shape: Sequence[int]) -> list[int]:
    """Pyro's `Predictive` pads its samples with axes of length 1."""
    return [length for length in shape if length != 1]


def member_logits(
    model: Callable[..., Any], site: str, draw: Mapping[str, torch.Tensor], batch: Any, items: int
) -> tuple[torch.Tensor, Replay]:
    """(items, classes), and the run that gave them."""

    def rows_from(first_row: int) -> tuple[torch.Tensor, Replay]:
        run = Replay(site, draw, first_row).run(model, batch)
        if run.logits is None:
            raise InputError(
                f"The model has no site {site!r}, only {', '.join(map(repr, run.names[:12])) or 'none'}. Add "
                f'pyro.deterministic("{site}", logits) to it, or name the site of its labels in site=.'
            )
        shape = tuple(run.logits.shape)
        if shape == (items, 1):
            return with_two_classes(run.logits), run
        for rows in filter(None, (items, run.window)):
            if shape and shape[-1] > 1 and _without_ones(shape[:-1]) == _without_ones((rows,)):
                return run.logits.reshape(rows, -1), run
        raise InputError(
            f"The site {site!r} has shape {shape} for {items} items, but must be (items, classes). "
            "For one logit an item, give it the shape (items, 1), or name the model's Bernoulli site in site=."
        )

    logits, run = rows_from(0)
    if run.window is not None and len(logits) == run.window:  # The model sees only so many items at a time.
        later = (rows_from(step * run.window)[0] for step in range(1, math.ceil(items / run.window)))
        logits = torch.cat([logits, *later])[:items]
    return logits, run
