"""Batches of numbers as one."""

from collections.abc import Sequence
from typing import Any

import torch

from bayes_llcm.errors import InputError
from bayes_llcm.inputs.tensors import DictRows, Rows


def join_rows(batches: Sequence[Any], name: str) -> Any:
    """Batches of either form, one after another."""
    first = batches[0]
    for batch in batches:
        if _item_shapes(batch) != _item_shapes(first):
            raise InputError(
                f"The items of {name} differ in shape: {_item_shapes(first)} and {_item_shapes(batch)}. "
                "Give all one shape, as by padding text to one length."
            )
    if len(batches) == 1:
        return first
    if isinstance(first, torch.Tensor):
        return torch.cat(list(batches))
    return DictRows({key: torch.cat([batch.tensors[key] for batch in batches]) for key in first.tensors})


def _item_shapes(batch: Rows) -> Any:
    if isinstance(batch, torch.Tensor):
        return tuple(batch.shape[1:])
    return {key: _item_shapes(values) for key, values in batch.tensors.items()}
