"""The last layer of a classifier that the user has trained: checked, matched to the labels, and copied."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn
from torch.nn.parameter import is_lazy

from bayes_llcm._common.labels import Label, as_classes, as_labels
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.huggingface import class_names
from bayes_llcm.backbones.logits import with_two_classes
from bayes_llcm.backbones.splitting import plain_head
from bayes_llcm.errors import InputError
from bayes_llcm.inference.examples import Examples, FeatureData
from bayes_llcm.inference.pyro.specification import NotSaved, require_saved
from bayes_llcm.members.heads import Heads

GivenHead = nn.Linear | NotSaved
_FEWEST_JUDGED = 20  # Items. On fewer, a good head may have bad luck, so only one far below chance is refused.


def check_head(head: object) -> None:
    if isinstance(head, NotSaved):  # A loaded model may lack it until it is fitted again.
        return
    if not isinstance(head, nn.Linear):
        raise InputError(
            f"head must be an nn.Linear on the backbone's features, not {type(head).__name__}. "
            "Take both from your network with split_classifier."
        )
    if is_lazy(head.weight) or head.weight.is_meta:
        raise InputError("head has no weights yet. Train it, or load its weights, first.")
    if not all(weight.isfinite().all() for weight in head.parameters()):
        raise InputError("head has weights that are NaN or infinite. Check its training.")


def _layer_of(head: GivenHead) -> nn.Linear:
    require_saved("head", head)
    assert isinstance(head, nn.Linear)
    return head


def as_heads(head: GivenHead, features: torch.Tensor) -> Heads:
    """A copy on the CPU, as one member. It is checked on some of the backbone's `features`."""
    head, width = _layer_of(head), features.shape[1]
    if head.in_features != width:
        raise InputError(
            f"head takes {head.in_features} features, but the backbone gives {width}. "
            "Pass the backbone that it was trained on: everything in the network before the head."
        )
    head = plain_head(head, features[:256].float())
    bias = torch.zeros(head.out_features) if head.bias is None else head.bias
    weight, centre = with_two_classes(head.weight.T).T[None], features.mean(0)
    # Centred, so that dropout gives a feature its mean. A 0 may be far from anything that the head has seen.
    return Heads(weight, with_two_classes(bias) + weight.double() @ centre.double(), centre)


def _check_against_labels(guesses: np.ndarray, targets: np.ndarray, classes: tuple[Label, ...]) -> None:
    """Refuses a head that is no better than chance, or that is clearly better with its outputs in another order."""
    fix = "Check that it is trained, on this backbone and preprocessing, and that classes= names its outputs in order."
    shares = [np.bincount(each, minlength=len(classes)) / len(each) for each in (guesses, targets)]
    accuracy, chance = (guesses == targets).mean(), shares[0] @ shares[1]  # Of its guesses, if they were shuffled.
    two_errors = 2 * np.sqrt(chance * (1 - chance) / len(targets))
    margin = min(two_errors, 0.1 * (1 - chance)) if len(targets) >= _FEWEST_JUDGED else -two_errors
    if accuracy < chance + margin:
        raise InputError(
            f"head is right for {accuracy:.0%} of these items, and a guess would be for {chance:.0%}. {fix}"
        )
    # The best order is found on half of the items and judged on the rest, since it could fit any one half by luck.
    seen, numbers = np.unique(np.concatenate([guesses, targets]), return_inverse=True)
    (guesses, targets), counts = numbers.reshape(2, -1), np.eye(len(seen), dtype=np.float32) / 2  # Ties stay in place.
    judged = np.random.default_rng(0).random(len(targets)) < 0.5
    np.add.at(counts, (guesses[~judged], targets[~judged]), 1)
    order = linear_sum_assignment(counts, maximize=True)[1]
    gains = ((order[guesses] == targets).astype(int) - (guesses == targets))[judged]
    if gains.sum() > 3 * np.sqrt(np.abs(gains).sum()):  # McNemar's test, at three standard errors.
        output = int((counts[range(len(seen)), order] - counts.diagonal()).argmax())
        raise InputError(
            f"head is clearly better with its outputs in another order: its output for {classes[seen[output]]!r} "
            f"fits the label {classes[seen[order[output]]]!r}. {fix}"
        )


class HeadExamples(Examples):
    """Examples whose columns are the head's outputs.

    `classes` names them. Without it, label k is output k, and a label that is text is looked up in the `id2label` of
    a Hugging Face `backbone`.
    """

    def __init__(
        self,
        backbone: Backbone,
        head: GivenHead,
        x: Any,
        y: Any,
        classes: Any,
        groups: Any,
        validation: Any,
        sample_weight: Any,
    ) -> None:
        check_head(head)
        self._head, self._names = _layer_of(head), class_names(backbone) or []
        self._outputs, self._numbered = max(self._head.out_features, 2), classes is None
        classes = as_classes(np.arange(self._outputs) if classes is None else classes)
        if len(classes) != self._outputs:
            raise InputError(
                f"classes names {len(classes)} classes, but head has {self._outputs} outputs. "
                "Name each output, in the head's order."
            )
        super().__init__(x, y, classes, groups, validation, sample_weight)

    def features(self, backbone: Backbone, device: torch.device, progress: bool) -> FeatureData:
        """Also checks the head against the labels."""
        data = super().features(backbone, device, progress)
        with torch.no_grad():
            head = as_heads(self._head, data.train.features)
            guesses = torch.cat([head(chunk)[0].argmax(1) for chunk in data.train.features.split(4096)])
        _check_against_labels(guesses.numpy(), data.train.targets.numpy(), self.classes)
        return data

    def rare_classes(self) -> tuple[Label, ...]:
        """None, since the head may have been trained on many more items than these."""
        return ()

    def _settle(self, labels: np.ndarray) -> None:
        if self._numbered and len(self._names) == self._outputs and isinstance(labels[0], str):
            self._named_classes = tuple(self._names)
        elif self._numbered:
            for row, label in enumerate(as_labels(labels).tolist()):
                if label not in range(self._outputs):
                    raise InputError(
                        f"Row {row} of y has the label {label!r}, but the head's outputs are numbered from 0 to "
                        f"{self._outputs - 1}. Pass classes= with the label of each output, in the head's order."
                    )
        super()._settle(labels)
