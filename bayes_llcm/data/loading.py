"""`load_dataset`: from folders, tables or features to labelled items."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from bayes_llcm._labels import as_labels
from bayes_llcm.data.classes import Merge
from bayes_llcm.data.dataset import LabelledImages, texts
from bayes_llcm.data.folders import SPLIT_NAMES, list_class_folders
from bayes_llcm.data.images import ImageFile
from bayes_llcm.data.npz import open_npz
from bayes_llcm.data.survey import STATES, Reading, Survey
from bayes_llcm.errors import InputError

NO_CLASS_FOLDER = "In no class folder"
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def load_dataset(
    path: Paths,
    *,
    images: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    group_pattern: str | None = None,
    merge: Merge = None,
    level: int | None = None,
    patch_size: int | Sequence[int] | None = None,
) -> LabelledImages:
    """Reads class folders, features in an .npz, or one or more label tables. No image is decoded.

    `images` is the folder of a table's images; by default, the table's own. `columns` names its "image",
    "label", "split", "group", "x" and "y" where the header does not. `group_pattern` finds the dive or site
    in an image's name. `merge`, a mapping or a file, and `level` join labels into classes. `patch_size` is
    the side of a point's patch in pixels, or several sides. docs/data.md has the formats.
    """
    return read(as_paths(path), Reading(images, columns or {}, group_pattern, merge, level, patch_size))


def as_paths(given: Paths) -> list[Path]:
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else list(dict.fromkeys(map(Path, given)))
    if not paths:
        raise InputError("No data was given. Pass a folder, a table or an .npz file.")
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Pass a folder of images, a table or an .npz file.")
        if len(paths) > 1 and kind_of([path]) != "tables":
            raise InputError(f"Only tables can be given several at once, and {path} is not one. Pass it alone.")
    return paths


def kind_of(paths: Sequence[Path], reading: Reading | None = None) -> str:
    kind = "folder" if paths[0].is_dir() else "features" if paths[0].suffix.lower() == ".npz" else "tables"
    if kind != "tables" and reading is not None:
        for name in ("images", "columns", "patch_size"):
            if getattr(reading, name):
                raise InputError(f"{name} is for a table, and {paths[0]} is not one. Leave it out.")
    return kind


def read(paths: Sequence[Path], reading: Reading) -> LabelledImages:
    if (kind := kind_of(paths, reading)) == "tables":
        return Survey.read(paths, reading).dataset(reading.patch_size)
    data = _from_folders(paths[0]) if kind == "folder" else _from_npz(paths[0])
    groups = data.groups if reading.group_pattern is None else reading.groups_from(data.names)
    return replace(data, labels=reading.classes_from(data.labels), groups=groups)


def _from_npz(path: Path) -> LabelledImages:
    with open_npz(path) as streams:
        if "labels" not in streams:
            raise InputError(f"{path} has no array named labels. Save one, with a label for each item.")
        arrays = {role: stream.read(stream.shape[0]) for role, stream in streams.items()}
    features = arrays.pop("features").astype(np.float32)
    columns = {role: texts(map(str, as_labels(values, f"the {role} of {path}"))) for role, values in arrays.items()}
    if not (finite := np.isfinite(features).all(1)).all():
        raise InputError(f"Row {finite.argmin()} of {path} holds NaN or infinity. Mend or remove that item.")
    splits = columns.get("splits", texts([""] * len(features)))
    if odd := [split for split in splits if split and split.lower() not in SPLIT_NAMES]:
        raise InputError(f"{path} has the split {odd[0]!r}. Use train, validation or test.")
    names = columns.get("names", texts(map(str, range(len(features)))))
    if len(set(names)) < len(names):
        raise InputError(f"{path} gives two items the name {Counter(names).most_common(1)[0][0]!r}. Give each its own.")
    splits = texts(SPLIT_NAMES.get(split.lower(), "") for split in splits)
    data = LabelledImages(str(path), features, names, columns["labels"], splits, columns.get("groups"))
    return data._without(data.labels == "", STATES["unlabelled"])


def _from_folders(root: Path) -> LabelledImages:
    listing = list_class_folders(root)
    left_out = {
        NO_CLASS_FOLDER: listing.unlabelled,
        "Outside the train, validation and test folders": listing.outside_splits,
        "Not an image, by its extension": listing.not_images,
        "Empty folder": listing.empty_folders,
    }
    return LabelledImages(
        str(root),
        [ImageFile(root / name) for name in listing.paths],
        texts(listing.paths),
        texts(listing.labels),
        texts(split or "" for split in listing.splits),
        left_out={reason: names for reason, names in left_out.items() if names},
    )


def digits() -> LabelledImages:
    """The 1,797 handwritten digits inside scikit-learn, 8 × 8 pixels each."""
    from sklearn.datasets import load_digits

    data = load_digits()
    images = [Image.fromarray(pixels) for pixels in (data.images * 15).astype(np.uint8)]
    names = texts(f"digit {row}" for row in range(len(images)))
    return LabelledImages("digits", list(images), names, texts(map(str, data.target)), texts([""] * len(images)))
