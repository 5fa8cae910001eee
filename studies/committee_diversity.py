"""Table 1 of the LLCM paper, and the members' spread against the length of training."""

import argparse
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from common import harness, mnist
from common.tables import interval, number, provenance, sign, table, verdict
from matplotlib.figure import Figure

import bayes_llcm as bl

MEMBERS = 10
BALANCED, NORMALISED, SMOOTHED = {"class_weights": "balanced"}, {"logit_norm": mnist.TAU}, {"label_smoothing": 0.1}
ROWS: dict[str, dict[str, Any]] = {
    "A: –/–/–": {},
    "B: –/+/–": NORMALISED,
    "C: +/+/–": {**BALANCED, **NORMALISED},
    "D: +/–/–": BALANCED,
    "E: +/–/+": {**BALANCED, **SMOOTHED},
    "F: –/–/+": SMOOTHED,
    "A, all ones": {"init": "ones"},
}
PLAIN, *_, ONES = ROWS
COLUMNS = {"accuracy": "Accuracy", "f1": "F1", "top2_gap": "CS", "brier": "BS", "ece": "ECE", "cv_sigma": "CVσ"}
PUBLISHED = [
    (0.991, 0.991, 0.979, 0.003, 0.004, 9.537),
    (0.990, 0.991, 0.776, 0.072, 0.181, 906.146),
    (0.989, 0.989, 0.771, 0.074, 0.185, 8372.234),
    (0.991, 0.991, 0.979, 0.003, 0.003, 9.414),
    (0.992, 0.992, 0.841, 0.026, 0.115, 25.502),
    (0.992, 0.992, 0.842, 0.026, 0.115, 23.713),
    (0.991, 0.991, 0.980, 0.003, 0.001, 0.0),
]


@dataclass(frozen=True)
class Budget:
    epochs: int
    end_to_end_lengths: tuple[int, ...]
    frozen_lengths: tuple[int, ...]
    items: int | None = None
    resamples: int = 1000


BUDGETS = {
    "paper": Budget(32, (1, 2, 4, 8, 16, 32, 64), (1, 4, 16, 64, 256)),
    "laptop": Budget(3, (1, 3, 6), (1, 4, 16, 64)),
    "smoke": Budget(1, (1, 2), (1, 2), items=200, resamples=20),
}


def cv_sigma(committee: bl.LLCM, test: mnist.Pair) -> float:
    """The deviation, over members, of each one's coefficient of variation of its weights."""
    weights = bl.to_arviz(committee, test[0][:1], test[1][:1]).posterior["weight"].values
    weights = weights.reshape(MEMBERS, -1).astype(np.float64)
    return float(np.std(weights.std(1, ddof=1) / weights.mean(1), ddof=1))


def spread(stack: bl.MemberStack, labels: np.ndarray) -> dict[str, float]:
    mean, deviation = stack.mean().double(), stack.std().double()
    return {
        "accuracy": bl.evaluate(stack, labels)["accuracy"],
        "top_spread": float(deviation.gather(1, mean.argmax(1, keepdim=True)).mean()),
        # Growing confidence alone shrinks σ. This ratio leaves that out.
        "relative_spread": float((deviation.square().sum() / (mean * (1 - mean)).sum()).sqrt()),
        "referred_at_2": int((~bl.k_sigma(stack, 2).accepted).sum()),
    }


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", bl.ResultWarning)  # Collapse is what this study measures.
    study, budget = harness.Study("committee_diversity", flags), BUDGETS[flags.budget]
    train, test = mnist.load(flags, budget.items)

    def trained(epochs: int, options: dict[str, Any]) -> bl.LLCM:
        settings = mnist.training(study, epochs) | options
        return bl.LLCM(mnist.network(flags), MEMBERS, train_backbone=True, **settings).fit(*train)

    rows, stacks, committees = {}, {}, {}
    for name, options in ROWS.items():
        harness.say(f"Row {name}")
        committees[name] = trained(budget.epochs, options)
        stacks[name] = stack = bl.PosteriorPredictive(committees[name])(test[0])
        gaps = bl.bootstrap(
            stack, test[1], minus=stacks[PLAIN], metrics=["accuracy", "ece"], resamples=budget.resamples
        )
        measured = {"cv_sigma": cv_sigma(committees[name], test), "minus_plain": gaps}
        rows[name] = bl.evaluate(stack, test[1]) | spread(stack, test[1]) | measured
    harness.say("Spread against the length of training")
    lengths: dict[str, dict[int, dict[str, float]]] = {"end to end": {}, "frozen": {}}
    for epochs in budget.end_to_end_lengths:
        lengths["end to end"][epochs] = spread(bl.PosteriorPredictive(trained(epochs, {}))(test[0]), test[1])
    features, test_features = (bl.extract_features(committees[PLAIN].trained_backbone, x) for x, _ in (train, test))
    for epochs in budget.frozen_lengths:
        committee = bl.LLCM(None, MEMBERS, epochs=epochs, **study.fitting).fit(features, train[1])
        lengths["frozen"][epochs] = spread(bl.PosteriorPredictive(committee)(test_features), test[1])
    study.figure("spread", spread_figure(lengths))
    study.finish(budget, {"rows": rows, "lengths": lengths}, tables)


def spread_figure(lengths: dict[str, dict[int, dict[str, float]]]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    measures = {"top_spread": "Mean σ of the top class", "relative_spread": "Relative spread"}
    for axes, (key, label) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        for name, runs in lengths.items():
            axes.plot(list(runs), [run[key] for run in runs.values()], "o-", label=name)
        axes.set(xlabel="Epochs", ylabel=label, xscale="log", ylim=(0, None))
        axes.legend()
    return figure


def tables(record: harness.Result) -> dict[str, str]:
    rows = record["rows"]
    beside = [
        [name, *(f"{number(row[key])} / {paper:.3f}" for key, paper in zip(COLUMNS, published, strict=True))]
        for (name, row), published in zip(rows.items(), PUBLISHED, strict=True)
    ]
    spreads = [
        [name, number(row["top_spread"], ".5f"), number(row["relative_spread"]), row["referred_at_2"]]
        + [interval(row["minus_plain"][metric], "+.4f") for metric in ("accuracy", "ece")]
        for name, row in rows.items()
    ]
    lengths = [
        [
            mode,
            epochs,
            number(run["accuracy"], ".4f"),
            number(run["top_spread"], ".5f"),
            number(run["relative_spread"]),
            run["referred_at_2"],
        ]
        for mode, runs in record["lengths"].items()
        for epochs, run in runs.items()
    ]
    spread_titles = ["Mean σ of the top class", "Relative spread", "Referred at k = 2"]
    return {
        "Settings": provenance(record),
        "Table 1, ours / the paper's": table(["Weights / normalisation / smoothing", *COLUMNS.values()], beside),
        "Spread": table(["Row", *spread_titles, "Accuracy minus A", "ECE minus A"], spreads),
        "Length of training": table(["Backbone", "Epochs", "Accuracy", *spread_titles], lengths),
        "Claims": table(["Claim", "Verdict"], claims(record)),
    }


def claims(record: harness.Result) -> list[tuple[str, str]]:
    rows = record["rows"]
    plain, ones = rows[PLAIN], rows[ONES]
    softened = [rows[name] for name, options in ROWS.items() if options.keys() & {**NORMALISED, **SMOOTHED}.keys()]
    measures = {"top_spread": "σ", "relative_spread": "relative spread"}
    raised = [
        (f"They raise the predictions' {title} too", verdict(row[key] > plain[key] for row in softened))
        for key, title in measures.items()
    ]
    kept = [
        (
            f"Members do not converge, {mode}: the longest run keeps half the shortest's σ",
            verdict([last["top_spread"] > first["top_spread"] / 2]),
        )
        for mode, (first, *_, last) in ((mode, runs.values()) for mode, runs in record["lengths"].items())
    ]
    return [
        (
            "Every row reaches an accuracy of about 0.99 (at least 0.988)",
            verdict(row["accuracy"] >= 0.988 for row in rows.values()),
        ),
        ("Members that start alike stay alike (CVσ is 0.000)", verdict([ones["cv_sigma"] < 5e-4])),
        (
            "Members that start at random differ in their weights (CVσ above 0)",
            verdict(row["cv_sigma"] >= 5e-4 for row in rows.values() if row is not ones),
        ),
        ("Normalisation and smoothing raise CVσ", verdict(row["cv_sigma"] > plain["cv_sigma"] for row in softened)),
        *raised,
        ("They worsen calibration (ECE)", verdict(sign(row["minus_plain"]["ece"]) for row in softened)),
        *kept,
    ]


if __name__ == "__main__":
    harness.run(main, mnist.parser(__doc__))
