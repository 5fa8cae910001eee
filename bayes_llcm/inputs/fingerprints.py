"""A 64-bit hash of each input, by which a comparison can tell that a model trained on its test items."""

import hashlib

import numpy as np
import torch

from bayes_llcm.inputs.tensors import Inputs, tensors_of


def fingerprints(inputs: Inputs) -> np.ndarray:
    """Equal for the same numbers in any type or shape, and for one place in a file, under any name or patch size."""
    if isinstance(inputs, list):
        files = {each.path: each for each in inputs if hasattr(each, "path")}  # Many patches may share a file.
        contents = {path: _hash(file.read()) for path, file in files.items()}
        hashes = [
            _hash(contents[each.path], repr(getattr(each, "place", each.crop)).encode())
            if hasattr(each, "path")
            else _hash(each.tobytes())
            for each in inputs
        ]
    else:
        parts = [values.reshape(len(inputs), -1).to("cpu", torch.float32).numpy() for values in tensors_of(inputs)]
        hashes = [_hash(*(part.tobytes() for part in row)) for row in zip(*parts, strict=True)]
    return np.frombuffer(b"".join(hashes), "<i8").astype(np.int64)


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()[:8]
