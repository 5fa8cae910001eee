"""Gives a table's rows their image files, and their places in pixels."""

import itertools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm.data.finding import BenthicNetFinder, Finder, rightful
from bayes_llcm.data.images import ImageFile, UnreadableImage
from bayes_llcm.errors import InputError

ABSENT, OUTSIDE = "Its image is absent", "The point is outside its image"


@dataclass(frozen=True)
class Placed:
    """`problems` is "" for each row that can be used. A photo that is absent has the table's name as its path."""

    photos: list[ImageFile]
    photo_of: np.ndarray
    places: np.ndarray  # (rows, 4): x, y, width, height
    problems: np.ndarray


def place(rows: pd.DataFrame, images: Path) -> Placed:
    if not images.is_dir():
        raise InputError(f"{images} is not a folder. Pass the folder of the images as --images, or images= in Python.")
    photo_of, files = find_files(rows, images)
    problems = np.array([ABSENT if isinstance(file, str) else "" for file in files], dtype=object)
    photos = [ImageFile(file) if isinstance(file, str) else file for file in files]
    places = rows[["x", "y", "width", "height"]].to_numpy(np.float64, copy=True)
    sizes, has_place = np.full((len(photos), 2), np.nan), ~np.isnan(places[:, 0])
    needed = [photo for photo in np.unique(photo_of[has_place]) if not problems[photo]]
    with ThreadPoolExecutor(8) as pool:
        for photo, size in zip(needed, pool.map(_size, (photos[photo] for photo in needed)), strict=True):
            if isinstance(size, str):
                problems[photo] = size
            else:
                sizes[photo] = size
    size, centre, extent = sizes[photo_of], places[:, :2], places[:, 2:]
    fractions = rows["fractions"].to_numpy()
    places[fractions] *= np.tile(size[fractions], 2)
    centre -= (centre == size) & rows["clamps"].to_numpy()[:, None]  # Those tools allow a point on the far edge.
    outside = ((centre + extent / 2 < 0) | (centre - extent / 2 >= size)).any(1)
    np.minimum(extent, size.max(1, keepdims=True), out=extent, where=~np.isnan(size))
    return Placed(photos, photo_of, places, np.where(outside, np.array(OUTSIDE, dtype=object), problems[photo_of]))


def find_files(rows: pd.DataFrame, images: Path) -> tuple[np.ndarray, list[ImageFile | str]]:
    """Each row's photo. Two names for one file give one photo."""
    name_of = rows.groupby(["image", "group"], sort=False).ngroup().to_numpy()
    firsts = rows.iloc[np.unique(name_of, return_index=True)[1]]
    in_benthicnet = firsts["dataset"] != "" if "dataset" in rows else np.zeros(len(firsts), dtype=bool)
    benthicnet, plain = BenthicNetFinder(images), None if in_benthicnet.all() else Finder(images)
    records, found, claims = (
        firsts[[name for name in ("image", "group", "dataset", "site") if name in rows]].to_dict("records"),
        [],
        defaultdict(list),
    )
    for number, (row, is_benthicnet) in enumerate(zip(records, in_benthicnet, strict=True)):
        if plain is None or is_benthicnet:
            file = benthicnet.find(row["dataset"], row["site"], row["image"][len(row["dataset"] + row["site"]) + 2 :])
        elif file := plain.find(row["image"], row["group"]):
            claims[file].append(number)
        found.append(file)
    for file, claimants in claims.items():
        if len(claimants) > 1:
            owns = rightful(file, [(records[each]["image"], records[each]["group"]) for each in claimants])
            for number in itertools.compress(claimants, np.logical_not(owns)):
                found[number] = None
    photos: dict[ImageFile | tuple[str, str], int] = {}
    numbers = [
        photos.setdefault(file or (row["image"], row["group"]), len(photos))
        for file, row in zip(found, records, strict=True)
    ]
    return np.array(numbers, dtype=np.int64)[name_of], [each[0] if isinstance(each, tuple) else each for each in photos]


def _size(photo: ImageFile) -> tuple[int, int] | str:
    try:
        return photo.stored_size()
    except UnreadableImage as fault:
        return fault.problem
