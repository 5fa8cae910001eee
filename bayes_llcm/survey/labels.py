"""The labelled items behind a model, kept beside it so that `review` can show them, doubt them and refit."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bayes_llcm._common.files import parse_json
from bayes_llcm.datasets.items import Items, images_of, make_items, texts
from bayes_llcm.inputs.images import ImageFile, TarImage
from bayes_llcm.storage.paths import path_from, relative_path

# From each column's name in the file to its name in `Items`.
_TEXTS = {"key": "keys", "digest": "digests", "label": "labels", "split": "splits", "group": "groups"}


def encode_items(items: Items, folder: Path) -> bytes:
    """`folder` is the model's. Paths are relative to it, so that a project can move whole."""
    own, photo_of = np.unique(items.photo_of, return_inverse=True)
    photos = [_encode_photo(items.photos[number] if items.has_pictures else None, folder) for number in own]
    table: dict[str, Any] = {name: list(map(str, getattr(items, column))) for name, column in _TEXTS.items()}
    answered = items.extra.get("answered", np.zeros(len(items), dtype=bool))
    table |= {"name": items.names.tolist(), "doubted": items.doubted.tolist(), "answered": answered.tolist()}
    text = json.dumps({"table": table, "photos": photos, "folder": ""})
    arrays: dict[str, Any] = {"record": np.frombuffer(text.encode(), np.uint8), "photo_of": photo_of.astype(np.int64)}
    arrays |= {"places": items.places, "features": items.features}
    arrays |= {name: items.extra[name] for name in ("probs", "spread")}
    return safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})


def decode_items(content: bytes, folder: Path, patch_sizes: tuple[int, ...]) -> Items:
    """In `extra`, "answered" marks labels from a review, and "probs" and "spread" are cross-validated."""
    arrays = safetensors.numpy.load(content)
    record = parse_json(arrays["record"].tobytes())
    table = record["table"]
    return make_items(
        "The data",
        [_decode_photo(each, record["folder"], folder) for each in record["photos"]],
        images_of(table["name"], arrays["places"]),
        **{column: texts(table[name]) for name, column in _TEXTS.items()},
        **{name: arrays[name] for name in ("photo_of", "places", "features")},
        doubted=np.array(table["doubted"], dtype=bool),
        extra={
            "answered": np.array(table["answered"], dtype=bool),
            "probs": arrays["probs"],
            "spread": arrays["spread"],
        },
        patch_sizes=patch_sizes,
    )


def _encode_photo(photo: Any, folder: Path) -> Any:
    """None for what is not a whole file, which a review cannot show."""
    if isinstance(photo, TarImage):
        return [relative_path(photo.tar, folder), photo.start, photo.size]
    return [relative_path(photo.path, folder)] if type(photo) is ImageFile and photo.crop is None else None


def _decode_photo(saved: Any, then: str, now: Path) -> ImageFile | None:
    if saved is None:
        return None
    path = path_from(now, saved[0])
    # Older models hold absolute paths, and the folder that they were saved in.
    if not path.exists() and path.anchor == Path(then).anchor:
        path = path_from(now, os.path.relpath(path, then))
    return ImageFile(path) if len(saved) == 1 else TarImage(path, tar=path, start=saved[1], size=saved[2])
