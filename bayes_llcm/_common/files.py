"""Files that appear whole or not at all, and limits on those that are read."""

import csv
import errno
import hashlib
import itertools
import json
import math
import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs

from bayes_llcm.errors import InputError

T = TypeVar("T")
_DEEPEST_JSON = 100
# Text and features shrink to a fifth or a thirtieth when packed. One repeated byte shrinks to a thousandth.
_MOST_PACKING, _ALWAYS_UNPACKED = 100, 64 << 20


def cache_folder() -> Path:
    return Path(os.environ.get("BAYES_LLCM_CACHE") or platformdirs.user_cache_path("bayes_llcm"))


@contextmanager
def replacing(path: Path, tidy: bool = True) -> Iterator[Path]:
    """Yields a scratch path, whose content goes to `path` if the block ends well.

    A symlink stays, and its target is replaced. A pipe or device is written into.
    `tidy` first removes what a killed writer of the same path left. It lists the folder.
    """
    with _naming_faults(path), _pouring(path) if is_stream(path) else _renaming(followed(path), tidy) as scratch:
        yield scratch


@contextmanager
def _renaming(path: Path, tidy: bool) -> Iterator[Path]:
    stem = hidden_stem(path)
    scratch = path.with_name(f"{stem}.{os.getpid()}.{uuid.uuid4().hex[:8]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if tidy:
            _remove_abandoned(path.parent.glob(f"{stem}.*.partial"))
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # There may be no earlier file, and some drives have no permissions.
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _pouring(stream: Path) -> Iterator[Path]:
    """Through a scratch file, since some writers seek, or rename a file of their own onto the path."""
    with tempfile.TemporaryDirectory() as folder:
        yield (scratch := Path(folder) / "content")
        # Opening standard output anew would empty a file that the shell appends to.
        target = os.dup(1) if is_standard_output(stream) else stream
        with scratch.open("rb") as source, open(target, "wb") as sink:  # noqa: PTH123
            sys.stdout.flush()
            shutil.copyfileobj(source, sink)


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        raise
    except OSError as error:
        fix = "Free some space or choose" if error.errno in (errno.ENOSPC, None) else "Choose"
        raise InputError(f"Cannot write {path}: {error.strerror or error}. {fix} another place.") from error


def followed(path: Path) -> Path:
    """Where `path` leads through any symlinks, whether or not a file is there yet."""
    return Path(os.path.realpath(path))


def hidden_stem(path: Path) -> str:
    """Names the hidden files that belong to `path`. It is short, however long that name is."""
    return f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"


def is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device such as a terminal, or standard output. A disk or a socket is refused."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or is_standard_output(path):
        return True
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "It is a folder" if stat.S_ISDIR(mode) else "It is not a file")
    return False


def check_writable_file(path: Path) -> None:
    """Fails now where `replacing` would fail after the work, and at a read-only file. It leaves nothing behind."""
    with _naming_faults(path):
        if is_stream(path):  # It is not opened, since closing a pipe tells its reader that the data has ended.
            if not is_standard_output(path) and not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            return
        if path.exists():
            path.open("ab").close()  # On Windows this also finds a file that a spreadsheet has open.
        _try_writing_in(followed(path).parent)


def check_writable_folder(folder: Path) -> None:
    with _naming_faults(folder):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder.")
        _try_writing_in(followed(folder))


def _try_writing_in(folder: Path) -> None:
    """Or in the nearest folder above it that exists. Permissions alone would miss a read-only or full drive."""
    with tempfile.TemporaryFile(buffering=0, dir=next(filter(Path.exists, (folder, *folder.parents)))) as file:
        file.write(b"0")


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
    check_writable_folder(folder)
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


def check_unpacked_size(path: Path, size: int) -> None:
    """Refuses a small file that would fill the memory. `size` is what its headers say that it holds, in bytes."""
    if size > max(_ALWAYS_UNPACKED, _MOST_PACKING * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to {size >> 20:,} MiB, which is over the limit of {_MOST_PACKING} times its own size. "
            "If you trust it, unpack it or save it without compression."
        )


def parse_json(content: str | bytes) -> Any:
    """As `json.loads`. JSON so deep that it could exhaust Python's stack, here or later, is a ValueError too."""
    with suppress(RecursionError):
        value = json.loads(content)
        level: list[Any] = [[value]]
        for _ in range(_DEEPEST_JSON + 1):
            contents = (each.values() if isinstance(each, dict) else each for each in level)
            level = [each for each in itertools.chain.from_iterable(contents) if isinstance(each, (dict, list))]
            if not level:
                return value
    raise ValueError(f"it is nested deeper than the limit of {_DEEPEST_JSON} levels")


def read_by_manifest(manifest: Path, read: Callable[[Any], T]) -> T:
    """Calls `read` on the manifest's JSON, and again if a writer replaced the files meanwhile."""
    while True:
        written = manifest.stat().st_mtime_ns
        try:
            return read(parse_json(manifest.read_bytes()))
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
    with replacing(path) as scratch:
        fill_csv(scratch, header, rows)


def fill_csv(scratch: Path, header: Sequence[str], rows: Iterable[Sequence[object]], verbatim: bool = False) -> None:
    """UTF-8 with the mark that spreadsheets need. Text that they would run as a formula gets a leading '.

    `verbatim` adds none. It is for a program that would take the ' as part of the text.
    """
    with scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        lines = itertools.chain([header], rows)
        csv.writer(file).writerows(lines if verbatim else ([_inert(cell) for cell in row] for row in lines))


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet might run it."""
    return cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r")


def as_typed(cell: str) -> str:
    """Undoes `_inert`."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    # A ' of the user's own is doubled, so that dropping one always gives the text back.
    return f"'{cell}" if isinstance(cell, str) and (is_formula(cell) or cell[:1] == "'") else cell
