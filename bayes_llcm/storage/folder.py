"""A model's folder: model.json, which names a weights file and an attached file of labels by their content.

model.json is replaced last, so a save that fails at any point leaves the previous model whole.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from bayes_llcm._common.edits import keeping_edits
from bayes_llcm._common.files import (
    check_writable_folder,
    claim_folder,
    locked,
    read_by_manifest,
    write_bytes,
)
from bayes_llcm._version import __version__
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.storage.migrations import upgraded_model

FORMAT_VERSION = 3
_FORMAT = "bayes_llcm.model"
_MANIFEST = "model.json"
CHECK = "check.html"  # A page about the model, which its writer may add.
_WEIGHTS = re.compile(r"weights-[0-9a-f]{64}\.safetensors")
_OURS = re.compile(r"(weights|labels)-[0-9a-f]{64}\.safetensors")
Tensors = dict[str, torch.Tensor]


def check_writable(folder: Path) -> None:
    check_writable_folder(folder)
    if (folder / _MANIFEST).is_file() and any(_WEIGHTS.fullmatch(path.name) for path in folder.iterdir()):
        return  # A copy may have lost its hidden marker.
    claim_folder(folder, "model")


def write_model(folder: Path, model: dict[str, Any], tensors: Tensors, labels: bytes | None) -> None:
    check_writable(folder)
    copies = {
        name: each.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, each in tensors.items()
    }
    content = safetensors.torch.save(copies)
    weights = f"weights-{hashlib.sha256(content).hexdigest()}.safetensors"
    labels_name = labels and _labels_name(labels)
    model = json.loads(json.dumps(model | {"weights": weights, "labels": labels_name}))
    manifest = {"format": _FORMAT, "version": FORMAT_VERSION, "bayes_llcm": __version__, "checksum": _checksum(model)}
    with locked(folder), keeping_edits([folder / _MANIFEST]):
        write_bytes(folder / weights, content)
        if labels:
            write_bytes(folder / _labels_name(labels), labels)
        write_bytes(folder / _MANIFEST, (json.dumps(manifest | {"model": model}, indent=1) + "\n").encode())
        (folder / CHECK).unlink(missing_ok=True)  # It is about the previous model.
        for path in folder.iterdir():
            if _OURS.fullmatch(path.name) and path.name not in (weights, labels_name):
                path.unlink()


def read_model(folder: Path) -> tuple[dict[str, Any], Tensors]:
    def read(manifest: Any) -> tuple[dict[str, Any], Tensors]:
        if manifest["format"] != _FORMAT:
            raise ValueError(f"its {_MANIFEST} is not ours")
        if manifest["version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {manifest['version']}, and this bayes_llcm reads up to "
                f"{FORMAT_VERSION}. Upgrade to open it."
            )
        model = manifest["model"]
        if manifest["checksum"] != _checksum(model) or not _WEIGHTS.fullmatch(model["weights"]):
            raise ValueError(f"{_MANIFEST} has changed since it was saved")
        content = (folder / model["weights"]).read_bytes()
        if hashlib.sha256(content).hexdigest() not in model["weights"]:
            raise ValueError("its weights file is cut short or changed")
        return upgraded_model(model, safetensors.torch.load(content), manifest["version"])

    if not (folder / _MANIFEST).is_file():
        raise InputError(f"{folder} is not a model: it has no {_MANIFEST}. Pass the folder that fit or save wrote.")
    try:
        return read_by_manifest(folder / _MANIFEST, read)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(folder, error) from error


def read_attachment(folder: Path, name: object) -> bytes | None:
    """None if the model has none, or they were deleted: predicting does not need them."""
    if not isinstance(name, str) or not _OURS.fullmatch(name) or not (folder / name).is_file():
        return None
    if _labels_name(content := (folder / name).read_bytes()) != name:
        raise damaged(folder, ValueError("its labels file is cut short or changed"))
    return content


def _labels_name(content: bytes) -> str:
    return f"labels-{hashlib.sha256(content).hexdigest()}.safetensors"


def damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"The model {folder} is damaged ({first_line(error)}). Copy it again, or fit it again.")


def _checksum(model: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()
