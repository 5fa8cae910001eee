"""Class shares by group, from predictions corrected by a uniform sample. docs/guides/audit.md describes the method.

Arrays are (groups, classes) unless they say otherwise, and hold numbers of items until the last step.
"""

import numpy as np
from scipy import sparse, stats
from scipy.special import softmax

from bayes_llcm.decisions.threshold_search import CONFIDENCE

FEWEST_AUDITED = 10
_TAIL = (1 - CONFIDENCE) / 2
_POWERS = (1, 1.4, 0.7, 2, 0.5, 3, 5)  # Inverse temperatures to try.
_ENOUGH_TO_RECALIBRATE = 5000
_MOST_CORRELATION = 0.5  # Nearer 1, an interval would take one sampled item to speak for its whole group.
_TINY = 1e-12


def sum_by_group(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    items = np.arange(len(groups))
    return sparse.csr_array((np.ones(len(groups)), (groups, items)), shape=(count, len(groups))) @ values


def recalibrated(probs: np.ndarray, sample: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The probabilities with the temperature and class offsets that suit the sample. If useless, its own shares."""
    if len(sample) < FEWEST_AUDITED:
        return probs

    logs = np.log(probs.clip(_TINY))
    some = slice(None, None, 1 + len(sample) // _ENOUGH_TO_RECALIBRATE)
    logits, truth = logs[sample[some]], seen[some]
    fits = [(power, _offsets(power * logits, truth)) for power in _POWERS]
    power, offsets = min(fits, key=lambda fit: (truth - softmax(fit[0] * logits + fit[1], 1)).var(0).sum())
    probs = softmax(power * logs + offsets, 1)
    centred = probs[sample] - probs[sample].mean(0)
    if (spread := np.square(centred).sum()) < _TINY:
        return np.broadcast_to(seen.mean(0), probs.shape)
    # The slope of the truth on the prediction, raised by its standard error so that noise does not blur a good model.
    noise = np.sqrt(np.square((centred * (seen - seen.mean(0) - centred)).sum(1)).sum())
    trust = np.clip(((centred * seen).sum() + noise) / spread, 0, 1)
    return trust * probs + (1 - trust) * seen.mean(0)


def _offsets(logits: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The most probable offset to each class's logit under a standard normal prior, by damped Newton steps."""
    offsets = np.zeros(logits.shape[1])
    for _ in range(20):
        probs = softmax(logits + offsets, 1)
        step = ((seen - probs).sum(0) - offsets) / (2 * (probs * (1 - probs)).sum(0) + 1)
        offsets += step.clip(-1, 1)
    return offsets


class Misses:
    """How the truth differs from the prediction in the sample, as a whole and by group.

    Args:
        values: (sampled items, classes): the one-hot truth less the probabilities.
        groups: Each sampled item's group.
        count: How many groups there are.
    """

    def __init__(self, values: np.ndarray, groups: np.ndarray, count: int) -> None:
        self.size = max(len(values), 1)
        self.mean = values.sum(0) / self.size
        self.centred = values - self.mean
        self.variance = self.covariance(self.centred)
        self.counts = np.bincount(groups, minlength=count)[:, None]
        self.sums = sum_by_group(self.centred, groups, count)
        self.squares = sum_by_group(self.centred**2, groups, count)

    def covariance(self, other: np.ndarray) -> np.ndarray:
        return (self.centred * other).sum(0) / max(self.size - 1, 1)

    def shrunk_mean(self) -> np.ndarray:
        """The mean miss, in so far as it stands out from its noise. A class that was never predicted keeps most."""
        return self.mean**3 / (self.mean**2 + self.variance / self.size + _TINY)

    def correlations(self) -> tuple[float, np.ndarray]:
        """Of two misses in one group: a low estimate for all the classes, and a high one for each."""
        pairs = max(int((self.counts * (self.counts - 1)).sum()), 1)
        # Centring on the sample's own mean takes variance / size from every product.
        covariance = (self.sums**2 - self.squares).sum(0) / pairs + self.variance / self.size
        pooled, noise = covariance.sum() / (self.variance.sum() + _TINY), np.sqrt(2 / pairs)
        own = np.maximum(covariance / (self.variance + 1 / self.size), pooled).clip(0)
        few_groups = 1 + 3 / np.sqrt(len(self.counts))
        return float(np.clip(pooled - noise, 0, 1)), np.minimum(few_groups * own + 2 * noise, _MOST_CORRELATION)

    def weight(self, correlation: float | np.ndarray) -> np.ndarray:
        """How much a group's own mean miss counts, against that of the whole sample."""
        return self.counts * correlation / (1 + (self.counts - 1) * correlation + _TINY)

    def of_groups(self, correlation: float | np.ndarray) -> np.ndarray:
        """Each group's mean miss beyond the whole sample's, shrunk toward 0."""
        return self.weight(correlation) * self.sums / np.maximum(self.counts, 1)


def shares_by_group(
    probs: np.ndarray,
    groups: np.ndarray,
    sample: np.ndarray,
    truth: np.ndarray,
    census: np.ndarray,
    others: np.ndarray,
    counted: np.ndarray,
) -> np.ndarray:
    """Each class's share with its 90% interval, as (value, low, high) over the whole and then each group.

    Args:
        probs: (items, classes), for the items that the sample was drawn from.
        groups: Each such item's group, from 0.
        sample: The sampled rows of `probs`.
        truth: Their true columns.
        census: The true counts among further items.
        others: The true counts among rows of `probs` that people chose to label. They only limit the result.
        counted: For each class, whether it counts toward the total.
    """
    count, seen = len(census), np.eye(len(counted))[truth]
    rest_groups = np.delete(groups, sample)
    sizes = np.bincount(rest_groups, minlength=count)[:, None]
    raw = sum_by_group(np.eye(len(counted))[np.delete(probs.argmax(1), sample)], rest_groups, count)
    probs = recalibrated(probs, sample, seen)
    rest, misses = np.delete(probs, sample, 0), Misses(seen - probs[sample], groups[sample], count)
    predicted, doubt = (sum_by_group(each, rest_groups, count) for each in (rest, rest * (1 - rest)))
    low_correlation, high_correlation = misses.correlations()

    certain = _with_whole(census + sum_by_group(seen, groups[sample], count))
    said, unanswered = certain + _with_whole(others), _with_whole(sizes - others.sum(1, keepdims=True))
    estimate = predicted + sizes * misses.shrunk_mean()
    whole, estimate = estimate.sum(0), _scaled(estimate + sizes * misses.of_groups(low_correlation), sizes)
    noise = _error_variance(misses, misses.variance[None], low_correlation, sizes, doubt)[1:]
    estimate = np.vstack([whole, _toward_raw(estimate, raw, noise)])
    estimate = said + _scaled(estimate - _with_whole(others), unanswered)
    value = _shares(estimate, counted)

    # An interval must allow for a group that is unlike the rest, so it lies around an estimate that pools less.
    centre = predicted + sizes * misses.mean
    centre = certain + np.vstack([centre.sum(0), centre + sizes * misses.of_groups(high_correlation)]).clip(0)
    # With classes left out, a share is a ratio, and misses in its total move it too.
    with_total = misses.covariance(misses.centred[:, counted].sum(1, keepdims=True))
    # A sample that happens to show few misses must not narrow the interval below what the model itself expects.
    variance = np.maximum(misses.variance, doubt.sum(0) / max(sizes.sum(), 1))
    variance = (variance - 2 * value * with_total + value**2 * with_total[counted].sum()).clip(0)
    half = _half_widths(
        misses, _error_variance(misses, variance, high_correlation, sizes, doubt), high_correlation, sizes
    )
    half, centre = np.array([half, centre]) / (estimate[:, counted].sum(1, keepdims=True) + _TINY)
    most = said[:, counted].sum(1, keepdims=True) + unanswered + _TINY
    low, high = np.clip([centre - half, centre + half], said / most, (said + unanswered) / most)
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])


def _error_variance(
    misses: Misses, variance: np.ndarray, correlation: float | np.ndarray, sizes: np.ndarray, doubt: np.ndarray
) -> np.ndarray:
    """Of the estimated counts, for the whole and then each group.

    `variance` is that of one item's miss, and `doubt` the sum over each group of what the model expects it to be.
    """
    rest = max(sizes.sum(), 1)
    # A class is missed most in the groups where the model is unsure of it, and where the sample shows misses.
    expected = (doubt / np.maximum(sizes, 1) + _TINY) / (doubt.sum(0) / rest + _TINY)
    expected = (1 + 2 * expected) / 3
    observed = (misses.squares / (misses.variance + _TINY) + 10 * expected) / (misses.counts + 10)
    between = correlation * (1 - misses.weight(correlation)) * (1 - sizes / rest)
    relative = np.maximum(expected, observed) * sizes * (1 + sizes * (1 / misses.size + between))
    return variance * np.vstack([np.full(doubt.shape[1], sizes.sum() * (1 + rest / misses.size)), relative])


def _half_widths(misses: Misses, variance: np.ndarray, correlation: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The normal interval, widened by the misses that a sample of this size may well not show at all."""
    rest = max(sizes.sum(), 1)
    unseen = -np.log(_TAIL) / np.log1p(misses.size / rest)  # At least the exact bound after no hit.
    # In a group: its part of those, what one more miss in its own sample would add, and one item.
    one_more = sizes * misses.weight(correlation) / np.maximum(misses.counts, 1)
    of_groups = np.sqrt((unseen * sizes / rest) ** 2 + one_more**2 + 1)
    normal = stats.t.ppf(1 - _TAIL, max(misses.size - 1, 1)) * np.sqrt(variance)
    return np.hypot(normal, np.vstack([np.full(variance.shape[1], unseen), of_groups]))


def _toward_raw(estimate: np.ndarray, raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Keeps a correction to the raw counts only as far as it stands out from its own noise."""
    change = estimate - raw
    # The 2 drops changes of about one item, since the raw count is so often exactly right.
    change *= (1 - (noise / 2 + 2) / (change**2 + _TINY)).clip(0)
    # Gains and losses must still cancel, so the larger side shrinks to the smaller.
    gains, losses = change.clip(0), (-change).clip(0)
    moved = np.minimum(gains.sum(1, keepdims=True), losses.sum(1, keepdims=True))
    return raw + _scaled(gains, moved) - _scaled(losses, moved)


def _with_whole(values: np.ndarray) -> np.ndarray:
    return np.vstack([values.sum(0), values])


def _scaled(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """With nothing below 0, and rows that sum to `sizes`."""
    values = values.clip(_TINY)
    return values * sizes / values.sum(-1, keepdims=True)


def _shares(totals: np.ndarray, counted: np.ndarray) -> np.ndarray:
    whole = totals[:, counted].sum(1, keepdims=True)
    return totals / np.where(whole > 1e-6, whole, np.nan)
