"""Paths as they are saved: relative to the saved folder, so that they say nothing of the folders above it."""

import os
from pathlib import Path


def relative_path(path: str | os.PathLike[str], folder: Path) -> str:
    """Absolute only where no relative path exists, as on another of Windows's drives."""
    path, folder = Path(path).resolve(), folder.resolve()
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()


def path_from(folder: Path, saved: str) -> Path:
    return Path(os.path.normpath(folder.resolve() / saved))
