"""Three ways in which pictures get worse, each at three severities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from bayes_llcm.inputs.images import ImageFile, to_rgb

SEVERITIES = (1, 2, 3)
_WATER = (30, 110, 130)


def _blur(image: Image.Image, severity: int, seed: int) -> Image.Image:
    """Out of focus: a Gaussian blur of 0.5%, 1% or 2% of the shorter side, as if that were at least 100 pixels."""
    return image.filter(ImageFilter.GaussianBlur(max(min(image.size), 100) * 2**severity / 400))


def _haze(image: Image.Image, severity: int, seed: int) -> Image.Image:
    """Turbid water: 40%, 60% or 80% of the light is a blue-green veil."""
    return Image.blend(image, Image.new("RGB", image.size, _WATER), 0.2 + 0.2 * severity)


def _noise(image: Image.Image, severity: int, seed: int) -> Image.Image:
    """Little light: Gaussian noise of 4%, 8% or 16% of the range."""
    noise = np.random.default_rng(seed).normal(0, 0.02 * 2**severity * 255, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).round().astype(np.uint8))


CORRUPTIONS: dict[str, Callable[[Image.Image, int, int], Image.Image]] = {"blur": _blur, "haze": _haze, "noise": _noise}


@dataclass(frozen=True)
class Corrupted:
    """A data set whose pictures are made on demand. They are the same in every run, so their features can be cached."""

    pictures: Sequence[Any]
    name: str
    severity: int

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, row: int) -> Image.Image:
        picture = self.pictures[row]
        image = picture.decode() if isinstance(picture, ImageFile) else to_rgb(picture)
        return CORRUPTIONS[self.name](image, self.severity, row)
