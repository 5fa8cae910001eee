"""An item's identity: its photo's bytes and its place. Renaming, moving or exporting again leaves it the same."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from bayes_llcm.data.images import ImageFile, UnreadableImage

WHOLE = (np.nan, np.nan, 0.0, 0.0)  # The place of an item that is a whole photo.


@lru_cache(1)
def _last_digest(photo: ImageFile) -> str:
    try:
        return hashlib.sha256(photo.read()).hexdigest()[:32]
    except UnreadableImage:
        return ""


def photo_digests(photos: Iterable[ImageFile]) -> list[str]:
    """Empty for a photo that cannot be read. Give a photo's items together, and it is read once."""
    _last_digest.cache_clear()
    return [_last_digest(photo) for photo in photos]


def feature_digests(features: np.ndarray) -> list[str]:
    return [hashlib.sha256(row.tobytes()).hexdigest()[:32] for row in features]


def item_keys(digests: Iterable[str], places: np.ndarray) -> list[str]:
    return [
        digest if x != x else f"{digest}@{int(y)},{int(x)}" + f"+{round(width)}x{round(height)}" * bool(width or height)
        for digest, (x, y, width, height) in zip(digests, places.tolist(), strict=True)
    ]
