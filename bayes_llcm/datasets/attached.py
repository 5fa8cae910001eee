"""The labelled items behind a model, kept beside it so that `review` can show them, doubt them and refit."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bayes_llcm._common.files import parse_json
from bayes_llcm.datasets.items import Items, Provenance, images_of, make_items, texts
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.images import ImageFile, TarImage
from bayes_llcm.methods.base import Attachment, Fit
from bayes_llcm.storage.migrations import relative_to_model
from bayes_llcm.storage.paths import path_from, relative_path

# From each column's name in the file to its name in `Items`.
_TEXTS = {"key": "keys", "digest": "digests", "label": "labels", "split": "splits", "group": "groups"}


def attachment_of(items: Items | None, record: Mapping[str, Any]) -> Attachment:
    """Paths start from the photos' own folder, so that they say nothing of the folders above it."""
    if items is None:
        return Attachment(record, lambda: None, None)
    photos = items.photos if items.has_pictures else ()
    folders = [Path(each.path).resolve().parent for each in photos if isinstance(each, ImageFile)]
    root = items.provenance.root or (Path(os.path.commonpath(folders)) if folders else None)
    root = root and root.resolve()
    return Attachment(record, lambda: _encode(items, root or Path()), root)


def labelled_items(fit: Fit) -> Items | None:
    """Those that a model from `fit_survey` was fitted to, with their labels as text. Other models have none."""
    if fit.attachment is None or not (content := fit.attachment.file()):
        return None
    try:
        return _decode(content, fit.attachment.root or Path(), fit.patch_sizes)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The model's labels are damaged ({first_line(error)}). Copy it again, or fit it again."
        ) from error


def _encode(items: Items, folder: Path) -> bytes:
    own, photo_of = np.unique(items.photo_of, return_inverse=True)
    photos = [_encode_photo(items.photos[number] if items.has_pictures else None, folder) for number in own]
    table: dict[str, Any] = {name: list(map(str, getattr(items, column))) for name, column in _TEXTS.items()}
    table |= {"name": items.names.tolist(), "doubted": items.doubted.tolist(), "answered": items.answered.tolist()}
    table |= {"tuned": items.tuned.tolist()}
    text = json.dumps({"table": table, "photos": photos, "folder": ""})
    arrays: dict[str, Any] = {"record": np.frombuffer(text.encode(), np.uint8), "photo_of": photo_of.astype(np.int64)}
    arrays |= {"places": items.places, "features": items.features}
    arrays |= {"probs": items.held_out_probs, "spread": items.held_out_spread}
    return safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})


def _decode(content: bytes, folder: Path, patch_sizes: tuple[int, ...]) -> Items:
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
        answered=np.array(table["answered"], dtype=bool),
        tuned=np.broadcast_to(table.get("tuned", False), len(table["name"])),
        held_out_probs=arrays["probs"],
        held_out_spread=arrays["spread"],
        provenance=Provenance(root=folder),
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
    path = path_from(now, relative_to_model(saved[0], then))
    return ImageFile(path) if len(saved) == 1 else TarImage(path, tar=path, start=saved[1], size=saved[2])
