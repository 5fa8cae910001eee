"""`fit`: the recommended method, with a temperature, an accuracy and a threshold from held-out photos."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from bayes_llcm._distributed import is_main_process, rank_and_size
from bayes_llcm._files import cache_folder
from bayes_llcm._runtime import choose_device
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.data.dataset import LabelledImages
from bayes_llcm.data.keys import WHOLE, feature_digests, item_keys, photo_digests
from bayes_llcm.data.loading import read
from bayes_llcm.data.patches import Patches
from bayes_llcm.data.survey import Reading
from bayes_llcm.errors import InputError, noting
from bayes_llcm.jobs import budgeting
from bayes_llcm.jobs.blind_spots import warn_of_blind_spots
from bayes_llcm.jobs.budgeting import Budget, HeldOut
from bayes_llcm.jobs.learning import Learned, learn
from bayes_llcm.jobs.loading import backbone_for, check_outside, readable_features, say, say_left_out, some, usable
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.llcm import LLCM
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.storage.folder import check_writable
from bayes_llcm.storage.labels import LabelSet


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
    max_error: float | None
    estimate: bool

    def budget(self) -> Budget | None:
        if self.max_error is None:
            if self.estimate:
                raise InputError("--estimate is for --max-error. Add that, as in --max-error 0.05.")
            return None
        if not 0 < self.max_error < 1:
            raise InputError(f"--max-error must be between 0 and 1, such as 0.05 for 5%, not {self.max_error:g}.")
        return Budget(self.max_error, not self.estimate)


def fit(paths: Sequence[Path], reading: Reading, out: Path, settings: Settings) -> str:
    """Returns a summary. Progress goes to standard error."""
    if settings.epochs is not None and not settings.train_backbone:
        raise InputError("--epochs is for --train-backbone. The committee on a frozen backbone stops by itself.")
    check_outside(out, paths)
    budget, device, needed = (
        settings.budget(),
        choose_device(settings.device),
        ("validation",) * settings.train_backbone,
    )
    with noting(say) as notes:
        listed = read(paths, reading)._sample(settings.sample, settings.seed)
        validation = set(listed.names[listed.splits == "validation"])
        if not settings.train_backbone:  # Cross-validation uses the validation items as it does the rest.
            listed = replace(listed, splits=np.where(listed.splits == "test", "test", "train").astype(object))
        listed = listed._split(needed, settings.seed)._usable(needed)
        classes = sorted(set(listed.labels))
        say(f"{len(listed):,} labelled items in {len(classes)} classes: {some(classes, 5)}")
        say_left_out(listed)
        backbone = backbone_for(listed, settings.backbone, settings.seed, settings.fast)
        if backbone.origin.pretrained is False and not settings.train_backbone:
            raise InputError(f"{backbone.name} has no pretrained weights. Add --train-backbone.")
        copies = []
        if is_main_process():
            check_writable(out)
            copies = [listed.names[rows] for rows in warn_of_blind_spots(listed, backbone)]
        data, features = usable(*readable_features(backbone, listed, device, settings.max_failures), needed)
        say_left_out(data, said=listed)
        if budget is not None:  # Before anything that only the first process knows, so that all agree.
            given = np.array([name in validation for name in data.names])
            data = budgeting.with_calibration(data, given, budget, settings.seed)
        row_of = {name: row for row, name in enumerate(data.names)} if copies else {}
        rows = [found for names in copies if (found := [row_of[name] for name in names if name in row_of])]
        data = budgeting.without_leaks(_copies_grouped(data, rows), rows)
        if settings.train_backbone:
            learned = _with_backbone(backbone, data, settings)
        elif is_main_process():
            committee = AnchoredLLCM(None, settings.members, seed=settings.seed, progress=True)
            learned = learn(backbone, _label_set(data, features), committee, budget, say)
        if not is_main_process() or learned is None:
            return ""
    has_regions = isinstance(data.items, Patches) and bool(data.items.places[:, 2:].any())
    about: dict[str, Any] = {"patch_sizes": data.patch_sizes, "regions_only": has_regions and not data.patch_sizes}
    about |= {"scores": learned.scores(), "warnings": notes, "items": len(data), "left_out": dict(data.left_out)}
    learned.save(out, about | {"budget": budget and asdict(budget)})
    lines = [line for name, each in about["scores"].items() for line in _described(name, each, budget is None)]
    if budget is not None and learned.threshold is not None:
        lines += budgeting.described(learned.threshold, budget, data, learned.test)
    return "\n".join([*lines, f"Saved the model in {out}"])


def _copies_grouped(data: LabelledImages, copies: list[list[int]]) -> LabelledImages:
    """So that cross-validation never scores an image by its copy."""
    if not copies:
        return data
    groups = (data.names if data.groups is None else data.groups).copy()
    for rows in copies:
        groups[rows if data.groups is None else np.isin(groups, groups[rows])] = groups[rows[0]]
    return replace(data, groups=groups)


def _label_set(data: LabelledImages, features: torch.Tensor) -> LabelSet:
    items, places = data.items, np.tile(WHOLE, (len(data), 1))
    if isinstance(items, np.ndarray):
        photos: list[Any] = [None] * len(data)
        digests = feature_digests(features.numpy())
    else:
        photos = [items.photos[each] for each in items.photo_of] if isinstance(items, Patches) else list(items)
        digests, places = photo_digests(photos), items.places if isinstance(items, Patches) else places
    columns = {"key": item_keys(digests, places), "digest": digests, "name": data.names, "label": data.labels}
    columns |= {"split": data.splits, "group": digests if data.groups is None else data.groups}
    flags = {"doubted": False if data._doubted is None else data._doubted, "answered": False}
    unscored = np.empty((len(data), 0))
    return LabelSet(pd.DataFrame(columns, dtype=object).assign(**flags), photos, places, features, unscored, unscored)


def _with_backbone(backbone: Backbone, data: LabelledImages, settings: Settings) -> Learned | None:
    train, validation = data.part("train"), data.part("validation")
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
        progress=is_main_process(),
    ).fit(train.items, train.labels, classes=sorted(set(data.labels)), validation=(validation.items, validation.labels))
    if not is_main_process():
        return None
    predictive = PosteriorPredictive(method, progress=True)
    held_out = HeldOut(predictive(validation.items), validation)
    return Learned.of(method, data, held_out, lambda rows: predictive(data._where(rows).items), settings.budget())


def _described(name: str, scores: dict[str, Any], by_k: bool) -> list[str]:
    accuracy = "{value:.1%} ({low:.1%} to {high:.1%})".format(**scores["accuracy"])
    return [f"Accuracy on {scores['items']:,} items, by {name}: {accuracy}"] + [
        f"  --k {k} accepts {each['accepted']:.0%}"
        + (f", of which {each['accuracy']:.1%} are right" if each["accepted"] else "")
        for k, each in scores["at_k"].items()
        if by_k
    ]
