"""The committee's fit and the `fit` command. Run it on an idle machine."""

import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
import torch
from common import harness, plots, study
from common.features import DINO, Backbone
from common.measure import command
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

Job = Literal["committee", "wider", "classes"]
JOBS = get_args(Job)
COLUMNS = {
    "Seconds": ("seconds", ".3g"),
    "CPU seconds": ("cpu_seconds", ".3g"),
    "Prior scale": ("prior_scale", ".3g"),
    "Steps": ("steps", "d"),
}
_SEPARATION = 0.2  # The deviation of the classes' centres, where the items' own is 1.


@dataclass(frozen=True)
class Settings:
    jobs: Annotated[tuple[Job, ...], "The rest keep their results."] = JOBS
    wider: Annotated[Path | None, "Wider features of the items in --data, for the job wider."] = None
    repeats: Annotated[int, "Of one committee's fit."] = 3
    items: Annotated[int, "In the made-up data with many classes."] = 2000
    classes: Annotated[int, "In that data."] = 100
    width: Annotated[int, "Its features."] = 384
    backbone: Backbone = DINO


BUDGETS = {
    "paper": Settings(repeats=9),
    "laptop": Settings(),
    "smoke": Settings(("committee",), repeats=1, items=40, classes=4, width=8),
}


def committee(train: study.Pair, validation: study.Pair | None, repeats: int) -> dict[str, Any]:
    """Medians, with the search for the prior."""
    bl.AnchoredLLCM(prior_scale=1).fit([[0.0], [1.0]], [0, 1])  # So that no timing pays for an import.
    method, seconds, cpu_seconds = bl.AnchoredLLCM(device="cpu"), [], []
    for _ in range(repeats):
        start, cpu_start = time.perf_counter(), time.process_time()
        method.fit(*train, validation=validation)
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)
    times = {"seconds": statistics.median(seconds), "cpu_seconds": statistics.median(cpu_seconds)}
    return times | {"prior_scale": method.fitted_prior_scale, "steps": method.fitted_steps}


def fit_command(**arrays: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder) / "data.npz", **arrays)
        return command("fit", data, "--device", "cpu", "--out", Path(folder) / "model")


def timings(job: str, run: study.Run[Settings]) -> dict[str, Any]:
    settings = run.settings
    if job == "classes":
        picker, y = np.random.default_rng(run.seed), np.arange(settings.items) % settings.classes
        centres = _SEPARATION * picker.normal(size=(settings.classes, settings.width))
        x = torch.tensor(centres[y] + picker.normal(size=(len(y), settings.width)), dtype=torch.float32)
        size = f"{settings.items:,} items in {settings.classes} classes"
        return {
            f"One committee, {size}": committee((x, y), None, 1),
            f"`fit`, {size}": fit_command(features=x, labels=y),
        }
    if job == "committee":
        train, validation, _ = run.splits(settings.backbone, features="final")
        return {f"One committee, {train[0].shape[1]:,} features": committee(train, validation, settings.repeats)}
    data = bl.load_dataset(settings.wider).with_splits(run.seed) if settings.wider else run.dataset()
    x = run.features(data, settings.backbone, features="layers")
    columns = {
        key: getattr(data, key).tolist() for key in ("labels", "splits", "groups") if getattr(data, key) is not None
    }
    return {f"`fit`, {x.shape[1]:,} features": fit_command(features=x, **columns)}


def measure(run: study.Run[Settings]) -> Result:
    jobs = run.earlier.get("jobs", {})
    for job in run.settings.jobs:
        harness.say(job)
        jobs[job] = timings(job, run)
    return {"jobs": {job: jobs[job] for job in JOBS if job in jobs}}


def all_timings(record: Result) -> dict[str, Any]:
    return {name: each for job in record["jobs"].values() for name, each in job.items()}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(8, 2))
    axes = figure.add_subplot(xlabel="Seconds")
    plots.dots(axes, {name: each["seconds"] for name, each in all_timings(record).items()})
    axes.set_xlim(left=0)
    return {"seconds": figure}


def tables(record: Result) -> dict[str, str]:
    rows = [
        [name, *(number(each.get(key), form) for key, form in COLUMNS.values())]
        for name, each in all_timings(record).items()
    ]
    return {"Fits": f"{table(['Job', *COLUMNS], rows)}\n\n{provenance(record)}"}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, parts=["jobs"], device="cpu")
