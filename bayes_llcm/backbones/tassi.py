"""The VGG, ResNet and DenseNet of Tassi et al. (CEUR-WS 3215).

The paper names the families, puts batch norm before each activation, and gives the dropout rates.
It gives no depths or widths: those are ours.
"""

from collections import OrderedDict
from typing import Literal

import torch
from torch import nn

from bayes_llcm.backbones.networks import channels_last
from bayes_llcm.errors import check_choice, check_count
from bayes_llcm.inputs.tassi import Regularisation, strengths_of


def tassi_network(
    architecture: Literal["vgg", "resnet", "densenet"],
    regularisation: Regularisation,
    *,
    channels: int = 1,
    width: int = 64,
    depth: int = 2,
) -> nn.Module:
    """An untrained backbone for small images, after Tassi et al. (CEUR-WS 3215): three stages, then a dense layer.

    Args:
        architecture: "vgg", "resnet" or "densenet".
        regularisation: "weak" or "strong": the rates of its dropout layers.
        channels: Those of the images.
        width: The first stage's channels, and DenseNet's growth.
        depth: The layers or blocks in a stage.

    Returns:
        A module that gives the dense layer's 8 × `width` activations. The paper samples those, so its dropout site
        is `at="last"`.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> bl.tassi_network("vgg", "weak", width=4)(torch.rand(5, 1, 28, 28)).shape
        torch.Size([5, 32])
    """
    check_choice("architecture", architecture, _STAGES)
    for name, count in (("channels", channels), ("width", width), ("depth", depth)):
        check_count(name, count)
    strengths = strengths_of(regularisation)
    layers: dict[str, nn.Module] = {"stem": _convolution(channels, width)}
    channels = width
    for stage in range(3):
        layers[f"pool{stage + 1}"] = nn.Sequential(_MapDropout(strengths.pool_dropout), nn.MaxPool2d(2, ceil_mode=True))
        layers[f"stage{stage + 1}"], channels = _STAGES[architecture](channels, width, stage, depth)
    side = 4 if architecture == "vgg" else 1
    layers["dense"] = nn.Sequential(
        nn.AdaptiveAvgPool2d(side),
        nn.Flatten(),
        nn.Dropout(strengths.dense_dropout),
        nn.Linear(channels * side**2, 8 * width),
        nn.ReLU(),
        nn.Dropout(strengths.dense_dropout),
    )
    return channels_last(nn.Sequential(OrderedDict(layers)))


class _MapDropout(nn.Dropout):
    """Four decisions from each random number. On a CPU, `nn.Dropout` of large maps takes a third of a step."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if not self.training or not self.p or not maps.is_cpu:
            return super().forward(maps)
        items, channels, height, width = maps.shape
        words = torch.empty(maps.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.int16)[: maps.numel()] >= round((self.p - 0.5) * 2**16)
        return maps * kept.view(items, height, width, channels).permute(0, 3, 1, 2).to(maps.dtype).div_(1 - self.p)


def _convolution(inputs: int, outputs: int, kernel: int = 3, relu: bool = True) -> nn.Sequential:
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


def _stage_width(width: int, stage: int) -> int:
    return width * (2, 4, 4)[stage]


def _vgg_stage(inputs: int, width: int, stage: int, depth: int) -> tuple[nn.Module, int]:
    outputs = _stage_width(width, stage)
    return nn.Sequential(*(_convolution(outputs if layer else inputs, outputs) for layer in range(depth))), outputs


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(_convolution(inputs, outputs), _convolution(outputs, outputs, relu=False))
        self.shortcut = nn.Identity() if inputs == outputs else _convolution(inputs, outputs, 1, relu=False)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.relu(self.residual(inputs) + self.shortcut(inputs))


def _resnet_stage(inputs: int, width: int, stage: int, depth: int) -> tuple[nn.Module, int]:
    outputs = _stage_width(width, stage)
    return nn.Sequential(*(ResidualBlock(outputs if block else inputs, outputs) for block in range(depth))), outputs


class DenseBlock(nn.Module):
    """Each layer sees the block's input and every earlier layer's output."""

    def __init__(self, inputs: int, growth: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_convolution(inputs + layer * growth, growth) for layer in range(layers))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], dim=1)
        return features


def _densenet_stage(inputs: int, width: int, stage: int, depth: int) -> tuple[nn.Module, int]:
    growth, layers = width * (1, 2, 2)[stage], 2 * depth
    outputs = inputs + growth * layers
    return DenseBlock(inputs, growth, layers), outputs


_STAGES = {"vgg": _vgg_stage, "resnet": _resnet_stage, "densenet": _densenet_stage}
