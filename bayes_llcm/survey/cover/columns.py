"""The columns that say where and when a point was, as people name and fill them."""

import re
from collections.abc import Iterable

import pandas as pd

from bayes_llcm.datasets.blanks import is_blank
from bayes_llcm.datasets.tables.groups import SITES, TRANSECTS
from bayes_llcm.datasets.tables.sheets import as_header
from bayes_llcm.errors import warn

# What pandas adds to whole numbers that have a gap among them, and to days.
_PADDING = re.compile(r"^(-?\d+)\.0$|^(.+) 00:00:00$")


def column_name(name: object) -> str:
    return as_header(str(name)).replace(" ", "_")


SITE_COLUMNS, TRANSECT_COLUMNS = (tuple(map(column_name, headers)) for headers in (SITES, TRANSECTS))


def first_filled(points: pd.DataFrame, names: Iterable[str]) -> str | None:
    return next((name for name in names if name in points and not all(map(is_blank, points[name].unique()))), None)


def plain(value: object) -> str:
    """The year 2020.0 is 2020, and the date 2020-04-05 00:00:00 is 2020-04-05."""
    return _PADDING.sub(r"\1\2", str(value))


def in_one_spelling(values: pd.Series) -> pd.Series:
    """Values that differ only in letter case take the commonest spelling."""
    first: dict[str, str] = {}
    names = {value: first.setdefault(plain(value).casefold(), plain(value)) for value in values.value_counts().index}
    if odd := [value for value, name in names.items() if plain(value) != name]:
        warn(f"The {values.name} {odd[0]!r} is counted with {names[odd[0]]!r}. If they are two, rename one.")
    return values.map(names).astype(object)


def with_years(points: pd.DataFrame) -> pd.DataFrame:
    """A point that has no year of its own takes that of its date."""
    if "date" not in points:
        return points
    years = points["date"].astype(str).str.extract(r"(?:^|\D)((?:19|20)\d\d)(?:\d{4})?(?!\d)")[0].fillna("")
    return points.assign(year=points["year"].where(points["year"] != "", years) if "year" in points else years)
