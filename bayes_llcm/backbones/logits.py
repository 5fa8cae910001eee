"""The logits of a backbone that is a whole classifier."""

import torch
from torch.nn import functional as F

from bayes_llcm.backbones.base import Backbone, OutputError
from bayes_llcm.inputs.tensors import ModelInputs, Rows, as_model_inputs


def logits_of(classifier: Backbone, inputs: Rows | ModelInputs) -> torch.Tensor:
    """(items, classes), from a backbone that is a whole classifier."""
    output = classifier._output(as_model_inputs(inputs))
    if any(size != 1 for size in output.shape[2:]):
        raise OutputError(
            f"{classifier.name} gives shape {tuple(output.shape)}, as for segmentation or for each token, but a "
            "classifier's logits are (items, classes). Pool them, or make each pixel or token an item."
        )
    return with_two_classes(output.reshape(output.shape[0], -1).float())


def with_two_classes(logits: torch.Tensor) -> torch.Tensor:
    """One logit z, on the last axis, becomes (0, z), whose softmax gives the second class sigmoid(z)."""
    return F.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits
