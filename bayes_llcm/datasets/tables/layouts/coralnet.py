"""CoralNet's annotations, and those of CoralNet-Toolbox, which adds columns to them."""

from dataclasses import replace

import numpy as np

from bayes_llcm.datasets.tables.cells import Cells, Frame, as_truth
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES, Layout
from bayes_llcm.datasets.tables.sheets import as_header
from bayes_llcm.errors import InputError, warn

CORALNET_TOOL, TOOLBOX_TOOL = "CoralNet", "Toolbox"  # Saved with models.
_NOT_YET_LABELLED = "Review"  # The Toolbox gives it to every new annotation, and may call that verified.
# Columns that only one of the two writes. Our own file for both has Annotator and Verified.
_OF_TOOLBOX = ("long label", "patch size", "annotation type")
_OF_CORALNET = ("annotator", "label code", "label id", "date annotated", "aux1")


def _means_not_yet_labelled(cells: Cells, frame: Frame) -> bool:
    """In CoralNet itself, Review may be a code like any other."""
    header = set(cells.sheet.header)
    if header & set(_OF_TOOLBOX):
        return True
    if header & set(_OF_CORALNET) or not (frame["label"] == _NOT_YET_LABELLED).any():
        return False
    if "verified" not in header:
        warn(
            f"In {cells.sheet.name}, {_NOT_YET_LABELLED!r} is taken as no label, as in CoralNet-Toolbox. If it is one "
            "of your CoralNet codes, head the column Label code: otherwise an export would replace those labels."
        )
    return True


def _adjust(cells: Cells, frame: Frame) -> Frame:
    if not frame["fractions"].any() and (odd := (frame["x"] % 1 != 0) | (frame["y"] % 1 != 0)).any():
        raise InputError(f"Line {cells.line(odd)} of {cells.sheet.name} needs whole pixels as its Row and Column.")
    machine = cells.flags("annotator", lambda cell: cell.lower() in ("robot", "alleviate"))
    found = {"machine": machine | cells.flags("verified", lambda cell: not as_truth(cell, blank=True))}
    if _means_not_yet_labelled(cells, frame):
        found["label"] = np.where(frame["label"] == _NOT_YET_LABELLED, "", frame["label"])
    drawn = cells.flags("shape", lambda cell: cell and not as_header(cell).startswith(("patch", "point")))
    if drawn.any():  # The Toolbox keeps only a shape's centre, and its longer side as the Patch Size.
        side = np.where(drawn, np.abs(np.nan_to_num(cells.pixels("size"))), 0)
        found |= {"width": side, "height": side, "targeted": drawn | frame.get("targeted", False)}
        if (sizeless := drawn & (side == 0)).any():
            warn(
                f"Shapes with no Patch Size, as on line {cells.line(sizeless)} of {cells.sheet.name}, are taken as "
                "points that stay out of cover. To crop them by their size, export that column too."
            )
    return found


CORALNET = Layout(
    "CoralNet",
    ("name", "row", "column"),
    COMMON_ROLES
    | {
        "image": ("name",),
        "label": ("label", "label code", "label id"),
        "x": ("column",),
        "y": ("row",),
        "annotator": ("annotator",),
        "verified": ("verified",),
        "shape": ("annotation type",),
        "size": ("patch size",),
    },
    ("label id",),
    tool=CORALNET_TOOL,
    adjust=_adjust,
    machine_roles=("annotator", "verified"),
    if_no_annotator=(
        "has no Annotator column, or an empty one, so machine labels cannot be told from people's, and all count as "
        "people's. Export it again from CoralNet with the optional annotator columns, or from the Toolbox with "
        "Verified."
    ),
)
_TOOLBOX = replace(CORALNET, name="CoralNet-Toolbox", tool=TOOLBOX_TOOL)
TOOLBOX = (
    *(replace(_TOOLBOX, required=(*CORALNET.required, mark)) for mark in _OF_TOOLBOX),
    replace(_TOOLBOX, required=(*CORALNET.required, "verified"), unless=_OF_CORALNET),
)
