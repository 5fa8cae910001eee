"""Gradient descent for heads on frozen features, stopped where the held-out NLL is lowest."""

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from bayes_llcm._common.progress import progress_bar
from bayes_llcm._common.runtime import able_to_hold
from bayes_llcm.inference.examples import FeatureData, Labelled
from bayes_llcm.inference.scaling import Scaling
from bayes_llcm.inference.sgd.schedule import Schedule, check_not_diverged, make_optimizer
from bayes_llcm.inference.weighting import Loss, held_out_nll
from bayes_llcm.members.heads import Heads

if TYPE_CHECKING:
    from bayes_llcm.members.noise import Noise

_STEPS_BETWEEN_CHECKS = 20
_MOST_CHECKS = 150
_CHECKS_WITHOUT_DATA = 25
_PATIENCE = 5
_SMALLEST_GAIN = 1e-3


def train_heads(
    start: Heads,
    data: FeatureData,
    loss: Loss,
    schedule: Schedule,
    dropout: "Noise | None",
    seed: int,
    device: torch.device,
    progress_name: str | None,
) -> tuple[Heads, int]:
    """The trained heads, on the CPU and for unscaled features, and the number of epochs."""
    scaling = Scaling.of(data.train.features, data.train.targets, data.train.weights)
    device = able_to_hold(data.train.features, device)
    # Entries of about 1, as `nn.Linear`'s initial weights assume.
    scale = scaling.length / math.sqrt(len(scaling.centre))
    descent = _Descent(start, scaling.centre.to(device), scale.to(device), loss, schedule, dropout, progress_name)
    train = data.train.to(device)
    if train.weights is not None:  # Only their ratios matter to a mean, and the learning rate suits a mean of 1.
        train = replace(train, weights=train.weights / train.weights.mean())
    if schedule.epochs is not None:
        epochs, heads = schedule.epochs, descent.run(train, schedule.epochs)
    elif data.validation is not None:
        epochs, heads = descent.until_best(train, data.validation.to(device))
    else:
        folds = [torch.from_numpy(mask).to(device) for mask in data.folds(seed)]
        best = [descent.until_best(train[~held], train[held])[0] for held in folds]
        epochs = int(np.median(best)) if best else _CHECKS_WITHOUT_DATA * descent.epochs_between_checks(train)
        heads = descent.run(train, epochs)
    return Heads(heads.weight.cpu() / scale, heads.bias, scaling.centre, heads.logit_norm).cpu(), epochs


@dataclass(frozen=True)
class _Descent:
    start: Heads
    centre: torch.Tensor
    scale: torch.Tensor
    loss: Loss
    schedule: Schedule
    dropout: "Noise | None"
    progress_name: str | None

    def run(self, train: Labelled, epochs: int) -> Heads:
        *_, heads = self._epochs(train, epochs)
        return heads

    def epochs_between_checks(self, train: Labelled) -> int:
        return math.ceil(_STEPS_BETWEEN_CHECKS / math.ceil(len(train) / self.schedule.batch_size))

    def until_best(self, train: Labelled, held_out: Labelled) -> tuple[int, Heads]:
        every = self.epochs_between_checks(train)
        checks = itertools.islice(enumerate(self._epochs(train, every * _MOST_CHECKS), 1), every - 1, None, every)
        lowest, best = math.inf, (0, self.start)
        for epoch, heads in checks:
            nll = self._nll(heads, held_out)
            if nll < lowest - _SMALLEST_GAIN:
                lowest, best = nll, (epoch, copy.deepcopy(heads))
            elif epoch - best[0] >= every * _PATIENCE:
                break
        return best

    def _epochs(self, train: Labelled, epochs: int) -> Iterator[Heads]:
        heads = copy.deepcopy(self.start).to(self.centre.device)
        rate = self.schedule.learning_rate or self._default_rate()
        optimizer = make_optimizer(self.schedule.optimizer, [{"params": list(heads.parameters()), "lr": rate}])
        with progress_bar(self.progress_name or "", epochs, "epochs", self.progress_name is not None) as bar:
            for _ in range(epochs):
                for rows in torch.randperm(len(train)).split(self.schedule.batch_size):
                    batch = train[rows]
                    features = self._scaled(batch.features)
                    loss = self.loss(
                        heads(features if self.dropout is None else self.dropout(features)),
                        batch.targets,
                        batch.weights,
                    )
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                check_not_diverged(loss)
                bar.update()
                yield heads

    def _default_rate(self) -> float:
        """About the same change in the logits at each step, whatever the width and the members."""
        members, _, width = self.start.weight.shape
        return 0.02 / math.sqrt(width) if self.schedule.optimizer == "adam" else members / width

    def _scaled(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.centre).float() / self.scale

    @torch.no_grad()
    def _nll(self, heads: Heads, held_out: Labelled) -> float:
        batches = (held_out[rows] for rows in torch.arange(len(held_out)).split(1024))
        return sum(
            held_out_nll(heads(self._scaled(each.features)), each.targets, each.weights) for each in batches
        ) / len(held_out)
