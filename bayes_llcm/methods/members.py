"""What a fit leaves: fixed functions from inputs to logits over (members, items, classes)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from bayes_llcm._progress import progress_bar
from bayes_llcm._runtime import evaluating, on_device
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import default_batch_size, feature_batches, within_memory
from bayes_llcm.data.patches import Photos
from bayes_llcm.data.source import Source
from bayes_llcm.methods.heads import Heads

Runner = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class LogitBatch:
    logits: torch.Tensor  # (members, items, classes), on the CPU
    labels: np.ndarray | None
    unreadable: dict[int, str]  # Why each skipped item has no logits, by its position in the source.


@dataclass(frozen=True, eq=False)
class Members:
    backbone: Backbone

    def runner(self, device: torch.device) -> Runner:
        """Takes a preprocessed batch that it may alter, on `device`."""
        raise NotImplementedError

    def batches(
        self,
        source: Source,
        batch_size: int | None,
        device: torch.device,
        progress: bool,
        skip_unreadable: bool = False,
    ) -> Iterator[LogitBatch]:
        source.require_every_item()
        run, photos, done = self.runner(device), Photos(), 0
        with progress_bar("Predicting", source.size, "items", progress) as bar:
            for batch in source.batches(batch_size or default_batch_size(self.backbone, device)):
                inputs, faults = self.backbone._readable(batch.inputs, photos)
                if faults and not skip_unreadable:
                    raise faults[min(faults)]
                with torch.no_grad():
                    logits = within_memory(run, inputs, device, 1) if len(inputs) else torch.empty(0)
                yield LogitBatch(logits, batch.labels, {done + row: fault.cause for row, fault in faults.items()})
                done += len(batch.inputs)
                bar.update(len(batch.inputs))


@dataclass(frozen=True, eq=False)
class LastLayerMembers(Members):
    heads: Heads

    def runner(self, device: torch.device) -> Runner:
        backbone, heads = on_device(self.backbone, device), on_device(self.heads, device)

        def run(inputs: torch.Tensor) -> torch.Tensor:
            with evaluating(backbone):
                return heads(backbone(inputs))

        return run

    def batches(
        self,
        source: Source,
        batch_size: int | None,
        device: torch.device,
        progress: bool,
        skip_unreadable: bool = False,
    ) -> Iterator[LogitBatch]:
        heads = on_device(self.heads, device)
        for batch in feature_batches(self.backbone, source, batch_size, device, progress, skip_unreadable):
            with torch.no_grad():
                logits = heads(batch.features.to(device)).cpu() if len(batch.features) else torch.empty(0)
            yield LogitBatch(logits, batch.labels, batch.unreadable)


@dataclass(frozen=True, eq=False)
class JoinedMembers(Members):
    """The members of several networks, one network after another."""

    parts: Sequence[Members]

    def runner(self, device: torch.device) -> Runner:
        runners = [part.runner(device) for part in self.parts]
        return lambda inputs: torch.cat([run(inputs.clone()) for run in runners])
