"""Which of a table's columns hold its dives or sites."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayes_llcm.datasets.blanks import is_placeholder
from bayes_llcm.datasets.groups import nested_names, tidy_groups, with_several
from bayes_llcm.datasets.tables.cells import Cells
from bayes_llcm.datasets.tables.sheets import Sheet
from bayes_llcm.errors import some, warn


def _headers(*units: str) -> tuple[str, ...]:
    endings = ("id", "name", "number", "no", "num", "nr", "code", "key", "file", "filename", "path", "#")
    forms = ["", *(gap + ending for ending in endings for gap in (" ", ""))]
    return tuple(unit + form for unit in units for form in forms)


_MORE_SITES = ("dive site", "study site", "survey site", "sample site", "sampling site", "locality")
# In order of preference.
GROUP_COLUMNS = (
    *("group", "group id"),
    *_headers("dive", "site", "deployment", "transect", "station", "video", "tow", "haul", "location", "reef"),
    *_headers(*_MORE_SITES, "source video", "trawl"),
)
# Not sure enough to be taken unasked: a sequence may number the points of a photo, and a cruise be all that there is.
MAYBE_GROUP = re.compile(
    r"\b(dive|site|deployment|transect|station|stn|video|tow|reef|cruise|campaign|expedition|mission|plot|quadrat"
    r"|sequence|seq|clip|drop|event|survey)s? ?(id|name|no|number|label|code|key|url)?$|^aux ?\d$"
)
SITES = _headers("site", "station", "location", "reef", *_MORE_SITES)
TRANSECTS = _headers("transect")
_CRUISES = _headers("cruise", "campaign", "expedition", "survey")
# From a column to those that it may be numbered within. A site or transect is the same place on every cruise.
_WITHIN = dict.fromkeys(
    _headers("dive", "deployment", "video", "source video", "tow", "haul", "trawl"), SITES + _CRUISES
)
_WITHIN |= dict.fromkeys(_headers("transect", "quadrat", "plot"), SITES)


def group_columns(header: list[str]) -> list[str]:
    """All that `with_group_columns` may choose from."""
    return [column for column in header if column in GROUP_COLUMNS or column in _CRUISES]


def with_group_columns(found: Mapping[str, str], sheet: Sheet, choices: tuple[str, ...]) -> dict[str, str]:
    """Takes the first of `choices` that is filled as the "group", and finds what it is numbered "within"."""

    def first_filled(names: tuple[str, ...]) -> str | None:
        present = (name for name in names if name in sheet.columns and name != found.get("label"))
        return next((name for name in present if not all(map(is_placeholder, set(sheet.columns[name])))), None)

    if "group" not in found:
        return dict(found)
    group = first_filled(choices) or found["group"]
    within = first_filled(_WITHIN.get(group, ()))
    return {**found, "group": group} | ({"within": within} if within else {})


def check_is_no_taxon(cells: Cells, labels: np.ndarray) -> None:
    """A column named "group" often holds such as "Hard coral", and a split by that would hold out whole classes."""
    if cells.found.get("group") != "group" or "group" in cells.named:
        return
    groups = cells.column("group")
    if 1 < len(set(groups) - {""}) <= len(set(labels) - {""}) <= len(labels) / 2 and not with_several(labels, groups):
        warn(
            f"The column 'group' of {cells.sheet.name} is taken as the dive or site, but each label is in one group "
            "only. If it holds kinds of organism, name another with --group-column, or pass --group-column none."
        )


def table_groups(groups: np.ndarray, within: np.ndarray, images: np.ndarray, source: str) -> np.ndarray:
    """Where one dive's number occurs at several sites, each dive is named with its site.

    Photos of no dive keep together by their site.
    """
    groups, within = tidy_groups(groups, source), tidy_groups(within, source)
    if not within.any():
        return groups
    named = _nested_if_repeated(groups, within, source)
    if (blank := named == "").any():
        return np.where(blank & ~pd.Index(images, dtype=object).isin(set(images[~blank])), within, named)
    return named


def _nested_if_repeated(groups: np.ndarray, within: np.ndarray, source: str) -> np.ndarray:
    if not (repeated := with_several(groups, within)):
        return groups
    # A row with no site could be of any dive of its number, so those dives stay together.
    unsited = set(groups[within == ""])
    if joined := [repr(name) for name in repeated if name in unsited]:
        warn(
            f"In {source}, the dives {some(joined)} are at several sites or cruises, which some rows leave blank. "
            "Each number is taken as one group. To tell them apart, fill that column."
        )
    if not (repeated := [name for name in repeated if name not in unsited]):
        return groups
    named = nested_names(np.where(pd.Index(groups, dtype=object).isin(unsited), "", within), groups)
    first, second, *_ = dict.fromkeys(named[groups == repeated[0]])
    warn(
        f"In {source}, dives are numbered within sites or cruises, so {first!r} and {second!r} are two groups. "
        "To keep each site in one split, name its column with --group-column."
    )
    return named
