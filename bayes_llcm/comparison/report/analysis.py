"""From each method's stacks to the figures of a comparison. Validation items choose; test items report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bayes_llcm._common.labels import Label, as_labels, group_numbers
from bayes_llcm.comparison.folder import Trial
from bayes_llcm.comparison.sets import UNSEEN
from bayes_llcm.decisions.rule import RANKINGS, Ranking, decide
from bayes_llcm.errors import ResultWarning, recorded_warnings
from bayes_llcm.methods.registry import BASELINE
from bayes_llcm.metrics.confusion import confusion_matrix
from bayes_llcm.metrics.evaluation import ItemScores, Metric, named_metrics
from bayes_llcm.metrics.interval import Interval
from bayes_llcm.metrics.joint import class_shares, joint_nll, shares_against
from bayes_llcm.metrics.resampling import Resampled, resample
from bayes_llcm.metrics.selection import Selection
from bayes_llcm.metrics.temperature import fit_temperature
from bayes_llcm.stack import MemberStack

TARGET_ACCURACY = 0.95
COMPARED = ("ranking_aurc", "accuracy", "nll")
JOINT = ("joint_nll", "shares_held", "shares_width")
_FIRST_COLUMNS = ("accuracy", "nll", "ece", "aurc", "kept", "kept_accuracy")
Truth = tuple[np.ndarray, np.ndarray | None]  # A set's labels and groups.


@dataclass(frozen=True)
class SetScores:
    """Of one method on one labelled set, with an entry for each trial. It resamples only when asked for intervals."""

    scores: Sequence[ItemScores]
    groups: np.ndarray | None
    decided: Sequence[ItemScores] = ()  # For `_DECISION`.
    joint: pd.DataFrame = field(default_factory=pd.DataFrame)  # These are no means over items, and have no intervals.

    @cached_property
    def metrics(self) -> dict[str, Resampled]:
        return resample(self.scores, named_metrics(target_accuracy=TARGET_ACCURACY), self.groups)

    @cached_property
    def decision(self) -> dict[str, Resampled]:
        found = resample(self.decided, _DECISION, self.groups)
        accuracy = float(self.by_trial["kept_accuracy"].mean())  # A seed that accepts nothing has none.
        return found | {"kept_accuracy": replace(found["kept_accuracy"], value=accuracy)}

    @cached_property
    def by_trial(self) -> pd.DataFrame:
        metrics = named_metrics(target_accuracy=TARGET_ACCURACY)
        frame = pd.DataFrame([{name: metric(each) for name, metric in metrics.items()} for each in self.scores])
        frame = frame.assign(**{name: list(map(metric, self.decided)) for name, metric in _DECISION.items()})
        return frame.join(self.joint)[list(dict.fromkeys([*_FIRST_COLUMNS, *JOINT, *frame]))]

    def intervals(self) -> dict[str, Interval]:
        found = {name: metric.interval() for name, metric in (self.metrics | self.decision).items()}
        # The bootstrap's interval has no width when all are right, so Wilson's bounds it from outside.
        kept, right = round(self.decision["kept"].value * len(self.scores[0].truth)), found["kept_accuracy"]
        if kept and not math.isnan(right.value):
            low, high = binomtest(round(right.value * kept), kept).proportion_ci(method="wilson")
            found["kept_accuracy"] = Interval(
                right.value, float(np.fmin(right.low, low)), float(np.fmax(right.high, high))
            )
        return found


@dataclass(frozen=True)
class MethodScores:
    trials: Sequence[Trial]
    members: list[int]
    temperatures: list[float]
    ranking: Ranking
    validation: Resampled  # The AURC of that ranking on the validation items.
    validation_joint: pd.Series  # With "noise", the standard error of the NLL.
    thresholds: list[float | None]
    raw: SetScores  # On the test items, before temperature.
    on: dict[str, SetScores]  # The test split, and the shifted sets.
    confusion: np.ndarray
    notes: list[str]

    @property
    def test(self) -> SetScores:
        return self.on["test"]

    def fit_warnings(self) -> list[str]:
        return list(dict.fromkeys(note for trial in self.trials for note in trial.details.get("notes", ())))

    def tempered_test(self) -> MemberStack:
        """The first trial's."""
        return self.trials[0].test.load().using(temperature=self.temperatures[0])

    def mean_detail(self, name: str) -> float | None:
        values = [trial.details[name] for trial in self.trials if trial.details.get(name) is not None]
        return float(np.mean(values)) if values else None

    def by_trial(self, name: str) -> pd.DataFrame:
        """Its numbers on a set. It has no columns if the method was added without that set."""
        if name in self.on:
            return self.on[name].by_trial
        return pd.DataFrame([trial.details.get("unfamiliar", {}).get(name, {}) for trial in self.trials], dtype=float)

    def aurocs(self, name: str) -> dict[str, float]:
        """On an unfamiliar set, by each score that the method has."""
        means = self.by_trial(name).filter(regex="^auroc_").mean().dropna()
        return {str(column).removeprefix("auroc_"): value for column, value in means.items()}

    def minus(self, other: "MethodScores") -> dict[str, Interval]:
        ours, theirs = (each.test.metrics | each.test.decision for each in (self, other))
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
    joint: tuple[float, ...]


def score_method(trials: Sequence[Trial], truth: Mapping[str, Truth], rare: Sequence[Label]) -> MethodScores:
    """It loads one stack at a time."""
    with recorded_warnings(silence=ResultWarning) as notes:
        choices = [_choose(trial.validation.load(), truth["validation"][0], rare) for trial in trials]
    rankings = [name for name in RANKINGS if all(name in each.aurcs for each in choices)]
    aurcs = {name: float(np.mean([each.aurcs[name] for each in choices])) for name in rankings}
    ranking = min(aurcs, key=aurcs.__getitem__)

    def score_set(name: str) -> SetScores:
        (labels, groups), tempered, decided, joint = truth[name], [], [], []
        for trial, chosen in zip(trials, choices, strict=True):
            stack = trial.stacks[name].load().using(temperature=chosen.temperature)
            tempered.append(items := ItemScores.of(stack, labels))
            accepted = decide(stack, ranking, chosen.thresholds[ranking], rare).accepted
            # For `_DECISION`: the ranking score in place of the confidence, and a critical k of 1 where accepted.
            decided.append(replace(items, confidence=getattr(items, ranking), critical_k=accepted.astype(float)))
            joint.append(_joint(stack, labels))
        return SetScores(tempered, groups, decided, pd.DataFrame(joint, columns=JOINT))

    raw, members = zip(
        *((ItemScores.of(stack, truth["test"][0]), stack.members) for stack in (trial.test.load() for trial in trials)),
        strict=True,
    )
    confusions = [confusion_matrix(each.truth, each.predicted, each.whole.prediction.shape[1]) for each in raw]
    ranked = [replace(each.items, confidence=getattr(each.items, ranking)) for each in choices]
    return MethodScores(
        trials,
        list(members),
        [each.temperature for each in choices],
        ranking,
        resample(ranked, {"aurc": _DECISION["ranking_aurc"]}, truth["validation"][1])["aurc"],
        pd.DataFrame([each.joint for each in choices], columns=[*JOINT, "noise"]).mean(),
        [each.thresholds[ranking] for each in choices],
        SetScores(raw, truth["test"][1]),
        {name: score_set(name) for name in ("test", *trials[0].shifted)},
        confusions[0] if len(trials) == 1 else np.mean(confusions, axis=0),
        notes,
    )


def as_truth(labels: Any, groups: Any) -> Truth:
    numbers = group_numbers(groups, len(labels))
    return as_labels(
        labels
    ), numbers if numbers is not None and numbers.any() else None  # One group cannot be resampled.


def _joint(stack: MemberStack, labels: np.ndarray) -> tuple[float, ...]:
    return joint_nll(stack, labels), *shares_against(class_shares(stack), labels)


def _choose(stack: MemberStack, labels: np.ndarray, rare: Sequence[Label]) -> _Choices:
    stack = stack.using(temperature=fit_temperature(stack, labels))
    items, aurcs, thresholds = ItemScores.of(stack, labels), {}, {}
    for ranking in RANKINGS if items.whole.has_spread else RANKINGS[:1]:
        aurcs[ranking] = Selection.by_score(getattr(items, ranking), items.right).aurc()
        allowed = decide(stack, ranking, 0.0, rare)
        scores, right = allowed.score[allowed.accepted], items.right[allowed.accepted]
        thresholds[ranking] = Selection.by_score(scores, right).threshold_at(TARGET_ACCURACY) if len(right) else None
    return _Choices(
        stack.temperature, items, aurcs, thresholds, (*_joint(stack, labels), items.nll.std() / len(labels) ** 0.5)
    )


def by_seed(scores: Mapping[str, MethodScores], on: str) -> pd.DataFrame:
    frames = {}
    for name, found in scores.items():
        runs = pd.DataFrame([trial.details for trial in found.trials]).reindex(columns=["seed", "average", "seconds"])
        frame = found.by_trial(on)
        if on == "test":
            frame = frame.join(found.by_trial(UNSEEN).filter(regex="^auroc_").dropna(axis=1).add_prefix("unseen_"))
            frame = frame.assign(average=runs["average"], ranking=found.ranking, validation_aurc=found.validation.value)
            frame = frame.assign(temperature=found.temperatures, seconds=runs["seconds"].astype(float))
        frames[name] = frame.set_axis(runs["seed"].fillna(runs.index.to_series()).astype(int))
    return pd.concat(frames, names=["method", "seed"])


def as_table(scores: Mapping[str, MethodScores], on: str, intervals: bool) -> pd.DataFrame:
    runs, rows = by_seed(scores, on), []
    for method, found in scores.items():
        own, row = runs.loc[method], dict[str, Any]()
        bounds = found.on[on].intervals() if intervals and on in found.on else {}
        for name, values in own.items():
            row[name] = values.iloc[0] if name in ("average", "ranking") else values.mean()
            row |= {f"{name}_low": bounds[name].low, f"{name}_high": bounds[name].high} if name in bounds else {}
        rows.append(row)
    return pd.DataFrame(rows, pd.Index(list(scores), name="method"))


def as_record(scores: Mapping[str, MethodScores]) -> dict[str, Any]:
    """The `methods` of metrics.json."""

    def of_method(found: MethodScores) -> dict[str, Any]:
        parts = {"raw": found.raw.metrics, "tempered": found.test.metrics, "decision": found.test.decision}
        values = {part: {name: each.value for name, each in metrics.items()} for part, metrics in parts.items()}
        bounds = {"raw": {name: each.interval() for name, each in found.raw.metrics.items()}}
        bounds |= {
            part: {name: each for name, each in found.test.intervals().items() if name in parts[part]}
            for part in ("tempered", "decision")
        }
        gaps = found.minus(scores[BASELINE]) if BASELINE in scores else None
        others = [*found.trials[0].shifted, *found.trials[0].details.get("unfamiliar", ())]
        return {
            "raw": values["raw"] | {"confusion": found.confusion},
            "tempered": values["tempered"] | {"confusion": found.confusion},
            "decision": values["decision"] | {"ranking": found.ranking, "validation_aurc": found.validation.value},
            "joint": found.test.joint.mean().to_dict(),
            "intervals": {
                part: {name: [each.low, each.high] for name, each in own.items()} for part, own in bounds.items()
            },
            "minus_baseline": gaps and {metric: vars(gap) for metric, gap in gaps.items()},
            "sets": {name: found.by_trial(name).mean().to_dict() for name in others},
            "unseen_auroc": found.aurocs(UNSEEN),
            "seconds": found.mean_detail("seconds"),
            "runs": [
                trial.details | {"members": members, "temperature": temperature, "threshold": threshold}
                for trial, members, temperature, threshold in zip(
                    found.trials, found.members, found.temperatures, found.thresholds, strict=True
                )
            ],
        }

    return {name: of_method(found) for name, found in scores.items()}
