"""A stack as one safetensors file."""

import json
import os
from pathlib import Path

import safetensors
import safetensors.torch

from bayes_llcm._common.edits import copy_beside, has_content
from bayes_llcm._common.files import parse_json, replacing
from bayes_llcm._common.runtime import digest
from bayes_llcm.errors import InputError, first_line, warn
from bayes_llcm.stack import MemberStack, from_stored, stored_values
from bayes_llcm.stack_checks import as_logits, as_probs
from bayes_llcm.storage.migrations import named_classes

_FORMAT, _VERSION = "bayes_llcm.stack", 1


def write_stack(path: Path, stack: MemberStack) -> None:
    kind, values = stored_values(stack)
    header = {
        "version": _VERSION,
        "classes": stack.classes,
        "average": stack.average,
        "temperature": float(stack.temperature),
    }
    with replacing(path) as scratch:  # Straight to the file: as bytes, a large stack would be held twice.
        if has_content(path) and not _is_a_stack(path):
            warn(f"{path} was not a stack, so what it held is kept as {copy_beside(path, 'kept', path).name}.")
        try:
            scratch.touch()
            usual_mode = scratch.stat().st_mode  # safetensors would let only its owner read the file.
            safetensors.torch.save_file({kind: values.contiguous()}, scratch, {_FORMAT: json.dumps(header)})
            scratch.chmod(usual_mode)
        except safetensors.SafetensorError as error:
            raise OSError(first_line(error)) from error


def read_stack(path: str | os.PathLike[str], mapped: bool) -> MemberStack:
    """`mapped` is for a large file of our own: it is neither copied into memory nor checked."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = parse_json(file.metadata()[_FORMAT])
            if header["version"] > _VERSION:
                raise InputError("it comes from a newer bayes_llcm; upgrade to read it")
            (kind,) = file.keys()
            values = file.get_tensor(kind)
        settings = {name: header[name] for name in ("average", "temperature")}
        check = {"probs": as_probs, "logits": as_logits}[kind]
        return from_stored(kind, values if mapped else check(values), named_classes(header["classes"]), **settings)
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} as a stack ({first_line(error)}). Pass a file from MemberStack.save."
        ) from error


def stack_digest(stack: MemberStack) -> str:
    kind, values = stored_values(stack)
    return digest(values, repr((kind, stack.classes, stack.average)))


def _is_a_stack(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _FORMAT in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False
