"""A method's settings for `committee_loss`, and its class weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.nn import functional as F

from bayes_llcm._common.labels import Label
from bayes_llcm.errors import InputError, check_positive
from bayes_llcm.nn import LossKind, committee_loss

ClassWeights = Literal["balanced"] | Mapping[Any, float] | None


@dataclass(frozen=True)
class Loss:
    class_weights: torch.Tensor | None
    label_smoothing: float
    kind: LossKind = "mean-of-losses"

    def __call__(
        self, logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        return committee_loss(
            logits,
            targets,
            class_weights=self.class_weights,
            sample_weight=weights,
            label_smoothing=self.label_smoothing,
            loss=self.kind,
        )


def held_out_nll(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None = None) -> float:
    """Of the mean of the members' softmaxes, summed over items."""
    of_truth = -F.cross_entropy(logits.transpose(1, 2), targets.expand(len(logits), -1), reduction="none")
    return -float(
        (of_truth.logsumexp(0) - torch.tensor(len(logits)).log()).mul(1 if weights is None else weights).sum()
    )


def check_class_weights(given: object) -> None:
    if isinstance(given, Mapping):
        for label, weight in given.items():
            check_positive(f"The class weight of {label!r}", weight)
    elif given is not None and not (isinstance(given, str) and given == "balanced"):
        raise InputError(f'class_weights must be None, "balanced" or a mapping from label to weight, not {given!r}.')


def class_weight_vector(given: ClassWeights, targets: torch.Tensor, classes: tuple[Label, ...]) -> torch.Tensor | None:
    """Balanced is items / (classes present × the class's count), and 0 for an empty class."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        if unknown := [label for label in given if label not in classes]:
            raise InputError(f"class_weights names {unknown[0]!r}, which is not a class. Use the labels of y.")
        return torch.tensor([given.get(label, 1.0) for label in classes], dtype=torch.float32)
    counts = torch.bincount(targets, minlength=len(classes)).float()
    return torch.where(counts > 0, len(targets) / ((counts > 0).sum() * counts), 0.0)
