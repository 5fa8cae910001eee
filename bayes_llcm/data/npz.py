"""Features in an .npz file, read a few rows at a time. Nothing in it is unpickled."""

import math
import tokenize
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from bayes_llcm.data.tables.sheets import open_archive
from bayes_llcm.errors import InputError, first_line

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
        self._whole = np.frombuffer(file.read(), self.dtype).reshape(self.shape, order="F") if by_column else None

    def read(self, rows: int) -> np.ndarray:
        rows = min(rows, self.shape[0] - self._done)
        self._done += rows
        if self._whole is not None:
            return self._whole[self._done - rows : self._done]
        content = self._file.read(rows * math.prod(self.shape[1:]) * self.dtype.itemsize)
        values = np.frombuffer(content, self.dtype).reshape(rows, *self.shape[1:])
        return np.char.decode(values, "utf-8", "replace") if self.dtype.kind == "S" else values


@contextmanager
def open_npz(path: Path, roles: tuple[str, ...] = tuple(_NAMES)) -> Iterator[dict[str, Stream]]:
    """Whichever of `roles` it has. It must have "features"."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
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
            if stream.shape[0] != features.shape[0] or (role != "features" and stream.shape[1:] not in ((), (1,))):
                raise InputError(
                    f"The {role} of {path} have shape {stream.shape}. "
                    f"Give one for each of its {features.shape[0]} items."
                )
        yield streams
