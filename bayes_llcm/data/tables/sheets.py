"""Tables as people save them: CSV with any usual separator and encoding, xlsx, or a ZIP of CSVs."""

import codecs
import csv
import io
import itertools
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from bayes_llcm._files import as_typed
from bayes_llcm.errors import InputError, first_line, warn

MOST_BYTES = 1 << 32  # Of a table, and of all that an archive expands to.
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20
_ROWS_AT_ONCE = 250  # With many more alive at once, the garbage collector takes half the time.
_CELLS_REMEMBERED = 20_000

Row = tuple[int, list[str]]  # A line number and its cells.
Wanted = Callable[[list[str]], Collection[str]]  # From a possible header to the columns to read: none if it is not one.


@dataclass(frozen=True)
class Sheet:
    """Columns of trimmed text. Where no header was found, `header` is the first row and there are no columns."""

    name: str
    header: list[str]
    columns: dict[str, np.ndarray]
    lines: np.ndarray


def as_header(cell: str) -> str:
    return re.sub(r"([\s_.\ufeff-]|\(px\))+", " ", unicodedata.normalize("NFKC", cell).lower()).strip()


def read_sheets(path: Path, wanted: Wanted) -> list[Sheet]:
    """A sheet for a CSV, and one for each worksheet or member of an archive. Archives are read in place."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than the limit of 4 GiB. Export it in parts, and pass them all.")
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK" and file.read(2) in (b"\x03\x04", b"\x05\x06")
        if not is_archive:
            return [_from_text(str(path), lambda: path.open("rb"), wanted)]
        with open_archive(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return _from_workbook(path, wanted)
            names = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*\.[ct]sv$", name, re.I)]
            if not names:
                raise InputError(f"{path} holds no CSV file. Pass a table, or a ZIP of tables.")
            return [_from_text(f"{path}/{name}", partial(archive.open, name), wanted) for name in names]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}. Check the path.") from error


@contextmanager
def open_archive(path: Path, most_bytes: int = MOST_BYTES) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > most_bytes:
                raise InputError(
                    f"{path} expands to more than the limit of {most_bytes >> 30} GiB. Export it in parts."
                )
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise InputError(f"{path} has a password. Unpack it, and pass what it holds.")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is a damaged archive ({first_line(error)}). Get it again.") from error


def _from_text(name: str, opener: Callable[[], IO[bytes]], wanted: Wanted) -> Sheet:
    with opener() as file:
        start = file.read(4)
    marks = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
    marked = [encoding for mark, encoding in marks.items() if start.startswith(mark)]
    limit = csv.field_size_limit(1 << 24)  # A polygon can be long.
    try:
        for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
            with io.TextIOWrapper(opener(), encoding, newline="") as text:
                try:
                    separator = _separator(text.read(1 << 16), wanted)
                    if separator is None:
                        text.seek(0)
                        first = next(filter(str.strip, text.read(1 << 12).splitlines()), "")
                        return Sheet(
                            name, [as_header(cell.strip('"')) for cell in re.split(r"[,;\t|]", first)], {}, np.empty(0)
                        )
                    text.seek(0)
                    sheet = _sheet(name, _csv_rows(name, text, separator), wanted)
                    return _not_mixed(sheet) if encoding == "cp1252" else sheet
                except UnicodeError:
                    continue
    finally:
        csv.field_size_limit(limit)
    raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or as xlsx.")


def _not_mixed(sheet: Sheet) -> Sheet:
    """UTF-8 with one stray byte would otherwise be read as Windows-1252, and every accent garbled."""
    for cells in sheet.columns.values():
        for cell in (cell for cell in set(cells) if not cell.isascii()):
            try:
                cell.encode("cp1252").decode()
            except UnicodeError:
                continue
            line = sheet.lines[np.argmax(cells == cell)]
            raise InputError(f"Line {line} of {sheet.name} is in UTF-8, and other lines are not. Save it all as UTF-8.")
    return sheet


def _separator(head: str, wanted: Wanted) -> str | None:
    def columns(line: str, separator: str) -> int:
        return len(wanted([as_header(cell) for cell in line.replace('"', "").split(separator)]))

    lines = list(itertools.islice(filter(str.strip, head.splitlines()), _TITLE_ROWS))
    counts = {separator: max((columns(line, separator) for line in lines), default=0) for separator in _SEPARATORS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _csv_rows(name: str, text: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {name} is not valid CSV ({error}). Check its quotes.") from error


def _from_workbook(path: Path, wanted: Wanted) -> list[Sheet]:
    import openpyxl

    def text(value: Any) -> str:
        return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)

    try:
        with path.open("rb") as file:
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    warn(f"The hidden sheet {sheet.title!r} of {path} is not used.")
                    continue
                sheet.reset_dimensions()  # Some programs state them wrongly, which would cut the table short.
                rows = ((line, list(map(text, cells))) for line, cells in enumerate(sheet.values, 1))
                sheets.append(_sheet(f"{path}, sheet {sheet.title}", rows, wanted, ragged=True))
            return sheets
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML parser raises.
        raise InputError(f"{path} is a damaged workbook ({first_line(error)}). Save it again.") from error


def _sheet(name: str, rows: Iterator[Row], wanted: Wanted, ragged: bool = False) -> Sheet:
    filled = (row for row in rows if "".join(row[1]).strip())
    top = list(itertools.islice(filled, _TITLE_ROWS))
    headers = [[as_header(cell) for cell in cells] for _, cells in top]
    # The row that names the most: a title may hold a word such as "file".
    counts = [len(wanted(header)) for header in headers]
    if not any(counts):
        return Sheet(name, headers[0] if headers else [], {}, np.empty(0))
    best = counts.index(max(counts))
    header, typed, names = headers[best], top[best][1], wanted(headers[best])
    below = itertools.chain(top[best + 1 :], filled)
    if repeated := [column for column in names if header.count(column) > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}. Keep one.")
    width = max(place for place, column in enumerate(header) if column) + 1
    columns = {column: _Column() for column in names}
    lines = [np.empty(0, dtype=np.int64)]
    while chunk := list(itertools.islice(below, _ROWS_AT_ONCE)):
        chunk = [row for row in chunk if row[1] != typed]  # Joined exports repeat their header.
        for line, cells in chunk:
            if len(cells) != width:
                if (len(cells) < width and not ragged) or "".join(cells[max(width, len(header)) :]).strip():
                    raise InputError(
                        f"Line {line} of {name} has {len(cells)} cells, and the header {width}. "
                        "Complete the line, or quote the cell that holds a separator."
                    )
                cells += [""] * (width - len(cells))
        lines.append(np.array([line for line, _ in chunk], dtype=np.int64))
        for column, values in columns.items():
            place = header.index(column)
            values.extend([cells[place] for _, cells in chunk])
    return Sheet(name, header, {column: values.joined() for column, values in columns.items()}, np.concatenate(lines))


class _Column:
    """Equal cells share one string, which is what lets millions of rows fit."""

    def __init__(self) -> None:
        self._chunks, self._clean = [np.empty(0, dtype=object)], dict[str, str]()

    def extend(self, cells: list[str]) -> None:
        if len(clean := self._clean) > _CELLS_REMEMBERED:
            clean.clear()
        for cell in set(cells).difference(clean):
            clean[cell] = as_typed(unicodedata.normalize("NFC", cell).strip().strip("\u200b\ufeff"))
        self._chunks.append(np.array([clean[cell] for cell in cells], dtype=object))

    def joined(self) -> np.ndarray:
        return np.concatenate(self._chunks)
