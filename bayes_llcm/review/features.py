"""A survey's features and its photos' digests, kept so that opening the review again reads no photo."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

from bayes_llcm._files import write_bytes
from bayes_llcm._runtime import digest
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.data.images import ImageFile, UnreadableImage
from bayes_llcm.data.keys import photo_digests
from bayes_llcm.data.source import Source
from bayes_llcm.jobs.loading import Failures


@dataclass(frozen=True)
class Extracted:
    """`features` has a row for each item that is not `unreadable`."""

    features: torch.Tensor
    digests: list[str]
    unreadable: dict[int, str]


@dataclass(frozen=True)
class Extractor:
    backbone: Backbone
    space: str  # Names the backbone and its preprocessing.
    device: torch.device
    max_failures: int
    kept: Path

    def __call__(self, items: list[ImageFile], photos: Sequence[ImageFile]) -> Extracted:
        stamp = digest(self.space, repr(items), *map(_file_stamp, dict.fromkeys(photos)))
        with contextlib.suppress(OSError, ValueError, KeyError, safetensors.SafetensorError):
            tensors = safetensors.torch.load_file(self.kept)
            record = json.loads(tensors["record"].numpy().tobytes())
            found = Extracted(tensors["features"].clone(), record["digests"], dict(record["unreadable"]))
            if record["check"] == _check(stamp, found) and not any(_reads(items[row]) for row in found.unreadable):
                return found
        found = self._extracted(items, photos)
        record = {"check": _check(stamp, found), "digests": found.digests, "unreadable": list(found.unreadable.items())}
        text = torch.tensor(np.frombuffer(json.dumps(record).encode(), np.uint8))
        write_bytes(self.kept, safetensors.torch.save({"features": found.features, "record": text}))
        return found

    def _extracted(self, items: list[ImageFile], photos: Sequence[ImageFile]) -> Extracted:
        features, digests, unreadable = [], dict[ImageFile, str](), dict[int, str]()
        failures, done = Failures(self.max_failures), 0
        for batch in feature_batches(self.backbone, Source(items), None, self.device, True, skip_unreadable=True):
            rows = range(done, done := done + len(batch.features) + len(batch.unreadable))
            # Now, while the system still has the files in memory.
            new = list(dict.fromkeys(photos[row] for row in rows if photos[row] not in digests))
            digests |= zip(new, photo_digests(new), strict=True)
            for row in rows:
                cause = batch.unreadable.get(row)
                failures.note(str(photos[row].path), "" if cause is None else f"Unreadable ({cause})")
            unreadable |= batch.unreadable
            features += [batch.features] if len(batch.features) else []
        return Extracted(torch.cat(features or [torch.empty(0)]), [digests[photo] for photo in photos], unreadable)


def _check(stamp: str, found: Extracted) -> str:
    return digest(stamp, found.features, "".join(found.digests), repr(found.unreadable))


def _file_stamp(photo: ImageFile) -> str:
    with contextlib.suppress(OSError):
        status = Path(getattr(photo, "tar", photo.path)).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return ""


def _reads(item: ImageFile) -> bool:
    with contextlib.suppress(UnreadableImage):
        return item.decode() is not None
    return False
