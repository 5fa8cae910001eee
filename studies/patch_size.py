"""Which patch sizes suit a table of points: accuracy cross-validated by photo, for each size and each pair."""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import torch
from common import harness
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure
from sklearn.model_selection import GroupKFold

import bayes_llcm as bl

SIZES = {"paper": (56, 112, 224, 336, 448, 672), "laptop": (112, 224, 448), "smoke": (4, 8)}


def held_out(features: torch.Tensor, labels: np.ndarray, groups: np.ndarray, seed: int) -> bl.MemberStack:
    """Each item's prediction by one head that has not seen its photo. The head's prior is chosen inside each fold."""
    classes = sorted(set(labels))
    probs = torch.empty(len(labels), len(classes))
    for train, test in GroupKFold(5, shuffle=True, random_state=seed).split(features, groups=groups):
        head = bl.SingleHead(seed=seed).fit(features[train], labels[train], classes=classes, groups=groups[train])
        probs[test] = bl.PosteriorPredictive(head)(features[test]).mean()
    return bl.MemberStack.from_probs(probs, classes)


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", bl.ResultWarning)
    if flags.data is None:
        raise bl.InputError("This study needs --data: a table of labelled points.")
    study, backbone, features = (
        harness.Study("patch_size", flags),
        bl.load_backbone(flags.backbone, fast=flags.fast),
        {},
    )
    for size in SIZES[flags.budget]:
        data = bl.load_dataset(flags.data, images=flags.images, patch_size=size)
        if not data.patch_sizes or data.groups is None or len(set(data.groups)) < 5:
            raise bl.InputError(f"{flags.data} must have points in at least five photos or groups.")
        features[size] = bl.extract_features(backbone, data.items, device=flags.device, progress=True)
    assert data.groups is not None
    stacks = {
        " + ".join(map(str, sizes)): held_out(
            torch.cat([features[size] for size in sizes], 1), data.labels, data.groups, flags.seed
        )
        for count in (1, 2)
        for sizes in itertools.combinations(features, count)
    }
    best = max(stacks.values(), key=lambda stack: bl.evaluate(stack, data.labels)["accuracy"])
    rows = {}
    for name, stack in stacks.items():
        gap = bl.bootstrap(stack, data.labels, minus=best, groups=data.groups, metrics=["accuracy"])["accuracy"]
        rows[name] = bl.bootstrap(stack, data.labels, groups=data.groups, metrics=["accuracy", "nll"]) | {"gap": gap}
    figure = Figure(figsize=(6, 3), layout="constrained")
    figure.add_subplot(xlabel="Patch sizes", ylabel="Accuracy").plot(
        list(rows), [row["accuracy"].value for row in rows.values()], "o"
    )
    study.figure("accuracy", figure)
    study.finish(
        {"backbone": Path(flags.backbone).name, "fast": flags.fast, "points": len(data)}, {"sizes": rows}, tables
    )


def tables(record: harness.Result) -> dict[str, str]:
    rows = [
        [name, interval(row["accuracy"], ".3f"), interval(row["gap"]), number(row["nll"]["value"])]
        for name, row in record["sizes"].items()
    ]
    return {
        "Settings": provenance(record),
        "Sizes": table(["Patch, pixels", "Accuracy", "Minus the best", "NLL"], rows),
    }


if __name__ == "__main__":
    parser = harness.parser(__doc__, "A table of labelled points.")
    parser.add_argument("--images", type=Path, help="The folder of the table's images. Default: its own.")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--fast", action="store_true", help="Half precision, where the hardware has it.")
    harness.run(main, parser)
