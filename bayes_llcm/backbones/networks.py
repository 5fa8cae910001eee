"""The LLCM paper's small network."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn


class ConvBlock(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Conv2d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool2d(2))


def two_block_cnn() -> nn.Module:
    """Two Conv2d-ReLU-MaxPool2d blocks from a grey 28 × 28 image to 2,048 features.

    The paper gives only that much; the 16 and 128 channels and 5 × 5 kernels are ours.
    """
    network = nn.Sequential(OrderedDict(block1=ConvBlock(1, 16), block2=ConvBlock(16, 128), flat=nn.Flatten()))
    return channels_last(network)


def channels_last(network: nn.Module) -> nn.Module:
    """The memory order in which convolutions run fastest on a CPU."""
    layout: dict[str, Any] = {"memory_format": torch.channels_last}  # Older torch has no type for this call.
    return network.to(**layout)
