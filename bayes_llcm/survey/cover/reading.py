"""Label tables, data frames and reviews as one frame, with a row for each point that counts toward cover.

Its columns are `photo` (a number), `label` ("" for "can't tell"), `source`, the `AUDIT_COLUMNS`, and the table's own.
Its `attrs` has the classes that the reviews `excluded`.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.files import parse_json, write_csv
from bayes_llcm.datasets.items import PERSON, count_toward_cover, numbers
from bayes_llcm.datasets.reader import Reader, ReadOptions
from bayes_llcm.datasets.tables.cells import as_truth
from bayes_llcm.datasets.tables.layouts.ours import OURS, is_machine
from bayes_llcm.datasets.tables.layouts.plain import PLAIN
from bayes_llcm.datasets.tables.sheets import read_sheets
from bayes_llcm.datasets.votes import vote
from bayes_llcm.errors import InputError, ResultWarning, recorded_warnings, some, warn
from bayes_llcm.survey.cover.columns import SITE_COLUMNS, TRANSECT_COLUMNS, column_name, with_years
from bayes_llcm.survey.export.predictions import AUDIT_COLUMNS, id_columns
from bayes_llcm.survey.review.store import Store

_EXPORT = "Press Export in its Results, or run bayes-llcm review MODEL DATA --export csv."
_UNITS = (*SITE_COLUMNS, *TRANSECT_COLUMNS, "date", "year")
_AMOUNT = re.compile(r"^n$|%|(^|_)(count|points|hits|cover|percent|percentage|pct|proportion|abundance|frequency)(_|$)")


def read_points(sources: Sequence[Any], by: Sequence[str], pattern: str | None, reading: ReadOptions) -> pd.DataFrame:
    """Each source's photos and audits are its own, even if their names recur in another."""
    frames, photos, excluded, are_ours = [], 0, set(), True
    with _scratch() as scratch:
        (no_photos := scratch / "photos").mkdir()  # Cover needs none, so none is sought.
        for name, path in _tables(sources, scratch):
            frame = _our_rows(path, reading)
            if frame is not None and path.name == "labels.csv" and path.with_name("summary.json").is_file():
                excluded.update(_summary(path.with_name("summary.json")).get("excluded", ()))
            are_ours &= frame is not None
            frame = _other_rows(path, by, {**reading, "images": no_photos}) if frame is None else frame
            frames.append(frame.assign(photo=frame["photo"] + photos, survey=frame.get("survey", name)))
            photos += int(frame["photo"].to_numpy().max(initial=0)) + 1
    if are_ours and any(reading.get(name) for name in ("columns", "drop_labels", "fractions")):
        raise InputError(
            "--drop-label, --fractions and the flags that name columns are not for reviews or predictions. "
            "To leave out a class, use --exclude."
        )
    points = pd.concat(frames, ignore_index=True)
    points = points.astype({name: object for name in points if name != "photo"}).fillna("")
    if not len(points):
        raise InputError("No point counts toward cover. It needs labelled images, or points placed at random.")
    points = with_years(points if pattern is None else _with_parts_of_names(points, pattern))
    points.attrs["excluded"] = sorted(excluded & {*points["label"].unique(), *points["model_label"].unique()})
    return points


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder for data frames, which are read as files. Its path would mean nothing in a message, so it is cut."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with recorded_warnings(ResultWarning) as messages:
                yield Path(folder)
        except InputError as error:
            error.args = (str(error).replace(folder + os.sep, ""),)
            raise
    for message in messages:
        warn(message.replace(folder + os.sep, ""))


def _tables(sources: Sequence[Any], scratch: Path) -> Iterator[tuple[str, Path]]:
    """Each file, with a name for its survey."""
    seen = set()
    for number, source in enumerate(sources, 1):
        if isinstance(source, pd.DataFrame):  # As a file, it is read by the same rules as any other table.
            source = source.reset_index([name for name in source.index.names if name not in (None, *source)])
            cells = source.astype(object).where(source.notna(), "").itertuples(index=False)
            write_csv(path := scratch / f"data frame {number}", list(map(str, source.columns)), cells)
            yield str(number), path
            continue
        if not (source := Path(source)).exists():
            raise InputError(f"{source} does not exist. Pass a review's folder, or a table of labels.")
        for name, path in _exports(source) if source.is_dir() else [(str(source.with_suffix("")), source)]:
            if path.resolve() in seen:
                raise InputError(f"{path} is given twice, so its photos would count twice. Leave one out.")
            seen.add(path.resolve())
            yield name, path


def _exports(folder: Path) -> list[tuple[str, Path]]:
    """The newest labels of each survey in a review's folder, provided that they have the newest answers."""
    if (folder / "summary.json").is_file() and (folder / "labels.csv").is_file():
        return [(str(folder), folder / "labels.csv")]
    if not (answers := folder / "answers.sqlite").is_file():
        raise InputError(f"{folder} is not a review's folder. Pass one, or a table of labels.")
    newest: dict[str, tuple[dict[str, Any], Path]] = {}
    for path in sorted(folder.glob("exports/[!.]*/summary.json"), key=lambda path: _by_number(path.parent.name)):
        if (survey := _summary(path).get("survey")) and (labels := path.with_name("labels.csv")).is_file():
            # A later export takes the place of one of the same items, or of the same data with more or fewer.
            newest = {name: each for name, each in newest.items() if each[0]["digest"] != survey["digest"]}
            newest[survey["name"]] = survey, labels
    if not newest:
        raise InputError(f"{folder} has no labels.csv from this release. {_EXPORT}")
    with closing(Store(answers)) as store:
        changed = store.notes("changed")
    for name, (survey, _) in newest.items():
        if int(changed.get(survey["digest"], 0)) > survey["changes"]:
            raise InputError(f"{folder} has answers for {name} that are newer than its last labels.csv. {_EXPORT}")
    if len(newest) > 1:
        warn(f"{folder} has reviewed several surveys, and the last export of each counts: {', '.join(newest)}.")
    return [(name if len(newest) > 1 else str(folder), path) for name, (_, path) in newest.items()]


def _summary(path: Path) -> dict[str, Any]:
    try:
        return dict(parse_json(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete that export. {_EXPORT}") from error


def _by_number(name: str) -> list[str]:
    return [part.zfill(9) for part in name.split("-")]


def _our_rows(path: Path, reading: ReadOptions) -> pd.DataFrame | None:
    """Those of predictions or a review's export, or None for any other table."""
    sheet, *_ = read_sheets(path, lambda header: header * (set(OURS.required) <= set(header)), reading.get("encoding"))
    if not {"item", "label"} <= sheet.columns.keys():
        return None
    rows = pd.DataFrame({column_name(name): cells for name, cells in sheet.columns.items() if name}, dtype=object)
    rows = rows.reindex(columns=rows.columns.union(["problem", "group", *AUDIT_COLUMNS], sort=False), fill_value="")
    rows["source"] = np.where(rows["source"].map(is_machine), "machine", "human")
    is_blank = (rows["label"] == "") & (rows["source"] == "machine")
    if (is_blank & (rows["problem"] == "")).any():
        raise InputError(f"{path} lacks the model's labels, as during an audit. Finish that, and export again.")
    _warn_of(is_blank, f"Rows of {path} with a problem", rows["item"])
    counts = ~is_blank & (rows["audit_role"] != "repeat")
    if "image" not in rows:
        return rows.assign(photo=np.arange(len(rows)))[counts]
    counts &= ~rows.duplicated(["item", "group"]) | (rows["audit_id"] != "")
    is_aimed = (rows.get("shape", "") == "region") | rows.get("targeted", rows["problem"].str[:0]).map(as_truth)
    _warn_of(is_aimed, f"Regions and targeted points of {path}", rows["item"])
    return rows.assign(photo=rows.groupby(["image", "group"]).ngroup())[counts & ~is_aimed]


def _other_rows(path: Path, by: Sequence[str], reading: ReadOptions) -> pd.DataFrame:
    rows = Reader(path, reading, labelled=False).whole()
    if not rows.labels.any():
        raise InputError(f"{path} has no labels. Name their column with --label-column.")
    own = id_columns(rows)
    # A photo's name may recur at another site or date.
    where = pd.DataFrame({"": rows.photo_of} | {name: own[name] for name in (*by, *_UNITS) if name in own})
    photo = where.groupby(list(where), sort=False).ngroup().to_numpy()
    # In a plain table with no coordinates, each row is a point.
    has_places = (rows.shapes != "image").any() or not rows.provenance.layouts[0].startswith(PLAIN.name)
    if not has_places:
        _check_is_no_summary(path, own, photo, rows.labels)
    item_of = numbers(photo * len(rows) + rows.item_of) if has_places else np.arange(len(rows))
    items, photo = vote(rows, item_of), photo[np.unique(item_of, return_index=True)[1]]
    if len(items) < len(rows):
        warn(f"In {path}, {len(rows) - len(items):,} rows repeat a photo and place, which counts once, by a vote.")
    by_person = items.authority >= PERSON
    is_blank = (items.authority == 0) | (by_person & (items.labels == ""))
    is_aimed = (items.shapes == "region") | ~count_toward_cover(items)
    is_waiting = ~np.isin(photo, photo[by_person]) & by_person.any() & ~is_blank
    _warn_of(is_blank, f"Points of {path} with no label, or tied labels,", items.names)
    _warn_of(is_aimed, f"Regions and targeted points of {path}", items.names)
    _warn_of(is_waiting, f"Points of {path} in photos that only a machine has labelled", items.names)
    columns = id_columns(items) | {"image": items.images, "group": items.groups, "photo": photo}
    columns |= {"label": items.given_labels, "source": np.where(by_person, "human", "machine")}
    return pd.DataFrame(columns | dict.fromkeys(AUDIT_COLUMNS, ""))[~(is_blank | is_aimed | is_waiting)]


def _check_is_no_summary(path: Path, own: dict[str, np.ndarray], photo: np.ndarray, labels: np.ndarray) -> None:
    """With a row for each photo and class, counting rows would measure how often a class is present."""
    amounts = [name for name, values in own.items() if _AMOUNT.search(name) and set(values) != {"1"}]
    if amounts and photo.max() + 1 < len(photo) and not pd.MultiIndex.from_arrays([photo, labels]).duplicated().any():
        raise InputError(
            f"{path} seems to have a row for each photo and class, with the amount in {amounts[0]!r}. Cover needs a "
            "row for each point: pass the points' labels, or repeat each row as many times as it has points."
        )


def _warn_of(mask: Any, what: str, names: Any) -> None:
    if mask.any():
        warn(f"{what} are left out of cover: {mask.sum():,}, such as {some(list(names[mask][:1]))}.")


def _with_parts_of_names(points: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """The pattern's first bracketed part, or else its whole match, is the group. Named parts are columns too."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The group pattern {pattern!r} is no regular expression ({error}).") from error
    codes, names = pd.factorize(points["image" if "image" in points else "item"])
    parts = []
    for name in names:
        if not (found := compiled.search(name)):
            raise InputError(f"The group pattern {pattern!r} finds nothing in {name!r}. Change it.")
        parts.append({column_name(key): part for key, part in found.groupdict().items()})
        parts[-1]["group"] = found[min(compiled.groups, 1)]
    columns = pd.DataFrame(parts).fillna("").drop(columns=["photo", "label", "source"], errors="ignore")
    return points.assign(**{str(name): values.to_numpy()[codes] for name, values in columns.items()})
