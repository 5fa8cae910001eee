"""A frozen backbone's pass over images and tensors: each is decoded and seen once, then comes from the cache."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from bayes_llcm._common.half_precision import half_precision
from bayes_llcm._common.runtime import digest, evaluating, module_digest, standard_steps
from bayes_llcm.backbones.base import Backbone, on_device
from bayes_llcm.backbones.cache import FeatureCache
from bayes_llcm.backbones.extraction import FeatureBatch, Forward, to_device
from bayes_llcm.backbones.inputs import (
    decoding_threads,
    patch_side,
    preprocess_for,
    preprocess_item,
    stack_inputs,
    suits_threads,
)
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.backbones.speed import accelerated, items_at_once
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.images import ImageFile, UnreadableImage
from bayes_llcm.inputs.patches import OpenFiles, Patch
from bayes_llcm.inputs.source import Batch
from bayes_llcm.inputs.tensors import Rows, digest_parts

# Part of every cache key. Raise it when decoding or preprocessing changes what a network sees.
_PIPELINE_VERSION = "1"
_WORTH_ACCELERATING = 8  # Items.


@standard_steps
def run_backbone(
    backbone: Backbone, batches: Iterator[Batch], size: int | None, device: torch.device, forward: Forward | None
) -> Iterator[FeatureBatch]:
    """`forward` takes the place of the backbone's own pass, for members that share only its preprocessing."""
    done, width = 0, None
    with ExitStack() as resources:
        cache = None
        if backbone.cache and forward is None:
            cache = FeatureCache(_fingerprint(backbone, device), in_half_precision(backbone))
            resources.enter_context(closing(cache))
        pool = resources.enter_context(ThreadPoolExecutor(decoding_threads()))
        extractor = _Extractor(backbone, device, cache, pool, size, forward)
        for batch, prepared in extractor.prepare_ahead(batches):
            items = None if prepared is None else list(prepared)
            faults = {row: item for row, item in enumerate(items or ()) if isinstance(item, UnreadableImage)}
            features = extractor.finish(batch, items)
            if len(features) and (features.shape[1] != (width := width or features.shape[1]) or not width):
                what = "features" if forward is None else "members"
                raise InputError(
                    f"Item {done} has {features.shape[1]} {what}, and the first {width}. "
                    "All need the same number, above 0."
                )
            yield FeatureBatch(features, batch.labels, faults)
            done += len(batch.inputs)


def in_half_precision(backbone: Backbone) -> bool:
    """The "layers" features are many, and normalised, so they are rounded to 16 bits to halve their room."""
    return layers_of(backbone) is not None


def _fingerprint(backbone: Backbone, device: torch.device) -> str:
    """Accelerators and the fast path round differently, so their features are kept apart."""
    variant = ("" if device.type == "cpu" else device.type) + (" fast" if backbone.origin.fast else "")
    weights = backbone.known_digest or module_digest(backbone.module)
    return digest(_PIPELINE_VERSION + variant + backbone.extra_repr(), backbone.name, weights)


@dataclass(frozen=True)
class _Item:
    """Either `features` from the cache, or `inputs` for the network."""

    key: str
    features: torch.Tensor | None
    inputs: Any


class _Extractor:
    def __init__(
        self,
        backbone: Backbone,
        device: torch.device,
        cache: FeatureCache | None,
        pool: ThreadPoolExecutor,
        size: int | None,
        forward: Forward | None,
    ) -> None:
        self._backbone, self._device, self._cache, self._pool = backbone, device, cache, pool
        self._network: Backbone | None = None
        self._files, self._forward = OpenFiles(), forward
        self._accelerates = (size or _WORTH_ACCELERATING) >= _WORTH_ACCELERATING

    def prepare_ahead(
        self, batches: Iterator[Batch]
    ) -> Iterator[tuple[Batch, Iterator[_Item | UnreadableImage] | None]]:
        """Threads decode the next batch while the network runs on this one."""
        waiting = None
        for batch in batches:
            if not isinstance(batch.inputs, list):  # Not ahead: a loader may reuse its buffer.
                yield batch, (None if self._cache is None else map(self._prepare, batch.inputs))
                continue
            from_disk = suits_threads(self._backbone, batch.inputs)
            started = batch, (self._pool.map if from_disk else map)(self._prepare, batch.inputs)
            if waiting is not None:
                yield waiting
            waiting = started
        if waiting is not None:
            yield waiting

    def _prepare(self, item: Any) -> _Item | UnreadableImage:
        try:
            return self._look_up(item)
        except UnreadableImage as fault:
            return fault

    def _look_up(self, item: Any) -> _Item:
        preprocess, cache = preprocess_for(self._backbone, item), self._cache
        if isinstance(item, Patch) and isinstance(preprocess, Preprocessing):
            key = "" if cache is None else digest(self._files[item].digest(), repr(item.boxes), repr(preprocess))
            features = None if cache is None else cache.get(key)
            return _Item(
                key, features, preprocess_item(self._backbone, item, self._files) if features is None else None
            )
        if isinstance(item, ImageFile) and isinstance(preprocess, Preprocessing):
            content = item.read()
            key = "" if cache is None else digest(content, repr(item.crop), repr(preprocess))
            if cache is not None and (features := cache.get(key)) is not None:
                return _Item(key, features, None)
            coarse = self._backbone.origin.fast and self._forward is None
            side = int(np.max(preprocess.resize)) if coarse and preprocess.resize else None
            return _Item(key, None, preprocess(item.decode(content, side)))
        if not isinstance(item, Rows):
            item = preprocess_item(self._backbone, item, self._files)
        # No description of an arbitrary transform can be trusted, so its output is the key.
        key = "" if cache is None else digest(*digest_parts(item))
        return _Item(key, None if cache is None else cache.get(key), item)

    def finish(self, batch: Batch, prepared: list[_Item | UnreadableImage] | None) -> torch.Tensor:
        """A row for each readable item."""
        if prepared is None:
            assert not isinstance(batch.inputs, list)
            return self._run(batch.inputs)
        items = {row: item for row, item in enumerate(prepared) if isinstance(item, _Item)}
        rows: dict[int, Any] = {row: item.features for row, item in items.items()}
        by_side: dict[int | None, list[int]] = {}  # Patches may be seen at another size than the other items.
        for row in (row for row, features in rows.items() if features is None):
            by_side.setdefault(patch_side(self._backbone, batch.inputs[row]), []).append(row)
        for new in by_side.values():
            inputs = [items[row].inputs for row in new]
            features = self._run(stack_inputs(inputs, [batch.inputs[row] for row in new]))
            if self._cache is not None and features.isfinite().all():
                self._cache.put([items[row].key for row in new], features)
            rows.update(zip(new, features, strict=True))
        return torch.stack(list(rows.values())) if rows else torch.empty(0)

    def _run(self, inputs: Rows) -> torch.Tensor:
        if self._forward is not None:
            with torch.no_grad():
                return within_memory(self._forward, inputs, self._device)
        if isinstance(self._backbone.module, nn.Identity) and isinstance(inputs, torch.Tensor):
            return inputs.flatten(1).float().cpu()
        if self._network is None:
            self._network = on_device(self._backbone, self._device)
            if self._accelerates and isinstance(inputs, torch.Tensor):
                self._network = accelerated(self._network, to_device(inputs[:1], self._device))
        fast = self._backbone.origin.fast
        step = (fast and items_at_once(self._backbone, inputs, self._device)) or len(inputs)
        parts = (inputs[start : start + step] for start in range(0, len(inputs), step))
        with evaluating(self._network), half_precision(self._device, fast):
            features = torch.cat([within_memory(self._network, part, self._device) for part in parts])
        return features.half().float() if in_half_precision(self._backbone) else features


def within_memory(network: Forward, inputs: Rows, device: torch.device) -> torch.Tensor:
    """A copy of the result on the CPU, since a network may reuse its memory. A batch that does not fit is halved."""
    try:
        return network(to_device(inputs, device)).to("cpu", copy=True)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        if len(inputs) == 1:
            raise InputError(f"One item does not fit in the memory of {device}. Use the device cpu.") from error
    # Outside the handler, whose traceback still holds the failed batch.
    middle = len(inputs) // 2
    return torch.cat([within_memory(network, half, device) for half in (inputs[:middle], inputs[middle:])])
