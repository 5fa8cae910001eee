"""From an image to a network's input."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, scale to [0, 1] and normalise. One `mean` makes the image grey.

    `resize` is the shorter side or (height, width). It is plain data, so it can key the feature cache,
    and it runs in Pillow and NumPy, so that decoding threads do not fight torch for its thread pool.
    """

    resize: int | tuple[int, int] | None = None
    crop: tuple[int, int] | None = None
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    interpolation: str = "bilinear"
    # Where the margins cannot be equal, torchvision rounds the offset and transformers floors it.
    crop_offset: Literal["round", "floor"] = "round"

    def __call__(self, image: Image.Image) -> torch.Tensor:
        if len(self.mean) == 1:
            image = image.convert("L")
        if self.resize is not None:
            image = image.resize(self._resized(*image.size), Image.Resampling[self.interpolation.upper()])
        if self.crop is not None:
            height, width = self.crop
            whole = round if self.crop_offset == "round" else int
            left, top = whole((image.width - width) / 2), whole((image.height - height) / 2)
            image = image.crop((left, top, left + width, top + height))
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels -= np.array(self.mean, dtype=np.float32)[:, None, None] * 255
        pixels /= np.array(self.std, dtype=np.float32)[:, None, None] * 255
        return torch.from_numpy(pixels)

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        assert self.resize is not None
        if not isinstance(self.resize, int):
            return self.resize[1], self.resize[0]
        shorter = min(width, height)
        return int(self.resize * width / shorter), int(self.resize * height / shorter)
