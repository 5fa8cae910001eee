"""Features on disk: one SQLite file for each backbone, one row for each input."""

import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from bayes_llcm._common.files import cache_folder
from bayes_llcm.errors import warn


class FeatureCache:
    """Only ever saves time: a damaged row is a miss, and a file that fails is given up with a warning.

    With `half`, it keeps 16 bits a feature. The caller rounds them first, so that a hit equals a miss.
    """

    def __init__(self, fingerprint: str, half: bool = False) -> None:
        self._type = "<f2" if half else "<f4"
        self._path = cache_folder() / "features" / f"{fingerprint[:32]}.sqlite"
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        with self._guarded():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, checksum INTEGER, vector BLOB)"
            )

    def get(self, key: str) -> torch.Tensor | None:
        with self._guarded():
            if self._database is not None:
                query = "SELECT checksum, vector FROM features WHERE key = ?"
                for checksum, vector in self._database.execute(query, (key,)).fetchall():
                    if isinstance(vector, bytes) and zlib.crc32(vector) == checksum:
                        return torch.from_numpy(np.frombuffer(vector, self._type).astype(np.float32))
        return None

    def put(self, keys: Sequence[str], features: torch.Tensor) -> None:
        vectors = [row.tobytes() for row in features.numpy().astype(self._type)]
        rows = zip(keys, map(zlib.crc32, vectors), vectors, strict=True)
        with self._guarded():
            if self._database is not None:
                with self._database:
                    self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (OSError, sqlite3.Error) as error:
                self.close()
                warn(
                    f"Going on without the feature cache {self._path} ({error}). "
                    "Delete that file, free some space, or set BAYES_LLCM_CACHE to another folder."
                )
