"""How a collection that knows more than its inputs, such as `Items`, tells that to a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Description:
    inputs: Any
    labels: np.ndarray
    are_features: bool  # The backbone has run already, and `inputs` are what it gave.
    columns: tuple[str, ...] | None
    patch_sizes: tuple[int, ...]
    image_numbers: Callable[[], np.ndarray]  # Patches of one image share a number.
    names: Callable[[], list[str]]
    tuned: np.ndarray  # A mask of the items that trained the backbone which gave these features.


class Described:
    def _description(self) -> Description:
        raise NotImplementedError


def description_of(x: object) -> Description | None:
    return x._description() if isinstance(x, Described) else None
