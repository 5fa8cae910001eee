"""`survey_cover`: the cover of the seabed, from reviews or any table of labels."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.edits import keeping_edits
from bayes_llcm._common.files import claim_folder, write_bytes, write_csv
from bayes_llcm.datasets.classes import Merge, class_names
from bayes_llcm.datasets.reader import ReadOptions
from bayes_llcm.errors import InputError, some, warn
from bayes_llcm.pages.embedding import as_svg
from bayes_llcm.survey.cover.columns import (
    SITE_COLUMNS,
    TRANSECT_COLUMNS,
    column_name,
    first_filled,
    in_one_spelling,
    plain,
)
from bayes_llcm.survey.cover.estimating import RESULT_COLUMNS, Cover
from bayes_llcm.survey.cover.figures import MOST_BARS, plot_cover
from bayes_llcm.survey.cover.reading import read_points
from bayes_llcm.survey.export.predictions import AUDIT_COLUMNS, PREDICTED

_FILES = ("cover.csv", "differences.csv", "cover.svg", "cover-by-year.svg")


def survey_cover(
    labels: Any,
    by: str | Sequence[str] = (),
    *,
    versus: Any = None,
    unit: str | Sequence[str] = (),
    merge: Merge = None,
    level: int | None = None,
    exclude: Any = None,
    out: str | os.PathLike[str] | None = None,
    group_pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    drop_labels: str | Sequence[str] = (),
    fractions: bool = False,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Each class's share of the seabed, with a 90% interval, as `bayes-llcm cover` gives it.

    The interval counts the variation between transects or photos, and for a review the classifier's error as its
    audit measured it. docs/guides/cover.md has the method.

    Args:
        labels: A review's folder, a table of labels, a data frame, or a list of those. The photos are not needed.
        by: The columns whose combinations are the groups, such as "site" and "year". A `date` gives a `year`, and
            `survey` is the name of each source.
        versus: A value in one of those columns. The result is then each other group minus the group that has it.
        unit: The column, or columns, of the replicates. By default "transect" if every point has one and it is not
            in `by`, and otherwise "photo".
        merge: A mapping from label to class, a CSV with the header label,class, or CoralNet's labelset.csv.
        level: The depth at which hierarchical labels are cut.
        exclude: Labels or merged classes that count toward no share, nor toward the total. By default, those that
            the reviews excluded.
        out: A folder for the tables and figures.
        group_pattern: A regular expression that finds the `group` in an image's name. Its named parts, such as
            `(?P<site>...)`, become columns too.
        columns: A table's columns for "image", "label" and the rest, as for `load_dataset`.
        drop_labels: A table's labels that count as no label, such as a tag.
        fractions: A table's points are in fractions of the image.
        encoding: Of the tables and the merge file.

    Returns:
        A row for each group and class, with the columns of `by`, `class`, `share`, `low`, `high`, `photos`, `points`
        and others that the guide lists. With `versus` they are `difference`, `low` and `high`. Where an interval is
        missing or rough, `note` says why.

    Examples:
        >>> import pandas as pd
        >>> import bayes_llcm as bl
        >>> coral = {"north": [2, 5, 3, 4], "south": [6, 9, 7, 8]}  # Of the 10 points in each photo.
        >>> labels = pd.DataFrame(
        ...     {"site": site, "image": f"{site}-{photo}.jpg", "label": "coral" if point < count else "sand"}
        ...     for site in coral for photo, count in enumerate(coral[site]) for point in range(10)
        ... )
        >>> bl.survey_cover(labels, by="site").round(2).iloc[:, :7]
            site  class  share   low  high  photos  points
        0  north  coral   0.35  0.20  0.54       4      40
        1  north   sand   0.65  0.46  0.80       4      40
        2  south  coral   0.75  0.57  0.87       4      40
        3  south   sand   0.25  0.13  0.43       4      40
        >>> bl.survey_cover(labels, by="site", versus="north").round(2).iloc[:, :5]
            site  class  difference   low  high
        0  south  coral         0.4  0.14  0.59
        1  south   sand        -0.4 -0.59 -0.14
    """
    sources, titles = _listed(labels), list(dict.fromkeys(_listed(by)))
    if not sources or not all(isinstance(each, str | os.PathLike | pd.DataFrame) for each in sources):
        raise InputError("labels must be a review's folder, a table's path, a data frame, or a list of those.")
    by, unit = list(map(column_name, titles)), list(map(column_name, _listed(unit)))
    reading = ReadOptions(columns=columns, drop_labels=drop_labels, fractions=fractions, encoding=encoding)
    points = read_points(sources, [*by, *unit], group_pattern, reading)
    _check_columns(points, by, unit)
    for name in points.columns.intersection([*by, *unit, *SITE_COLUMNS, *TRANSECT_COLUMNS]):
        if name not in ("photo", "image", "item"):
            points[name] = in_one_spelling(points[name])
    exclude = points.attrs["excluded"] if exclude is None else list(map(str, _listed(exclude)))
    _merge(points, merge, level, exclude, encoding)
    cover = Cover(points, by, unit, exclude)
    transect = None if unit else first_filled(points, TRANSECT_COLUMNS)
    if transect and {transect, "image"}.isdisjoint([*by, *cover.unit]):
        warn(
            f"Some points have no {transect}, so photos are the replicates, and the intervals may be too narrow. "
            "Fill that column."
        )
    if not len(table := cover.table()):
        raise InputError("--exclude leaves no class to count. Exclude fewer.")
    tables = [table, *([] if versus is None else [cover.differences(plain(versus))])]
    tables = [_as_given(each, sources, by).rename(columns=dict(zip(by, titles, strict=True))) for each in tables]
    if out is not None:
        _write(Path(out), tables, titles[by.index("year")] if "year" in by else None)
    tables[-1].attrs = {"unit": cover.unit[-1], "excluded": exclude}
    return tables[-1]


def write_table(path: Path, table: pd.DataFrame) -> None:
    cells = table.round(6).astype(object).where(table.notna(), "")
    write_csv(path, list(table), cells.itertuples(index=False))


def _listed(given: Any) -> list[Any]:
    is_several = isinstance(
        given, list | tuple | set | np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    )
    return [] if given is None else list(given) if is_several else [given]


def _check_columns(points: pd.DataFrame, by: list[str], unit: list[str]) -> None:
    hidden = {*AUDIT_COLUMNS, *PREDICTED, *RESULT_COLUMNS, "photo", "source"}
    known = [name for name in points if name not in hidden and (points[name] != "").any()]
    for flag, name in [*(("--by", name) for name in by), *(("--unit", name) for name in unit)]:
        if name == "year" and name not in known and "date" in known:
            raise InputError(f"Dates such as {points['date'].max()!r} have no year of four digits. Add a year column.")
        if name not in known and (flag, name) != ("--unit", "photo"):
            raise InputError(
                f"{flag} {name!r} is none of the labels' columns: {some(known, 20)}. "
                "If it is in the photos' names, find it with --group-pattern."
            )
        if blank := int((points[name] == "").sum()):
            warn(
                f"{blank:,} points have no {name}, so they are counted together, apart from the rest. Fill that column."
            )


def _merge(points: pd.DataFrame, merge: Merge, level: int | None, exclude: list[str], encoding: str | None) -> None:
    """Replaces the labels by their classes. An excluded label joins no other."""
    labels = sorted({*points["label"].unique(), *points["model_label"].unique()} - {""})
    own, names = class_names(labels), class_names(labels, merge, level, encoding)
    if unknown := [name for name in exclude if name not in {*own.values(), *names.values()}]:
        raise InputError(f"--exclude {unknown[0]!r} is no class. The classes: {some(sorted(set(names.values())), 20)}.")
    names |= {label: name for label, name in own.items() if name in exclude}
    for column in ("label", "model_label"):
        points[column] = points[column].map(names | {"": ""})


def _as_given(table: pd.DataFrame, sources: list[Any], by: list[str]) -> pd.DataFrame:
    """Everything is read as text. A data frame's values get their own type back, and a file's years become numbers."""
    frames = [each.rename(columns=column_name) for each in sources if isinstance(each, pd.DataFrame)]
    for name, source in [*zip(by, by, strict=True), ("class", "label")]:
        own = {
            plain(value) if name in by else str(value): value
            for frame in frames
            if source in frame
            for value in frame[source].drop_duplicates()
        }
        if own.keys() >= set(table[name]):
            table[name] = table[name].map(own)
        elif name == "year" and all(re.fullmatch("[0-9]{4}", value) for value in table[name].unique()):
            table[name] = table[name].astype(int)
    return table


def _write(folder: Path, tables: list[pd.DataFrame], year: str | None) -> None:
    cover, paths = tables[0], [folder / name for name in _FILES]
    has_bars = len(cover) <= MOST_BARS * cover["class"].nunique()
    if not has_bars:
        warn(f"There is no figure of bars, which is for at most {MOST_BARS} groups.")
    claim_folder(folder, "cover")
    with keeping_edits(paths):
        for path in paths:  # None may be left from a run with other flags.
            path.unlink(missing_ok=True)
        for path, table in zip(paths, tables, strict=False):
            write_table(path, table)
        if has_bars:
            write_bytes(paths[2], as_svg(plot_cover(cover)))
        if year is not None:
            write_bytes(paths[3], as_svg(plot_cover(cover, year)))
