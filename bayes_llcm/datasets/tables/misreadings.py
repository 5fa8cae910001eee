"""Plain tables whose cells or rows hold more than they seem to, and would give wrong items or classes."""

import re

import numpy as np
import pandas as pd

from bayes_llcm.datasets.tables.cells import Cells, Frame
from bayes_llcm.datasets.tables.sheets import Sheet
from bayes_llcm.errors import InputError, some, warn

ONE_COLUMN_OF_LABELS = "Make one column of labels from them, as pandas does with table[classes].idxmax(axis=1)."
_NUMBER = r"""(?:["']?[xy]["']? ?[:=] ?)?\d+(?:\.\d+)?"""
# Such as "200, 150", "POINT (200 150)", "x=200;y=150", or the four numbers of a box.
_PLACE = re.compile(rf"(?:point ?)?[\[({{]? ?{_NUMBER}(?:(?: ?[,;] ?| ){_NUMBER})+ ?[\])}}]?", re.I)
_OF_POINTS = re.compile(r"point|coord|pos|pixel|x ?y|cent(er|re)")
_OF_PEOPLE = re.compile(
    r"annotator|label+er|observer|rater|reviewer|scorer|analyst|volunteer|expert|worker|user|person|author|\b(by|who)\b"
)


def holds_points(column: str, firsts: list[str]) -> bool:
    """Whether its cells are such as "200, 150"."""
    return bool(firsts and _OF_POINTS.search(column)) and all(map(_PLACE.fullmatch, firsts))


def _are_places(firsts: list[str]) -> bool:
    """Whatever their column is called. "0,85" may be one number."""
    return all(map(_PLACE.fullmatch, firsts)) and not all(re.fullmatch(r"\d+(,\d+)+", cell) for cell in firsts)


def why_not_whole_images(cells: Cells, frame: Frame) -> str:
    """A sentence if a vote would join rows that another column tells apart, and otherwise ""."""
    sheet, firsts = cells.sheet, cells.sheet.first_cells()
    others = [name for name in firsts if name not in cells.found.values() or name == cells.found.get("group")]
    if not others or not np.isnan(frame["x"]).all() or len(set(frame["image"])) == len(frame["image"]):
        return ""
    images = firsts[cells.found["image"]]
    pairs = {name: len(set(zip(images, firsts[name], strict=True))) for name in others}
    # In a shuffled table, no image may repeat among the first rows. Then any column that is not constant is a suspect.
    repeat = len(set(images)) < len(images)
    varying = [name for name in others if (pairs[name] > len(set(images)) if repeat else len(set(firsts[name])) > 1)]
    filled = {name: list(filter(None, firsts[name])) for name in varying}
    points = [name for name in varying if holds_points(name, filled[name]) or (repeat and _are_places(filled[name]))]
    # A column such as "location" is taken for the site, even if it holds points.
    joined_by = ("image",) if cells.found.get("group") in points else ("image", "group", "within")
    keys = pd.DataFrame({name: frame[name] for name in joined_by}, dtype=object)
    rows, items = len(keys), len(keys) - int(keys.duplicated().sum())
    varying = [name for name in varying if name != cells.found.get("group")]
    are_votes = any(_OF_PEOPLE.search(name) and 2 * pairs[name] >= len(images) for name in varying)  # One each, or two.
    if points and items < rows:
        likely = (
            f"{points[0]!r} seems to hold a point or a box in each cell. Give each number a column, such as x and y"
        )
    elif varying and 2 * items < rows and not are_votes:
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
    """Those that start with only marks such as 0 and 1, or x and a blank, if there are several."""
    found = {
        name: [cell.lower().startswith(("1", "t", "y", "x")) for cell in firsts]
        for name, firsts in sheet.first_cells().items()
        if any(firsts) and all(re.fullmatch(r"[01]([.,]0*)?|true|false|yes|no|x|", cell, re.I) for cell in firsts)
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
