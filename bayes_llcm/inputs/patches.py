"""Square patches, with each image read and decoded once."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from bayes_llcm.errors import InputError, check_count
from bayes_llcm.inputs.images import ImageFile, TarImage

DEFAULT_PATCH_SIZES = (112,)
_LARGEST_PATCH = 8192
Box = tuple[int, int, int, int]
WHOLE = (np.nan, np.nan, 0.0, 0.0)  # The place of an item that is a whole image.


@dataclass(frozen=True, kw_only=True)
class Patch(ImageFile):
    """One or more views of an image's stored pixels, whose features are joined.

    A box may reach past the edge, where the image is mirrored. None stands for the whole image.
    """

    boxes: tuple[Box | None, ...]
    region: bool = field(default=False, compare=False, repr=False)  # Its size is its outline's, not the patch size.

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(box[2] - box[0] for box in self.boxes if box)

    @property
    def place(self) -> tuple[float, ...]:
        """Its (x, y, width, height), as `patch_at` takes it."""
        if (box := self.boxes[0]) is None:
            return WHOLE
        side = self.sides[0]
        return box[0] + side // 2, box[1] + side // 2, side * self.region, side * self.region

    def decode(self, content: bytes | None = None, least_side: int | None = None) -> Image.Image:
        """The first view."""
        return _view(self.stored_pixels(self.read() if content is None else content), self.boxes[0])

    @property
    def whole(self) -> ImageFile:
        return ImageFile(self.path)


@dataclass(frozen=True, kw_only=True)
class _TarPatch(Patch, TarImage):
    @property
    def whole(self) -> ImageFile:
        return TarImage(self.path, tar=self.tar, start=self.start, size=self.size)


def patch_of(image: ImageFile, boxes: tuple[Box | None, ...], region: bool = False) -> Patch:
    if isinstance(image, TarImage):
        return _TarPatch(image.path, tar=image.tar, start=image.start, size=image.size, boxes=boxes, region=region)
    return Patch(image.path, boxes=boxes, region=region)


def as_patch(picture: Any, sizes: tuple[int, ...]) -> Any:
    """A picture that is exactly a patch, cut out by the user, as one that we would have cut. Others stay."""
    if len(sizes) != 1 or isinstance(picture, Patch):
        return picture
    if isinstance(picture, Image.Image):
        return PatchImage(picture) if picture.size == sizes * 2 else picture
    if type(picture) is not ImageFile:
        return picture
    left, top, right, bottom = box = picture.crop or (0, 0, *picture.stored_size())
    return Patch(picture.path, boxes=(box,)) if (right - left, bottom - top) == sizes * 2 else picture


@dataclass(frozen=True)
class PatchImage:
    """A point's patch that is in memory already."""

    image: Image.Image


def as_patch_sizes(given: Any) -> tuple[int, ...]:
    sizes = DEFAULT_PATCH_SIZES if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    for size in sizes or (0,):
        check_count("patch_size", size)
        if size > _LARGEST_PATCH:
            raise InputError(f"patch_size must be at most {_LARGEST_PATCH} pixels, not {size}.")
    return tuple(sorted({int(size) for size in sizes}))


def patch_at(image: ImageFile, place: Sequence[float], sizes: tuple[int, ...]) -> ImageFile:
    """`place` is (x, y, width, height) in pixels: a centre if it has no extent, and the whole image if x is NaN.

    A region is its bounds, made square, in every view. `sizes` is empty where no item has a place.
    """
    x, y, width, height = place
    if np.isnan(x):
        return image if len(sizes) < 2 else patch_of(image, (None,) * len(sizes))
    sides = [max(round(max(width, height)), 2)] * max(len(sizes), 1) if width or height else sizes
    corners = [(int(x) - side // 2, int(y) - side // 2, side) for side in sides]
    boxes = tuple((left, top, left + side, top + side) for left, top, side in corners)
    return patch_of(image, boxes, region=bool(width or height))


class OpenFiles:
    """Keeps the last few images, for patches that come image by image, from any thread."""

    def __init__(self) -> None:
        self._open, self._lock = lru_cache(3)(_OpenFile), threading.Lock()

    def __getitem__(self, patch: Patch) -> "_OpenFile":
        with self._lock:
            return self._open(patch.whole)


class _OpenFile:
    def __init__(self, file: ImageFile) -> None:
        self._file, self._lock = file, threading.Lock()
        self._content, self._digest = b"", ""
        self._pixels: Image.Image | InputError | None = None

    def digest(self) -> str:
        with self._lock:
            if not self._digest:
                self._content = self._file.read()
                self._digest = hashlib.sha256(self._content).hexdigest()
            return self._digest

    def views(self, patch: Patch) -> list[Image.Image]:
        self.digest()
        with self._lock:
            if self._pixels is None:
                try:
                    self._pixels = self._file.stored_pixels(self._content)
                except InputError as fault:
                    self._pixels = fault
        if isinstance(self._pixels, InputError):
            raise self._pixels
        return [_view(self._pixels, box) for box in patch.boxes]


def _view(image: Image.Image, box: Box | None) -> Image.Image:
    if box is None:
        return ImageOps.exif_transpose(image)
    left, top, right, bottom = box
    if left >= 0 and top >= 0 and right <= image.width and bottom <= image.height:
        return image.crop(box)
    columns, rows = _mirrored(left, right, image.width), _mirrored(top, bottom, image.height)
    inside = np.asarray(image.crop((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)))
    return Image.fromarray(inside[rows - rows.min()][:, columns - columns.min()])


def _mirrored(start: int, stop: int, length: int) -> np.ndarray:
    places = np.arange(start, stop) % (2 * length)
    return np.where(places < length, places, 2 * length - 1 - places)
