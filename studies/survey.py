"""The commands with their defaults: `compare`, with unseen classes too, and `fit`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from common import plots, study
from common.features import DINO, Backbone, Features, Members
from common.records import Result
from common.seeds import merged
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm.methods.registry import title_of

_SCORES = {
    "novelty": "Novelty",
    "mutual_information": "Mutual information",
    "entropy": "Entropy",
    "critical_k": "Critical k",
    "confidence": "Confidence",
}
_METRICS = {
    "accuracy": ("Accuracy", ".3f"),
    "nll": ("NLL", ".3f"),
    "aurc": ("AURC by confidence", ".3f"),
    "kept": ("Labelled, when set for 95%", ".1%"),
    "kept_accuracy": ("Right among them", ".1%"),
}


@dataclass(frozen=True)
class Settings:
    part: Annotated[Literal["compare", "unseen", "fit"], "What to run."] = "compare"
    methods: Annotated[tuple[str, ...], "With none: compare's own, or two for unseen classes."] = ()
    members: Members = 100
    draws: Annotated[int, "How many times classes are drawn to be unseen."] = 5
    unseen_share: Annotated[float, "The share of the classes in each draw."] = 0.2
    backbone: Backbone = DINO
    features: Features = "layers"


BUDGETS = {"paper": Settings(), "laptop": Settings(), "smoke": Settings("compare", ("single-head",), 3, 1, 0.3)}


def measure(run: study.Run[Settings]) -> Result:
    settings = run.settings
    data = run.dataset() if settings.part == "unseen" else run.load()
    shared: dict[str, Any] = run.fitting | {"members": settings.members}
    if list(settings.methods) == ["single-head"]:
        del shared["members"]
    if data.has_pictures:
        shared |= {"backbone": settings.backbone, "features": settings.features}
    if settings.part == "fit":
        return {"scores": bl.fit_survey(data, **shared).scores["cross-validation"]}
    if settings.part == "compare":
        return {"methods": bl.compare(data, settings.methods or None, **shared).table(intervals=True).to_dict("index")}
    return {"draws": unseen_draws(data, settings, shared)}


def unseen_draws(data: bl.Items, settings: Settings, shared: dict[str, Any]) -> list[Any]:
    """Each draw leaves other classes out, on the same split."""
    methods = settings.methods or ["llcm-anchored", "single-head"]
    count, first = round(settings.unseen_share * len(set(data.labels))), shared["seed"] * settings.draws
    comparisons = (
        bl.compare(data, methods, unseen=count, **{**shared, "seed": seed})
        for seed in range(first, first + settings.draws)
    )
    return [each.table().filter(like="unseen_auroc_").to_dict("index") for each in comparisons]


def numbers(record: Result) -> Result:
    """The range of the methods' accuracies; or for unseen classes, each AUROC over all the draws."""
    if "methods" in record:
        accuracies = [row["accuracy"] for row in record["methods"].values()]
        return {"accuracy": {"least": min(accuracies), "most": max(accuracies)}}
    if "draws" not in record:
        return {}
    methods = merged([draw for each in record["by_seed"] for draw in each["draws"]])
    return {"auroc": {name: {key: row.get(f"unseen_auroc_{key}") for key in _SCORES} for name, row in methods.items()}}


def tables(record: Result) -> dict[str, str]:
    note, unused = "", ["part"] if "draws" in record else ["part", "draws", "unseen_share"]
    if "scores" in record:
        title, scores, at_2 = "Fit", record["scores"], record["scores"]["at_k"]["2"]
        header = ["Items", "Accuracy, with its 95% interval", "Accepted at k = 2", "Right among them"]
        accepted = [number(at_2[key], ".1%") for key in ("accepted", "accuracy")]
        rows = [[f"{scores['items']:,}", interval(scores["accuracy"], ".3f"), *accepted]]
    elif "methods" in record:
        title, header = "Compare", ["Method", *(heading for heading, _ in _METRICS.values())]
        rows = [
            [title_of(name), *(number(row[metric], form) for metric, (_, form) in _METRICS.items())]
            for name, row in record["methods"].items()
        ]
    else:
        title, header, note = "Unseen classes", ["AUROC", *_SCORES.values()], "Mean ± deviation over the draws. "
        rows = [[title_of(name), *map(number, row.values())] for name, row in numbers(record)["auroc"].items()]
    return {title: f"{table(header, rows)}\n\n{note}{provenance(record, unused)}"}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(7.5, 2.4))
    if "scores" in record:
        scores = record["scores"]
        points = {"All": {"accepted": 1, "accuracy": scores["accuracy"]["value"]}}
        points |= {f"k = {k}": each for k, each in scores["at_k"].items() if each["accuracy"] is not None}
        axes = figure.add_subplot(xlabel="Share accepted", ylabel="Right among them", xlim=(0, 1.08), ymargin=0.2)
        plots.curve(axes, *([each[key] for each in points.values()] for key in ("accepted", "accuracy")))
        for name, each in points.items():
            axes.annotate(name, (each["accepted"], each["accuracy"]), (4, 4), textcoords="offset points")
    elif "methods" in record:
        for axes, metric in zip(figure.subplots(1, 3, sharey=True), ("accuracy", "nll", "aurc"), strict=True):
            keys = {"value": metric, "low": f"{metric}_low", "high": f"{metric}_high"}
            rows = record["methods"].items()
            plots.dots(axes, {title_of(name): {end: row[key] for end, key in keys.items()} for name, row in rows})
            axes.set_xlabel(_METRICS[metric][0])
    else:
        axes, methods = figure.add_subplot(xlabel="AUROC for unseen classes"), numbers(record)["auroc"]
        for place, (name, row) in enumerate(methods.items()):
            shift = 0.6 * ((place + 0.5) / len(methods) - 0.5)
            plots.dots(axes, {_SCORES[key]: each for key, each in row.items()}, shift, label=title_of(name))
        figure.legend(loc="outside right upper")
    return {"summary": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, variant=lambda settings: settings.part)
