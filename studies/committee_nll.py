"""The committee's NLL against one head's, both calibrated on the validation items and scored on the test items."""

import argparse
from typing import Any

import numpy as np
from common import harness
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

SEEDS = {"paper": 10, "laptop": 3, "smoke": 1}


def parts_of(flags: argparse.Namespace, seed: int) -> list[Any]:
    """Train, validation and test. With --per-class, what does not train is dealt out to the other two in turn."""
    if flags.per_class is None:
        return list(map(harness.dataset(flags).part, ("train", "validation", "test")))
    data = bl.load_dataset(flags.data)
    order = np.random.default_rng(seed).permutation(len(data))
    by_class = [order[data.labels[order] == label] for label in np.unique(data.labels)]
    train = np.concatenate([rows[: flags.per_class] for rows in by_class])
    rest = np.concatenate([rows[flags.per_class :] for rows in by_class])
    return [data[train], data[rest[::2]], data[rest[1::2]]]


def trial(flags: argparse.Namespace, seed: int) -> dict[str, Any]:
    train, validation, test = parts_of(flags, seed)
    stacks, found = {}, dict[str, Any](seed=seed, items=[len(train), len(validation), len(test)])
    for name, method in {"committee": bl.AnchoredLLCM(seed=seed), "head": bl.SingleHead(seed=seed)}.items():
        predictive = bl.PosteriorPredictive(method.fit(train, validation=validation))
        stacks[name] = stack = predictive.calibrate(validation, average="auto")(test)
        scores = {key: value for key, value in bl.evaluate(stack, test.labels).items() if key in ("accuracy", "nll")}
        found[name] = scores | {"prior_scale": method.fitted_prior_scale, "average": stack.average}
    return found | {"gap": bl.bootstrap(stacks["committee"], test.labels, minus=stacks["head"], metrics=["nll"])["nll"]}


def main(flags: argparse.Namespace) -> None:
    if flags.data is None or flags.data.suffix != ".npz":
        raise bl.InputError("This study needs --data: an .npz with features and labels.")
    flags.device = "cpu"
    study = harness.Study("committee_nll", flags, flags.data.stem)
    trials = [trial(flags, seed) for seed in range(flags.seed, flags.seed + SEEDS[flags.budget])]
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="Seed", ylabel="The committee's NLL minus one head's")
    axes.bar([str(each["seed"]) for each in trials], [each["gap"].value for each in trials])
    study.figure("gaps", figure)
    study.finish({"seeds": len(trials), "items a class": flags.per_class}, {"trials": trials}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    columns = {"Prior scale, committee / head": ("prior_scale", ".3g"), "Accuracy": ("accuracy", ".3f")}
    columns |= {"NLL": ("nll", ".3f")}
    rows = [
        [each["seed"], each["committee"]["average"]]
        + [
            " / ".join(number(each[name][key], form) for name in ("committee", "head"))
            for key, form in columns.values()
        ]
        + [interval(each["gap"])]
        for each in record["trials"]
    ]
    header = ["Seed", "Averaging", *columns, "Committee's NLL minus the head's"]
    sizes = "{:,} training, {:,} validation and {:,} test items.".format(*record["trials"][0]["items"])
    return {"Against one head": f"{table(header, rows)}\n\n{sizes} {provenance(record)}"}


if __name__ == "__main__":
    parser = harness.parser(__doc__, "An .npz with features and labels, and perhaps splits.")
    parser.add_argument("--per-class", type=int, help="Train on this many items of each class, drawn for each seed.")
    harness.run(main, parser)
