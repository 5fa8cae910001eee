"""`compare`: one feature pass, every method on those features, and the folder of results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from bayes_llcm._distributed import is_main_process
from bayes_llcm._files import claim_folder
from bayes_llcm._runtime import choose_device
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import extract_features
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.comparison.folder import MANIFEST, Comparison, same_items
from bayes_llcm.comparison.items import files_of
from bayes_llcm.data.dataset import SPLITS, LabelledImages
from bayes_llcm.data.loading import digits, kind_of, read
from bayes_llcm.data.survey import Reading
from bayes_llcm.errors import InputError, check_seed, noting
from bayes_llcm.export.arviz import export_groups, write_netcdf
from bayes_llcm.jobs.blind_spots import warn_of_blind_spots
from bayes_llcm.jobs.loading import backbone_for, check_outside, readable_features, say, say_left_out, some, usable
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import Method
from bayes_llcm.methods.bnn import LastLayerBNN
from bayes_llcm.methods.llcm import LLCM
from bayes_llcm.methods.mc_dropout import MCDropout
from bayes_llcm.methods.single_head import SingleHead
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.report.analysis import BASELINE, Run, recommended
from bayes_llcm.report.page import TITLES, notes_of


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
    sample: int | None
    max_failures: int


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


def compare(paths: Sequence[Path], reading: Reading, out: Path, settings: Settings) -> str:
    """Returns the answer in a few lines. Progress goes to standard error."""
    seeds = list(range(settings.seed, settings.seed + settings.seeds))
    check_seed(seeds[-1])
    device = choose_device(settings.device)
    with noting(say) as notes:
        listed = (
            (read(paths, reading) if paths else digits())
            ._sample(settings.sample, settings.seed)
            .with_splits(settings.seed)
        )
        check_outside(out, paths)
        earlier = _earlier_comparison(out)
        say(", ".join(f"{len(listed.part(split)):,} {split}" for split in SPLITS) + " images")
        say(f"{len(set(listed.labels))} classes: {some(sorted(set(listed.labels)), 5)}")
        say_left_out(listed)
        _added_methods(earlier, listed, settled=False)
        pixels = Backbone(nn.Identity(), Preprocessing(mean=(0.0,), std=(1.0,)), name="none (the pixels)")
        backbone = (
            backbone_for(listed, settings.backbone, settings.seed, settings.fast)
            if paths or settings.backbone
            else pixels
        )
        _methods(settings, backbone, settings.seed)  # Bad settings are refused before the feature pass.
        if is_main_process():
            if earlier is None:
                claim_folder(out, "comparison")
            warn_of_blind_spots(listed, backbone)
        start = time.perf_counter()
        data, features = usable(*readable_features(backbone, listed, device, settings.max_failures), SPLITS[1:])
        if not is_main_process():
            return ""
        if backbone.origin.pretrained is False:
            backbone = _trained(backbone, data, settings)
            features = extract_features(backbone, data.items, device=device, progress=True)
        feature_seconds = time.perf_counter() - start
    say_left_out(data, said=listed)
    added = _added_methods(earlier, data, settled=True)
    runs: dict[str, list[Run]] = {}
    for seed in seeds:
        for name, method in _methods(settings, backbone, seed).items():
            say(f"Fitting {TITLES[name]}" + (f", seed {seed}" if len(seeds) > 1 else ""))
            inputs = _inputs_of(method, data, features)
            runs.setdefault(name, []).append(_run(method, inputs, data))
            if name == "bnn" and seed == settings.seed:
                posterior = export_groups(method, inputs("train"), data.part("train").labels, seed)
    say("Scoring")
    about = {
        "data": ", ".join(path.resolve().name for path in paths) or "digits",
        "root": str((reading.images_of(paths) if kind_of(paths) == "tables" else paths[0]).resolve())
        if paths
        else None,
        "backbone": (Path(backbone.name).name if Path(backbone.name).is_absolute() else backbone.name)
        + (", fast" if backbone.origin.fast else ""),
        "files": files_of(data, reading.images_of(paths)) if paths and kind_of(paths) == "tables" else None,
        "seeds": seeds,
        "feature_seconds": feature_seconds,
        "notes": notes,
    }
    findings = Comparison(out, data, about, runs | added)._write()
    write_netcdf(out / "posterior.nc", posterior)
    for note in notes_of(findings, about):
        if note not in notes:
            say(f"Warning: {note}")
    best = recommended(findings)
    kept, accuracy = (findings[best].decision[name].value for name in ("kept", "kept_accuracy"))
    lines = [f"{'':16}accuracy     NLL    AURC  (test images, after temperature)"]
    for name, found in findings.items():
        values = (found.tempered[metric].value for metric in ("accuracy", "nll", "aurc"))
        lines.append(f"{TITLES.get(name, name):16}" + "".join(f"{value:8.3f}" for value in values))
    labels = f"{kept:.0%} of the test images, {accuracy:.1%} of them rightly" if kept else "no test image"
    lines.append(f"Best on validation: {TITLES.get(best, best)}. Set for 95% accuracy, it labels {labels}.")
    return "\n".join([*lines, f"Report: {out / 'report.html'}"])


def _earlier_comparison(out: Path) -> Comparison | None:
    if (out / MANIFEST).is_file():
        try:
            return Comparison.open(out)
        except InputError as error:
            raise InputError(
                f"--out {out} holds results that cannot be read, so name another folder. {error}"
            ) from error
    return None


def _added_methods(earlier: Comparison | None, data: LabelledImages, settled: bool) -> dict[str, list[Run]]:
    """A second run keeps the stacks that a researcher added to the first."""
    added = {} if earlier is None else {name: runs for name, runs in earlier._runs.items() if name not in TITLES}
    if earlier is not None and not settled:  # What was unreadable then may be so still.
        dropped = {name for names in earlier.data.left_out.values() for name in names}
        data = data._where([name not in dropped for name in data.names])
    if earlier is not None and added and not same_items(earlier.data, data):
        raise InputError(
            f"--out {earlier.folder} holds your method {next(iter(added))!r}, scored on another split. "
            "Name another folder, or use the same data and --seed."
        )
    return added


def _trained(backbone: Backbone, data: LabelledImages, settings: Settings) -> Backbone:
    """Once and under one head, so that no method has the advantage of a backbone made for it."""
    say(f"Training {backbone.name}, which has no pretrained weights")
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
