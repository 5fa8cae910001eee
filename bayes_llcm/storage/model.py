"""A fitted method in a model's folder, with what it knows of its inputs and its training."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bayes_llcm.inference.familiar import Familiar
from bayes_llcm.inference.novelty import Neighbours
from bayes_llcm.methods.base import Attachment, Method, fit_of, with_fit
from bayes_llcm.storage.backbones import found_from, relative_to
from bayes_llcm.storage.folder import read_attachment, read_model, write_model
from bayes_llcm.storage.methods import GivenModules, decode, encode, with_backbones
from bayes_llcm.storage.paths import path_from, relative_path

_FINGERPRINTS = ("trained_on", "validated_on")


def save_model(folder: Path, method: Method, prediction: dict[str, Any]) -> None:
    """`prediction` holds the predictive's own settings."""
    (record, tensors), fit = encode(method), fit_of(method)
    attachment = fit.attachment or Attachment({}, lambda: None, None)
    record["members"] = with_backbones(record["members"], partial(relative_to, folder))
    record["about"] = {**attachment.record, "patch_sizes": fit.patch_sizes, "rare_classes": fit.rare_classes}
    record["attachment_root"] = attachment.root and relative_path(attachment.root, folder)
    record["convergence_warnings"] = fit.convergence_warnings
    if fit.familiar is not None:
        tensors |= {f"novelty/{name}": values for name, values in vars(fit.familiar.neighbours).items()}
    tensors |= {name: torch.from_numpy(values) for name in _FINGERPRINTS if (values := getattr(fit, name)) is not None}
    write_model(folder, record | prediction, tensors, attachment.file())


def load_model(folder: Path, backbone: GivenModules) -> tuple[Method, dict[str, Any]]:
    """The method, and the record that holds the predictive's own settings."""
    record, tensors = read_model(folder)
    record["members"] = with_backbones(record["members"], partial(found_from, folder))
    method, about, root = decode(record, tensors, backbone), record["about"], record["attachment_root"]
    neighbours = {name.partition("/")[2]: each for name, each in tensors.items() if name.startswith("novelty/")}
    file = partial(read_attachment, folder.absolute(), record["labels"])
    fit = replace(
        fit_of(method),
        patch_sizes=tuple(about["patch_sizes"]),
        rare_classes=tuple(about["rare_classes"]),
        familiar=Familiar(Neighbours(**neighbours)) if neighbours else None,
        **{name: tensors[name].numpy() for name in _FINGERPRINTS if name in tensors},  # type: ignore[arg-type]
        convergence_warnings=tuple(record["convergence_warnings"]),
        attachment=Attachment(about, file, root and path_from(folder, root)),
    )
    return with_fit(method, fit), record
