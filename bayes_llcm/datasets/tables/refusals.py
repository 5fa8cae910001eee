"""Why a sheet cannot be read, and what to do about it."""

import re
from collections.abc import Mapping

from bayes_llcm.datasets.tables.layouts import layout_of
from bayes_llcm.datasets.tables.layouts.plain import LABEL_LISTS, PLAIN
from bayes_llcm.datasets.tables.sheets import MEDIA, Sheet, as_header
from bayes_llcm.datasets.tables.text import NAME_ENCODING
from bayes_llcm.errors import some

_NUMBERED = re.compile(r"\S*[^\W\d]\S*\d{3}")  # As a camera names photos.
_OF_ANNOTATIONS = re.compile(r"image|img|photo|media|file|frame|video|point|annotation|\b(x|y|row|column)\b")


def why_refused(sheet: Sheet, named: Mapping[str, str]) -> str:
    """For a sheet in which no header was found."""
    cause, shown = _cause(sheet, named), shown_header(sheet)
    if sheet.guessed_encoding and shown.isprintable() and not shown.isascii():
        return f"{cause} It was read as {sheet.guessed_encoding}: if that is wrong, {NAME_ENCODING}."
    return cause


def _cause(sheet: Sheet, named: Mapping[str, str]) -> str:
    header, shown = [column for column in sheet.header if column], shown_header(sheet)
    if not header:
        return f"{sheet.name} is empty. Pass a table with a column of images and one of labels."
    if not "".join(header).isprintable():
        return (
            f"{sheet.name} is not a table. Pass a folder, or a CSV, TSV, xlsx, ZIP, COCO JSON or npz file. "
            f"If it is text, {NAME_ENCODING}."
        )
    if refusal := layout_of(header).refusal:
        return f"{sheet.name} {refusal}"
    if absent := [column for column in named.values() if as_header(column) not in (*header, "none")]:
        return f"{sheet.name} has no column {absent[0]!r}. Its columns are: {shown}."
    if _is_label_list(sheet):
        return (
            f"{sheet.name} looks like a list of label names, with no images in it (its first row: {shown}). "
            "Pass the export of annotations, which has a row for each image or point."
        )
    if any(map(MEDIA.search, sheet.top[0])):
        return f"{sheet.name} has no header (its first row: {shown}). Add a first line, such as image,label."
    if (
        (rows := sheet.top[1:])
        and MEDIA.search(rows[0][0])
        and (len(rows[0]) > len(sheet.header) or not sheet.header[0])
    ):
        return f"{sheet.name} has its images as row names. Its header is: {shown}. Head their column with image."
    lacking = [role for role in ("image", "label") if role not in named and not set(PLAIN.roles[role]) & set(header)]
    roles = lacking or ["image"]
    return (
        f"{sheet.name} has no column that we know for the {' or the '.join(roles)}. Its header is: {shown}. "
        f"Name yours with {' and '.join(f'--{role}-column' for role in roles)}, or columns= in Python."
    )


def shown_header(sheet: Sheet) -> str:
    return some([cell.strip()[:40] for cell in sheet.top[0] if cell.strip()], 40) if sheet.top else ""


def _is_label_list(sheet: Sheet) -> bool:
    """It names each label once, and says nothing of images."""
    header = sheet.header
    if any(MEDIA.search(cell) for cells in sheet.top for cell in cells) or any(map(_OF_ANNOTATIONS.search, header)):
        return False
    if all(len(cells) == 1 for cells in sheet.top):
        names = [cells[0] for cells in sheet.top]
        are_names = all(re.fullmatch(r"[^\W\d_][^{}\[\]<=:\"\d]{0,60}\d{0,3}", name.strip()) for name in names)
        return are_names and len(set(names)) == len(names) > 1
    naming = [place for place, name in enumerate(header) if name in ("name", "label", "label name", "short code")]
    if not naming or not LABEL_LISTS & set(header):
        return False
    names = [cells[naming[0]] for cells in sheet.top if len(cells) > naming[0]]
    if len(names) > 1 and all(map(_NUMBERED.match, names[1:])):
        return False
    return "parent id" in header or len(set(names)) == len(names)  # In a tree, names repeat under other parents.
