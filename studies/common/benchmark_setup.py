"""What the benchmarks share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

import numpy as np
import torch

import bayes_llcm as bl
from bayes_llcm.datasets.items import are_files
from common import measure, study
from common.features import DINO

Job = Literal["members", "step", "nuts", "jax", "refit", "peers", "dropout", "features", "help", "backbones", "scaling"]


@dataclass(frozen=True)
class Settings:
    jobs: Annotated[tuple[Job, ...], "The rest keep their results."] = get_args(Job)
    backbone: Annotated[str, "Its features feed the last layers."] = DINO
    small_backbone: Annotated[str, "For the jobs that run a backbone many times."] = "timm/resnet18.a1_in1k"
    also: Annotated[tuple[str, ...], "More backbones for the table of backbones."] = ()
    seconds_each: Annotated[float, "How long each contender is timed for."] = 6
    timed_images: Annotated[int, "In the jobs that run a backbone."] = 96
    dropout_images: Annotated[int, "In the job dropout."] = 16
    dropout_samples: Annotated[int, "In the job dropout."] = 100
    step_items: Annotated[int, "In the job step."] = 2560
    nuts_warmup: Annotated[int, "Of Pyro's NUTS."] = 60
    nuts_draws: Annotated[int, "Of Pyro's NUTS."] = 100
    numpyro_draws: Annotated[int, "After as many of warm-up."] = 40
    mclmc_steps: Annotated[int, "Of BlackJAX's MCLMC."] = 1500
    peer_epochs: Annotated[int, "The most that the peers' heads train for."] = 150
    scaling_items: Annotated[tuple[int, ...], "The sizes in the job scaling."] = (10_000, 100_000)


BUDGETS = {
    "paper": Settings(seconds_each=60, timed_images=512, dropout_images=64, numpyro_draws=500, mclmc_steps=10_000),
    "laptop": Settings(),
    "smoke": Settings(
        jobs=("members", "refit"),
        backbone="two-block-cnn",
        small_backbone="two-block-cnn",
        seconds_each=0,
        timed_images=8,
        dropout_images=1,
        dropout_samples=2,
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
    run: study.Run[Settings]

    @property
    def settings(self) -> Settings:
        return self.run.settings

    @property
    def seed(self) -> int:
        return self.run.seed

    @cached_property
    def data(self) -> Any:
        """For the jobs that run a backbone."""
        data = self.run.dataset("images", smoke_digits=100)
        if data.patch_sizes or not are_files(data):
            raise bl.InputError("The jobs that run a backbone need whole image files. Pass class folders as --data.")
        return data

    @cached_property
    def features(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Of the three splits, with labels as columns."""
        splits = self.run.splits(self.settings.backbone, smoke_digits=100)
        classes = np.unique(splits[0][1])
        return [(x, torch.tensor(np.searchsorted(classes, labels))) for x, labels in splits]

    @cached_property
    def sample(self) -> tuple[list[Any], np.ndarray]:
        """The paths and labels of some validation images."""
        part = self.data.part("validation")
        rows = np.random.default_rng(self.seed).permutation(len(part))[: self.settings.timed_images]
        return [part.items[row].path for row in rows], part.labels[rows]

    def race(self, works: Mapping[str, Callable[[], Any]], longer: float = 1) -> dict[str, measure.Measured]:
        return measure.race(works, longer * self.settings.seconds_each)


def comparison(job: str, ours: measure.Measured, beside: str, theirs: measure.Measured) -> dict[str, Any]:
    sides = {"ours": ours, "theirs": theirs}
    measures = {side: {"seconds": each.seconds, "extra_mib": each.extra_mib} for side, each in sides.items()}
    return {"job": job, "beside": beside, **measures}
