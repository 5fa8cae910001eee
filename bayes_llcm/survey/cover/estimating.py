"""From a frame of points to tables of cover and of its differences."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.datasets.blanks import is_blank
from bayes_llcm.datasets.items import texts
from bayes_llcm.decisions.shares import Labels, shares_of
from bayes_llcm.errors import InputError, some
from bayes_llcm.survey.cover.columns import SITE_COLUMNS, TRANSECT_COLUMNS, first_filled

RESULT_COLUMNS = (
    *("class", "share", "difference", "low", "high", "photos", "points", "replicates"),
    *("se", "count", "raw_share", "audited", "note"),
)
ROUGH = "The interval is rough: the class is absent, or most of it is in one or two {unit}s."
UNLIKE = "The model made different mistakes here than elsewhere, so the share may be biased. Use the interval."
ALONE = "No interval: there is only one {unit}."
UNAUDITED = "No interval: some labels are from a model, and no audit has checked them."


class Cover:
    """Of `points`, as reading.py describes them, for each combination of the columns `by`.

    `unit` names the columns that tell the replicates apart. By default they are transects where the points have
    them and `by` does not, and otherwise photos.
    """

    def __init__(
        self, points: pd.DataFrame, by: Sequence[str], unit: Sequence[str] = (), exclude: Collection[str] = ()
    ) -> None:
        self.by, self.unit = list(by), list(unit) or default_unit(points, by)
        groups, self._keys = _numbered(points, self.by)
        sampled, proposed = (points["audit_role"] == "sample").to_numpy(), points["model_label"].to_numpy(object)
        codes, names = pd.factorize(np.concatenate([points["label"].to_numpy(object), proposed]))
        final, audit = codes[: len(points)], np.where(proposed != "", pd.factorize(points["audit_id"])[0], -1)
        labels = Labels(final, (points["source"] == "human").to_numpy(), codes[len(points) :], audit, sampled)
        counted = np.array([name != "" and name not in exclude for name in names])
        self._shares = shares_of(labels, groups, counted, _replicates(points, self.unit))

        totals = self._shares.count.sum(0)
        self._columns = sorted(np.flatnonzero(counted), key=lambda column: (-totals[column], names[column]))
        self._classes = texts(names[self._columns])
        photos = pd.Series(points["photo"].to_numpy()).where(counted[final]).groupby(groups).nunique().to_numpy()
        self._sizes = {"photos": photos, "points": self._shares.count[:, counted].sum(1)}
        self._audited = np.bincount(groups, sampled).astype(int)

    def table(self) -> pd.DataFrame:
        """A row for each group and class, the commonest class first."""
        shares, (low, high) = self._shares, self._shares.interval()
        sizes = {name: values[:, None] for name, values in self._sizes.items()}
        raw = shares.count / np.where(sizes["points"], sizes["points"], np.nan)
        columns = {"share": shares.value, "low": low, "high": high, **sizes, "replicates": shares.units[:, None]}
        columns |= {"se": shares.error, "count": shares.count, "raw_share": raw, "audited": self._audited[:, None]}
        return self._tidy(self._keys, columns | {"note": self._notes()})

    def differences(self, versus: str) -> pd.DataFrame:
        """Each group minus the group that has the value `versus` in one column, and the same values in the others."""
        versus = next((each for each in self._keys.to_numpy().flat if each.casefold() == versus.casefold()), versus)
        keys, holders = self._keys, [name for name in self.by if versus in set(self._keys[name])]
        if len(holders) != 1:
            known = "; ".join(
                f"{name} has {some([each for each in keys[name].unique() if each], 5)}" for name in self.by
            )
            known = known or "there is no --by"
            raise InputError(f"--versus {versus!r} must be a value in exactly one column of --by: {known}.")
        is_base, likes = (keys[holders[0]] == versus).to_numpy(), _numbered(keys.drop(columns=holders))[0]
        base_of = np.full(likes.max() + 1, -1)
        base_of[likes[is_base]] = np.flatnonzero(is_base)
        first = np.flatnonzero(~is_base)
        if not len(first):
            raise InputError(f"Every point has the {holders[0]} {versus!r}, so there is nothing to compare with it.")
        second, notes = base_of[likes[first]], self._notes()
        found = np.array(self._shares.difference(first, second))
        takes_own = np.isnan(self._shares.below[first]) | (notes[second] == "")
        notes = np.where(takes_own, notes[first], notes[second])
        found[:, second < 0], notes[second < 0] = np.nan, f"No difference: there is no {versus} to compare with."
        return self._tidy(
            keys.iloc[first], dict(zip(("difference", "low", "high"), found, strict=True)) | {"note": notes}
        )

    def _notes(self) -> np.ndarray:
        shares = self._shares
        reasons = [shares.unaudited[:, None] > 0, shares.units[:, None] < 2, shares.is_unlike, shares.is_rough]
        words = texts(each.format(unit=self.unit[-1]) for each in (UNAUDITED, ALONE, UNLIKE, ROUGH, ""))
        return words[np.select(reasons, list(range(len(reasons))), len(reasons))]

    def _tidy(self, keys: pd.DataFrame, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        shape = (len(keys), self._shares.count.shape[1])
        cells = {name: np.broadcast_to(values, shape)[:, self._columns].ravel() for name, values in columns.items()}
        rows = keys.iloc[np.arange(len(keys)).repeat(len(self._columns))].reset_index(drop=True)
        return rows.assign(**{"class": np.tile(self._classes, len(keys))}, **cells)


def default_unit(points: pd.DataFrame, by: Sequence[str]) -> list[str]:
    transect = first_filled(points, TRANSECT_COLUMNS)
    if transect is None or {transect, "image"} & set(by) or any(map(is_blank, points[transect].unique())):
        return ["photo"]
    return [transect]


def _replicates(points: pd.DataFrame, unit: list[str]) -> np.ndarray:
    """Transects are often numbered within their sites. A unit that holds whole sites, such as an island, is not."""
    site = first_filled(points, SITE_COLUMNS)
    if site is None or site in unit:
        return _numbered(points, unit)[0]
    nested, keys = _numbered(points, [site, *unit])
    return _numbered(points, unit)[0] if keys[site].is_unique and unit[-1] not in TRANSECT_COLUMNS else nested


def _numbered(frame: pd.DataFrame, columns: list[str] | None = None) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's combination of the columns' values, and the combinations, in the order of a person's list."""
    frame = frame if columns is None else frame[columns]
    numbers = np.zeros(len(frame), dtype=np.int64)
    for _, values in frame.items():
        codes, distinct = pd.factorize(values)
        if values.dtype.kind != "i":
            codes = np.argsort(sorted(range(len(distinct)), key=lambda each: _natural(distinct[each])))[codes]
        numbers = np.unique(numbers * len(distinct) + codes, return_inverse=True)[1]
    return numbers, frame.iloc[np.unique(numbers, return_index=True)[1]]


def _natural(value: object) -> list[Any]:
    """So that "site 2" comes before "site 10"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]{1,18})", str(value)))]
