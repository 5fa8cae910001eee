"""`fit --max-error`: what is held out for the guarantee, and what is said of the result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_llcm.data.dataset import LabelledImages, numbers
from bayes_llcm.errors import noting
from bayes_llcm.scoring.risk import Threshold, fit_threshold, shortfall
from bayes_llcm.scoring.risk_search import fewest_units
from bayes_llcm.stack import MemberStack, prediction_of

CALIBRATION = "calibration"
_SHARE = 0.25


@dataclass(frozen=True)
class Budget:
    max_error: float
    guarantee: bool


@dataclass(frozen=True)
class HeldOut:
    stack: MemberStack
    data: LabelledImages

    def __getitem__(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(self.stack[rows], self.data._where(rows))


def units_of(data: LabelledImages) -> np.ndarray:
    return np.arange(len(data)) if data.groups is None else numbers(data.groups)


def with_calibration(data: LabelledImages, given: np.ndarray, budget: Budget, seed: int) -> LabelledImages:
    """Sets aside the units whose training items are all marked in `given`, and others at random up to a quarter."""
    trains, units = data.splits == "train", units_of(data)
    others = np.random.default_rng(seed).permutation(np.unique(units[trains & ~given]))
    own = np.setdiff1d(units[trains], others)
    chosen = np.append(own, others[: max(0, round(_SHARE * (len(own) + len(others))) - len(own))])
    held = trains & np.isin(units, chosen)
    if (
        not budget.guarantee
        or len(chosen) < fewest_units(budget.max_error)
        or len(set(data.labels[trains & ~held])) < 2
    ):
        return data
    return replace(data, splits=np.where(held, CALIBRATION, data.splits).astype(object))


def without_leaks(grouped: LabelledImages, copies: list[list[int]]) -> LabelledImages:
    """A calibration photo with a copy among the others has been seen, so it counts as a doubted one does."""
    photos = np.arange(len(grouped)) if grouped._photos is None else numbers(grouped._photos)
    held = grouped.splits == CALIBRATION
    seen = [row for rows in copies if set(grouped.splits[rows]) - {CALIBRATION, "test"} for row in rows]
    if not (leaked := held & np.isin(photos, photos[seen])).any():
        return grouped
    return replace(grouped, _doubted=leaked if grouped._doubted is None else leaked | grouped._doubted)


def threshold_for(
    budget: Budget, calibration: HeldOut | None, tuning: HeldOut, temperature: float, rare: list[Any], seed: int
) -> Threshold:
    def given(each: HeldOut) -> tuple[Any, ...]:
        return each.stack.using(temperature=temperature), each.data.labels, units_of(each.data)

    stack, labels, units = given(calibration or tuning)
    with noting():  # `described` says it, in the survey's own terms.
        return fit_threshold(
            stack,
            labels,
            budget.max_error,
            groups=units,
            tuning=None if calibration is None else given(tuning),
            never=rare,
            guarantee=calibration is not None,
            seed=seed,
        )


def described(threshold: Threshold, budget: Budget, data: LabelledImages, test: HeldOut | None) -> list[str]:
    photos, units = len(data) if data._photos is None else len(set(data._photos)), len(set(units_of(data)))
    kind = "photos" if units == photos else "dives, sites or other groups"
    lines = [str(threshold)]
    if budget.guarantee and not threshold.guaranteed:
        labelled, held = (
            len(set(units_of(data)[rows])) for rows in (data.splits != "test", data.splits == CALIBRATION)
        )
        lines.append(shortfall(held or round(_SHARE * labelled), threshold, kind))
        lines[-1] += f" Calibration takes a quarter of the {labelled:,} labelled, or the validation split if larger."
        if 2 * units < photos:
            lines.append("If new photos come from these same groups, fit without the groups to count photos.")
    elif threshold.value is None and budget.guarantee:
        lines.append("Allow more error, label more, or add --estimate for a threshold that is not guaranteed.")
    if threshold.value is None:
        return lines
    rows = threshold.per_class
    items, accepted, wrong = (sum(row[name] for row in rows) for name in ("items", "accepted", "wrong"))
    where = f"calibration items in {threshold.units:,} {kind}" if threshold.guaranteed else "held-out items"
    lines.append(_outcome(f"{items:,} {where}", accepted, items, wrong))
    if test is not None:
        kept = threshold.accepts(test.stack)
        labels = np.array(test.stack.classes, dtype=object)[prediction_of(test.stack).argmax(1)]
        lines.append(
            _outcome(f"{len(kept):,} test items", kept.sum(), len(kept), (labels != test.data.labels)[kept].sum())
        )
    lines += ["The budget is for all classes together. By class:", "     Items  Accepted     Wrong      Lost  Class"]
    for row in sorted(rows, key=lambda row: -row["items"]):
        over = row["wrong"] > threshold.max_error * row["accepted"]
        note = " (too rare to accept)" if row["class"] in threshold.never else " (over budget)" * over
        counts = "".join(f"{row[name]:>10,}" for name in ("items", "accepted", "wrong", "lost"))
        lines.append(f"{counts}  {row['class']}{note}")
    return [*lines, "Wrong: accepted as this class, and of another. Lost: of this class, and accepted as another."]


def _outcome(what: str, accepted: int, items: int, wrong: int) -> str:
    return f"Of {what}, it accepts {accepted / items:.0%}, with {wrong:,} wrong ({wrong / max(accepted, 1):.1%})."
