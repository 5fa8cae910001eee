"""The LLCM paper's MNIST setting, for the two studies that use it."""

import argparse
from typing import Any

import numpy as np
import torch

import bayes_llcm as bl
from common import harness

# The paper gives no τ. Its confidence score of 0.776 with normalised logits implies about this one.
TAU = 0.25
Pair = tuple[torch.Tensor, np.ndarray]


def parser(description: str | None) -> argparse.ArgumentParser:
    return harness.parser(description, "A folder of idx files or class folders. Default: download MNIST.")


def load(flags: argparse.Namespace, items: int | None) -> tuple[Pair, Pair]:
    train, test = (bl.load_standard_set("mnist", split, flags.data) for split in ("train", "test"))
    fitted, tested = (
        np.sort(np.random.default_rng(flags.seed).permutation(len(part.labels))[:items]) for part in (train, test)
    )
    tested = harness.of_known_classes(tested, test.labels, train.labels[fitted])
    return (train.images[fitted], train.labels[fitted]), (test.images[tested], test.labels[tested])


def network(flags: argparse.Namespace) -> bl.Backbone:
    return bl.load_backbone("two-block-cnn", seed=flags.seed)


def training(study: harness.Study, epochs: int) -> dict[str, Any]:
    """The paper gives no optimiser or length: these are ours."""
    half = study.flags.budget == "laptop"
    return study.training | {"epochs": epochs, "learning_rate": 2e-3, "half_precision": half}
