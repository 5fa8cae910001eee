"""From each method's stacks to the figures of a comparison. Validation items choose; test items report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bayes_llcm._common.labels import Label, group_numbers
from bayes_llcm.comparison.folder import Trial, classes_of
from bayes_llcm.datasets.items import Items
from bayes_llcm.decisions.rule import RANKINGS, Ranking, decide
from bayes_llcm.errors import ResultWarning, recorded_warnings
from bayes_llcm.methods.registry import BASELINE
from bayes_llcm.metrics.confusion import confusion_matrix
from bayes_llcm.metrics.evaluation import ItemScores, Metric, named_metrics
from bayes_llcm.metrics.interval import Interval
from bayes_llcm.metrics.resampling import Resampled, resample
from bayes_llcm.metrics.selection import Selection
from bayes_llcm.metrics.temperature import fit_temperature
from bayes_llcm.stack import MemberStack

TARGET_ACCURACY = 0.95
COMPARED = ("ranking_aurc", "accuracy", "nll")
_FIRST_COLUMNS = ("accuracy", "nll", "ece", "aurc", "kept", "kept_accuracy")


@dataclass(frozen=True)
class MethodScores:
    """Of one method, on the test items: means over its trials."""

    key: str  # A digest of all that they were computed from.
    trials: Sequence[Trial]
    members: list[int]
    temperatures: list[float]
    ranking: Ranking
    validation: Resampled  # The AURC of that ranking on the validation items.
    thresholds: list[float | None]
    raw: dict[str, Resampled]
    tempered: dict[str, Resampled]
    decision: dict[str, Resampled]
    confusion: np.ndarray
    notes: list[str]

    @property
    def validation_aurc(self) -> float:
        return self.validation.value

    def fit_warnings(self) -> list[str]:
        return list(dict.fromkeys(note for trial in self.trials for note in trial.details.get("notes", ())))

    def tempered_test(self) -> MemberStack:
        """The first trial's."""
        return self.trials[0].test.load().using(temperature=self.temperatures[0])

    def kept_accuracy(self) -> Interval:
        """The bootstrap's interval has no width when all are right, so Wilson's bounds it from outside."""
        resampled = self.decision["kept_accuracy"].interval()
        if not (kept := round(self.decision["kept"].value * self.confusion.sum())) or math.isnan(resampled.value):
            return resampled
        low, high = binomtest(round(resampled.value * kept), kept).proportion_ci(method="wilson")
        return Interval(resampled.value, float(np.fmin(resampled.low, low)), float(np.fmax(resampled.high, high)))

    def mean_detail(self, name: str) -> float | None:
        values = [trial.details[name] for trial in self.trials if trial.details.get(name) is not None]
        return float(np.mean(values)) if values else None

    def unseen_aurocs(self) -> dict[str, float]:
        """By score, where classes were kept unseen and the method has that score."""
        by_trial = pd.DataFrame([trial.details.get("unseen_auroc", {}) for trial in self.trials], dtype=float)
        return {str(score): value for score, value in by_trial.mean().dropna().items()}

    def minus(self, other: "MethodScores") -> dict[str, Interval]:
        ours, theirs = self.tempered | self.decision, other.tempered | other.decision
        return {name: (ours[name] - theirs[name]).interval() for name in COMPARED}


_DECISION: dict[str, Metric] = {
    "kept": lambda items: np.mean(items.critical_k > 0),
    "kept_accuracy": lambda items: items.right[kept].mean() if (kept := items.critical_k > 0).any() else math.nan,
    "ranking_aurc": named_metrics()["aurc"],
}


@dataclass(frozen=True)
class _Choices:
    """What one trial's validation items say, for each ranking that its stack allows."""

    temperature: float
    items: ItemScores
    aurcs: dict[Ranking, float]
    thresholds: dict[Ranking, float | None]


def score_method(key: str, trials: Sequence[Trial], data: Items, rare: Sequence[Label]) -> MethodScores:
    """It loads one stack at a time."""
    validation, test = data.part("validation"), data.part("test")
    with recorded_warnings(silence=ResultWarning) as notes:
        choices = [_choose(trial.validation.load(), validation.labels, rare) for trial in trials]
    rankings = [name for name in RANKINGS if all(name in each.aurcs for each in choices)]
    aurcs = {name: float(np.mean([each.aurcs[name] for each in choices])) for name in rankings}
    ranking = min(aurcs, key=aurcs.__getitem__)

    def on_test(trial: Trial, chosen: _Choices) -> tuple[ItemScores, ItemScores, ItemScores, int]:
        stack = trial.test.load().using(temperature=chosen.temperature)
        raw, tempered = ItemScores.of(stack.using(temperature=1.0), test.labels), ItemScores.of(stack, test.labels)
        accepted = decide(stack, ranking, chosen.thresholds[ranking], rare).accepted
        # For `_DECISION`: the ranking score in place of the confidence, and a critical k of 1 where accepted.
        decided = replace(tempered, confidence=getattr(tempered, ranking), critical_k=accepted.astype(float))
        return raw, tempered, decided, stack.members

    raw, tempered, decided, members = zip(*map(on_test, trials, choices), strict=True)
    groups = _groups(test)
    ranked = [replace(each.items, confidence=getattr(each.items, ranking)) for each in choices]
    table, decision = named_metrics(target_accuracy=TARGET_ACCURACY), resample(decided, _DECISION, groups)
    accuracies = [items.right[items.critical_k > 0].mean() for items in decided if items.critical_k.any()]
    if accuracies:  # A seed that accepts nothing has no accuracy, and must not hide the others'.
        decision["kept_accuracy"] = replace(decision["kept_accuracy"], value=float(np.mean(accuracies)))
    confusions = [confusion_matrix(items.truth, items.predicted, len(classes_of(data))) for items in raw]
    return MethodScores(
        key,
        trials,
        list(members),
        [each.temperature for each in choices],
        ranking,
        resample(ranked, {"aurc": table["aurc"]}, _groups(validation))["aurc"],
        [each.thresholds[ranking] for each in choices],
        resample(raw, table, groups),
        resample(tempered, table, groups),
        decision,
        confusions[0] if len(trials) == 1 else np.mean(confusions, axis=0),
        notes,
    )


def _groups(items: Items) -> np.ndarray | None:
    groups = group_numbers(items.groups, len(items))
    return groups if groups is not None and groups.any() else None  # One group cannot be resampled.


def _choose(stack: MemberStack, labels: np.ndarray, rare: Sequence[Label]) -> _Choices:
    stack = stack.using(temperature=fit_temperature(stack, labels))
    items, aurcs, thresholds = ItemScores.of(stack, labels), {}, {}
    for ranking in RANKINGS if items.whole.has_spread else RANKINGS[:1]:
        aurcs[ranking] = Selection.by_score(getattr(items, ranking), items.right).aurc()
        allowed = decide(stack, ranking, 0.0, rare)
        scores, right = allowed.score[allowed.accepted], items.right[allowed.accepted]
        thresholds[ranking] = Selection.by_score(scores, right).threshold_at(TARGET_ACCURACY) if len(right) else None
    return _Choices(stack.temperature, items, aurcs, thresholds)


def as_table(scores: Mapping[str, MethodScores], intervals: bool) -> pd.DataFrame:
    rows = []
    for found in scores.values():
        metrics = {name: metric.interval() for name, metric in (found.tempered | found.decision).items()}
        metrics["kept_accuracy"] = found.kept_accuracy()
        row: dict[str, Any] = {}
        for name in dict.fromkeys([*_FIRST_COLUMNS, *metrics]):
            row[name] = metrics[name].value
            row |= {f"{name}_low": metrics[name].low, f"{name}_high": metrics[name].high} if intervals else {}
        row |= {f"unseen_auroc_{score}": value for score, value in found.unseen_aurocs().items()}
        row |= {
            "average": found.trials[0].details.get("average"),
            "ranking": found.ranking,
            "validation_aurc": found.validation_aurc,
        }
        rows.append(row | {"temperature": np.mean(found.temperatures), "seconds": found.mean_detail("seconds")})
    return pd.DataFrame(rows, pd.Index(list(scores), name="method"))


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
            "unseen_auroc": found.unseen_aurocs(),
            "seconds": found.mean_detail("seconds"),
            "runs": [
                trial.details | {"members": members, "temperature": temperature, "threshold": threshold}
                for trial, members, temperature, threshold in zip(
                    found.trials, found.members, found.temperatures, found.thresholds, strict=True
                )
            ],
        }
        for name, found in scores.items()
    }
