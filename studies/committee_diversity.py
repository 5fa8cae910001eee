"""Table 1 of the LLCM paper, and the members' spread against the length of training."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from common import harness, mnist, plots, study
from common.records import Result
from common.study import Pair
from common.tables import interval, number, provenance, sign, table, verdict
from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm.methods.llcm import relative_spread

# Whether each row has class weights, logit normalisation and label smoothing.
ROWS = {
    "A: –/–/–": (False, False, False),
    "B: –/+/–": (False, True, False),
    "C: +/+/–": (True, True, False),
    "D: +/–/–": (True, False, False),
    "E: +/–/+": (True, False, True),
    "F: –/–/+": (False, False, True),
    "A, all ones": (False, False, False),
}
SPREADS = {"top_spread": "Mean σ of the top class", "relative_spread": "Relative spread"}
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
class Settings:
    epochs: Annotated[int, "For Table 1, and for the backbone that is then frozen."]
    end_to_end_lengths: Annotated[tuple[int, ...], "Epochs of the whole network."]
    frozen_lengths: Annotated[tuple[int, ...], "Epochs of new heads on the frozen backbone."]
    loss: Annotated[Literal["mean-of-losses", "loss-of-mean"], "The first is the paper's."] = "mean-of-losses"
    members: Annotated[int, "Heads in the committee: at least two."] = 10
    logit_norm: Annotated[float, "τ, for the rows that normalise their logits."] = mnist.TAU
    label_smoothing: Annotated[float, "For the rows that smooth their labels."] = 0.1
    learning_rate: Annotated[float, "Adam's, for the whole network."] = mnist.LEARNING_RATE
    items: Annotated[int | None, "Use only this many training images, and as many test images."] = None
    resamples: Annotated[int, "Of the bootstrap."] = 1000


BUDGETS = {
    "paper": Settings(32, (1, 2, 4, 8, 16, 32, 64), (1, 4, 16, 64, 256)),
    "laptop": Settings(3, (1, 3, 6), (1, 4, 16, 64)),
    "smoke": Settings(1, (1, 2), (1, 2), members=3, items=100, resamples=20),
}


def cv_sigma(committee: bl.LLCM, test: Pair) -> float:
    """The deviation, over members, of each one's coefficient of variation of its weights."""
    weights = bl.to_arviz(committee, test[0][:1], test[1][:1]).posterior["weight"].values
    weights = weights.reshape(committee.members, -1).astype(np.float64)
    return float(np.std(weights.std(1, ddof=1) / weights.mean(1), ddof=1))


def spread(stack: bl.MemberStack, labels: np.ndarray) -> dict[str, float]:
    """Both spreads take σ with ddof 1, as k-sigma does."""
    mean, deviation, metrics = stack.mean().double(), stack.std().double(), bl.evaluate(stack, labels)
    return {
        "accuracy": metrics["accuracy"],
        "top_spread": float(deviation.gather(1, mean.argmax(1, keepdim=True)).mean()),
        "relative_spread": relative_spread(stack.probs.double()) * (stack.members / (stack.members - 1)) ** 0.5,
        "referred_at_2": int((~bl.k_sigma(stack, 2).accepted).sum()),
    }


def trained(run: study.Run[Settings], train: Pair, epochs: int, **options: Any) -> bl.LLCM:
    training = mnist.training(run, epochs, run.settings.learning_rate) | options
    training["loss"] = run.settings.loss
    return bl.LLCM(mnist.network(run), run.settings.members, train_backbone=True, **training).fit(*train)


def table_1(run: study.Run[Settings], train: Pair, test: Pair) -> Result:
    settings, rows, stacks = run.settings, {}, {}
    for name, (weighted, normalised, smoothed) in ROWS.items():
        harness.say(f"Row {name}")
        committee = trained(
            run,
            train,
            settings.epochs,
            class_weights="balanced" if weighted else None,
            logit_norm=settings.logit_norm if normalised else None,
            label_smoothing=settings.label_smoothing if smoothed else 0.0,
            init="ones" if name == ONES else "independent",
        )
        stacks[name] = stack = bl.PosteriorPredictive(committee)(test[0])
        gaps = bl.bootstrap(
            stack, test[1], minus=stacks[PLAIN], metrics=["accuracy", "ece"], resamples=settings.resamples
        )
        measured = {"cv_sigma": cv_sigma(committee, test), "minus_plain": gaps}
        rows[name] = bl.evaluate(stack, test[1]) | spread(stack, test[1]) | measured
    return rows


def by_length(run: study.Run[Settings], train: Pair, test: Pair) -> Result:
    """The frozen backbone is that of row A, which comes from its checkpoint."""
    harness.say("Spread against the length of training")
    settings, whole, frozen = run.settings, {}, {}
    for epochs in sorted(settings.end_to_end_lengths):
        whole[epochs] = spread(bl.PosteriorPredictive(trained(run, train, epochs))(test[0]), test[1])
    backbone = trained(run, train, settings.epochs).trained_backbone
    features, test_features = (bl.extract_features(backbone, x) for x, _ in (train, test))
    for epochs in sorted(settings.frozen_lengths):
        committee = bl.LLCM(None, settings.members, epochs=epochs, loss=settings.loss, **run.fitting).fit(
            features, train[1]
        )
        frozen[epochs] = spread(bl.PosteriorPredictive(committee)(test_features), test[1])
    return {"end to end": whole, "frozen": frozen}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)  # Collapse is what this study measures.
    if run.settings.members < 2:
        raise bl.InputError("One head has no spread. Pass --members 2 or more.")
    train, test = mnist.load(run, run.settings.items)
    return {"rows": table_1(run, train, test), "lengths": by_length(run, train, test)}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(8, 3))
    for axes, (key, title) in zip(figure.subplots(1, 2), SPREADS.items(), strict=True):
        for mode, runs in record["lengths"].items():
            plots.curve(axes, list(map(int, runs)), [each[key] for each in runs.values()], label=mode.capitalize())
        axes.set(xlabel="Epochs", ylabel=title, xscale="log", ylim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return {"spread": figure}


def tables(record: Result) -> dict[str, str]:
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
    spread_titles = [*SPREADS.values(), "Referred at k = 2"]
    return {
        "Settings": provenance(record),
        "Table 1, ours / the paper's": table(["Weights / normalisation / smoothing", *COLUMNS.values()], beside),
        "Spread": table(["Row", *spread_titles, "Accuracy minus A", "ECE minus A"], spreads),
        "Length of training": table(["Backbone", "Epochs", "Accuracy", *spread_titles], lengths),
        "Claims": table(["Claim", "Verdict"], claims(record)),
    }


def claims(record: Result) -> list[tuple[str, str]]:
    rows = record["rows"]
    plain, ones = rows[PLAIN], rows[ONES]
    softened = [rows[name] for name, (_, normalised, smoothed) in ROWS.items() if normalised or smoothed]
    measures = {"top_spread": "σ", "relative_spread": "relative spread"}
    raised = [
        (f"They raise the predictions' {title} too", verdict(row[key] > plain[key] for row in softened))
        for key, title in measures.items()
    ]
    kept = [
        (
            f"Members do not converge, {mode}: the longest run keeps half the shortest's σ",
            verdict([runs[-1]["top_spread"] > runs[0]["top_spread"] / 2] if len(runs) > 1 else []),
        )
        for mode, runs in ((mode, list(runs.values())) for mode, runs in record["lengths"].items())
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
    study.main(measure, BUDGETS, tables, figures, data=mnist.DATA)
