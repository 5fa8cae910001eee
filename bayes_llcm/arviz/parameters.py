"""What each kind of members can tell ArviZ about its parameters."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from bayes_llcm._common.runtime import seeded
from bayes_llcm.inference.pyro.specification import LastLayerModel, NotSaved
from bayes_llcm.members.base import LastLayerMembers, Members
from bayes_llcm.members.heads import Heads
from bayes_llcm.methods.bnn import ChainMembers, PosteriorMembers
from bayes_llcm.methods.full_bnn import DrawnNetworks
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


@dataclass(frozen=True)
class Prior:
    heads: Heads
    latents: dict[str, torch.Tensor]


def draw_prior(members: Members, seed: int) -> Prior | None:
    """As many draws as a chain has, where the members know their prior."""
    if not isinstance(members, PosteriorMembers) or members.model is None or isinstance(members.model.prior, NotSaved):
        return None
    from bayes_llcm.inference.pyro.model import prior_draws  # Importing Pyro changes global settings.

    with seeded(seed):
        latents = prior_draws(members.model, len(members.draws.bias) // _chains(members))
    return Prior(members.model.heads(latents.pop("weights")), latents)


def every_draw(members: Members, prior: Prior | None) -> Members:
    """The posterior's draws, unthinned, and then the prior's, so that one pass over the items serves both."""
    if isinstance(members, PyroMembers):
        return replace(members, count=None)
    if not isinstance(members, PosteriorMembers):
        return members
    parts = [members.draws] if prior is None else [members.draws, prior.heads]
    weight, bias = torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
    return LastLayerMembers(members.backbone, Heads(weight, bias, members.heads.centre, members.heads.logit_norm))


def parameters_of(members: Members, prior: Prior | None) -> Parameters:
    if isinstance(members, PosteriorMembers):
        return _of_posterior(members, prior)
    if isinstance(members, LastLayerMembers):
        return Parameters(_of_heads(members.heads))
    if isinstance(members, PyroMembers):
        kept = members.posterior
        return Parameters(_of_sites(kept.values()), kept.chains, kept.sample_stats)
    if not isinstance(members, DrawnNetworks):
        return Parameters({})
    variables = _of_heads(Heads(members.draws["heads.weight"][:, 0], members.draws["heads.bias"][:, 0]))
    for path, values in members.draws.items():
        if (name := path.removeprefix("backbone.module.")) != path:
            variables[f"backbone.{name}"] = _numbered_axes(name, values), values
    return Parameters(variables)


def _of_posterior(members: PosteriorMembers, prior: Prior | None) -> Parameters:
    model, constants = members.model, Variables()

    def variables(heads: Heads, latents: dict[str, torch.Tensor]) -> Variables:
        scales = _scales(model, latents["prior_scale"]) if model is not None and model.prior == "hierarchical" else {}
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
        {} if prior is None else variables(prior.heads, prior.latents),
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
