"""From items to their features, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from bayes_llcm._common.progress import progress_bar
from bayes_llcm.backbones.base import Backbone, as_backbone
from bayes_llcm.inputs.source import Source
from bayes_llcm.inputs.tensors import Rows, as_tensor, check_finite, map_tensors

if TYPE_CHECKING:
    from bayes_llcm.inputs.images import UnreadableImage

Forward = Callable[[Any], torch.Tensor]  # From a preprocessed batch to a row for each item.


@dataclass(frozen=True)
class FeatureBatch:
    features: torch.Tensor  # (items, features), on the CPU
    labels: np.ndarray | None
    unreadable: dict[int, "UnreadableImage"]  # By position in the batch. These have no row.


def default_batch_size(backbone: Backbone, device: torch.device) -> int:
    if isinstance(backbone.module, nn.Identity):
        return 1024
    return 16 if backbone.origin.pretrained and device.type == "cpu" else 128


def feature_batches(
    backbone: Backbone,
    source: Source,
    batch_size: int | None,
    device: torch.device,
    progress: bool = False,
    forward: Forward | None = None,
) -> Iterator[FeatureBatch]:
    """A row for every item: one that cannot be read is an error."""
    source.require_every_item()
    backbone, done = as_backbone(None) if source.is_embedded else backbone, 0
    batches = source.batches(batch_size or default_batch_size(backbone, device))
    if source.is_embedded:
        results: Iterator[FeatureBatch] = (
            FeatureBatch(as_tensor(each.inputs).float(), each.labels, {}) for each in batches
        )
    elif forward is None and source.is_array and isinstance(backbone.module, nn.Identity):
        results = (FeatureBatch(as_tensor(each.inputs).flatten(1).cpu(), each.labels, {}) for each in batches)
    else:
        from bayes_llcm.backbones.pipeline import run_backbone  # Here, since it loads Pillow, which arrays do not need.

        results = run_backbone(backbone, batches, source.size, device, forward)
    with progress_bar("Predicting" if forward else "Features", source.size, "items", progress) as bar:
        for batch in results:
            if batch.unreadable:
                raise batch.unreadable[min(batch.unreadable)]
            if forward is None:
                check_finite(batch.features, f"the features of {source.name}", done)
            yield batch
            done += len(batch.features)
            bar.update(len(batch.features))


def to_device(inputs: Rows, device: torch.device) -> Any:
    """A copy, since a first layer that works in place would alter the caller's data. MPS has no float64."""

    def moved(values: torch.Tensor) -> torch.Tensor:
        narrow = device.type == "mps" and values.dtype == torch.float64
        return values.to(device, torch.float32 if narrow else values.dtype, copy=True)

    return map_tensors(inputs, moved)
