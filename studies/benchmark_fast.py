"""`fast=True` beside a plain loop under bfloat16 autocast: images a CPU second, and what it does to predictions."""

import statistics
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import torch
from common import plots, study
from common.benchmark_images import plain_loop
from common.features import DINO, or_tiny_vit
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

PLAIN, FAST, EXACT = "A plain loop under autocast", "`fast=True`", "`fast=False`"


@dataclass(frozen=True)
class Settings:
    timed: Annotated[int, "Validation images in a round. Each round has others."] = 96
    rounds: Annotated[int, "In each, the contenders take turns."] = 4
    backbone: Annotated[str | None, "From timm or Hugging Face. With none, a tiny untrained ViT."] = DINO


BUDGETS = {"paper": Settings(128, 5), "laptop": Settings(), "smoke": Settings(8, 1, None)}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    settings, data = run.settings, run.dataset("images", smoke_digits=100)
    backbone = or_tiny_vit(settings.backbone, run.scratch)
    load = partial(bl.load_backbone, backbone, features="layers")
    train, held = data.part("train"), data.part("validation")
    held = held[np.random.default_rng(run.seed).permutation(len(held))[: settings.timed * settings.rounds]]
    head = bl.SingleHead(prior_scale=4).fit(bl.extract_features(load(fast=True), train), train.labels)
    works = {
        PLAIN: torch.autocast("cpu", torch.bfloat16)(plain_loop(backbone)),
        FAST: partial(bl.extract_features, load(fast=True, cache=False)),
        EXACT: partial(bl.extract_features, load(cache=False)),
    }
    paths = [item.path for item in held.items]
    rates, features = ({name: [] for name in works} for _ in range(2))  # type: ignore[var-annotated]
    for work in works.values():
        work(paths[:8])  # Warms up.
    for start in range(0, len(paths), settings.timed):
        for name, work in works.items():
            began = time.process_time()
            features[name].append(work(paths[start : start + settings.timed]))
            rates[name].append(len(features[name][-1]) / (time.process_time() - began))
    rows = {
        name: {"rate": statistics.median(each), "ratios": np.divide(each, rates[PLAIN])} for name, each in rates.items()
    }
    labels = []
    for name in (FAST, EXACT):
        stack = bl.PosteriorPredictive(head)(torch.cat(features[name]))
        rows[name] |= {key: bl.evaluate(stack, held.labels)[key] for key in ("accuracy", "nll")}
        labels.append(stack.mean().argmax(1))
    return {"passes": rows, "changed": int((labels[0] != labels[1]).sum()), "items": len(held)}


def numbers(record: Result) -> Result:
    return {"ratio": statistics.median(record["passes"][FAST]["ratios"])}


def tables(record: Result) -> dict[str, str]:
    def ratio(each: list[float]) -> str:
        return f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})"

    rows = [
        [
            name,
            number(row["rate"], ".1f"),
            ratio(row["ratios"]) * (name != PLAIN),
            *map(number, map(row.get, ("accuracy", "nll"))),
        ]
        for name, row in record["passes"].items()
    ]
    header = ["Pass", "Images a CPU second", "Times the plain loop, with the rounds' range", "Accuracy", "NLL"]
    changed = f"`fast` changed {record['changed']} of {record['items']} labels."
    return {"Speed": f"{table(header, rows)}\n\n{changed} {provenance(record)}"}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(5, 1.6))
    plots.dots(
        figure.add_subplot(xlabel="Images a CPU second"), {name: row["rate"] for name, row in record["passes"].items()}
    )
    return {"rates": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data="Class folders. (default: pictures of the digits)", device="cpu")
