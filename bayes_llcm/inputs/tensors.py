"""Items as numbers: a tensor with a row for each item, or a dict of such tensors."""

from collections.abc import Callable, Iterator, KeysView, Mapping
from typing import Any, overload

import numpy as np
import torch

from bayes_llcm.errors import InputError, first_line

ModelInputs = torch.Tensor | dict[str, torch.Tensor]  # A batch, as the user's code gets it.
LABEL_KEYS = ("label", "labels")


class DictRows:
    """A dict of tensors that is counted and indexed by item, as a tensor is by row. A key gives its tensor."""

    ndim = 1

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.tensors = dict(tensors)

    @classmethod
    def of(cls, batch: Mapping[str, Any], name: str) -> "DictRows":
        tensors = {}
        for key, values in batch.items():
            try:
                tensors[key] = as_tensor(values)
            except (TypeError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"The {key!r} of {name} must be numbers, of one shape for every item ({first_line(error)[:80]}). "
                    "Tokenize and pad any text, and leave out the keys that the model does not take."
                ) from error
        shapes = {key: tuple(values.shape) for key, values in tensors.items()}
        if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
            raise InputError(f"Each value of {name} needs one row an item, but their shapes are {shapes}.")
        return cls(tensors)

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    def __repr__(self) -> str:
        return f"DictRows({shapes_of(self)})"

    def keys(self) -> KeysView[str]:
        return self.tensors.keys()

    def __contains__(self, key: object) -> bool:
        return key in self.tensors

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, str):
            return self.tensors[rows]
        return self.map(lambda values: values[np.array(rows) if isinstance(rows, np.ndarray) else rows])

    def __iter__(self) -> Iterator["DictRows"]:
        """Each item as a batch of one."""
        return (self[row : row + 1] for row in range(len(self)))

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def device(self) -> torch.device:
        return next(iter(self.tensors.values())).device

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "DictRows":
        return DictRows({key: change(values) for key, values in self.tensors.items()})


Rows = torch.Tensor | DictRows
Inputs = Rows | list[Any]  # A batch as it is read: numbers, or images that are still to be preprocessed.


@overload
def as_tensor(values: DictRows) -> DictRows: ...
@overload
def as_tensor(values: Any) -> torch.Tensor: ...
def as_tensor(values: Any) -> Rows:
    if isinstance(values, DictRows):
        return values
    if isinstance(values, torch.Tensor):
        # Autograd refuses a tensor that was made in inference mode, but takes its copy.
        return values.clone() if values.is_inference() else values.detach()
    array = np.asarray(values)
    # torch takes neither read-only memory, nor negative strides, nor another byte order.
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def as_model_inputs(batch: Any) -> ModelInputs:
    if isinstance(batch, torch.Tensor):
        return batch
    return dict(batch.tensors if isinstance(batch, DictRows) else batch)


def without_labels(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {key: values for key, values in batch.items() if key not in LABEL_KEYS}


def tensors_of(batch: Rows | ModelInputs) -> list[torch.Tensor]:
    batch = as_model_inputs(batch)
    return [batch] if isinstance(batch, torch.Tensor) else list(batch.values())


def count_items(batch: ModelInputs) -> int:
    """Not with `len`, which would fix the batch size of an exported graph."""
    return tensors_of(batch)[0].shape[0]


def map_tensors(batch: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A batch of the same form, with `change` applied to each of its tensors."""
    if isinstance(batch, torch.Tensor):
        return change(batch)
    return batch.map(change) if isinstance(batch, DictRows) else {key: change(each) for key, each in batch.items()}


def cloned(batch: ModelInputs) -> ModelInputs:
    """For a network whose first layer may work in place."""
    return map_tensors(batch, lambda values: values.clone())


def digest_parts(batch: Rows) -> list[str | torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        return [batch]
    return [part for key, values in batch.tensors.items() for part in (str(key), values)]


def shapes_of(batch: Rows | ModelInputs) -> str:
    """For a message."""
    batch = as_model_inputs(batch)
    if isinstance(batch, torch.Tensor):
        return f"shape {tuple(batch.shape)} and type {batch.dtype}"
    return ", ".join(f"{key!r} with {shapes_of(values)}" for key, values in batch.items())


def check_finite(batch: Rows, name: str, first_row: int = 0) -> None:
    for values in tensors_of(batch):
        # A finite sum proves every term finite, in one fast pass.
        if values.is_floating_point() and not values.sum().isfinite() and not values.isfinite().all():
            row = first_row + int((~values.isfinite()).nonzero()[0, 0])
            raise InputError(f"Row {row} of {name} holds NaN or infinity. Mend or remove that item.")


def is_numbers(item: Any) -> bool:
    if isinstance(item, list | tuple):
        # A pair such as ([0.1, 0.2], "sand") is an input with its label.
        return bool(item) and is_numbers(item[0]) and np.isscalar(item[0]) == np.isscalar(item[-1])
    return isinstance(item, int | float | np.number)
