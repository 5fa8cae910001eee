"""What the "layers" features gain, which of their parts matter, and what else was tried. Test items are not used."""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import harness, last_block
from common.held_out import FOLDS, Folds, scores_table
from common.measure import race
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from sklearn.kernel_approximation import Nystroem

import bayes_llcm as bl
from bayes_llcm.backbones.inputs import preprocess_item
from bayes_llcm.data.patches import Photos

LAYERS = "`layers`"
TRIALS = ("final", "variants", "flips", "last-block")
_NEIGHBOURHOOD = 150  # Pixels.
Trial = tuple[str, torch.Tensor, Any]  # Its name, and the held-out logits of some rows.
EVERY_ROW = slice(None)


@dataclass(frozen=True)
class Budget:
    projected_width: int
    landmarks: int
    flipped_items: int
    attention_epochs: int
    tuning_epochs: int
    timed_items: int


BUDGETS = {
    "paper": Budget(1024, 3000, 10_000, 20, 10, 1000),
    "laptop": Budget(1024, 1500, 500, 5, 1, 200),
    "smoke": Budget(8, 20, 10, 1, 1, 10),
}


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", bl.ResultWarning)
    if flags.data is None:
        raise bl.InputError("This study needs --data: class folders, or a table of labelled points.")
    torch.manual_seed(flags.seed)
    data = bl.load_dataset(flags.data, images=flags.images)
    data = data[(data.splits != "test") & np.isin(data.labels, sorted(set(data.labels))[: flags.classes])]
    settings = {"backbone": Path(flags.backbone).name, "classes": len(set(data.labels))}
    if flags.speed:
        harness.Study("features", flags, "speed").finish(settings, {"speed": speed(flags, data)}, tables)
        return
    study = harness.Study("features", flags, flags.name)
    backbone = bl.load_backbone(flags.backbone, features="layers")
    features = bl.extract_features(backbone, data.items, device=flags.device, progress=True)
    folds = Folds.of(data, features, flags.seed)
    baseline = folds.logits(features)
    rows = {LAYERS: folds.scores(baseline, baseline)}
    for name, logits, chosen in trials(flags, backbone, data, features, folds, baseline):
        rows[name] = folds.scores(logits, baseline, chosen)
        harness.say(f"{name}: NLL {rows[name]['gaps']['nll'].value:+.3f}")
    figure = Figure(figsize=(7, 4), layout="constrained")
    gaps = [row["gaps"]["nll"].value for row in rows.values()]
    figure.add_subplot(xlabel="NLL minus that of the layers").barh(list(rows), gaps)
    study.figure("nll", figure)
    settings |= {"features": features.shape[1], "folds": FOLDS, "prior scale": folds.prior_scale}
    study.finish(settings, {"recipes": rows, "sizes": BUDGETS[flags.budget]}, tables)


def trials(
    flags: argparse.Namespace, backbone: Any, data: bl.Items, features: torch.Tensor, folds: Folds, logits: torch.Tensor
) -> Iterator[Trial]:
    budget = BUDGETS[flags.budget]
    final = bl.load_backbone(flags.backbone)
    if "final" in flags.trials:
        vectors = bl.extract_features(final, data.items, device=flags.device, progress=True)
        yield "`final`", folds.logits(vectors), EVERY_ROW
    final_width = bl.extract_features(final, [data.items[0]]).shape[1]
    yield "Only the final vector of `layers`", folds.logits(features[:, :final_width]), EVERY_ROW
    if "variants" in flags.trials:
        for name, variant in variants(features, final_width, len(backbone.layers.pooled), budget, flags.seed):
            yield name, folds.logits(variant), EVERY_ROW
        if data.patch_sizes:
            yield f"With the points within {_NEIGHBOURHOOD} px", with_neighbours(logits, data, folds), EVERY_ROW

    # The rest cost too much to repeat for every fold.
    train, held = folds.splits[0]
    head = folds.head(features, train)
    if "flips" in flags.trials:
        rows = np.sort(np.random.default_rng(flags.seed).permutation(held)[: budget.flipped_items])
        photos = Photos()
        mirrored = torch.stack([preprocess_item(backbone, data.items[row], photos) for row in rows]).flip(-1)
        both = (features[rows] + bl.extract_features(backbone, mirrored, device=flags.device, progress=True)) / 2
        yield "Averaged with the mirror image", head(both), rows
    if "last-block" in flags.trials:
        inputs, outputs = last_block.saved_tokens(backbone, data, flags.out)
        attended = last_block.attended(outputs, folds.targets, train, budget.attention_epochs)
        joined = torch.cat([scaled(features), scaled(attended) / 2], dim=1)
        yield "With learnt attention over the last block", folds.head(joined, train)(joined[held]), held
        split, epochs = (train, held), budget.tuning_epochs
        tuned = last_block.tuned_logits(backbone, inputs, features, head, folds.targets, split, epochs)
        yield f"The last block tuned, {epochs} epoch" + "s" * (epochs > 1), tuned, held


def variants(
    features: torch.Tensor, final_width: int, blocks: int, budget: Budget, seed: int
) -> Iterator[tuple[str, torch.Tensor]]:
    """Features made from these, without labels. The blocks must be equally wide, as a ViT's are."""
    means = features[:, final_width:].unflatten(1, (blocks, 2, -1))[:, :, 0].flatten(1)
    yield "Without the deviations", torch.cat([features[:, :final_width], means], dim=1)
    projection = torch.linalg.qr(torch.randn(features.shape[1], budget.projected_width)).Q
    yield f"Projected at random to {budget.projected_width:,} features", features @ projection
    kernel = Nystroem(gamma=0.5, n_components=budget.landmarks, random_state=seed)
    mapped = torch.tensor(kernel.fit_transform(scaled(features).numpy())).float()
    yield f"An RBF kernel on {budget.landmarks:,} landmarks", mapped


def scaled(features: torch.Tensor) -> torch.Tensor:
    centred = features - features.mean(0)
    return centred / centred.norm(dim=1).mean()


def with_neighbours(logits: torch.Tensor, data: bl.Items, folds: Folds) -> torch.Tensor:
    """Leans on the mean prediction for the points nearby, as far as is best in hindsight."""
    nearby = torch.empty_like(logits)
    for photo in np.unique(data.photo_of):
        rows = np.flatnonzero(data.photo_of == photo)
        places = torch.tensor(data.places[rows, :2])
        near = (torch.cdist(places, places) <= _NEIGHBOURHOOD).float()
        nearby[rows] = (near @ logits[rows].softmax(1) / near.sum(1, keepdim=True)).log()
    return min((logits + weight * nearby for weight in (0.25, 0.5, 1)), key=folds.nll)


def speed(flags: argparse.Namespace, data: bl.Items) -> dict[str, float]:
    """Items a second, from their files to their features, without the cache."""
    items, works = data.items[: BUDGETS[flags.budget].timed_items], {}
    for features in ("final", "layers"):
        backbone = bl.load_backbone(flags.backbone, features=features, cache=False)
        bl.extract_features(backbone, items[:8], device=flags.device)  # Warms up.
        works[features] = partial(bl.extract_features, backbone, items, device=flags.device)
    return {name: len(items) / measured.seconds for name, measured in race(works, seconds=0).items()}


def tables(record: harness.Result) -> dict[str, str]:
    if rates := record.get("speed"):
        rows = [
            [f"`{name}`", number(rate, ".1f"), number(rate / rates["final"], ".1f")] for name, rate in rates.items()
        ]
        return {"Speed": table(["Features", "Items a second", "Times `final`"], rows) + "\n\n" + provenance(record)}
    return {"Recipes": scores_table("Features", record["recipes"], LAYERS) + "\n\n" + provenance(record)}


if __name__ == "__main__":
    parser = harness.parser(__doc__, "Class folders, or a table of labelled points.")
    parser.add_argument("--images", type=Path, help="The folder of the table's images. Default: its own.")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--name", default="", help="Part of the result's file name.")
    parser.add_argument("--classes", type=int, help="Keep only this many, in alphabetical order.")
    parser.add_argument("--trials", nargs="*", choices=TRIALS, default=TRIALS, help="All but final need a ViT.")
    parser.add_argument("--speed", action="store_true", help="Only time both kinds of features.")
    harness.run(main, parser)
