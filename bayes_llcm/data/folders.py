"""Class folders: ROOT/<class>/* or ROOT/<split>/<class>/*."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bayes_llcm.data.images import EXTENSIONS
from bayes_llcm.errors import InputError, warn

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_LAYOUT = "Expected ROOT/<class>/<image>, or ROOT/<split>/<class>/<image> with train, validation and test."


@dataclass
class Listing:
    """What a folder holds, by path from its root. `splits` is None for each image where it has none."""

    paths: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    not_images: list[str] = field(default_factory=list)
    outside_splits: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)


def list_class_folders(root: Path) -> Listing:
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}. {_LAYOUT}")
    files = list(_visible_files(root, (), frozenset()))
    images = [parts for parts in files if _is_image(parts)]
    has_splits = _has_splits(images)
    listing = Listing(not_images=["/".join(parts) for parts in files if parts[-1] and not _is_image(parts)])
    listing.empty_folders = ["/".join(parts[:-1]) for parts in files if not parts[-1] and len(parts) > 1]
    for parts in images:
        path = "/".join(parts)
        split = SPLIT_NAMES.get(parts[0].lower()) if has_splits else None
        folders = parts[1:-1] if split else parts[:-1]
        if not folders:
            listing.unlabelled.append(path)
        elif has_splits and not split:
            listing.outside_splits.append(path)
        else:
            listing.paths.append(path)
            listing.labels.append(folders[0])
            listing.splits.append(split)
    if not listing.paths:
        found = f"{len(images)} images, but none in a class folder" if images else "no images"
        if not images and listing.not_images:
            found += f" that we can read, only files such as {listing.not_images[0]}. Save them as JPEG, PNG or TIFF"
        raise InputError(f"{root} holds {found}. {_LAYOUT}")
    _warn_if_classes_lie_deeper(root, listing)
    return listing


def _warn_if_classes_lie_deeper(root: Path, listing: Listing) -> None:
    below = [path.split("/")[bool(split) :] for path, split in zip(listing.paths, listing.splits, strict=True)]
    if all(len(parts) > 2 for parts in below):
        pairs = {(parts[0], parts[1]) for parts in below}
        if len({inner for _, inner in pairs}) < len(pairs):
            outer, inner = min(pairs)
            warn(
                f"The classes of {root} are taken to be folders such as {outer!r}, but those hold subfolders "
                f"that share names. If {inner!r} is a class, arrange the images as ROOT/<class>/<image>."
            )


def list_files(root: Path) -> tuple[list[str], list[str]]:
    """The visible images at any depth, and the other files, by their paths from the root."""
    files = [parts for parts in _visible_files(root, (), frozenset()) if parts[-1]]
    images, others = (["/".join(parts) for parts in files if _is_image(parts) == kind] for kind in (True, False))
    return images, others


def _has_splits(images: list[tuple[str, ...]]) -> bool:
    """A folder named "train" with images directly inside, beside one named "truck", is a class."""
    named_as_split = [parts for parts in images if len(parts) > 1 and parts[0].lower() in SPLIT_NAMES]
    in_folders = sum(len(parts) > 1 for parts in images)
    return any(len(parts) > 2 for parts in named_as_split) or len(named_as_split) == in_folders


def _is_image(parts: tuple[str, ...]) -> bool:
    return Path(parts[-1]).suffix.lower() in EXTENSIONS


def _visible_files(folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[tuple[str, ...]]:
    """Paths as their parts, sorted. An empty folder gives a last part of ""."""
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error
    if not entries:
        yield (*parts, "")
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _visible_files(Path(entry.path), (*parts, entry.name), above | {real})
        else:
            yield (*parts, entry.name)
