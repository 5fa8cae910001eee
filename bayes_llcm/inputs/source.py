"""Tensors, arrays, images, data sets and loaders, all read as one stream of batches."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler, TensorDataset

from bayes_llcm._common.labels import as_labels, check_length
from bayes_llcm.datasets.items import Items, numbers, texts
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.inputs.patches import Patch, Patches, as_point
from bayes_llcm.inputs.tensors import LABEL_KEYS, DictRows, Rows, as_tensor, check_finite, without_labels

Picture = ImageFile | Image.Image
Inputs = Rows | list[Picture]
_PICTURES = (str, os.PathLike, ImageFile, Image.Image)
_ACCEPTED = "a tensor, an array, a dict of those, a list of image files or PIL images, a Dataset or a DataLoader"


class NoLabels(InputError):
    """Labels were asked for, and there are none."""


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    labels: np.ndarray | None


class Source:
    """`x`, and its labels if `labelled`: `y`, or else the second half of each (input, label) pair.

    An input may be a dict of tensors. Its "label" or "labels" is the label, even in a pair, and never reaches the
    model.
    """

    def __init__(self, x: Any, y: Any = None, *, labelled: bool = False, name: str = "x", hashed: bool = False) -> None:
        self.name, self._labelled = name, labelled
        self.fingerprints: np.ndarray | None = None  # With `hashed`, the first whole pass sets them.
        self._hashed = hashed
        self._items = items = x if isinstance(x, Items) else None
        self.is_embedded = items is not None and items.features is not None  # Its inputs are the backbone's features.
        self.point_sizes: tuple[int, ...] = ()  # A picture of this size is taken as the patch of a point.
        self._patch_sides: set[tuple[int, ...]] = set()  # Of the points seen so far; () for a region.
        self._holds_labels = labelled and y is None
        if items is not None:
            x, y = items.features if self.is_embedded else items.items, items.labels if y is None else y
        if isinstance(x, TensorDataset):
            x, own_labels = self._split(x.tensors)
            y = own_labels if y is None else y
        if isinstance(x, Mapping):
            x, own_labels = self._split(x)
            x, y = DictRows.of(x, name) if isinstance(x, Mapping) else x, own_labels if y is None else y
        if x is None or isinstance(x, (*_PICTURES, set)):
            raise InputError(f"{name} must be {_ACCEPTED}, not {type(x).__name__}. Put a single item in a list.")
        self.columns = tuple(map(str, x.columns)) if hasattr(x, "columns") and hasattr(x, "to_numpy") else None
        self.columns = self.columns if items is None else items.provenance.feature_names
        self._x = x = _as_array_if_numbers(x, name)
        self._is_array = isinstance(x, Rows | np.ndarray)
        self._by_position = not isinstance(x, IterableDataset) and hasattr(x, "__getitem__") and hasattr(x, "__len__")
        if not self._by_position and not isinstance(x, Iterable):
            raise InputError(f"{name} must be {_ACCEPTED}, not {type(x).__name__}.")
        self.shuffles = isinstance(x, DataLoader) and _shuffles(x)
        self.repeatable = not isinstance(x, Iterator)
        self.size = len(x) if self._by_position else _loader_size(x)
        if self.size == 0:
            raise InputError(f"{name} has no items.")
        self._labels_name = labels_name = "y" if name == "x" else f"the y of {name}"
        self.labels = as_labels(y, labels_name) if labelled and y is not None else None
        if self.labels is not None:
            self.require_order("y")
            if self.size is not None:
                check_length(labels_name, len(self.labels), self.size)
        elif labelled and self._is_array:
            raise NoLabels(f"{name} comes without labels. Pass them as y.")
        if self._is_array:
            step = max(1, (1 << 22) // max(1, int(np.prod(x.shape[1:]))))
            for start in range(0, len(x), step):
                check_finite(as_tensor(x[start : start + step]), name, start)

    def require_order(self, what: str) -> None:
        if self.shuffles:
            raise InputError(
                f"{self.name} is a DataLoader that shuffles, so {what} would not line up with its items. "
                "Use shuffle=False, or pass its dataset."
            )

    def require_every_item(self) -> None:
        loader = self._x
        if isinstance(loader, DataLoader) and loader.drop_last and (self.size or 1) % (loader.batch_size or 1):
            raise InputError(f"{self.name} is a DataLoader that drops its last items. Use drop_last=False.")
        if isinstance(loader, DataLoader) and getattr(_sampler(loader), "replacement", False):
            raise InputError(
                f"{self.name} is a DataLoader that samples with replacement, so its one pass would miss items. "
                'Pass its dataset, with class_weights="balanced" if the classes are uneven.'
            )

    def require_columns(self, fitted: tuple[str, ...] | None) -> None:
        if None not in (fitted, self.columns) and fitted != self.columns:
            raise InputError(
                f"The columns of {self.name} are not those that were fitted, in the same order. "
                f"Select them, as in {self.name}[fitted.columns]."
            )

    @property
    def patch_sizes(self) -> tuple[int, ...]:
        """Those that all its points share. Like `regions_only`, it is known once the items have been read."""
        if self._items is not None or isinstance(self._x, Patches):
            return self._x.sizes if self._items is None else self._items.patch_sizes
        sides = self._patch_sides - {()}
        return next(iter(sides)) if len(sides) == 1 else ()

    @property
    def regions_only(self) -> bool:
        has_regions = () in self._patch_sides if self._items is None else bool(self._items.places[:, 2:].any())
        return has_regions and not self.patch_sizes

    def photo_numbers(self) -> np.ndarray | None:
        """Each item's photo, where the items are known to be cut from photos."""
        if self._items is not None:
            return self._items.photo_numbers
        if isinstance(self._x, Sequence) and all(isinstance(item, ImageFile) for item in self._x):
            return numbers(texts(os.fspath(item.path) for item in self._x))
        return None

    def as_features(self) -> torch.Tensor | None:
        """An array as (items, features) in float32 on the CPU, sharing its memory if it is that already."""
        if not self._is_array or isinstance(self._x, DictRows) or not np.prod(self._x.shape):
            return None
        features = as_tensor(self._x).flatten(1).to("cpu", torch.float32)
        check_finite(features, self.name)
        self.fingerprints = fingerprints(features) if self._hashed else None
        return features

    def batches(self, size: int, *, shuffle: bool = False, share: tuple[int, int] = (0, 1)) -> Iterator[Batch]:
        """A loader keeps its own batch size and order. A `share` (r, n) is every n-th item, from the r-th."""
        if share[1] > 1 and (not self._by_position or min(size, len(self._x)) < 2 * share[1]):
            raise InputError(
                f"To train on {share[1]} processes, {self.name} must be a tensor, list or Dataset, "
                f"with two items of a batch for each."
            )
        done, hashes = 0, []
        for inputs, labels in self._indexed(size, shuffle, share) if self._by_position else self._streamed(size):
            if not self._is_array and not isinstance(inputs, list):
                check_finite(inputs, self.name, done)
            if not self._labelled:
                labels = None
            elif self.labels is not None and not self._by_position:
                labels = self.labels[done : done + len(inputs)]
            elif labels is None:
                raise NoLabels(f"{self.name} comes without labels. Pass them as y, or yield (input, label).")
            elif self.labels is None:
                labels = as_labels(labels, f"the labels of {self.name}")
                check_length(f"A batch of labels of {self.name}", len(labels), len(inputs))
            done += len(inputs)
            if self._hashed and self.fingerprints is None:
                hashes.append(fingerprints(inputs))
            yield Batch(inputs, labels)
        if not done:
            raise InputError(f"{self.name} has no items.")
        if self.labels is not None and not self._by_position:
            check_length(self._labels_name, len(self.labels), done)
        if hashes:
            self.fingerprints = np.concatenate(hashes)

    def _indexed(self, size: int, shuffle: bool, share: tuple[int, int]) -> Iterator[tuple[Inputs, Any]]:
        order = torch.randperm(len(self._x)).numpy() if shuffle else None
        starts = list(range(0, len(self._x), size))
        if shuffle and len(starts) > 1 and 0 < len(self._x) % size < 2 * share[1]:
            starts.pop()  # Batch norm cannot train on one item, so a small rest joins the batch before.
        for start, stop in zip(starts, [*starts[1:], len(self._x)], strict=True):
            rows: Any = slice(start, stop) if order is None else order[start + share[0] : stop : share[1]]
            if self._is_array:
                inputs: Inputs = as_tensor(self._x[rows])
                labels = None
            else:
                positions = range(start, stop) if order is None else rows.tolist()
                inputs, labels = self._collate([_copied(self._x[position]) for position in positions])
            yield inputs, (labels if self.labels is None else self.labels[rows])

    def _streamed(self, size: int) -> Iterator[tuple[Inputs, Any]]:
        stream = map(_copied, self._x)
        if isinstance(self._x, IterableDataset) or getattr(self._x, "batch_sampler", True) is None:
            while items := list(itertools.islice(stream, size)):
                yield self._collate(items)
            return
        for batch in stream:
            if isinstance(batch, _PICTURES):
                raise InputError(f"{self.name} yields single images, not batches. Pass list({self.name}).")
            inputs, labels = (batch, None) if _is_pictures(batch) else self._split(batch)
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

    def _split(self, item: Any) -> tuple[Any, Any]:
        """An item or a batch as its input and its label, which is None where there is none."""
        parts = item if isinstance(item, list | tuple) and item and not _is_numbers(item) else (item,)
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
        inputs, labels = zip(*map(self._split, items), strict=True)
        return self._stack(inputs), (None if labels[0] is None else list(labels))

    def _stack(self, inputs: Any) -> Inputs:
        if _is_pictures(inputs):
            patches = (item for item in inputs if isinstance(item, Patch) and item.sides)
            self._patch_sides.update(() if patch.region else patch.sides for patch in patches)
            pictures = (item if isinstance(item, Picture) else ImageFile(item) for item in inputs)
            return [as_point(picture, self.point_sizes) for picture in pictures]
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
        return list(item) if _is_numbers(item) else [_copied(part) for part in item]
    if isinstance(item, torch.Tensor):
        return item.detach().clone()
    return item.copy() if isinstance(item, np.ndarray) else item


def _as_array_if_numbers(x: Any, name: str) -> Any:
    if hasattr(x, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    if isinstance(x, np.ndarray) and x.dtype.kind in "OU":
        if x.ndim == 2 and len(x) and x.shape[1] > 1 and (text := [cell for cell in x[0] if isinstance(cell, str)]):
            raise InputError(f"{name} has a column of text, such as {str(text[0])!r}. Pass the features alone.")
        x = x.tolist()
    if isinstance(x, list | tuple) and x and _is_numbers(x[0]):
        try:
            x = np.asarray(x, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be rows of numbers, all as long ({first_line(error)}).") from error
    if isinstance(x, torch.Tensor | np.ndarray) and len(x.shape) < 2 and x.shape != (0,):
        raise InputError(f"{name} has shape {tuple(x.shape)}, but needs one row an item: (items, features).")
    return x


def _is_numbers(item: Any) -> bool:
    if isinstance(item, list | tuple):
        # A pair such as ([0.1, 0.2], "sand") is an input with its label.
        return bool(item) and _is_numbers(item[0]) and np.isscalar(item[0]) == np.isscalar(item[-1])
    return isinstance(item, int | float | np.number)


def _is_pictures(items: Any) -> bool:
    return isinstance(items, Sequence) and bool(items) and all(isinstance(item, _PICTURES) for item in items)


def _sampler(loader: DataLoader) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.sampler)


def _shuffles(loader: DataLoader) -> bool:
    sampler = _sampler(loader)
    if isinstance(loader.dataset, IterableDataset) or isinstance(sampler, SequentialSampler):
        return False
    return "Random" in type(sampler).__name__ or bool(getattr(sampler, "shuffle", False))


def _loader_size(x: Any) -> int | None:
    try:
        return len(x.batch_sampler.sampler)
    except (AttributeError, TypeError):
        return None
