"""Users' arrays and indices in, tensors on the CPU out, whatever torch's defaults are."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch

from bayes_llcm.errors import InputError, first_line


def copy_as_tensor(given: Any, name: str) -> torch.Tensor:
    """A tensor, an array, a data frame or nested lists as a private copy, in the dtype that it came in."""
    try:
        if isinstance(given, list | tuple) and given and isinstance(given[0], torch.Tensor):
            with torch.autocast("cpu", enabled=False):  # Autocast refuses to stack the other 16-bit type.
                given = torch.stack([each.cpu() if torch.is_tensor(each) else each for each in given])
        if torch.is_tensor(given):
            return given.detach().to("cpu", copy=True)
        array = np.array(given)
        # pandas gives objects for its nullable numbers, and for columns of several types.
        return torch.from_numpy(np.array(array.tolist()) if array.dtype == object else array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a regular array of numbers ({first_line(error)}).") from error


def as_index(given: Any, name: str) -> slice | torch.Tensor:
    """A position, positions, a mask or a slice, as an index that keeps its axis."""
    if isinstance(given, slice):
        with suppress(TypeError, ValueError):
            if given.indices(0)[2] > 0:
                return given
        raise InputError(f"{name} must be a slice of whole numbers with a step above 0, not {given}.")
    problem = f"{name} must be a position, a slice, whole-number positions or a mask of booleans."
    try:
        index = copy_as_tensor(given, name).reshape(-1)
    except InputError as error:
        raise InputError(problem) from error
    if len(index) and index.is_floating_point():
        raise InputError(problem)
    return index if index.dtype == torch.bool else index.long()


def as_weights(given: Any, items: int | None) -> torch.Tensor:
    weights = copy_as_tensor(given, "sample_weight").float()
    if (
        weights.shape != (items or weights.numel(),)
        or not (weights.isfinite() & (weights >= 0)).all()
        or not weights.any()
    ):
        raise InputError("sample_weight must hold a finite number for each item: none below 0, and not all 0.")
    return weights
