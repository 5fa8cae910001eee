"""Folders of photos, and class folders: ROOT/<class>/* or ROOT/<split>/<class>/*."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bayes_llcm.datasets.blanks import is_blank
from bayes_llcm.datasets.items import Items, Provenance, make_items, texts
from bayes_llcm.errors import InputError, some, warn
from bayes_llcm.inputs.images import EXTENSIONS, ImageFile

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
UNKNOWN_SPLIT = "Its split is not train, validation or test"
NO_CLASS_FOLDER, OUTSIDE_SPLITS = "In no class folder", "Outside the train, validation and test folders"
YOLO = (
    "is in YOLO's format, which is not read. Export it as COCO JSON, or as a table with the columns image, label, "
    "x_center, y_center, width and height, and pass --fractions."
)
YOLO_LINE = re.compile(r"\d+( [01](\.\d+)?){4,}")
CPCE = (
    "is in CPCe's format, which is not read. Import the .cpc files into CoralNet or CoralNet-Toolbox and export "
    "them as CSV, or make a table with the columns image, row, column and label."
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_LAYOUT = "Expected ROOT/<class>/<image>, or ROOT/<split>/<class>/<image> with train, validation and test."


def split_named(text: str) -> str:
    """One of the three splits, "" for none, or else `UNKNOWN_SPLIT`."""
    return "" if is_blank(text) else SPLIT_NAMES.get(text.lower(), UNKNOWN_SPLIT)


def from_class_folders(root: Path) -> Items:
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}. {_LAYOUT}")
    files = list(_visible_files(root, (), frozenset()))
    images = [parts for parts in files if _is_image(parts)]
    others = ["/".join(parts) for parts in files if parts[-1] and not _is_image(parts)]
    left_out: dict[str, list[str]] = {NO_CLASS_FOLDER: [], OUTSIDE_SPLITS: [], "Not an image, by its extension": others}
    left_out["Empty folder"] = ["/".join(parts[:-1]) for parts in files if not parts[-1] and len(parts) > 1]
    has_splits, rows = _has_splits(images), []
    for parts in images:
        split = SPLIT_NAMES.get(parts[0].lower(), "") if has_splits else ""
        folders = parts[1:-1] if split else parts[:-1]
        if folders and bool(split) == has_splits:
            rows.append(("/".join(parts), split, folders))
        else:
            left_out[OUTSIDE_SPLITS if folders else NO_CLASS_FOLDER].append("/".join(parts))
    classes = {folders[0] for _, _, folders in rows}
    _refuse_other_formats(root, images, others, len(classes))
    tables = [root / name for name in others if name.lower().endswith(_TABLE_SUFFIXES)]
    advice = f"If the labels are in its tables, pass those instead: {some(tables)}."
    if len(classes) == 1 and tables:
        warn(f"{root} is read as class folders, and has only {min(classes)!r}. {advice}")
    if not rows:
        found = f"{len(images)} images, but none in a class folder" if images else "no images"
        if not images and others:
            found += f" that we can read, only files such as {others[0]}. Save them as JPEG, PNG or TIFF"
        raise InputError(f"{root} holds {found}. {advice if tables else _LAYOUT}")
    names, splits, below = zip(*rows, strict=True)
    _warn_if_classes_lie_deeper(root, below)
    return replace(
        _photos(root, names, root),
        labels=texts(folders[0] for folders in below),
        splits=texts(splits),
        left_out={reason: names for reason, names in left_out.items() if names},
    )


def _refuse_other_formats(root: Path, images: list[tuple[str, ...]], others: list[str], classes: int) -> None:
    """Those with a file of labels for each photo, whose folders would pass for classes."""
    stems = {Path(parts[-1]).stem for parts in images} if others else set()
    beside = [file for file in map(Path, others) if file.stem in stems or not images]
    if any(file.suffix.lower() == ".cpc" for file in beside):
        raise InputError(f"{root} {CPCE}")
    # Class folders may have a caption beside each photo.
    notes = [file for file in beside if images and file.suffix == ".txt"]
    if any(classes < 2 or "labels" in file.parts or _starts_as_yolo(root / file) for file in notes[:100]):
        raise InputError(f"{root} {YOLO}")


def _starts_as_yolo(path: Path) -> bool:
    with suppress(OSError), path.open(errors="replace") as file:
        return YOLO_LINE.match(file.read(200)) is not None
    return False


def from_photos(root: Path) -> Items:
    """A folder's images at any depth, or one photo, without labels."""
    if not root.is_dir():
        return _photos(root.parent, [root.name], root)
    names, others = list_files(root)
    if not names:
        raise InputError(f"{root} holds no images. We read {', '.join(sorted(EXTENSIONS))}.")
    if others:
        warn(
            f"{len(others):,} files in {root} are not images by their extension, such as {others[0]}. They get no row."
        )
    return _photos(root, names, root)


def _photos(root: Path, names: Sequence[str], given: Path) -> Items:
    photos = [ImageFile(root / name) for name in names]
    return make_items(str(given), photos, texts(names), provenance=Provenance("folder", (given,), root))


def _warn_if_classes_lie_deeper(root: Path, below: Sequence[tuple[str, ...]]) -> None:
    """`below` holds each image's folders, from its class down."""
    if all(len(folders) > 1 for folders in below):
        pairs = {(folders[0], folders[1]) for folders in below}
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
