"""What the benchmarks share."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

import bayes_llcm as bl
from common import harness, measure

RESNET = "timm/resnet18.a1_in1k"


@dataclass(frozen=True)
class Budget:
    seconds_each: float
    images: int
    dropout_images: int
    dropout_samples: int = 100
    step_items: int = 2560
    nuts_warmup: int = 60
    nuts_draws: int = 100
    numpyro_draws: int = 40  # After as many of warm-up.
    mclmc_steps: int = 1500
    peer_epochs: int = 150
    scaling_items: tuple[int, ...] = (10_000, 100_000)


BUDGETS = {
    "paper": Budget(60, 512, 64, numpyro_draws=500, mclmc_steps=10_000),
    "laptop": Budget(6, 96, 16),
    "smoke": Budget(
        0,
        8,
        1,
        2,
        step_items=128,
        nuts_warmup=5,
        nuts_draws=8,
        numpyro_draws=8,
        mclmc_steps=100,
        peer_epochs=1,
        scaling_items=(100,),
    ),
}


@dataclass(frozen=True)
class Setup:
    flags: argparse.Namespace
    budget: Budget

    @property
    def seed(self) -> int:
        return self.flags.seed

    @cached_property
    def data(self) -> Any:
        if self.flags.data is None:
            raise bl.InputError("These benchmarks need --data: class folders of images.")
        return harness.dataset(self.flags)

    @cached_property
    def features(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Of the three splits, with labels as columns."""
        backbone, classes = bl.load_backbone(self.flags.backbone), np.unique(self.data.labels)
        return [
            (
                bl.extract_features(backbone, part.items, progress=True),
                torch.tensor(np.searchsorted(classes, part.labels)),
            )
            for part in map(self.data.part, ("train", "validation", "test"))
        ]

    @cached_property
    def sample(self) -> tuple[list[Any], np.ndarray]:
        """The paths and labels of some validation images."""
        part = self.data.part("validation")
        rows = np.random.default_rng(self.seed).permutation(len(part))[: self.budget.images]
        return [part.items[row].path for row in rows], part.labels[rows]

    def race(self, works: Mapping[str, Callable[[], Any]], longer: float = 1) -> dict[str, measure.Measured]:
        return measure.race(works, longer * self.budget.seconds_each)


def comparison(
    job: str, ours: measure.Measured, beside: str, theirs: measure.Measured, target: float | None
) -> dict[str, Any]:
    """`target` is the least ratio of their time to ours that we aim for."""
    sides = {"ours": ours, "theirs": theirs}
    measures = {side: {"seconds": each.seconds, "extra_mib": each.extra_mib} for side, each in sides.items()}
    return {"job": job, "beside": beside, "target": target, **measures}
