"""How features are centred and scaled before a last layer is fitted to them.

A network's features share one unit, and their variances say which of them matter, so they are all divided by one
number. Measurements have units of their own, so each is divided by its own deviation.
Both ways are tried in a quick linear model, and the one that predicts the labels better is used.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from bayes_llcm.errors import InputError

_ITEMS_AT_ONCE = 4096
_ITEMS_COMPARED = 512
_GAIN_NEEDED, _SHARE_NEEDED = 2.0, 0.1  # In log evidence: a gain beyond chance, and one large enough to matter.
_UNLIKE = 200  # The ratio of two columns' deviations. DINOv2's features reach about 30.
_SIGNAL_TO_NOISE = [2.0**power for power in range(-8, 6)]


@dataclass(frozen=True)
class Scaling:
    """(features − centre) / length has a mean of 0, and a mean length of 1 over the training items."""

    centre: torch.Tensor  # (features,)
    length: torch.Tensor  # () for one unit, or (features,)

    @classmethod
    def of(cls, features: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None = None) -> "Scaling":
        """In one unit, unless the labels are clearly likelier under standardised columns."""
        weights = (torch.ones(len(features)) if weights is None else weights).double()
        chunks = list(zip(features.split(_ITEMS_AT_ONCE), weights.split(_ITEMS_AT_ONCE), strict=True))

        def mean(of: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
            return torch.stack([counts @ of(chunk) for chunk, counts in chunks]).sum(0) / weights.sum()

        centre = mean(torch.Tensor.double)
        centre = centre.to(
            features.dtype
        ).double()  # As it is stored, so that a constant column has a variance of exactly 0.
        variance = mean(lambda chunk: (chunk - centre).square())
        if not variance.any():
            raise InputError("Every item has the same features, so nothing can be learnt. Check x.")

        def in_units(units: torch.Tensor) -> Scaling:
            length = mean(lambda chunk: ((chunk - centre) / units).norm(dim=1))
            return cls(centre.to(features.dtype), (length * units).float())

        shared, own = in_units(variance.new_ones(())), in_units(torch.where(variance > 0, variance.sqrt(), 1))
        some = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:_ITEMS_COMPARED]
        if_shared, if_own = (_log_evidence(scaling(features[some]), targets[some]) for scaling in (shared, own))
        # One strong, large column can hide the use of a small one, so where sizes are very unlike, any gain counts.
        share = _SHARE_NEEDED if variance.max() < _UNLIKE**2 * variance[variance > 0].min() else 0
        return own if if_own - if_shared > _GAIN_NEEDED + share * if_shared else shared

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.centre).float().div_(self.length)


def _log_evidence(features: torch.Tensor, targets: torch.Tensor) -> float:
    """The log Bayes factor of a ridge regression on one-hot labels, at its best penalty, against using no features.

    It stands in for that of the softmax regression, which has no closed form.
    """
    labels = F.one_hot(targets.unique(return_inverse=True)[1]).double()
    labels, outputs = labels - labels.mean(0), labels.shape[1] - 1
    centred = features - features.mean(0)
    variances, axes = torch.linalg.eigh((centred @ centred.T).double())
    shares, best = (axes.T @ labels).square().sum(1) / labels.square().sum(), 0.0
    for ratio in _SIGNAL_TO_NOISE:
        signal = ratio * variances.clamp_min(0)
        unexplained = (shares / (1 + signal)).sum()
        best = max(best, -outputs / 2 * float((len(labels) - 1) * unexplained.log() + signal.log1p().sum()))
    return best
