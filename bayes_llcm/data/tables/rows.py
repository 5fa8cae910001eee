"""Any layout's sheet as one frame, with a row for each label.

Its columns are `sheet`, `line`, `image`, `label` ("" for none), `machine`, `primary`, `doubted`, `split`, `group`,
`url`, `shape` ("image", "point" or "region"), and the input's ids as "id NAME". A point is at `x`, `y`
and a region has that centre, `width` and `height`: in pixels, or in fractions where `fractions` is set.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.data.folders import SPLIT_NAMES
from bayes_llcm.data.tables import layouts
from bayes_llcm.data.tables.layouts import Layout
from bayes_llcm.data.tables.sheets import Sheet
from bayes_llcm.errors import InputError, warn

LEVELS = " > "
_BLANKS = {"", "nan", "na", "n/a", "null", "none", "#n/a"}
_TRUTHS = {"true": True, "1": True, "yes": True, "t": True, "false": False, "0": False, "no": False, "f": False}


def frame_of(sheet: Sheet, layout: Layout) -> pd.DataFrame:
    def column(role: str, convert: Callable[[str], Any] = str, kind: Any = object, absent: Any = "") -> Any:
        """Converts each distinct cell once. A cell that `convert` refuses is named by its line."""
        if role not in layout.found:
            return np.broadcast_to(np.array(absent, dtype=kind), len(sheet.lines))
        cells = sheet.columns[layout.found[role]]
        if convert is str:
            return cells
        codes, distinct = pd.factorize(cells)
        values = np.empty(len(distinct), dtype=kind)
        for code, cell in enumerate(distinct):
            try:
                values[code] = convert(cell)
            except ValueError as error:
                where = f"Line {sheet.lines[np.argmax(codes == code)]} of {sheet.name}"
                raise InputError(f"{where} has the {layout.found[role]} {cell[:60]!r}. {error}") from None
        return values[codes]

    is_squidle, is_benthicnet = layout.name == layouts.SQUIDLE.name, layout.name == layouts.BENTHICNET.name
    label = column("label", _from_list if is_benthicnet else _label)
    number = _number if is_squidle else _pixel
    frame = {
        "line": sheet.lines,
        "image": column("image", _image),
        "label": np.where(label == "", column("leaf", _label), label),
        "machine": column("annotator", lambda cell: cell.lower() in ("robot", "alleviate"), bool, False)
        | column("source", lambda cell: cell.lower() != "human", bool, False)
        | ~column("verified", lambda cell: _truth(cell, True), bool, True),
        "primary": column("tags", lambda cell: bool(re.search(r"\bprimary\b", cell, re.I)), bool, False),
        "doubted": column("review", lambda cell: _truth(cell, False), bool, False),
        "split": column("split", _split),
        "group": column("group"),
        "url": column("url"),
        "x": column("x", number, float, math.nan),
        "y": column("y", number, float, math.nan),
        "width": column("width", lambda cell: abs(_number(cell)) if cell else 0, np.float32, 0),
        "height": column("height", lambda cell: abs(_number(cell)) if cell else 0, np.float32, 0),
        **{f"id {name}": sheet.columns[name] for name in layout.ids},
    }
    if is_benthicnet:
        frame |= {"dataset": column("dataset"), "site": column("site")}
        frame["group"] = frame["group"] if "group" in layout.found else frame["dataset"] + "/" + frame["site"]
    if "points" in layout.found or "polygon" in layout.found:
        bounds = column("points" if "points" in layout.found else "polygon", _bounds, "4f8")
        if is_squidle:  # A polygon's corners are offsets from its point.
            bounds = np.nan_to_num(bounds)
            bounds[:, :2] += np.c_[frame["x"], frame["y"]]
        frame |= dict(zip(("x", "y", "width", "height"), bounds.T, strict=True))
    _check_points(sheet, layout, frame["x"], frame["y"])
    shapes = np.array(["image", "point", "region"], dtype=object)
    frame["shape"] = shapes[np.where(np.isnan(frame["x"]), 0, 1 + (frame["width"] + frame["height"] > 0))]
    series = {name: pd.Series(values, dtype=values.dtype, copy=False) for name, values in frame.items()}
    clamps = is_squidle or layout.name == layouts.BIIGLE_SHAPES.name
    return pd.DataFrame(series, copy=False).assign(fractions=is_squidle, clamps=clamps)


def _check_points(sheet: Sheet, layout: Layout, x: np.ndarray, y: np.ndarray) -> None:
    if (half := np.isnan(x) != np.isnan(y)).any():
        raise InputError(
            f"Line {sheet.lines[half.argmax()]} of {sheet.name} has only half of a point. Give both or neither."
        )
    if layout.name == layouts.CORALNET.name and (odd := (x % 1 != 0) | (y % 1 != 0)).any():
        raise InputError(f"Line {sheet.lines[odd.argmax()]} of {sheet.name} needs whole pixels as its Row and Column.")
    if not layout.marks and (x % 1 > 0).any() and np.nanmax(np.abs([x, y])) <= 1:
        raise InputError(f"The points of {sheet.name} look like fractions of the image. Give them in pixels.")
    if not layout.marks and (x % 1 > 0).any():
        warn(f"The points of {sheet.name} are not whole pixels. If they are map coordinates, pass --x-column none.")


def _image(cell: str) -> str:
    if not cell:
        raise ValueError("Name the row's image, or remove the row.")
    return cell


def _label(cell: str) -> str:
    return LEVELS.join(part.strip() for part in re.split(r"\s>\s", cell))


def _from_list(cell: str) -> str:
    """BenthicNet's "[0]". Several labels stay a list, to be left out as a tie."""
    entries = re.split(r"[,;]", cell[1:-1]) if cell.startswith("[") and cell.endswith("]") else [cell]
    if "[" in entries[0] or "]" in entries[-1]:
        raise ValueError("Write it as a list, such as [0].")
    labels = list(dict.fromkeys(label for entry in entries if (label := entry.strip(" '\"")).lower() not in _BLANKS))
    return f"[{', '.join(labels)}]" if len(labels) > 1 else "".join(labels)


def _split(cell: str) -> str:
    if cell and cell.lower() not in SPLIT_NAMES:
        raise ValueError("Use train, validation or test.")
    return SPLIT_NAMES.get(cell.lower(), "")


def _truth(cell: str, blank: bool) -> bool:
    if cell.lower() not in _BLANKS and cell.lower() not in _TRUTHS:
        raise ValueError("Use True or False.")
    return _TRUTHS.get(cell.lower(), blank)


def _number(cell: str) -> float:
    if cell.lower() in _BLANKS:
        return math.nan
    try:
        if abs(value := float(cell.replace(",", ".").replace("−", "-"))) < 1e9:
            return value
    except ValueError:
        pass
    raise ValueError("Write a plain number.")


def _pixel(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise ValueError("Its comma could mark decimals or thousands. Write it with a decimal point, or no mark.")
    return _number(cell)


def _bounds(cell: str) -> tuple[float, float, float, float]:
    """The centre, width and height of [x1, y1, ...], of a list of such pairs, or of a circle's [x, y, radius]."""
    try:
        values = [] if cell.lower() in _BLANKS else json.loads(cell)
        values = [float(each) for value in values for each in (value if isinstance(value, list) else [value])]
    except (ValueError, TypeError, RecursionError, OverflowError):
        values = [math.nan]
    if not values:
        return math.nan, math.nan, 0, 0
    if not all(abs(value) < 1e9 for value in values) or (len(values) % 2 and len(values) != 3):
        raise ValueError("Write it as a list of numbers, such as [10, 20].")
    if len(values) == 3:
        return values[0], values[1], 2 * abs(values[2]), 2 * abs(values[2])
    left, right, top, bottom = min(values[::2]), max(values[::2]), min(values[1::2]), max(values[1::2])
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
