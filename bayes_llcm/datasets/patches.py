"""A table's points as patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.inputs.patches import patch_at


@dataclass(frozen=True, eq=False)
class Patches(Sequence[ImageFile]):
    """Items made on demand, so that millions of points take little memory."""

    photos: Sequence[ImageFile]
    photo_of: np.ndarray
    places: np.ndarray  # (items, 4)
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.photo_of)

    @overload
    def __getitem__(self, rows: int) -> ImageFile: ...
    @overload
    def __getitem__(self, rows: slice | np.ndarray) -> "Patches": ...
    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice | np.ndarray):
            return replace(self, photo_of=self.photo_of[rows], places=self.places[rows])
        return patch_at(self.photos[self.photo_of[rows]], self.places[rows].tolist(), self.sizes)
