"""An item's identity: its photo's bytes and its place. Renaming, moving or exporting again leaves it the same."""

import contextlib
import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from bayes_llcm._common.runtime import digest
from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.inputs.images import ImageFile, UnreadableImage
from bayes_llcm.inputs.tensors import DictRows, digest_parts


def with_keys(chunk: Items) -> Items:
    """Reads each of the chunk's photos once. The digest of one that cannot be read is empty."""
    digests = texts(map(_digest, chunk.photos))[chunk.photo_of]
    return replace(chunk, digests=digests, keys=texts(_keys(digests, chunk.places)))


def _digest(photo: Any) -> str:
    with contextlib.suppress(UnreadableImage):
        if isinstance(photo, ImageFile):
            part = getattr(photo, "boxes", photo.crop)  # Where the user has cut the item out already.
            content = photo.read() + (b"" if part is None else repr(part).encode())
        elif isinstance(photo, DictRows):
            content = digest(*digest_parts(photo)).encode()
        else:
            content = photo.tobytes() if isinstance(photo, Image.Image) else photo.astype(np.float32).tobytes()
        return hashlib.sha256(content).hexdigest()[:32]
    return ""


def _keys(digests: Iterable[str], places: np.ndarray) -> list[str]:
    return [
        photo if x != x else f"{photo}@{int(y)},{int(x)}" + f"+{round(width)}x{round(height)}" * bool(width or height)
        for photo, (x, y, width, height) in zip(digests, places.tolist(), strict=True)
    ]
