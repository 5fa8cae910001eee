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
from bayes_llcm.datasets.items import Items, in_chunks, texts
from bayes_llcm.datasets.keys import with_keys
from bayes_llcm.datasets.reader import PICTURES_A_CHUNK
from bayes_llcm.errors import InputError, some
from bayes_llcm.inputs.images import ImageFile, UnreadableImage

_COLUMNS = ("problems", "digests", "keys")


def embed_or_recall(embedder: Embedder, rows: Items, space: str, stamps: list[str], kept: Path) -> Embedded:
    """`space` names the backbone and its preprocessing."""
    if not stamps:
        return embedder.embed_all(rows)
    layout = (rows.photo_of.tobytes(), rows.places.tobytes(), repr((rows.photos, rows.problems.tolist())))
    stamp = digest(space, *layout, *stamps)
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


def check_unchanged(rows: Items, stamps: list[str]) -> None:
    """Refuses photos that are not those that were reviewed. Only files that have been touched are read again."""
    touched = np.flatnonzero(texts(file_stamps(rows)) != texts(stamps))
    rows = rows[np.isin(rows.photo_of, touched) & (rows.problems == "")]
    changed = (part.images[with_keys(part).digests != part.digests] for part in in_chunks(rows, PICTURES_A_CHUNK))
    if names := sorted({name for part in changed for name in part}):
        raise InputError(
            f"Photos have changed or gone since the review was opened: {some(names)}. The labels may not be true of "
            "them. Put them back, or run review again to take them as new photos."
        )


def file_stamps(rows: Items) -> list[str]:
    """One for each photo, if they are all files."""
    are_files = rows.has_pictures and all(isinstance(photo, ImageFile) for photo in rows.photos)
    return list(map(file_stamp, rows.photos)) if are_files else []


def file_stamp(photo: ImageFile) -> str:
    """It changes whenever the file does, and is empty if there is no file."""
    with contextlib.suppress(OSError):
        status = Path(getattr(photo, "tar", photo.path)).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return ""


def _reads(photo: ImageFile) -> bool:
    with contextlib.suppress(UnreadableImage):
        return photo.decode() is not None
    return False
