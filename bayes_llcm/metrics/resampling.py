"""Percentile bootstrap intervals, for one method and for the difference between two."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from bayes_llcm._common.labels import as_labels, group_numbers
from bayes_llcm.errors import InputError, check_choice, check_count, check_seed, check_share, first_line
from bayes_llcm.metrics.evaluation import CountedMetric, ItemScores, Metric, Resampler, named_metrics
from bayes_llcm.metrics.interval import Interval, Intervals
from bayes_llcm.stack import MemberStack, check_stack

OwnMetric = Callable[[MemberStack, np.ndarray], Any]
_BATCH_VALUES = 1 << 16  # Resamples times items. Arrays of this size stay in the processor's cache.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Resampled:
    """A metric on the data, and on each resample. Those from one seed are paired, and can be subtracted.

    Resamples hold no kind of item that the data lacks: if eight items are all right, so is every resample. The
    interval of a share is therefore widened to the exact binomial one, of Clopper and Pearson.
    """

    value: float
    draws: np.ndarray
    units: int = 0  # For a metric from 0 to 1, the independent items or groups that it rests on.
    trials: int = 0  # For a share of right answers, the items.
    lowest: int = 0  # Of its range: -1 for a difference.

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(
            self.value - other.value,
            self.draws - other.draws,
            0 if other is self else min(self.units, other.units),
            lowest=-1,
        )

    def interval(self, level: float = 0.95) -> Interval:
        defined, tail = self.draws[~np.isnan(self.draws)], (1 - level) / 2
        if not len(defined):
            return Interval(self.value, np.nan, np.nan)
        low, high = np.quantile(defined, [tail, 1 - tail])
        low, high = min(low, self.value), max(high, self.value)  # Resampling biases calibration errors upward.
        # This share of all units could be of a kind that none of the sampled ones is.
        unseen = 1 - tail ** (1 / self.units) if self.units else 0
        if high - low < _ROUNDING:
            low, high = low - unseen * (low - self.lowest), high + unseen * (1 - high)
        if self.trials:
            right, wrong = self.value * self.trials, (1 - self.value) * self.trials
            # With few groups, the interval is at least as wide as if every item had been right, or every one wrong.
            low = min(low, 1 - unseen, betaincinv(right, wrong + 1, tail) if right else 0)
            high = max(high, unseen, betaincinv(right + 1, wrong, 1 - tail) if wrong else 1)
        return Interval(self.value, float(low), float(high))


def resample(
    runs: Sequence[ItemScores],
    metrics: Mapping[str, Metric],
    groups: np.ndarray | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> dict[str, Resampled]:
    """Each metric's mean over `runs`, fits of one method from several seeds; the runs are resampled too.

    Args:
        runs: The scores of the same items, from each seed.
        metrics: By name. Those from `named_metrics` are quick; any other function is called on each resample.
        groups: Each item's group as a number from 0, to resample whole groups.
        resamples: How many to draw.
        seed: Picks the resamples. Results from one seed are paired.

    Returns:
        Each metric's value and draws.
    """
    items = len(runs[0].truth)
    resamplers = [Resampler(run) for run in runs]

    def measure(counts: np.ndarray) -> np.ndarray:
        return np.stack([_measure(resampler, metrics, counts) for resampler in resamplers], axis=1)

    values = measure(np.ones((1, items), dtype=np.int64))[0].mean(0)
    # Over (resamples, runs, metrics).
    measured = np.concatenate([measure(counts) for counts in _times_drawn(items, groups, resamples, seed)])
    picked = np.random.default_rng([seed, 1]).integers(len(runs), size=(resamples, len(runs), 1))
    draws = np.take_along_axis(measured, picked, axis=1).mean(1)
    units = np.arange(items) if groups is None else groups
    return {
        name: Resampled(value, own_draws, *_units_and_trials(metric, value, runs, units))
        for (name, metric), value, own_draws in zip(metrics.items(), values.tolist(), draws.T, strict=True)
    }


def _units_and_trials(metric: Metric, value: float, runs: Sequence[ItemScores], units: np.ndarray) -> tuple[int, int]:
    """For `Resampled`. `units` numbers each item's group, or the item itself."""
    count = len(np.unique(units))
    if not isinstance(metric, CountedMetric):  # Its range is unknown, but a share ends at 0 and 1.
        return count if value in (0, 1) else 0, 0
    if metric.name in ("accuracy", "f1"):
        return count, len(units)
    if metric.name.startswith("auroc"):  # It compares the right with the wrong, so it rests on the fewer.
        return min(len(np.unique(units[run.right == side])) for run in runs for side in (True, False)), 0
    return count if metric.name.startswith(("ece", "aurc", "augrc", "coverage")) else 0, 0


def _times_drawn(items: int, groups: np.ndarray | None, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """How often each item is in each resample, over (resamples, items), a few resamples at a time."""
    units = items if groups is None else groups.max() + 1
    picker = np.random.default_rng(seed)
    step = max(1, _BATCH_VALUES // items)
    for start in range(0, resamples, step):
        drawn = picker.integers(units, size=(min(step, resamples - start), units))
        counts = np.array([np.bincount(row, minlength=units) for row in drawn])
        yield counts if groups is None else counts.take(groups, axis=1)


def _measure(resampler: Resampler, metrics: Mapping[str, Metric], counts: np.ndarray) -> np.ndarray:
    """Over (resamples, metrics)."""
    resampler.count(counts)
    values, one_by_one = np.empty((len(counts), len(metrics))), {}
    for column, metric in enumerate(metrics.values()):
        if isinstance(metric, CountedMetric):
            values[:, column] = metric.of_resamples(resampler)
        else:
            one_by_one[column] = metric
    if one_by_one:
        for position, times in enumerate(counts):
            drawn = resampler.items.take(np.repeat(np.arange(len(times)), times))
            values[position, list(one_by_one)] = [metric(drawn) for metric in one_by_one.values()]
    return values


def bootstrap(
    stack: MemberStack,
    y: Any,
    *,
    minus: MemberStack | None = None,
    groups: Any = None,
    metrics: Sequence[str | OwnMetric] | Mapping[str, str | OwnMetric] | OwnMetric | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    bins: int = 15,
    target_accuracy: float = 0.95,
    seed: int = 0,
) -> Intervals:
    """Percentile bootstrap intervals for the metrics of `evaluate`, and for functions of your own.

    The intervals of accuracy and F1 are at least as wide as the exact binomial one. Where all the resamples of any
    other share agree, as when every item is right, it gets the exact bound for that many items or groups. So does
    a function that gives exactly 0 or 1.

    Args:
        stack: The members' predictions.
        y: The true label of each item.
        minus: A stack for the same items. The intervals are then of the paired difference `stack − minus`.
        groups: A name for each item's patient or site. Whole groups are then resampled.
        metrics: Names from `evaluate`, all by default, and functions. A function is called as `function(stack, y)`
            on each resample, with `y` as a NumPy array, and returns a number, or NaN where it is undefined.
            It is reported under its `__name__`; a dict gives names of your choice.
        resamples: How many resamples to draw.
        level: The confidence level of the intervals.
        bins: As for `evaluate`.
        target_accuracy: As for `evaluate`.
        seed: Picks the resamples.

    Returns:
        A dict from each metric's name to its `value`, `low` and `high`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1]] * 100)
        >>> accuracy = bl.bootstrap(stack, [0] * 80 + [1] * 20, metrics=["accuracy"])["accuracy"]
        >>> round(accuracy.low, 1), accuracy.value, round(accuracy.high, 1)
        (0.7, 0.8, 0.9)
    """
    check_stack(stack)
    check_count("resamples", resamples, 2)
    check_share("level", level)
    check_seed(seed)
    known = named_metrics(bins, target_accuracy)
    wanted = _by_name(list(known) if metrics is None else metrics, known)
    numbers = group_numbers(groups, len(stack))
    if numbers is not None and not numbers.any():
        raise InputError("groups names one group, which cannot be resampled. Pass several, or none.")
    runs = [(each, ItemScores.of(each, y)) for each in ([stack] if minus is None else [stack, minus])]

    def resampled(each: MemberStack, items: ItemScores) -> dict[str, Resampled]:
        chosen = {
            name: known[metric] if isinstance(metric, str) else _as_metric(name, metric, each, as_labels(y))
            for name, metric in wanted.items()
        }
        return resample([items], chosen, numbers, resamples, seed)

    results, *others = (resampled(*run) for run in runs)
    for other in others:
        results = {name: results[name] - other[name] for name in wanted}
    return Intervals({name: result.interval(level) for name, result in results.items()})


def _by_name(metrics: Any, known: Mapping[str, Metric]) -> dict[str, str | OwnMetric]:
    # Any other mapping, such as an earlier result, is read as its keys.
    if isinstance(metrics, Mapping) and all(callable(each) or isinstance(each, str) for each in metrics.values()):
        pairs = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
        pairs = [(getattr(each, "__name__", type(each).__name__) if callable(each) else each, each) for each in listed]
    named: dict[str, str | OwnMetric] = {}
    for name, metric in pairs:
        if not callable(metric):
            check_choice("Each of metrics that is not a function", metric, known)
        if named.setdefault(name, metric) != metric:
            raise InputError(f"Two of metrics are called {name!r}. Pass a dict, with a name for each.")
    return named


def _as_metric(name: str, function: OwnMetric, stack: MemberStack, labels: np.ndarray) -> Metric:
    def metric(items: ItemScores) -> float:
        drawn = stack[items.row]
        try:
            return float(function(drawn, labels[items.row]))
        except (TypeError, ValueError, RuntimeError, AttributeError, LookupError) as error:
            raise InputError(
                f"The metric {name!r} failed ({first_line(error)}). It is called as function(stack, y), with a "
                "MemberStack and an array of labels, and must return one number."
            ) from error

    return metric
