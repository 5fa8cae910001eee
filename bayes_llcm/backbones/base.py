"""`Backbone`: the one interface through which every method sees a network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.nn.parameter import is_lazy

from bayes_llcm._runtime import digest
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError, first_line

Preprocess = Callable[[Image.Image], torch.Tensor]


@dataclass(frozen=True)
class Origin:
    """How a backbone came to be. The defaults describe a module of the user's own."""

    loaded_as: str | None = None  # The name with which `load_backbone` builds it again.
    pretrained: bool | None = None  # None where we cannot know.
    fast: bool = False
    trained: bool = False  # By one of our methods, so that its weights must be saved with the model.

    def after_training(self) -> "Origin":
        return replace(self, trained=True, pretrained=self.pretrained or None)


class Backbone(nn.Module):
    """A module that maps a batch to features, with the preprocessing that its images need.

    Files and PIL images go through `preprocess`, by default to RGB in [0, 1]. Tensors and arrays are taken
    as preprocessed. With `cache`, features are kept on disk. The cache sees the module's layers and weights
    but not its code, so change `name` when you change its `forward`.
    """

    def __init__(
        self, module: nn.Module, preprocess: Preprocess | None = None, *, name: str = "", cache: bool = False
    ) -> None:
        super().__init__()
        self.module = module
        # In a tuple, so that a transform that is an nn.Module is not registered as a layer.
        self._preprocess = (Preprocessing() if preprocess is None else preprocess,)
        self.name = name or type(module).__name__
        self.cache = cache
        self.origin = Origin()

    @property
    def preprocess(self) -> Preprocess:
        return self._preprocess[0]

    @preprocess.setter
    def preprocess(self, preprocess: Preprocess) -> None:
        self._preprocess = (preprocess,)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """(items, features), in float32."""
        if inputs.ndim == 5 and self.origin.loaded_as is not None:  # Several views of each item.
            return self.forward(inputs.flatten(0, 1)).reshape(len(inputs), -1)
        if inputs.is_floating_point():
            floats = (weight.dtype for weight in self.module.parameters() if weight.is_floating_point())
            inputs = inputs.to(next(floats, torch.float32))
        elif self.origin.pretrained is not None:
            raise InputError(
                f"{self.name} got {inputs.dtype} pixels. Pass image files or PIL images, which it "
                "preprocesses, or floats that you have preprocessed."
            )
        try:
            output = self._run(inputs)
        except (RuntimeError, AssertionError, ValueError) as error:
            if isinstance(error, InputError) or "memory" in str(error):
                raise
            raise InputError(
                f"The backbone {self.name} cannot take a batch of shape {tuple(inputs.shape)} and type "
                f"{inputs.dtype} ({first_line(error)}). Pass what it was built for."
            ) from error
        if not isinstance(output, torch.Tensor) or output.ndim < 2 or len(output) != len(inputs):
            got = f"shape {tuple(output.shape)}" if isinstance(output, torch.Tensor) else type(output).__name__
            raise InputError(
                f"The backbone {self.name} must return a tensor with a row for each of the {len(inputs)} "
                f"items, but returned {got}. Wrap it in a module that does, or use load_backbone."
            )
        return output.flatten(1).float()

    def _run(self, inputs: torch.Tensor) -> Any:
        return self.module(inputs)


def as_backbone(module: nn.Module | None) -> Backbone:
    """With None, the inputs are the features."""
    if isinstance(module, Backbone):
        return module
    if module is None:
        return Backbone(nn.Identity(), name="none")
    if not isinstance(module, nn.Module):
        fix = f" Use load_backbone({module!r})." if isinstance(module, str) else ""
        raise InputError(f"backbone must be an nn.Module or None, not {type(module).__name__}.{fix}")
    return Backbone(module)


def weights_digest(backbone: Backbone) -> str:
    """Of the values alone, since libraries rename their layers between versions."""
    tensors = filter(torch.is_tensor, backbone.module.state_dict().values())
    dense = (each for each in tensors if each.layout == torch.strided and not each.is_meta and not is_lazy(each))
    return digest(*sorted(digest(each) for each in dense if each.is_floating_point()))
