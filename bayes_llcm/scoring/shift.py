"""Whether new features look unlike those of the training items."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch.nn import functional as F

EXPECTED = 0.05
_ALARMING = 0.15
_SAMPLED, _REFERENCE = 2000, 20_000


@dataclass(frozen=True)
class Shift:
    """The share of new items that are further from any training item than 95% of held-out ones are."""

    share: float
    alarming: bool


def measure_shift(new: torch.Tensor, trained: torch.Tensor, groups: np.ndarray) -> Shift | None:
    """`groups` numbers the training items' photos or dives. None where there is too little to compare."""
    picker = np.random.default_rng(0)
    kept = picker.permutation(len(trained))[:_REFERENCE]
    if not len(new) or len(kept) < 1 / EXPECTED or len(set(groups[kept])) < 2:
        return None
    centre, groups = trained.float().mean(0), groups[kept]
    reference = F.normalize(trained[kept] - centre)
    # An item's own photo would be nearer to it than any is to a new photo.
    own = torch.from_numpy(groups[:_SAMPLED, None] == groups)
    usual = (reference[:_SAMPLED] @ reference.T).masked_fill_(own, -1).amax(1).quantile(EXPECTED)
    nearest = (F.normalize(new[picker.permutation(len(new))[:_SAMPLED]] - centre) @ reference.T).amax(1)
    far = int((nearest < usual).sum())
    beyond_chance = stats.binom.sf(far - 1, len(nearest), EXPECTED) < 0.01
    return Shift(far / len(nearest), bool(far > _ALARMING * len(nearest) and beyond_chance))
