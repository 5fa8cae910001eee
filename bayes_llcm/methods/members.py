"""What a fit leaves: fixed functions from inputs to logits over (members, items, classes)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from bayes_llcm._progress import progress_bar
from bayes_llcm._runtime import evaluating, on_device
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import default_batch_size, feature_batches, to_device
from bayes_llcm.data.source import Source
from bayes_llcm.methods.heads import Heads

Runner = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class LogitBatch:
    logits: torch.Tensor  # (members, items, classes), on the CPU
    labels: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Members:
    backbone: Backbone

    def runner(self, device: torch.device) -> Runner:
        """Takes a preprocessed batch that it may alter, on `device`."""
        raise NotImplementedError

    def batches(
        self, source: Source, batch_size: int | None, device: torch.device, progress: bool
    ) -> Iterator[LogitBatch]:
        source.require_every_item()
        run = self.runner(device)
        with progress_bar("Predicting", source.size, "items", progress) as bar:
            for batch in source.batches(batch_size or default_batch_size(self.backbone, device)):
                with torch.no_grad():
                    logits = run(to_device(self.backbone._tensor(batch.inputs), device))
                bar.update(logits.shape[1])
                yield LogitBatch(logits.cpu(), batch.labels)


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
        self, source: Source, batch_size: int | None, device: torch.device, progress: bool
    ) -> Iterator[LogitBatch]:
        heads = on_device(self.heads, device)
        for batch in feature_batches(self.backbone, source, batch_size, device, progress):
            with torch.no_grad():
                logits = heads(batch.features.to(device))
            yield LogitBatch(logits.cpu(), batch.labels)


@dataclass(frozen=True, eq=False)
class JoinedMembers(Members):
    """The members of several networks, one network after another."""

    parts: Sequence[Members]

    def runner(self, device: torch.device) -> Runner:
        runners = [part.runner(device) for part in self.parts]
        return lambda inputs: torch.cat([run(inputs.clone()) for run in runners])
