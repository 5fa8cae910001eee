"""Lists, data sets and loaders, whose items or batches are read one at a time and may hold their labels."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.images import ImageFile, Picture
from bayes_llcm.inputs.patches import Patch, as_patch
from bayes_llcm.inputs.tensors import LABEL_KEYS, DictRows, Inputs, as_tensor, is_numbers, without_labels

_PICTURES = (str, os.PathLike, ImageFile, Image.Image)
_ACCEPTED = "a tensor, an array, a dict of those, a list of image files or PIL images, a Dataset or a DataLoader"


class Collator:
    def __init__(self, x: Any, name: str, holds_labels: bool) -> None:
        self._x, self.name, self._holds_labels = x, name, holds_labels
        self.fitted_sizes: tuple[int, ...] = ()  # An image of just this size is taken as a patch.
        self._sides: set[tuple[int, ...]] = set()  # Of the patches seen so far.
        self.by_position = not isinstance(x, IterableDataset) and hasattr(x, "__getitem__") and hasattr(x, "__len__")
        if x is None or isinstance(x, (*_PICTURES, set)):
            raise InputError(f"{name} must be {_ACCEPTED}, not {type(x).__name__}. Put a single item in a list.")
        if not self.by_position and not isinstance(x, Iterable):
            raise InputError(f"{name} must be {_ACCEPTED}, not {type(x).__name__}.")

    @property
    def size(self) -> int | None:
        try:
            return len(self._x if self.by_position else self._x.batch_sampler.sampler)
        except (AttributeError, TypeError):
            return None

    @property
    def shuffles(self) -> bool:
        if not isinstance(self._x, DataLoader) or isinstance(self._x.dataset, IterableDataset):
            return False
        sampler = _sampler(self._x)
        return "Random" in type(sampler).__name__ or bool(getattr(sampler, "shuffle", False))

    @property
    def patch_sizes(self) -> tuple[int, ...]:
        """Those that all its patches share. They are known once the items have been read."""
        return next(iter(self._sides)) if len(self._sides) == 1 else ()

    def image_numbers(self) -> np.ndarray | None:
        if isinstance(self._x, Sequence) and all(isinstance(item, ImageFile) for item in self._x):
            return np.unique([os.fspath(item.path) for item in self._x], return_inverse=True)[1]
        return None

    def require_every_item(self) -> None:
        loader = self._x
        if isinstance(loader, DataLoader) and loader.drop_last and (self.size or 1) % (loader.batch_size or 1):
            raise InputError(f"{self.name} is a DataLoader that drops its last items. Use drop_last=False.")
        if isinstance(loader, DataLoader) and getattr(_sampler(loader), "replacement", False):
            raise InputError(
                f"{self.name} is a DataLoader that samples with replacement, so its one pass would miss items. "
                'Pass its dataset, with class_weights="balanced" if the classes are uneven.'
            )

    def at(self, positions: Iterable[int]) -> tuple[Inputs, Any]:
        return self._collate([_copied(self._x[position]) for position in positions])

    def streamed(self, size: int) -> Iterator[tuple[Inputs, Any]]:
        stream = map(_copied, self._x)
        if isinstance(self._x, IterableDataset) or getattr(self._x, "batch_sampler", True) is None:
            while items := list(itertools.islice(stream, size)):
                yield self._collate(items)
            return
        for batch in stream:
            if isinstance(batch, _PICTURES):
                raise InputError(f"{self.name} yields single images, not batches. Pass list({self.name}).")
            inputs, labels = (batch, None) if _is_pictures(batch) else self.split(batch)
            if isinstance(inputs, Mapping):
                yield self._dict_batch(inputs), labels
                continue
            if getattr(inputs, "ndim", 2) < 2:
                raise InputError(f"{self.name} yields single rows, not batches. Pass list({self.name}).")
            yield (as_tensor(inputs) if hasattr(inputs, "shape") else self._stack(inputs)), labels

    def _dict_batch(self, batch: Mapping[str, Any]) -> DictRows:
        for key, values in batch.items():
            # A DataLoader turns its items' lists into a list of tensors, with the items on the second axis.
            if isinstance(values, list | tuple) and any(map(torch.is_tensor, values)):
                raise InputError(
                    f"The {key!r} of {self.name} comes as a list of tensors. Have its data set give tensors, not lists."
                )
        return DictRows.of(batch, self.name)

    def split(self, item: Any) -> tuple[Any, Any]:
        """An item or a batch as its input and its label, which is None where there is none."""
        parts = item if isinstance(item, list | tuple) and item and not is_numbers(item) else (item,)
        inputs = parts[0]
        if isinstance(inputs, Mapping):
            named = next((inputs[key] for key in LABEL_KEYS if key in inputs), None)
            inputs = self._picture_or_dict(without_labels(inputs))
            if named is not None:
                return inputs, named
        if len(parts) > 2 and self._holds_labels:
            raise InputError(
                f"Each item of {self.name} has {len(parts)} parts, so its label is unclear. Yield (input, label), with "
                "several inputs in one dict. Or pass the labels as y, and the first part alone is the input."
            )
        return inputs, (parts[1] if len(parts) > 1 else None)

    def _picture_or_dict(self, inputs: dict[str, Any]) -> Any:
        """Of a row or of columns with PIL images, as in a Hugging Face data set, those images. Text is left out."""
        firsts = {key: each[0] if isinstance(each, list) and each else each for key, each in inputs.items()}
        picture = next((key for key, first in firsts.items() if isinstance(first, Image.Image)), None)
        if picture is None:
            return inputs
        if others := [key for key, first in firsts.items() if key != picture and not isinstance(first, str)]:
            raise InputError(
                f"{self.name} has {others[0]!r} beside the images in {picture!r}. Keep only the images and a "
                '"label", or turn the images into tensors for a model that takes both.'
            )
        return inputs[picture]

    def _collate(self, items: list[Any]) -> tuple[Inputs, Any]:
        inputs, labels = zip(*map(self.split, items), strict=True)
        return self._stack(inputs), (None if labels[0] is None else list(labels))

    def _stack(self, inputs: Any) -> Inputs:
        if _is_pictures(inputs):
            self._sides.update(
                item.sides for item in inputs if isinstance(item, Patch) and item.sides and not item.region
            )
            pictures = (item if isinstance(item, Picture) else ImageFile(item) for item in inputs)
            return [as_patch(picture, self.fitted_sizes) for picture in pictures]
        if isinstance(inputs, Sequence) and inputs and all(isinstance(item, Mapping) for item in inputs):
            if odd := next((item.keys() ^ inputs[0].keys() for item in inputs if item.keys() != inputs[0].keys()), ()):
                raise InputError(f"Only some items of {self.name} have {odd.pop()!r}. Give all the same keys.")
            return DictRows.of({key: [item[key] for item in inputs] for key in inputs[0]}, self.name)
        try:
            return torch.stack([as_tensor(item) for item in inputs])
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"The items of {self.name} must be images or arrays of one shape, alone or as "
                f"(input, label) ({first_line(error)})."
            ) from error


def _copied(item: Any) -> Any:
    """An item or a batch in memory of its own, since a data set or a loader may write the next one over it."""
    if isinstance(item, Mapping):
        return {key: _copied(values) for key, values in item.items()}
    if isinstance(item, list | tuple):
        return list(item) if is_numbers(item) else [_copied(part) for part in item]
    if isinstance(item, torch.Tensor):
        return item.detach().clone()
    return item.copy() if isinstance(item, np.ndarray) else item


def _is_pictures(items: Any) -> bool:
    return isinstance(items, Sequence) and bool(items) and all(isinstance(item, _PICTURES) for item in items)


def _sampler(loader: DataLoader) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.sampler)
