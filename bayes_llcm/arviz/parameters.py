"""What each kind of members can tell ArviZ about its parameters."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch.distributions import Normal

from bayes_llcm._common.runtime import seeded
from bayes_llcm.errors import InputError
from bayes_llcm.inference.pyro.specification import LastLayerModel, NotSaved
from bayes_llcm.members.base import LastLayerMembers, Members
from bayes_llcm.members.heads import Heads
from bayes_llcm.methods.bnn import ChainMembers
from bayes_llcm.methods.full_bnn import DrawnNetworks
from bayes_llcm.methods.posterior import PosteriorMembers
from bayes_llcm.methods.pyro_members import PyroMembers

Variables = dict[str, tuple[tuple[str, ...], torch.Tensor]]  # The names of each one's own axes, and its values.


@dataclass(frozen=True)
class Parameters:
    """The values of `posterior` and `prior` have the draws on their first axis, one chain after another."""

    posterior: Variables
    chains: int = 1
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    prior: Variables = field(default_factory=dict)
    constants: Variables = field(default_factory=dict)
    log_prior: Variables = field(default_factory=dict)


@dataclass(frozen=True)
class Prior:
    sites: dict[str, torch.Tensor]  # Its draws: as many as a chain of the posterior has.
    log_density: dict[str, torch.Tensor]  # Of each of the posterior's draws, for each site.

    def __len__(self) -> int:
        return len(next(iter(self.sites.values())))


def draw_prior(members: Members, seed: int) -> Prior | None:
    """None where the members do not know their prior."""
    if isinstance(members, PyroMembers):
        found = members.posterior.prior(seed)
        return None if found is None else Prior(*found)
    with seeded(seed):
        if isinstance(members, DrawnNetworks) and members.prior_scales:
            scaled = list(zip(members.draws.items(), members.prior_scales.values(), strict=True))
            return Prior(
                {name: scale * torch.randn_like(each) for (name, each), scale in scaled},
                {name: Normal(0.0, scale).log_prob(each).flatten(1).sum(1) for (name, each), scale in scaled},
            )
        if (
            not isinstance(members, PosteriorMembers)
            or members.model is None
            or isinstance(members.model.prior, NotSaved)
        ):
            return None
        from bayes_llcm.inference.pyro.model import log_prior, prior_draws  # Importing Pyro changes global settings.

        model, draws = members.model, members.draws
        sites = prior_draws(model, len(draws.bias) // _chains(members))
        return Prior(sites, log_prior(model, members.latents | {"weights": model.weights(draws)}))


def every_draw(members: Members, prior: Prior | None) -> Members:
    """The posterior's draws, unthinned, and then the prior's, so that one pass over the items serves both."""
    if isinstance(members, PyroMembers):
        kept = members.posterior
        return replace(members, count=None, posterior=kept if prior is None else kept.followed_by(prior.sites))
    if isinstance(members, DrawnNetworks) and prior is not None:
        return replace(
            members, draws={name: torch.cat([each, prior.sites[name]]) for name, each in members.draws.items()}
        )
    if not isinstance(members, PosteriorMembers):
        return members
    parts = [members.draws]
    if prior is not None and members.model is not None:
        parts.append(members.model.heads(prior.sites["weights"]))
    weight, bias = torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
    return LastLayerMembers(members.backbone, Heads(weight, bias, members.heads.centre, members.heads.logit_norm))


def parameters_of(members: Members, prior: Prior | None) -> Parameters:
    if isinstance(members, PosteriorMembers):
        found = _of_posterior(members, prior)
    elif isinstance(members, PyroMembers):
        kept = members.posterior
        found = Parameters(
            _of_sites(kept.values()), kept.chains, kept.sample_stats, _of_sites(prior.sites) if prior else {}
        )
    elif isinstance(members, DrawnNetworks):
        found = Parameters(_of_network(members.draws), prior=_of_network(prior.sites) if prior else {})
    else:
        return Parameters(_of_heads(members.heads) if isinstance(members, LastLayerMembers) else {})
    return replace(found, log_prior=_of_sites(prior.log_density) if prior else {})


def centred_over_classes(parameters: Parameters, members: Members) -> Parameters:
    """Takes from `weight` and `bias` their mean over the classes, on which no prediction depends."""
    if not isinstance(members, LastLayerMembers) or members.heads.logit_norm is not None:
        raise InputError("centred is for linear heads on shared features, without logit_norm. Leave it out.")

    def centred(variables: Variables) -> Variables:
        heads = (each for each in variables.items() if each[0] in ("weight", "bias"))
        return variables | {name: (axes, values - values.mean(-1, keepdim=True)) for name, (axes, values) in heads}

    return replace(parameters, posterior=centred(parameters.posterior), prior=centred(parameters.prior))


def _of_network(draws: dict[str, torch.Tensor]) -> Variables:
    variables = _of_heads(Heads(draws["heads.weight"][:, 0], draws["heads.bias"][:, 0]))
    for path, values in draws.items():
        if (name := path.removeprefix("backbone.module.")) != path:
            variables[f"backbone.{name}"] = _numbered_axes(name, values), values
    return variables


def _of_posterior(members: PosteriorMembers, prior: Prior | None) -> Parameters:
    model, constants = members.model, Variables()

    def variables(heads: Heads, latents: dict[str, torch.Tensor]) -> Variables:
        scales = _scales(model, latents["prior_scale"]) if model is not None and model.prior == "hierarchical" else {}
        latents = {name: values for name, values in latents.items() if name != "weights"}
        return _of_heads(heads) | _of_sites(latents, ("feature", "feature_name")) | scales

    if model is not None:
        constants["feature_centre"] = ("feature",), model.scaling.centre
        constants["feature_length"] = ("feature",) * model.scaling.length.ndim, model.scaling.length
        if model.prior == "normal":
            constants |= _scales(model, torch.tensor(model.prior_scale, dtype=torch.float32))
    return Parameters(
        variables(members.draws, members.latents),
        _chains(members),
        members.sample_stats if isinstance(members, ChainMembers) else {},
        {} if prior is None or model is None else variables(model.heads(prior.sites["weights"]), prior.sites),
        constants,
    )


def _scales(model: LastLayerModel, prior_scale: torch.Tensor) -> Variables:
    """The prior's standard deviation in the model's units, and in those of `weight` and of `bias`."""
    # `bias` is for features that are not centred, so it takes in each weight times the centre.
    length = model.scaling.length
    offset = float((model.scaling.centre / length).norm())
    return {
        "prior_scale": ((), prior_scale),
        "weight_scale": (("feature",) * length.ndim, torch.tensordot(prior_scale, 1 / length, dims=0)),
        "bias_scale": ((), prior_scale * (1 + offset**2) ** 0.5),
    }


def _chains(members: PosteriorMembers) -> int:
    return len(members.sample_stats["lp"]) if isinstance(members, ChainMembers) else 1


def _of_heads(heads: Heads) -> Variables:
    return {"weight": (("feature", "class"), heads.weight.transpose(1, 2)), "bias": (("class",), heads.intercept)}


def _of_sites(sites: dict[str, torch.Tensor], other_axes: tuple[str, ...] = ()) -> Variables:
    """NetCDF takes no slash in a name. A name that an axis or another variable has already gains an underscore."""
    taken, variables = {"chain", "draw", "class", *other_axes}, Variables()
    for site, values in sites.items():
        name = site.replace("/", ".")
        while taken & {name, *_numbered_axes(name, values)}:
            name += "_"
        variables[name] = _numbered_axes(name, values), values
        taken |= {name, *variables[name][0]}
    return variables


def _numbered_axes(name: str, values: torch.Tensor) -> tuple[str, ...]:
    return tuple(f"{name}_dim_{axis}" for axis in range(values.ndim - 1))
