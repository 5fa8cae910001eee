"""A fitted method in a model's folder, with what it knows of its inputs and its training."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bayes_llcm.datasets.items import Items
from bayes_llcm.inference.novelty import Familiar, Neighbours
from bayes_llcm.methods.base import Method, Training, fit_of, with_fit
from bayes_llcm.storage.backbones import found_from, relative_to
from bayes_llcm.storage.folder import damaged, read_labels, read_model, write_model
from bayes_llcm.storage.methods import GivenModules, decode, encode, with_backbones
from bayes_llcm.survey.labels import decode_items, encode_items

_TYPED = ("patch_sizes", "regions_only", "rare_classes", "budget")


def save_model(folder: Path, method: Method, prediction: dict[str, Any]) -> None:
    """`prediction` holds the predictive's own settings."""
    (record, tensors), fit = encode(method), fit_of(method)
    record["members"] = with_backbones(record["members"], partial(relative_to, folder))
    about: dict[str, Any] = {
        "patch_sizes": fit.patch_sizes,
        "regions_only": fit.regions_only,
        "rare_classes": fit.rare_classes,
    }
    if fit.familiar is not None:
        tensors |= {f"novelty/{name}": values for name, values in vars(fit.familiar.neighbours).items()}
    if fit.trained_on is not None:
        tensors["trained_on"] = torch.from_numpy(fit.trained_on)
    record["convergence_warnings"], items = fit.convergence_warnings, None
    if (training := fit.training) is not None:
        budget = training.max_error and {"max_error": training.max_error, "guarantee": training.guarantee}
        about, items = {**training.summary, **about, "budget": budget}, training.items()
    write_model(
        folder, record | prediction | {"about": about}, tensors, None if items is None else encode_items(items, folder)
    )


def load_model(folder: Path, backbone: GivenModules) -> tuple[Method, dict[str, Any]]:
    """The method, and the record that holds the predictive's own settings."""
    record, tensors = read_model(folder)
    record["members"] = with_backbones(record["members"], partial(found_from, folder))
    method, about = decode(record, tensors, backbone), record["about"]
    patch_sizes, budget = tuple(about.get("patch_sizes", ())), about.get("budget") or {}
    training = Training(
        partial(_stored_items, folder.absolute(), record.get("labels"), patch_sizes),
        budget.get("max_error"),
        budget.get("guarantee", False),
        {name: value for name, value in about.items() if name not in _TYPED},
    )
    known = {"regions_only": about.get("regions_only", False), "rare_classes": tuple(about.get("rare_classes", ()))}
    known["trained_on"] = tensors["trained_on"].numpy() if "trained_on" in tensors else None
    known["convergence_warnings"] = tuple(record.get("convergence_warnings", ()))
    if neighbours := {name.partition("/")[2]: each for name, each in tensors.items() if name.startswith("novelty/")}:
        known["familiar"] = Familiar(Neighbours(**neighbours))
    return with_fit(method, replace(fit_of(method), patch_sizes=patch_sizes, training=training, **known)), record


def _stored_items(folder: Path, name: object, patch_sizes: tuple[int, ...]) -> Items | None:
    content = read_labels(folder, name)
    try:
        return decode_items(content, folder, patch_sizes) if content else None
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise damaged(folder, error) from error
