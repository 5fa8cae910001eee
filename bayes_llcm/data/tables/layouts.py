"""The exports that we recognise, and which of their columns plays which role."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bayes_llcm.data.tables.sheets import Sheet, as_header
from bayes_llcm.errors import InputError

ROLES = ("image", "label", "split", "group", "x", "y")  # Those that users can name.
_FILE = ("image", "filename", "file name", "file", "image name", "image file")
_SPLIT = ("split", "partition", "subset")
_GROUP = ("group", "dive", "dive id", "site", "site id", "deployment", "transect", "station")
_LABEL_LISTS = {"short code", "parent id", "functional group", "color", "colour", "label id", "label code", "aphia id"}


@dataclass(frozen=True)
class Layout:
    """A header with all of `marks` is in this layout. Each role takes the first of its names that is there."""

    name: str
    marks: tuple[str, ...]
    roles: Mapping[str, tuple[str, ...]]
    ids: tuple[str, ...] = ()
    found: Mapping[str, str] = field(default_factory=dict)

    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.found.values(), *self.ids]))


_COMMON = {"split": _SPLIT, "group": _GROUP}
_BIIGLE = _COMMON | {"image": ("filename",), "label": ("label hierarchy", "label name"), "leaf": ("label name",)}
_PLAIN = _COMMON | {
    "image": (*_FILE, "path", "image path", "filepath", "photo", "name", "image id"),
    "label": ("label", "class", "class name", "label name", "species", "taxon", "category"),
    "x": ("x", "column", "col"),
    "y": ("y", "row"),
    "url": ("url",),
}
OURS = Layout(
    "bayes-llcm predictions",
    ("item", "decision", "critical k", "source"),
    _PLAIN | {"source": ("source",), "image": ("image",), "width": ("width",), "height": ("height",)},
)
BIIGLE_SHAPES = Layout(
    "BIIGLE annotations",
    ("filename", "shape name", "points"),
    _BIIGLE | {"shape": ("shape name",), "points": ("points",)},
    ("annotation id", "annotation label id", "image id", "label id"),
)
BIIGLE_IMAGES = Layout(
    "BIIGLE image labels", ("filename", "image label id"), _BIIGLE, ("image label id", "image id", "label id")
)
SQUIDLE = Layout(
    "Squidle+",
    ("point media key",),
    {
        "image": ("point media key",),
        "label": ("label lineage names", "label name", "label translated name"),
        "leaf": ("label name",),
        "x": ("point x",),
        "y": ("point y",),
        "split": _SPLIT,
        "group": ("point media deployment key", "point media deployment name", *_GROUP),
        "url": ("point media path best",),
        "tags": ("tag names",),
        "review": ("needs review",),
        "polygon": ("point polygon",),
    },
    ("id", "point id", "point media id", "label id"),
)
SQUIDLE_BY_URL = replace(
    SQUIDLE, marks=("point media path best",), roles={**SQUIDLE.roles, "image": ("point media path best",)}
)
BENTHICNET = Layout(
    "BenthicNet",
    ("dataset", "site", "image", "partition"),
    {
        "image": ("image",),
        "label": ("substrate", "catami substrate"),
        "split": ("partition",),
        "dataset": ("dataset",),
        "site": ("site",),
        "url": ("url",),
    },
)
CORALNET = Layout(
    "CoralNet",
    ("name", "row", "column"),
    _COMMON
    | {
        "image": ("name",),
        "label": ("label", "label code", "label id"),
        "x": ("column",),
        "y": ("row",),
        "annotator": ("annotator",),
        "verified": ("verified",),
    },
)
_LAYOUTS = (
    OURS,
    BIIGLE_SHAPES,
    BIIGLE_IMAGES,
    SQUIDLE,
    SQUIDLE_BY_URL,
    BENTHICNET,
    CORALNET,
    Layout("plain table", (), _PLAIN),
)


def recognise(header: list[str], named: Mapping[str, str], labelled: bool) -> Layout | None:
    """None if the row is no header. `named` maps roles to the user's own columns."""
    unused = {role for role, column in named.items() if column.lower() == "none"}
    named = {role: as_header(column) for role, column in named.items() if role not in unused}
    layout = next(each for each in _LAYOUTS if set(each.marks) <= set(header))
    roles = {**layout.roles, **{role: (column,) for role, column in named.items()}}
    present = {role: [name for name in names if name in header] for role, names in roles.items()}
    found = {role: names[0] for role, names in present.items() if names and role not in unused}
    if not {"x", "y"} <= found.keys() and not {"x", "y"} & named.keys():  # A lone "row" is a row number.
        found = {role: name for role, name in found.items() if role not in ("x", "y")}
    if "label" in named:  # Another scheme, such as Squidle+'s translated names.
        found.pop("leaf", None)
    if "image" not in found or (labelled and "label" not in found and not layout.marks) or named.keys() - found.keys():
        return None
    if not layout.marks and found["image"] == "name" and "image" not in named and _LABEL_LISTS & set(header):
        return None
    return replace(
        layout, found=found, ids=tuple(column for column in (*layout.ids, "id", "point id") if column in header)
    )


def refuse(sheet: Sheet, named: Mapping[str, str]) -> InputError:
    """Why a sheet has no header."""
    header = [column for column in sheet.header if column]
    shown = ", ".join(column[:30] for column in header[:12]) + (", ..." if len(header) > 12 else "")
    if not header:
        return InputError(f"{sheet.name} is empty. Pass a table with a column of images and one of labels.")
    if not "".join(header).isprintable():
        return InputError(f"{sheet.name} is not a table. Pass a folder, or a CSV, TSV, xlsx, ZIP or npz file.")
    if absent := [column for column in named.values() if as_header(column) not in (*header, "none")]:
        return InputError(f"{sheet.name} has no column {absent[0]!r}. Its columns are: {shown}.")
    has_images = (set(_PLAIN["image"]) - {"name"}) & set(header)
    if not has_images and (len(header) == 1 or _LABEL_LISTS & set(header)):
        return InputError(
            f"{sheet.name} looks like a list of label names, with no images in it (its header: {shown}). "
            "Pass the export of annotations, which has a row for each image or point."
        )
    return InputError(
        f"{sheet.name} has no header that names the images and the labels (its first row: {shown}). "
        "Name them with --image-column and --label-column, or columns= in Python."
    )
