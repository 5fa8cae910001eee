"""The steps that `fit_survey` and `compare` share: the backbone, the methods, and the usable items."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bayes_llcm._common.progress import say
from bayes_llcm.backbones.base import Backbone, as_backbone
from bayes_llcm.backbones.layers import NoLayers
from bayes_llcm.backbones.loading import DEFAULT_BACKBONE, Features, load_backbone
from bayes_llcm.datasets.embedding import Embedder
from bayes_llcm.datasets.items import Items, drop_untrainable, independent_groups, without_lone_groups
from bayes_llcm.errors import InputError, check_choice, some, warn
from bayes_llcm.inference.sgd.tuning import tune_backbone
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.source import Source
from bayes_llcm.methods.base import Method
from bayes_llcm.methods.registry import METHODS

BackboneChoice = str | os.PathLike[str] | nn.Module | None


def backbone_for(
    items: Items, choice: BackboneChoice, features: Features | None, seed: int, fast: bool, to_train: bool = False
) -> Backbone:
    """With `features` of None, a named backbone gives "layers" if it can, and "final" if it is one `to_train`."""
    is_named = not isinstance(choice, nn.Module) and (items.has_pictures or choice is not None)
    if features is not None and not is_named:
        raise InputError("--features is for a backbone that is given by name, or the default one. Leave it out.")
    if fast and not is_named and not to_train:
        raise InputError("--fast is for a backbone that is given by name, or the default one. Leave it out.")
    if isinstance(choice, nn.Module) and items.provenance.kind != "features":
        return as_backbone(choice)
    if isinstance(items.photos, np.ndarray) and items.photos.ndim == 2:
        if choice is not None:
            raise InputError(f"{items.source} holds features already. Leave out --backbone, or backbone=.")
        return as_backbone(None)
    if not is_named:
        raise InputError("x is neither images nor rows of features. Pass the backbone= that takes it.")
    assert not isinstance(choice, nn.Module)
    load = partial(load_backbone, DEFAULT_BACKBONE if choice is None else choice, seed=seed, fast=fast)
    if features is not None or to_train:
        return load(features=features or "final")
    try:
        return load(features="layers")
    except NoLayers as error:
        warn(f"{str(error).rpartition(' Use ')[0]} Its final features are used.")
        return load(features="final")


def needs_backbone(method: object) -> bool:
    """Whether it is a name, or a method that was given none."""
    return isinstance(method, str) or (isinstance(method, Method) and method.backbone is None)


def check_backbone_is_needed(
    methods: Iterable[object], backbone: BackboneChoice, features: Features | None, fast: bool
) -> None:
    if (backbone is not None or features or fast) and not any(map(needs_backbone, methods)):
        raise InputError(
            "backbone, features, fast and tune are for methods that have no backbone, and all of these have one."
        )


def given_settings(settings: Mapping[str, Any] | None, **keywords: Any) -> dict[str, Any]:
    """`settings`, with those `keywords` that are not None. It refuses what one of the two would override."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if twice := sorted((settings or {}).keys() & {*given, "backbone", "seed", "device", "progress"}):
        raise InputError(f"Pass {twice[0]}= as a keyword of its own, and leave it out of settings.")
    return given | {name: value for name, value in (settings or {}).items() if value is not None}


def settings_of(name: str) -> set[str]:
    check_choice("The method", name, METHODS)
    return {each.name for each in fields(METHODS[name].load()) if each.init}


def trains_backbone(name: str, settings: Mapping[str, Any]) -> bool:
    """A method that has epochs and no `train_backbone` always does."""
    own = settings_of(name)
    return "epochs" in own and ("train_backbone" not in own or bool(settings.get("train_backbone")))


def method_named(name: str, settings: Mapping[str, Any]) -> Method:
    """With those of the `settings` that it has. One that is None keeps the method's default."""
    own = settings_of(name)
    return METHODS[name].load()(**{key: value for key, value in settings.items() if key in own and value is not None})


def usable_items(listed: Items, embedder: Embedder, needed: tuple[str, ...]) -> Items:
    """With their features. Unreadable images are left out, which may empty a class."""
    items = drop_untrainable(embedder.embed_all(listed).usable(), needed)
    say_left_out(items, embedder.progress, already=listed)
    return replace(items, tuned=trained_by(embedder.backbone, items)) if len(embedder.backbone.trained_on) else items


def trained_by(backbone: Backbone, items: Items) -> np.ndarray:
    """A mask of the training items that the backbone was trained on. It refuses one that has seen held-out items."""
    known = backbone.trained_on
    own = np.concatenate([fingerprints(each.inputs) for each in Source(replace(items, features=None)).batches(256)])
    trains = items.splits == "train"
    # An item that the training split holds too, as rounded measurements often are, is no leak of the backbone's.
    if seen := np.isin(own, np.setdiff1d(known, own[trains])).sum():
        raise InputError(
            f"The backbone was trained on {seen:,} of the validation or test items, which would flatter it. "
            'Pass the untuned one with tune=True, or tune it on data.part("train") alone.'
        )
    return trains & np.isin(own, known)


def tuned_to(items: Items, judges: np.ndarray, embedder: Embedder, **tuning: Any) -> tuple[Items, Embedder]:
    """Tunes the backbone on the training items but for the mask `judges`. Without judges, it holds out a fifth."""
    items = replace(items, features=None)
    train = without_lone_groups(items)[(items.splits == "train") & ~judges]
    validation = items[judges & np.isin(items.labels, train.labels)]
    tuning |= {"validation": validation} if len(validation) else {"groups": independent_groups(train)}
    say(f"Tuning {embedder.backbone.name}", embedder.progress)
    tuned = tune_backbone(embedder.backbone, train, device=embedder.device, progress=embedder.progress, **tuning)
    embedder = replace(embedder, backbone=tuned)
    return usable_items(items, embedder, ()), embedder


def say_classes(items: Items, shown: bool) -> None:
    classes = sorted(set(items.labels))
    say(f"{len(items):,} labelled items in {len(classes)} classes: {some(classes, 5)}", shown)
    say_left_out(items, shown)


def say_left_out(items: Items, shown: bool, already: Items | None = None) -> None:
    for reason, names in items.left_out.items():
        if already is None or already.left_out.get(reason) != names:
            say(f"Left out: {len(names):,}. {reason}: {some(names)}", shown)


def check_outside(out: Path, items: Items) -> None:
    if any(path.is_dir() and out.resolve().is_relative_to(path.resolve()) for path in items.provenance.paths):
        raise InputError(f"--out {out} is inside the data, where it would pass for a class. Name a place outside it.")
