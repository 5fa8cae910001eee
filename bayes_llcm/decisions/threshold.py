"""An error budget: the accept threshold that keeps the error among accepted items within it."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import Label, as_labels, check_length, check_no_empty_text, group_numbers
from bayes_llcm.decisions.ksigma import Decision
from bayes_llcm.decisions.rule import RANKINGS, Ranking, decide
from bayes_llcm.decisions.threshold_search import CONFIDENCE, Search, Tally, candidates, fewest_units
from bayes_llcm.errors import InputError, check_seed, warn
from bayes_llcm.metrics.selection import Selection
from bayes_llcm.stack import Average, MemberStack, check_stack


@dataclass(frozen=True)
class Threshold:
    """From `fit_threshold`. It accepts items whose `ranking` is at least `value`, or nothing if that is None.

    Attributes:
        max_error: The highest share of wrong labels among the accepted items.
        ranking: The score that it judges: "confidence" or "critical_k".
        value: The lowest score that is accepted, or None.
        guaranteed: Whether a test has shown `max_error` to hold, with 90% confidence, for items drawn at random from
            the same source as the calibration items. It says nothing of a survey that differs: `Audit` does.
        units: How many independent units it rests on.
        units_needed: About how many a guarantee takes; None if no number would do.
        never: The classes that are never accepted.
        per_class: The rows of `to_frame`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1]] * 90 + [[0.6, 0.4]] * 30)
        >>> threshold = bl.fit_threshold(stack, [0] * 100 + [1] * 20, max_error=0.1)
        >>> int(threshold.accepts(stack).sum()), threshold.to_frame()["wrong"].tolist()
        (90, [0, 0])
    """

    max_error: float
    ranking: Ranking
    value: float | None
    guaranteed: bool
    units: int
    units_needed: int | None
    never: Sequence[Label] = field(repr=False)
    per_class: Sequence[dict[str, Any]] = field(repr=False)
    _average: Average = field(repr=False)
    _temperature: float = field(repr=False)

    def accepts(self, stack: MemberStack) -> np.ndarray:
        """Which items' labels pass.

        Args:
            stack: Predictions of the model for which the threshold was fitted.

        Returns:
            A boolean for each item.
        """
        return decide_by(self, stack).accepted

    def to_frame(self) -> pd.DataFrame:
        """The outcome on the items that it rests on.

        Returns:
            For each class: its `items`, how many are `accepted` as it, how many of those are `wrong`, and how many
            of its own are `lost` to another class.
        """
        return pd.DataFrame(self.per_class).set_index("class")

    def __str__(self) -> str:
        budget, chance = f"{100 * self.max_error:g}%", f"{CONFIDENCE:.0%}"
        if self.value is None:
            return rule_of(self)
        if self.guaranteed:
            return (
                f"{rule_of(self)} Guaranteed with {chance} confidence: at most {budget} of accepted labels are wrong "
                "in the long run, IF new items are drawn at random from the same source as the calibration items, "
                "with the same class shares."
            )
        return f"{rule_of(self)} NOT GUARANTEED: about {budget} wrong is an estimate."


def rule_of(threshold: Threshold) -> str:
    """What it accepts, with no promise."""
    if threshold.value is None:
        return f"Accepts nothing: no threshold was shown to keep the error within {100 * threshold.max_error:g}%."
    return f"Accepts a {threshold.ranking.replace('_', ' ')} of at least {threshold.value:.4g}."


def calibration_of(threshold: Threshold) -> tuple[Average, float]:
    """The average and temperature under which its value was set."""
    return threshold._average, threshold._temperature


def decide_by(threshold: Threshold, stack: MemberStack, never: Sequence[Label] = ()) -> Decision:
    check_stack(stack)
    stack = stack.using(average=threshold._average, temperature=threshold._temperature)
    return decide(stack, threshold.ranking, threshold.value, [*threshold.never, *never])


@dataclass(frozen=True)
class _Scored:
    labels: np.ndarray
    truth: np.ndarray
    scores: dict[Ranking, np.ndarray]
    units: np.ndarray

    @classmethod
    def of(cls, never: Sequence[Label], stack: MemberStack, y: Any, groups: Any = None) -> "_Scored":
        truth = as_labels(y).astype(object)
        check_length("y", len(truth), len(stack))
        check_no_empty_text(truth, "y")
        if not set(truth) & set(stack.classes):
            raise InputError(f"No label in y is among the stack's classes, such as {stack.classes[0]!r}. Use those.")
        decisions = {ranking: decide(stack, ranking, None, never) for ranking in RANKINGS}
        labels, scores = (
            decisions["confidence"].label.astype(object),
            {name: each.score for name, each in decisions.items()},
        )
        units = group_numbers(groups, len(stack))
        return cls(labels, truth, scores, np.arange(len(stack)) if units is None else units)

    def __getitem__(self, rows: np.ndarray) -> "_Scored":
        scores = {name: each[rows] for name, each in self.scores.items()}
        return _Scored(self.labels[rows], self.truth[rows], scores, np.unique(self.units[rows], return_inverse=True)[1])

    def __add__(self, other: "_Scored") -> "_Scored":
        scores = {name: np.append(each, other.scores[name]) for name, each in self.scores.items()}
        units = np.append(self.units, other.units + self.unit_count)
        return _Scored(np.append(self.labels, other.labels), np.append(self.truth, other.truth), scores, units)

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    def tally(self, ranking: Ranking, thresholds: np.ndarray) -> Tally:
        return Tally.of(self.scores[ranking], self.labels != self.truth, self.units, thresholds)

    def selection(self, ranking: Ranking) -> Selection:
        scores = self.scores[ranking]
        return Selection.by_score(scores, (self.labels == self.truth) & (scores >= 0))

    def per_class(self, ranking: Ranking, value: float | None) -> list[dict[str, Any]]:
        accepted = self.scores[ranking] >= (np.inf if value is None else value)
        wrong = accepted & (self.labels != self.truth)
        return [
            {
                "class": label,
                "items": int((self.truth == label).sum()),
                "accepted": int((self.labels[accepted] == label).sum()),
                "wrong": int((self.labels[wrong] == label).sum()),
                "lost": int((self.truth[wrong] == label).sum()),
            }
            for label in sorted({*self.truth, *self.labels[accepted]})
        ]


def fit_threshold(
    stack: MemberStack,
    y: Any,
    max_error: float = 0.05,
    *,
    groups: Any = None,
    tuning: tuple[Any, ...] | None = None,
    never: Sequence[Label] = (),
    guarantee: bool = True,
    seed: int = 0,
) -> Threshold:
    """The laxest threshold shown, with 90% confidence, to keep the error among accepted items within `max_error`.

    Args:
        stack: The predictions for a random sample of items that has chosen nothing, not even the temperature.
        y: Their labels. One that is not among the classes counts as an error.
        max_error: The highest share of wrong labels among the accepted items.
        groups: A group for each item, such as its site. Items of one group may be correlated.
        tuning: (stack, y) or (stack, y, groups) for other items, such as cross-validated ones, which choose the
            ranking and the search. Without it, a third of the groups is spent on that.
        never: The classes that are never accepted.
        guarantee: With False, the threshold is an estimate from all the items.
        seed: Decides which groups are spent on tuning.

    Returns:
        The threshold. With too few groups it warns, and the threshold accepts nothing and is not
        `guaranteed`. A guarantee is for new items from the same source, with the same class shares.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1]] * 90 + [[0.6, 0.4]] * 30)
        >>> threshold = bl.fit_threshold(stack, [0] * 100 + [1] * 20, max_error=0.1)
        >>> round(threshold.value, 2), threshold.guaranteed
        (0.9, True)
    """
    check_stack(stack)
    check_max_error(max_error)
    check_seed(seed)
    max_error, never = float(max_error), as_labels(never, "never").tolist()
    every = calibration = practice = _Scored.of(never, stack, y, groups)
    if tuning is not None:
        if not isinstance(tuning, tuple) or len(tuning) not in (2, 3) or not isinstance(tuning[0], MemberStack):
            raise InputError("tuning must be (stack, y) or (stack, y, groups).")
        if tuning[0] is stack or (groups is not None and len(tuning) == 2):
            raise InputError("tuning must hold other items than stack, with their groups if stack's have any.")
        practice = _Scored.of(never, tuning[0].using(average=stack.average, temperature=stack.temperature), *tuning[1:])
        every = calibration + practice
    elif guarantee and every.unit_count > 2:
        spent = (np.random.default_rng(seed).permutation(every.unit_count) % 3 == 0)[every.units]
        calibration, practice = every[~spent], every[spent]

    units, largest = calibration.unit_count, float(np.bincount(every.units).max())
    grids = {ranking: candidates(scores) for ranking, scores in practice.scores.items()}
    searches = {name: Search(practice.tally(name, grid), max_error, units, largest) for name, grid in grids.items()}
    needed = min(filter(None, (search.units_needed() for search in searches.values())), default=None)

    def result(ranking: Ranking, value: float | None, guaranteed: bool) -> Threshold:
        per_class = (calibration if guaranteed else every).per_class(ranking, value)
        found = (ranking, value, guaranteed, units, needed, never, per_class)
        return Threshold(max_error, *found, stack.average, float(stack.temperature))

    if guarantee and units >= fewest_units(max_error) and calibration is not practice:
        plans = {ranking: search.plan(seed) for ranking, search in searches.items()}
        ranking = max(plans, key=lambda name: plans[name][0])
        passed = searches[ranking].last_passed(calibration.tally(ranking, grids[ranking]), plans[ranking][1])
        if passed is not None or (needed is not None and units >= needed):
            return result(ranking, None if passed is None else float(grids[ranking][passed]), True)
    ranking = min(every.scores, key=lambda name: every.selection(name).aurc())
    curve = every.selection(ranking)
    # Among fewer items, even one error would break the budget, so their having none says little.
    within = (curve.wrong <= max_error * curve.kept) & (max_error * curve.kept >= 1) & (curve.threshold >= 0)
    estimate = result(ranking, float(curve.threshold[within][-1]) if within.any() else None, False)
    if guarantee:
        warn(f"The threshold accepts nothing. {shortfall(units, estimate, 'independent units')}")
    return accepting_nothing(estimate) if guarantee else estimate


def accepting_nothing(threshold: Threshold) -> Threshold:
    """For when a guarantee was asked for and cannot be given, since an estimate is often over the budget."""
    per_class = [row | {"accepted": 0, "wrong": 0, "lost": 0} for row in threshold.per_class if row["items"]]
    return replace(threshold, value=None, per_class=per_class)


def shortfall(units: int, threshold: Threshold, kind: str) -> str:
    if (needed := threshold.units_needed) is None:
        return (
            f"A guarantee needs at least {fewest_units(threshold.max_error):,} {kind} for calibration alone "
            f"(there are {units:,}), and a model whose surest labels are wrong less often than these."
        )
    about = needed if needed < 100 else round(needed, 2 - len(str(needed)))
    return f"A guarantee needs about {about:,} {kind} for calibration alone, and there are {units:,}."


def check_max_error(value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise InputError(f"max_error must be a share between 0 and 1, such as 0.05 for 5%, not {value!r}.")
