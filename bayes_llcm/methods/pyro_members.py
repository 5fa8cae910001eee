"""Members from a Pyro model of the user's: a member is the model, given one kept draw of its latent sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from bayes_llcm._common.labels import Label
from bayes_llcm._common.runtime import standard_torch
from bayes_llcm.backbones.base import as_backbone
from bayes_llcm.errors import InputError, check_count, check_seed
from bayes_llcm.members.base import Members, Runner

if TYPE_CHECKING:  # Importing Pyro changes global settings, so it waits until it is needed.
    from bayes_llcm.members.pyro_draws import KeptDraws


@dataclass(frozen=True, eq=False)
class PyroMembers(Members):
    from_users_code = True
    posterior: "KeptDraws"
    count: int | None  # So many draws predict, evenly spaced. None for all of them.
    # Our own Pyro model knows these two from its fit.
    classes: tuple[Label, ...] | None = None
    columns: tuple[str, ...] | None = None

    def runner(self, device: torch.device) -> Runner:
        """The model runs where its draws are, since a function cannot be moved."""
        return lambda batch: self.posterior.logits(batch, self.count).to(device)


@standard_torch()
def pyro_members(
    model: Callable[..., Any],
    guide: Callable[..., Any] | None = None,
    samples: Any = None,
    site: str = "logits",
    members: int = 100,
    *,
    seed: int = 0,
) -> PyroMembers:
    """Members whose logits are the site `site` of `model(batch)`, under draws that are made once.

    Args:
        model: A Pyro model. It is called with a batch alone: a tensor, or a dict of tensors.
        guide: A fitted guide, to draw from.
        samples: In place of a guide, a finished `MCMC`, or a dict of draws, by chain or not.
        site: A `pyro.deterministic` site over (items, classes), or the Categorical or Bernoulli site of the label.
        members: The number of draws from the guide, or the most samples that predict.
        seed: Fixes the guide's draws.

    Returns:
        Members that keep their draws, and the values that Pyro's parameters have now.
    """
    from bayes_llcm.inference.pyro.model import PyroModel
    from bayes_llcm.members.pyro_draws import FromGuide, FromSamples

    check_count("members", members)
    check_seed(seed)
    if not callable(model) or isinstance(model, type):
        raise InputError(f"model must be a Pyro model that can be called as model(batch), not {model!r:.80}.")
    if not isinstance(site, str):
        raise InputError(f'site must be the name of a site, such as "logits", not {site!r:.80}.')
    if (guide is None) == (samples is None):
        raise InputError("Pass either guide=, a fitted guide, or samples=, the draws of MCMC.")
    if isinstance(guide, Mapping) or hasattr(guide, "get_samples"):
        raise InputError("The second argument is the guide. Pass draws as samples=.")
    posterior = FromSamples(model, site, samples) if guide is None else FromGuide(model, site, guide, members, seed)
    if isinstance(model, PyroModel):  # It runs its backbone itself, but images must first be preprocessed for it.
        return PyroMembers(model.backbone, posterior, members, model.classes, model.columns)
    return PyroMembers(as_backbone(None), posterior, members)
