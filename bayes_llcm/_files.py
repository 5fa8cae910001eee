"""Files that appear whole or not at all."""

import csv
import hashlib
import itertools
import json
import math
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs

from bayes_llcm.errors import InputError

T = TypeVar("T")


def cache_folder() -> Path:
    return Path(os.environ.get("BAYES_LLCM_CACHE") or platformdirs.user_cache_path("bayes_llcm"))


@contextmanager
def replacing(path: Path, tidy: bool = True) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` if the block ends well.

    `tidy` first removes what a killed writer of the same path left. It lists the folder.
    """
    stem = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"
    scratch = path.with_name(f"{stem}.{os.getpid()}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if tidy:
                _remove_abandoned(path.parent.glob(f"{stem}.*.partial"))
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place."
        ) from error


def _remove_abandoned(scratches: Iterable[Path]) -> None:
    for scratch in scratches if os.name == "posix" else ():  # On Windows, os.kill(pid, 0) would disturb the process.
        try:
            os.kill(int(scratch.name.split(".")[2]), 0)
        except ProcessLookupError:
            scratch.unlink(missing_ok=True)
        except (OSError, ValueError, OverflowError):
            continue


def claim_folder(folder: Path, kind: str) -> None:
    """Marks a new or empty folder as holding our `kind` of result, and refuses any other."""
    marker = folder / f".bayes-llcm-{kind}"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the {kind}.")
    # In this order, since another process that is claiming the folder writes its marker before its files.
    if any(folder.glob("[!.]*")) and not marker.exists():
        raise InputError(f"{folder} holds files that are not a {kind} of ours. Name a new or empty folder.")
    write_bytes(marker, f"bayes-llcm made this folder, and may replace the {kind} in it.\n".encode())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time, since each deletes the files that its own manifest does not name."""
    try:
        lock = filelock.FileLock(folder / ".lock").acquire()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror or error}. Choose another place.") from error
    with lock:
        yield


def read_by_manifest(manifest: Path, read: Callable[[Any], T]) -> T:
    """Calls `read` on the manifest's JSON, and again if a writer replaced the files meanwhile."""
    while True:
        written = manifest.stat().st_mtime_ns
        try:
            return read(json.loads(manifest.read_bytes()))
        except (OSError, InputError):
            if manifest.stat().st_mtime_ns == written:
                raise


def write_bytes(path: Path, content: bytes, tidy: bool = True) -> None:
    with replacing(path, tidy) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(_plain(value), indent=1, allow_nan=False) + "\n").encode())


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity: what is undefined is null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """UTF-8 with the mark that spreadsheets need. Text that they would run as a formula gets a leading '."""
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in itertools.chain([header], rows))


def as_typed(cell: str) -> str:
    """Undoes `_inert`."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    # A ' of the user's own is doubled, so that dropping one always gives the text back.
    risky = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("'", "\t", "\r"))
    return f"'{cell}" if risky else cell
