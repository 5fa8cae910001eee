"""Gives a table's rows their image files, and their places in pixels."""

import itertools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm.datasets.finding import Finder, folders_named, is_named, name_parts, owners_of
from bayes_llcm.datasets.tables.layouts.benthicnet_files import as_downloaded, dataset_files, find_in_dataset
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.images import ImageFile, UnreadableImage
from bayes_llcm.inputs.patches import WHOLE

ABSENT, OUTSIDE = "Its image is absent", "The point is outside its image"
OTHER_SHAPE = "Its image has another shape than the table states"
_ROWS_AT_ONCE = 1 << 16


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
    is_outside = np.zeros(len(rows), dtype=bool)
    known = np.flatnonzero(has_place & ~np.isnan(sizes[:, 0])[photo_of])
    fractions, clamps = rows["fractions"].to_numpy(), rows["clamps"].to_numpy()
    in_pixels = known[~fractions[known]] if "photo width" in rows else known[:0]
    misshapen = _scale_to_photos(rows, places, in_pixels, sizes[photo_of[in_pixels]]) if len(in_pixels) else in_pixels
    for start in range(0, len(known), _ROWS_AT_ONCE):
        part = known[start : start + _ROWS_AT_ONCE]
        places[part], is_outside[part] = _in_pixels(places[part], sizes[photo_of[part]], fractions[part], clamps[part])
    places[fractions & np.isnan(sizes[:, 0])[photo_of]] = WHOLE  # Without its photo, a fraction is no place.
    row_problems = problems[photo_of]
    row_problems[is_outside], row_problems[misshapen] = OUTSIDE, OTHER_SHAPE
    return Placed(photos, photo_of, places, row_problems)


def _scale_to_photos(rows: pd.DataFrame, places: np.ndarray, chosen: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Scales the `chosen` rows' pixels from the size that the table states to the size that is `stored`.

    Returns the rows for which that cannot be done, since the photo was turned, cropped or stretched.
    """
    stated = rows[["photo width", "photo height"]].to_numpy()[chosen]
    differs = (stated > 0).all(1) & (np.abs(stated - stored) > 1).any(1)
    chosen, stated, stored = chosen[differs], stated[differs], stored[differs]
    across, down = (stored / stated).T
    is_resized = np.isclose(across, down, rtol=0.02)
    for mask, outcome in ((is_resized, "scaled to fit"), (~is_resized, "left out, since the shape differs too")):
        if len(images := rows["image"].iloc[chosen[mask]]):
            found, given = ("{:.0f} × {:.0f}".format(*each[mask.argmax()]) for each in (stored, stated))
            warn(
                f"Images of another size than their table says: {images.nunique():,}. {images.iloc[0]} is stored as "
                f"{found}, not {given}. Their points and regions are {outcome}. To avoid that, point --images at the "
                "copies that were annotated."
            )
    resized = chosen[is_resized]
    places[resized] = places[resized] * np.tile(stored[is_resized], 2) / np.tile(stated[is_resized], 2)
    return chosen[~is_resized]


def _in_pixels(
    places: np.ndarray, sizes: np.ndarray, fractions: np.ndarray, clamps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places, and which of them lie outside their photos."""
    places[fractions] *= np.tile(sizes[fractions], 2)
    centre, extent = places[:, :2], places[:, 2:]
    centre -= (centre == sizes) & (fractions | clamps)[:, None]  # These may lie exactly on the far edge.
    is_outside = ((centre + extent / 2 < 0) | (centre - extent / 2 >= sizes)).any(1)
    np.minimum(extent, sizes.max(1, keepdims=True), out=extent)
    return places, is_outside


def find_files(rows: pd.DataFrame, images: Path) -> tuple[np.ndarray, list[ImageFile | str]]:
    """Each row's photo. Two names for one file give one photo."""
    name_of = (
        rows.groupby([name for name in ("image", "group", "folder") if name in rows], sort=False).ngroup().to_numpy()
    )
    firsts = rows.iloc[np.unique(name_of, return_index=True)[1]]
    records = firsts.filter(["image", "group", "folder", "dataset", "site"]).to_dict("records")
    named = cache(lambda: {folder for row in records for folder in folders_named(row["image"], row["group"])})
    finder, files_of = cache(lambda folder: Finder(Path(folder or images), named)), cache(dataset_files)
    found, claims = [], defaultdict(list)
    for number, row in enumerate(records):
        if row.get("dataset"):
            file = find_in_dataset(files_of(images, row["dataset"]), row)
        elif file := finder(row.get("folder")).find(row["image"], row["group"]):
            claims[file].append(number)
        found.append(file)
    for file, claimants in claims.items():
        if len(claimants) > 1:
            owns = np.array(owners_of(file, [(records[each]["image"], records[each]["group"]) for each in claimants]))
            # A bare name in a table further up does not take the photo of a table that lies beside it.
            depths = np.array([len(records[each].get("folder", "")) for each in claimants])
            is_bare = np.array([len(name_parts(records[each]["image"])) == 1 for each in claimants])
            owns &= ~(is_bare & (depths > 0) & (depths < depths.max()))
            for number in itertools.compress(claimants, ~owns):
                found[number] = None
    _warn_of_other_names([row["image"] for row in records], found)
    photos: dict[ImageFile | tuple[str, ...], int] = {}
    numbers = [
        photos.setdefault(file or (row["image"], row["group"], row.get("folder", "")), len(photos))
        for file, row in zip(found, records, strict=True)
    ]
    return np.array(numbers, dtype=np.int64)[name_of], [each[0] if isinstance(each, tuple) else each for each in photos]


def _warn_of_other_names(names: list[str], files: list[ImageFile | None]) -> None:
    pairs = ((name, Path(file.path).name) for name, file in zip(names, files, strict=True) if file)
    others = [
        (name, own)
        for name, own in pairs
        if not (is_named(own, name) or is_named(own, as_downloaded(name_parts(name)[-1])))
    ]
    if others:
        warn(
            f"Images matched to a file with another extension or letter case: {len(others):,}, such as "
            f"{others[0][0]} to {others[0][1]}. If those are other photos, point --images at the right ones."
        )


def _size(photo: ImageFile) -> tuple[int, int] | str:
    try:
        return photo.stored_size()
    except UnreadableImage as fault:
        return fault.problem
