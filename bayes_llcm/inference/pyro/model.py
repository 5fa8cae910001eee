"""The last layer's Pyro model."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import nn
from torch.nn import functional as F

from bayes_llcm._common.labels import Label, as_labels, check_length, to_columns
from bayes_llcm._common.runtime import digest
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.features import extract_features
from bayes_llcm.errors import InputError
from bayes_llcm.inference.pyro.specification import LastLayerModel, is_code
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.source import Source
from bayes_llcm.members.pyro_isolation import empty_store, private_store, users_code

_RESERVED = {"weights", "logits", "label", "items", "white", "volume", "weight", "bias"}
_PRIOR_FIX = "prior= takes a distribution, or a function from the weights' shape to a distribution."


def weight_prior(model: LastLayerModel, shape: Sequence[int]) -> dist.Distribution:
    """One event of `shape`. The prior's own latent sites are sampled on the way."""
    if model.prior == "normal":
        return dist.Normal(torch.zeros((), dtype=torch.float32), model.prior_scale).expand(shape).to_event(2)
    if model.prior == "hierarchical":
        assert model.prior_scale is not None
        median = torch.tensor(math.log(model.prior_scale), dtype=torch.float32)
        scale = pyro.sample("prior_scale", dist.LogNormal(median, 1.0))
        prior = dist.Normal(0.0, scale[..., None, None])
    elif isinstance(model.prior, torch.distributions.Distribution):
        prior = model.prior
    else:
        prior = model.prior(torch.Size(shape))
    if not isinstance(prior, torch.distributions.Distribution):
        raise TypeError(f"it returned {type(prior).__name__}")
    axes = 2 - len(prior.event_shape)
    return dist.Independent(prior.expand(torch.broadcast_shapes(prior.batch_shape, shape[:axes])), axes)


def last_layer(
    model: LastLayerModel,
    features: torch.Tensor,
    targets: torch.Tensor | None,
    batch_size: int | None = None,
    record_logits: bool = False,
    counts: torch.Tensor | None = None,
) -> torch.Tensor:
    """weights ~ prior; label ~ Categorical(softmax(weights · features)). Returns the logits.

    `features` are centred and scaled already, and end in a constant 1 for the bias.
    An item's log-likelihood is multiplied by its class's weight, and by its entry of `counts`.
    """
    weights = pyro.sample("weights", weight_prior(model, (len(model.class_weights), features.shape[1])))
    if weights.ndim > 2:  # Several draws at once, with an axis of length 1 in the place of the items.
        weights = weights.squeeze(-3)
    # The plate scales a minibatch's likelihood up to all items.
    with pyro.plate("items", len(features), subsample_size=batch_size, dim=-1) as rows:
        if batch_size is not None and targets is not None:
            features, targets, counts = features[rows], targets[rows], None if counts is None else counts[rows]
        # Items last in memory: a softmax over a few classes is faster that way.
        # Only this product runs on the features' device, so that the user's priors and guides stay on the CPU.
        logits = (weights.to(features) @ features.T).to(weights.device).mT
        if model.logit_norm is not None:
            logits = F.normalize(logits, dim=-1, eps=1e-7) / model.logit_norm
        if record_logits:
            pyro.deterministic("logits", logits, event_dim=1)
        if targets is not None and model.weighted:
            counts = model.class_weights[targets] * (1 if counts is None else counts)
        with nullcontext() if counts is None else poutine.scale(scale=counts):
            pyro.sample("label", dist.Categorical(logits=logits), obs=targets)
    return logits


def prior_sites(model: LastLayerModel) -> dict[str, dict[str, Any]]:
    """One draw from the prior, as Pyro's record of each latent site. The weights come last."""
    store = empty_store() if is_code(model.prior) else None
    explained = users_code(f"The prior, for weights of shape {tuple(model.shape)},", _PRIOR_FIX)
    with explained, poutine.block(), private_store(store), torch.no_grad():
        trace = prune_subsample_sites(poutine.trace(weight_prior).get_trace(model, model.shape))
        prior = trace.nodes["_RETURN"]["value"]
        weights = {"fn": prior, "value": prior.sample(), "cond_indep_stack": ()}
    if weights["value"].shape != model.shape:
        raise InputError(
            f"The prior draws weights of shape {tuple(weights['value'].shape)}, but they must be (classes, "
            f"features + 1), which is {tuple(model.shape)}. The last column is the bias."
        )
    if trace.param_nodes:
        raise InputError(f"The prior has the parameter {trace.param_nodes[0]!r}. Give it a prior, with pyro.sample.")
    if taken := sorted(_RESERVED & trace.nodes.keys()):
        raise InputError(f"The prior has a site named {taken[0]!r}, and so has the model. Rename yours.")
    return dict(trace.iter_stochastic_nodes()) | {"weights": weights}


def prior_draws(model: LastLayerModel, draws: int) -> dict[str, torch.Tensor]:
    """For each latent site, (draws, ...)."""
    values = [{name: site["value"] for name, site in prior_sites(model).items()} for _ in range(draws)]
    return {name: torch.stack([each[name] for each in values]).float() for name in values[0]}


def log_prior(model: LastLayerModel, draws: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """For each latent site, the log density of each of its `draws`, given the sites before it."""

    def prior() -> None:
        pyro.sample("weights", weight_prior(model, model.shape))

    rows = (dict(zip(draws, each, strict=True)) for each in zip(*draws.values(), strict=True))
    with (
        poutine.block(),
        private_store(empty_store() if is_code(model.prior) else None),
        pyro.validation_enabled(False),
    ):
        runs = [poutine.trace(poutine.condition(prior, row)).get_trace().nodes for row in rows]
        return {
            name: torch.stack([run[name]["fn"].log_prob(run[name]["value"]).sum() for run in runs]) for name in draws
        }


class PyroModel:
    """`model(x, y=None)`, for the inputs and labels that `fit` takes. It returns the logits.

    Its sites are "weights" over (classes, features + 1), "logits" over (items, classes), "label", which
    is a position in `classes`, and those of the prior.
    """

    def __init__(
        self,
        model: LastLayerModel,
        backbone: Backbone,
        classes: tuple[Label, ...],
        columns: tuple[str, ...] | None,
        device: torch.device,
    ) -> None:
        self.backbone, self.classes, self.columns = backbone, classes, columns
        self._model, self._device = model, device
        self._last: tuple[str, torch.Tensor] | None = None  # The digest of some items, and their features.

    def __call__(self, x: Any, y: Any = None) -> torch.Tensor:
        features, targets, scaling = self._features(x), None, self._model.scaling
        if features.shape[1] != len(scaling.centre):
            raise InputError(
                f"x has {features.shape[1]} features, and the fit had {len(scaling.centre)}. Make both in the same way."
            )
        if y is not None:
            targets = torch.from_numpy(to_columns(as_labels(y), self.classes))
            check_length("y", len(targets), len(features))
        scaled = F.pad(scaling(features), (0, 1), value=1.0)
        return last_layer(self._model, scaled, targets, record_logits=True)

    def _features(self, x: Any) -> torch.Tensor:
        """Pyro calls a model many times on the same items, so the last features are kept."""
        source = Source(x)
        source.require_columns(self.columns)
        are_features = source.is_embedded or isinstance(self.backbone.module, nn.Identity)
        if are_features and (features := source.as_features()) is not None:
            return features
        if not source.repeatable:
            return extract_features(self.backbone, x, device=self._device)
        key = digest(
            *(fingerprints(batch.inputs).tobytes() for batch in source.batches(1024)), repr(source.patch_sizes)
        )
        if self._last is None or self._last[0] != key:
            self._last = key, extract_features(self.backbone, x, device=self._device)
        return self._last[1]
