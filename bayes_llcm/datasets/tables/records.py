"""Tables that are stored as records: COCO, Label Studio's JSON, JSON Lines and Parquet.

In messages, a record's number stands for its line.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_llcm._common.files import check_unpacked_size, parse_json
from bayes_llcm.datasets.tables.layouts.coco import coco_records
from bayes_llcm.datasets.tables.layouts.label_studio import label_studio_records
from bayes_llcm.datasets.tables.sheets import Sheet, Wanted, as_cell, naming_faults, sheet_of
from bayes_llcm.datasets.tables.text import open_text
from bayes_llcm.errors import InputError, first_line

RECORD_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
MOST_CELLS = 100_000_000  # Rows times columns. These formats are read whole.


def read_records(path: Path, wanted: Wanted, encoding: str | None) -> Sheet:
    with naming_faults(path):
        if path.suffix.lower() == ".json":
            records = _from_json(path, encoding)
            header = list(dict.fromkeys(key for record in records for key in record))
            _check_size(path, len(records), len(header))
            return _sheet(f"{path}, annotations", header, (map(each.get, header) for each in records), wanted)
        frame = _from_parquet(path) if path.suffix.lower() == ".parquet" else _from_json_lines(path, encoding)
    return _sheet(str(path), frame.columns, frame.itertuples(index=False, name=None), wanted)


def _sheet(name: str, header: Iterable[Any], records: Iterable[Iterable[Any]], wanted: Wanted) -> Sheet:
    return sheet_of(name, enumerate(list(map(as_cell, row)) for row in itertools.chain([header], records)), wanted)


def _check_size(path: Path, rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise InputError(f"{path} has more than the limit of {MOST_CELLS:,} cells. Save it as CSV, or in parts.")


def _from_json(path: Path, encoding: str | None) -> list[dict[str, Any]]:
    with open_text(str(path), lambda: path.open("rb"), encoding) as text:
        content = text.read().removeprefix("\ufeff")
    try:
        parsed = parse_json(content)
    except ValueError as error:
        fix = "If it is JSON Lines, end its name in .jsonl" if "Extra data" in str(error) else "Export it again"
        raise InputError(f"{path} is not valid JSON ({first_line(error)}). {fix}.") from error
    if isinstance(parsed, dict) and "data" in parsed and "images" not in parsed:  # A single task.
        parsed = [parsed]
    try:
        return list((label_studio_records if isinstance(parsed, list) else coco_records)(parsed, path))
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "its parts have another shape"
        raise InputError(
            f"{path} is JSON, but not COCO or Label Studio's tasks: {cause}. Pass a COCO file, the export that "
            "Label Studio calls JSON (not JSON-MIN), or a CSV."
        ) from error


def _from_json_lines(path: Path, encoding: str | None) -> pd.DataFrame:
    def chunks(text: Any) -> Iterator[pd.DataFrame]:
        rows, columns = 0, set[Any]()
        # Without these settings, pandas turns the label "007" into 7, and some numbers into dates.
        for chunk in pd.read_json(
            text, lines=True, chunksize=1000, dtype=False, convert_dates=False, precise_float=True
        ):
            rows, columns = rows + len(chunk), columns | set(chunk.columns)
            _check_size(path, rows, len(columns))
            yield chunk.astype(object)

    with open_text(str(path), lambda: path.open("rb"), encoding) as text:
        try:
            return pd.concat([pd.DataFrame(), *chunks(text)])
        except (InputError, UnicodeError):
            raise
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not valid JSON Lines ({first_line(error)}). Write one whole record on each line."
            ) from error


def _from_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        about = pyarrow.parquet.read_metadata(path)
        for column in about.schema:
            is_bytes = (column.physical_type, column.logical_type.type) == ("BYTE_ARRAY", "NONE")
            if is_bytes and re.search("image|img|photo|jpe?g|png|bytes", column.path, re.I):
                raise InputError(
                    f"The column {column.path!r} of {path} holds bytes, probably the images themselves. Save those "
                    "as files, with a table that has their names as text."
                )
        _check_size(path, about.num_rows, about.num_columns)
        check_unpacked_size(path, sum(about.row_group(each).total_byte_size for each in range(about.num_row_groups)))
        # As categories, so that a text which repeats is in memory once.
        frame = pd.read_parquet(path, engine="pyarrow", read_dictionary=about.schema.names)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not valid Parquet ({first_line(error)}). Save it again.") from error
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
