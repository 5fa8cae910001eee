"""The same work on the CPU and on --device: how long it takes, and how far the results differ. Run it when idle."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from common import harness, plots, study
from common.measure import race
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

Job = Callable[[str], Any]  # From a device to a tensor or a fitted method.


@dataclass(frozen=True)
class Settings:
    backbone: Annotated[str, "For the images."] = "facebook/dinov2-small"
    members: Annotated[int, "Heads or masks."] = 100
    photos: Annotated[int, "How many of --data go through the backbone."] = 512
    items: Annotated[int, "Simulated items for the last layers."] = 20_000
    width: Annotated[int, "Their features."] = 2048
    classes: Annotated[int, "Their classes."] = 10
    seconds_each: Annotated[float, "Work is repeated for this long, and the median taken."] = 4


BUDGETS = {
    "paper": Settings(photos=4096, items=50_000, width=768, classes=100, seconds_each=30),
    "laptop": Settings(),
    "smoke": Settings("two-block-cnn", members=2, photos=16, items=100, width=8, seconds_each=0),
}


def image_jobs(run: study.Run[Settings]) -> dict[str, Job]:
    settings, data = run.settings, run.load("images")
    data = data[np.sort(np.random.default_rng(run.seed).permutation(len(data))[: settings.photos])]
    few, jobs = data[:: max(1, len(data) // 64)], dict[str, Job]()
    for fast in (False, True):
        backbone = bl.load_backbone(settings.backbone, features="layers", cache=False, fast=fast)
        name = f"{len(data)} images to features" + ", `--fast`" * fast
        jobs[name] = partial(
            lambda device, network: bl.extract_features(network, data, device=device), network=backbone
        )
    backbone = bl.load_backbone(settings.backbone, cache=False)
    inputs = torch.stack([backbone.preprocess(item.decode()) for item in few.items])
    trained = partial(bl.LLCM, backbone, settings.members, train_backbone=True, epochs=1, batch_size=32)
    jobs[f"Train the backbone for an epoch of {len(few)} images"] = lambda device: (
        trained(device=device).fit(inputs, few.labels),
        inputs[:16],
    )
    dropout = bl.MCDropout(backbone, 10, at="blocks", train_p=0.0, epochs=1).fit(inputs, few.labels)
    jobs["16 images through 10 dropout masks in every block"] = lambda device: (
        bl.PosteriorPredictive(dropout, device=device)(inputs[:16]).probs
    )
    return jobs


def last_layer_jobs(run: study.Run[Settings]) -> dict[str, Job]:
    settings, picker = run.settings, torch.Generator().manual_seed(run.seed)
    y = torch.arange(settings.items) % settings.classes
    x = 0.05 * torch.randn(settings.classes, settings.width, generator=picker)[y] + torch.randn(
        len(y), settings.width, generator=picker
    )
    committee = partial(bl.LLCM, members=settings.members, epochs=3, seed=run.seed)
    anchored = partial(bl.AnchoredLLCM, members=settings.members, seed=run.seed)
    fitted = committee().fit(x, y)
    return {
        f"Train {settings.members} heads on {len(x):,} items": lambda device: (committee(device=device).fit(x, y), x),
        f"The anchored committee on {len(x):,} items": lambda device: (anchored(device=device).fit(x, y), x),
        f"{len(x):,} items to a stack": lambda device: bl.PosteriorPredictive(fitted, device=device)(x).probs,
    }


def values_of(result: Any) -> torch.Tensor:
    """Features or probabilities. A fit is judged by its mean prediction, made on the CPU."""
    if isinstance(result, torch.Tensor):
        return result
    method, inputs = result
    return bl.PosteriorPredictive(method, device="cpu")(inputs).mean()


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    results = {}
    for name, job in (image_jobs(run) | last_layer_jobs(run)).items():
        harness.say(name)
        job(run.flags.device)  # Loads the device's kernels.
        both = race({"cpu": partial(job, "cpu"), "device": partial(job, run.flags.device)}, run.settings.seconds_each)
        here, there = (values_of(each.result) for each in both.values())
        results[name] = {side: each.seconds for side, each in both.items()}
        results[name]["difference"] = (here - there).norm() / here.norm()
    return {"jobs": results, "processor": harness.hardware("cpu")}


def tables(record: Result) -> dict[str, str]:
    rows = [
        [
            name,
            *(number(each, ".3g") for each in (job["cpu"], job["device"], job["cpu"] / job["device"])),
            number(job["difference"], ".0e"),
        ]
        for name, job in record["jobs"].items()
    ]
    header = ["Job", "Seconds, CPU", "Seconds, GPU", "Times faster", "Relative difference of the results"]
    return {"Settings": f"{provenance(record)} Beside {record['processor']}.", "Speed": table(header, rows)}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(7.5, 2.4))
    axes = figure.add_subplot(xscale="log", xlabel="The CPU's time ÷ the GPU's")
    plots.dots(axes, {name: job["cpu"] / job["device"] for name, job in record["jobs"].items()})
    axes.axvline(1, color="grey", linewidth=0.8)
    return {"speed": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures)
