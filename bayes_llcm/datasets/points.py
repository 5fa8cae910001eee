"""Points placed on photos that come without any."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.errors import InputError, check_count, check_seed
from bayes_llcm.inputs.images import UnreadableImage
from bayes_llcm.inputs.patches import WHOLE

DEFAULT_POINTS = 50


@dataclass(frozen=True)
class Sampling:
    """A `sample` of the photos, and in each some random `points` or a square `grid` of them."""

    sample: int | None = None
    seed: int = 0
    points: int | None = None
    grid: int | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for name in ("sample", "points", "grid"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.points and self.grid:
            raise InputError("--points and --grid are two ways to place points. Give one.")

    @property
    def points_a_photo(self) -> int:
        return self.grid**2 if self.grid else self.points or DEFAULT_POINTS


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
    """A photo's points depend on the seed and its name alone."""
    if sampling.grid:
        centres = (np.arange(sampling.grid) + 0.5) / sampling.grid
        y, x = (each.ravel() for each in np.meshgrid(centres * height // 1, centres * width // 1, indexing="ij"))
    else:
        picker = np.random.default_rng([sampling.seed, zlib.crc32(name.encode(errors="backslashreplace"))])
        count = min(sampling.points_a_photo, width * height)
        y, x = np.divmod(np.sort(picker.choice(width * height, count, replace=False)), width)
    return np.c_[x, y, np.zeros((len(x), 2))]
