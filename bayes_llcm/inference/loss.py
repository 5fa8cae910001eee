"""The committee's loss, and its class weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.nn import functional as F

from bayes_llcm._common.labels import Label
from bayes_llcm.errors import InputError, check_positive

ClassWeights = Literal["balanced"] | Mapping[Any, float] | None


@dataclass(frozen=True)
class Loss:
    class_weights: torch.Tensor | None
    label_smoothing: float
    of_mean: bool = False

    def __call__(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The mean of the members' cross-entropies, or with `of_mean` the cross-entropy of their mean probability."""
        logits = logits.transpose(1, 2)  # (members, classes, items)
        if self.of_mean:
            # The log of the summed probabilities, as the logits of one member. Its softmax is their mean.
            logits = logits.log_softmax(1).logsumexp(0, keepdim=True)
        weights = None if self.class_weights is None else self.class_weights.to(logits.device)
        targets = targets.expand(len(logits), -1)
        return F.cross_entropy(logits, targets, weights, label_smoothing=self.label_smoothing)


def held_out_nll(logits: torch.Tensor, targets: torch.Tensor) -> float:
    """Of the mean of the members' softmaxes, summed over items."""
    of_truth = -F.cross_entropy(logits.transpose(1, 2), targets.expand(len(logits), -1), reduction="none")
    return -float((of_truth.logsumexp(0) - torch.tensor(len(logits)).log()).sum())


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
