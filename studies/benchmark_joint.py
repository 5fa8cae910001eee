"""The time and memory of the joint metrics on a large stack, beside `evaluate`. Run it on an idle machine."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from common import measure as timing
from common import plots, study
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl


@dataclass(frozen=True)
class Settings:
    members: int = 100
    items: int = 100_000
    classes: int = 30


BUDGETS = {"paper": Settings(), "laptop": Settings(), "smoke": Settings(5, 200, 3)}


def measure(run: study.Run[Settings]) -> Result:
    members, items, classes = vars(run.settings).values()
    torch.manual_seed(run.seed)
    logits = torch.randn(members, items, classes).add_(3 * torch.randn(items, classes))
    stack, y = bl.MemberStack.from_logits(logits, temperature=1.2), torch.randint(classes, (items,))
    works: dict[str, Any] = {"evaluate": partial(bl.evaluate, stack, y), "joint_nll": partial(bl.joint_nll, stack, y)}
    measured = timing.race(works | {"class_shares": partial(bl.class_shares, stack)}, seconds=0)
    jobs = {name: {"seconds": each.seconds, "extra_mib": each.extra_mib} for name, each in measured.items()}
    return {"jobs": jobs, "stack_mib": logits.nbytes / 2**20}


def ratios(record: Result) -> dict[str, float]:
    return {name: job["seconds"] / record["jobs"]["evaluate"]["seconds"] for name, job in record["jobs"].items()}


def tables(record: Result) -> dict[str, str]:
    rows = [
        [
            f"`{name}`",
            number(job["seconds"], ".3g"),
            number(ratios(record)[name], ".2f"),
            number(job["extra_mib"], ".0f"),
        ]
        for name, job in record["jobs"].items()
    ]
    speed = table(["Call", "Seconds", "Time ÷ `evaluate`'s", "Extra MiB at the peak"], rows)
    return {"Speed": f"{speed}\n\nThe stack takes {record['stack_mib']:,.0f} MiB. {provenance(record)}"}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(5, 1.8))
    plots.dots(figure.add_subplot(xlabel="Time ÷ that of evaluate"), ratios(record))
    return {"ratios": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, device="cpu")
