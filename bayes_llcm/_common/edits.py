"""Tells the files that we wrote from those that someone has edited since, so that no one's work is replaced.

A small hidden file beside each holds the SHA-256 of what we wrote.
"""

import filecmp
import hashlib
import itertools
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_llcm._common.files import followed, hidden_stem, is_stream, replacing, write_bytes
from bayes_llcm.errors import warn


def is_replaceable(path: Path) -> bool:
    """Whether nothing would be lost: it is absent, empty, a stream, or as we wrote it."""
    return not has_content(path) or _checksum(path) in _recorded(path)


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and not is_stream(path)


def record_checksum(path: Path, content: Path) -> None:
    """Call it before `content` becomes `path`. The last checksum stays valid, in case that step is never reached."""
    if not is_stream(path):
        write_bytes(_checksum_file(path), b"\n".join([_checksum(content), *_recorded(path)[:1], b""]))


def copy_beside(path: Path, word: str, content: Path) -> Path:
    """Copies `content` to a name that is free, such as report.WORD.html for report.html, and returns that."""
    words = (word + f"-{number}" * (number > 1) for number in itertools.count(1))
    names = (path.with_name(f"{path.stem}.{each}{path.suffix}") for each in words)
    copy = next(name for name in names if not name.exists() and not name.is_symlink())
    with replacing(copy) as scratch:
        shutil.copyfile(content, scratch)
    return copy


@contextmanager
def keeping_edits(paths: Iterable[Path]) -> Iterator[None]:
    """For a block that rewrites or deletes `paths`. A copy stays of each that may have held someone's work."""
    before = {path: _version(path) for path in paths}
    copies = {path: copy_beside(path, "kept", path) for path in before if not is_replaceable(path)}
    try:
        yield
    finally:
        for path, version in before.items():
            if has_content(path) and _version(path) != version:
                record_checksum(path, path)
        for path, copy in copies.items():
            if path.is_file() and filecmp.cmp(path, copy, shallow=False):
                copy.unlink()
            else:
                warn(f"{path} was not known to be ours and unedited, so what it held is kept as {copy.name}.")


def _version(path: Path) -> tuple[int, int] | None:
    """It changes when the file is replaced."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _recorded(path: Path) -> list[bytes]:
    return file.read_bytes().split() if (file := _checksum_file(path)).is_file() else []


def _checksum_file(path: Path) -> Path:
    target = followed(path)
    return target.with_name(f"{hidden_stem(target)}.bayes-llcm-checksum")
