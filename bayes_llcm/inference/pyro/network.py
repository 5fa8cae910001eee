"""A whole network's Pyro model and mean-field guide. Nothing enters the parameter store."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch import nn
from torch.func import functional_call

from bayes_llcm.inference.sgd.network_training import Classifier
from bayes_llcm.inference.sgd.schedule import Schedule
from bayes_llcm.inference.weighting import Loss

_FIRST_WIDTH = 0.05  # Of the guide, as a share of the trained weights' size.
_SCALE_RATE = 0.01


class MeanField(Classifier):
    """The network's own weights are the guide's means."""

    def __init__(self, network: Classifier, prior_scale: float | None, items: int) -> None:
        super().__init__(network.backbone, network.heads, network.frozen_norms)
        self._items = items
        self._means = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        sizes = [max(float(mean.detach().square().mean().sqrt()), 1e-3) for mean in self._means.values()]
        self.prior_scales = [prior_scale or size for size in sizes]
        self.log_scales = nn.ParameterList(
            torch.full_like(mean, math.log(_FIRST_WIDTH * min(size, prior)))
            for mean, size, prior in zip(self._means.values(), sizes, self.prior_scales, strict=True)
        )

    def extra_repr(self) -> str:
        """Part of a checkpoint's identity."""
        return f"prior scales {self.prior_scales}"

    def model(self, loss: Loss, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        weights = {
            name: pyro.sample(name, dist.Normal(torch.zeros_like(mean), scale).to_event())
            for (name, mean), scale in zip(self._means.items(), self.prior_scales, strict=True)
        }
        # The batch's mean cross-entropy, times all items, is the data's log-likelihood.
        pyro.factor("labels", -self._items * loss(functional_call(self, weights, inputs), targets))

    def guide(self, *batch: Any) -> None:
        for (name, mean), log_scale in zip(self._means.items(), self.log_scales, strict=True):
            pyro.sample(name, dist.Normal(mean, log_scale.exp()).to_event())

    def loss(self, loss: Loss, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with pyro.validation_enabled(False):
            negative_elbo = TraceMeanField_ELBO().differentiable_loss(self.model, self.guide, loss, inputs, targets)
        return negative_elbo / self._items

    def parameter_groups(self, schedule: Schedule) -> list[dict[str, Any]]:
        return [*super().parameter_groups(schedule), {"params": list(self.log_scales), "lr": _SCALE_RATE}]

    @torch.no_grad()
    def draw(self, members: int) -> dict[str, torch.Tensor]:
        """On the CPU, so that the device plays no part."""
        return {
            name: mean.cpu() + log_scale.exp().cpu() * torch.randn(members, *mean.shape)
            for (name, mean), log_scale in zip(self._means.items(), self.log_scales, strict=True)
        }
