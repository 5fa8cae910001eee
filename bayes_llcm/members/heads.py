"""Linear heads, all in one matrix product. Every last-layer method ends as these."""

import math
from typing import Literal

import torch
from torch import nn

from bayes_llcm._common.matmul import linear
from bayes_llcm.errors import InputError

Init = Literal["independent", "identical", "ones"]
INITS = ("independent", "identical", "ones")


class Heads(nn.Module):
    """Logits z = weight · (features − centre) + bias, or z / (τ‖z‖) where `logit_norm` is τ.

    `weight` is (members, classes, features) and `bias` is (members, classes). The centre stays out of the
    bias so that features far from zero lose no precision.
    """

    centre: torch.Tensor | None

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor,
        centre: torch.Tensor | None = None,
        logit_norm: float | None = None,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().float().contiguous())
        self.bias = nn.Parameter(bias.detach().float().contiguous())
        self.register_buffer("centre", centre)
        self.logit_norm = logit_norm

    @classmethod
    def untrained(cls, members: int, features: int, classes: int, init: Init, logit_norm: float | None) -> "Heads":
        """Each head starts as an `nn.Linear` does."""
        bound = 1 / math.sqrt(features)
        drawn = torch.empty(members if init == "independent" else 1, classes, features + 1)
        drawn = drawn.fill_(1) if init == "ones" else drawn.uniform_(-bound, bound)
        drawn = drawn.expand(members, -1, -1)
        return cls(drawn[..., :-1].clone(), drawn[..., -1].clone(), logit_norm=logit_norm)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """From (items, features) to (members, items, classes)."""
        members, classes, width = self.weight.shape
        if features.shape[1] != width:
            raise InputError(
                f"These items have {features.shape[1]} features, and those that were fitted had {width}. "
                "Make both in the same way."
            )
        features = features.to(self.weight.dtype)
        if self.centre is not None:
            features = features - self.centre
        # Items last in memory: a softmax over a few classes is several times faster that way.
        logits = linear(self.weight.view(-1, width), features).add_(self.bias.view(-1, 1))
        logits = logits.view(members, classes, -1)
        if self.logit_norm is not None:
            logits = logits * (logits.square().sum(1, keepdim=True) + 1e-14).rsqrt() / self.logit_norm
        return logits.transpose(1, 2)

    @property
    def intercept(self) -> torch.Tensor:
        """The bias for features that are not centred."""
        return self.bias if self.centre is None else self.bias - self.weight @ self.centre

    def masked(self, masks: torch.Tensor) -> "Heads":
        """From one head, a member for each row of `masks`, which multiplies the centred features."""
        return Heads(self.weight * masks[:, None, :], self.bias.repeat(len(masks), 1), self.centre, self.logit_norm)
