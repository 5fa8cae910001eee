"""From a method, a predictive or stacks to a `Trial`: what a comparison keeps of one fit."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bayes_llcm.comparison.folder import SCORED, Trial, aligned
from bayes_llcm.comparison.stacks import KeptStack
from bayes_llcm.datasets.attached import labelled_items
from bayes_llcm.datasets.items import Items, in_chunks
from bayes_llcm.datasets.keys import with_keys
from bayes_llcm.datasets.reader import PICTURES_A_CHUNK
from bayes_llcm.errors import InputError, ResultWarning, recorded_warnings
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.source import Source
from bayes_llcm.methods.base import Fit, Method, fit_of
from bayes_llcm.metrics.averaging import choose_averaging
from bayes_llcm.metrics.ood import auroc, evaluate_ood
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.predictive import PosteriorPredictive


def trial_of_method(method: Method, items: Items, unfamiliar: Items | None) -> Trial:
    """Fits it. `unfamiliar` are test items of classes that were kept out of `items`."""
    with recorded_warnings(silence=ResultWarning) as notes:  # The comparison gives them, with the method's name.
        start = time.perf_counter()
        method.fit(items.part("train"), validation=items.part("validation"))
        seconds = time.perf_counter() - start
        trial = _trial(PosteriorPredictive(method, progress=method.progress), items, unfamiliar, choose_average=True)
    chosen = {name: getattr(method, f"fitted_{name}", None) for name in ("epochs", "prior_scale", "steps")}
    details = {"seed": method.seed, "seconds": seconds + trial.details["predict_seconds"], "fit_seconds": seconds}
    details |= {"notes": notes} | {name: value for name, value in chosen.items() if value is not None}
    return replace(trial, details=details | trial.details)


def trial_of_predictive(predictive: PosteriorPredictive, items: Items, unfamiliar: Items | None = None) -> Trial:
    if isinstance(items.photos, np.ndarray) and not items.photos.size:
        raise InputError("This comparison's data was in memory, or has moved. Pass stacks as validation= and test=.")
    _check_unseen_by(fit_of(predictive.method), items)
    return _trial(predictive, items, unfamiliar, choose_average=False)


def trials_of_stacks(validation: Any, test: Any, items: Items) -> list[Trial]:
    validations, tests = ([*given] if isinstance(given, Sequence) else [given] for given in (validation, test))
    if len(validations) != len(tests) or not tests:
        raise InputError(f"Got {len(validations)} validation and {len(tests)} test stacks. Pass one of each a seed.")
    return [
        Trial(KeptStack.of(aligned(validation, items, "validation")), KeptStack.of(aligned(test, items, "test")))
        for validation, test in zip(validations, tests, strict=True)
    ]


def _trial(predictive: PosteriorPredictive, items: Items, unfamiliar: Items | None, choose_average: bool) -> Trial:
    """With `choose_average`, the validation items say how to average the members."""
    kept, seconds, predictive = [], 0.0, replace(predictive, temperature=1.0)
    for split in SCORED:
        start, part = time.perf_counter(), items.part(split)
        stack = aligned(predictive(part), items, split)
        seconds += time.perf_counter() - start
        if choose_average and split == "validation":
            with recorded_warnings(silence=ResultWarning):  # Scoring fits the temperature again, and warns then.
                best = choose_averaging(stack, torch.from_numpy(true_columns(stack, part.labels)))
            predictive = replace(predictive, average=best.average)
        kept.append(KeptStack.of(stack.using(average=predictive.average)))
        del stack  # A large one is on disk now, and must make room for the next.
    details = {"predict_seconds": seconds, "average": predictive.average}
    unseen = (
        {} if unfamiliar is None else {"unseen_auroc": _aurocs(predictive, kept[1], items.part("test"), unfamiliar)}
    )
    return Trial(kept[0], kept[1], details | unseen)


def _aurocs(predictive: PosteriorPredictive, stack: KeptStack, familiar: Items, unfamiliar: Items) -> dict[Any, Any]:
    """How well each score tells the two apart; None where the method lacks that score."""
    if familiar.features is None:  # This model does not share the features.
        unfamiliar = replace(unfamiliar, features=None)
    aurocs = evaluate_ood(stack.load(), predictive(unfamiliar))["auroc"]
    if fit_of(predictive.method).familiar is not None:
        novelty = np.concatenate([predictive.novelty(familiar), predictive.novelty(unfamiliar)])
        aurocs["novelty"] = auroc(novelty, np.arange(len(novelty)) >= len(familiar))
    return {score: None if np.isnan(value) else value for score, value in aurocs.items()}


def _check_unseen_by(fit: Fit, items: Items) -> None:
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
    for split in reversed(SCORED):
        scored = keys[items.splits == split].tolist()
        if seen := len(scored) if Counter(scored) <= surplus else sum(key in unfair[split] for key in scored):
            raise InputError(
                f"The predictive has learnt from {seen:,} of the {len(scored):,} {split} items, which would flatter "
                'it. Fit it to the training split alone: data.part("train").'
            )
