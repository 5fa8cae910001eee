"""The committee's fit and the `fit` command, beside an earlier version of the package. Run it on an idle machine."""

import argparse
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from benchmark_commands import unpacked
from common import harness, measure
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

JOBS = ("committee", "wider", "classes")
_SEPARATION = 0.2  # The deviation of the classes' centres, where the items' own is 1.


@dataclass(frozen=True)
class Budget:
    repeats: int = 3
    items: int = 2000
    classes: int = 100
    features: int = 384
    patience: float = 11  # With many classes, the earlier version is stopped after this many times our seconds.


BUDGETS = {"paper": Budget(9, patience=1000), "laptop": Budget(), "smoke": Budget(1, 40, 4, 8)}


def committee(version: Path, data: Path, repeats: int, limit: float = 86_400) -> dict[str, Any]:
    return measure.in_own_process("common.measured_committee", version, data.resolve(), repeats, limit)


def command(version: Path, data: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["fit", data.resolve(), "--device", "cpu", "--out", Path(folder) / "model"]
        return measure.in_own_process("common.measured_command", version, *arguments)


def width_of(data: Path) -> str:
    with np.load(data) as file:
        return f"{file['features'].shape[1]:,} features"


def races_of(job: str, flags: argparse.Namespace, earlier: Path, scratch: Path) -> list[dict[str, Any]]:
    budget, present = BUDGETS[flags.budget], Path(bl.__file__).parents[1]
    if job == "committee":
        ours, theirs = (committee(version, flags.data, budget.repeats) for version in (present, earlier))
        return [race(f"One committee, {width_of(flags.data)}", ours, "The same", theirs)]
    if job == "wider":
        ours, theirs = command(present, flags.wider), command(earlier, flags.data)
        return [race(f"`fit`, {width_of(flags.wider)}", ours, f"`fit`, {width_of(flags.data)}", theirs)]
    picker, y = np.random.default_rng(flags.seed), np.arange(budget.items) % budget.classes
    x = _SEPARATION * picker.normal(size=(budget.classes, budget.features))[y]
    x += picker.normal(size=x.shape)
    np.savez(data := scratch / "classes.npz", features=x.astype(np.float32), labels=y)
    size, ours = f"{budget.items:,} items in {budget.classes} classes", committee(present, data, 1)
    theirs = committee(earlier, data, 1, budget.patience * ours["seconds"])
    return [
        race(f"One committee, {size}", ours, "The same", theirs),
        race(f"`fit`, {size}", command(present, data), "Not run", {}),
    ]


def race(job: str, present: dict[str, Any], beside: str, earlier: dict[str, Any]) -> dict[str, Any]:
    return {"job": job, "present": present, "beside": beside, "earlier": earlier}


def main(flags: argparse.Namespace) -> None:
    flags.device = "cpu"
    if flags.data is None or ("wider" in flags.jobs and flags.wider is None):
        raise bl.InputError("Pass --data and --wider: .npz files with the same items' features, labels and splits.")
    study = harness.Study("benchmark_fits", flags)
    jobs = study.earlier().get("jobs", {})
    with tempfile.TemporaryDirectory() as scratch:
        earlier = unpacked(flags.against, Path(scratch) / "earlier")
        for job in flags.jobs:
            harness.say(job)
            jobs[job] = races_of(job, flags, earlier, Path(scratch))
    results = {"jobs": {job: jobs[job] for job in JOBS if job in jobs}}
    study.figure("ratios", figure_of(all_races(results)))
    settings = {"repeats": BUDGETS[flags.budget].repeats, "earlier version": Path(flags.against).name}
    study.finish(settings, results, tables)


def all_races(record: harness.Result) -> list[dict[str, Any]]:
    return [each for races in record["jobs"].values() for each in races]


def ratio(each: dict[str, Any]) -> float:
    return each["earlier"].get("seconds", math.nan) / each["present"]["seconds"]


def figure_of(races: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="The earlier version's time ÷ the present one's")
    axes.barh([each["job"] for each in races], [ratio(each) for each in races])
    return figure


def tables(record: harness.Result) -> dict[str, str]:
    columns = {
        "Seconds, present / earlier": ("seconds", ".3g"),
        "CPU seconds": ("cpu_seconds", ".3g"),
        "Prior scale": ("prior_scale", ".3g"),
        "Steps": ("steps", "d"),
    }
    rows = [
        [each["job"], each["beside"] + ", stopped before its end" * each["earlier"].get("stopped", False)]
        + [
            " / ".join(number(each[version].get(key), form) for version in ("present", "earlier"))
            for key, form in columns.values()
        ]
        + ["over " * each["earlier"].get("stopped", False) + number(ratio(each) if each["earlier"] else None, ".3g")]
        for each in all_races(record)
    ]
    header = ["Present version", "Earlier version", *columns, "Its time ÷ ours"]
    return {"Fits": f"{table(header, rows)}\n\n{provenance(record)}"}


if __name__ == "__main__":
    parser = harness.parser(__doc__, "An .npz with features, labels and splits.")
    parser.add_argument("--wider", type=Path, help="The same, with wider features, for the present version's `fit`.")
    parser.add_argument("--against", required=True, help="A folder with another bayes_llcm/, or a git revision.")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS, help="The rest keep their results.")
    harness.run(main, parser)
