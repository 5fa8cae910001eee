"""A 64-bit hash of each input, by which a comparison can tell that a model trained on its test items."""

import hashlib

import numpy as np
import torch
from PIL import Image

from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.inputs.tensors import Rows, tensors_of


def fingerprints(inputs: Rows | list[ImageFile | Image.Image]) -> np.ndarray:
    """Equal for the same numbers in any type or shape, and for the same crop of the same file under any name."""
    if not isinstance(inputs, list):
        parts = [values.reshape(len(inputs), -1).to("cpu", torch.float32) for values in tensors_of(inputs)]
        hashes = [
            _hash(*(part.tobytes() for part in row)) for row in zip(*(part.numpy() for part in parts), strict=True)
        ]
    else:
        files = {each.path: each for each in inputs if isinstance(each, ImageFile)}  # Many crops may share a file.
        contents = {path: _hash(file.read()) for path, file in files.items()}
        hashes = [
            _hash(contents[each.path], repr(each.crop).encode())
            if isinstance(each, ImageFile)
            else _hash(each.tobytes())
            for each in inputs
        ]
    return np.frombuffer(b"".join(hashes), "<i8").astype(np.int64)


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()[:8]
