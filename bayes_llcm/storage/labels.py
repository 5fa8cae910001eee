"""The labelled items behind a model, kept beside it so that `review` can show them, doubt them and refit."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from bayes_llcm.data.finding import TarImage
from bayes_llcm.data.images import ImageFile

_TEXTS = ["key", "digest", "name", "label", "split", "group"]
_FLAGS = ["doubted", "answered"]


@dataclass(frozen=True, eq=False)
class LabelSet:
    """A row an item in each. In `table`, a split is "train", "calibration" or "test"; a group is never empty.

    `doubted` marks labels that came flagged, and `answered` those from a review. `probs` and `spread` are
    cross-validated, and NaN where an item was not scored.
    """

    table: pd.DataFrame
    photos: list[ImageFile | None]
    places: np.ndarray
    features: torch.Tensor
    probs: np.ndarray
    spread: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def encode(self, folder: Path) -> bytes:
        """`folder` is the model's. Photos are also found from there, so that a project can move whole."""
        numbers: dict[ImageFile | None, int] = {}
        photo_of = [numbers.setdefault(photo, len(numbers)) for photo in self.photos]
        record = {"table": self.table[_TEXTS + _FLAGS].to_dict("list"), "photos": list(map(_encode_photo, numbers))}
        text = json.dumps(record | {"folder": str(folder.absolute()) if any(numbers) else ""}).encode()
        arrays = {"record": np.frombuffer(text, np.uint8), "photo_of": np.array(photo_of, dtype=np.int64)}
        arrays |= {"places": self.places, "probs": self.probs, "spread": self.spread}
        tensors = {name: torch.tensor(each).contiguous() for name, each in arrays.items()}
        return safetensors.torch.save(tensors | {"features": self.features.float().contiguous()})

    @classmethod
    def decode(cls, content: bytes, folder: Path) -> "LabelSet":
        tensors = safetensors.torch.load(content)
        record = json.loads(tensors["record"].numpy().tobytes())
        photos = [_decode_photo(each, record["folder"], folder) for each in record["photos"]]
        places, probs, spread = (tensors[name].numpy() for name in ("places", "probs", "spread"))
        table = pd.DataFrame(record["table"], dtype=object).astype(dict.fromkeys(_FLAGS, bool))
        return cls(
            table, [photos[each] for each in tensors["photo_of"].tolist()], places, tensors["features"], probs, spread
        )


def _encode_photo(photo: ImageFile | None) -> Any:
    if isinstance(photo, TarImage):
        return [str(photo.tar.absolute()), photo.start, photo.size]
    return None if photo is None else [str(Path(photo.path).absolute())]


def _decode_photo(saved: Any, then: str, now: Path) -> ImageFile | None:
    if saved is None:
        return None
    path = Path(saved[0])
    if not path.exists() and path.anchor and path.anchor == Path(then).anchor:
        path = Path(os.path.normpath(now.absolute() / os.path.relpath(path, then)))
    return ImageFile(path) if len(saved) == 1 else TarImage(path, tar=path, start=saved[1], size=saved[2])
