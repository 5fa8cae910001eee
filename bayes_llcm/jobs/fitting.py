"""`fit`: the recommended method on every label, with a temperature and an accuracy from held-out photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bayes_llcm._files import cache_folder
from bayes_llcm._runtime import choose_device
from bayes_llcm._world import leads, rank_and_size
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.data.dataset import LabelledImages, numbers
from bayes_llcm.data.loading import read
from bayes_llcm.data.patches import Patches
from bayes_llcm.data.splits import held_out_folds
from bayes_llcm.data.survey import Reading
from bayes_llcm.errors import InputError, noting, warn
from bayes_llcm.jobs.blind_spots import warn_of_blind_spots
from bayes_llcm.jobs.loading import backbone_for, check_outside, readable_features, say, say_left_out, some, usable
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import Method
from bayes_llcm.methods.llcm import LLCM
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.scoring.intervals import bootstrap
from bayes_llcm.scoring.ksigma import k_sigma
from bayes_llcm.scoring.temperature import fit_temperature
from bayes_llcm.stack import MemberStack, concatenate
from bayes_llcm.storage.folder import check_writable

_ENOUGH_HELD_OUT = 10_000
_KS = (1, 2, 3)


@dataclass(frozen=True)
class Settings:
    backbone: str | None
    fast: bool
    device: str
    seed: int
    members: int
    sample: int | None
    max_failures: int
    train_backbone: bool
    epochs: int | None


@dataclass(frozen=True)
class _HeldOut:
    stack: MemberStack
    data: LabelledImages


def fit(paths: Sequence[Path], reading: Reading, out: Path, settings: Settings) -> str:
    """Returns a summary. Progress goes to standard error."""
    if settings.epochs is not None and not settings.train_backbone:
        raise InputError("--epochs is for --train-backbone. The committee on a frozen backbone stops by itself.")
    check_outside(out, paths)
    device, needed = choose_device(settings.device), ("validation",) * settings.train_backbone
    with noting(say) as notes:
        listed = read(paths, reading)._sample(settings.sample, settings.seed)
        if not settings.train_backbone:  # Cross-validation uses the validation items as it does the rest.
            listed = replace(listed, splits=np.where(listed.splits == "test", "test", "train").astype(object))
        listed = listed._split(needed, settings.seed)._usable(needed)
        classes = sorted(set(listed.labels))
        say(f"{len(listed):,} labelled items in {len(classes)} classes: {some(classes, 5)}")
        say_left_out(listed)
        backbone = backbone_for(listed, settings.backbone, settings.seed, settings.fast)
        if backbone._pretrained is False and not settings.train_backbone:
            raise InputError(f"{backbone.name} has no pretrained weights. Add --train-backbone.")
        if leads():
            check_writable(out)
            listed = _copies_grouped(listed, warn_of_blind_spots(listed, backbone))
        data, features = usable(*readable_features(backbone, listed, device, settings.max_failures), needed)
        say_left_out(data, said=listed)
        if settings.train_backbone:
            method, held_out, test = _with_backbone(backbone, data, settings)
        elif leads():
            method, held_out, test = _on_features(backbone, data, features, settings)
        if not leads():
            return ""
        if held_out is None:
            warn("No photo can be held out, so the model is neither calibrated nor scored. Label more photos.")
        temperature = 1.0 if held_out is None else fit_temperature(held_out.stack, held_out.data.labels)
    rare = data._where(data.splits != "test")._rare_classes()
    first = "validation" if settings.train_backbone else "cross-validation"
    scores = {name: _scores(each, rare) for name, each in ((first, held_out), ("test", test)) if each is not None}
    about: dict[str, Any] = {"patch_sizes": data.patch_sizes, "rare_classes": rare, "scores": scores, "warnings": notes}
    about |= {
        "regions_only": isinstance(data.items, Patches)
        and not data.patch_sizes
        and bool(data.items.places[:, 2:].any())
    }
    about |= {"items": len(data), "left_out": dict(data.left_out)}
    PosteriorPredictive(method, temperature=temperature, _about=about).save(out)
    return "\n".join(
        [*(line for name, each in scores.items() for line in _described(name, each)), f"Saved the model in {out}"]
    )


def _copies_grouped(data: LabelledImages, copies: list[list[int]]) -> LabelledImages:
    """So that cross-validation never scores an image by its copy."""
    if not copies:
        return data
    groups = (data.names if data.groups is None else data.groups).copy()
    for rows in copies:
        groups[rows if data.groups is None else np.isin(groups, groups[rows])] = groups[rows[0]]
    return replace(data, groups=groups)


def _on_features(
    backbone: Backbone, data: LabelledImages, features: torch.Tensor, settings: Settings
) -> tuple[Method, _HeldOut | None, _HeldOut | None]:
    trains = data.splits == "train"
    train, x, classes = data._where(trains), features if trains.all() else features[trains], sorted(set(data.labels))

    def fitted(rows: Any) -> AnchoredLLCM:
        part = train._where(rows)
        groups = part.groups if part.groups is None or len(set(part.groups)) > 1 else part._photos
        committee = AnchoredLLCM(None, settings.members, seed=settings.seed, progress=True)
        return committee.fit(x[rows], part.labels, classes=classes, groups=groups)

    folds = train._folds(settings.seed, 2)
    folds = held_out_folds(numbers(train.labels), None, 5, settings.seed) if folds is None else folds
    stacks, scored = [], np.empty(0, dtype=np.int64)
    for number, held in enumerate(folds, 1):
        rows = np.flatnonzero(held if train._doubted is None else held & ~train._doubted)
        if len(rows) and len(scored) < _ENOUGH_HELD_OUT:
            say(f"Cross-validating: fold {number} of {len(folds)}")
            stacks.append(PosteriorPredictive(fitted(~held))(x[rows]))
            scored = np.concatenate([scored, rows])
    say("Fitting to every label")
    method = fitted(slice(None))
    test = None if trains.all() else _HeldOut(PosteriorPredictive(method)(features[~trains]), data._where(~trains))
    # The heads were fitted to this backbone's features, which were computed once for all the folds.
    method.backbone, method._fit = (
        backbone,
        replace(method._fitted, members=replace(method._fitted.members, backbone=backbone)),
    )
    return method, _HeldOut(concatenate(stacks), train._where(scored)) if stacks else None, test


def _with_backbone(
    backbone: Backbone, data: LabelledImages, settings: Settings
) -> tuple[Method, _HeldOut | None, _HeldOut | None]:
    train, validation, test = (data.part(split) for split in ("train", "validation", "test"))
    method = LLCM(
        backbone,
        settings.members,
        train_backbone=True,
        epochs=settings.epochs,
        batch_size=max(32, 2 * rank_and_size()[1]),
        half_precision=settings.fast,
        checkpoint=cache_folder() / "checkpoints",
        distributed=True,
        seed=settings.seed,
        device=settings.device,
        progress=leads(),
    ).fit(train.items, train.labels, validation=(validation.items, validation.labels))
    predictive = PosteriorPredictive(method, progress=True)
    held_out, tested = (
        _HeldOut(predictive(part.items), part) if len(part) and leads() else None for part in (validation, test)
    )
    return method, held_out, tested


def _scores(held_out: _HeldOut, rare: list[Any]) -> dict[str, Any]:
    stack, data = held_out.stack, held_out.data
    groups = next((each for each in (data.groups, data._photos) if each is not None and len(set(each)) > 1), None)
    decision = k_sigma(stack)
    right, at_k = decision.label == data.labels, {}
    for k in _KS:
        accepted = (decision.critical_k > k) & ~np.isin(decision.label, np.array(rare, dtype=object))
        at_k[k] = {
            "accepted": float(accepted.mean()),
            "accuracy": float(right[accepted].mean()) if accepted.any() else None,
        }
    accuracy = bootstrap(stack, data.labels, groups=groups, metrics=["accuracy"])["accuracy"]
    return {"items": len(stack), "accuracy": vars(accuracy), "at_k": at_k}


def _described(name: str, scores: dict[str, Any]) -> list[str]:
    accuracy = "{value:.1%} ({low:.1%} to {high:.1%})".format(**scores["accuracy"])
    return [f"Accuracy on {scores['items']:,} items, by {name}: {accuracy}"] + [
        f"  --k {k} accepts {each['accepted']:.0%}"
        + (f", of which {each['accuracy']:.1%} are right" if each["accepted"] else "")
        for k, each in scores["at_k"].items()
    ]
