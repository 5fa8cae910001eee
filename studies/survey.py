"""`compare` with its defaults."""

from dataclasses import dataclass
from typing import Annotated, Any

from common import plots, study
from common.features import DINO, Backbone, Features, Members
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm.methods.registry import title_of

_METRICS = {
    "accuracy": ("Accuracy", ".3f"),
    "nll": ("NLL", ".3f"),
    "aurc": ("AURC by confidence", ".3f"),
    "kept": ("Labelled, when set for 95%", ".1%"),
    "kept_accuracy": ("Right among them", ".1%"),
}


@dataclass(frozen=True)
class Settings:
    methods: Annotated[tuple[str, ...], "With none: compare's own."] = ()
    members: Members = 100
    backbone: Backbone = DINO
    features: Features = "layers"


BUDGETS = {"paper": Settings(), "laptop": Settings(), "smoke": Settings(("single-head",), 3)}


def measure(run: study.Run[Settings]) -> Result:
    settings, data = run.settings, run.load()
    shared: dict[str, Any] = run.fitting | {"members": settings.members}
    if list(settings.methods) == ["single-head"]:
        del shared["members"]
    if data.has_pictures:
        shared |= {"backbone": settings.backbone, "features": settings.features}
    return {"methods": bl.compare(data, settings.methods or None, **shared).table(intervals=True).to_dict("index")}


def numbers(record: Result) -> Result:
    """The range of the methods' accuracies."""
    accuracies = [row["accuracy"] for row in record["methods"].values()]
    return {"accuracy": {"least": min(accuracies), "most": max(accuracies)}}


def tables(record: Result) -> dict[str, str]:
    header = ["Method", *(heading for heading, _ in _METRICS.values())]
    rows = [
        [title_of(name), *(number(row[metric], form) for metric, (_, form) in _METRICS.items())]
        for name, row in record["methods"].items()
    ]
    return {"Compare": f"{table(header, rows)}\n\n{provenance(record)}"}


def figures(record: Result) -> dict[str, Figure]:
    figure, rows = Figure(figsize=(7.5, 2.4)), record["methods"].items()
    for axes, metric in zip(figure.subplots(1, 3, sharey=True), ("accuracy", "nll", "aurc"), strict=True):
        keys = {"value": metric, "low": f"{metric}_low", "high": f"{metric}_high"}
        plots.dots(axes, {title_of(name): {end: row[key] for end, key in keys.items()} for name, row in rows})
        axes.set_xlabel(_METRICS[metric][0])
    return {"summary": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, variant=lambda _: "compare")
