"""From each method's stacks to the figures of a comparison. Validation items choose; test items report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.stats import binomtest

from bayes_llcm._labels import group_numbers
from bayes_llcm.data.dataset import LabelledImages
from bayes_llcm.errors import noting
from bayes_llcm.scoring.confusion import confusion_matrix
from bayes_llcm.scoring.intervals import Interval, Resampled, resample
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.scoring.metrics import ItemScores, Metric, metric_table
from bayes_llcm.scoring.selection import Selection
from bayes_llcm.scoring.temperature import fit_temperature
from bayes_llcm.stack import MemberStack

BASELINE = "single-head"
TARGET_ACCURACY = 0.95
COMPARED = ("ranking_aurc", "accuracy", "nll")


@dataclass(frozen=True)
class Run:
    """One fit of one method. Its stacks are untempered."""

    validation: MemberStack
    test: MemberStack
    details: dict[str, Any] = field(default_factory=dict)  # Seed, seconds and chosen settings, where known.


@dataclass(frozen=True)
class Findings:
    """Of one method, on the test items: means over its runs."""

    runs: Sequence[Run]
    temperatures: list[float]
    ranking: str  # "confidence" or "critical_k"
    validation_aurc: float
    thresholds: list[float | None]
    raw: dict[str, Resampled]
    tempered: dict[str, Resampled]
    decision: dict[str, Resampled]
    confusion: np.ndarray
    notes: list[str]

    def tempered_test(self) -> MemberStack:
        """The first run's."""
        return self.runs[0].test.using(temperature=self.temperatures[0])

    def kept_accuracy(self) -> Interval:
        """The bootstrap's interval has no width when all are right, so Wilson's bounds it from outside."""
        resampled = self.decision["kept_accuracy"].interval()
        if not (kept := round(self.decision["kept"].value * len(self.runs[0].test))) or math.isnan(resampled.value):
            return resampled
        low, high = binomtest(round(resampled.value * kept), kept).proportion_ci(method="wilson")
        return Interval(resampled.value, float(np.fmin(resampled.low, low)), float(np.fmax(resampled.high, high)))

    def mean_detail(self, name: str) -> float | None:
        values = [run.details[name] for run in self.runs if run.details.get(name) is not None]
        return float(np.mean(values)) if values else None

    def minus(self, other: "Findings") -> dict[str, Interval]:
        ours, theirs = self.tempered | self.decision, other.tempered | other.decision
        return {name: (ours[name] - theirs[name]).interval() for name in COMPARED}


_DECISION: dict[str, Metric] = {
    "kept": lambda items: np.mean(items.critical_k > 0),
    "kept_accuracy": lambda items: items.right[kept].mean() if (kept := items.critical_k > 0).any() else math.nan,
    "ranking_aurc": lambda items: items.by_confidence.aurc(),
}


def examine(runs: Sequence[Run], data: LabelledImages) -> Findings:
    validation_labels, test = data.part("validation").labels, data.part("test")
    with noting() as notes:
        temperatures = [fit_temperature(run.validation, validation_labels) for run in runs]
    pairs = list(zip(runs, temperatures, strict=True))
    held_out = [ItemScores.of(run.validation.using(temperature=t), validation_labels) for run, t in pairs]
    raw = [ItemScores.of(run.test, test.labels) for run in runs]
    tempered = [ItemScores.of(run.test.using(temperature=t), test.labels) for run, t in pairs]
    rankings = ("confidence", "critical_k") if TopTwo.of(runs[0].validation).has_spread else ("confidence",)
    curves = {name: [Selection.by_score(getattr(run, name), run.right) for run in held_out] for name in rankings}
    aurcs = {name: float(np.mean([curve.aurc() for curve in curves[name]])) for name in rankings}
    ranking = min(aurcs, key=aurcs.__getitem__)
    thresholds = [curve.threshold_at(TARGET_ACCURACY) for curve in curves[ranking]]
    decided = [_decided(run, ranking, threshold) for run, threshold in zip(tempered, thresholds, strict=True)]
    groups = group_numbers(test.groups, len(test))
    groups = groups if groups is not None and groups.any() else None  # One group cannot be resampled.
    table = metric_table(target_accuracy=TARGET_ACCURACY)
    decision = resample(decided, _DECISION, groups)
    accuracies = [run.right[run.critical_k > 0].mean() for run in decided if run.critical_k.any()]
    if accuracies:  # A seed that accepts nothing has no accuracy, and must not hide the others'.
        decision["kept_accuracy"] = replace(decision["kept_accuracy"], value=float(np.mean(accuracies)))
    confusions = [confusion_matrix(run.truth, run.predicted, len(runs[0].test.classes)) for run in raw]
    return Findings(
        runs,
        temperatures,
        ranking,
        aurcs[ranking],
        thresholds,
        resample(raw, table, groups),
        resample(tempered, table, groups),
        decision,
        confusions[0] if len(runs) == 1 else np.mean(confusions, axis=0),
        notes,
    )


def _decided(items: ItemScores, ranking: str, threshold: float | None) -> ItemScores:
    """For `_DECISION`: the ranking score in place of the confidence, and a critical k of 1 where accepted."""
    score = getattr(items, ranking)
    accepted = np.zeros(len(score)) if threshold is None else (score >= threshold).astype(float)
    return replace(items, confidence=score, critical_k=accepted)


def recommended(findings: Mapping[str, Findings]) -> str:
    """The lowest AURC on the validation items. A tie goes to the baseline, which is the simplest."""
    return min(findings, key=lambda name: (findings[name].validation_aurc, name != BASELINE))


def as_record(findings: Mapping[str, Findings]) -> dict[str, Any]:
    """The `methods` of metrics.json."""

    def values(metrics: dict[str, Resampled]) -> dict[str, Any]:
        return {name: metric.value for name, metric in metrics.items()}

    def bounds(found: Findings, part: str) -> dict[str, list[float]]:
        intervals = {name: metric.interval() for name, metric in getattr(found, part).items()}
        intervals |= {"kept_accuracy": found.kept_accuracy()} if part == "decision" else {}
        return {name: [interval.low, interval.high] for name, interval in intervals.items()}

    return {
        name: {
            "raw": values(found.raw) | {"confusion": found.confusion},
            "tempered": values(found.tempered) | {"confusion": found.confusion},
            "decision": values(found.decision) | {"ranking": found.ranking, "validation_aurc": found.validation_aurc},
            "intervals": {part: bounds(found, part) for part in ("raw", "tempered", "decision")},
            "minus_baseline": {metric: vars(gap) for metric, gap in found.minus(findings[BASELINE]).items()},
            "seconds": found.mean_detail("seconds"),
            "runs": [
                run.details | {"members": run.test.members, "temperature": temperature, "threshold": threshold}
                for run, temperature, threshold in zip(found.runs, found.temperatures, found.thresholds, strict=True)
            ],
        }
        for name, found in findings.items()
    }
