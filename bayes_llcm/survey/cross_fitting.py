"""A method's fit with its temperature, threshold and honest scores: what `fit_survey` and a review's refit share."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from bayes_llcm._common.labels import rare_classes
from bayes_llcm.datasets.items import Items, grouping_of, independent_groups, units_of, without_lone_groups
from bayes_llcm.datasets.near_duplicates import grouped_by_clump, predicted_across_clumps
from bayes_llcm.datasets.splits import CALIBRATION, ENOUGH_HELD_OUT, scoring_folds
from bayes_llcm.decisions.rule import has_spread_for_k
from bayes_llcm.decisions.threshold import Threshold, accepting_nothing, fit_threshold
from bayes_llcm.errors import CollapseWarning, InputError, ResultWarning, recorded_warnings, warn
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import Method, fit_of, with_fit
from bayes_llcm.methods.laplace import LastLayerLaplace
from bayes_llcm.methods.single_head import PriorMethod
from bayes_llcm.metrics.averaging import choose_averaging
from bayes_llcm.metrics.interval import Interval
from bayes_llcm.metrics.resampling import bootstrap
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import AVERAGES, Average, MemberStack, from_stored, prediction_of
from bayes_llcm.survey.model import Budget, SurveyModel

_KS = (1, 2, 3)


@dataclass(frozen=True)
class HeldOutScores:
    """How a model does on items that it did not train on.

    Attributes:
        items: How many were scored.
        accuracy: Over all of them, with a 95% interval.
        accepted: How many the model's own rule accepts.
        wrong: How many of those are wrong.
        at_k: For k of 1, 2 and 3, the share "accepted" by k-sigma and the "accuracy" among those. It is empty if
            the members have next to no spread.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> x, y = make_blobs(90, cluster_std=1.5, random_state=0)
        >>> fitted = bl.fit_survey((x, y), bl.SingleHead(prior_scale=1), max_error=0.2, estimate=True)
        >>> scores = fitted.scores["cross-validation"]
        >>> scores.accuracy.low < scores.accuracy.value < scores.accuracy.high
        True
    """

    items: int
    accuracy: Interval
    accepted: int
    wrong: int
    at_k: dict[int, dict[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class HeldOut:
    stack: MemberStack
    items: Items
    # `stack` may have borrowed a setting that these items chose. For the accuracy, these are the predictions that did
    # not, under each average.
    for_accuracy: Mapping[Average, torch.Tensor] | None = None


@dataclass(frozen=True)
class Calibrated:
    predictive: PosteriorPredictive
    scores: dict[str, HeldOutScores]
    items: Items
    budget: Budget | None

    def recorded(self, summary: Mapping[str, Any]) -> PosteriorPredictive:
        """The predictive, which saves its scores and, if a review could refit it, its items."""
        scores = {name: asdict(each) for name, each in self.scores.items()}
        items = None if self.items.held_out_probs is None else self.items
        summary = {**summary, "items": len(self.items), "scores": scores}
        return SurveyModel.of(self.predictive, items, self.budget, summary).predictive


def cross_fit(
    method: Method, items: Items, budget: Budget | None, on_step: Callable[[str], None], refit: bool = False
) -> Calibrated:
    """Fits to all the training `items`, which have their features, and calibrates on cross-validated predictions.

    With `refit`, the method has been fitted before, and the new fit starts from that one where it can.
    """
    # Answers were picked for being hard, so they would misjudge the temperature.
    fair = ~(items.doubted | items.answered)
    classes = list(dict.fromkeys([*(method.classes if refit else ()), *sorted(set(items.labels))]))
    trains = np.flatnonzero(items.splits == "train")
    training = without_lone_groups(items)[trains]
    on_step("Fitting")
    if refit and isinstance(method, AnchoredLLCM) and len(classes) == len(method.classes):
        fitted: Method = with_fit(method, fit_of(method)).refit(training, groups=independent_groups(training))
    else:
        fitted = with_fit(method, None).fit(training, classes=classes, groups=independent_groups(training))
    folds, count = [], 0
    for held in scoring_folds(grouping_of(training), method.seed):
        if count < ENOUGH_HELD_OUT and len(set(training.labels[~held])) > 1:
            folds.append(held)
            count += int(fair[trains[held]].sum())
    scored = np.concatenate([trains[:0], *(trains[held] for held in folds)])
    order = np.argsort(~fair[scored], kind="stable")  # The fair ones first, so that their stack needs no copy.
    crossed, held_out, scored = None, None, scored[order]
    if folds:
        crossed, unborrowed = _crossed(fitted, training, folds, order.argsort(), refit, on_step)
    if crossed is not None and count:
        held_out = HeldOut(
            crossed[:count], items[scored[:count]], {key: each[:count] for key, each in unborrowed.items()}
        )
    result = calibrated(fitted, items, held_out, "cross-validation", budget)
    threshold = result.predictive.threshold
    if threshold is not None and not threshold.guaranteed and CALIBRATION in items.splits:
        on_step("The calibration items give no guarantee, so they will train too")
        every = replace(items, splits=np.where(items.splits == CALIBRATION, "train", items.splits))
        result = cross_fit(fitted, every, budget, on_step, refit=True)
        assert result.predictive.threshold is not None
        threshold = replace(result.predictive.threshold, units_needed=threshold.units_needed)
        return replace(result, predictive=replace(result.predictive, threshold=threshold))
    probs, spread = np.full((2, len(items), len(classes)), np.nan, dtype=np.float32)
    if crossed is not None:
        probs[scored], spread[scored] = prediction_of(_as_calibrated(crossed, result.predictive)), crossed.std()
    return replace(result, items=replace(items, held_out_probs=probs, held_out_spread=spread))


def _crossed(
    fitted: Method,
    training: Items,
    folds: list[np.ndarray],
    places: np.ndarray,
    refit: bool,
    on_step: Callable[[str], None],
) -> tuple[MemberStack, dict[Average, torch.Tensor]]:
    """The folds' items in turn go to `places`, batch by batch, since the stack may take most of the memory."""
    classes, done = list(fitted.classes), 0
    logits = torch.empty(fitted.members, len(places), len(classes))
    unborrowed: dict[Any, torch.Tensor] = {average: torch.empty(logits.shape[1:]) for average in AVERAGES}
    for number, held in enumerate(folds, 1):
        on_step(f"Cross-validating: fold {number} of {len(folds)}")
        with recorded_warnings(silence=CollapseWarning):  # The fit to all the items has given that warning.
            own, alike = _fold_fits(fitted, training[~held], classes, refit)
        for fold in dict.fromkeys((own, alike)):
            start = done
            for batch in PosteriorPredictive(fold).batches(training[held]):
                rows, start = torch.from_numpy(places[start : start + len(batch)]), start + len(batch)
                logits[:, rows] = batch.logits
                for average in unborrowed if fold is own else ():
                    unborrowed[average][rows] = batch.mean(average)
        done = start
    return from_stored("logits", logits, classes), unborrowed


def scores_across_clumps(predictive: PosteriorPredictive, items: Items) -> HeldOutScores | None:
    """Cross-validates again with whole clumps held out, if the training `items` look clumped."""
    if (training := grouped_by_clump(items.part("train"))) is None:
        return None
    stack, rows = predicted_across_clumps(predictive.method, training)
    return _scores(predictive, HeldOut(stack, training[rows]))


def calibrated(method: Method, items: Items, held_out: HeldOut | None, name: str, budget: Budget | None) -> Calibrated:
    """The average and temperature come from `held_out`, which is scored as `name`; a guarantee from calibration."""
    seen, photos = ~np.isin(items.splits, (CALIBRATION, "test")), items.photo_numbers
    predictive = PosteriorPredictive(method, rare_classes=rare_classes(items.labels[seen], photos[seen]))
    parts = {split: items[~items.doubted & (items.splits == split)] for split in (CALIBRATION, "test")}
    calibration, test = (HeldOut(predictive(part), part) if len(part) else None for part in parts.values())
    if held_out is None:
        if budget is not None:
            raise InputError("No photo can be held out, so --max-error has nothing to go by. Label more photos.")
        warn("No photo can be held out, so the model is neither calibrated nor scored. Label more photos.")
    else:
        best = choose_averaging(held_out.stack, torch.from_numpy(true_columns(held_out.stack, held_out.items.labels)))
        predictive = replace(predictive, average=best.average, temperature=best.temperature)
        if budget is not None:
            predictive = replace(predictive, threshold=_threshold(predictive, budget, calibration, held_out))
    scores = {name: _scores(predictive, each) for name, each in ((name, held_out), ("test", test)) if each is not None}
    return Calibrated(predictive, scores, items, budget)


def _fold_fits(fitted: Method, training: Items, classes: list[Any], refit: bool) -> tuple[Method, Method]:
    """One fit to a fold for the accuracy, and one for the temperature and threshold. Mostly they are the same.

    The first chooses its own prior, since the held-out items helped to choose the final one. But a committee's logits
    grow with its prior, so the second must have the final prior for its temperature to suit the final committee.
    """

    def fit(**settings: Any) -> Method:
        fold = with_fit(fitted, None)
        vars(fold).update(settings)
        return fold.fit(training, classes=classes, groups=independent_groups(training))

    # Laplace's fitted scale is that of its spread alone, so it cannot stand in for a search.
    if not isinstance(fitted, PriorMethod) or isinstance(fitted, LastLayerLaplace):
        own = fit()
        return own, own
    # A refit keeps an expert waiting, so its folds only borrow the prior.
    own = fit(prior_scale=fitted.fitted_prior_scale) if refit else fit()
    if isinstance(own, AnchoredLLCM) and own.fitted_prior_scale != fitted.fitted_prior_scale:
        return own, fit(prior_scale=fitted.fitted_prior_scale)
    return own, own


def _as_calibrated(stack: MemberStack, predictive: PosteriorPredictive) -> MemberStack:
    return stack.using(average=predictive.average, temperature=predictive.temperature)


def _threshold(
    predictive: PosteriorPredictive, budget: Budget, calibration: HeldOut | None, tuning: HeldOut
) -> Threshold:
    def arguments(each: HeldOut) -> tuple[Any, ...]:
        return _as_calibrated(each.stack, predictive), each.items.labels, units_of(each.items)

    stack, labels, units = arguments(calibration or tuning)
    with recorded_warnings(silence=ResultWarning):  # The threshold itself says whether it is guaranteed.
        threshold = fit_threshold(
            stack,
            labels,
            budget.max_error,
            groups=units,
            tuning=None if calibration is None else arguments(tuning),
            never=predictive.rare_classes or (),
            guarantee=calibration is not None,
            seed=predictive.method.seed,
        )
    return accepting_nothing(threshold) if budget.guarantee and not threshold.guaranteed else threshold


def _scores(predictive: PosteriorPredictive, held_out: HeldOut) -> HeldOutScores:
    stack, items = _as_calibrated(held_out.stack, predictive), held_out.items
    own = predictive.decide(stack)
    right, at_k = own.label == items.labels, {}
    for k in _KS if has_spread_for_k(stack) else ():
        accepted = predictive.decide(stack, k).accepted
        accuracy = float(right[accepted].mean()) if accepted.any() else None
        at_k[k] = {"accepted": float(accepted.mean()), "accuracy": accuracy}
    groups = independent_groups(without_lone_groups(items))
    if held_out.for_accuracy is not None:
        stack = MemberStack.from_probs(held_out.for_accuracy[predictive.average], stack.classes)
    interval = bootstrap(stack, items.labels, groups=groups, metrics=["accuracy"])["accuracy"]
    return HeldOutScores(len(stack), interval, int(own.accepted.sum()), int((own.accepted & ~right).sum()), at_k)
