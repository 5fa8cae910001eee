"""What `--tune` gains: the anchored committee on tuned and on frozen features, for the same test items."""

import time
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from common import plots, study
from common.features import DINO, Backbone, Members
from common.harness import say
from common.records import Result
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure
from sklearn.model_selection import GroupKFold

import bayes_llcm as bl

METRICS = {"accuracy": "Accuracy", "nll": "NLL", "aurc": "AURC"}


@dataclass(frozen=True)
class Settings:
    command: Annotated[Literal["compare", "fit"], "compare scores the test split, and fit folds of groups."] = "compare"
    folds: Annotated[int, "For fit: how many of five folds to score. Each needs a tuning of its own."] = 5
    members: Members = 100
    backbone: Backbone = DINO


BUDGETS = {"paper": Settings(), "laptop": Settings(), "smoke": Settings(folds=1, members=3, backbone="two-block-cnn")}


def predicted(run: study.Run[Settings], data: bl.Items, tune: bool) -> Result:
    """The calibrated probabilities of the test items, and the CPU time that the command took."""
    shared: dict[str, Any] = run.fitting | {"members": run.settings.members, "backbone": run.settings.backbone}
    start = time.process_time()
    if run.settings.command == "compare":
        comparison = bl.compare(data, ["llcm-anchored"], tune=tune, fast=True, **shared)
        test, ((stack,), (validation,)) = (
            comparison.data.part("test"),
            map(partial(comparison.stacks, "llcm-anchored"), ("test", "validation")),
        )
        stack = stack.using(temperature=bl.fit_temperature(validation, comparison.data.part("validation").labels))
    else:
        fitted = bl.fit_survey(data, tune=tune, fast=True, **shared)
        test = fitted.data.part("test")
        stack = fitted.predictive(test)
    found = {
        "labels": test.labels,
        "classes": stack.classes,
        "groups": test.images if test.groups is None else test.groups,
    }
    return found | {"probs": stack.mean(), "seconds": time.process_time() - start}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    settings, data = run.settings, run.load("images", smoke_digits=100)
    cases = [data]
    if settings.command == "fit":
        groups = data.images if data.groups is None else data.groups
        folds = list(GroupKFold(5, shuffle=True, random_state=run.seed).split(groups, groups=groups))[: settings.folds]
        cases = [
            replace(data, splits=np.where(np.isin(groups, groups[held]), "test", "train").astype(object))
            for _, held in folds
        ]
    classes, stacks, rows = sorted(set(data.labels)), {}, {}
    for name, tune in (("Frozen", False), ("Tuned", True)):
        about = (replace(settings, folds=0), tune, data.source)
        parts = [
            run.remembered("tuning", about, [(torch.zeros(1), case.splits)], partial(predicted, run, case, tune), True)
            for case in cases
        ]
        # A fold's training items may lack a class, which then has no probability.
        probs = [np.array(each["probs"]) @ np.equal.outer(each["classes"], classes) for each in parts]
        stacks[name] = bl.MemberStack.from_probs(np.concatenate(probs), classes)
        y, groups = (np.concatenate([each[key] for each in parts]) for key in ("labels", "groups"))
        scores = bl.evaluate(stacks[name], y)
        rows[name] = {key: scores[key] for key in METRICS} | {
            "minutes": np.mean([each["seconds"] for each in parts]) / 60
        }
        say(f"{name}: {rows[name]}")
    gaps = bl.bootstrap(stacks["Tuned"], y, minus=stacks["Frozen"], groups=groups, metrics=list(METRICS))
    return {"features": rows, "gaps": dict(gaps), "items": len(y), "groups": len(set(groups))}


def tables(record: Result) -> dict[str, str]:
    rows = [[name, *(number(row[key]) for key in METRICS)] for name, row in record["features"].items()]
    rows.append(["Tuned minus frozen", *(interval(record["gaps"][key]) for key in METRICS)])
    unused = ["folds"] * (record["settings"]["command"] == "compare")
    note = f"{record['items']:,} items. {provenance(record, unused)}"
    return {"Tuning": f"{table(['Features', *METRICS.values()], rows)}\n\n{note}"}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(5, 1.6))
    axes = figure.add_subplot(xlabel="Tuned minus frozen")
    plots.dots(axes, {title: record["gaps"][key] for key, title in METRICS.items()})
    axes.axvline(0, color="grey", linewidth=0.8)
    return {"gaps": figure}


if __name__ == "__main__":
    study.main(
        measure, BUDGETS, tables, figures, data="Class folders, or a table of labelled points. (default: the digits)"
    )
