"""An expert's answers, and the rows that they are for."""

from typing import Any

import numpy as np
import torch

from bayes_llcm._common.labels import Label, as_label, check_no_empty_text, fix_for_shape
from bayes_llcm.errors import InputError


def as_answers(values: Any, classes: tuple[Label, ...], name: str) -> list[Label | None]:
    """An expert's labels, which may name new classes, or be None for "can't tell"."""
    given = np.atleast_1d(np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values, dtype=object))
    if given.ndim != 1:
        raise InputError(f"{name} must hold one label an item, but has shape {given.shape}. {fix_for_shape(given)}")
    answers = [None if value is None else as_label(value, row, name) for row, value in enumerate(given.tolist())]
    check_no_empty_text(answers, name, 'Leave that item out, or pass None for "can\'t tell".')
    spellings, own = set(map(str, classes)), {label: label for label in classes}
    for label in set(answers) - {None, *classes}:
        # Taken as new classes, column numbers or numbers read as text would all count as the model's errors.
        if str(label) in spellings or (isinstance(label, int) and isinstance(classes[0], str)):
            raise InputError(f"{name} holds {label!r}, but the classes are like {classes[0]!r}. Use that kind.")
    return [label if label is None else own.get(label, label) for label in answers]  # True and 1 are one class.


def as_rows(values: Any, items: int, name: str) -> np.ndarray:
    """Distinct positions among `items`, from positions or a mask."""
    rows = np.atleast_1d(np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values))
    if rows.dtype == bool and rows.shape == (items,):
        return np.flatnonzero(rows)
    if not rows.size:
        return np.zeros(0, dtype=np.int64)
    is_whole = rows.ndim == 1 and rows.dtype.kind in "iu"
    if not is_whole or rows.min() < 0 or rows.max() >= items or len(np.unique(rows)) < len(rows):
        raise InputError(f"{name} must hold positions from 0 to {items - 1}, each at most once, or be a mask of them.")
    return rows.astype(np.int64)
