"""What would weaken a result, said before the long work starts."""

import contextlib
import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from bayes_llcm._common.labels import FEWEST_EXAMPLES, rare_classes
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.datasets.items import Items
from bayes_llcm.errors import warn
from bayes_llcm.inputs.images import ImageFile, TarImage, UnreadableImage

_IMAGES_SAMPLED = 5


def warn_of_blind_spots(data: Items, backbone: Backbone) -> None:
    if rare := ", ".join(map(str, rare_classes(data.labels, data.photo_numbers))):
        warn(f"These classes are in fewer than {FEWEST_EXAMPLES} photos, too few to learn or calibrate: {rare}.")
    untested = ", ".join(map(str, sorted(set(data.labels) - set(data.labels[data.splits == "test"]))))
    if "test" in data.splits and untested:
        warn(f"These classes have no test image, so the results say nothing of them: {untested}.")
    if data.has_pictures:
        _warn_of_cropping(data, backbone)


def warn_of_copies(data: Items) -> None:
    """Of files with the same bytes. A file is read whole only if its size and its end match another's."""
    usable = np.flatnonzero(data.problems == "") if data.has_pictures else np.arange(0)
    numbers, firsts = np.unique(data.photo_of[usable], return_index=True)
    photos = ((data.photos[number], int(row)) for number, row in zip(numbers, usable[firsts], strict=True))
    alike = [[(photo, row) for photo, row in photos if isinstance(photo, ImageFile) and photo.crop is None]]
    for sign in (_size, _end, lambda photo: hashlib.sha256(photo.read()).digest()):
        by_sign = defaultdict(list)
        for number, photo, row in ((number, *each) for number, group in enumerate(alike) for each in group):
            with contextlib.suppress(OSError, UnreadableImage):
                if found := sign(photo):
                    by_sign[number, found].append((photo, row))
        alike = [group for group in by_sign.values() if len(group) > 1]
    copies = sorted(([row for _, row in group] for group in alike), key=lambda rows: -len(set(data.splits[rows])))
    if copies:
        shown = "; ".join(" = ".join(data.images[rows[:3]]) for rows in copies[:5])
        parted = sum(len(set(data.splits[rows])) > 1 for rows in copies)
        harm = f", {parted:,} of them in another split, where fit and compare will not score them" if parted else ""
        warn(f"{len(copies):,} images have identical copies{harm}: {shown}.")


def _size(photo: ImageFile) -> int:
    return photo.size if isinstance(photo, TarImage) else Path(photo.path).stat().st_size


def _end(photo: ImageFile) -> bytes:
    if isinstance(photo, TarImage):
        return hashlib.sha256(photo.read()[-4096:]).digest()
    with Path(photo.path).open("rb") as file:
        file.seek(max(0, _size(photo) - 4096))
        return hashlib.sha256(file.read()).digest()


def _warn_of_cropping(data: Items, backbone: Backbone) -> None:
    preprocess = backbone.preprocess
    if not (isinstance(preprocess, Preprocessing) and preprocess.crop and isinstance(preprocess.resize, int)):
        return
    shapes = []
    for item in () if data.patch_sizes else data.items[:: max(1, len(data) // _IMAGES_SAMPLED)]:
        with contextlib.suppress(UnreadableImage):
            size = (item.decode() if isinstance(item, ImageFile) else item).size
            shapes.append(max(size) / min(size))
    if shapes and (elongation := float(np.median(shapes))) > 1.3:
        seen = preprocess.crop[0] * preprocess.crop[1] / (preprocess.resize**2 * elongation)
        warn(
            f"The backbone sees a central square, about {seen:.0%} of each of these images. "
            "If what you label can lie near an edge, crop the images around it."
        )
