"""The exports that we recognise, a module for each tool. `recognise` says which column plays which role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from bayes_llcm.datasets.tables.groups import group_columns
from bayes_llcm.datasets.tables.layouts.base import Layout
from bayes_llcm.datasets.tables.layouts.benthicnet import BENTHICNET
from bayes_llcm.datasets.tables.layouts.biigle import BIIGLE_IMAGES, BIIGLE_SHAPES, BIIGLE_VIDEOS
from bayes_llcm.datasets.tables.layouts.coco import COCO
from bayes_llcm.datasets.tables.layouts.coralnet import CORALNET, TOOLBOX
from bayes_llcm.datasets.tables.layouts.label_studio import LABEL_STUDIO
from bayes_llcm.datasets.tables.layouts.ours import OUR_COLUMNS, OURS, OURS_OF_FEATURES
from bayes_llcm.datasets.tables.layouts.plain import PLAIN
from bayes_llcm.datasets.tables.layouts.squidle import SQUIDLE
from bayes_llcm.datasets.tables.machines import suspect_columns
from bayes_llcm.datasets.tables.sheets import as_header

ROLES = ("image", "label", "split", "group", "x", "y", "width", "height")  # Those that users can name.
MOST_CARRIED = 50  # Columns, beside the ids.
_CARRIED_ROLES = ("group", "site", "dataset", "split", "annotator", "tags")
_OUTLINES = {"points", "polygon", "bbox"}
_PHOTO_SIDE = re.compile(r"(?:original ?)?(?:image|img|photo) ?(width|height)")
_LAYOUTS = (
    OURS_OF_FEATURES,
    OURS,
    LABEL_STUDIO,
    *BIIGLE_VIDEOS,
    BIIGLE_SHAPES,
    BIIGLE_IMAGES,
    *SQUIDLE,
    *BENTHICNET,
    *TOOLBOX,
    CORALNET,
    COCO,
    PLAIN,
)


@dataclass(frozen=True)
class Match:
    """A layout as one header has it."""

    layout: Layout
    found: Mapping[str, str]  # From each role to its column.
    ids: tuple[str, ...]
    groups: tuple[str, ...]  # The columns that may tell of dives or sites.
    suspects: tuple[str, ...]  # Those that may tell of a machine.
    others: tuple[str, ...]  # Those that are carried into the predictions beside the ids, such as site and date.

    def columns(self, carry: bool) -> list[str]:
        others = self.others[: MOST_CARRIED * carry]
        return list(dict.fromkeys([*self.found.values(), *self.ids, *self.groups, *self.suspects, *others]))


def layout_of(header: list[str]) -> Layout:
    return next(each for each in _LAYOUTS if set(each.required) <= set(header) and set(each.unless).isdisjoint(header))


def recognise(header: list[str], named: Mapping[str, str], labelled: bool) -> Match | None:
    """None if the row is no header. `named` maps roles to the user's own columns, or to "none"."""
    layout = layout_of(header)
    unused = {role for role, column in named.items() if column.lower() == "none"}
    named = {role: as_header(column) for role, column in named.items() if role not in unused}
    present = {role: [name for name in names if name in header] for role, names in layout.roles.items()}
    found = {role: names[0] for role, names in present.items() if names}
    if not {"x", "y"} & named.keys() and not {"x", "y", "width", "height"} & unused:
        found |= layout.more_roles(header)
    if not layout.passes_columns_on:
        found |= {f"photo {side[1]}": column for column in header if (side := _PHOTO_SIDE.fullmatch(column))}
    if {"x", "y"} & unused:
        unused |= {"x", "y", "shape", *_OUTLINES}
    if "label" in named and named["label"] != found.get("label"):  # Another scheme, such as translated names.
        unused.add("leaf")
    found = {role: name for role, name in (found | named).items() if role not in unused}
    if not {"x", "y"} <= found.keys() and not {"x", "y"} & named.keys():  # A lone "row" is a row number.
        found = {role: name for role, name in found.items() if role not in ("x", "y")}
    if layout.refusal or "image" not in found or not set(named.values()) <= set(header):
        return None
    if (labelled and "label" not in found) or not layout.has_items(header, named):
        return None
    ids = tuple(dict.fromkeys(column for column in (*layout.ids, "id", "point id") if column in header))
    single = [column for column in header if header.count(column) == 1]
    groups = group_columns(single) if "group" in found else []
    explained = [column for role, column in found.items() if role != "annotator"]
    suspects = [column for column in suspect_columns(single, not layout.machine_roles) if column not in explained]
    used = {"", "group", *ids, *(column for role, column in found.items() if role not in _CARRIED_ROLES)}
    others = [column for column in single if column not in used and not (layout is OURS and column in OUR_COLUMNS)]
    return Match(layout, found, ids, tuple(groups), () if layout.passes_columns_on else tuple(suspects), tuple(others))
