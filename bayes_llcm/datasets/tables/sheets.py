"""Tables as people save them: CSV with any usual separator and encoding, xlsx, or ZIPs of CSVs."""

import csv
import io
import itertools
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from bayes_llcm._common.files import as_typed, check_unpacked_size
from bayes_llcm.datasets.tables.text import open_text
from bayes_llcm.errors import InputError, first_line, warn

MOST_BYTES = 1 << 32  # Of a table, and of all that an archive expands to.
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20
# A quote after a backslash, where standard CSV allows none.
_BACKSLASHED = re.compile(r'\\"("")*[^",;\t|\r\n]')
MEDIA = re.compile(r"\.(jpe?g|png|tiff?|bmp|gif|webp|p[gp]m|mp4|mov|avi|mkv)\b", re.I)
_OF_MEDIA = re.compile("image|img|file|path|photo|media|url|^name$")
_ROWS_AT_ONCE = 250  # With many more alive at once, the garbage collector takes half the time.
_CELLS_REMEMBERED = 20_000

Row = tuple[int, list[str]]  # A line number and its cells.
Wanted = Callable[[list[str]], Collection[str]]  # From a possible header to the columns to read: none if it is not one.


@dataclass(frozen=True)
class Sheet:
    """Columns of trimmed text. Where no header was found, the widest row stands for it and there are no columns."""

    name: str
    top: list[list[str]]  # The header and the first rows below it, as they were typed.
    columns: dict[str, np.ndarray]
    lines: np.ndarray
    separator: str = ""
    decomposed: Mapping[str, str] = field(default_factory=dict)  # From a cell to its own form, if that is not NFC.

    @property
    def header(self) -> list[str]:
        return [as_header(cell) for cell in self.top[0]] if self.top else []

    def first_cells(self) -> dict[str, list[str]]:
        """The cells of the first rows, for every column that has a header, whether or not it is read."""
        padded = [row + [""] * len(self.top[0]) for row in self.top[1:]]
        return {name: [row[place].strip() for row in padded] for place, name in enumerate(self.header) if name}


def as_header(cell: str) -> str:
    return re.sub(r'([\s_."\ufeff-]|\(px\))+', " ", unicodedata.normalize("NFKC", cell).lower()).strip()


def as_cell(value: Any) -> str:
    """A value from a worksheet or JSON, as a CSV would have it."""
    if isinstance(value, list | np.ndarray):
        values = value if isinstance(value, list) else value.tolist()
        return "".join(values) if len(values) < 2 and all(isinstance(each, str) for each in values) else str(values)
    if not isinstance(value, str) and pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def cleaned(cell: str) -> str:
    cell = cell.replace("\0", "")  # Databases pad text with it, and pandas 2 takes it for the text's end.
    if cell.isascii() and "'" not in cell:  # Most cells, and there may be millions.
        return cell.strip()
    return as_typed(unicodedata.normalize("NFC", cell).strip().strip("\u200b\ufeff"))


def read_sheets(path: Path, wanted: Wanted, encoding: str | None = None) -> list[Sheet]:
    """A sheet for a CSV, and one for each worksheet or member of an archive. Archives are read in place."""
    with naming_faults(path):
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK" and file.read(2) in (b"\x03\x04", b"\x05\x06")
        if not is_archive:
            return [_from_text(str(path), lambda: path.open("rb"), wanted, encoding)]
        with open_archive(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return _from_workbook(path, wanted)
            sheets = [_from_text(name, opener, wanted, encoding) for name, opener in _tables_in(archive, path)]
    if not sheets:
        raise InputError(f"{path} holds no CSV file. Pass a table, or a ZIP of tables.")
    return sheets


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Around the reading of a table's file."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than the limit of 4 GiB. Export it in parts, and pass them all.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}. Check the path.") from error


@contextmanager
def open_archive(path: Path, most_bytes: int = MOST_BYTES) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            _checked_size(archive, path, most_bytes)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is a damaged archive ({first_line(error)}). Get it again.") from error
    except MemoryError:
        raise InputError(f"{path} unpacks to more than the memory holds. Export it in parts.") from None


def _checked_size(archive: zipfile.ZipFile, path: Path, most_bytes: int, so_far: int = 0) -> int:
    size = so_far + sum(member.file_size for member in archive.infolist())
    if size > most_bytes:
        raise InputError(f"{path} expands to more than the limit of {most_bytes >> 30} GiB. Export it in parts.")
    check_unpacked_size(path, size)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} has a password. Unpack it, and pass what it holds.")
    # With the other methods, zipfile unpacks a whole block before it looks at the size that the header states.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise InputError(f"{path} is not packed by the usual method, Deflate. Unpack it, and pass what it holds.")
    return size


def _tables_in(archive: zipfile.ZipFile, path: Path) -> Iterator[tuple[str, Callable[[], IO[bytes]]]]:
    """Its CSVs, and those of the ZIPs directly inside it."""

    def members(of: zipfile.ZipFile, extension: str) -> list[str]:
        return [name for name in of.namelist() if re.search(rf"(^|/)[^./][^/]*\.{extension}$", name, re.I)]

    for name in members(archive, "[ct]sv"):
        yield f"{path}/{name}", partial(archive.open, name)
    size = 0
    for outer in members(archive, "zip"):
        with archive.open(outer) as file:
            content = file.read(archive.getinfo(outer).file_size)  # A bare read() would unpack past that size.
        with zipfile.ZipFile(io.BytesIO(content)) as inner:
            size = _checked_size(inner, path, MOST_BYTES, size)
            if members(inner, "zip"):
                raise InputError(
                    f"{path}/{outer} is a ZIP of ZIPs inside a ZIP. Unpack {path}, and pass what it holds."
                )
            for name in members(inner, "[ct]sv"):
                yield f"{path}/{outer}/{name}", partial(inner.open, name)


def _from_text(name: str, opener: Callable[[], IO[bytes]], wanted: Wanted, encoding: str | None) -> Sheet:
    limit = csv.field_size_limit(1 << 24)  # A polygon can be long.
    try:
        with open_text(name, opener, encoding) as text:
            head = list(itertools.islice(filter(str.strip, text.read(1 << 16).splitlines()), _TITLE_ROWS))
            text.seek(0)
            is_quoted = bool(head) and all(line.startswith('"') for line in head)
            # R separates by spaces, unless it is told otherwise, and usually quotes its header.
            spaces = " " * (is_quoted or set(_SEPARATORS).isdisjoint("".join(head)))
            splits = {each: [_cells(line, each) for line in head] for each in _SEPARATORS + spaces}
            counts = {each: max(_counts(rows, wanted), default=0) for each, rows in splits.items()}
            if not any(counts.values()):
                separator = max(_SEPARATORS + " " * is_quoted, key=lambda each: sum(map(len, splits[each])))
                sheet = _without_header(name, splits[separator])
            else:
                separator = max(counts, key=counts.__getitem__)
                sheet = sheet_of(name, _csv_rows(name, text, separator), wanted, is_quoted=is_quoted)
            return replace(sheet, separator=separator)
    finally:
        csv.field_size_limit(limit)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _counts(rows: Iterable[list[str]], wanted: Wanted) -> list[int]:
    """How many columns each row would name, if it were the header."""
    return [len(wanted([as_header(cell) for cell in cells])) for cells in rows]


def _without_header(name: str, rows: list[list[str]]) -> Sheet:
    # The column of row names has no header.
    widths = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for cells in rows]
    start = next((row for row, width in enumerate(widths) if 2 * width > max(widths)), 0)  # Below any title.
    return Sheet(name, rows[start:], {}, np.empty(0))


def _csv_rows(name: str, text: Iterable[str], separator: str) -> Iterator[Row]:
    lines = (_with_doubled_quotes(line) if "\\" in line else line for line in text)
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {name} is not valid CSV ({error}). Check its quotes.") from error


def _with_doubled_quotes(line: str) -> str:
    """PHP and R write a quote inside a cell as \\", where standard CSV doubles it."""
    is_backslashed = _BACKSLASHED.search(line) or ('\\""' in line and line.count('"') % 2)
    return line.replace('\\"', '""') if is_backslashed else line


def _from_workbook(path: Path, wanted: Wanted) -> list[Sheet]:
    import openpyxl

    try:
        with path.open("rb") as file:
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    warn(f"The hidden sheet {sheet.title!r} of {path} is not used.")
                    continue
                sheet.reset_dimensions()  # Some programs state them wrongly, which would cut the table short.
                rows = ((line, list(map(as_cell, cells))) for line, cells in enumerate(sheet.values, 1))
                sheets.append(sheet_of(f"{path}, sheet {sheet.title}", rows, wanted, ragged=True))
            return sheets
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML parser raises.
        raise InputError(f"{path} is a damaged workbook ({first_line(error)}). Save it again.") from error


def sheet_of(name: str, rows: Iterator[Row], wanted: Wanted, ragged: bool = False, is_quoted: bool = False) -> Sheet:
    filled = (row for row in rows if "".join(row[1]).strip())
    top = list(itertools.islice(filled, _TITLE_ROWS))
    # The row that names the most: a title may hold a word such as "file".
    counts = _counts((cells for _, cells in top), wanted)
    if not any(counts):
        return _without_header(name, [cells for _, cells in top])
    typed, top = top[best := counts.index(max(counts))][1], top[best + 1 :]
    header, below = [as_header(cell) for cell in typed], itertools.chain(top, filled)
    names = wanted(header)
    if not ragged and _have_row_names([cells for _, cells in top], header, is_quoted):
        header.insert(0, "")
    if repeated := [column for column in names if header.count(column) > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}. Keep one.")
    width = max(place for place, column in enumerate(header) if column) + 1
    lengths = {len(cells) for _, cells in top if cells != typed}
    fewest = 0 if ragged else width
    if not ragged and len(lengths) == 1 and 1 < min(lengths) < width:
        fewest = min(lengths)
        warn(f"The rows of {name} stop before the column {header[fewest]!r}, which is taken as empty.")
    decomposed: dict[str, str] = {}
    columns = {column: _Column(decomposed) for column in names}
    lines = [np.empty(0, dtype=np.uint32)]
    while chunk := list(itertools.islice(below, _ROWS_AT_ONCE)):
        chunk = [row for row in chunk if row[1] != typed]  # Joined exports repeat their header.
        for line, cells in chunk:
            if len(cells) != width:
                if len(cells) < fewest or "".join(cells[max(width, len(header)) :]).strip():
                    raise InputError(
                        f"Line {line} of {name} has {len(cells)} cells, and the header {width}. "
                        "Complete the line, or quote the cell that holds a separator."
                    )
                cells += [""] * (width - len(cells))
        lines.append(np.array([line for line, _ in chunk], dtype=np.uint32))
        for column, values in columns.items():
            place = header.index(column)
            values.extend([cells[place] for _, cells in chunk])
    joined = {column: columns.pop(column).joined() for column in list(columns)}
    numbers = np.concatenate(lines)
    if len(numbers) and _is_total([cells[-1] for cells in joined.values()]):
        warn(f"Line {numbers[-1]} of {name} is taken as a row of totals, and is not used.")
        joined, numbers = {column: cells[:-1] for column, cells in joined.items()}, numbers[:-1]
    firsts = [[""] * (len(header) - len(typed)) + typed, *(cells for _, cells in top if cells != typed)]
    return Sheet(name, firsts, joined, numbers, decomposed=decomposed)


def _is_total(cells: list[str]) -> bool:
    words = [cell.lower() for cell in cells if re.search(r"[^\W\d]", cell)]
    return len(words) == 1 and re.fullmatch(r"(grand )?totals?:?", words[0]) is not None


def _have_row_names(rows: list[list[str]], header: list[str], is_quoted: bool) -> bool:
    """R's write.table starts each row with its name or number, and gives that column no header."""
    names = {cells[0] for cells in rows}
    if not rows or any(len(cells) != len(header) + 1 for cells in rows) or len(names) < len(rows):
        return False
    # Otherwise each row ends with a separator, or has one in a cell. File names show which column is which.
    files = [place for place, cell in enumerate(rows[0]) if MEDIA.search(cell)]
    headers = [place for place, column in enumerate(header) if _OF_MEDIA.search(column)]
    as_they_are, shifted = (sum(place + shift in files for place in headers) for shift in (0, 1))
    if as_they_are != shifted:
        return shifted > as_they_are
    return any(cells[-1].strip() for cells in rows) and (is_quoted or all(name.isdigit() for name in names))


class _Column:
    """Equal cells share one string, which is what lets millions of rows fit."""

    def __init__(self, decomposed: dict[str, str]) -> None:
        self._chunks, self._clean, self._decomposed = [np.empty(0, dtype=object)], dict[str, str](), decomposed

    def extend(self, cells: list[str]) -> None:
        if len(clean := self._clean) > _CELLS_REMEMBERED:
            clean.clear()
        for cell in set(cells).difference(clean):
            clean[cell] = cleaned(cell)
            if not cell.isascii() and not unicodedata.is_normalized("NFC", cell):
                self._decomposed[clean[cell]] = cell.strip()
        self._chunks.append(np.fromiter(map(clean.__getitem__, cells), object, len(cells)))

    def joined(self) -> np.ndarray:
        return np.concatenate(self._chunks)
