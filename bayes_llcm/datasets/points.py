"""Points placed on photos that come without any."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from bayes_llcm.datasets.items import Items, count_toward_cover, texts
from bayes_llcm.errors import InputError, check_count, check_seed
from bayes_llcm.inputs.images import ImageFile, UnreadableImage
from bayes_llcm.inputs.patches import WHOLE

DEFAULT_POINTS = 50
Area = Sequence[float]  # Left, top, right and bottom, in fractions of a photo.
WHOLE_AREA = (0.0, 0.0, 1.0, 1.0)
_MOST_PHOTOS, _ENOUGH_POINTS, _NARROWEST = 500, 20, 0.1


@dataclass(frozen=True)
class Sampling:
    """A `sample` of the photos, and in each some random `points` or a square `grid` of them, within `area`."""

    sample: int | None = None
    seed: int = 0
    points: int | None = None
    grid: int | None = None
    area: Area | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for name in ("sample", "points", "grid"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.points and self.grid:
            raise InputError("--points and --grid are two ways to place points. Give one.")
        if self.area is not None and not _is_area(self.area):
            raise InputError(
                "--area needs the left, top, right and bottom in fractions of a photo, such as 0.1 0.1 0.9 0.9, "
                f"not {self.area!r}."
            )

    @property
    def points_a_photo(self) -> int:
        return self.grid**2 if self.grid else self.points or DEFAULT_POINTS


def _is_area(area: object) -> bool:
    if not isinstance(area, list | tuple) or len(area) != 4 or not all(isinstance(each, Real) for each in area):
        return False
    return bool(0 <= area[0] < area[2] <= 1 and 0 <= area[1] < area[3] <= 1)


def annotated_area(items: Items) -> Area | None:
    """The part of a typical photo that its random points cover, which leaves out a quadrat's frame."""
    points, found = items[(items.shapes == "point") & count_toward_cover(items)], []
    photos = np.unique(points.photo_of)
    for number in photos[:: 1 + len(photos) // _MOST_PHOTOS]:
        with suppress(UnreadableImage):
            if isinstance(photo := points.photos[number], ImageFile):
                places = points.places[points.photo_of == number, :2]
                found.append(
                    [*(np.r_[places.min(0), places.max(0) + 1] / np.tile(photo.stored_size(), 2)), len(places)]
                )
    if not found:
        return None
    low, high, counts = np.split(np.array(found), [2, 4], 1)
    start, end = low.min(0), high.max(0)
    if (
        np.median(counts) >= _ENOUGH_POINTS
    ):  # The frame moves between photos, so all their points would span some of it.
        gap = (high - low) / (counts - 1).clip(1)  # Random points stop short of the area's edge by about this.
        start, end = np.maximum(start, np.median(low - gap, 0)), np.minimum(end, np.median(high + gap, 0))
    # Points in a line, or always in the middle, mark no area.
    return np.r_[start, end].clip(0, 1).round(4).tolist() if (end - start).min() >= _NARROWEST else None


def with_points(photos: Items, sampling: Sampling) -> Items:
    """A photo that cannot be read stays one item, with its problem."""
    places, problems = [], []
    for name, number in zip(photos.images, photos.photo_of, strict=True):
        try:
            width, height = photos.photos[number].stored_size()
            places.append(_points(name, width, height, sampling))
            problems.append("")
        except UnreadableImage as fault:
            places.append(np.array([WHOLE]))
            problems.append(fault.problem)
    rows = np.repeat(np.arange(len(photos)), list(map(len, places)))
    shapes = texts("image" if problem else "point" for problem in problems)
    return replace(photos[rows], places=np.concatenate(places), shapes=shapes[rows], problems=texts(problems)[rows])


def _points(name: str, width: int, height: int, sampling: Sampling) -> np.ndarray:
    """A photo's points depend on the seed and its name alone, and on the area."""
    sides = np.multiply(sampling.area or WHOLE_AREA, [width, height] * 2).round().astype(int).tolist()
    left, top = min(sides[0], width - 1), min(sides[1], height - 1)
    width, height = max(sides[2] - left, 1), max(sides[3] - top, 1)
    if sampling.grid:
        centres = (np.arange(sampling.grid) + 0.5) / sampling.grid
        y, x = (each.ravel() for each in np.meshgrid(centres * height // 1, centres * width // 1, indexing="ij"))
    else:
        picker = np.random.default_rng([sampling.seed, zlib.crc32(name.encode(errors="backslashreplace"))])
        count = min(sampling.points_a_photo, width * height)
        y, x = np.divmod(np.sort(picker.choice(width * height, count, replace=False)), width)
    return np.c_[left + x, top + y, np.zeros((len(x), 2))]
