"""From each method's stacks to the figures of a comparison. Validation items choose; test items report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bayes_llcm._labels import Label, group_numbers
from bayes_llcm.data.items import Items
from bayes_llcm.errors import ResultWarning, recorded_warnings
from bayes_llcm.methods.registry import BASELINE
from bayes_llcm.scoring.confusion import confusion_matrix
from bayes_llcm.scoring.decision import RANKINGS, Ranking, decide
from bayes_llcm.scoring.intervals import Interval, Resampled, resample
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.scoring.metrics import ItemScores, Metric, metric_table
from bayes_llcm.scoring.selection import Selection
from bayes_llcm.scoring.temperature import fit_temperature
from bayes_llcm.stack import MemberStack
from bayes_llcm.storage.comparison import Trial

TARGET_ACCURACY = 0.95
COMPARED = ("ranking_aurc", "accuracy", "nll")
_FIRST_COLUMNS = ("accuracy", "nll", "ece", "aurc", "kept", "kept_accuracy")


@dataclass(frozen=True)
class MethodScores:
    """Of one method, on the test items: means over its trials."""

    key: str  # A digest of all that they were computed from.
    trials: Sequence[Trial]
    temperatures: list[float]
    ranking: Ranking
    validation_aurc: float
    thresholds: list[float | None]
    raw: dict[str, Resampled]
    tempered: dict[str, Resampled]
    decision: dict[str, Resampled]
    confusion: np.ndarray
    notes: list[str]

    def tempered_test(self) -> MemberStack:
        """The first trial's."""
        return self.trials[0].test.using(temperature=self.temperatures[0])

    def kept_accuracy(self) -> Interval:
        """The bootstrap's interval has no width when all are right, so Wilson's bounds it from outside."""
        resampled = self.decision["kept_accuracy"].interval()
        if not (kept := round(self.decision["kept"].value * len(self.trials[0].test))) or math.isnan(resampled.value):
            return resampled
        low, high = binomtest(round(resampled.value * kept), kept).proportion_ci(method="wilson")
        return Interval(resampled.value, float(np.fmin(resampled.low, low)), float(np.fmax(resampled.high, high)))

    def mean_detail(self, name: str) -> float | None:
        values = [trial.details[name] for trial in self.trials if trial.details.get(name) is not None]
        return float(np.mean(values)) if values else None

    def minus(self, other: "MethodScores") -> dict[str, Interval]:
        ours, theirs = self.tempered | self.decision, other.tempered | other.decision
        return {name: (ours[name] - theirs[name]).interval() for name in COMPARED}


_DECISION: dict[str, Metric] = {
    "kept": lambda items: np.mean(items.critical_k > 0),
    "kept_accuracy": lambda items: items.right[kept].mean() if (kept := items.critical_k > 0).any() else math.nan,
    "ranking_aurc": metric_table()["aurc"],
}


def score_method(key: str, trials: Sequence[Trial], data: Items, rare: Sequence[Label]) -> MethodScores:
    labels, test = data.part("validation").labels, data.part("test")
    with recorded_warnings(silence=ResultWarning) as notes:
        temperatures = [fit_temperature(trial.validation, labels) for trial in trials]
    validations = [trial.validation.using(temperature=t) for trial, t in zip(trials, temperatures, strict=True)]
    tests = [trial.test.using(temperature=t) for trial, t in zip(trials, temperatures, strict=True)]
    ranking, validation_aurc = _best_ranking(validations, labels)
    thresholds = [_threshold(stack, labels, ranking, rare) for stack in validations]
    raw = [ItemScores.of(trial.test, test.labels) for trial in trials]
    tempered = [ItemScores.of(stack, test.labels) for stack in tests]
    # For `_DECISION`: the ranking score in place of the confidence, and a critical k of 1 where accepted.
    decided = [
        replace(
            items, confidence=getattr(items, ranking), critical_k=1.0 * decide(stack, ranking, least, rare).accepted
        )
        for items, stack, least in zip(tempered, tests, thresholds, strict=True)
    ]
    groups = group_numbers(test.groups, len(test))
    groups = groups if groups is not None and groups.any() else None  # One group cannot be resampled.
    table, decision = metric_table(target_accuracy=TARGET_ACCURACY), resample(decided, _DECISION, groups)
    accuracies = [items.right[items.critical_k > 0].mean() for items in decided if items.critical_k.any()]
    if accuracies:  # A seed that accepts nothing has no accuracy, and must not hide the others'.
        decision["kept_accuracy"] = replace(decision["kept_accuracy"], value=float(np.mean(accuracies)))
    confusions = [confusion_matrix(items.truth, items.predicted, len(tests[0].classes)) for items in raw]
    return MethodScores(
        key,
        trials,
        temperatures,
        ranking,
        validation_aurc,
        thresholds,
        resample(raw, table, groups),
        resample(tempered, table, groups),
        decision,
        confusions[0] if len(trials) == 1 else np.mean(confusions, axis=0),
        notes,
    )


def _best_ranking(stacks: Sequence[MemberStack], labels: np.ndarray) -> tuple[Ranking, float]:
    """The score with the lower mean AURC, and that AURC."""
    scored = [ItemScores.of(stack, labels) for stack in stacks]
    aurcs = {
        ranking: float(np.mean([Selection.by_score(getattr(items, ranking), items.right).aurc() for items in scored]))
        for ranking in (RANKINGS if TopTwo.of(stacks[0]).has_spread else RANKINGS[:1])
    }
    return min(aurcs.items(), key=lambda pair: pair[1])


def _threshold(stack: MemberStack, labels: np.ndarray, ranking: Ranking, rare: Sequence[Label]) -> float | None:
    """The lowest at which the accepted labels reach the target."""
    every = decide(stack, ranking, 0.0, rare)
    right, allowed = every.label == labels, every.accepted
    return (
        Selection.by_score(every.score[allowed], right[allowed]).threshold_at(TARGET_ACCURACY)
        if allowed.any()
        else None
    )


def as_table(scores: Mapping[str, MethodScores], intervals: bool) -> pd.DataFrame:
    rows = []
    for found in scores.values():
        metrics = {name: metric.interval() for name, metric in (found.tempered | found.decision).items()}
        metrics["kept_accuracy"] = found.kept_accuracy()
        row: dict[str, Any] = {}
        for name in dict.fromkeys([*_FIRST_COLUMNS, *metrics]):
            row[name] = metrics[name].value
            row |= {f"{name}_low": metrics[name].low, f"{name}_high": metrics[name].high} if intervals else {}
        row |= {"ranking": found.ranking, "validation_aurc": found.validation_aurc}
        rows.append(row | {"temperature": np.mean(found.temperatures), "seconds": found.mean_detail("seconds")})
    return pd.DataFrame(rows, pd.Index(list(scores), name="method"))


def recommended(scores: Mapping[str, MethodScores]) -> str:
    """The lowest AURC on the validation items. A tie goes to the baseline, which is the simplest."""
    return min(scores, key=lambda name: (scores[name].validation_aurc, name != BASELINE))


def as_record(scores: Mapping[str, MethodScores]) -> dict[str, Any]:
    """The `methods` of metrics.json."""

    def values(metrics: dict[str, Resampled]) -> dict[str, Any]:
        return {name: metric.value for name, metric in metrics.items()}

    def bounds(found: MethodScores, part: str) -> dict[str, list[float]]:
        intervals = {name: metric.interval() for name, metric in getattr(found, part).items()}
        intervals |= {"kept_accuracy": found.kept_accuracy()} if part == "decision" else {}
        return {name: [interval.low, interval.high] for name, interval in intervals.items()}

    def gaps(found: MethodScores) -> dict[str, Any] | None:
        if BASELINE not in scores:
            return None
        return {metric: vars(gap) for metric, gap in found.minus(scores[BASELINE]).items()}

    return {
        name: {
            "raw": values(found.raw) | {"confusion": found.confusion},
            "tempered": values(found.tempered) | {"confusion": found.confusion},
            "decision": values(found.decision) | {"ranking": found.ranking, "validation_aurc": found.validation_aurc},
            "intervals": {part: bounds(found, part) for part in ("raw", "tempered", "decision")},
            "minus_baseline": gaps(found),
            "seconds": found.mean_detail("seconds"),
            "runs": [
                trial.details | {"members": trial.test.members, "temperature": temperature, "threshold": threshold}
                for trial, temperature, threshold in zip(
                    found.trials, found.temperatures, found.thresholds, strict=True
                )
            ],
        }
        for name, found in scores.items()
    }
