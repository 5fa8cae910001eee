"""The regularisation (Table 1) and the evaluation sets (section 5.3) of Tassi et al. (CEUR-WS 3215)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch.nn import functional as F

from bayes_llcm._common.labels import check_length
from bayes_llcm.errors import InputError, check_choice, check_count, check_seed

Regularisation = Literal["weak", "strong"]
_NOISE = 500 / 255


@dataclass(frozen=True)
class Strengths:
    pool_dropout: float
    dense_dropout: float
    degrees: float
    shift_pixels: float
    zoom: tuple[float, float]
    shear: float
    noise: float

    def augment(self, images: torch.Tensor) -> torch.Tensor:
        _check_images(images, "The batch")
        items, _, height, width = images.shape

        def uniform(low: float, high: float) -> torch.Tensor:
            return torch.empty(items, device=images.device).uniform_(low, high)

        angle = uniform(-1, 1) * math.radians(self.degrees)
        sheared, zoom = angle + uniform(-1, 1) * self.shear, uniform(*self.zoom)
        across, down = (uniform(-2, 2) * self.shift_pixels / side for side in (width, height))
        aspect = height / width
        rows = [angle.cos() / zoom, -sheared.sin() * aspect / zoom, across]
        rows += [angle.sin() / aspect / zoom, sheared.cos() / zoom, down]
        grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        moved = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
        return moved + uniform(0, self.noise).view(-1, 1, 1, 1) * torch.randn_like(moved)


_STRENGTHS = {
    "weak": Strengths(0.0, 0.05, 5, 1, (0.95, 1.05), 0.05, 0.05),
    "strong": Strengths(0.05, 0.5, 45, 5, (0.9, 1.2), 0.1, 0.5),
}


def strengths_of(regularisation: Regularisation) -> Strengths:
    check_choice("regularisation", regularisation, _STRENGTHS)
    return _STRENGTHS[regularisation]


def tassi_augmentation(regularisation: Regularisation) -> Callable[[torch.Tensor], torch.Tensor]:
    """The augmentation of Tassi et al. (CEUR-WS 3215, Table 1), for a method's `augment`.

    Args:
        regularisation: "weak" or "strong".

    Returns:
        A function that gives each standardised image of a batch a random rotation, shift, zoom, shear and noise.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> bl.tassi_augmentation("weak")(torch.randn(5, 1, 28, 28)).shape
        torch.Size([5, 1, 28, 28])
    """
    return strengths_of(regularisation).augment


def tassi_evaluation_sets(
    images: torch.Tensor, right: Any, out_of_domain: torch.Tensor, *, count: int = 1000, seed: int = 0
) -> dict[str, torch.Tensor]:
    """The four sets on which Tassi et al. (CEUR-WS 3215, section 5.3) measure confidence.

    Args:
        images: Test images over (items, channels, height, width), in [0, 1].
        right: For each of them, whether the model labels it rightly.
        out_of_domain: Images of another kind, in [0, 1]. They are given the others' size and channels.
        count: The most images in a set.
        seed: Decides the samples and the noise.

    Returns:
        Images by name. "correct" is a sample of those that `right` marks. "swapped" has their quadrants changed
        diagonally, and "noisy" adds unclipped Gaussian noise of 500 grey levels. "out_of_domain" is a sample of those.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> sets = bl.tassi_evaluation_sets(torch.rand(5, 1, 28, 28), [True] * 5, torch.rand(5, 3, 32, 32), count=2)
        >>> list(sets), sets["out_of_domain"].shape
        (['correct', 'swapped', 'noisy', 'out_of_domain'], torch.Size([2, 1, 28, 28]))
    """
    _check_images(images, "images")
    _check_images(out_of_domain, "out_of_domain")
    check_count("count", count)
    check_seed(seed)
    right = np.asarray(right)
    if right.dtype != bool or right.ndim != 1 or not right.any():
        raise InputError("right must hold True or False for each image, and True for at least one.")
    check_length("right", len(right), len(images))
    picker = np.random.default_rng(seed)
    correct = images[np.sort(picker.permutation(np.flatnonzero(right))[:count])]
    foreign = out_of_domain[np.sort(picker.permutation(len(out_of_domain))[:count])]
    _, channels, height, width = images.shape
    if foreign.shape[1] != channels:
        luma = torch.tensor([0.299, 0.587, 0.114] if foreign.shape[1] == 3 else [1.0])
        foreign = (foreign * luma.view(-1, 1, 1)).sum(1, keepdim=True).expand(-1, channels, -1, -1)
    return {
        "correct": correct,
        "swapped": correct.roll((height // 2, width // 2), (2, 3)),
        "noisy": correct + _NOISE * torch.from_numpy(picker.standard_normal(correct.shape, np.float32)),
        "out_of_domain": F.interpolate(foreign, (height, width), mode="bilinear", antialias=True),
    }


def _check_images(images: object, name: str) -> None:
    if not isinstance(images, torch.Tensor) or images.ndim != 4 or not images.is_floating_point():
        raise InputError(f"{name} must be a float tensor over (items, channels, height, width).")
