"""Any layout's sheet as one frame, with a row for each label.

Its columns are `line`, `image`, `label` ("" for none), `machine`, `primary`, `doubted`, `split`, `group`, `within`
(what the group may be numbered within), `url`, and the input's own columns as "id NAME". A point is at `x`, `y`. A
region has that centre, `width` and `height`: in pixels, or in fractions where `fractions` is set. With `clamps`, a
point may lie on the far edge. Some layouts add `targeted` (not placed at random), `tied`, `class id`, and the
`photo width` and `photo height` that the places were measured on (0 where unknown).
"""

import numpy as np

from bayes_llcm.datasets.blanks import is_spreadsheet_error
from bayes_llcm.datasets.folders import split_named
from bayes_llcm.datasets.groups import with_several
from bayes_llcm.datasets.tables.cells import LEVELS, PLACE, Cells, Frame, as_label, as_truth
from bayes_llcm.datasets.tables.layouts import MOST_CARRIED, Match
from bayes_llcm.errors import InputError, some, warn


def frame_of(cells: Cells, match: Match, fractions: bool, carry: bool) -> Frame:
    layout, columns, no = match.layout, cells.sheet.columns, cells.constant(False, bool)
    frame = {
        "line": cells.sheet.lines,
        "image": cells.column("image"),
        "label": _labels(cells, match),
        "split": cells.column("split", split_named),
        "fractions": cells.constant(fractions and not layout.fixed_units, bool),
        **dict.fromkeys(("machine", "primary", "doubted", "clamps"), no),
        **{role: cells.column(role) for role in ("group", "within", "url")},
        **{role: layout.coordinate(cells, role) for role in ("x", "y")},
        **dict.fromkeys(("width", "height"), cells.constant(0, np.float32)),
        **{f"id {name}": cells.sheet.columns[name] for name in match.ids},
        **{f"id {name}": columns[name] for name in match.others[:MOST_CARRIED] if carry and columns[name].any()},
    }
    if carry and (dropped := match.others[MOST_CARRIED:]):
        warn(f"Only {MOST_CARRIED} other columns of {cells.sheet.name} stay with its items, and not {some(dropped)}.")
    if layout.class_id in match.ids:
        frame["class id"] = cells.sheet.columns[layout.class_id]
        if "leaf" in cells and cells.found["leaf"] == cells.found.get("label"):
            _warn_of_namesakes(cells, frame)
    if "targeted" in cells:
        frame["targeted"] = cells.flags("targeted", as_truth)
    if {"photo width", "photo height"} <= cells.found.keys() and {"x", "left", "centre x", "bbox"} & cells.found.keys():
        frame |= {role: np.nan_to_num(cells.pixels(role)).astype(np.int32) for role in ("photo width", "photo height")}
    if (half := np.isnan(frame["x"]) != np.isnan(frame["y"])).any():
        raise InputError(
            f"Line {cells.line(half)} of {cells.sheet.name} has only half of a point. Give both or neither."
        )
    frame |= layout.adjust(cells, frame)
    if not layout.fixed_units:
        _check_units(cells, frame, fractions)
    return frame


def _warn_of_namesakes(cells: Cells, frame: Frame) -> None:
    if shared := with_several(frame["label"], frame["class id"]):
        warn(
            f"In {cells.sheet.name}, labels of one name and several ids count as one: {some(shared)}. "
            "To tell them apart, export the labels' hierarchy too."
        )


def _labels(cells: Cells, match: Match) -> np.ndarray:
    labels = cells.column("label", match.layout.label)
    if "leaf" in cells:
        labels = np.where(labels == "", cells.column("leaf", as_label), labels)
    if errors := [label for label in set(labels) if any(map(is_spreadsheet_error, label.split(LEVELS)))]:
        broken = np.isin(labels, errors)
        warn(
            f"Rows of {cells.sheet.name} with a spreadsheet error for a label: {broken.sum():,}, such as "
            f"{labels[broken][0]} on line {cells.line(broken)}. They count as unlabelled: mend their formulas."
        )
        return np.where(broken, "", labels)
    return labels


def _check_units(cells: Cells, frame: Frame, fractions: bool) -> None:
    name = cells.sheet.name
    small = np.logical_and.reduce([~(np.abs(frame[side]) > 1.5) for side in PLACE])  # A box may overhang its photo.
    if fractions and not small.all():
        raise InputError(f"Line {cells.line(~small)} of {name} is in pixels, not fractions. Leave out --fractions.")
    if small.all() and not frame["fractions"].any() and any((frame[side] % 1 > 0).any() for side in PLACE):
        raise InputError(
            f"The places in {name} look like fractions of the image. If they are, pass --fractions, or "
            "fractions=True in Python."
        )
