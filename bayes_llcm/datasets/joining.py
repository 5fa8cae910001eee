"""Labels from a table, such as a review's export, together with class folders or .npz files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm.datasets.items import MACHINE, NOBODY, PERSON, PRIMARY, Items, Provenance, concatenate, numbers, texts
from bayes_llcm.datasets.npz import outline_npz
from bayes_llcm.datasets.tables.layouts import layout_of
from bayes_llcm.datasets.tables.layouts.ours import OURS_OF_FEATURES, is_machine
from bayes_llcm.datasets.tables.placing import ABSENT
from bayes_llcm.datasets.tables.sheets import cleaned, read_sheets
from bayes_llcm.errors import InputError, warn


def with_class_folders(table: Items, folders: Items) -> Items:
    """Both were read from absolute paths. Where both label a photo, a person's label in the table wins."""
    table_root = table.provenance.root
    assert table_root is not None and folders.provenance.root is not None
    if (table.problems == ABSENT).all():
        raise InputError(
            f"{table_root} has none of the images of {table.source}, such as {table.images[0]}. "
            "Name their folder with --images, or images= in Python."
        )
    position = {Path(photo.path).resolve(): number for number, photo in enumerate(folders.photos)}
    in_folders = np.array([position.get(Path(photo.path).resolve(), -1) for photo in table.photos])[table.photo_of]
    is_shared, own = in_folders >= 0, np.arange(len(folders))
    table = replace(
        table,
        splits=np.where(is_shared & (table.splits == ""), folders.splits[in_folders], table.splits),
        authority=np.where(is_shared & (table.authority == PERSON), PRIMARY, table.authority).astype(np.int8),
    )
    groups, sheets = (np.full(len(own), text, object) for text in ("", folders.source))
    both = concatenate([replace(folders, groups=groups, given_labels=folders.labels, sheets=sheets), table])
    assert table.item_of is not None
    is_same_item = is_shared & (table.shapes == "image")
    item_of = np.r_[own, np.where(is_same_item, in_folders, len(own) + table.item_of)]
    around = (folders.provenance.root, *folders.provenance.root.parents)
    root = next((each for each in around if table_root.is_relative_to(each)), None)  # None across drives.
    return replace(
        both,
        source=f"{folders.source}, {table.source}",
        photo_of=np.r_[own, np.where(is_shared, in_folders, len(own) + table.photo_of)],
        item_of=numbers(item_of),
        left_out={**folders.left_out, **table.left_out},
        provenance=replace(
            table.provenance,
            paths=folders.provenance.paths + table.provenance.paths,
            root=root,
            layouts=("class folders", *table.provenance.layouts),
            tools=table.provenance.tools | {""},
        ),
    )


def outline_with_exports(paths: Sequence[Path], encoding: str | None) -> Items:
    """Each export labels the .npz before it, or the first .npz if there is none before it."""
    exports: dict[Path, list[Path]] = {path: [] for path in paths if is_npz(path)}
    current = next(iter(exports))
    for path in paths:
        if is_npz(path):
            current = path
        else:
            exports[current].append(path)
    parts = []
    for path, own in exports.items():
        part = outline_npz(path, labelled=True, needs_labels=not own)
        for export in own:
            part = _relabelled(part, export, encoding)
        parts.append(part)
    joined = parts[0] if len(parts) == 1 else _one_outline(parts)
    origin = Provenance("features", tuple(paths), next(iter(exports)))
    return replace(joined, source=", ".join(map(str, paths)), provenance=origin)


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def _relabelled(outline: Items, export: Path, encoding: str | None) -> Items:
    """Only people's labels are taken, in place of any that the .npz has."""

    def wanted(header: list[str]) -> tuple[str, ...]:
        return ("item", "label", "source") if layout_of(header) is OURS_OF_FEATURES and "label" in header else ()

    sheet, *_ = read_sheets(export, wanted, encoding)
    if not sheet.columns:
        raise InputError(f"{export} is not the labels.csv from a review of an .npz. Pass that, or the .npz alone.")
    names, labels, sources = sheet.columns.values()
    row_of = {cleaned(name): row for row, name in enumerate(outline.images)}
    rows = np.array([row_of.get(name, -1) for name in names], dtype=np.int64)
    for wrong in np.flatnonzero((rows < 0) | pd.Index(rows).duplicated())[:1]:
        fault = f"which {outline.source} lacks" if rows[wrong] < 0 else "for the second time"
        raise InputError(
            f"Line {sheet.lines[wrong]} of {export} has the item {names[wrong]!r}, {fault}. "
            "Pass each export right after the .npz that was reviewed."
        )
    if len(rows) < len(outline):
        warn(f"{export} has {len(rows):,} of the {len(outline):,} items of {outline.source}. Check that it is its own.")
    by_person = np.array([not is_machine(source) for source in sources], dtype=bool)
    new_labels, authority = outline.labels.copy(), np.where(outline.labels == "", NOBODY, outline.authority)
    taken = (labels != "") & (by_person | (outline.labels[rows] == ""))
    new_labels[rows[taken]], authority[rows[taken]] = labels[taken], np.where(by_person, PERSON, MACHINE)[taken]
    return replace(outline, labels=new_labels, authority=authority.astype(np.int8))


def _one_outline(parts: list[Items]) -> Items:
    """Names start with their file's, since each file may number its rows from 0."""
    widths = [part.photos.shape[1] for part in parts]
    for part, width in zip(parts, widths, strict=True):
        if width != widths[0]:
            raise InputError(
                f"{part.source} has {width} features, and {parts[0].source} has {widths[0]}. Make both in the same way."
            )
    if any(part.groups is not None for part in parts):
        blank = [np.full(len(part), "", object) if part.groups is None else part.groups for part in parts]
        parts = [replace(part, groups=groups) for part, groups in zip(parts, blank, strict=True)]
    joined = concatenate(
        [replace(part, images=texts(f"{part.source}:{name}" for name in part.images)) for part in parts]
    )
    return replace(joined, photos=np.broadcast_to(np.float32(0), (len(joined), widths[0])))
