"""How often the error budget holds, and how much it accepts, over resampled calibration sets."""

import copy
import importlib.metadata
import importlib.util
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from common import harness, plots, study
from common.features import DINO, Backbone, Features, Members, PriorScale, cross_validated
from common.records import Result
from common.simulated_photos import photos
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import bayes_llcm as bl
from bayes_llcm.decisions.threshold_search import CONFIDENCE

OURS, TOGETHER = "`fit_threshold`", "Validation and test together"
_MAPIE = ("bonferroni_holm", "fixed_sequence", "split_fixed_sequence")


@dataclass(frozen=True)
class Settings:
    resamples: Annotated[int, "Calibration sets."]
    members: Members = 100
    calibration_photos: Annotated[int, "Simulated photos in a calibration set."] = 300
    population_photos: Annotated[int, "Simulated photos that give the true error."] = 20_000
    max_error: Annotated[float, "The error budget."] = 0.05
    prior_scale: PriorScale = None
    backbone: Backbone = DINO
    features: Features = "layers"


BUDGETS = {"paper": Settings(5000), "laptop": Settings(500), "smoke": Settings(3, 3, 60, 100, prior_scale=4.0)}
Scored = tuple[np.ndarray, np.ndarray]  # Confidences, and whether each label is right.


def scored(stack: bl.MemberStack, y: np.ndarray) -> Scored:
    return stack.mean().amax(1).numpy(), bl.k_sigma(stack).label == y


def guaranteed(stack: bl.MemberStack, y: np.ndarray, max_error: float, **options: Any) -> float:
    threshold = bl.fit_threshold(stack, y, max_error, **options)
    return np.inf if threshold.value is None else threshold.value


def mapie(procedure: str, tuning: Scored, max_error: float) -> Callable[[np.ndarray, np.ndarray], float]:
    """Precision control of "this label is right". The split procedure learns its order on our tuning items."""
    from mapie.risk_control import BinaryClassificationController

    def threshold(confidence: np.ndarray, right: np.ndarray) -> float:
        valid = copy.deepcopy(prepared).calibrate(confidence, right.astype(int)).valid_predict_params
        return float(np.min(valid, initial=np.inf))

    prepared = BinaryClassificationController(
        lambda x: np.c_[1 - x, x], "precision", 1 - max_error, fwer_method=procedure
    )
    if procedure == "split_fixed_sequence":
        prepared.learn_fixed_sequence_order(tuning[0], tuning[1].astype(int), binary=True)
    return threshold


def outcome(thresholds: list[float], population: Scored, test: Scored, max_error: float) -> dict[str, Any]:
    def broken(confidence: np.ndarray, right: np.ndarray) -> float:
        kept = (confidence >= threshold for threshold in thresholds)
        return float(np.mean([(~right[rows]).sum() > max_error * rows.sum() for rows in kept]))

    shares = [(test[0] >= threshold).mean() for threshold in thresholds]
    found = {"broken": broken(*population), "nothing": np.isinf(thresholds).mean()}
    return found | {"median": np.median(shares), "mean": np.mean(shares)}


def on_real(
    held_out: bl.MemberStack, y: np.ndarray, size: int, tuning: Any, test: Scored, run: study.Run[Settings]
) -> dict[str, Any]:
    """The held-out items are the population, so its true error at any threshold is known."""
    population, max_error = scored(held_out, y), run.settings.max_error
    draws = np.random.default_rng(run.seed).integers(len(y), size=(run.settings.resamples, size))
    found = {OURS: [guaranteed(held_out[rows], y[rows], max_error, tuning=tuning) for rows in draws]}
    for procedure in _MAPIE if importlib.util.find_spec("mapie") else ():
        threshold = mapie(procedure, scored(*tuning), max_error)
        found[f"MAPIE, `{procedure}`"] = [threshold(population[0][rows], population[1][rows]) for rows in draws]
    return {name: outcome(thresholds, population, test, max_error) for name, thresholds in found.items()}


def on_photos(settings: Settings, seed: int) -> dict[str, Any]:
    picker, found = np.random.default_rng(seed), dict[str, list[float]]()
    everything = photos(settings.population_photos, picker)
    for _ in range(settings.resamples):
        held, other = (photos(settings.calibration_photos, picker) for _ in range(2))
        threshold = partial(guaranteed, held.stack, held.labels, settings.max_error)
        found.setdefault(OURS, []).append(threshold(groups=held.groups, tuning=tuple(vars(other).values())))
        by_point = threshold(tuning=(other.stack, other.labels))
        found.setdefault("The same, taking points as independent", []).append(by_point)
    population = scored(everything.stack, everything.labels)
    return {name: outcome(thresholds, population, population, settings.max_error) for name, thresholds in found.items()}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore")
    settings = run.settings
    if not 0 < settings.max_error < 1:
        raise bl.InputError(f"--max-error must be between 0 and 1, not {settings.max_error}.")
    train, validation, test = run.splits(settings.backbone, features=settings.features)
    crossed = cross_validated(*train, settings.members, run.seed, settings.prior_scale)
    committee = bl.AnchoredLLCM(members=settings.members, prior_scale=settings.prior_scale, **run.fitting).fit(*train)
    predictive = bl.PosteriorPredictive(committee, temperature=crossed.temperature)
    # One member that holds the mean, so that every method ranks by the same confidence.
    tuning = (bl.MemberStack.from_probs(crossed.mean(), crossed.classes), train[1])
    both = bl.MemberStack.from_probs(predictive(np.r_[validation[0], test[0]]).mean(), crossed.classes)
    y, size = np.r_[validation[1], test[1]], len(validation[1])
    tested = scored(both[size:], test[1])
    harness.say("Resampling")
    return {
        "budgets": {
            "The validation split": on_real(both[:size], y[:size], size, tuning, tested, run),
            TOGETHER: on_real(both, y, size, tuning, tested, run),
            "Simulated photos": on_photos(settings, run.seed),
        },
        "hindsight": bl.sigma_curve(both[size:], test[1]).coverage_at(1 - settings.max_error),
        "calibration_items": size,
        "mapie": importlib.metadata.version("mapie") if importlib.util.find_spec("mapie") else "not installed",
    }


def numbers(record: Result) -> Result:
    """The median share of the test split that is accepted, after calibrating on draws from all the held-out items."""
    medians = {name: row["median"] for name, row in record["budgets"][TOGETHER].items()}
    return {"ours": medians.pop(OURS), "best_mapie": max(medians.values(), default=None)}


def tables(record: Result) -> dict[str, str]:
    rows = [
        [source, name, *(number(row[key], ".1%") for key in ("broken", "nothing", "median", "mean"))]
        for source, methods in record["budgets"].items()
        for name, row in methods.items()
    ]
    header = ["Drawn from", "Method", "Broken", "Accepts nothing", "Median accepted", "Mean"]
    hindsight = f"With hindsight, {record['hindsight']:.1%} of the test split could be accepted."
    return {
        "Settings": f"{provenance(record)} MAPIE {record['mapie']}.",
        "Budget": f"{table(header, rows)}\n\n{hindsight}",
    }


def figures(record: Result) -> dict[str, Figure]:
    figure, budgets = Figure(figsize=(8, 3.8)), record["budgets"]
    heights = [len(methods) for methods in budgets.values()]
    panels = figure.subplots(len(budgets), 2, sharex="col", sharey="row", height_ratios=heights)
    for (accepted, broken), (source, methods) in zip(panels, budgets.items(), strict=True):
        for axes, key in ((accepted, "median"), (broken, "broken")):
            plots.dots(axes, {name: row[key] for name, row in methods.items()})
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.grid(axis="y", color="0.92")
        accepted.set_title(source, loc="left")
        broken.axvline(1 - CONFIDENCE, color="grey", linewidth=0.8)
    accepted.set_xlabel("Median share accepted")
    broken.set_xlabel("Budget broken; the line is the promise")
    return {"outcomes": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures)
