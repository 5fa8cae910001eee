"""Each class's share of each group, from final labels that an audit corrects. docs/guides/cover.md has the method.

Arrays are (groups, classes) unless they say otherwise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from bayes_llcm.decisions.threshold_search import CONFIDENCE

FEWEST_AUDITED = 10
_FEW_UNITS = 3
_BORROWED = 10  # The design effect of all the classes weighs as much as this many units.
_TAIL = (1 - CONFIDENCE) / 2
_TINY = 1e-12


@dataclass(frozen=True)
class Labels:
    """Arrays have an entry for each item. A label is a position among the classes."""

    final: np.ndarray  # A person's label, or else the classifier's.
    answered: np.ndarray  # Whether it is a person's.
    proposed: np.ndarray  # The classifier's label. It is read only where there is an `audit`.
    audit: np.ndarray  # From 0, the audit whose uniform sample stands for the item; or -1.
    sampled: np.ndarray  # Whether the item is in that sample.


@dataclass(frozen=True)
class Shares:
    """The interval lies around `centre`, which each group's own part of the sample corrects.

    `value` is corrected by the whole sample, which is less noisy and makes the groups add up.
    """

    count: np.ndarray
    value: np.ndarray
    centre: np.ndarray
    below: np.ndarray  # From the centre to the interval's ends. NaN where there is no interval.
    above: np.ndarray
    error: np.ndarray  # The standard error.
    is_rough: np.ndarray  # Whether the class is absent, or most of it lies in one or two units.
    units: np.ndarray  # (groups,)
    unaudited: np.ndarray  # (groups,): the classifier's labels that no sample stands for.
    is_unlike: np.ndarray  # Whether the group's own part of the sample contradicts the correction.

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.minimum(self.centre - self.below, self.value), np.maximum(self.centre + self.above, self.value)
        return low.clip(0, 1), high.clip(0, 1)

    def difference(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Groups `first` minus groups `second`, with the interval of Zou and Donner (2008) for independent samples."""
        value, centre = self.value[first] - self.value[second], self.centre[first] - self.centre[second]
        low = centre - np.hypot(self.below[first], self.above[second])
        high = centre + np.hypot(self.above[first], self.below[second])
        return value, np.minimum(low, value).clip(-1, 1), np.maximum(high, value).clip(-1, 1)


def shares_of(labels: Labels, groups: np.ndarray, counted: np.ndarray, units: np.ndarray | None = None) -> Shares:
    """The shares, with 90% intervals.

    Args:
        labels: The items.
        groups: Each item's group, from 0.
        counted: For each class, whether it counts toward the total.
        units: Each item's sampling unit, from 0. The intervals are then for the population that a group's units were
            drawn from. Without them, they are for these very items.
    """
    within = np.zeros_like(groups) if units is None else units
    _, firsts, cells = np.unique(groups * (within.max() + 1) + within, return_index=True, return_inverse=True)
    group_of, shape = groups[firsts], (groups.max() + 1, len(counted))
    counts = raw = _tally(cells, labels.final, (len(firsts), len(counted)))  # A cell is one unit in one group.
    count = _sums(counts, group_of, shape[0])
    unchecked, samples = ~labels.answered, []
    for number in range(labels.audit.max() + 1):
        pool = labels.audit == number
        if (pool & labels.sampled).sum() > 1 and (pool & unchecked).any():
            samples.append(sample := _Sample(labels, pool, groups, shape))
            counts = counts + _tally(cells[sample.open], labels.final[sample.open], counts.shape) @ sample.rates
            unchecked = unchecked & ~pool
    counts = (counts * counted).clip(0)
    total = _sums(counts, group_of, shape[0]).sum(1, keepdims=True)
    total[total < 1e-6] = np.nan
    value = _sums(counts, group_of, shape[0]) / total

    # The classifier's error.
    shift, variance, half = np.zeros((3, *shape))
    for sample in samples:
        own = sample.variance(value, counted)
        shift, variance = shift + sample.shift, variance + own
        half = np.hypot(half, np.hypot(stats.t.ppf(1 - _TAIL, sample.size - 1) * np.sqrt(own), sample.unseen))
    centre = value + (shift - value * shift[:, counted].sum(1, keepdims=True)) / total
    error, half = np.sqrt(variance) / total, half / total
    is_unlike = np.abs(centre - value) > np.maximum(half, _TINY)

    sizes = np.bincount(group_of, counts.sum(1) > _TINY)
    if units is None:  # No share can lie beyond what the open items could make it.
        said = _tally(groups[labels.answered], labels.final[labels.answered], shape)
        unanswered = np.bincount(groups, ~labels.answered)[:, None]
        most = said[:, counted].sum(1, keepdims=True) + unanswered + _TINY
        below, above = np.minimum(half, centre - said / most), np.minimum(half, (said + unanswered) / most - centre)
    else:
        between, low, high = cluster_interval(counts, counts.sum(1, keepdims=True), group_of)
        below, above, error = np.hypot(half, value - low), np.hypot(half, high - value), np.hypot(error, between)
    unaudited = np.bincount(groups, unchecked).astype(int)
    below[unaudited > 0] = above[unaudited > 0] = error[unaudited > 0] = np.nan
    few = np.minimum(_FEW_UNITS, 0.6 * sizes)[:, None]  # Among three units, most of any class lies in two.
    is_rough = count**2 < few * _sums(raw**2, group_of, shape[0]).clip(1)
    return Shares(
        count.astype(int), value, centre, below, above, error, is_rough, sizes.astype(int), unaudited, is_unlike
    )


def cluster_interval(
    hits: np.ndarray, sizes: np.ndarray, groups: np.ndarray, confidence: float = CONFIDENCE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group's ratio of `hits` to `sizes`, both over (units, classes): its standard error, low and high.

    The error is that of a cluster sample (Cochran, Sampling Techniques, 3.12). The interval is Wilson's, with
    Student's t and the effective number of items. All three are NaN for a group of one unit.
    """
    count = groups.max() + 1
    total, units = _sums(sizes, groups, count) + _TINY, _sums(sizes > _TINY, groups, count)
    share, freedom = (_sums(hits, groups, count) / total).clip(0, 1), np.where(units > 1, units - 1, np.nan)
    variance = units / freedom * _sums((hits - share[groups] * sizes) ** 2, groups, count) / total**2
    # The design effect: how many times that of independent items the variance is.
    spread, scaled = share * (1 - share), np.nan_to_num(variance) * total
    own = (scaled / (spread + _TINY)).clip(1)
    # A few units may all miss a patchy class's patches, so its effect is raised toward that of all the classes.
    pooled = scaled.sum(1, keepdims=True) / (spread.sum(1, keepdims=True) + _TINY)
    effect = np.maximum(own, (units * own + _BORROWED * pooled) / (units + _BORROWED))
    freedom = freedom * (effect / own).clip(max=2)  # What is borrowed rests on more than this class's counts.
    step = stats.t.ppf((1 + confidence) / 2, freedom) ** 2 * effect / total
    middle, half = share + step / 2, np.sqrt(step * spread + step**2 / 4)
    return np.sqrt(variance), (middle - half) / (1 + step), (middle + half) / (1 + step)


class _Sample:
    """One audit's sample, and what it says of the other items of its `pool`. Amounts are numbers of items."""

    def __init__(self, labels: Labels, pool: np.ndarray, groups: np.ndarray, shape: tuple[int, int]) -> None:
        drawn, rest, classes = pool & labels.sampled, pool & ~labels.sampled, np.eye(shape[1])
        self.open, self.size, self._groups = rest & ~labels.answered, int(drawn.sum()), groups[drawn]
        self._weight = rest.sum() / self.size  # How many others each sampled item stands for.
        proposed, truth = labels.proposed[drawn], labels.final[drawn]
        open_counts = _tally(groups[self.open], labels.final[self.open], shape)

        # Mistakes, over (proposed class, true class). Those that people have since found must not count twice.
        expected = self._weight * _tally(proposed, truth, classes.shape) * (1 - classes)
        found = _tally(labels.proposed[rest], labels.final[rest], classes.shape) * (1 - classes)
        left = _at_most((expected - found).clip(0), (expected - found).sum(0, keepdims=True), 0)
        room = open_counts.sum(0)[:, None]
        left = _at_most(left, np.minimum((expected - found).sum(1, keepdims=True), room), 1)
        # What one open item of each proposed class adds to each class.
        self.rates = (left - np.diag(left.sum(1))) / np.maximum(room, 1)

        misses = classes[truth] - classes[proposed]
        self._misses = misses - misses.mean(0)
        misses = misses * (left / (expected + _TINY))[proposed, truth][:, None]
        own = self._weight * _sums(misses - misses.mean(0), self._groups, shape[0])
        own += np.bincount(groups[rest], minlength=shape[0])[:, None] * misses.mean(0)
        self.shift = own - open_counts @ self.rates

        part = open_counts.sum(1, keepdims=True) / self.open.sum()
        at_risk = open_counts @ np.abs(self.rates) + _TINY * part
        self._part = at_risk / at_risk.sum(0)
        # The mistakes that a sample of this size may well not show at all: at least the exact bound after no hit.
        self.unseen = -np.log(_TAIL) / np.log1p(1 / self._weight) * np.sqrt(part)

    def variance(self, shares: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """From each group's own mistakes, and no less than its part of everyone's, since it may show none by luck."""
        # With classes left out, a share is a ratio, and mistakes in its total move it too.
        misses = self._misses - np.nan_to_num(shares)[self._groups] * self._misses[:, counted].sum(1, keepdims=True)
        squares = _sums(misses**2, self._groups, len(shares))
        squares = np.maximum(squares, self._part * squares.sum(0))
        return self._weight * (self._weight + 1) * self.size / (self.size - 1) * squares


def _at_most(values: np.ndarray, limits: np.ndarray, axis: int) -> np.ndarray:
    """Scaled down where their sum along the axis is over the limit."""
    return values * (limits / (values.sum(axis, keepdims=True) + _TINY)).clip(0, 1)


def _tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)


def _sums(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.bincount(groups, column, count) for column in values.T], 1)
