"""Users' labels in, column numbers out: the one place that decides what a label is."""

import numbers
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from bayes_llcm.errors import InputError

Label = str | int
FEWEST_EXAMPLES = 3  # A class with fewer is never accepted.
_MULTI_LABEL = "Multi-label targets are not supported: give each item one class, or fit a yes-or-no model for each."


def as_labels(values: Any, name: str = "y") -> np.ndarray:
    """One label an item, as an array of integers or of strings."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().numpy()
    # As objects, so that NumPy cannot turn the 1 in [1, "a"] into text.
    array = np.asarray(values) if hasattr(values, "dtype") else np.asarray(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must hold one label an item, but has shape {array.shape}. {fix_for_shape(array)}")
    if array.dtype.kind in "iub":
        return array.astype(bool if array.dtype == bool else np.int64)
    labels = [as_label(value, row, name) for row, value in enumerate(array.tolist())]
    is_text = [isinstance(label, str) for label in labels]
    if any(is_text) and not all(is_text):
        row = is_text.index(not is_text[0])
        raise InputError(f"{name} mixes text and numbers (row {row} is {labels[row]!r}). Use one kind.")
    return np.array(labels, dtype=object if any(is_text) else None if labels else np.int64)


def fix_for_shape(array: np.ndarray) -> str:
    if array.ndim != 2:
        return "Pass a list or an array."
    with suppress(TypeError, ValueError):
        rows = array.astype(np.float64)
        if (rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=0.01):
            return "For one-hot rows, pass their argmax(1)."
    return _MULTI_LABEL


def as_label(value: Any, row: int, name: str) -> Label:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and value.reshape(-1).shape == (1,):
        value = value.item()
    if isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Real) and float(value).is_integer():
        return int(value)  # type: ignore[call-overload]
    is_several = isinstance(value, Collection) and not isinstance(value, bytes)
    fix = _MULTI_LABEL if is_several else "A label is a string or a whole number."
    raise InputError(f"Row {row} of {name} is {value!r}. {fix}")


def is_empty_text(label: object) -> bool:
    """Whether it is text with nothing to see: at most spaces, zero-width spaces and byte-order marks."""
    return isinstance(label, str) and not label.replace("\u200b", "").replace("\ufeff", "").strip()


def check_no_empty_text(labels: Iterable[object], name: str, fix: str = "Label that item, or leave it out.") -> None:
    if (row := next((row for row, label in enumerate(labels) if is_empty_text(label)), None)) is not None:
        raise InputError(f"Row {row} of {name} is an empty text, which is no label. {fix}")


def as_classes(values: Any) -> tuple[Label, ...]:
    """The user's classes, in the user's order."""
    classes = tuple(as_labels(values, "classes").tolist())
    if any(map(is_empty_text, classes)):
        raise InputError("An empty text cannot be a class. Name every class, and leave out items that have no label.")
    repeated = [label for label, count in Counter(classes).items() if count > 1]
    if repeated:
        raise InputError(f"classes names {repeated[0]!r} more than once. Name each class once.")
    return classes


def to_columns(labels: np.ndarray, classes: tuple[Label, ...], name: str = "y") -> np.ndarray:
    column_of = {label: column for column, label in enumerate(classes)}
    columns = np.array([column_of.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    unknown = np.flatnonzero(columns < 0)
    if len(unknown):
        check_no_empty_text(labels, name)
        known = ", ".join(map(repr, classes[:8])) + (", ..." if len(classes) > 8 else "")
        raise InputError(
            f"Row {unknown[0]} of {name} has the label {labels.tolist()[unknown[0]]!r}, which is not among "
            f"the classes ({known}). Rows like it: {len(unknown)}. Leave them out, or name it in classes=."
        )
    return columns


def check_length(name: str, length: int, items: int) -> None:
    if length != items:
        raise InputError(f"{name} has {length} entries for {items} items. Pass one for each item.")


def group_numbers(groups: Any, items: int) -> np.ndarray | None:
    """Each item's group as a number from 0."""
    if groups is None:
        return None
    names = as_labels(groups, "groups")
    check_length("groups", len(names), items)
    return np.unique(names, return_inverse=True)[1]


def rare_classes(labels: np.ndarray, images: np.ndarray) -> tuple[Any, ...]:
    """Those with too few examples to trust. Items with the same number in `images` count as one example."""
    classes = sorted(set(labels.tolist()))
    pairs = np.unique(images * len(classes) + to_columns(labels, tuple(classes)))
    examples = np.bincount(pairs % len(classes), minlength=len(classes))
    return tuple(label for label, count in zip(classes, examples, strict=True) if count < FEWEST_EXAMPLES)
