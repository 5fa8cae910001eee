"""The networks and methods that both studies of Tassi et al. score."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

import bayes_llcm as bl
from common import harness

ARCHITECTURES = {"mnist": "vgg", "fashion-mnist": "resnet", "cifar10": "densenet"}
REGULARISATIONS: tuple[Literal["strong", "weak"], ...] = ("strong", "weak")
METHODS = ("Ensemble", "MCD", "MMCD", "LLCM", "Last-layer BNN")
AVERAGES: dict[str, Literal["probs", "logits"]] = {"AP": "probs", "AL": "logits"}


@dataclass(frozen=True)
class Budget:
    width: int
    depth: int
    epochs: int
    networks: int = 5
    samples: int = 100
    decay: bool = True
    half_precision: bool = True
    items: int | None = None
    resamples: int = 1000


def budget_for(flags: argparse.Namespace) -> Budget:
    return {
        "paper": Budget(64, 2, 100, decay=False, half_precision=False),
        "laptop": Budget(16, 1, {"mnist": 2, "fashion-mnist": 2, "cifar10": 6}[flags.dataset], networks=3, samples=30),
        "smoke": Budget(2, 1, 1, networks=2, samples=3, half_precision=False, items=200, resamples=20),
    }[flags.budget]


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = harness.parser(description, "A folder of idx files or class folders. Default: download --dataset.")
    flags.add_argument("--dataset", choices=ARCHITECTURES, default="mnist", help="It also picks the network.")
    flags.add_argument("--out-of-domain", type=Path, help="Class folders of other images. Default: download CIFAR-100.")
    return flags


@dataclass(frozen=True)
class Data:
    """Standardised, but for `test_images`. A tenth of the training set, at most 5,000, is held out."""

    train: tuple[torch.Tensor, np.ndarray]
    validation: tuple[torch.Tensor, np.ndarray]
    test: tuple[torch.Tensor, np.ndarray]
    test_images: torch.Tensor
    mean: torch.Tensor
    deviation: torch.Tensor

    @classmethod
    def load(cls, flags: argparse.Namespace, budget: Budget) -> "Data":
        picker = np.random.default_rng(flags.seed)
        train, test = (bl.load_standard_set(flags.dataset, split, flags.data) for split in ("train", "test"))
        rows = picker.permutation(len(train.labels))[: budget.items]
        held, fitted = np.split(rows, [min(5000, len(rows) // 10)])
        tested = np.sort(picker.permutation(len(test.labels))[: budget.items])
        held, tested = (
            harness.of_known_classes(rows, part.labels, train.labels[fitted])
            for rows, part in ((held, train), (tested, test))
        )
        deviation, mean = torch.std_mean(train.images[fitted], (0, 2, 3), keepdim=True)
        fit, validation, scored = (
            (part.images[chosen].sub_(mean).div_(deviation), part.labels[chosen])
            for part, chosen in ((train, fitted), (train, held), (test, tested))
        )
        return cls(fit, validation, scored, test.images[tested], mean, deviation)

    def standardised(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) / self.deviation


def fitted_methods(
    study: harness.Study, data: Data, budget: Budget, regularisation: Literal["strong", "weak"]
) -> Iterator[tuple[str, bl.PosteriorPredictive]]:
    """All five come from the same trained networks: MCD and the last-layer methods from the first."""
    architecture: Any = ARCHITECTURES[study.flags.dataset]
    size = {"channels": data.train[0].shape[1], "width": budget.width, "depth": budget.depth}
    network = partial(bl.tassi_network, architecture, regularisation, **size)
    training: dict[str, Any] = study.training | {
        "epochs": budget.epochs,
        "optimizer": "sgd",
        "learning_rate": 0.02,
        "batch_size": 128,
        "decay": budget.decay,
        "half_precision": budget.half_precision,
        "augment": bl.tassi_augmentation(regularisation),
    }
    harness.say(f"{study.flags.dataset}, {regularisation} regularisation")
    ensemble = bl.DeepEnsemble(network, budget.networks, **training).fit(*data.train)
    yield "Ensemble", bl.PosteriorPredictive(ensemble)
    # The networks hold their own training dropout, so none is added until sampling.
    sampling: dict[str, Any] = training | {"p": 0.5, "train_p": 0.0, "noise": "both"}
    for name, networks in (("MCD", 1), ("MMCD", budget.networks)):
        dropout = bl.MCDropoutEnsemble(network, networks * budget.samples, networks=networks, **sampling)
        yield name, bl.PosteriorPredictive(dropout.fit(*data.train))
    for name, kind in (("LLCM", bl.LLCM), ("Last-layer BNN", bl.LastLayerBNN)):
        method = kind(ensemble.trained_backbones[0], budget.samples, **study.fitting)
        yield name, bl.PosteriorPredictive(method.fit(*data.train, validation=data.validation))
