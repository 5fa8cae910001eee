"""`Backbone`: the one interface through which every method sees a network."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import nn

from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.data.images import ImageFile, UnreadableImage, to_rgb
from bayes_llcm.data.patches import Patch, Photos
from bayes_llcm.data.source import Inputs, Picture
from bayes_llcm.errors import InputError, first_line

Preprocess = Callable[[Image.Image], torch.Tensor]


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
        self._pretrained: bool | None = None  # Known only for those that we load.
        self._fast = False
        self._loaded_as: str | None = None  # The name that builds it again.
        self._trained = False

    @property
    def preprocess(self) -> Preprocess:
        return self._preprocess[0]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """(items, features), in float32."""
        if inputs.ndim == 5 and self._loaded_as is not None:  # Several views of each item.
            return self.forward(inputs.flatten(0, 1)).reshape(len(inputs), -1)
        if inputs.is_floating_point():
            floats = (weight.dtype for weight in self.module.parameters() if weight.is_floating_point())
            inputs = inputs.to(next(floats, torch.float32))
        elif self._pretrained is not None:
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

    def _tensor(self, inputs: Inputs) -> torch.Tensor:
        tensor, faults = self._readable(inputs, Photos())
        if faults:
            raise faults[min(faults)]
        return tensor

    def _readable(self, inputs: Inputs, photos: Photos) -> tuple[torch.Tensor, dict[int, UnreadableImage]]:
        """The batch without its unreadable images, and their faults by row."""
        if isinstance(inputs, torch.Tensor):
            return inputs, {}
        tensors, faults = {}, {}
        # Photo by photo, so that a shuffled batch decodes each once.
        for row in sorted(range(len(inputs)), key=lambda row: str(getattr(inputs[row], "path", ""))):
            try:
                tensors[row] = self._preprocessed(inputs[row], photos)
            except UnreadableImage as fault:
                faults[row] = fault
        rows = sorted(tensors)
        return self._stack([tensors[row] for row in rows], [inputs[row] for row in rows]) if rows else torch.empty(
            0
        ), faults

    def _preprocessed(self, item: Picture, photos: Photos) -> torch.Tensor:
        if not isinstance(item, Patch):
            return self.preprocess(item.decode() if isinstance(item, ImageFile) else to_rgb(item))
        views = [self.preprocess(view) for view in photos[item].views(item)]
        if len(views) > 1 and self._loaded_as is None:
            raise InputError("Several patch sizes need a backbone from load_backbone. Pass one patch_size.")
        return torch.stack(views) if len(views) > 1 else views[0]

    def _stack(self, tensors: list[torch.Tensor], items: Any) -> torch.Tensor:
        for tensor, item in zip(tensors, items, strict=True):
            if tensor.shape != tensors[0].shape:
                raise InputError(
                    f"{getattr(item, 'path', 'An image')} gives an input of shape {tuple(tensor.shape)}, and "
                    f"others {tuple(tensors[0].shape)}. Use a backbone whose preprocessing resizes them."
                )
        return torch.stack(tensors)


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
