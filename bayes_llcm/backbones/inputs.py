"""From images and patches to the tensor that a backbone takes."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import torch

from bayes_llcm.backbones.base import Backbone, Preprocess
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.images import ImageFile, Picture, to_rgb
from bayes_llcm.inputs.joining import join_rows
from bayes_llcm.inputs.patches import OpenFiles, Patch, PatchImage
from bayes_llcm.inputs.source import Batch
from bayes_llcm.inputs.tensors import DictRows, Inputs, Rows


def preprocess_batch(backbone: Backbone, inputs: Inputs) -> Rows:
    if not isinstance(inputs, list):
        return inputs
    if len({patch_side(backbone, item) for item in inputs}) > 1:
        raise InputError(
            'The "layers" features see patches at another size than regions and whole images, and a backbone '
            'cannot be trained on both at once. Use features="final".'
        )
    # File by file, so that a shuffled batch decodes each once.
    by_file = sorted(range(len(inputs)), key=lambda row: str(getattr(inputs[row], "path", "")))
    runs = [list(rows) for _, rows in groupby(by_file, key=lambda row: getattr(inputs[row], "path", None))]

    def prepare(rows: list[int]) -> list[torch.Tensor]:
        files = OpenFiles()
        return [preprocess_item(backbone, inputs[row], files) for row in rows]

    with ThreadPoolExecutor(decoding_threads()) as pool:
        done = (pool.map if suits_threads(backbone, inputs) else map)(prepare, runs)
        tensors = dict(zip(by_file, chain.from_iterable(done), strict=True))
    return stack_inputs([tensors[row] for row in range(len(inputs))], inputs)


def preprocessed_ahead(backbone: Backbone, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Image files are decoded while the caller works on the batch before."""
    waiting: deque[tuple[Batch, Future[Rows]]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for batch in chain(batches, [None]):
            is_ahead = batch is not None and suits_threads(backbone, batch.inputs)
            if batch is not None and is_ahead:
                waiting.append((batch, pool.submit(preprocess_batch, backbone, batch.inputs)))
            while len(waiting) > is_ahead:
                earlier, inputs = waiting.popleft()
                yield replace(earlier, inputs=inputs.result())
            if batch is not None and not is_ahead:
                yield replace(batch, inputs=preprocess_batch(backbone, batch.inputs))


def suits_threads(backbone: Backbone, inputs: Inputs) -> bool:
    """A user's transform may draw random numbers or keep state, so it stays on the caller's thread."""
    is_plain = isinstance(inputs, list) and isinstance(backbone.preprocess, Preprocessing)
    return is_plain and all(isinstance(item, ImageFile) for item in inputs)


def decoding_threads() -> int:
    """This process's share of the cores, since a GPU can take images faster than a few cores decode them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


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
