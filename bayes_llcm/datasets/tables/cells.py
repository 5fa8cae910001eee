"""From a sheet's text to values: labels, numbers, truths and outlines."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.datasets.blanks import is_blank
from bayes_llcm.datasets.tables.sheets import Sheet
from bayes_llcm.errors import InputError

LEVELS = " > "
Frame = dict[str, np.ndarray]  # By column. rows.py lists them.
PLACE = ("x", "y", "width", "height")
TRUTHS = {"true": True, "1": True, "yes": True, "t": True, "false": False, "0": False, "no": False, "f": False}


@dataclass(frozen=True)
class Cells:
    """A sheet's columns, by the role that each plays."""

    sheet: Sheet
    found: Mapping[str, str]
    named: Mapping[str, str]  # What the user said of the roles.

    def __contains__(self, role: str) -> bool:
        return role in self.found

    def column(self, role: str, convert: Callable[[str], Any] = str, kind: Any = object, absent: Any = "") -> Any:
        """Converts each distinct cell once. A cell that `convert` refuses is named by its line."""
        if role not in self.found:
            return self.constant(absent, kind)
        cells = self.sheet.columns[self.found[role]]
        if convert is str:
            return cells
        codes, distinct = pd.factorize(cells)
        values = np.empty(len(distinct), dtype=kind)
        for code, cell in enumerate(distinct):
            try:
                values[code] = convert(cell)
            except ValueError as error:
                where = f"Line {self.line(codes == code)} of {self.sheet.name}"
                raise InputError(f"{where} has the {self.found[role]} {cell[:60]!r}. {error}") from None
        return values[codes]

    def flags(self, role: str, test: Callable[[str], object]) -> np.ndarray:
        """False throughout if the sheet has no such column."""
        return self.column(role, lambda cell: bool(test(cell)), bool, False)

    def pixels(self, role: str) -> np.ndarray:
        """Refuses 1,200. So too 1.200 between semicolons, unless another cell shows that points mark decimals."""
        dotted = [cell for cell in set(self.column(role)) if "." in cell] if self.sheet.separator == ";" else []
        marks = ",." if dotted and all(re.fullmatch(r"[1-9]\d?\.\d{3}(,\d+)?", cell) for cell in dotted) else ","

        def as_pixel(cell: str) -> float:
            if re.fullmatch(rf"[1-9]\d?[{marks}]\d{{3}}", cell):
                raise ValueError("It could have decimals or thousands. Write thousands with no mark, or add a decimal.")
            return as_number(cell)

        return self.column(role, as_pixel, float, math.nan)

    def numbers(self, role: str) -> np.ndarray:
        return self.column(role, as_number, float, math.nan)

    def constant(self, value: Any, kind: Any = object) -> np.ndarray:
        """A column that takes no memory."""
        return np.broadcast_to(np.array(value, dtype=kind), len(self.sheet.lines))

    def line(self, rows: np.ndarray) -> int:
        """Of the first row in a mask."""
        return int(self.sheet.lines[rows.argmax()])


def as_label(cell: str) -> str:
    return LEVELS.join(part.strip() for part in re.split(r"\s>\s", cell))


def as_truth(cell: str, blank: bool = False) -> bool:
    if not is_blank(cell) and cell.lower() not in TRUTHS:
        raise ValueError("Use True or False.")
    return TRUTHS.get(cell.lower(), blank)


def as_number(cell: str) -> float:
    if is_blank(cell):
        return math.nan
    try:
        if abs(value := float(cell.replace(",", ".").replace("−", "-"))) < 1e9:
            return value
    except ValueError:
        pass
    raise ValueError("Write a plain number.")


def as_numbers(cell: str) -> list[float]:
    """A JSON list of numbers, or of lists of them, as one list."""
    try:
        values = [] if is_blank(cell) else json.loads(cell)
        values = [float(each) for value in values for each in (value if isinstance(value, list) else [value])]
    except (ValueError, TypeError, RecursionError, OverflowError):
        values = [math.nan]
    if not all(abs(value) < 1e9 for value in values):
        raise ValueError("Write it as a list of numbers, such as [10, 20].")
    return values


def bounds_of(corners: list[float]) -> tuple[float, float, float, float]:
    """The centre, width and height of [x1, y1, x2, y2, ...]."""
    if len(corners) % 2:
        raise ValueError("Write it as a list of numbers, with an x and a y for each corner.")
    if not corners:
        return math.nan, math.nan, 0, 0
    left, right, top, bottom = min(corners[::2]), max(corners[::2]), min(corners[1::2]), max(corners[1::2])
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def as_box(cell: str) -> tuple[float, float, float, float]:
    """The centre, width and height of [left, top, width, height]."""
    if not is_blank(cell) and "[[" not in cell:  # Python prints a tuple in round brackets, and an array with no commas.
        cell = "[" + re.sub(r"\s*,\s*|\s+", ",", cell.strip("[]() ")) + "]"
    if not (values := as_numbers(cell)):
        return bounds_of([])
    if len(values) != 4:
        raise ValueError("Write it as [left, top, width, height].")
    left, top, width, height = values
    return bounds_of([left, top, left + width, top + height])


def as_places(bounds: np.ndarray) -> Frame:
    """From an array over (rows, 4)."""
    return dict(zip(PLACE, bounds.T, strict=True))
