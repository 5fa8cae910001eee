"""The "layers" features: the final vector, and what three depths see around the centre, from one pass.

A label is usually about the middle of its image, which a network's final vector does not know. So each pooled
block gives the mean and the deviation of its tokens, weighted by a Gaussian at the centre. The deviation
describes texture, which a mean washes out.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from bayes_llcm._common.runtime import evaluating
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.blocks import find_blocks
from bayes_llcm.backbones.preprocessing import without_crop
from bayes_llcm.errors import InputError, first_line

# From a share of the network's depth to the Gaussian's deviation there, as a share of the image's side.
# Deeper tokens have already gathered their surroundings, so fewer of them are needed.
_WINDOWS = {1 / 2: 0.2, 3 / 4: 0.15, 1: 0.1}
_SMALLEST_SIDE = 112  # Pixels. A smaller patch is enlarged, or it would have too few tokens.
_NOT_A_GRID = ("Hiera", "HieraModel", "YolosModel")


class NoLayers(InputError):
    """The network is not one whose blocks can be pooled."""


@dataclass(frozen=True)
class Layers:
    """The recipe for one network. A saved model keeps it, so that later defaults cannot change its features."""

    blocks: int  # How many the network has.
    pooled: tuple[int, ...]  # Which of them are pooled, counted from 1.
    windows: tuple[float, ...]  # For each of those, the deviation of its Gaussian.
    sides: tuple[int, ...]  # The sizes in pixels at which the network can see a patch.
    # Beside the means' weight of 1, these make all parts vary about as much, so that one prior suits them all.
    final_weight: float = 0.5
    deviation_weight: float = 2.0
    most_channels: int = 384  # A wider block is folded to this width.

    def side_for(self, patch_sizes: Sequence[int]) -> int:
        """The side nearest to a patch's own. Several patches with one centre are all seen at their geometric mean."""
        own = math.prod(patch_sizes) ** (1 / len(patch_sizes))
        return min(self.sides, key=lambda side: abs(side - own))

    def pool(self, output: torch.Tensor, window: float) -> torch.Tensor:
        """From a block's output to its weighted mean and deviation side by side, over (items, features)."""
        tokens = _normalised(_as_tokens(output))
        weights = _gaussian(math.isqrt(tokens.shape[1]), window).to(tokens)
        mean = (weights * tokens).sum(1)
        variance = (weights * (tokens - mean[:, None]).square()).sum(1)
        deviation = (variance + 1e-6).sqrt()  # The constant keeps the gradient finite in a blank image.
        return torch.cat([self._folded(mean), self.deviation_weight * self._folded(deviation)], dim=1)

    def _folded(self, vectors: torch.Tensor) -> torch.Tensor:
        """Adds slices of the channels with alternating signs: a fixed projection that roughly keeps distances."""
        count = math.ceil(vectors.shape[1] / self.most_channels)
        slices = F.pad(vectors, (0, -vectors.shape[1] % count)).unflatten(1, (count, -1))
        return slices[:, ::2].sum(1) - slices[:, 1::2].sum(1)


def _as_tokens(output: torch.Tensor) -> torch.Tensor:
    """(items, places, channels), where the places are a square grid, row by row."""
    if output.ndim == 2:
        return output[:, None]
    if output.ndim == 3:  # A ViT puts its class token, and any registers, before the grid.
        return output[:, -(math.isqrt(output.shape[1]) ** 2) :]
    channels_first = output.shape[2] == output.shape[3]
    return output.flatten(2).transpose(1, 2) if channels_first else output.flatten(1, 2)


def _normalised(vectors: torch.Tensor) -> torch.Tensor:
    """To mean 0 and variance 1 over the channels, since blocks and networks differ widely in scale."""
    return F.layer_norm(vectors.float(), vectors.shape[-1:], eps=1e-6)


def _gaussian(side: int, deviation: float) -> torch.Tensor:
    """(places, 1), summing to 1."""
    offsets = (torch.arange(side) + 0.5) / side - 0.5
    along = (-0.5 * (offsets / deviation).square()).softmax(0)
    return torch.outer(along, along).reshape(-1, 1)


class PretrainedBackbone(Backbone):
    """A network that we load. It gives its final features, unless it has a recipe in `layers`."""

    layers: Layers | None = None

    def use_layers(self) -> None:
        """Makes the recipe for this network, and tries it on a blank image."""
        preprocess, count = without_crop(self.preprocess), len(find_blocks(self.module))
        if preprocess is None:
            raise self._unsuited("its preprocessing does more than resize an image and scale its colours")
        assert isinstance(preprocess.resize, tuple)
        full, width = preprocess.resize
        if full != width or not count:
            raise self._unsuited("its input is not square" if count else "it has no blocks that we can recognise")
        windows = {math.ceil(depth * count): window for depth, window in _WINDOWS.items()}
        # A ViT cuts its input into squares with its first convolution, and would drop any remainder.
        step = next((layer.stride[0] for layer in self.module.modules() if isinstance(layer, nn.Conv2d)), full)
        smallest = min(_SMALLEST_SIDE, full // 2)
        self.preprocess = preprocess
        # Hugging Face's Swin shrinks its windows for good once it has seen a small image.
        if any(hasattr(layer, "set_shift_and_window_size") for layer in self.module.modules()):
            smallest = full
        for sides in (range(full, smallest - 1, -step), [full]):  # Some networks take one size only.
            self.layers = Layers(count, tuple(windows), tuple(windows.values()), tuple(sides))
            try:
                with evaluating(self):
                    for side in sides[-2:]:  # The smallest may be a lucky one, such as half the full side.
                        self(torch.zeros(1, len(preprocess.mean), side, side))
            except InputError as error:
                failure = error.__cause__ or error
            else:
                return
        raise self._unsuited(f"its blocks cannot be pooled ({first_line(failure)})") from failure

    def check_token_order(self) -> None:
        if (kind := type(self.module).__name__) in _NOT_A_GRID:
            raise self._unsuited(f"the tokens of a {kind} do not end in a grid of the image's rows")

    def _unsuited(self, reason: str) -> InputError:
        return NoLayers(f'{self.name} has no "layers" features: {reason}. Use features="final".')

    def _final(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.module(inputs)

    def _run(self, inputs: torch.Tensor) -> torch.Tensor:
        if (layers := self.layers) is None:
            return self._final(inputs)
        if inputs.ndim != 4 or inputs.shape[2] != inputs.shape[3]:
            raise ValueError('the "layers" features need square images')
        pooled, thread = {}, threading.get_ident()

        def pool(window: float, block: nn.Module, _: Any, output: Any) -> None:
            if threading.get_ident() == thread:  # Another thread may be running the same network.
                pooled[block] = layers.pool(output[0] if isinstance(output, tuple) else output, window)

        blocks = pooled_blocks(self)
        with ExitStack() as hooks:
            for block, window in zip(blocks, layers.windows, strict=True):
                hooks.enter_context(block.register_forward_hook(partial(pool, window)))
            final = layers.final_weight * _normalised(self._final(inputs).flatten(1))
        return torch.cat([final, *(pooled[block] for block in blocks)], dim=1)

    def extra_repr(self) -> str:
        return "" if self.layers is None else repr(self.layers)


def layers_of(backbone: Backbone) -> Layers | None:
    return backbone.layers if isinstance(backbone, PretrainedBackbone) else None


def pooled_blocks(backbone: Backbone) -> list[nn.Module]:
    if (layers := layers_of(backbone)) is None:
        return []
    names = find_blocks(backbone.module)
    return [backbone.module.get_submodule(names[number - 1]) for number in layers.pooled]
