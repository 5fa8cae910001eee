"""Tensors, arrays, images, data sets and loaders, all read as one stream of batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from bayes_llcm._common.labels import as_labels, check_length
from bayes_llcm.errors import InputError, first_line, some
from bayes_llcm.inputs.described import description_of
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.tensors import DictRows, Inputs, Rows, as_tensor, check_finite, is_numbers

if TYPE_CHECKING:
    from bayes_llcm.inputs.collate import Collator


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
        self._known = known = description_of(x)
        self.is_embedded = known is not None and known.are_features
        holds_labels = labelled and y is None
        if known is not None:
            x, y = known.inputs, known.labels if y is None else y
        if isinstance(x, TensorDataset | Mapping):
            x, own_labels = _collator([], name, holds_labels).split(x.tensors if isinstance(x, TensorDataset) else x)
            x, y = DictRows.of(x, name) if isinstance(x, Mapping) else x, own_labels if y is None else y
        self.columns = tuple(map(str, x.columns)) if hasattr(x, "columns") and hasattr(x, "to_numpy") else None
        self.columns = self.columns if known is None else known.columns
        self._x = x = _as_array_if_numbers(x, name)
        self._in_memory = isinstance(x, Rows | np.ndarray)
        self._collator = collator = None if self._in_memory else _collator(x, name, holds_labels)
        self._by_position = collator is None or collator.by_position
        self.shuffles = collator is not None and collator.shuffles
        self.repeatable = not isinstance(x, Iterator)
        self.size = len(x) if collator is None else collator.size
        if self.size == 0:
            raise InputError(f"{name} has no items.")
        self._labels_name = labels_name = "y" if name == "x" else f"the y of {name}"
        self.labels = as_labels(y, labels_name) if labelled and y is not None else None
        if self.labels is not None:
            self.require_order("y")
            if self.size is not None:
                check_length(labels_name, len(self.labels), self.size)
        elif labelled and self._in_memory:
            raise NoLabels(f"{name} comes without labels. Pass them as y.")
        if self._in_memory:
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
        if self._collator is not None:
            self._collator.require_every_item()

    def require_columns(self, fitted: tuple[str, ...] | None) -> None:
        if None not in (fitted, self.columns) and fitted != self.columns:
            raise InputError(
                f"The columns of {self.name} are not those that were fitted, in the same order. "
                f"Select the fitted ones: {some(fitted or (), 8)}."
            )

    def expect_patches(self, sizes: tuple[int, ...]) -> None:
        """From now on, an image of just that size is taken as a patch that the user has cut out."""
        if self._collator is not None:
            self._collator.fitted_sizes = sizes

    @property
    def patch_sizes(self) -> tuple[int, ...]:
        """Those that all its patches share. They are known once the items have been read."""
        origin = self._known or self._collator
        return () if origin is None else origin.patch_sizes

    def image_numbers(self) -> np.ndarray | None:
        """A number for each item, which the patches of one image share. None if that is not known."""
        origin = self._known or self._collator
        return None if origin is None else origin.image_numbers()

    def among(self, known: np.ndarray) -> np.ndarray:
        """After a whole pass, a mask of the items with `known` fingerprints. Embedded items bring theirs."""
        assert self.fingerprints is not None
        return self._known.tuned if self._known and self.is_embedded else np.isin(self.fingerprints, known)

    def subset(self, rows: np.ndarray) -> Any:
        """Those items, in a form that a `Source` takes."""
        if not self._by_position or self.is_embedded:
            raise InputError(f"{self.name} must hold the backbone's inputs as a tensor, a list or a Dataset.")
        if isinstance(self._x, DictRows):
            return self._x[rows].tensors
        return self._x[rows] if self._in_memory else Subset(self._x, rows.tolist())

    @property
    def is_array(self) -> bool:
        """Whether it is one array or tensor of numbers, and not a dict of them."""
        return self._in_memory and not isinstance(self._x, DictRows) and bool(np.prod(self._x.shape))

    def as_features(self) -> torch.Tensor | None:
        """An array as (items, features) on the CPU, in float32 unless that would round a column's variation away."""
        if not self.is_array:
            return None
        features = as_tensor(self._x).flatten(1).cpu()
        spread = features.amax(0).double() - features.amin(0).double()
        is_lost = features.element_size() >= 4 and ((spread > 0) & (spread < 1e-4 * features[0].abs())).any()
        features = features.double() if is_lost and features.dtype != torch.float32 else features.float()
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
        stream = None if self._by_position else self._collator
        for inputs, labels in self._indexed(size, shuffle, share) if stream is None else stream.streamed(size):
            if not self._in_memory and not isinstance(inputs, list):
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
            if self._collator is None:
                inputs: Inputs = as_tensor(self._x[rows])
                labels = None
            else:
                inputs, labels = self._collator.at(range(start, stop) if order is None else rows.tolist())
            yield inputs, (labels if self.labels is None else self.labels[rows])


def _collator(x: Any, name: str, holds_labels: bool) -> "Collator":
    from bayes_llcm.inputs.collate import Collator  # Here, since it loads Pillow, which arrays do not need.

    return Collator(x, name, holds_labels)


def _as_array_if_numbers(x: Any, name: str) -> Any:
    if hasattr(x, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if hasattr(x, "to_numpy"):
        x = x.to_numpy()
    if isinstance(x, np.ndarray) and x.dtype.kind in "OU":
        if x.ndim == 2 and len(x) and x.shape[1] > 1 and (text := [cell for cell in x[0] if isinstance(cell, str)]):
            raise InputError(f"{name} has a column of text, such as {str(text[0])!r}. Pass the features alone.")
        x = x.tolist()
    if isinstance(x, list | tuple) and x and is_numbers(x[0]):
        try:
            x = np.asarray(x, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be rows of numbers, all as long ({first_line(error)}).") from error
    if isinstance(x, torch.Tensor | np.ndarray) and len(x.shape) < 2 and x.shape != (0,):
        raise InputError(f"{name} has shape {tuple(x.shape)}, but needs one row an item: (items, features).")
    return x
