"""`fit_survey`: a model with a temperature, an accuracy and a threshold from held-out photos."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayes_llcm._common.distributed import end_unless_main, is_main_process, share_of_command
from bayes_llcm._common.files import cache_folder
from bayes_llcm._common.progress import say
from bayes_llcm._common.runtime import Device, choose_device, standard_torch
from bayes_llcm.backbones.loading import Features
from bayes_llcm.datasets.blind_spots import warn_of_blind_spots
from bayes_llcm.datasets.embedding import Embedder
from bayes_llcm.datasets.items import Items, texts, units_of, with_needed_splits, with_typed_labels
from bayes_llcm.datasets.near_duplicates import CLUMPED, with_scenes_together
from bayes_llcm.datasets.points import Sampling, annotated_area
from bayes_llcm.datasets.preparing import (
    BackboneChoice,
    backbone_for,
    check_backbone_is_needed,
    check_outside,
    given_settings,
    method_named,
    say_classes,
    settings_of,
    trains_backbone,
    tuned_to,
    usable_items,
)
from bayes_llcm.datasets.private_paths import path_shortener, with_short_names
from bayes_llcm.datasets.reader import Reader, ReadOptions
from bayes_llcm.datasets.splits import CALIBRATION, calibration_mask
from bayes_llcm.decisions.threshold import check_max_error
from bayes_llcm.decisions.threshold_search import fewest_units
from bayes_llcm.errors import InputError, recorded_warnings, warn
from bayes_llcm.methods.base import Method, backbone_of, fits_on_features, with_fit
from bayes_llcm.methods.registry import RECOMMENDED
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.storage.folder import check_writable
from bayes_llcm.survey.check.classes import class_scores, held_out
from bayes_llcm.survey.check.page import write_check
from bayes_llcm.survey.cross_fitting import (
    Calibrated,
    HeldOut,
    HeldOutScores,
    calibrated,
    cross_fit,
    scores_across_clumps,
)
from bayes_llcm.survey.export.labelset import labelset_record
from bayes_llcm.survey.model import Budget


@dataclass(frozen=True)
class FittedSurvey:
    """What `fit_survey` returns.

    Attributes:
        predictive: The calibrated model, with its `threshold` if `max_error` was given.
        scores: Under "cross-validation", or "validation" for a method that trains its backbone; and under "test"
            if the data has that split. Rows of features that look clumped also get "cross-validation across clumps".
        data: The items that were used. Those behind a guarantee have the split "calibration".
        warnings: Those that the fit gave.
        classes: A row for each class: its `labels` and their `photos`; its held-out `precision` and `recall`, each
            with a 95% interval such as `recall_low` to `recall_high`; and in `needs_labels` why it needs more, or "".

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> x, y = make_blobs(90, cluster_std=1.5, random_state=0)
        >>> fitted = bl.fit_survey((x, y), bl.SingleHead(prior_scale=1), max_error=0.2, estimate=True)
        >>> list(fitted.scores), len(fitted.predictive(x))
        (['cross-validation'], 90)
    """

    predictive: PosteriorPredictive = field(repr=False)
    scores: dict[str, HeldOutScores]
    data: Items
    warnings: list[str] = field(repr=False)
    classes: pd.DataFrame = field(repr=False)


@standard_torch()
def fit_survey(
    data: Any,
    method: str | Method | None = None,
    max_error: float | None = None,
    *,
    estimate: bool = False,
    out: str | os.PathLike[str] | None = None,
    backbone: BackboneChoice = None,
    features: Features | None = None,
    fast: bool = False,
    members: int | None = None,
    tune: bool = False,
    train_backbone: bool = False,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    sample: int | None = None,
    device: Device = "auto",
    max_failures: int = 50,
    progress: bool = False,
    **reading: Unpack[ReadOptions],
) -> FittedSurvey:
    """Fits a method to every label, and calibrates and scores it by cross-validation, as `bayes-llcm fit` does.

    Pictures of the same scene, such as the frames of a video, stay in one split. Rows of features are independent
    unless they have groups.

    Args:
        data: A path, several, what `load_dataset` returns, or (x, y) or (x, y, groups) in memory.
        method: A name such as "bnn", or a method with your own settings, which is copied. By default the anchored
            committee. One that varies its backbone is calibrated on a validation split instead.
        max_error: The most error among accepted items, such as 0.05. A quarter of the photos or groups is held out
            to guarantee it. If they are too few, the model accepts nothing. The guarantee is for new items drawn at
            random from the same source, with the same class shares: `Audit` checks the survey in hand.
        estimate: Hold nothing out for `max_error`, and give no guarantee.
        out: A folder to save the model in, with the page check.html. It is checked before the work starts.
        backbone: For a method that has none: a module, or a name for `load_backbone`. Images get DINOv2-small.
        features: For a backbone given by name, "layers" or "final", as for `load_backbone`. By default "layers",
            unless the method itself trains the backbone.
        fast: As for `load_backbone`.
        members: For a method given by name; by default its own number.
        tune: First tune the backbone's last blocks, with `tune_backbone`. The validation split, or else a fifth of the
            groups, does not tune, and only those items are cross-validated.
        train_backbone: The same for all of the backbone's weights.
        epochs: Of the tuning. Without that, of a method given by name that trains its backbone.
        settings: More keywords for a method given by name, as in {"inference": "nuts"}.
        seed: For the splits, the sample, and a method given by name.
        sample: Use only this many photos, at random.
        device: "cpu", "cuda", "mps" or "auto".
        max_failures: Stop after this many unreadable photos in a row.
        progress: Show the steps on standard error.
        **reading: The keywords of `load_dataset`, such as `images`.

    Returns:
        The model and its scores.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> x, y = make_blobs(90, cluster_std=1.5, random_state=0)
        >>> fitted = bl.fit_survey((x, y), bl.SingleHead(prior_scale=1), max_error=0.2, estimate=True)
        >>> fitted.scores["cross-validation"].items, fitted.predictive.threshold.guaranteed
        (90, False)
    """
    budget, place = _budget(max_error, estimate), choose_device(device)
    method = RECOMMENDED if method is None else method
    trains_itself = isinstance(method, str) and trains_backbone(method, settings or {})
    tune = tune or (train_backbone and not trains_itself)
    tuning = {"epochs": epochs, "seed": seed} | ({"blocks": None} if train_backbone else {})
    named = given_settings(settings, members=members, epochs=None if tune else epochs)
    _check_method(method, named)
    check_backbone_is_needed([method], backbone, features, fast)
    with recorded_warnings() as warnings:
        listed = Reader(data, reading, labelled=True, sampling=Sampling(sample, seed)).labelled()
        shorten = path_shortener(listed)
        listed = with_short_names(listed, shorten)
        if isinstance(method, str):
            loaded = backbone_for(listed, backbone, features, seed, fast, to_train=trains_itself)
            shared = {"backbone": loaded, "seed": seed, "device": device, "progress": progress}
            method = _named(method, named | shared, fast)
        elif method.backbone is None:
            method = with_fit(method, None)
            method.backbone = backbone_for(listed, backbone, features, seed, fast)
        on_features, network = fits_on_features(method), backbone_of(method)
        if on_features and network.origin.pretrained is False and not tune:
            raise InputError(f"{network.name} has no pretrained weights. Use --train-backbone.")
        if is_main_process() and out is not None:
            check_outside(Path(out), listed)
            check_writable(Path(out))
        listed = _split(listed, needed := () if on_features else ("validation",), seed, progress)
        say_classes(listed, progress)
        if is_main_process():
            warn_of_blind_spots(listed, network)
        embedder = Embedder(network, place, max_failures, progress, keys=True)
        items = usable_items(listed, embedder if on_features else embedder.only_reading(), needed)
        if items.groups is None:  # A saved model has a group for each item. Rows may repeat a name, or be equal.
            rows = texts(f"row {row}" for row in range(len(items)))
            items = replace(items, groups=items.images if items.has_pictures else rows)
        if budget is not None and budget.guarantee:
            trains = (items.splits == "train") & ~np.isin(units_of(items), units_of(items)[items.tuned])
            preferred = items.given_splits == "validation"
            held = calibration_mask(
                items.labels, units_of(items), trains, preferred, fewest_units(budget.max_error), seed
            )
            items = replace(items, splits=np.where(held, CALIBRATION, items.splits))
        if tune:
            items, embedder = tuned_to(items, _judges(items), embedder, **tuning)
            method = with_fit(method, None)
            method.backbone = embedder.backbone
        if on_features:
            end_unless_main()
            result = cross_fit(method, items, budget, lambda step: say(step, progress))
            if (across := scores_across_clumps(result.predictive, result.items)) is not None:
                result = replace(result, scores=result.scores | {"cross-validation across clumps": across})
                warn(CLUMPED)
        else:
            result = _fit_network(method, replace(items, features=None), budget)
    summary: dict[str, Any] = {"warnings": list(map(shorten, warnings)), "left_out": dict(items.left_out)}
    summary["regions_only"] = bool(items.places[:, 2:].any()) and not items.patch_sizes
    predictive = result.recorded(summary | labelset_record(listed) | {"area": annotated_area(items)})
    classes = class_scores(predictive, result.items, checked := held_out(predictive, result.items))
    if out is not None:
        predictive.save(out)
        if checked is not None:
            write_check(Path(out), checked, classes, result.scores)
    items = with_typed_labels(replace(result.items, features=None))
    return FittedSurvey(predictive, result.scores, items, warnings, classes)


def _budget(max_error: float | None, estimate: bool) -> Budget | None:
    if max_error is None:
        if estimate:
            raise InputError("--estimate is for --max-error. Add that, as in --max-error 0.05.")
        return None
    check_max_error(max_error)
    return Budget(float(max_error), not estimate)


def _check_method(method: object, named: Mapping[str, Any]) -> None:
    given = list(named)
    if isinstance(method, str):
        own = settings_of(method)
        if "epochs" in given and not trains_backbone(method, named):
            raise InputError(
                "--epochs is for --tune or --train-backbone. Heads on a frozen backbone stop by themselves."
            )
        if unknown := [name for name in given if name not in own]:
            raise InputError(f"{method} has no setting {unknown[0]!r}. Leave it out, or choose another method.")
    elif not isinstance(method, Method):
        raise InputError(
            f"method must be a name, or a method such as bl.LLCM(), not {type(method).__name__}. "
            "Labels go with the data, as in fit_survey((x, y))."
        )
    elif given:
        raise InputError(f"{given[0]}= is for a method given by name. Set it on the method itself.")


def _named(name: str, settings: Mapping[str, Any], fast: bool) -> Method:
    if not trains_backbone(name, settings):
        return method_named(name, settings)
    processes = share_of_command()[1]
    training = {"half_precision": fast, "checkpoint": cache_folder() / "checkpoints", "distributed": processes > 1}
    return method_named(name, {**training, "batch_size": max(32, 2 * processes), **settings})


def _split(listed: Items, needed: tuple[str, ...], seed: int, progress: bool) -> Items:
    """Cross-validation uses a given validation split as it does the rest, so `given_splits` remembers it."""
    splits = listed.splits if needed else np.where(listed.splits == "test", "test", "train").astype(object)
    listed = replace(listed, splits=splits, given_splits=listed.splits)
    return with_needed_splits(with_scenes_together(listed, progress), needed, seed)


def _judges(items: Items) -> np.ndarray:
    """The validation split judges a tuning. One that was merged into training does so if it is a tenth of that."""
    trains, units = items.splits == "train", units_of(items)
    given = trains & ~np.isin(units, units[items.given_splits != "validation"])
    return (
        given if "validation" not in items.splits and 0.1 <= given[trains].mean() < 1 else items.splits == "validation"
    )


def _fit_network(method: Method, items: Items, budget: Budget | None) -> Calibrated:
    validation = items.part("validation")
    method = with_fit(method, None).fit(items.part("train"), classes=sorted(set(items.labels)), validation=validation)
    end_unless_main()
    stack = PosteriorPredictive(method, progress=method.progress)(validation)
    return calibrated(method, items, HeldOut(stack, validation), "validation", budget)
