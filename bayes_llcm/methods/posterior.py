"""Linear heads that are draws from a posterior, with the model that it belongs to."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.inference.pyro.specification import LastLayerModel
from bayes_llcm.members.base import LastLayerMembers
from bayes_llcm.members.heads import Heads

if TYPE_CHECKING:
    from bayes_llcm.inference.pyro.guides import PyroGuide


@dataclass(frozen=True, eq=False)
class PosteriorMembers(LastLayerMembers, kind="posterior"):
    """Draws from the posterior of `model`. It is None if they were saved without it."""

    model: LastLayerModel | None
    latents: dict[str, torch.Tensor]  # The prior's own sites, for every draw.
    guide: "PyroGuide | None" = field(default=None, kw_only=True)  # It is not saved.

    @property
    def draws(self) -> Heads:
        return self.heads

    def state(self) -> dict[str, Any]:
        state = super().state() | {"model": self.model and self.model.record()}
        return {name: value for name, value in state.items() if name != "guide"}

    @classmethod
    def from_state(cls, backbone: Backbone, state: dict[str, Any]) -> Self:
        model = LastLayerModel.from_record(state["model"], state["heads"]) if state["model"] else None
        values: dict[str, Any] = state | {"backbone": backbone, "model": model}
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name != "guide"})
