"""From images and patches to the tensor that a backbone takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.backbones.preprocessing import Preprocess, Preprocessing
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.images import ImageFile, to_rgb
from bayes_llcm.inputs.patches import Patch, PatchImage, Photos
from bayes_llcm.inputs.source import Inputs, Picture
from bayes_llcm.inputs.tensors import DictRows, Rows, join_rows


def preprocess_batch(backbone: Backbone, inputs: Inputs) -> Rows:
    if not isinstance(inputs, list):
        return inputs
    if len({point_side(backbone, item) for item in inputs}) > 1:
        raise InputError(
            'The "layers" features see points at another size than regions and whole images, and a backbone '
            'cannot be trained on both at once. Use features="final", or --features final.'
        )
    # Photo by photo, so that a shuffled batch decodes each once.
    by_photo, photos = sorted(range(len(inputs)), key=lambda row: str(getattr(inputs[row], "path", ""))), Photos()
    tensors = {row: preprocess_item(backbone, inputs[row], photos) for row in by_photo}
    return stack_inputs([tensors[row] for row in range(len(inputs))], inputs)


def point_side(backbone: Backbone, item: Any) -> int | None:
    """The side at which the "layers" features see a point's patch. None for all other items and features."""
    layers = layers_of(backbone)
    if layers is not None and isinstance(item, PatchImage):
        return layers.side_for(item.image.size)
    if layers is None or not isinstance(item, Patch) or item.region or not item.sides:
        return None
    return layers.side_for(item.sides)


def preprocess_for(backbone: Backbone, item: Any) -> Preprocess:
    preprocess, side = backbone.preprocess, point_side(backbone, item)
    return replace(preprocess, resize=(side, side)) if side and isinstance(preprocess, Preprocessing) else preprocess


def preprocess_item(backbone: Backbone, item: Picture | PatchImage, photos: Photos) -> torch.Tensor:
    """A copy of what the transform gives, since it may reuse that memory for the next item."""
    if isinstance(item, PatchImage):
        return preprocess_for(backbone, item)(to_rgb(item.image)).clone()
    if not isinstance(item, Patch):
        return backbone.preprocess(item.decode() if isinstance(item, ImageFile) else to_rgb(item)).clone()
    views = [preprocess_for(backbone, item)(view).clone() for view in photos[item].views(item)]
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
