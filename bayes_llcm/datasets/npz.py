"""Features in an .npz file, read a few rows at a time. Nothing in it is unpickled."""

import math
import tokenize
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from bayes_llcm._common.labels import as_labels, is_empty_text
from bayes_llcm.datasets.folders import UNKNOWN_SPLIT, split_named
from bayes_llcm.datasets.groups import tidy_groups
from bayes_llcm.datasets.items import Items, Provenance, in_chunks, make_items, texts
from bayes_llcm.datasets.tables.sheets import open_archive
from bayes_llcm.errors import InputError, first_line, warn

_MOST_BYTES = 1 << 38
_NAMES = {
    "features": ("features", "x", "embeddings"),
    "labels": ("labels", "y", "label"),
    "names": ("names", "items", "ids"),
    "splits": ("splits", "split"),
    "groups": ("groups", "group"),
}


class Stream:
    def __init__(self, file: IO[bytes], size: int, where: str) -> None:
        try:
            version = np.lib.format.read_magic(file)
            read_header = (
                np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            )
            self.shape, by_column, self.dtype = read_header(file)
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise InputError(f"{where} is damaged ({first_line(error)}). Save it again.") from error
        if self.dtype.kind not in "biufUS":
            raise InputError(f"{where} holds Python objects, which could run code. Save it as numbers, or astype(str).")
        if (
            not self.shape
            or not self.dtype.itemsize
            or math.prod(self.shape) * self.dtype.itemsize != size - file.tell()
        ):
            raise InputError(f"{where} must have a row for each item, and be as long as it says. Save it again.")
        self._file, self._done = file, 0
        self._whole = np.frombuffer(file.read(size), self.dtype).reshape(self.shape, order="F") if by_column else None

    def read(self, rows: int) -> np.ndarray:
        rows = min(rows, self.shape[0] - self._done)
        self._done += rows
        if self._whole is not None:
            return self._whole[self._done - rows : self._done]
        content = self._file.read(rows * math.prod(self.shape[1:]) * self.dtype.itemsize)
        values = np.frombuffer(content, self.dtype).reshape(rows, *self.shape[1:])
        return np.char.decode(values, "utf-8", "replace") if self.dtype.kind == "S" else values


def outline_npz(path: Path, labelled: bool, needs_labels: bool = True) -> Items:
    """Everything but the features, which are zeros that take no memory. Without `labelled`, only the groups."""
    with _opened(path, ("features", "names", "labels", "splits") if labelled else ("features", "names")) as streams:
        shape = streams.pop("features").shape
        if labelled and needs_labels and "labels" not in streams:
            raise InputError(
                f"{path} has no array named labels. Save one, with a label for each item, or pass the labels.csv of "
                "its review after it."
            )
        arrays = {role: stream.read(shape[0]) for role, stream in streams.items() if labelled}
    rows, origin = np.arange(shape[0]), Provenance("features", (path,), path)
    features, groups = np.broadcast_to(np.float32(0), shape), _groups(path, labelled)
    items = make_items(str(path), features, rows, photo_of=rows, groups=groups, provenance=origin)
    if not labelled:
        return items
    columns = {role: texts(map(str, as_labels(values, f"the {role} of {path}"))) for role, values in arrays.items()}
    splits = texts(map(split_named, given := columns.get("splits", items.splits)))
    if set(splits) - {""} == {UNKNOWN_SPLIT}:
        raise InputError(f"{path} has the split {given[splits != ''][0]!r}. Use train, validation or test.")
    names = columns["names"] if "names" in columns else texts(map(str, rows))
    if len(set(names)) < len(names):
        raise InputError(f"{path} gives two items the name {Counter(names).most_common(1)[0][0]!r}. Give each its own.")
    labels = texts("" if is_empty_text(label) else label for label in columns.get("labels", items.labels))
    return replace(items, images=names, labels=labels, splits=splits)


def _groups(path: Path, needed: bool) -> np.ndarray | None:
    """Predictions can do without groups that cannot be read."""
    try:
        with _opened(path, ("features", "groups")) as streams:
            if "groups" not in streams:
                return None
            distinct, codes = np.unique(streams["groups"].read(streams["groups"].shape[0]), return_inverse=True)
    except InputError as error:
        if needed:
            raise
        warn(f"The groups are not used. {error}")
        return None
    names = texts(str(each if isinstance(each, str) or each % 1 else int(each)) for each in distinct.tolist())
    return tidy_groups(names, str(path))[codes.reshape(-1)]


def npz_features(path: Path) -> np.ndarray:
    """All of them, for training."""
    with _opened(path, ("features",)) as streams:
        features = streams["features"].read(streams["features"].shape[0])
    check_fits_float32(features, str(path))
    features = features.astype(np.float32)
    if not (finite := np.isfinite(features).all(1)).all():
        raise InputError(f"Row {finite.argmin()} of {path} holds NaN or infinity. Mend or remove that item.")
    return features


def check_fits_float32(features: np.ndarray, source: str, names: Sequence[str] | None = None) -> None:
    """Refuses a column so far from zero that rounding to float32 would change it by over 1% of its deviation."""
    if np.can_cast(features.dtype, np.float32):
        return
    sample = features[:: max(1, len(features) // 2000)].astype(np.float64)
    with np.errstate(all="ignore"):  # NaN and infinity are refused elsewhere.
        spread, error = (sample - sample[0]).std(0), (sample.astype(np.float32) - sample).std(0)
        is_lost = (error > 0.01 * spread) & (spread > 1e-14 * np.abs(sample[0]))  # Less is float64's own rounding.
    for column in np.flatnonzero(is_lost)[:1]:
        name = repr(names[column]) if names else f"number {column} (from 0)"
        raise InputError(
            f"{source} has a column, {name}, that varies by only {spread[column]:.2g} around {sample[0, column]:.6g}. "
            "Features are kept as float32, which would round that away. Subtract the column's offset, such as its "
            "mean, and subtract the same from new data."
        )


def npz_chunks(outline: Items, size: int, chosen: np.ndarray | None) -> Iterator[Items]:
    """The outline's items that are `chosen`, with their features and names."""
    with _opened(outline.provenance.paths[0], ("features", "names")) as streams:
        for start in range(0, len(outline), size):
            chunk, features = outline[start : start + size], streams["features"].read(size).astype(np.float32)
            names = streams["names"].read(size).reshape(-1) if "names" in streams else chunk.images
            chunk = replace(chunk, photos=features, photo_of=np.arange(len(features)), images=texts(map(str, names)))
            if chosen is None:
                yield chunk
            elif (kept := chosen[start : start + size]).any():
                yield from in_chunks(chunk[kept], size)


@contextmanager
def _opened(path: Path, roles: tuple[str, ...]) -> Iterator[dict[str, Stream]]:
    """Whichever of `roles` it has. It must have "features"."""
    with open_archive(path, _MOST_BYTES) as archive, ExitStack() as files:
        members = {member.filename.removesuffix(".npy").lower(): member for member in archive.infolist()}
        streams = {}
        for role in roles:
            if member := next((members[name] for name in _NAMES[role] if name in members), None):
                where = f"{member.filename} in {path}"
                streams[role] = Stream(files.enter_context(archive.open(member)), member.file_size, where)
        features = streams.get("features")
        if features is None or len(features.shape) != 2 or features.dtype.kind in "US" or 0 in features.shape:
            raise InputError(
                f"{path} needs an array of numbers named features, over (items, features). "
                f"It has: {', '.join(members)}."
            )
        for role, stream in streams.items():
            if role == "labels" and stream.shape[1:] not in ((), (1,)):
                as_labels(stream.read(stream.shape[0]), f"the labels of {path}")  # Its refusal says what they are.
            if stream.shape[0] != features.shape[0] or (role != "features" and stream.shape[1:] not in ((), (1,))):
                raise InputError(
                    f"The {role} of {path} have shape {stream.shape}. "
                    f"Give one for each of its {features.shape[0]} items."
                )
        yield streams
