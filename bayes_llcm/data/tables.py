"""Text tables as people save them: any usual separator and encoding, and perhaps a title above the header."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from bayes_llcm.errors import InputError, first_line

_SEPARATORS = ",;\t|"
_TITLE_LINES = 20
_MOST_BYTES = 1 << 31


def read_table(path: Path, required: Collection[str], kind: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and trimmed cells, by header in lower case with _ for spaces.

    The header is the first row that has every `required` column. `kind` names the table in errors.
    """
    text = _decoded(path)
    separator = next((each for each in _SEPARATORS if _has_header(text, each, required)), None)
    if separator is None:
        raise InputError(f"{path} has no header with the columns {', '.join(required)}. Pass {kind} as CSV.")
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True, skipinitialspace=True)
    try:
        header = next(names for names in map(_as_header, rows) if set(required) <= set(names))
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path} has two columns named {repeated[0]!r}. Keep one.")
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or _as_header(cells) == header:
                continue
            if any(header[len(cells) :]) or any(cells[len(header) :]):
                raise InputError(
                    f"Line {rows.line_num} of {path} has {len(cells)} cells, and the header {len(header)}. "
                    "Complete the line, or quote the cell that holds a separator."
                )
            yield rows.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"Line {rows.line_num} of {path} is not valid CSV ({error}). Check its quotes.") from error


def _decoded(path: Path) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is larger than 2 GiB. Pass a part of it.")
        content = path.read_bytes()
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return content.decode("utf-16")
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            return content.decode("cp1252")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as text ({first_line(error)}). Save it as CSV in UTF-8.") from error


def _has_header(text: str, separator: str, required: Collection[str]) -> bool:
    lines = itertools.islice(filter(str.strip, text[: 1 << 16].splitlines()), _TITLE_LINES)
    return any(set(required) <= set(_as_header(line.replace('"', "").split(separator))) for line in lines)


def _as_header(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
