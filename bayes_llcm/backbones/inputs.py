"""From images and patches to the tensor that a backbone takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from bayes_llcm.backbones.base import Backbone, Preprocess
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.images import ImageFile, Picture, to_rgb
from bayes_llcm.inputs.patches import OpenFiles, Patch, PatchImage
from bayes_llcm.inputs.tensors import DictRows, Inputs, Rows, join_rows


def preprocess_batch(backbone: Backbone, inputs: Inputs) -> Rows:
    if not isinstance(inputs, list):
        return inputs
    if len({patch_side(backbone, item) for item in inputs}) > 1:
        raise InputError(
            'The "layers" features see patches at another size than regions and whole images, and a backbone '
            'cannot be trained on both at once. Use features="final".'
        )
    # File by file, so that a shuffled batch decodes each once.
    by_file, files = sorted(range(len(inputs)), key=lambda row: str(getattr(inputs[row], "path", ""))), OpenFiles()
    tensors = {row: preprocess_item(backbone, inputs[row], files) for row in by_file}
    return stack_inputs([tensors[row] for row in range(len(inputs))], inputs)


def patch_side(backbone: Backbone, item: Any) -> int | None:
    """The side at which the "layers" features see a patch. None for all other items and features."""
    layers = layers_of(backbone)
    if layers is not None and isinstance(item, PatchImage):
        return layers.side_for(item.image.size)
    if layers is None or not isinstance(item, Patch) or item.region or not item.sides:
        return None
    return layers.side_for(item.sides)


def preprocess_for(backbone: Backbone, item: Any) -> Preprocess:
    preprocess, side = backbone.preprocess, patch_side(backbone, item)
    return replace(preprocess, resize=(side, side)) if side and isinstance(preprocess, Preprocessing) else preprocess


def preprocess_item(backbone: Backbone, item: Picture | PatchImage, files: OpenFiles) -> torch.Tensor:
    """A copy of what the transform gives, since it may reuse that memory for the next item."""
    if isinstance(item, PatchImage):
        return preprocess_for(backbone, item)(to_rgb(item.image)).clone()
    if not isinstance(item, Patch):
        return backbone.preprocess(item.decode() if isinstance(item, ImageFile) else to_rgb(item)).clone()
    views = [preprocess_for(backbone, item)(view).clone() for view in files[item].views(item)]
    if len(views) > 1 and backbone.origin.loaded_as is None:
        raise InputError("Several patch sizes need a backbone from load_backbone. Pass one patch_size.")
    return torch.stack(views) if len(views) > 1 else views[0]


def stack_inputs(tensors: list[Any], items: Sequence[Any]) -> Rows:
    """`items` name the tensors in an error."""
    if isinstance(tensors[0], DictRows):
        return join_rows(tensors, "x")
    for tensor, item in zip(tensors, items, strict=True):
        if tensor.shape != tensors[0].shape:
            raise InputError(
                f"{getattr(item, 'path', 'An image')} gives an input of shape {tuple(tensor.shape)}, and "
                f"others {tuple(tensors[0].shape)}. Use a backbone whose preprocessing resizes them."
            )
    return torch.stack(tensors)
