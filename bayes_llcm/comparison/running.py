"""`compare`: one feature pass, every method on those features, and the folder of results."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from bayes_llcm._files import write_bytes
from bayes_llcm._runtime import choose_device
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import extract_features, feature_batches
from bayes_llcm.backbones.loading import DEFAULT_BACKBONE, load_backbone
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.comparison.blind_spots import warn_of_blind_spots
from bayes_llcm.comparison.folder import MANIFEST, Comparison, same_items
from bayes_llcm.data.dataset import SPLITS, LabelledImages
from bayes_llcm.data.loading import digits, load_dataset
from bayes_llcm.data.source import Source
from bayes_llcm.errors import InputError, check_seed, noting
from bayes_llcm.export.arviz import export_groups, write_netcdf
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import Method
from bayes_llcm.methods.bnn import LastLayerBNN
from bayes_llcm.methods.llcm import LLCM
from bayes_llcm.methods.mc_dropout import MCDropout
from bayes_llcm.methods.single_head import SingleHead
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.report.analysis import BASELINE, Run, recommended
from bayes_llcm.report.page import TITLES, notes_of

_MARKER = ".bayes-llcm"


@dataclass(frozen=True)
class Settings:
    backbone: str | None
    device: str
    seed: int
    seeds: int
    members: int
    inference: Literal["svi", "nuts"]
    dropout_at: tuple[str, ...]
    dropout_p: float
    fast: bool


def _methods(settings: Settings, backbone: Backbone, seed: int) -> dict[str, Method]:
    """Those without a backbone take the shared features. A new method takes one line here."""
    shared: dict[str, Any] = {"seed": seed, "device": settings.device, "progress": True}
    members = settings.members
    at = settings.dropout_at[0] if len(settings.dropout_at) == 1 else settings.dropout_at
    return {
        "llcm": LLCM(None, members, **shared),
        "llcm-anchored": AnchoredLLCM(None, members, **shared),
        "bnn": LastLayerBNN(None, members, inference=settings.inference, draws=max(250, members // 4 + 1), **shared),
        "mc-dropout": MCDropout(None if at == "last" else backbone, members, p=settings.dropout_p, at=at, **shared),
        BASELINE: SingleHead(None, **shared),
    }


def compare(root: Path | None, out: Path, settings: Settings) -> str:
    """Returns the answer in a few lines. Progress goes to standard error."""
    seeds = list(range(settings.seed, settings.seed + settings.seeds))
    check_seed(seeds[-1])
    device = choose_device(settings.device)
    if root is not None and root.is_file():
        raise InputError(f"{root} is a file. Pass a folder with a folder of images for each class.")
    with noting() as notes:
        data = (digits() if root is None else load_dataset(root)).with_splits(settings.seed)
        earlier = _earlier_comparison(out, root)
        _say(", ".join(f"{len(data.part(split)):,} {split}" for split in SPLITS) + " images")
        classes = sorted(set(data.labels))
        _say(f"{len(classes)} classes: {', '.join(classes[:5])}{', ...' if len(classes) > 5 else ''}")
        _added_methods(earlier, data, read=False)
        backbone = _backbone(settings, root)
        warn_of_blind_spots(data, backbone)
        for note in notes:
            _say(f"Warning: {note}")
        said = set(notes)
        _methods(settings, backbone, settings.seed)  # Bad settings are refused before the feature pass.
        write_bytes(out / _MARKER, b"bayes-llcm compare made this folder, and may replace its results.\n")
        start = time.perf_counter()
        data, features = _readable_features(backbone, data, device)
        if backbone._pretrained is False:
            backbone = _trained(backbone, data, settings)
            features = extract_features(backbone, data.items, device=device, progress=True)
        feature_seconds = time.perf_counter() - start
    for reason, names in data.left_out.items():
        _say(f"Left out: {len(names):,}. {reason}: {', '.join(names[:3])}{', ...' if len(names) > 3 else ''}")
    added = _added_methods(earlier, data, read=True)
    runs: dict[str, list[Run]] = {}
    for seed in seeds:
        for name, method in _methods(settings, backbone, seed).items():
            _say(f"Fitting {TITLES[name]}" + (f", seed {seed}" if len(seeds) > 1 else ""))
            inputs = _inputs_of(method, data, features)
            runs.setdefault(name, []).append(_run(method, inputs, data))
            if name == "bnn" and seed == settings.seed:
                posterior = export_groups(method, inputs("train"), data.part("train").labels, seed)
    _say("Scoring")
    about = {
        "data": "digits" if root is None else root.resolve().name,
        "root": None if root is None else str(root.resolve()),
        "backbone": (Path(backbone.name).name if Path(backbone.name).is_absolute() else backbone.name)
        + (", fast" if backbone._fast else ""),
        "seeds": seeds,
        "feature_seconds": feature_seconds,
        "notes": notes,
    }
    findings = Comparison(out, data, about, runs | added)._write()
    write_netcdf(out / "posterior.nc", posterior)
    for note in notes_of(findings, about):
        if note not in said:
            _say(f"Warning: {note}")
    best = recommended(findings)
    kept, accuracy = (findings[best].decision[name].value for name in ("kept", "kept_accuracy"))
    lines = [f"{'':16}accuracy     NLL    AURC  (test images, after temperature)"]
    for name, found in findings.items():
        values = (found.tempered[metric].value for metric in ("accuracy", "nll", "aurc"))
        lines.append(f"{TITLES.get(name, name):16}" + "".join(f"{value:8.3f}" for value in values))
    labels = f"{kept:.0%} of the test images, {accuracy:.1%} of them rightly" if kept else "no test image"
    lines.append(f"Best on validation: {TITLES.get(best, best)}. Set for 95% accuracy, it labels {labels}.")
    return "\n".join([*lines, f"Report: {out / 'report.html'}"])


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _earlier_comparison(out: Path, root: Path | None) -> Comparison | None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a folder.")
    if root is not None and out.resolve().is_relative_to(root.resolve()):
        raise InputError(f"--out {out} is inside the data, where it would pass for a class. Name a folder outside it.")
    if (out / MANIFEST).is_file():
        try:
            return Comparison.open(out)
        except InputError as error:
            raise InputError(
                f"--out {out} holds results that cannot be read, so name another folder. {error}"
            ) from error
    if out.is_dir() and not (out / _MARKER).exists() and any(out.glob("[!.]*")):
        raise InputError(f"--out {out} holds files that compare did not write. Name a new or empty folder.")
    return None


def _added_methods(earlier: Comparison | None, data: LabelledImages, read: bool) -> dict[str, list[Run]]:
    """A second run keeps the stacks that a researcher added to the first."""
    added = {} if earlier is None else {name: runs for name, runs in earlier._runs.items() if name not in TITLES}
    if earlier is not None and not read:  # What was unreadable then may be so still.
        dropped = {name for names in earlier.data.left_out.values() for name in names}
        data = data._where([name not in dropped for name in data.names])
    if earlier is not None and added and not same_items(earlier.data, data):
        raise InputError(
            f"--out {earlier.folder} holds your method {next(iter(added))!r}, scored on another split. "
            "Name another folder, or use the same data and --seed."
        )
    return added


def _backbone(settings: Settings, root: Path | None) -> Backbone:
    if settings.backbone is None and root is None:
        return Backbone(nn.Identity(), Preprocessing(mean=(0.0,), std=(1.0,)), name="none (the pixels)")
    return load_backbone(
        DEFAULT_BACKBONE if settings.backbone is None else settings.backbone, seed=settings.seed, fast=settings.fast
    )


def _readable_features(
    backbone: Backbone, data: LabelledImages, device: torch.device
) -> tuple[LabelledImages, torch.Tensor]:
    batches = list(feature_batches(backbone, Source(data.items), None, device, True, skip_unreadable=True))
    causes = {data.names[row]: cause for batch in batches for row, cause in batch.unreadable.items()}
    readable = np.array([name for name in data.names if name not in causes], dtype=object)
    for cause in dict.fromkeys(causes.values()):
        data = data._without(np.array([causes.get(name) == cause for name in data.names]), f"Unreadable ({cause})")
    data = data._usable()
    kept = set(data.names)
    return data, torch.cat([batch.features for batch in batches])[[name in kept for name in readable]]


def _trained(backbone: Backbone, data: LabelledImages, settings: Settings) -> Backbone:
    """Once and under one head, so that no method has the advantage of a backbone made for it."""
    _say(f"Training {backbone.name}, which has no pretrained weights")
    train, validation = data.part("train"), data.part("validation")
    trainer = LLCM(
        backbone,
        1,
        train_backbone=True,
        batch_size=32,
        seed=settings.seed,
        device=settings.device,
        progress=True,
    )
    return trainer.fit(train.items, train.labels, validation=(validation.items, validation.labels)).trained_backbone


def _inputs_of(method: Method, data: LabelledImages, features: torch.Tensor) -> Callable[[str], Any]:
    if method.backbone is None:
        return lambda split: features[data.splits == split]
    return lambda split: data.part(split).items


def _run(method: Method, inputs: Callable[[str], Any], data: LabelledImages) -> Run:
    with noting() as notes:
        start = time.perf_counter()
        validation = (inputs("validation"), data.part("validation").labels)
        method.fit(inputs("train"), data.part("train").labels, validation=validation)
        fitted = time.perf_counter()
        predictive = PosteriorPredictive(method, progress=True)
        stacks = predictive(inputs("validation")), predictive(inputs("test"))
        end = time.perf_counter()
    chosen = {name: getattr(method, f"fitted_{name}", None) for name in ("epochs", "prior_scale", "steps")}
    seconds = {"seconds": end - start, "fit_seconds": fitted - start, "predict_seconds": end - fitted}
    details = {"seed": method.seed, **seconds, "notes": notes}
    return Run(*stacks, details | {name: value for name, value in chosen.items() if value is not None})
