"""Label tables, read as far as an item for each labelled place: all that `inspect` needs."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.data.classes import Merge, class_names
from bayes_llcm.data.dataset import LabelledImages, texts
from bayes_llcm.data.patches import Patches, as_patch_sizes
from bayes_llcm.data.placing import OUTSIDE, Placed, item_names, place
from bayes_llcm.data.tables.reading import Table, read_tables
from bayes_llcm.data.tables.votes import one_label_each
from bayes_llcm.errors import InputError, warn

STATES = {"unlabelled": "Without a label", "machine": "Labelled by a machine", "tied": "Its labels are tied"}


@dataclass(frozen=True)
class Reading:
    """How to read the data. `load_dataset` describes each."""

    images: str | os.PathLike[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    group_pattern: str | None = None
    merge: Merge = None
    level: int | None = None
    patch_size: Any = None

    def images_of(self, paths: Sequence[Path]) -> Path:
        return paths[0].parent if self.images is None else Path(self.images)

    def groups_from(self, names: np.ndarray) -> np.ndarray:
        """The pattern's first bracketed part, or else its whole match, in each name."""
        try:
            pattern = re.compile(self.group_pattern or "")
        except re.error as error:
            raise InputError(f"The group pattern {self.group_pattern!r} is no regular expression ({error}).") from error
        codes, distinct = pd.factorize(names)
        groups = []
        for name in distinct:
            if not (found := pattern.search(name)) or not (group := found[min(pattern.groups, 1)]):
                raise InputError(f"The group pattern {self.group_pattern!r} finds nothing in {name!r}. Change it.")
            groups.append(group)
        return texts(groups)[codes]

    def classes_from(self, labels: np.ndarray, counted: Any = slice(None)) -> np.ndarray:
        codes, distinct = pd.factorize(labels)
        names = class_names(distinct[np.unique(codes[counted])], self.merge, self.level)
        return texts(names.get(label, label) for label in distinct)[codes]


@dataclass(frozen=True)
class Survey:
    source: str
    table: Table
    items: pd.DataFrame  # Rows with a `state`.
    placed: Placed
    images: Path

    @classmethod
    def read(cls, paths: Sequence[Path], reading: Reading) -> "Survey":
        table = read_tables(paths, reading.columns, labelled=True)
        rows, images = table.rows, reading.images_of(paths)
        # Merged first: labels that become one class no longer tie.
        rows["label"] = pd.Series(
            reading.classes_from(rows["label"].to_numpy(), ~rows["machine"].to_numpy()), dtype=object
        )
        _check_splits(table)
        items = one_label_each(rows)
        placed = place(items, images)
        if reading.group_pattern is not None:
            items["group"] = pd.Series(reading.groups_from(items["image"].to_numpy()), dtype=object)
        _warn_of_doubts(rows, items)
        return cls(", ".join(map(str, paths)), table, items, placed, images)

    def left_out(self) -> dict[str, np.ndarray]:
        """The rows of `items` for each reason."""
        state = self.items["state"].to_numpy()
        reasons = np.where(state == "labelled", self.placed.problems, self.items["state"].map(STATES).to_numpy(object))
        codes, distinct = pd.factorize(reasons)
        return {reason: np.flatnonzero(codes == code) for code, reason in enumerate(distinct) if reason}

    def names(self, rows: np.ndarray, reason: str = "") -> list[str]:
        names = item_names(self.items["image"].to_numpy()[rows], self.placed.places[rows])
        if reason not in (OUTSIDE, STATES["tied"]):
            return names
        return [f"{name} ({where})" for name, where in zip(names, self.table.where(self.items.iloc[rows]), strict=True)]

    def photos(self) -> LabelledImages:
        """An item for each labelled photo that is there."""
        rows = np.flatnonzero((self.items["state"] == "labelled") & (self.placed.problems == ""))
        numbers, first = np.unique(self.placed.photo_of[rows], return_index=True)
        names, labels, splits = (self.items[name].to_numpy(object)[rows[first]] for name in ("image", "label", "split"))
        return LabelledImages(self.source, [self.placed.photos[number] for number in numbers], names, labels, splits)

    def dataset(self, patch_size: Any) -> LabelledImages:
        placed = self.placed
        left_out = {reason: self.names(rows, reason) for reason, rows in self.left_out().items()}
        rows = np.flatnonzero((self.items["state"] == "labelled") & (placed.problems == ""))
        if not len(rows):
            causes = "; ".join(
                f"{reason.lower()}: {len(names):,}, such as {names[0]}" for reason, names in left_out.items()
            )
            raise InputError(
                f"{self.source} has no usable row ({causes}). Images were sought in {self.images}: "
                "name another folder with --images, or images= in Python."
            )
        rows = rows[np.argsort(placed.photo_of[rows], kind="stable")]  # Photo by photo, so that each is decoded once.
        items, photo_of = self.items.iloc[rows], placed.photo_of[rows]
        sizes = as_patch_sizes(patch_size) if (items["shape"] == "point").any() else ()
        if patch_size is not None and not sizes:
            warn(f"{self.source} has no points, so the patch size is not used.")
        photos = items.groupby(photo_of)["image"].transform("first").to_numpy(object)
        if len(set(photos)) < len(set(photo_of)):  # One name in two dives.
            photos = texts(f"{name} #{number}" for name, number in zip(photos, photo_of, strict=True))
        groups = items.groupby(photo_of)["group"].transform("max").to_numpy(object)
        shares_photos = len(set(photo_of)) < len(rows)
        return LabelledImages(
            self.source,
            Patches(placed.photos, photo_of, placed.places[rows], sizes),
            texts(self.names(rows)),
            items["label"].to_numpy(object),
            items.groupby(photo_of)["split"].transform("max").to_numpy(object),
            np.where(groups == "", photos, groups) if shares_photos or groups.any() else None,
            left_out,
            sizes,
            photos if shares_photos else None,
            items["doubted"].to_numpy() if items["doubted"].any() else None,
        )


def _check_splits(table: Table) -> None:
    rows = table.rows[table.rows["split"] != ""]
    if (parted := rows["split"] != rows.groupby(["image", "group"], sort=False)["split"].transform("first")).any():
        row = rows[parted].iloc[:1]
        raise InputError(
            f"The image {row['image'].iloc[0]!r} is in two splits ({table.where(row)[0]}), which would flatter the "
            "results. Keep each photo in one split, or remove the column."
        )


def _warn_of_doubts(rows: pd.DataFrame, items: pd.DataFrame) -> None:
    grouped = items["group"] != ""
    if grouped.any() and not grouped.all():
        warn(f"{(~grouped).sum():,} items have no dive or site, so their photos are split alone. Fill that column.")
    splits = items.loc[grouped & (items["split"] != ""), ["group", "split"]].groupby("group")["split"].nunique()
    if parted := splits.index[splits > 1].tolist():
        warn(f"{len(parted):,} dives or sites, such as {parted[0]!r}, are in two splits. Results may flatter.")
    if "id image id" in rows:
        ids = rows.loc[rows["id image id"] != "", ["image", "id image id"]].groupby("image")["id image id"].nunique()
        if shared := ids.index[ids > 1].tolist():
            warn(f"{len(shared):,} file names, such as {shared[0]}, have several image ids, and count as one photo.")
    if len(rows) > 5 * len(items) and (items["shape"] == "image").all():
        warn(f"{len(rows):,} rows vote on {len(items):,} whole images. For points, pass --x-column and --y-column.")
