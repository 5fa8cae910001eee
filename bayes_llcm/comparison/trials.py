"""From a method, a function, a predictive or stacks to a `Trial`: what a comparison keeps of one fit."""

import copy
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from bayes_llcm._common.runtime import seeded
from bayes_llcm.comparison.folder import SCORED, Trial, aligned
from bayes_llcm.comparison.sets import ItemSet
from bayes_llcm.comparison.stacks import KeptStack
from bayes_llcm.datasets.attached import labelled_items
from bayes_llcm.datasets.items import Items, in_chunks
from bayes_llcm.datasets.keys import with_keys
from bayes_llcm.datasets.reader import PICTURES_A_CHUNK
from bayes_llcm.errors import InputError, ResultWarning, recorded_warnings
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.source import Source
from bayes_llcm.inputs.tensors import as_tensor
from bayes_llcm.methods.base import Fit, Method, fit_of
from bayes_llcm.metrics.averaging import choose_averaging
from bayes_llcm.metrics.ood import detection_by, evaluate_ood
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import Average, MemberStack

Function = Callable[[Any, Any, int], PosteriorPredictive]


@dataclass(frozen=True)
class Task:
    """What every method is fitted to and scored on. With an `average`, all use that one."""

    items: Items
    others: Mapping[str, ItemSet] = field(default_factory=dict)
    average: Average | None = None

    @cached_property
    def sets(self) -> dict[str, ItemSet]:
        return {split: ItemSet.of(self.items.part(split)) for split in SCORED} | dict(self.others)


def trial_of_method(method: Method, task: Task) -> Trial:
    """Fits it. A method without a backbone gets the shared features."""
    items = task.items if method.backbone is None else replace(task.items, features=None)

    def fit() -> PosteriorPredictive:
        method.fit(items.part("train"), validation=items.part("validation"))
        return PosteriorPredictive(method, progress=method.progress)

    trial = _fitted_trial(fit, task, method.backbone is None, method.seed)
    chosen = {name: getattr(method, f"fitted_{name}", None) for name in ("epochs", "prior_scale", "steps")}
    return replace(trial, details=trial.details | {name: value for name, value in chosen.items() if value is not None})


def trial_of_function(name: str, function: Function, task: Task, seed: int, as_tensors: Sequence[bool]) -> Trial:
    """`as_tensors` says whether the function gets its features, and its labels, as tensors or as arrays."""

    def pair(split: str) -> tuple[Any, ...]:
        part = task.items.part(split)
        x = part.items if part.features is None else part.features.astype(np.float32)
        values = (copy.deepcopy(x), np.array(part.labels.tolist()))  # Copies, since the function may alter them.
        return tuple(as_tensor(each) if wanted else each for each, wanted in zip(values, as_tensors, strict=True))

    def fit() -> PosteriorPredictive:
        with seeded(seed), _seeding_numpy_and_python(seed):
            predictive = function(pair("train"), pair("validation"), seed)
        predictive = PosteriorPredictive(predictive) if isinstance(predictive, Method) else predictive
        if not isinstance(predictive, PosteriorPredictive):
            raise InputError(f"methods[{name!r}] returned a {type(predictive).__name__}, not a PosteriorPredictive.")
        _check_unseen_by(fit_of(predictive.method), task.items, ["test"])
        return predictive

    return _fitted_trial(fit, task, task.items.features is not None, seed)


@contextmanager
def _seeding_numpy_and_python(seed: int) -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def _fitted_trial(fit: Callable[[], PosteriorPredictive], task: Task, on_features: bool, seed: int) -> Trial:
    with recorded_warnings(silence=ResultWarning) as notes:  # The comparison gives them, with the method's name.
        start = time.perf_counter()
        predictive = fit()
        seconds = time.perf_counter() - start
        trial = _trial(predictive, task, on_features, choose_average=task.average is None)
    details = {"seed": seed, "seconds": seconds + trial.details["predict_seconds"], "fit_seconds": seconds}
    return replace(trial, details=details | {"notes": notes} | trial.details)


def trial_of_predictive(predictive: PosteriorPredictive, task: Task) -> Trial:
    if isinstance(task.items.photos, np.ndarray) and not task.items.photos.size:
        raise InputError("This comparison's data was in memory, or has moved. Pass stacks as validation= and test=.")
    _check_unseen_by(fit_of(predictive.method), replace(task.items, features=None))
    return _trial(predictive, task, on_features=False, choose_average=False)


def trials_of_stacks(validation: Any, test: Any, items: Items) -> list[Trial]:
    validations, tests = ([*given] if isinstance(given, Sequence) else [given] for given in (validation, test))
    if len(validations) != len(tests) or not tests:
        raise InputError(f"Got {len(validations)} validation and {len(tests)} test stacks. Pass one of each a seed.")
    return [
        Trial(KeptStack.of(aligned(validation, items, "validation")), KeptStack.of(aligned(test, items, "test")))
        for validation, test in zip(validations, tests, strict=True)
    ]


def _trial(predictive: PosteriorPredictive, task: Task, on_features: bool, choose_average: bool) -> Trial:
    """With `choose_average`, the validation items say how to average the members."""
    predictive = replace(predictive, temperature=1.0, average=task.average or predictive.average)
    inputs = {name: each.features if on_features else each.inputs for name, each in task.sets.items()}
    kept, seconds, detection = dict[str, KeptStack](), 0.0, {}
    for name, each in task.sets.items():
        if each.labels is None:
            detection[name] = _detection(predictive, kept["test"].load(), inputs["test"], inputs[name])
            continue
        start = time.perf_counter()
        stack = aligned(predictive(inputs[name]), task.items, name)
        seconds += (time.perf_counter() - start) * (name in SCORED)
        if choose_average and name == "validation":
            with recorded_warnings(silence=ResultWarning):  # Scoring fits the temperature again, and warns then.
                best = choose_averaging(stack, torch.from_numpy(true_columns(stack, each.labels)))
            predictive = replace(predictive, average=best.average)
        kept[name] = KeptStack.of(stack.using(average=predictive.average))
        del stack  # A large one is on disk now, and must make room for the next.
    details = {"predict_seconds": seconds, "average": predictive.average} | (
        {"unfamiliar": detection} if detection else {}
    )
    return Trial(kept.pop("validation"), kept.pop("test"), details, kept)


def _detection(predictive: PosteriorPredictive, stack: MemberStack, familiar: Any, unfamiliar: Any) -> dict[str, Any]:
    """How well each score tells the two apart, as "auroc_entropy" and so on; None where the method lacks that score."""
    frame = evaluate_ood(stack, predictive(unfamiliar))
    if fit_of(predictive.method).familiar is not None:
        novelty = np.concatenate([predictive.novelty(familiar), predictive.novelty(unfamiliar)])
        frame.loc["novelty"] = detection_by(novelty, np.arange(len(novelty)) >= len(stack))
    values = {f"{measure}_{score}": value for measure in frame for score, value in frame[measure].items()}
    return {name: None if np.isnan(value) else value for name, value in values.items()}


def _check_unseen_by(fit: Fit, items: Items, splits: Sequence[str] = SCORED) -> None:
    """A fit of ours knows its training items, which must not be those that judge it."""
    known = labelled_items(fit)
    if known is not None:  # `fit_survey` fitted to features, so only its items' keys can tell.
        keys = np.concatenate([with_keys(chunk).keys for chunk in in_chunks(items, PICTURES_A_CHUNK)])
        learnt = known.keys[known.splits != "test"]
    elif fit.trained_on is not None:
        keys, learnt = (
            np.concatenate([fingerprints(batch.inputs) for batch in Source(items).batches(256)]),
            fit.trained_on,
        )
    else:
        return
    trains = keys[items.splits == "train"].tolist()
    surplus = Counter(learnt.tolist()) - Counter(trains)
    # An item that the training split holds too, as rounded measurements often are, gives no unfair advantage.
    unfair = {"validation": surplus.keys() - set(trains)}
    chose = set() if fit.validated_on is None else set(fit.validated_on.tolist())
    unfair["test"] = unfair["validation"] | (chose - set(keys[items.splits != "test"].tolist()))
    for split in reversed(splits):
        scored = keys[items.splits == split].tolist()
        if seen := len(scored) if Counter(scored) <= surplus else sum(key in unfair[split] for key in scored):
            raise InputError(
                f"The predictive has learnt from {seen:,} of the {len(scored):,} {split} items, which would flatter "
                'it. Fit it to the training split alone: data.part("train").'
            )
