"""The last layer of a classifier that the user has trained: checked, matched to the labels, and copied."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from bayes_llcm._labels import Label, as_classes, as_labels
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inference.examples import Examples, FeatureData
from bayes_llcm.inference.heads import Heads
from bayes_llcm.inference.last_layer_model import NotSaved, require_saved

GivenHead = nn.Linear | NotSaved
_FEWEST_JUDGED = 20  # Items. On fewer, a good head may be wrong by bad luck.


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
    if head.out_features < 2:
        raise InputError(
            "head gives one logit, and a softmax needs one for each class. "
            "For two classes, use an nn.Linear with two outputs whose first row and first bias are 0."
        )


def _layer_of(head: GivenHead) -> nn.Linear:
    require_saved("head", head)
    assert isinstance(head, nn.Linear)
    return head


def as_heads(head: GivenHead, width: int) -> Heads:
    """A copy on the CPU, as one member. `width` is the number of features that the backbone gives."""
    head = _layer_of(head)
    if head.in_features != width:
        raise InputError(
            f"head takes {head.in_features} features, but the backbone gives {width}. "
            "Pass the backbone that it was trained on: everything in the network before the head."
        )
    bias = torch.zeros(head.out_features) if head.bias is None else head.bias
    return Heads(head.weight[None].cpu().clone(), bias[None].cpu().clone())


class HeadExamples(Examples):
    """Examples whose columns are the head's outputs. `classes` names them; without it, label k is output k."""

    def __init__(self, head: GivenHead, x: Any, y: Any, classes: Any, groups: Any, validation: Any) -> None:
        check_head(head)
        self._head = _layer_of(head)
        self._outputs, self._numbered = self._head.out_features, classes is None
        classes = as_classes(np.arange(self._outputs) if classes is None else classes)
        if len(classes) != self._outputs:
            raise InputError(
                f"classes names {len(classes)} classes, but head has {self._outputs} outputs. "
                "Name each output, in the head's order."
            )
        super().__init__(x, y, classes, groups, validation)

    def features(self, backbone: Backbone, device: torch.device, progress: bool) -> FeatureData:
        """Also warns where the head does little better than guessing, as when its outputs are in another order."""
        data = super().features(backbone, device, progress)
        with torch.no_grad():
            head = as_heads(self._head, data.train.features.shape[1])
            guesses = torch.cat([head(chunk)[0].argmax(1) for chunk in data.train.features.split(4096)])
        accuracy, chance = float((guesses == data.train.targets).float().mean()), 1 / self._outputs
        if len(guesses) >= _FEWEST_JUDGED and accuracy < chance + 0.1 * (1 - chance):
            warn(
                f"head is right for {accuracy:.0%} of these items, and a guess would be for {chance:.0%}. Check that "
                "it is trained, on this backbone and preprocessing, and that classes= names its outputs in order."
            )
        return data

    def rare_classes(self) -> tuple[Label, ...]:
        """None, since the head may have been trained on many more items than these."""
        return ()

    def _settle(self, labels: np.ndarray) -> None:
        if self._numbered:
            for row, label in enumerate(as_labels(labels).tolist()):
                if label not in range(self._outputs):
                    raise InputError(
                        f"Row {row} of y has the label {label!r}, but the head's outputs are numbered from 0 to "
                        f"{self._outputs - 1}. Pass classes= with the label of each output, in the head's order."
                    )
        super()._settle(labels)
