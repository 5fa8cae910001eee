"""Whether a survey differs from the labelled items: in its features, or in its shares of the classes.

Each check asks for a difference that is both large and beyond chance. Passing them does not show that a survey is
like the labelled items, since a shift can raise the error and change neither.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats

from bayes_llcm._common.matmul import linear

EXPECTED = 0.05
SAMPLED = 1000  # New items. More would not change the verdict.
_ALARMING = 0.15
_ALARMING_DISTANCE = 0.1
_ALARMING_DRIFT = 0.2  # Of the usual distance to the nearest training item.
_BY_CHANCE = 0.01
_REFERENCE = 20_000
_RESAMPLES = 500


@dataclass(frozen=True)
class Shift:
    """`share` is how much of the survey differs, and `alarming` whether that is large and beyond chance.

    `drifted` says that its features differ from the training items' in one direction, as under another camera or water.
    """

    share: float
    alarming: bool
    drifted: bool = False


def measure_shift(new: torch.Tensor, trained: torch.Tensor, groups: np.ndarray) -> Shift | None:
    """The share of new items that are further from any training item than 95% of held-out ones are.

    It is the larger of that by angle, which notices new classes better, and by distance, which notices new conditions.
    `groups` numbers the training items' photos or dives. None where there is too little to compare.
    """
    picker = np.random.default_rng(0)
    kept = picker.permutation(len(trained))[:_REFERENCE]
    if not len(new) or len(kept) < 1 / EXPECTED or len(set(groups[kept])) < 2:
        return None
    reference, groups = trained[kept].float(), groups[kept]
    centre = reference.mean(0)
    reference -= centre
    # An item's own photo would be nearer to it than any is to a new photo.
    own = torch.from_numpy(groups[:SAMPLED, None] == groups)
    held_out, usual_steps = _nearest(reference[:SAMPLED], reference, own)
    usual = held_out.quantile(1 - EXPECTED, dim=1, keepdim=True)
    nearest, steps = _nearest(new[picker.permutation(len(new))[:SAMPLED]] - centre, reference)
    far, count = int((nearest > usual + 1e-4 * usual.abs()).sum(1).max()), nearest.shape[1]
    # The usual distance is itself an estimate, from only so many independent units.
    units = len(set(groups[:SAMPLED]))
    chance = stats.betabinom.sf(far - 1, count, EXPECTED * units + 1, (1 - EXPECTED) * units)
    return Shift(far / count, bool(far > _ALARMING * count and chance < _BY_CHANCE), _has_drifted(steps, usual_steps))


def _nearest(
    items: torch.Tensor, reference: torch.Tensor, skipped: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each item's least cosine distance and least distance, over (2, items); and its step from the nearest item."""
    products, lengths = linear(items, reference), reference.norm(dim=1)
    if skipped is not None:
        products.masked_fill_(skipped, -1e30)
    by_angle = 1 - (products / lengths.clamp_min(1e-6)).amax(1) / items.norm(dim=1).clamp_min(1e-6)
    steps = items - reference[(lengths.square() - 2 * products).argmin(1)]
    return torch.stack([by_angle, steps.norm(dim=1)]), steps


def _has_drifted(steps: torch.Tensor, usual: torch.Tensor) -> bool:
    """Whether the mean step differs from the usual one. Unlike the mean features, it hardly depends on the classes."""
    size, drift = usual.square().sum(1).mean(), (steps.mean(0) - usual.mean(0)).square().sum()
    if not size:
        return bool(drift)
    # By chance the squared drift is about a chi-squared variable with this mean, in so many dimensions.
    noise = steps.square().sum(1).mean().clamp_min(size) / len(steps) + size / len(usual)
    dimensions = float(len(usual) ** 2 / (linear(usual, usual) / size).square().sum())
    beyond_chance = drift > noise * stats.chi2.isf(_BY_CHANCE, dimensions) / dimensions
    return bool(beyond_chance and drift - noise > _ALARMING_DRIFT**2 * size)


def measure_class_shift(new: np.ndarray, held_out: np.ndarray, groups: np.ndarray) -> Shift | None:
    """The share of a survey's predictions that would have to change class to match the held-out predictions.

    That is their total variation distance. Predictions are compared with predictions, so that the model's own bias
    cancels (Lipton et al., arXiv 1802.03916).

    Args:
        new: How many of the survey's items are predicted as each class.
        held_out: The predicted column of each labelled item, from a fit that did not see it.
        groups: Their photos or dives, as numbers from 0.
    """
    if not new.any() or not groups.any():
        return None
    units = groups.max() + 1
    if units == len(groups):  # Lone items of one class share a row, to save memory.
        counts, weights = np.eye(len(new)), np.bincount(held_out, minlength=len(new)) / units
    else:
        counts, weights = np.zeros((units, len(new))), np.full(units, 1 / units)
        np.add.at(counts, (groups, held_out), 1)
    # By chance, two samples of the labelled units differ too: one as large as they are, and one as the survey is.
    picker, sizes = np.random.default_rng(0), (units, max(1, round(units * new.sum() / len(groups))))
    by_chance = [
        _total_variation(*(picker.multinomial(size, weights) @ counts for size in sizes)) for _ in range(_RESAMPLES)
    ]
    distance = _total_variation(new, weights @ counts)
    return Shift(distance, bool(distance > max(_ALARMING_DISTANCE, np.quantile(by_chance, 1 - _BY_CHANCE))))


def _total_variation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first / first.sum() - second / second.sum()).sum() / 2)
