"""A survey's features and its photos' digests, kept so that opening the review again reads no photo."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import torch

from bayes_llcm._common.files import parse_json, write_bytes
from bayes_llcm._common.runtime import digest
from bayes_llcm.datasets.embedding import Embedded, Embedder
from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.inputs.images import ImageFile, UnreadableImage

_COLUMNS = ("problems", "digests", "keys")


def embed_or_recall(embedder: Embedder, rows: Items, space: str, kept: Path) -> Embedded:
    """`space` names the backbone and its preprocessing."""
    if not rows.has_pictures:
        return embedder.embed_all(rows)
    layout = (rows.photo_of.tobytes(), rows.places.tobytes(), repr((rows.photos, rows.problems.tolist())))
    stamp = digest(space, *layout, *map(_file_stamp, rows.photos))
    with contextlib.suppress(OSError, ValueError, KeyError, safetensors.SafetensorError):
        arrays = safetensors.numpy.load(kept.read_bytes())
        record = parse_json(arrays["record"].tobytes())
        problems, digests, keys = (texts(record[name]) for name in _COLUMNS)
        found = Embedded(replace(rows, problems=problems, digests=digests, keys=keys), arrays["features"])
        if record["check"] == _check(stamp, found):
            failed = set(rows.photo_of[problems != rows.problems])
            if not any(_reads(rows.photos[number]) for number in failed):
                return found
    found = embedder.embed_all(rows)
    record = {name: getattr(found.items, name).tolist() for name in _COLUMNS} | {"check": _check(stamp, found)}
    text = np.frombuffer(json.dumps(record).encode(), np.uint8)
    write_bytes(kept, safetensors.numpy.save({"features": found.features, "record": text}))
    return found


def _check(stamp: str, found: Embedded) -> str:
    return digest(
        stamp, torch.from_numpy(found.features), *("\n".join(getattr(found.items, name)) for name in _COLUMNS)
    )


def _file_stamp(photo: ImageFile) -> str:
    with contextlib.suppress(OSError):
        status = Path(getattr(photo, "tar", photo.path)).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return ""


def _reads(photo: ImageFile) -> bool:
    with contextlib.suppress(UnreadableImage):
        return photo.decode() is not None
    return False
