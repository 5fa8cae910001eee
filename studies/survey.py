"""The commands with their defaults: `compare` on class folders, with unseen classes too, and `fit` on points."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common import harness
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm.methods.registry import title_of

_SCORES = {"novelty": "Novelty", "entropy": "Entropy", "confidence": "Confidence", "critical_k": "Critical k"}


@dataclass(frozen=True)
class Budget:
    members: int = 100
    draws: int = 5
    unseen_share: float = 0.2  # Of the classes, in each draw.


BUDGETS = {"paper": Budget(), "laptop": Budget(), "smoke": Budget(3, 1, 0.3)}


def main(flags: argparse.Namespace) -> None:
    if flags.data is None:
        raise bl.InputError("This study needs --data: class folders of images, or a table of points.")
    budget, study = BUDGETS[flags.budget], harness.Study("survey", flags, flags.part)
    shared = {"backbone": flags.backbone, "members": budget.members, "device": flags.device, "progress": True}
    if flags.part == "fit":
        scores = bl.fit_survey(flags.data, seed=flags.seed, **shared).scores["cross-validation"]
        results: dict[str, Any] = {"scores": scores}
        bars = {f"Right at k = {k}": each["accuracy"] or 0 for k, each in scores.at_k.items()}
    elif flags.part == "compare":
        rows = bl.compare(flags.data, flags.methods, seed=flags.seed, **shared).table(intervals=True)
        results, bars = {"methods": rows.to_dict("index")}, rows["accuracy"].to_dict()
    else:
        results = {"draws": unseen_draws(flags, budget, shared)}
        bars = {name: mean_auroc(results, name, "novelty") or 0 for name in results["draws"][0]}
    figure = Figure(figsize=(6, 3), layout="constrained")
    figure.add_subplot(xlabel="AUROC" if flags.part == "unseen" else "Accuracy").barh(list(bars), list(bars.values()))
    study.figure("summary", figure)
    study.finish(vars(budget) | {"backbone": Path(flags.backbone).name}, results, tables)


def unseen_draws(flags: argparse.Namespace, budget: Budget, shared: dict[str, Any]) -> list[dict[str, Any]]:
    """Each draw leaves other classes out, on the same split."""
    data, methods = harness.dataset(flags), flags.methods or ["llcm-anchored", "single-head"]
    count = round(budget.unseen_share * len(set(data.labels)))
    comparisons = (bl.compare(data, methods, unseen=count, seed=flags.seed + n, **shared) for n in range(budget.draws))
    return [each.table().filter(like="unseen_auroc_").to_dict("index") for each in comparisons]


def mean_auroc(record: harness.Result, method: str, score: str) -> float | None:
    values = [draw[method].get(f"unseen_auroc_{score}") for draw in record["draws"]]
    return None if None in values else float(np.mean(values))


def tables(record: harness.Result) -> dict[str, str]:
    if "scores" in record:
        title, scores = "Fit", record["scores"]
        header = ["Items", "Accuracy, with its 95% interval", "Accepted at k = 2", "Right among them"]
        accuracy, at_2 = "{value:.3f} ({low:.3f} to {high:.3f})".format(**scores["accuracy"]), scores["at_k"]["2"]
        rows = [[f"{scores['items']:,}", accuracy, number(at_2["accepted"], ".1%"), number(at_2["accuracy"], ".1%")]]
    elif "methods" in record:
        title, forms = (
            "Compare",
            {"accuracy": ".3f", "nll": ".3f", "aurc": ".3f", "kept": ".1%", "kept_accuracy": ".1%"},
        )
        header = ["Method", "Accuracy", "NLL", "AURC by confidence", "Labelled, when set for 95%", "Right among them"]
        rows = [
            [title_of(name), *(number(row[metric], form) for metric, form in forms.items())]
            for name, row in record["methods"].items()
        ]
    else:
        title, header = "Unseen classes", ["Method", *_SCORES.values()]
        rows = [
            [title_of(name), *(number(mean_auroc(record, name, score), ".3f") for score in _SCORES)]
            for name in record["draws"][0]
        ]
    return {title: f"{table(header, rows)}\n\n{provenance(record)}"}


if __name__ == "__main__":
    parser = harness.parser(__doc__, "Class folders; for --part fit, a table of points too.")
    parser.add_argument("--part", choices=["compare", "unseen", "fit"], default="compare")
    parser.add_argument("--methods", nargs="+", help="By default compare's, or two for unseen classes.")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    harness.run(main, parser)
