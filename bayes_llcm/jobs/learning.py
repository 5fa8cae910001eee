"""The committee on features, with its temperature and threshold: what `fit` and a review's refit share."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.data.dataset import LabelledImages, numbers
from bayes_llcm.data.splits import held_out_folds
from bayes_llcm.errors import InputError, warn
from bayes_llcm.jobs.budgeting import CALIBRATION, Budget, HeldOut, threshold_for
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import Method
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.scoring.intervals import bootstrap
from bayes_llcm.scoring.ksigma import k_sigma
from bayes_llcm.scoring.risk import Threshold
from bayes_llcm.scoring.temperature import fit_temperature
from bayes_llcm.stack import concatenate
from bayes_llcm.storage.labels import LabelSet

_ENOUGH_HELD_OUT = 10_000
_KS = (1, 2, 3)


@dataclass(frozen=True)
class Learned:
    method: Method
    temperature: float
    threshold: Threshold | None
    rare: list[Any]
    held_out: HeldOut | None
    test: HeldOut | None
    labels: LabelSet | None = None

    @classmethod
    def of(
        cls,
        method: Method,
        data: LabelledImages,
        held_out: HeldOut | None,
        stack_of: Callable[[np.ndarray], Any],
        budget: Budget | None,
    ) -> "Learned":
        """`stack_of` predicts the items in a mask."""
        if held_out is None:
            if budget is not None:
                raise InputError("No photo can be held out, so --max-error has nothing to go by. Label more photos.")
            warn("No photo can be held out, so the model is neither calibrated nor scored. Label more photos.")
        trusted = True if data._doubted is None else ~data._doubted
        calibration, test = (
            HeldOut(stack_of(rows), data._where(rows)) if (rows := trusted & (data.splits == split)).any() else None
            for split in (CALIBRATION, "test")
        )
        rare = data._where(~np.isin(data.splits, (CALIBRATION, "test")))._rare_classes()
        temperature, threshold = 1.0, None
        if held_out is not None:
            temperature = fit_temperature(held_out.stack, held_out.data.labels)
            if budget is not None:
                threshold = threshold_for(budget, calibration, held_out, temperature, rare, method.seed)
        return cls(method, temperature, threshold, rare, held_out, test)

    def scores(self) -> dict[str, Any]:
        parts = {"validation" if self.labels is None else "cross-validation": self.held_out, "test": self.test}
        return {name: _scores(each, self.rare) for name, each in parts.items() if each is not None}

    def save(self, out: Path, about: dict[str, Any]) -> PosteriorPredictive:
        content = None if self.labels is None else self.labels.encode(out)
        predictive = PosteriorPredictive(
            self.method,
            temperature=self.temperature,
            threshold=self.threshold,
            _about=about | {"rare_classes": self.rare},
            _labels=lambda: content,
        )
        predictive.save(out)
        return predictive


def learn(
    backbone: Backbone, labels: LabelSet, committee: AnchoredLLCM, budget: Budget | None, say: Callable[[str], None]
) -> Learned:
    """`committee` gives the settings. If it has been fitted, the new fit starts from it."""
    data, features = _as_data(labels.table), labels.features
    committee, is_refit = copy.copy(committee), committee._fit is not None
    committee.backbone = None
    classes = list(dict.fromkeys([*(committee.classes if is_refit else ()), *sorted(set(data.labels))]))

    def fit(method: AnchoredLLCM, rows: np.ndarray, warm: bool = False) -> AnchoredLLCM:
        part = data._where(rows)
        groups = part.groups if part.groups is None or len(set(part.groups)) > 1 else part._photos
        if warm and len(classes) == len(method.classes):
            return method.refit(features[rows], part.labels, groups=groups)
        return method.fit(features[rows], part.labels, classes=classes, groups=groups)

    trains = np.flatnonzero(data.splits == "train")
    say("Fitting")
    method = fit(committee, trains, is_refit)
    # A refit keeps an expert waiting, so its folds borrow the prior. The accuracy that `fit` reports must not.
    prior = method.fitted_prior_scale if is_refit else None
    folds = data._where(trains)._folds(method.seed, 2)
    folds = held_out_folds(numbers(data.labels[trains]), None, 5, method.seed) if folds is None else folds
    stacks, scored = [], np.empty(0, dtype=np.int64)
    for number, held in enumerate(folds, 1):
        if len(scored) < _ENOUGH_HELD_OUT:
            say(f"Cross-validating: fold {number} of {len(folds)}")
            fold = AnchoredLLCM(None, method.members, seed=method.seed, prior_scale=prior, progress=method.progress)
            stacks.append(PosteriorPredictive(fit(fold, trains[~held]))(features[trains[held]]))
            scored = np.append(scored, trains[held])
    crossed = HeldOut(concatenate(stacks), data._where(scored)) if stacks else None
    # Answers were picked for being hard, so they would misjudge the temperature.
    fair = ~(labels.table["doubted"] | labels.table["answered"]).to_numpy()[scored]
    held_out = crossed[fair] if crossed is not None and fair.any() else None
    learned = Learned.of(method, data, held_out, lambda rows: PosteriorPredictive(method)(features[rows]), budget)
    if learned.threshold is not None and not learned.threshold.guaranteed and CALIBRATION in data.splits:
        say("The calibration items give no guarantee, so they will train too")
        table = labels.table.assign(split=labels.table["split"].replace(CALIBRATION, "train"))
        again = learn(backbone, replace(labels, table=table), method, budget, say)
        assert again.threshold is not None
        return replace(again, threshold=replace(again.threshold, units_needed=learned.threshold.units_needed))
    probs, spread = np.full((2, len(labels), len(classes)), np.nan, dtype=np.float32)
    if crossed is not None:
        probs[scored], spread[scored] = crossed.stack.using(temperature=learned.temperature).mean(), crossed.stack.std()
    # The heads were fitted to this backbone's features, which were computed once for all the folds.
    method.backbone = backbone
    method._fit = replace(method._fitted, members=replace(method._fitted.members, backbone=backbone))
    return replace(learned, labels=replace(labels, probs=probs, spread=spread))


def _as_data(table: pd.DataFrame) -> LabelledImages:
    names, labels, splits, groups, photos = (
        table[name].to_numpy(object) for name in ("name", "label", "split", "group", "digest")
    )
    shared = [each if len(set(each)) < len(each) else None for each in (groups, photos)]
    doubted = table["doubted"].to_numpy()
    return LabelledImages(
        "The data", np.arange(len(table)), names, labels, splits, shared[0], _photos=shared[1], _doubted=doubted
    )


def _scores(held_out: HeldOut, rare: list[Any]) -> dict[str, Any]:
    stack, data = held_out.stack, held_out.data
    groups = next((each for each in (data.groups, data._photos) if each is not None and len(set(each)) > 1), None)
    decision = k_sigma(stack)
    right, at_k = decision.label == data.labels, {}
    for k in _KS:
        accepted = (decision.critical_k > k) & ~np.isin(decision.label, np.array(rare, dtype=object))
        at_k[k] = {
            "accepted": float(accepted.mean()),
            "accuracy": float(right[accepted].mean()) if accepted.any() else None,
        }
    accuracy = bootstrap(stack, data.labels, groups=groups, metrics=["accuracy"])["accuracy"]
    return {"items": len(stack), "accuracy": vars(accuracy), "at_k": at_k}
