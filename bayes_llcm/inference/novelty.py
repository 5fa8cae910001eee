"""How unlike the training items an item is: its distance to the nearest one, plus the members' uncertainty.

The distance is a cosine between features that are whitened by their spread within classes, so that a direction in
which the known classes vary little counts most. A cosine ignores length, so an item that lies further from the centre
than any training item gains the log of how many times further.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from bayes_llcm._common.matmul import linear
from bayes_llcm.inference.examples import Labelled

_AXES = 256
_SHRINKAGE = 0.02  # Of the mean variance, added in every direction.
_ENTROPY_WEIGHT = 0.2  # Per nat.


@dataclass(frozen=True, eq=False)
class Neighbours:
    centre: torch.Tensor  # (features,)
    whitening: torch.Tensor  # (axes, features)
    known: torch.Tensor  # (items, axes): the training items, whitened and of length 1.
    reach: torch.Tensor  # (), the distance from the centre of the furthest training item.

    @classmethod
    def of(cls, items: Labelled) -> "Neighbours":
        centre = items.features.mean(0)
        unit = F.normalize(centred := (items.features - centre).float())
        axes = _principal_axes(unit)
        along = linear(unit, axes).double()
        counts = torch.bincount(items.targets).clamp_min(1)
        means = along.new_zeros(len(counts), len(axes)).index_add_(0, items.targets, along) / counts[:, None]
        within = along - means[items.targets]
        variances, directions = torch.linalg.eigh(within.T @ within / len(within))
        scales = (variances.clamp_min(0) + _SHRINKAGE * variances.mean() + 1e-8).rsqrt()
        whitening = (directions * scales).T.float() @ axes
        return cls(centre, whitening, F.normalize(linear(unit, whitening)), centred.norm(dim=1).max())

    def novelty(self, features: torch.Tensor, entropy: np.ndarray) -> np.ndarray:
        """The distance to the nearest training item, plus a fifth of the `entropy` of the mean probabilities."""
        distances = []
        for chunk in features.split(1024):
            centred = (chunk - self.centre).float()
            nearest = linear(F.normalize(linear(centred, self.whitening)), self.known).amax(1)
            distances.append(1 - nearest + (centred.norm(dim=1) / self.reach).clamp_min(1).log())
        return torch.cat(distances).numpy() + _ENTROPY_WEIGHT * entropy


def _principal_axes(rows: torch.Tensor) -> torch.Tensor:
    """The leading ones, over (axes, features), by subspace iteration from a fixed start."""
    count = min(_AXES, *rows.shape)
    axes = torch.randn(rows.shape[1], count, generator=torch.Generator().manual_seed(0))
    for _ in range(3):
        axes = torch.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes.T.contiguous()
