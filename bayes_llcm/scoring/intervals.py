"""Percentile bootstrap intervals, for one method and for the difference between two."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_llcm._labels import group_numbers
from bayes_llcm.errors import InputError, check_choice, check_count, check_seed, check_share
from bayes_llcm.scoring.metrics import ItemScores, Metric, metric_table
from bayes_llcm.stack import MemberStack, check_stack


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Resampled:
    """A metric on the data, and on each resample. Those from one seed are paired, and can be subtracted."""

    value: float
    draws: np.ndarray

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.draws - other.draws)

    def interval(self, level: float = 0.95) -> Interval:
        defined = self.draws[~np.isnan(self.draws)]
        if not len(defined):
            return Interval(self.value, np.nan, np.nan)
        low, high = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2])
        return Interval(self.value, float(low), float(high))


def resample(
    runs: Sequence[ItemScores],
    metrics: Mapping[str, Metric],
    groups: np.ndarray | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> dict[str, Resampled]:
    """Each metric's mean over `runs`, fits of one method from several seeds; the runs are resampled too."""

    def measure(chosen: Sequence[ItemScores]) -> np.ndarray:
        return np.mean([[metric(run) for metric in metrics.values()] for run in chosen], axis=0)

    run_picker = np.random.default_rng([seed, 1])
    draws = np.array(
        [
            measure([runs[run].take(rows) for run in run_picker.integers(len(runs), size=len(runs))])
            for rows in _resampled_rows(len(runs[0].truth), groups, resamples, seed)
        ]
    )
    values = measure(runs)
    return {name: Resampled(float(values[column]), draws[:, column]) for column, name in enumerate(metrics)}


def _resampled_rows(items: int, groups: np.ndarray | None, resamples: int, seed: int) -> Iterator[np.ndarray]:
    groups = np.arange(items) if groups is None else groups
    count = groups.max() + 1
    picker = np.random.default_rng(seed)
    for _ in range(resamples):
        times_drawn = np.bincount(picker.integers(count, size=count), minlength=count)
        yield np.repeat(np.arange(items), times_drawn[groups])


def bootstrap(
    stack: MemberStack,
    y: Any,
    *,
    minus: MemberStack | None = None,
    groups: Any = None,
    metrics: Sequence[str] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    bins: int = 15,
    target_accuracy: float = 0.95,
    seed: int = 0,
) -> dict[str, Interval]:
    """An interval for each metric of `evaluate`, or for those named in `metrics`.

    With `minus`, a stack for the same items, the intervals are of the paired difference `stack − minus`.
    With `groups`, whole groups are resampled.
    """
    check_stack(stack)
    check_count("resamples", resamples, 2)
    check_share("level", level)
    check_seed(seed)
    table = metric_table(bins, target_accuracy)
    if metrics is not None:
        names = [metrics] if isinstance(metrics, str) else metrics
        for name in names:
            check_choice("Each of metrics", name, table)
        table = {name: table[name] for name in names}
    numbers = group_numbers(groups, len(stack))
    if numbers is not None and not numbers.any():
        raise InputError("groups names one group, which cannot be resampled. Pass several, or none.")
    runs = [ItemScores.of(each, y) for each in ([stack] if minus is None else [stack, minus])]
    results, *others = (resample([run], table, numbers, resamples, seed) for run in runs)
    for other in others:
        results = {name: results[name] - other[name] for name in table}
    return {name: result.interval(level) for name, result in results.items()}
