"""Why a sheet cannot be read, and what to do about it."""

from collections.abc import Mapping

from bayes_llcm.datasets.folders import CPCE, YOLO, YOLO_LINE
from bayes_llcm.datasets.tables.layouts import layout_of
from bayes_llcm.datasets.tables.layouts.plain import LABEL_LISTS
from bayes_llcm.datasets.tables.misreadings import ONE_COLUMN_OF_LABELS, class_columns
from bayes_llcm.datasets.tables.sheets import MEDIA, Sheet, as_header
from bayes_llcm.datasets.tables.text import NAME_ENCODING
from bayes_llcm.errors import some


def why_refused(sheet: Sheet, named: Mapping[str, str]) -> str:
    """For a sheet in which no header was found."""
    header, shown = [column for column in sheet.header if column], shown_header(sheet)
    if not header:
        return f"{sheet.name} is empty. Pass a table with a column of images and one of labels."
    if sheet.name.lower().endswith(".cpc"):
        return f"{sheet.name} {CPCE}"
    if sheet.name.lower().endswith((".yaml", ".yml")) or YOLO_LINE.match(shown):
        return f"{sheet.name} {YOLO}"
    if not "".join(header).isprintable():
        return (
            f"{sheet.name} is not a table. Pass a folder, or a CSV, TSV, xlsx, ZIP, JSON, Parquet or npz file. "
            f"If it is text, {NAME_ENCODING}."
        )
    if not shown.isascii():
        shown += f" (if that is garbled, {NAME_ENCODING})"
    if refusal := layout_of(header).refusal:
        return f"{sheet.name} {refusal}"
    if absent := [column for column in named.values() if as_header(column) not in (*header, "none")]:
        return f"{sheet.name} has no column {absent[0]!r}. Its columns are: {shown}."
    if any(map(MEDIA.search, sheet.top[0])):
        return f"{sheet.name} has no header (its first row: {shown}). Add a first line, such as image,label."
    if any(MEDIA.search(row[0]) and (len(row) > len(sheet.header) or not sheet.header[0]) for row in sheet.top[1:2]):
        return f"{sheet.name} has its images as row names. Its header is: {shown}. Head their column with image."
    known = layout_of(header).roles
    lacking = [role for role in ("image", "label") if role not in named and not set(known[role]) & set(header)]
    if lacking == ["label"] and (classes := list(class_columns(sheet))):
        return (
            f"{sheet.name} seems to have a column for each class: {some(classes, 5)}. {ONE_COLUMN_OF_LABELS} "
            "If it has such a column already, name it with --label-column."
        )
    roles = lacking or ["image"]
    has_files = any(MEDIA.search(cell) for cells in sheet.top for cell in cells)
    may_be_list = not has_files and (len(header) == 1 or bool(LABEL_LISTS & set(header)))
    return (
        f"{sheet.name} has no column that we know for the {' or the '.join(roles)}. Its header is: {shown}. "
        f"Name yours with {' and '.join(f'--{role}-column' for role in roles)}, or columns= in Python."
        + " If it is a list of label names, pass the export of annotations instead."
        * may_be_list
    )


def shown_header(sheet: Sheet) -> str:
    return some([cell.strip()[:40] for cell in sheet.top[0] if cell.strip()], 40) if sheet.top else ""
