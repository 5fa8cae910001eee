"""COCO's JSON, which FathomNet uses, as a record for each annotation."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from bayes_llcm.datasets.blanks import is_blank
from bayes_llcm.datasets.tables.cells import LEVELS, Cells, Frame, as_box, as_numbers, as_places, bounds_of
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES, Layout
from bayes_llcm.datasets.tables.sheets import as_cell, as_header
from bayes_llcm.errors import InputError

_OWN = ("annotation id", "image id", "file name", "category", "bbox", "url")


def _boxes(cells: Cells, frame: Frame) -> Frame:
    return as_places(cells.column("bbox", as_box, "4f8"))


COCO = Layout(
    "COCO",
    _OWN,
    COMMON_ROLES
    | {"image": ("file name",), "label": ("category",), "bbox": ("bbox",), "url": ("url",)}
    | {"photo width": ("photo width",), "photo height": ("photo height",)},
    ("annotation id", "image id"),
    adjust=_boxes,
)


def coco_records(coco: Any, path: Path) -> Iterator[dict[str, Any]]:
    """An image without any annotation gets a record with no label."""
    images, categories = _by_id(coco["images"], "images", path), _by_id(coco.get("categories", []), "categories", path)
    annotations, names, header_of = coco.get("annotations") or [], _class_names(categories), cache(as_header)
    annotated = {as_cell(each["image_id"]) for each in annotations}
    for number, each in enumerate([*annotations, *({"image_id": key} for key in images if key not in annotated)], 1):
        image_id, category_id = as_cell(each["image_id"]), as_cell(each.get("category_id"))
        if image_id not in images or (category_id and category_id not in categories):
            absent = f"image {image_id}" if image_id not in images else f"category {category_id}"
            raise InputError(f"Annotation {number} of {path} is of the {absent}, which it does not list. Add that.")
        image, category = images[image_id], categories.get(category_id, {})
        # Other plain fields become columns, such as a location for the group, or a machine's score.
        fields = (category | image | each).items()
        others = {header_of(key): value for key, value in fields if key != "id" and not isinstance(value, list | dict)}
        others |= {f"photo {side}": image.get(side) for side in ("width", "height")}
        url = image.get("coco_url") or image.get("flickr_url") or image.get("url")
        own = (each.get("id"), image_id, image["file_name"], names.get(category_id), _box(each), url)
        yield others | dict(zip(_OWN, own, strict=True))


def _class_names(categories: dict[str, dict[str, Any]]) -> dict[str, str]:
    """A name that repeats, such as "Brown", is told apart by its supercategory."""
    counts = Counter(as_cell(each["name"]) for each in categories.values())

    def path(category: dict[str, Any]) -> str:
        name, parent = as_cell(category["name"]), as_cell(category.get("supercategory"))
        return parent + LEVELS + name if counts[name] > 1 and not is_blank(parent) and parent != name else name

    return {key: path(each) for key, each in categories.items()}


def _by_id(entries: list[dict[str, Any]], what: str, path: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(as_cell(entry["id"]), entry) != entry:
            raise InputError(f"Two {what} of {path} have the id {entry['id']}. Give each its own.")
    return found


def _box(annotation: dict[str, Any]) -> str:
    """Its own, or else that of its outline or keypoints. With none, it labels the whole image."""
    points = annotation.get("keypoints") or []  # Each is x, y, and 0 if it was not placed.
    placed = [points[start : start + 2] for start in range(0, len(points) - 2, 3) if points[start + 2]]
    box, outline = annotation.get("bbox"), annotation.get("segmentation") or placed
    box = box if box != [0, 0, 0, 0] else None  # Some tools write this where they have no box.
    if not box and outline and isinstance(outline, list):
        x, y, width, height = bounds_of(as_numbers(json.dumps(outline)))
        box = [x - width / 2, y - height / 2, width, height]
    elif not box and outline:
        return "a mask"  # Refused by its line, since only its box can be read.
    return json.dumps(box) if box else ""
