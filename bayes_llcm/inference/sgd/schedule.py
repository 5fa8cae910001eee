"""How gradient descent runs."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from bayes_llcm.errors import InputError

OPTIMIZERS = ("adam", "sgd")


@dataclass(eq=False, kw_only=True)
class Schedule:
    epochs: int | None = None
    batch_size: int = 128
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float | None = None
    # The rest is for a backbone that trains.
    backbone_learning_rate: float | None = None
    decay: bool = True
    augment: Callable[[torch.Tensor], torch.Tensor] | None = None
    half_precision: bool = False
    distributed: bool = False
    checkpoint: str | os.PathLike[str] | None = None


def make_optimizer(kind: str, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    if kind == "sgd":
        return torch.optim.SGD(groups, momentum=0.9)
    # A mean over many members makes each one's gradient small, and the usual 1e-8 would slow them.
    return torch.optim.Adam(groups, eps=1e-10, fused=all(p.is_cpu or p.is_cuda for g in groups for p in g["params"]))


def cosine(done: float) -> float:
    """The share of the learning rate that is left when this share of the training is done."""
    return (1 + math.cos(math.pi * min(done, 1))) / 2


def check_not_diverged(loss: torch.Tensor) -> None:
    if not loss.isfinite():
        raise InputError("Training diverged: the loss is not finite. Lower learning_rate, or scale the inputs.")
