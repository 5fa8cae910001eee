"""From an image to a network's input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import nn

from bayes_llcm.backbones.base import Preprocess
from bayes_llcm.errors import InputError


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


class UnknownPreprocessing(Preprocessing):
    """Stands for the transform of a library's classifier, which would get plain pixels wrong without any error."""

    def __call__(self, image: Image.Image) -> torch.Tensor:
        raise InputError(
            "This classifier needs its images resized and normalised as in its training. Pass that transform, "
            "one for all modules, as preprocess= to from_modules or split_classifier. Or pass preprocessed tensors."
        )


def default_for(classifier: nn.Module) -> Preprocessing:
    packages = {type(layer).__module__.partition(".")[0] for layer in classifier.modules()}
    return UnknownPreprocessing() if packages & {"timm", "torchvision", "transformers"} else Preprocessing()


def ours_if_equal(translate: Callable[[], Preprocessing], theirs: Preprocess) -> Preprocess:
    """A library's transform as plain data, if that gives the same pixels; else the transform itself."""
    probe = Image.fromarray(np.random.default_rng(0).integers(64, 192, (301, 410, 3), dtype=np.uint8))
    try:
        ours = translate()
        return ours if _agree(ours, theirs, probe) else theirs
    except (KeyError, TypeError, ValueError, AttributeError):
        return theirs


def without_crop(transform: Preprocess) -> Preprocessing | None:
    """Resizes the whole image to what `transform` gives, in the same colours. None if it does more than scale them."""
    black, white, orange = (Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "orange"))
    zero = transform(black)
    size = (zero.shape[-2], zero.shape[-1])
    if isinstance(transform, Preprocessing):
        return replace(transform, resize=size, crop=None, crop_offset="round")
    if zero.ndim != 3 or len(zero) != 3:
        return None
    # A pixel p becomes (p − mean) / std, so black and white give both numbers for each channel.
    low, high = (pixels[:, size[0] // 2, size[1] // 2].double() for pixels in (zero, transform(white)))
    gain = high - low
    mean, std = (tuple(round(value, 5) for value in values.tolist()) for values in (-low / gain, 1 / gain))
    ours = Preprocessing(size, None, mean, std, "bicubic")
    return ours if _agree(ours, transform, orange) else None


def _agree(ours: Preprocessing, theirs: Preprocess, image: Image.Image) -> bool:
    got, expected = ours(image), theirs(image)
    two_grey_levels = 2.1 / 255 / min(ours.std)
    return got.shape == expected.shape and torch.allclose(got, expected, 0, two_grey_levels)
