"""Linear heads, all in one matrix product. Every last-layer method ends as these."""

import torch
from torch import nn

from bayes_llcm.errors import InputError
from bayes_llcm.nn import CommitteeHead, Init, normalised


class Heads(CommitteeHead):
    """A committee as a fit keeps it: logits z = weight · (features − centre) + bias, normalised under `logit_norm`.

    The centre stays out of the bias so that features far from zero lose no precision.
    """

    centre: torch.Tensor | None

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor,
        centre: torch.Tensor | None = None,
        logit_norm: float | None = None,
    ) -> None:
        nn.Module.__init__(self)  # The weights are given, so none is drawn.
        self.weight = nn.Parameter(weight.detach().float().contiguous())
        self.bias = nn.Parameter(bias.detach().float().contiguous())
        self.register_buffer("centre", centre)
        self.logit_norm = logit_norm

    @classmethod
    def untrained(cls, members: int, features: int, classes: int, init: Init, logit_norm: float | None) -> "Heads":
        start = CommitteeHead(features, classes, members, init=init)
        return cls(start.weight, start.bias, logit_norm=logit_norm)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """From (items, features) to (members, items, classes)."""
        if features.shape[1] != (width := self.weight.shape[2]):
            raise InputError(
                f"These items have {features.shape[1]} features, and those that were fitted had {width}. "
                "Make both in the same way."
            )
        centred = features if self.centre is None else features.to(self.centre.dtype) - self.centre
        return normalised(super().forward(centred.to(self.weight.dtype)), self.logit_norm)

    @property
    def intercept(self) -> torch.Tensor:
        """The bias for features that are not centred."""
        return self.bias if self.centre is None else self.bias - self.weight.to(self.centre.dtype) @ self.centre

    def masked(self, masks: torch.Tensor) -> "Heads":
        """From one head, a member for each row of `masks`, which multiplies the centred features."""
        return Heads(self.weight * masks[:, None, :], self.bias.repeat(len(masks), 1), self.centre, self.logit_norm)
