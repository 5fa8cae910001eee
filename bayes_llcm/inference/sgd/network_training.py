"""Gradient descent for a backbone and its heads together."""

import copy
import math
import statistics
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from bayes_llcm._common.distributed import gathered, rank_and_size
from bayes_llcm._common.half_precision import half_precision
from bayes_llcm._common.progress import progress_bar
from bayes_llcm._common.runtime import convolutions, device_of, digest, evaluating, module_digest, seeded
from bayes_llcm.backbones.base import Backbone, copy_of, hashed_once
from bayes_llcm.backbones.extraction import to_device
from bayes_llcm.errors import InputError
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.sgd.checkpoint import Checkpoint, TrainingState
from bayes_llcm.inference.sgd.schedule import Schedule, check_not_diverged, cosine, make_optimizer
from bayes_llcm.inference.weighting import Loss, held_out_nll
from bayes_llcm.inputs.tensors import DictRows, Rows, digest_parts
from bayes_llcm.members.heads import Heads
from bayes_llcm.nn import Init

DEFAULT_EPOCHS = 10


class Classifier(nn.Module):
    """A backbone under heads. A method that trains in another way overrides `loss`."""

    def __init__(self, backbone: Backbone, heads: Heads, frozen_norms: Sequence[str] = ()) -> None:
        super().__init__()
        self.backbone, self.heads, self.frozen_norms = backbone, heads, frozen_norms
        self.half_precision = False
        self.items_at_once: int | None = None  # If set, a batch's gradient is summed from parts of this size.

    @classmethod
    def around(
        cls,
        backbone: Backbone,
        examples: Examples,
        device: torch.device,
        members: int,
        init: Init,
        logit_norm: float | None,
    ) -> "Classifier":
        backbone = copy_of(backbone).to(device)
        inputs, _ = next(examples.tensors(examples.train, backbone, 2))
        with evaluating(backbone):
            width = backbone(to_device(inputs, device)).shape[1]
        # The caller asked to train it, so a backbone that was frozen as a whole is thawed.
        if not any(weight.requires_grad for weight in backbone.parameters()):
            backbone.requires_grad_(True)
        heads = Heads.untrained(members, width, len(examples.classes), init, logit_norm).to(device)
        return cls(backbone, heads, _frozen_norms(backbone.module))

    def train(self, mode: bool = True) -> Self:
        """In training mode a batch norm would update its running statistics, even with its weights frozen."""
        super().train(mode)
        for name, layer in self.backbone.module.named_modules():
            if name in self.frozen_norms:
                layer.eval()
        return self

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        with half_precision(inputs.device, self.half_precision and self.training):
            return self.backbone(inputs)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.heads(self.features(inputs))

    def loss(self, loss: Loss, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return loss(self(inputs), targets)

    def parameter_groups(self, schedule: Schedule) -> list[dict[str, Any]]:
        rate = schedule.learning_rate or (1e-3 if schedule.optimizer == "adam" else 0.02)
        # Steps that suit a new network would wipe out what a pretrained one knows.
        backbone_rate = schedule.backbone_learning_rate or (rate / 30 if self.backbone.origin.pretrained else rate)
        return [
            {"params": list(self.heads.parameters()), "lr": rate},
            {"params": list(self.backbone.parameters()), "lr": backbone_rate},
        ]


def _frozen_norms(network: nn.Module) -> list[str]:
    """The norms whose weights are frozen, or that are in evaluation mode while the network around them is not."""

    layers = dict(network.named_modules())

    def is_frozen(name: str) -> bool:
        if weights := list(layers[name].parameters()):
            return not any(weight.requires_grad for weight in weights)
        return bool(name) and is_frozen(name.rpartition(".")[0])  # Without weights, it goes with its block.

    norms = {name: layer for name, layer in layers.items() if getattr(layer, "track_running_stats", False)}
    return [name for name, norm in norms.items() if is_frozen(name) or (network.training and not norm.training)]


class _Objective(nn.Module):
    """A network's loss as a `forward`, which is the only call that `DistributedDataParallel` follows."""

    def __init__(self, network: Classifier, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self.network.loss(self.loss, inputs, targets)


def train_network(
    network: Classifier,
    examples: Examples,
    loss: Loss,
    schedule: Schedule,
    seed: int,
    progress_name: str | None,
    warm_up: float = 0.0,
) -> int:
    """Trains in place, and returns the number of epochs behind the weights that it leaves.

    The learning rate rises from 0 over the share `warm_up` of the training.
    """
    device, items = device_of(network), len(examples.targets)
    epochs = schedule.epochs or DEFAULT_EPOCHS
    keeps_best = schedule.epochs is None and examples.validation is not None
    network.half_precision = schedule.half_precision
    optimizer = make_optimizer(schedule.optimizer, network.parameter_groups(schedule))
    rates = [group["lr"] for group in optimizer.param_groups]
    rank, processes = rank_and_size() if schedule.distributed else (0, 1)
    objective: nn.Module = _Objective(network, loss)
    if processes > 1:
        # Every process takes the first one's weights and buffers here, before they name the checkpoint.
        objective = DistributedDataParallel(objective, find_unused_parameters=True)
        objective.broadcast_buffers = False  # From now on they are averaged, after each epoch.
    checkpoint = None
    if schedule.checkpoint is not None:
        identity = _identity(network, examples, loss, schedule, rates, seed)
        checkpoint = Checkpoint(schedule.checkpoint, digest(identity, str(processes)) if processes > 1 else identity)
    state = TrainingState() if checkpoint is None else checkpoint.restore(network, optimizer)
    if processes > 1 and len(set(gathered(state.epochs))) > 1:
        raise InputError(
            f"The processes find different checkpoints in {schedule.checkpoint}. Share that folder, or empty it."
        )
    left = (epochs - state.epochs) * items
    with progress_bar(progress_name or "", left, "items", progress_name is not None) as bar:
        for epoch in range(state.epochs, epochs):
            network.train()
            seen = 0
            # A seed for each epoch, so that a resumed run repeats an unbroken one.
            with seeded(child_seed(seed, epoch), device), convolutions(tf32=True):
                batches = examples.tensors(
                    examples.train, network.backbone, schedule.batch_size, True, (rank, processes)
                )
                for inputs, targets in batches:
                    done = (epoch + seen / items) / epochs
                    share = min(
                        cosine(done) if schedule.decay else 1,
                        (done + len(targets) * processes / items / epochs) / warm_up if warm_up else 1,
                    )
                    for group, rate in zip(optimizer.param_groups, rates, strict=True):
                        group["lr"] = rate * share
                    inputs = to_device(inputs, device)
                    inputs = _augmented(inputs, schedule)
                    count, weight = _whole_batch(loss, targets) if processes > 1 else (len(targets), 1.0)
                    optimizer.zero_grad()
                    step = network.items_at_once or len(targets)
                    for part in (slice(start, start + step) for start in range(0, len(targets), step)):
                        batch_loss = objective(inputs[part], targets[part].to(device))
                        (weight * len(targets[part]) / len(targets) * batch_loss).backward()
                    optimizer.step()
                    seen += count
                    bar.update(count)
            if processes > 1:
                _average_buffers(network)
            check_not_diverged(batch_loss)
            state.epochs += 1
            if keeps_best and (nll := _validation_nll(network, examples, schedule)) < state.best_nll:
                state.best_nll, state.best_epoch = nll, state.epochs
                state.best_weights = copy.deepcopy(network.state_dict())
            if checkpoint is not None and rank == 0:
                checkpoint.store(network, optimizer, state)
    if state.best_weights:
        network.load_state_dict(state.best_weights)
    network.eval().zero_grad()
    network.backbone.origin = network.backbone.origin.after_training()
    network.backbone.trained_on = examples.fingerprints(network.backbone)
    hashed_once(network.backbone)
    return state.best_epoch or epochs


def child_seed(seed: int, child: int) -> int:
    return int(np.random.SeedSequence([seed, child]).generate_state(1)[0])


def _augmented(inputs: Rows, schedule: Schedule) -> Any:
    if schedule.augment is None:
        return inputs
    return schedule.augment(inputs) if isinstance(inputs, torch.Tensor) else DictRows(schedule.augment(inputs.tensors))  # type: ignore[arg-type]


def _whole_batch(loss: Loss, targets: torch.Tensor) -> tuple[int, float]:
    """The items in all the processes' shares of a batch, and the weight of this process's loss.

    `DistributedDataParallel` takes the plain mean of the gradients. With these weights that is the whole batch's
    gradient, also where the shares differ in size or in class weight.
    """
    own = len(targets) if loss.class_weights is None else float(loss.class_weights[targets].sum())
    counts, weights = zip(*gathered((len(targets), own)), strict=True)
    return sum(counts), own / statistics.fmean(weights)


def _average_buffers(network: nn.Module) -> None:
    """Batch norm's running statistics, which each process keeps of its own items."""
    for buffer in network.buffers():
        if buffer.is_floating_point():
            total = buffer.contiguous().clone()
            dist.all_reduce(total)
            buffer.copy_(total / dist.get_world_size())


def _validation_nll(network: Classifier, examples: Examples, schedule: Schedule) -> float:
    assert examples.validation is not None
    device = device_of(network)
    batches = examples.tensors(examples.validation, network.backbone, schedule.batch_size)
    with evaluating(network):
        return math.fsum(held_out_nll(network(to_device(x, device)), y.to(device)) for x, y in batches)


def _identity(
    network: Classifier, examples: Examples, loss: Loss, schedule: Schedule, rates: list[float], seed: int
) -> str:
    """All that decides the result. An augmentation is known by what it does to the first batch."""
    device = device_of(network)
    with seeded(seed, device):
        inputs = to_device(next(examples.tensors(examples.train, network.backbone, 16))[0], device)
        augmented = _augmented(inputs, schedule)
        sources = filter(None, (examples.train, examples.validation))
        batches = (pair for source in sources for pair in examples.tensors(source, network.backbone, 256))
        data = digest(*(digest(*digest_parts(each), targets) for each, targets in batches))
    weights = None if loss.class_weights is None else loss.class_weights.tolist()
    trained = [weight.requires_grad for weight in network.parameters()]
    settings = (schedule.epochs, schedule.batch_size, schedule.optimizer, schedule.decay, schedule.half_precision)
    objective = (weights, loss.label_smoothing, loss.kind, network.heads.logit_norm, list(network.frozen_norms))
    return digest(
        module_digest(network), data, *digest_parts(augmented), repr((settings, objective, rates, trained, seed))
    )
