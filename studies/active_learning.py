"""Accuracy against labels spent, for each order of the review queue. The true labels stand in for the expert."""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from common import features, harness
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure
from scipy import stats

import bayes_llcm as bl

ORDERS = ("random", "margin", "k-sigma", "information")


@dataclass(frozen=True)
class Budget:
    step: int
    labels: int = 1500
    seeds: int = 5
    members: int = 100


BUDGETS = {"paper": Budget(50), "laptop": Budget(150, members=32), "smoke": Budget(6, 12, 2, 3)}


def learning_curve(splits: list[features.Pair], order: str, budget: Budget, seed: int) -> dict[str, list[float]]:
    """Every order starts from the same random labels. The prior is chosen on the labels spent, as they double."""
    (x, y), *held_out = splits
    waiting, chosen = np.random.default_rng(seed).permutation(len(y)), np.empty(0, dtype=np.int64)
    curve: dict[str, list[float]] = {"labels": [], "validation": [], "test": []}
    prior, behind_prior = None, 0
    while len(waiting) and len(chosen) < budget.labels:
        chosen, waiting = np.append(chosen, waiting[: budget.step]), waiting[budget.step :]
        if len(chosen) >= 2 * behind_prior:
            prior, behind_prior = None, len(chosen)
        committee = bl.AnchoredLLCM(members=budget.members, prior_scale=prior, seed=seed).fit(x[chosen], y[chosen])
        predictive, prior = bl.PosteriorPredictive(committee), committee.fitted_prior_scale
        curve["labels"].append(len(chosen))
        for name, (inputs, truth) in zip(("validation", "test"), held_out, strict=True):
            curve[name].append(float(np.mean(bl.k_sigma(predictive(inputs)).label == truth)))
        if order != "random" and len(waiting):
            waiting = waiting[bl.review_order(predictive(x[waiting]), x[waiting], order)]
    return curve


def labels_to_reach(target: float, labels: np.ndarray, accuracy: np.ndarray) -> float | None:
    """Where the curve first crosses it, along straight lines between the fits."""
    if not (accuracy >= target).any():
        return None
    after = int((accuracy >= target).argmax())
    span = slice(max(after - 1, 0), after + 1)
    return float(np.interp(target, accuracy[span], labels[span]))


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", bl.ResultWarning)
    study, budget, splits = harness.Study("active_learning", flags), BUDGETS[flags.budget], features.splits(flags)
    curves: dict[str, list[Any]] = {order: [] for order in ORDERS}
    for seed in range(flags.seed, flags.seed + budget.seeds):
        for order in ORDERS:
            harness.say(f"Seed {seed}, {order}")
            work = partial(learning_curve, splits, order, budget, seed)
            curves[order].append(study.remembered("curve", (order, budget, seed), splits, work))
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Labels spent", ylabel="Test accuracy, mean of the seeds")
    for order, runs in curves.items():
        axes.plot(runs[0]["labels"], np.mean([run["test"] for run in runs], 0), ".-", label=order)
    axes.legend()
    study.figure("accuracy", figure)
    study.finish(features.settings(flags, budget), {"curves": curves}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    def scores(order: str, split: str) -> np.ndarray:
        return np.array([run[split] for run in record["curves"][order]])

    labels, rows = scores("random", "labels")[0], []
    for order in ORDERS:
        gains = (scores(order, "test") - scores("random", "test")).mean(1)
        half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        gain = {"value": gains.mean(), "low": gains.mean() - half, "high": gains.mean() + half}
        rows.append([order, number(scores(order, "validation").mean()), interval(gain)])
        for split in ("validation", "test"):
            needed = labels_to_reach(scores("random", split).mean(0)[-1], labels, scores(order, split).mean(0))
            rows[-1].append("never" if needed is None else f"{needed:,.0f} ({1 - needed / labels[-1]:.0%} fewer)")
    reach = f"Labels to match random's {labels[-1]:,}"
    header = ["Order", "Mean validation accuracy", "Mean test accuracy minus random's", f"{reach}: validation", "Test"]
    return {"Settings": provenance(record), "Orders": table(header, rows)}


if __name__ == "__main__":
    harness.run(main, features.parser(__doc__))
