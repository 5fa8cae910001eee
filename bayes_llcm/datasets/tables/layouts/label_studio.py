"""Label Studio's tasks, as it exports them and as we write them: a record for each image, point or region."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from bayes_llcm.datasets.tables.cells import LEVELS, PLACE, Cells, Frame, as_truth, bounds_of
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES, Layout
from bayes_llcm.datasets.tables.layouts.ours import OUR_COLUMNS
from bayes_llcm.datasets.tables.sheets import MEDIA, as_header
from bayes_llcm.errors import InputError, warn

_LABEL_KEYS = ("choices", "taxonomy", "labels", "rectanglelabels", "polygonlabels", "keypointlabels", "ellipselabels")
_PLACE = tuple(f"region {name}" for name in PLACE)
_OWN = ("task id", "image", "result", "is prediction", "in fractions", "original width", "original height", *_PLACE)


def _adjust(cells: Cells, frame: Frame) -> Frame:
    return {name: np.nan_to_num(cells.numbers(name)) for name in ("width", "height")} | {
        "machine": cells.flags("machine", as_truth),
        "fractions": cells.flags("fractions", as_truth),
        "clamps": cells.constant(True, bool),
        "tied": cells.flags("label", lambda cell: cell.startswith("[") and cell.endswith("]")),
    }


LABEL_STUDIO = Layout(
    "Label Studio",
    _OWN,
    COMMON_ROLES
    | {"image": ("image",), "label": ("result",), "machine": ("is prediction",), "fractions": ("in fractions",)}
    | {"photo width": ("original width",), "photo height": ("original height",), "url": ("image url",)}
    | {role: (column,) for role, column in zip(PLACE, _PLACE, strict=True)},
    ("task id",),
    coordinate=Cells.numbers,
    adjust=_adjust,
    fixed_units=True,
    passes_columns_on=True,
)


def label_studio_records(tasks: list[Any], path: Path) -> Iterator[dict[str, Any]]:
    """A project may ask several questions of an image or a region. The first gives the label."""
    rows = [(task, *row) for task in tasks for row in _regions(task, path)]
    questions: dict[bool, dict[str, None]] = {False: {}, True: {}}  # Of whole images, and of regions.
    for _, region, answers in rows:
        questions[_PLACE[0] in region] |= dict.fromkeys(answers)
    of_images, of_regions = (
        {id(row[0]) for row in rows if row[2] and (_PLACE[0] in row[1]) == kind} for kind in questions
    )
    if of_images & of_regions:  # Then what is asked of the image, such as its quality, is not one of their classes.
        questions = dict.fromkeys(questions, questions[True] | questions[False])
    for first, *others in dict.fromkeys(tuple(asked) for asked in questions.values() if len(asked) > 1):
        warn(f"The labels of {path} are the answers to {first!r}. It also has {others[0]!r}: see --label-column.")
    for task, region, answers in rows:
        data = {as_header(key): value for key, value in task["data"].items() if isinstance(value, str | int | float)}
        asked, image = list(questions[_PLACE[0] in region]), _image(task["data"])
        record: dict[str, Any] = {key: value for key, value in data.items() if key == "group" or key not in OUR_COLUMNS}
        if "decision" in data and "row" in data and _PLACE[0] not in region:  # We wrote it, for one point or region.
            region |= dict(zip(_PLACE, map(data.get, ("column", "row", "width", "height")), strict=True))
        record |= {as_header(name): answer for name, answer in answers.items() if len(asked) > 1}
        record |= dict.fromkeys(_OWN) | region | {"task id": task.get("id"), "result": asked and answers.get(asked[0])}
        is_web = image.startswith(("http://", "https://")) and "/data/local-files/" not in image
        yield record | ({"image": image, "image url": image} if is_web else {"image": unquote(image.split("?d=")[-1])})


def _image(data: dict[str, Any]) -> str:
    """A project's own template names the field."""
    files = (value for value in data.values() if isinstance(value, str) and MEDIA.search(value))
    return data.get("image") or next(files, "")


def _regions(task: dict[str, Any], path: Path) -> Iterator[tuple[dict[str, Any], dict[str, str]]]:
    """Each one's place, and its answers by question. Predictions count only where no person has answered."""
    by_people = [each for each in task.get("annotations") or [] if each["result"] and not each.get("was_cancelled")]
    predicted = [each for each in task.get("predictions") or [] if isinstance(each, dict)]  # Or only their ids.
    for annotation in by_people or predicted[:1] or [{"result": []}]:
        results = defaultdict(list)  # Those about one region share its id.
        for number, result in enumerate(annotation["result"]):
            if "rle" in (value := result.get("value", {})):
                raise InputError(f"{path} has brush masks, which are not read. Use boxes, polygons or keypoints.")
            results[result.get("id", number) if {"x", "points"} & value.keys() else None].append(result)
        for region_id, own in (results or {None: []}).items():
            answers = {each["from_name"]: label for each in own if (label := _label(each.get("value", {})))}
            if answers or region_id is not None or len(results) < 2:
                yield {"is prediction": not by_people} | ({} if region_id is None else _place(own[0])), answers


def _label(value: dict[str, Any]) -> str:
    """Several stay a list, to be left out as a tie."""
    chosen = [each for key in _LABEL_KEYS for each in value.get(key, ())]
    labels = [LEVELS.join(each) if isinstance(each, list) else str(each) for each in chosen]
    return f"[{', '.join(labels)}]" if len(labels) > 1 else "".join(labels)


def _place(result: dict[str, Any]) -> dict[str, Any]:
    """From percents. A rectangle turns about its top left corner, and an ellipse about its centre."""
    value, size = result["value"], (result.get("original_width"), result.get("original_height"))
    scale, angle = np.array(size if all(size) else (1, 1), dtype=float) / 100, math.radians(value.get("rotation") or 0)
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    corners = np.array(value["points"] if "points" in value else [[value["x"], value["y"]]]) * scale
    if "radiusX" in value:
        reach = np.hypot(*(np.diag([value["radiusX"], value["radiusY"]] * scale) @ turn))
        corners = corners + np.array([-reach, reach])
    elif "height" in value:  # A keypoint has only a width, which is that of its dot.
        corners = (
            corners + np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * [value["width"], value["height"]] * scale @ turn
        )
    place = dict(zip(_PLACE, np.round(bounds_of(corners.ravel().tolist()), 6).tolist(), strict=True))
    return place | {"in fractions": not all(size), "original width": size[0], "original height": size[1]}
