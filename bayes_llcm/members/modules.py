"""Members as `nn.Module`s, from a batch to logits over (members, items, classes). Each may alter its input."""

from collections.abc import Iterable, Mapping
from typing import Self

import torch
from torch import nn

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.logits import logits_of
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.tensors import ModelInputs, cloned, without_labels
from bayes_llcm.members.heads import Heads


class Network(nn.Module):
    """A backbone under heads. Without heads it is one member, and the backbone's output is its logits."""

    def __init__(self, backbone: Backbone, heads: Heads | None) -> None:
        super().__init__()
        self.backbone, self.heads = backbone, heads

    def forward(self, inputs: ModelInputs) -> torch.Tensor:
        return logits_of(self.backbone, inputs)[None] if self.heads is None else self.heads(self.backbone(inputs))


class Joined(nn.Module):
    """The members of several modules, one after another."""

    def __init__(self, parts: Iterable[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, inputs: ModelInputs) -> torch.Tensor:
        logits = [part(cloned(inputs)).clone() for part in self.parts]  # Parts may share an output buffer.
        for number, each in enumerate(logits):
            if each.shape[2] != logits[0].shape[2]:
                raise InputError(
                    f"Module {number} gives {each.shape[2]} logits an item, and module 0 gives {logits[0].shape[2]}. "
                    "All need the same classes, in the same order."
                )
        return torch.cat(logits)


class MemberLogits(nn.Module):
    """What `as_module` returns. It leaves its input as it is, and stays in evaluation mode."""

    def __init__(self, members: nn.Module) -> None:
        super().__init__()
        self.members = members
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """A member is a fixed function, also inside a model that is being trained."""
        return super().train(False)

    def forward(self, inputs: ModelInputs) -> torch.Tensor:
        inputs = without_labels(inputs) if isinstance(inputs, Mapping) else inputs
        parts = list(inputs.values()) if isinstance(inputs, dict) else [inputs]
        for part in parts:
            if not isinstance(part, torch.Tensor):
                raise InputError(
                    f"The module takes a tensor or a dict of tensors, not {type(part).__name__}. "
                    "For arrays and images, call the predictive itself."
                )
        if not parts or any(part.ndim == 0 for part in parts):
            raise InputError("The module got no batch. Pass at least one tensor, with a row for each item.")
        return self.members(cloned(inputs)).contiguous()
