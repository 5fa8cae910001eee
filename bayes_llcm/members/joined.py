"""The members of several networks, as in an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.members.base import Members
from bayes_llcm.members.modules import Joined


@dataclass(frozen=True, eq=False)
class JoinedMembers(Members, kind="joined"):
    """The members of several networks, one network after another."""

    parts: Sequence[Members]

    @property
    def backbones(self) -> list[Backbone]:
        return [part.backbone for part in self.parts]

    @property
    def from_users_code(self) -> bool:
        return self.parts[0].from_users_code

    def module(self, device: torch.device) -> nn.Module:
        return Joined(part.module(device) for part in self.parts)
