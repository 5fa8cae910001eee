"""What the "layers" features gain, which of their parts matter, and what else was tried. Test items are not used."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, get_args

import numpy as np
import torch
from common import harness, last_block, plots, study
from common.features import DINO, Backbone, PriorScale
from common.held_out import Folds, gaps_figure, scores_table
from common.measure import race
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from sklearn.kernel_approximation import Nystroem

import bayes_llcm as bl
from bayes_llcm.backbones.inputs import preprocess_item
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.inputs.patches import OpenFiles

LAYERS = "`layers`"
Kind = Literal["final", "variants", "flips", "last-block"]
_NEIGHBOURHOOD = 150  # Pixels.
Trial = tuple[str, torch.Tensor, Any]  # Its name, and the held-out logits of some rows.
EVERY_ROW = slice(None)


@dataclass(frozen=True)
class Settings:
    trials: Annotated[tuple[Kind, ...], "Variants and last-block need a ViT."] = get_args(Kind)
    speed: Annotated[bool, "Only time both kinds of features."] = False
    classes: Annotated[int | None, "Keep only this many, in alphabetical order."] = None
    prior_scale: PriorScale = None
    backbone: Backbone = DINO
    projected_width: Annotated[int, "Features after the random projection."] = 1024
    landmarks: Annotated[int, "Of the kernel."] = 1500
    flipped_items: Annotated[int, "Items that are also seen in a mirror."] = 500
    attention_epochs: Annotated[int, "Of the learnt attention."] = 5
    tuning_epochs: Annotated[int, "Of tuning the last block."] = 1
    timed_items: Annotated[int, "For --speed."] = 200


BUDGETS = {
    "paper": Settings(landmarks=3000, flipped_items=10_000, attention_epochs=20, tuning_epochs=10, timed_items=1000),
    "laptop": Settings(),
    "smoke": Settings(("flips",), False, None, 4.0, "two-block-cnn", 8, 20, 10, 1, 1, 10),
}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    torch.manual_seed(run.seed)
    settings, data = run.settings, run.load("images", smoke_digits=100)
    data = data[(data.splits != "test") & np.isin(data.labels, sorted(set(data.labels))[: settings.classes])]
    if settings.speed:
        return {"speed": speed(run, data)}
    backbone = bl.load_backbone(settings.backbone, features="layers", seed=run.seed)
    final = bl.load_backbone(settings.backbone, seed=run.seed)
    check_trials(
        settings, backbone, *(bl.extract_features(each, [data.items[0]]).shape[1] for each in (backbone, final))
    )
    features = bl.extract_features(backbone, data.items, device=run.flags.device, progress=True)
    folds = Folds.of(data, features, run.seed, settings.prior_scale)
    baseline = folds.logits(features)
    rows = {LAYERS: folds.scores(baseline, baseline)}
    for name, logits, chosen in trials(run, backbone, final, data, features, folds, baseline):
        rows[name] = folds.scores(logits, baseline, chosen)
        harness.say(f"{name}: NLL {rows[name]['gaps']['nll'].value:+.3f}")
    return {"recipes": rows, "prior_scale": folds.prior_scale, "width": features.shape[1]}


def check_trials(settings: Settings, backbone: Any, width: int, final_width: int) -> None:
    blocks = len(layers.pooled) if (layers := layers_of(backbone)) else 0
    if "variants" in settings.trials and (not blocks or width != final_width * (1 + 2 * blocks)):
        raise bl.InputError(f"The variants need a ViT, which {settings.backbone} is not. Leave them out of --trials.")
    if "last-block" in settings.trials and not (blocks and hasattr(backbone.module, "layernorm")):
        raise bl.InputError(f"{settings.backbone} is not a Hugging Face ViT. Leave last-block out of --trials.")


def trials(
    run: study.Run[Settings],
    backbone: Any,
    final: Any,
    data: bl.Items,
    features: torch.Tensor,
    folds: Folds,
    logits: torch.Tensor,
) -> Iterator[Trial]:
    settings, flags = run.settings, run.flags
    if "final" in settings.trials:
        vectors = bl.extract_features(final, data.items, device=flags.device, progress=True)
        yield "`final`", folds.logits(vectors), EVERY_ROW
    final_width = bl.extract_features(final, [data.items[0]]).shape[1]
    yield "Only the final vector of `layers`", folds.logits(features[:, :final_width]), EVERY_ROW
    if "variants" in settings.trials:
        for name, variant in variants(features, final_width, len(backbone.layers.pooled), settings, run.seed):
            yield name, folds.logits(variant), EVERY_ROW
        if data.patch_sizes:
            yield f"With the points within {_NEIGHBOURHOOD} px", with_neighbours(logits, data, folds), EVERY_ROW

    # The rest cost too much to repeat for every fold.
    train, held = folds.splits[0]
    head = folds.head(features, train)
    if "flips" in settings.trials:
        rows = np.sort(np.random.default_rng(run.seed).permutation(held)[: settings.flipped_items])
        photos = OpenFiles()
        mirrored = torch.stack([preprocess_item(backbone, data.items[row], photos) for row in rows]).flip(-1)
        both = (features[rows] + bl.extract_features(backbone, mirrored, device=flags.device, progress=True)) / 2
        yield "Averaged with the mirror image", head(both), rows
    if "last-block" in settings.trials:
        inputs, outputs = last_block.saved_tokens(backbone, data, flags.out)
        attended = last_block.attended(outputs, folds.targets, train, settings.attention_epochs)
        joined = torch.cat([scaled(features), scaled(attended) / 2], dim=1)
        yield "With learnt attention over the last block", folds.head(joined, train)(joined[held]), held
        split, epochs = (train, held), settings.tuning_epochs
        tuned = last_block.tuned_logits(backbone, inputs, features, head, folds.targets, split, epochs)
        yield f"The last block tuned, {epochs} epoch" + "s" * (epochs > 1), tuned, held


def variants(
    features: torch.Tensor, final_width: int, blocks: int, settings: Settings, seed: int
) -> Iterator[tuple[str, torch.Tensor]]:
    """Features made from these, without labels. The blocks must be equally wide, as a ViT's are."""
    means = features[:, final_width:].unflatten(1, (blocks, 2, -1))[:, :, 0].flatten(1)
    yield "Without the deviations", torch.cat([features[:, :final_width], means], dim=1)
    projection = torch.linalg.qr(torch.randn(features.shape[1], settings.projected_width)).Q
    yield f"Projected at random to {settings.projected_width:,} features", features @ projection
    kernel = Nystroem(gamma=0.5, n_components=settings.landmarks, random_state=seed)
    mapped = torch.tensor(kernel.fit_transform(scaled(features).numpy())).float()
    yield f"An RBF kernel on {settings.landmarks:,} landmarks", mapped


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


def speed(run: study.Run[Settings], data: bl.Items) -> dict[str, float]:
    """Items a second, from their files to their features, without the cache."""
    items, works = data.items[: run.settings.timed_items], {}
    for features in ("final", "layers"):
        backbone = bl.load_backbone(run.settings.backbone, features=features, cache=False)
        bl.extract_features(backbone, items[:8], device=run.flags.device)  # Warms up.
        works[features] = partial(bl.extract_features, backbone, items, device=run.flags.device)
    return {name: len(items) / measured.seconds for name, measured in race(works, seconds=0).items()}


def tables(record: Result) -> dict[str, str]:
    if rates := record.get("speed"):
        rows = [
            [f"`{name}`", number(rate, ".1f"), number(rate / rates["final"], ".1f")] for name, rate in rates.items()
        ]
        return {"Speed": table(["Features", "Items a second", "Times `final`"], rows) + "\n\n" + provenance(record)}
    return {"Recipes": scores_table("Features", record["recipes"], record)}


def figures(record: Result) -> dict[str, Figure]:
    if "recipes" in record:
        return {"gaps": gaps_figure(record["recipes"])}
    figure = Figure(figsize=(5, 1.5))
    plots.dots(figure.add_subplot(xlabel="Items a second"), record["speed"])
    return {"rates": figure}


if __name__ == "__main__":
    data = "Class folders, or a table of labelled points. (default: scikit-learn's digits)"
    study.main(measure, BUDGETS, tables, figures, data=data, variant=lambda settings: "speed" * settings.speed)
