"""A comparison's items in its manifest: enough to find each image, patch or row of features again."""

from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm.data.dataset import LabelledImages, texts
from bayes_llcm.data.finding import TarImage
from bayes_llcm.data.images import ImageFile
from bayes_llcm.data.loading import digits, load_dataset
from bayes_llcm.data.patches import Patch
from bayes_llcm.errors import InputError


def files_of(data: LabelledImages, root: Path) -> list[dict[str, Any]]:
    """For the items of a table, whose names are not their paths."""

    def entry(item: ImageFile) -> dict[str, Any]:
        found: dict[str, Any] = {"path": Path(item.path).relative_to(root).as_posix()}
        if isinstance(item, TarImage):
            found["tar"] = [item.tar.relative_to(root).as_posix(), item.start, item.size]
        return found | ({"boxes": item.boxes} if isinstance(item, Patch) else {})

    return [entry(item) for item in data.items]


def listed(data: LabelledImages) -> dict[str, Any]:
    return {name: getattr(data, name) for name in ("names", "labels", "splits", "groups", "left_out")}


def restored(record: dict[str, Any], about: dict[str, Any]) -> LabelledImages:
    names, labels, splits = (texts(record[name]) for name in ("names", "labels", "splits"))
    groups = texts(record["groups"]) if record.get("groups") else None
    items = _items(names, about)
    if len({len(each) for each in (names, labels, splits, items, names if groups is None else groups)}) > 1:
        raise ValueError("its lists of items differ in length")
    return LabelledImages(about["data"], items, names, labels, splits, groups, record["left_out"])


def _items(names: np.ndarray, about: dict[str, Any]) -> Any:
    root = Path(about["root"] or "")
    if about["root"] is not None and root.suffix.lower() != ".npz":
        return [_image(root, entry) for entry in about.get("files") or ({"path": name} for name in names)]
    try:
        whole = digits() if about["root"] is None else load_dataset(root)
        row_of = {name: row for row, name in enumerate(whole.names)}
        return whole._where([row_of[name] for name in names]).items
    except (InputError, KeyError):  # The features have moved, and the stacks can be scored without them.
        return np.empty((len(names), 0))


def _image(root: Path, entry: dict[str, Any]) -> ImageFile:
    if "tar" in entry:
        tar, start, size = entry["tar"]
        return TarImage(root / entry["path"], tar=root / tar, start=start, size=size)
    if "boxes" in entry:
        return Patch(root / entry["path"], boxes=tuple(box and tuple(box) for box in entry["boxes"]))
    return ImageFile(root / entry["path"])
