"""A table with plain headers, and perhaps points or boxes."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayes_llcm.datasets.tables.cells import PLACE, Cells, Frame, as_box, as_places
from bayes_llcm.datasets.tables.layouts.base import COMMON_ROLES, Layout
from bayes_llcm.errors import InputError, warn

_IMAGES = ("image", "filename", "file name", "file", "image name", "image file", "path", "image path", "filepath")
_LABELS = (
    *("label", "class", "class name", "label name", "species", "taxon", "category"),
    *("labels", "classname", "labelname", "category name", "species name", "scientific name", "scientificname"),
    "concept",
)
_OTHER_LABELS = ("kingdom", "phylum", "order", "family", "genus", "common name", "morphotype", "substrate", "habitat")
# Columns of a list of labels, where "name" is not an image's.
LABEL_LISTS = {"short code", "parent id", "functional group", "color", "colour", "label id", "label code", "aphia id"}
_CORNERS, _FROM_CORNER = ("left", "top", "right", "bottom"), ("left", "top", "width", "height")
_SIZES = ("width height", "w h")
# From the roles of a box's four columns to their usual headers, without spaces or what `_AROUND` matches.
_BOXES = {
    _CORNERS: (
        *("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2"),
        *("left top right bottom", "xtl ytl xbr ybr", "tlx tly brx bry", "xleft ytop xright ybottom"),
        *("topleftx toplefty bottomrightx bottomrighty", "upperleftx upperlefty lowerrightx lowerrighty"),
        *("mincol minrow maxcol maxrow", "colmin rowmin colmax rowmax", "x y x2 y2", "x y xmax ymax"),
    ),
    _FROM_CORNER: tuple(f"{corner} {size}" for corner in ("xmin ymin", "left top", "x1 y1") for size in _SIZES),
    ("centre x", "centre y", "width", "height"): tuple(
        f"{centre} {size}"
        for centre in ("xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey", "cx cy", "xc yc")
        for size in _SIZES
    ),
    PLACE: tuple(f"x y {size}" for size in _SIZES),
}
_BOX = "bounding ?box|bbox|box|bb|roi"
_AROUND = re.compile(rf"^({_BOX})| (px|pixels?|norm|normali[sz]ed|rel|relative)$| ")


def _has_items(header: list[str], named: Mapping[str, str]) -> bool:
    is_list = LABEL_LISTS & set(header) and "name" in header and set(header).isdisjoint((*_IMAGES, "photo", "label"))
    return "image" in named or not is_list


def _more_roles(header: list[str]) -> dict[str, str]:
    """A box. A width and a height that are not the box's are the photo's."""
    box, sides = _box_columns(header), {f"photo {side}": side for side in ("width", "height")}
    return box | sides if box and all(side in header and side not in box.values() for side in sides.values()) else box


def _box_columns(header: list[str]) -> dict[str, str]:
    # The longer name comes last and wins, since beside "bbox width" a plain "width" is the photo's.
    columns = {_AROUND.sub("", name): name for name in sorted(header, key=len)}
    for roles, spellings in _BOXES.items() if "x3" not in columns else ():  # With more corners, two make no box.
        for names in map(str.split, spellings):
            if all(name in columns for name in names):
                return {role: columns[name] for role, name in zip(roles, names, strict=True)}
    listed = [column for column in ("bbox", "bounding box", "boundingbox") if column in header]
    return {"bbox": listed[0]} if listed else {}


def _boxes(cells: Cells, frame: Frame) -> Frame:
    if "bbox" in cells:
        warn(f"The bbox of {cells.sheet.name} is taken as [left, top, width, height], as in COCO.")
        return _or_points(cells.column("bbox", as_box, "4f8"), frame)
    roles = next((roles for roles in _BOXES if all(role in cells for role in roles)), None)
    if roles is None:
        if "x" in cells and (frame["x"] % 1 > 0).any() and np.nanmax(np.abs([frame["x"], frame["y"]])) > 2:
            name = cells.sheet.name
            warn(f"The points of {name} are not whole pixels. If they are map coordinates, pass --x-column none.")
        return {}
    values = np.column_stack([cells.pixels(role) for role in roles])
    if roles == PLACE and not _are_boxes(cells, frame["image"], values):
        return {"photo width": np.nan_to_num(values[:, 2]), "photo height": np.nan_to_num(values[:, 3])}
    blanks = np.isnan(values).sum(1)
    is_point = (blanks == 2) & np.isnan(values[:, 2:]).all(1)
    if (partial := (blanks % 4 > 0) & ~is_point).any():
        raise InputError(f"Line {cells.line(partial)} of {cells.sheet.name} has only part of a box. Give all or none.")
    if (empty := (values == 0).all(1) | (values == -1).all(1)).any():
        warn(f"Boxes of all 0 or -1, as on line {cells.line(empty)} of {cells.sheet.name}, are taken as no box.")
        values[empty] = np.nan
        frame = frame | {axis: np.where(empty, np.nan, frame[axis]) for axis in "xy"}
    is_centred = "centre x" in roles or re.search("cent|^cx$|^xc$", cells.found[roles[0]])
    start, size = values[:, :2], np.nan_to_num(values[:, 2:] - values[:, :2] if roles == _CORNERS else values[:, 2:])
    boxes = _or_points(np.c_[start if is_centred else start + size / 2, np.abs(size)], frame)
    if "photo width" in frame and (np.abs(frame["photo width"] - boxes["width"]) <= 1).mean() > 0.5:
        boxes["photo width"] = cells.constant(0, np.int32)  # The column is the box's own width, not the photo's.
    return boxes


def _or_points(bounds: np.ndarray, frame: Frame) -> Frame:
    """A row without a box keeps its point."""
    no_box = np.isnan(bounds[:, 0])
    return {name: np.where(no_box, frame[name], values) for name, values in as_places(bounds).items()}


def _are_boxes(cells: Cells, images: np.ndarray, values: np.ndarray) -> bool:
    """Beside x and y, a width and height may be the photo's. Those repeat, and every point lies within them."""
    if "width" in cells.named:
        return True
    sizes = pd.DataFrame({"image": images, "width": values[:, 2], "height": values[:, 3]}).dropna().drop_duplicates()
    if sizes.empty:
        return False
    repeat = sizes["image"].is_unique and 2 * len(sizes.drop_duplicates(["width", "height"])) <= len(values)
    are_boxes = not repeat or (values[:, :2] > values[:, 2:]).any() or re.match(_BOX, cells.found["width"])
    columns = f"The {cells.found['width']} and {cells.found['height']} of {cells.sheet.name} are taken as"
    warn(
        f"{columns} a box's, with its top left at x and y. If the rows are points, pass --width-column none."
        if are_boxes
        else f"{columns} the photo's. If they are a box's, name them with --width-column and --height-column."
    )
    return bool(are_boxes)


PLAIN = Layout(
    "plain table",
    (),
    COMMON_ROLES
    | {
        "image": (*_IMAGES, "photo", "name", "image id", "imageid", "file path", "image filename", "img", "image url"),
        "label": _LABELS,
        "x": ("x", "column", "col", "point x", "pixel x", "x pixel", "x px"),
        "y": ("y", "row", "point y", "pixel y", "y pixel", "y px"),
        "url": ("image url", "url"),  # Beside an image_url, the url is that of a web page.
    },
    other_labels=_LABELS + _OTHER_LABELS,
    adjust=_boxes,
    more_roles=_more_roles,
    has_items=_has_items,
)
