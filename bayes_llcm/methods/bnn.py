"""A Bayesian last layer, in Pyro."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
import torch

from bayes_llcm._matmul import linear
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import InputError, check_choice, check_count, warn
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.heads import Heads
from bayes_llcm.inference.members import LastLayerMembers, Members
from bayes_llcm.inference.mode import Mode
from bayes_llcm.methods.single_head import PriorMethod

INFERENCES = ("svi", "nuts")


@dataclass(frozen=True, eq=False)
class ChainMembers(LastLayerMembers, kind="chains"):
    """`heads` thins `every_draw`, which holds one chain after another."""

    every_draw: Heads
    sample_stats: dict[str, np.ndarray]  # Each is (chains, draws).
    log_likelihood: torch.Tensor  # Of the training items, for the first few draws.

    def state(self) -> dict[str, Any]:
        return super().state() | {"log_likelihood": self.log_likelihood.tolist()}

    @classmethod
    def from_state(cls, backbone: Backbone, state: dict[str, Any]) -> Self:
        stats = {name: np.array(values) for name, values in state["sample_stats"].items()}
        totals = torch.tensor(state["log_likelihood"], dtype=torch.float64)
        return super().from_state(backbone, state | {"sample_stats": stats, "log_likelihood": totals})


@dataclass(eq=False)
class LastLayerBNN(PriorMethod):
    """weights ~ Normal(0, prior_scale²); label ~ Categorical(softmax(weights · scaled features)).

    Members are posterior draws. "svi" takes `steps` steps on a Gaussian guide. "nuts" runs `chains`
    chains of `warmup` and `draws` iterations: `to_arviz` gets every draw, and prediction thins them.
    """

    _: KW_ONLY
    inference: Literal["svi", "nuts"] = "svi"
    steps: int = 1000
    chains: int = 4
    warmup: int = 100
    draws: int = 250

    def _check(self) -> None:
        super()._check()
        check_choice("inference", self.inference, INFERENCES)
        for name in ("steps", "chains", "warmup", "draws"):
            check_count(name, getattr(self, name))
        if self.inference == "nuts" and self.members > self.chains * self.draws:
            raise InputError(
                f"{self.members} members cannot come from {self.chains} chains of {self.draws} draws. "
                "Raise draws or lower members."
            )

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        from bayes_llcm.inference import pyro_inference  # Importing Pyro changes global settings.

        mode = self._mode(backbone, examples, device).aligned()
        if self.inference == "nuts":
            return self._chains(backbone, mode)
        weights = pyro_inference.by_svi(mode, self.members, self.steps, self.progress)
        return LastLayerMembers(backbone, mode.basis.heads(weights, mode.regression.prior_scale))

    def _chains(self, backbone: Backbone, mode: Mode) -> ChainMembers:
        from bayes_llcm.inference import pyro_inference

        weights, stats = pyro_inference.by_nuts(mode, self.chains, self.warmup, self.draws, self.progress)
        if diverged := int(stats["diverging"].sum()):
            warn(f"{diverged} NUTS draws diverged, so the posterior may be biased. Raise warmup.")
        every_draw = mode.basis.heads(weights, mode.regression.prior_scale)
        kept = torch.arange(self.members) * len(weights) // self.members
        heads = Heads(every_draw.weight[kept], every_draw.bias[kept], every_draw.centre)
        first = weights[:8]
        log_probs = linear(first, mode.regression.items.features).log_softmax(1)
        of_truth = log_probs.gather(1, mode.regression.items.targets.expand(len(first), 1, -1))
        return ChainMembers(backbone, heads, every_draw, stats, of_truth.sum((1, 2), dtype=torch.float64))
