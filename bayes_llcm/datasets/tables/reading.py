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
from bayes_llcm.datasets.tables.layouts import ROLES, Match, layout_of, recognise
from bayes_llcm.datasets.tables.layouts.biigle import BIIGLE_IMAGES, BIIGLE_SHAPES
from bayes_llcm.datasets.tables.layouts.ours import OURS
from bayes_llcm.datasets.tables.layouts.plain import PLAIN
from bayes_llcm.datasets.tables.machines import sign_of_machines
from bayes_llcm.datasets.tables.misreadings import check_is_no_class_column, why_not_whole_images
from bayes_llcm.datasets.tables.records import RECORD_SUFFIXES, read_records
from bayes_llcm.datasets.tables.refusals import why_refused
from bayes_llcm.datasets.tables.rows import frame_of
from bayes_llcm.datasets.tables.several import add_own_folders, add_volumes, folder_splits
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
    no_image: list[str] = field(default_factory=list)  # The lines that name no image.
    unused: dict[str, str] = field(default_factory=dict)  # For each role, a sentence on columns that might play it.


def read_tables(paths: Sequence[Path], options: Mapping[str, Any], labelled: bool, carry: bool) -> Table:
    """`options` are the keywords of `load_dataset`. With `carry`, the tables' other columns are read too."""
    named, fractions = options.get("columns") or {}, bool(options.get("fractions"))
    _check_roles(named)
    table, source, splits = Table(Provenance("tables", tuple(paths))), ", ".join(map(str, paths)), folder_splits(paths)
    idle = {f"--{role}-column {named[role]}" for role in named} | ({"--fractions"} if fractions else set())
    frames, frame_paths, volumes, unfound = [], [], {}, set(named) & {"group", "split"}
    for path, sheet in _sheets(paths, named, labelled, carry, options.get("encoding")):
        own = _named_in(sheet.header, named, len(paths))
        match = recognise(sheet.header, own, labelled)
        assert match is not None
        unfound -= own.keys()
        choices = (as_header(own["group"]),) if "group" in own else match.layout.roles.get("group", ())
        sheet = _without_blank_images(sheet, match.found["image"], table.no_image)
        cells = Cells(sheet, with_group_columns(match.found, sheet, choices), own)
        frame = frame_of(cells, match, fractions, carry) | {"sheet": cells.constant(len(table.sheets), np.int32)}
        unused = unused_columns(cells, match.layout, frame)
        if labelled:
            _check_split_column(cells, frame["split"])
            check_is_no_taxon(cells, frame["label"])
        if labelled and match.layout is PLAIN:
            if cells.found["label"] not in PLAIN.roles["label"]:
                check_is_no_class_column(cells)
            if doubt := why_not_whole_images(cells, frame):
                if "x" not in named:
                    raise InputError(doubt)
                unused["x"] = doubt
        # What its folder or file says, unless a column or a flag does.
        if splits[path] and "split" not in cells:
            idle.discard("--split-column none")
            frame["split"] = frame["split"] if "split" in named else cells.constant(splits[path])
        if match.layout in (BIIGLE_SHAPES, BIIGLE_IMAGES) and "group" not in cells and len(sheet.lines):
            volumes[sheet.name] = frame
        if len(sheet.lines):
            frames.append(frame)
            frame_paths.append(path)
        table.sheets.append(sheet.name)
        table.provenance = _with_sheet(table.provenance, cells, match, frame)
        table.unused = {role: said for role, said in unused.items() if role not in named} | table.unused
        idle -= _flags_used(cells, match, frame) | {f"--{role}-column {named.get(role)}" for role in unused}
    if not frames:
        raise InputError(f"{source} has no rows with an image below its header. Export it again, with annotations.")
    if len(volumes) > 1:
        idle.discard("--group-column none")
        if "group" not in named and not options.get("group_pattern"):
            add_volumes(list(volumes.values()), list(volumes))
    images = Path(options["images"]) if options.get("images") else None
    add_own_folders(frames, frame_paths, images, rename=table.provenance.tools == {""})  # CoralNet needs its own names.
    for role in sorted(unfound):
        raise InputError(f"None of {source} has a column {named[role]!r}. Check --{role}-column.")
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
    if "x" in named and named["x"] == named.get("y") != "none":
        raise InputError(f"x and y need a column each. Split {named['x']!r} into two, and name those.")
    if len(sizes) == 1:
        raise InputError("A box needs both --width-column and --height-column. Name the other too.")


def _named_in(header: list[str], named: Mapping[str, str], tables: int) -> Mapping[str, str]:
    """Among several tables, only some need have the named group or split, and our own keeps its other columns."""
    if tables == 1:
        return named
    is_ours = layout_of(header) is OURS
    return {
        role: name
        for role, name in named.items()
        if (as_header(name) in (*header, "none") if role in ("group", "split") else not is_ours)
    }


def _without_blank_images(sheet: Sheet, column: str, listed: list[str]) -> Sheet:
    if not (blank := sheet.columns[column] == "").any():
        return sheet
    listed += [f"line {line} of {Path(sheet.name).name}" for line in sheet.lines[blank]]
    warn(
        f"Rows of {sheet.name} with no {column} are left out: {blank.sum():,}, such as line {sheet.lines[blank][0]}. "
        "If they belong to the image above them, repeat its name on every row."
    )
    columns = {name: cells[~blank] for name, cells in sheet.columns.items()}
    return replace(sheet, columns=columns, lines=sheet.lines[~blank])


def _sheets(
    paths: Sequence[Path], named: Mapping[str, str], labelled: bool, carry: bool, encoding: str | None
) -> Iterator[tuple[Path, Sheet]]:
    """Those that have a header, each with its file."""

    def wanted(header: list[str]) -> list[str]:
        match = recognise(header, _named_in(header, named, len(paths)), labelled)
        return [] if match is None else match.columns(carry)

    for path in paths:
        is_records = path.suffix.lower() in RECORD_SUFFIXES
        sheets = [read_records(path, wanted, encoding)] if is_records else read_sheets(path, wanted, encoding)
        skipped = [sheet for sheet in sheets if not sheet.columns]
        # An export of an empty volume may have no header at all.
        if len(skipped) == len(sheets) and (len(paths) == 1 or any(any(sheet.header) for sheet in sheets)):
            if not sheets:
                raise InputError(f"{path} has no visible sheet. Show the one with the labels, and save it again.")
            raise InputError(why_refused(max(skipped, key=lambda sheet: any(sheet.header)), named))
        for sheet in skipped:
            warn(f"One table is not used. {why_refused(sheet, named)}")
        yield from ((path, sheet) for sheet in sheets if sheet.columns)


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
