"""Plain tables whose cells or rows hold more than they seem to, and would give wrong items or classes."""

import re

import numpy as np
import pandas as pd

from bayes_llcm.datasets.tables.cells import Cells, Frame
from bayes_llcm.datasets.tables.sheets import Sheet
from bayes_llcm.errors import InputError, some, warn

ONE_COLUMN_OF_LABELS = "Make one column of labels from them, as pandas does with table[classes].idxmax(axis=1)."
_PAIR = re.compile(r"[\[(]? ?\d+(\.\d+)?( ?[,;] ?| )\d+(\.\d+)? ?[\])]?")
_OF_POINTS = re.compile(r"point|coord|pos|pixel|x ?y|cent(er|re)")
_OF_PEOPLE = re.compile(r"annotator|label+er|observer|rater|reviewer|expert|worker|user|person|author|\b(by|who)\b")


def holds_points(column: str, firsts: list[str]) -> bool:
    """Whether its cells are such as "200, 150"."""
    return bool(firsts and _OF_POINTS.search(column)) and all(map(_PAIR.fullmatch, firsts))


def why_not_whole_images(cells: Cells, frame: Frame) -> str:
    """A sentence if a vote would join rows that another column tells apart, and otherwise ""."""
    sheet, firsts = cells.sheet, cells.sheet.first_cells()
    images, unused = firsts[cells.found["image"]], [name for name in firsts if name not in cells.found.values()]
    if not unused or not np.isnan(frame["x"]).all() or len(set(frame["image"])) == len(frame["image"]):
        return ""
    keys = pd.DataFrame({name: frame[name] for name in ("image", "group", "within")}, dtype=object)
    rows, items = len(keys), len(keys) - int(keys.duplicated().sum())
    # In a shuffled table, no image may repeat among the first rows. Then any column that is not constant is a suspect.
    images = images if len(set(images)) < len(images) else [""] * len(images)
    varying = [name for name in unused if len(set(zip(images, firsts[name], strict=True))) > len(set(images))]
    points = [name for name in varying if holds_points(name, list(filter(None, firsts[name])))]
    if points and items < rows:
        likely = f"{points[0]!r} seems to hold a point in each cell. Split it into two columns, x and y"
    elif varying and 2 * items < rows and not any(map(_OF_PEOPLE.search, varying)):
        varying.sort(key=lambda name: not _PAIR.fullmatch(firsts[name][0]))
        likely = (
            f"They differ in {some(list(map(repr, varying)), 6)}. If they are points or boxes, give each coordinate a "
            "column, and name those with --x-column and --y-column"
        )
    else:
        return ""
    return (
        f"The {rows:,} rows of {sheet.name} would become {items:,} whole images by a vote. {likely}. "
        "If the rows really are votes on whole images, pass --x-column none."
    )


def class_columns(sheet: Sheet) -> dict[str, list[bool]]:
    """Those that start with only 0 and 1, if there are several."""
    found = {
        name: [cell.lower().startswith(("1", "t")) for cell in firsts]
        for name, firsts in sheet.first_cells().items()
        if firsts and all(re.fullmatch(r"[01]([.,]0*)?|true|false", cell, re.I) for cell in firsts)
    }
    return found if len(found) > 1 else {}


def check_is_no_class_column(cells: Cells) -> None:
    """For a column of labels that the user named."""
    if (label := cells.found["label"]) not in (columns := class_columns(cells.sheet)):
        return
    said = f"{cells.sheet.name} seems to have a column for each class: {some(list(columns), 5)}."
    if (np.sum(list(columns.values()), 0) == 1).all():
        raise InputError(f"{said} {ONE_COLUMN_OF_LABELS}")
    warn(f"{said} Only {label!r} is used, so the classes are its presence and its absence.")
