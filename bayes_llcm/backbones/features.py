"""`extract_features`: all the items' features at once."""

from typing import Any

import torch
from torch import nn

from bayes_llcm._common.runtime import (
    Device,
    choose_device,
    standard_torch,
)
from bayes_llcm.backbones.base import as_backbone
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.errors import check_count
from bayes_llcm.inputs.source import Source


@standard_torch()
def extract_features(
    backbone: nn.Module | None,
    x: Any,
    *,
    batch_size: int | None = None,
    device: Device = None,
    progress: bool = False,
) -> torch.Tensor:
    """One pass of a frozen backbone, whose features can go to any number of methods that have `backbone=None`.

    Args:
        backbone: Maps a batch to features. With None, each item is only flattened.
        x: The items, in any form that `fit` takes.
        batch_size: Items a batch; by default one that suits the backbone and the device.
        device: "cpu", "cuda", "mps" or "auto". With None it runs where the backbone is.
        progress: Show a progress bar on standard error.

    Returns:
        (items, features), in float32 on the CPU.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> bl.extract_features(torch.nn.AdaptiveAvgPool2d(1), torch.rand(5, 3, 8, 8)).shape
        torch.Size([5, 3])
    """
    if batch_size is not None:
        check_count("batch_size", batch_size)
    source = Source(x)
    source.require_order("the features")
    wrapped = as_backbone(backbone)
    batches = feature_batches(wrapped, source, batch_size, choose_device(device, wrapped), progress)
    return torch.cat([batch.features.float() for batch in batches])
