"""Several tables as one frame of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.datasets.folders import UNKNOWN_SPLIT
from bayes_llcm.datasets.items import Provenance
from bayes_llcm.datasets.tables.cells import Cells, Frame
from bayes_llcm.datasets.tables.groups import check_is_no_taxon, table_groups, with_group_columns
from bayes_llcm.datasets.tables.layouts import ROLES, Match, recognise
from bayes_llcm.datasets.tables.layouts.coco import read_coco
from bayes_llcm.datasets.tables.machines import sign_of_machines
from bayes_llcm.datasets.tables.refusals import why_refused
from bayes_llcm.datasets.tables.rows import frame_of
from bayes_llcm.datasets.tables.sheets import Sheet, as_header, read_sheets
from bayes_llcm.datasets.tables.unused import unused_columns
from bayes_llcm.errors import InputError, check_choice, warn

_SHOWN_ROLES = (*ROLES, "points", "bbox", "left", "top", "right", "bottom", "centre x", "centre y")


@dataclass
class Table:
    """rows.py describes `rows`, to which this adds `sheet`, a position in `sheets`."""

    provenance: Provenance
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    sheets: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)  # For each role, a sentence on columns that might play it.


def read_tables(paths: Sequence[Path], options: Mapping[str, Any], labelled: bool) -> Table:
    """`options` are the keywords of `load_dataset`."""
    named, fractions = options.get("columns") or {}, bool(options.get("fractions"))
    _check_roles(named)
    table, frames, source = Table(Provenance("tables", tuple(paths))), [], ", ".join(map(str, paths))
    idle = {f"--{role}-column {named[role]}" for role in named} | ({"--fractions"} if fractions else set())
    for sheet in _sheets(paths, named, labelled, options.get("encoding")):
        match = recognise(sheet.header, named, labelled)
        assert match is not None
        choices = (as_header(named["group"]),) if "group" in named else match.layout.roles.get("group", ())
        cells = Cells(sheet, with_group_columns(match.found, sheet, choices), named)
        frame = frame_of(cells, match, fractions)
        if labelled:
            _check_split_column(cells, frame["split"])
            check_is_no_taxon(cells, frame["label"])
        if len(sheet.lines):
            frames.append(frame | {"sheet": cells.constant(len(table.sheets), np.int32)})
        table.sheets.append(sheet.name)
        table.provenance = _with_sheet(table.provenance, cells, match, frame)
        unused = unused_columns(cells, match.layout, frame)
        table.unused = {role: said for role, said in unused.items() if role not in named} | table.unused
        idle -= _flags_used(cells, match, frame) | {f"--{role}-column {named.get(role)}" for role in unused}
    if not frames:
        raise InputError(f"{source} has no rows below its header. Export it again, with annotations.")
    for flag in sorted(idle):
        warn(f"{flag} changes nothing in {source}. Leave it out.")
    columns = _joined(frames)
    columns["group"] = table_groups(columns["group"], columns.pop("within"), columns["image"], source)
    series = {name: pd.Series(values, dtype=values.dtype, copy=False) for name, values in columns.items()}
    table.rows = pd.DataFrame(series, copy=False)
    return table


def _check_roles(named: Mapping[str, str]) -> None:
    for role in named:
        check_choice("Each key of columns", role, ROLES)
    sizes = [role for role in ("width", "height") if named.get(role, "none").lower() != "none"]
    if len(sizes) == 1:
        raise InputError("A box needs both --width-column and --height-column. Name the other too.")


def _sheets(paths: Sequence[Path], named: Mapping[str, str], labelled: bool, encoding: str | None) -> Iterator[Sheet]:
    """Those that have a header."""

    def wanted(header: list[str]) -> list[str]:
        match = recognise(header, named, labelled)
        return [] if match is None else match.columns()

    for path in paths:
        is_coco = path.suffix.lower() == ".json"
        sheets = [read_coco(path, wanted, encoding)] if is_coco else read_sheets(path, wanted, encoding)
        skipped = [sheet for sheet in sheets if not sheet.columns]
        # An export of an empty volume may have no header at all.
        if len(skipped) == len(sheets) and (len(paths) == 1 or any(any(sheet.header) for sheet in sheets)):
            if not sheets:
                raise InputError(f"{path} has no visible sheet. Show the one with the labels, and save it again.")
            raise InputError(why_refused(max(skipped, key=lambda sheet: any(sheet.header)), named))
        for sheet in skipped:
            warn(f"One table is not used. {why_refused(sheet, named)}")
        yield from (sheet for sheet in sheets if sheet.columns)


def _check_split_column(cells: Cells, splits: np.ndarray) -> None:
    if (kinds := set(splits) - {""}) == {UNKNOWN_SPLIT}:
        unknown = splits == UNKNOWN_SPLIT
        raise InputError(
            f"Line {cells.line(unknown)} of {cells.sheet.name} has the {cells.found['split']} "
            f"{cells.column('split')[unknown.argmax()][:60]!r}, and no line has train, validation or test. "
            "Use those, or pass --split-column none."
        )
    if UNKNOWN_SPLIT in kinds:
        names = ", ".join(map(repr, sorted(set(cells.column("split")[splits == UNKNOWN_SPLIT]))[:5]))
        warn(
            f"Rows of {cells.sheet.name} with the {cells.found['split']} {names} are left out. "
            "To use them, write train, validation or test."
        )


def _with_sheet(so_far: Provenance, cells: Cells, match: Match, frame: Frame) -> Provenance:
    roles = ", ".join(f"{role} from {cells.found[role]!r}" for role in _SHOWN_ROLES if role in cells)
    units = ", in fractions of the image" * bool((frame["fractions"] & ~np.isnan(frame["x"])).any())
    return replace(
        so_far,
        layouts=tuple(dict.fromkeys([*so_far.layouts, f"{match.layout.name} ({roles}{units})"])),
        tools=so_far.tools | {match.layout.tool},
        codes=so_far.codes | (set(frame["label"]) - {""}),
        codes_are_ids=so_far.codes_are_ids or cells.found.get("label") == "label id",
        maybe_machine=so_far.maybe_machine or sign_of_machines(cells, match.layout, match.suspects, frame),
        decomposed={**so_far.decomposed, **cells.sheet.decomposed},
    )


def _flags_used(cells: Cells, match: Match, frame: Frame) -> set[str]:
    """Those that had a column to name or to turn off."""
    named, header = cells.named, cells.sheet.header
    kept = {role: name for role, name in named.items() if name.lower() != "none"}
    otherwise = recognise(header, kept, labelled=False)
    turned_off = set() if otherwise is None else otherwise.found.keys() - match.found.keys()
    if turned_off - {"split", "group", "label", "leaf"}:  # Any column of a place turns off all of them.
        turned_off |= {"x", "y", "width", "height"}
    flags = {f"--{role}-column {named[role]}" for role in named if role in kept or role in turned_off}
    has_places = not np.isnan(frame["x"]).all()
    if not frame["width"].any():
        flags -= {f"--{role}-column {kept[role]}" for role in ("width", "height") if role in kept}
    return flags | ({"--fractions"} if has_places and not match.layout.fixed_units else set())


def _joined(frames: list[Frame]) -> Frame:
    """A column that only some layouts have is blank or False in the others."""
    if len(frames) == 1:
        return frames[0]
    kinds = {name: values.dtype for frame in frames for name, values in frame.items()}

    def column(frame: Frame, name: str) -> np.ndarray:
        blank = "" if kinds[name].kind == "O" else False
        return frame[name] if name in frame else np.full(len(frame["line"]), blank, kinds[name])

    return {name: np.concatenate([column(frame, name) for frame in frames]) for name in kinds}
