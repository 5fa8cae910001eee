"""Both averages of each method, before and after temperature."""

from functools import partial
from typing import Any

import numpy as np
import torch

import bayes_llcm as bl
from common import harness, tassi
from common.records import Result
from common.study import Run

METRICS = ("accuracy", "confidence", "nll", "ece", "brier", "auroc")
CORRUPTED = {"out_of_domain": "Out of domain", "swapped": "Swapped", "noisy": "Noisy"}


def measure_scores(run: Run[tassi.Settings]) -> Result:
    """By regularisation, then by method."""
    data = tassi.Data.load(run, run.settings.standardise)
    foreign = tassi.foreign_images(run, data)
    parts, settings = (data.train, data.validation, data.test, (foreign, ())), (run.settings, run.flags.device)
    return {
        how: run.remembered(f"scores-{how}", settings, parts, partial(_score_methods, run, data, how, foreign))
        for how in tassi.REGULARISATIONS
    }


def _score_methods(
    run: Run[tassi.Settings], data: tassi.Data, regularisation: tassi.Regularisation, foreign: torch.Tensor
) -> Result:
    methods, labels, resamples = {}, data.test[1], run.settings.resamples
    resampling: dict[str, Any] = {"metrics": METRICS, "resamples": resamples}
    for name, predictive in tassi.fitted_methods(run, data, regularisation):
        harness.say(f"Scoring {name}")
        test, held_out = predictive(data.test[0]), predictive(data.validation[0])
        classes = np.array(test.classes)
        right = {key: classes[test.mean(how).argmax(1)] == labels for key, how in tassi.AVERAGES.items()}
        images = bl.tassi_evaluation_sets(data.test_images, right["AP"] & right["AL"], foreign, seed=run.seed)
        sets = {key: predictive(tassi.standardised(each, data.reference)) for key, each in images.items()}
        method: dict[str, Any] = {"overconfidence": overconfidence(test, labels, resamples)}
        for stage in ("raw", "tempered"):
            settings: dict[str, dict[str, Any]] = {}
            for key, how in tassi.AVERAGES.items():
                fitted = bl.fit_temperature(held_out.using(average=how), data.validation[1])
                settings[key] = {"average": how, "temperature": fitted if stage == "tempered" else 1.0}
            stacks = {key: test.using(**setting) for key, setting in settings.items()}
            method[stage] = {
                **{key: _metrics(stack, labels) for key, stack in stacks.items()},
                "logits_minus_probs": bl.bootstrap(stacks["AL"], labels, minus=stacks["AP"], **resampling),
                "sets": _separation(sets, settings, resamples),
            }
        methods[name] = method
    return methods


def _metrics(stack: bl.MemberStack, labels: np.ndarray) -> dict[str, float]:
    measured = bl.evaluate(stack, labels)
    return {name: measured[name] for name in METRICS} | {"temperature": stack.temperature}


def _separation(
    sets: dict[str, bl.MemberStack], settings: dict[str, dict[str, Any]], resamples: int
) -> dict[str, dict[str, Any]]:
    """Each set's mean confidence, and the AUROC by confidence of the correct set against it."""
    # In float64: in float32 the most confident items would all tie at 1.
    exact = {name: bl.MemberStack.from_logits(stack.logits.double()) for name, stack in sets.items()}
    confidence = {
        name: {key: stack.using(**setting).mean().amax(1).numpy() for key, setting in settings.items()}
        for name, stack in exact.items()
    }
    results: dict[str, dict[str, Any]] = {
        name: {"confidence": {key: float(values.mean()) for key, values in by_average.items()}}
        for name, by_average in confidence.items()
    }
    for name in CORRUPTED:
        correct, corrupted = confidence["correct"], confidence[name]
        joined = {key: np.concatenate([correct[key], corrupted[key]]) for key in settings}
        flags = np.arange(len(joined["AP"])) < len(correct["AP"])
        picker, gaps = np.random.default_rng(0), []
        for _ in range(resamples):
            first, second = (picker.integers(len(each["AP"]), size=len(each["AP"])) for each in (correct, corrupted))
            # A swapped or noisy image is resampled with the image that it was made from.
            rows = np.concatenate([first, len(first) + (second if name == "out_of_domain" else first)])
            gaps.append(bl.auroc(joined["AL"][rows], flags) - bl.auroc(joined["AP"][rows], flags))
        auroc = {key: bl.auroc(values, flags) for key, values in joined.items()}
        results[name] |= {"auroc": auroc, "logits_minus_probs": harness.interval(auroc["AL"] - auroc["AP"], gaps)}
    return results


def overconfidence(stack: bl.MemberStack, labels: np.ndarray, resamples: int) -> dict[str, float]:
    """The mean confidence minus the accuracy, with its interval."""
    confidence, columns = stack.mean().max(1)
    gaps, picker = confidence.numpy() - (np.array(stack.classes)[columns] == labels), np.random.default_rng(0)
    return harness.interval(gaps.mean(), [picker.choice(gaps, len(gaps)).mean() for _ in range(resamples)])


def each_case(record: Result) -> list[tuple[str, str, dict[str, Any]]]:
    """(regularisation, method, its scores)"""
    return [(how, name, method) for how, methods in record["scores"].items() for name, method in methods.items()]
