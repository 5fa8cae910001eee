"""Dropout's multiplicative noise, of mean 1."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

NoiseKind = Literal["bernoulli", "gaussian", "both"]
NOISE_KINDS = ("bernoulli", "gaussian", "both")


@dataclass(frozen=True)
class Noise:
    """Bernoulli(1 − p) / (1 − p), Normal(1, p / (1 − p)), or their product (Tassi et al., CEUR-WS 3215)."""

    p: float
    kind: NoiseKind

    @property
    def _deviation(self) -> float:
        return math.sqrt(self.p / (1 - self.p))

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        """For training: new noise for each item."""
        if self.kind != "gaussian":
            values = values * ((torch.rand_like(values, dtype=torch.float32) >= self.p).to(values.dtype) / (1 - self.p))
        if self.kind != "bernoulli":
            values = values * (1 + self._deviation * torch.randn_like(values))
        return values

    def mask(self, shape: tuple[int, ...], seed: int, member: int, site: int) -> torch.Tensor:
        """For sampling: one member's mask at one site, the same for every item.

        NumPy promises never to change `RandomState`'s stream, so these numbers stand for the mask.
        """
        state = np.random.RandomState([seed, member, site])
        mask = np.ones(shape)
        if self.kind != "gaussian":
            mask *= (state.random_sample(shape) >= self.p) / (1 - self.p)
        if self.kind != "bernoulli":
            mask *= state.normal(1, self._deviation, shape)
        return torch.from_numpy(mask.astype(np.float32))
