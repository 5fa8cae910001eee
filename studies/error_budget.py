"""How often the error budget and the intervals for cover hold, over resampled calibration sets and audits."""

import argparse
import copy
import importlib.metadata
import importlib.util
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from common import features, harness
from common.simulated_photos import photos
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from scipy.stats import norm

import bayes_llcm as bl

MAX_ERROR = 0.05
OURS = "`fit_threshold`"
_MAPIE = ("bonferroni_holm", "fixed_sequence", "split_fixed_sequence")


@dataclass(frozen=True)
class Budget:
    resamples: int
    audits: int
    members: int = 100
    calibration_photos: int = 300
    population_photos: int = 20_000
    audit: int = 300


BUDGETS = {"paper": Budget(5000, 10_000), "laptop": Budget(500, 2000), "smoke": Budget(3, 3, 3, 60, 100)}
Scored = tuple[np.ndarray, np.ndarray]  # Confidences, and whether each label is right.


def scored(stack: bl.MemberStack, y: np.ndarray) -> Scored:
    return stack.mean().amax(1).numpy(), bl.k_sigma(stack).label == y


def guaranteed(stack: bl.MemberStack, y: np.ndarray, **options: Any) -> float:
    """An estimate counts as accepting nothing."""
    threshold = bl.fit_threshold(stack, y, MAX_ERROR, **options)
    return threshold.value if threshold.guaranteed and threshold.value is not None else np.inf


def mapie(procedure: str, tuning: Scored) -> Callable[[np.ndarray, np.ndarray], float]:
    """Precision control of "this label is right". The split procedure learns its order on our tuning items."""
    from mapie.risk_control import BinaryClassificationController

    def threshold(confidence: np.ndarray, right: np.ndarray) -> float:
        valid = copy.deepcopy(prepared).calibrate(confidence, right.astype(int)).valid_predict_params
        return float(np.min(valid, initial=np.inf))

    prepared = BinaryClassificationController(
        lambda x: np.c_[1 - x, x], "precision", 1 - MAX_ERROR, fwer_method=procedure
    )
    if procedure == "split_fixed_sequence":
        prepared.learn_fixed_sequence_order(tuning[0], tuning[1].astype(int), binary=True)
    return threshold


def outcome(thresholds: list[float], population: Scored, test: Scored) -> dict[str, Any]:
    def broken(confidence: np.ndarray, right: np.ndarray) -> float:
        kept = (confidence >= threshold for threshold in thresholds)
        return float(np.mean([(~right[rows]).sum() > MAX_ERROR * rows.sum() for rows in kept]))

    shares = [(test[0] >= threshold).mean() for threshold in thresholds]
    found = {"broken": broken(*population), "nothing": np.isinf(thresholds).mean()}
    return found | {"median": np.median(shares), "mean": np.mean(shares)}


def on_real(
    held_out: bl.MemberStack, y: np.ndarray, size: int, tuning: Any, test: Scored, resamples: int, seed: int
) -> dict[str, Any]:
    """The held-out items are the population, so its true error at any threshold is known."""
    population, draws = scored(held_out, y), np.random.default_rng(seed).integers(len(y), size=(resamples, size))
    found = {OURS: [guaranteed(held_out[rows], y[rows], tuning=tuning) for rows in draws]}
    for procedure in _MAPIE if importlib.util.find_spec("mapie") else ():
        threshold = mapie(procedure, scored(*tuning))
        found[f"MAPIE, `{procedure}`"] = [threshold(population[0][rows], population[1][rows]) for rows in draws]
    return {name: outcome(thresholds, population, test) for name, thresholds in found.items()}


def on_photos(budget: Budget, seed: int) -> dict[str, Any]:
    picker, found = np.random.default_rng(seed), dict[str, list[float]]()
    everything = photos(budget.population_photos, picker)
    for _ in range(budget.resamples):
        held, other = (photos(budget.calibration_photos, picker) for _ in range(2))
        by_photo = guaranteed(held.stack, held.labels, groups=held.groups, tuning=tuple(vars(other).values()))
        found.setdefault(OURS, []).append(by_photo)
        by_point = guaranteed(held.stack, held.labels, tuning=(other.stack, other.labels))
        found.setdefault("The same, taking points as independent", []).append(by_point)
    population = scored(everything.stack, everything.labels)
    return {name: outcome(thresholds, population, population) for name, thresholds in found.items()}


def cover(survey: Callable[[], tuple[bl.MemberStack, np.ndarray]], budget: Budget, seed: int) -> dict[str, Any]:
    picker, trials = np.random.default_rng(seed), dict[Any, list[list[float]]]()
    for _ in range(budget.audits):
        stack, y = survey()
        rows, raw = picker.permutation(len(y))[: budget.audit], bl.k_sigma(stack).label
        for label, found in bl.estimate_cover(stack, rows, y[rows]).items():
            truth, alone = (y == label).mean(), (y[rows] == label).mean()
            half = norm.ppf(0.95) * np.sqrt(alone * (1 - alone) / len(rows) * (1 - len(rows) / len(y)))
            holds = found.low - 1e-9 <= truth <= found.high + 1e-9
            trial = [truth, (raw == label).mean(), holds, found.high - found.low, abs(alone - truth) <= half, 2 * half]
            trials.setdefault(label, []).append(trial)
    names = ("truth", "raw", "holds", "width", "alone_holds", "alone_width")
    means = {label: dict(zip(names, np.mean(each, 0), strict=True)) for label, each in trials.items()}
    return {label: row for label, row in means.items() if row["truth"] > 0.05}


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    study, budget, seed = harness.Study("error_budget", flags), BUDGETS[flags.budget], flags.seed
    train, validation, test = features.splits(flags)
    crossed = features.cross_validated(*train, budget.members, seed)
    committee = bl.AnchoredLLCM(members=budget.members, seed=seed).fit(*train)
    predictive = bl.PosteriorPredictive(committee, temperature=crossed.temperature)
    whole = bl.fit_threshold(predictive(validation[0]), validation[1], MAX_ERROR, tuning=(crossed, train[1]))
    # One member that holds the mean, so that every method ranks by the same confidence.
    tuning = (bl.MemberStack.from_probs(crossed.mean(), crossed.classes), train[1])
    both = bl.MemberStack.from_probs(predictive(np.r_[validation[0], test[0]]).mean(), crossed.classes)
    y, size = np.r_[validation[1], test[1]], len(validation[1])
    tested = scored(both[size:], test[1])
    harness.say("Resampling")
    budgets = {
        "The validation split": on_real(both[:size], y[:size], size, tuning, tested, budget.resamples, seed),
        "Validation and test together": on_real(both, y, size, tuning, tested, budget.resamples, seed),
        "Simulated photos": on_photos(budget, seed),
    }
    picker = np.random.default_rng([seed, 1])
    covers = {
        "Simulated": cover(
            lambda: ((each := photos(budget.calibration_photos, picker)).stack, each.labels), budget, seed
        ),
        "Real": cover(lambda: (both, y), budget, seed),
    }
    curve = bl.sigma_curve(both[size:], test[1])
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="Share of the test split accepted", ylabel="Error")
    axes.plot(curve.fraction_kept, 1 - curve.accuracy)
    axes.axhline(MAX_ERROR, color="grey")
    study.figure("risk", figure)
    about: dict[str, Any] = {"calibration_items": size, "ranking": whole.ranking}
    about |= {"mapie": importlib.metadata.version("mapie") if importlib.util.find_spec("mapie") else "not installed"}
    results = {"budgets": budgets, "covers": covers, "hindsight": curve.coverage_at(1 - MAX_ERROR)}
    study.finish(features.settings(flags, budget) | about, results, tables)


def tables(record: harness.Result) -> dict[str, str]:
    budgets = [
        [source, name, *(number(row[key], ".1%") for key in ("broken", "nothing", "median", "mean"))]
        for source, rows in record["budgets"].items()
        for name, row in rows.items()
    ]
    covers = [
        [source, label, *(number(value, ".1%") for value in row.values())]
        for source, rows in record["covers"].items()
        for label, row in rows.items()
    ]
    hindsight = f"\n\nWith hindsight, {record['hindsight']:.1%} of the test split could be accepted."
    return {
        "Settings": provenance(record),
        "Budget": table(["Drawn from", "Method", "Broken", "Accepts nothing", "Median accepted", "Mean"], budgets)
        + hindsight,
        "Cover": table(
            ["Survey", "Class", "True share", "Raw", "Interval holds", "Width", "Audit alone holds", "Width"], covers
        ),
    }


if __name__ == "__main__":
    harness.run(main, features.parser(__doc__))
