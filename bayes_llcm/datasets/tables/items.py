"""Label tables as `Items`."""

import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm.datasets.folders import UNKNOWN_SPLIT
from bayes_llcm.datasets.groups import nested_names, with_several
from bayes_llcm.datasets.items import MACHINE, PERSON, Items, make_items, numbers, texts
from bayes_llcm.datasets.tables.placing import place
from bayes_llcm.datasets.tables.reading import Table
from bayes_llcm.datasets.votes import TIED
from bayes_llcm.errors import InputError, warn

NO_IMAGE = "Its row names no image"
_CARRIED = {"url": "urls", "line": "lines", "targeted": "targeted", "tied": "tied", "class id": "class_ids"}


def from_tables(table: Table, images: Path) -> Items:
    """An entry for each row."""
    rows, root = table.rows, images
    if folders := [Path(each) for each in set(rows.get("folder", ())) - {""}]:
        images = images.resolve()
        around = (each for each in (images, *images.parents) if all(own.is_relative_to(each) for own in folders))
        root = next(around, images)
    placed = place(rows, images)
    carried = {field: rows[name].to_numpy() for name, field in _CARRIED.items() if name in rows}
    labels = rows["label"].to_numpy(object)
    is_region = (rows["width"] > 0) | (rows["height"] > 0)
    shapes = np.where(rows["x"].isna(), 0, is_region.to_numpy(np.int8) + 1)
    return make_items(
        ", ".join(map(str, table.provenance.paths)),
        placed.photos,
        rows["image"].to_numpy(object),
        photo_of=placed.photo_of,
        labels=labels,
        splits=rows["split"].to_numpy(object),
        groups=rows["group"].to_numpy(object),
        shapes=_picked(texts(["image", "point", "region"]), shapes),
        places=placed.places,
        authority=np.where(rows["machine"], MACHINE, PERSON + rows["primary"]).astype(np.int8),
        doubted=rows["doubted"].to_numpy(),
        problems=placed.problems,
        item_of=_item_numbers(rows, placed.photo_of),
        given_labels=labels,
        sheets=_picked(texts(Path(name).name for name in table.sheets), rows["sheet"].to_numpy()),
        ids={name.removeprefix("id "): rows[name].to_numpy() for name in rows if name.startswith("id ")},
        **carried,
        provenance=replace(table.provenance, root=root),
        left_out={NO_IMAGE: table.no_image} if table.no_image else {},
    )


def _picked(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`values[positions]`, which takes no memory where all are the same."""
    if positions.min() < positions.max():
        return values[positions]
    return np.broadcast_to(values[positions[:1]], len(positions))


def _item_numbers(rows: pd.DataFrame, photo_of: np.ndarray) -> np.ndarray:
    """By the table's own coordinates, since a place given in fractions is unknown while its photo is absent."""
    item_of = photo_of
    for name in ("x", "y", "width", "height"):
        codes, distinct = pd.factorize(rows[name].to_numpy(), use_na_sentinel=False)
        item_of = numbers(item_of * len(distinct) + codes) if len(distinct) > 1 else item_of
    return item_of


def by_photo(items: Items) -> Items:
    """For training: photo by photo, so that each is decoded once, and with one split and group for each."""
    items = items[np.argsort(items.photo_of, kind="stable")]

    def of_photo(values: np.ndarray | None, how: str) -> np.ndarray:
        return pd.Series(values, dtype=object).groupby(items.photo_of).transform(how).to_numpy(object)

    photos, groups, count = of_photo(items.images, "first"), of_photo(items.groups, "max"), len(set(items.photo_of))
    if len(set(photos)) < count:  # One name in two dives.
        photos = texts(f"{name} #{number}" for name, number in zip(photos, items.photo_of, strict=True))
    filled = np.where(groups == "", photos, groups) if count < len(items) or groups.any() else None
    return replace(items, splits=of_photo(items.splits, "max"), groups=filled)


def check_table(rows: Items, items: Items) -> None:
    """What would mislead a fit. `items` are the `rows` after the vote."""
    _check_splits(rows[(rows.splits != "") & (rows.splits != UNKNOWN_SPLIT)])
    assert items.groups is not None and rows.groups is not None
    grouped = items.groups != ""
    if grouped.any() and not grouped.all():
        warn(f"{(~grouped).sum():,} items have no dive or site, so each of their photos is a group. Fill that column.")
    if "image id" in rows.ids and (
        shared := with_several(nested_names(rows.groups, rows.images), rows.ids["image id"])
    ):
        warn(f"File names with several image ids, which count as one photo: {len(shared):,}, such as {shared[0]}.")
    if len(rows) > len(items):
        _warn_of_joined_rows(rows)
        _warn_of_tag(rows, items.problems == TIED)


def _warn_of_tag(rows: Items, is_tied: np.ndarray) -> None:
    """BIIGLE's users add a second label such as VME to an annotation, which then ties with its class."""
    if (ties := int(is_tied.sum())) < 2:
        return
    assert rows.item_of is not None
    in_tie = is_tied[rows.item_of] & (rows.labels != "") & (rows.authority >= PERSON)
    counts = Counter(label for _, label in set(zip(rows.item_of[in_tie], rows.labels[in_tie], strict=True)))
    leaders = [label for label, count in counts.items() if 2 * count > ties]
    if leaders:
        elsewhere = Counter(rows.labels[~in_tie])  # A tag is seldom an item's only label.
        tag = min(leaders, key=lambda label: (-counts[label], elsewhere[label], label))
        warn(
            f"{counts[tag]:,} of the {ties:,} ties are between {tag!r} and another label. If it is a tag and not a "
            f"class, pass --drop-label {shlex.quote(tag)} to keep those items."
        )


def _warn_of_joined_rows(rows: Items) -> None:
    assert rows.item_of is not None
    item_of, from_table = rows.item_of, rows.lines > 0  # A class folder's photo has no line.
    joined = rows[is_joined := from_table & (np.bincount(item_of, from_table)[item_of] > 1)]
    if not len(joined):
        return
    are_whole, count = (joined.shapes == "image").all(), len(set(item_of[is_joined]))
    warn(
        f"{len(joined):,} rows become {count:,} item{'s' * (count > 1)} by a vote, since they share "
        f"{'an image' if are_whole else 'an image and a place'}. The first is {joined[:1].names[0]}, on line "
        f"{joined.lines[0]} of {joined.sheets[0]}."
        + " If they are points or boxes, name their columns with --x-column and --y-column."
        * bool(are_whole)
    )


def _check_splits(rows: Items) -> None:
    first = pd.Series(rows.splits, dtype=object).groupby(rows.photo_of).transform("first").to_numpy(object)
    for row in np.flatnonzero(rows.splits != first)[:1]:
        raise InputError(
            f"The image {rows.images[row]!r} is in two splits (line {rows.lines[row]} of "
            f"{rows.sheets[row]}), so the accuracy would come out too high. Keep each photo in one split, or "
            "remove the column."
        )
