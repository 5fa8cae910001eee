"""The catalogue's images, as JPEGs. Nothing else is ever read for the page."""

import io
import math
from functools import lru_cache

from PIL import Image

from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.inputs.patches import Patch, patch_at

_THUMBNAIL = 224
_LONGEST_SIDE = 4096


def whole(photo: ImageFile, place: list[float]) -> bytes:
    """A place is in the stored pixels, so its photo is neither turned nor shrunk."""
    if not math.isnan(place[0]):
        return _jpeg(photo.stored_pixels(photo.read()))
    image = photo.decode()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return _jpeg(image)


def thumbnail(photo: ImageFile, place: list[float], side: int) -> bytes:
    """Beyond the photo's edge it is black. The mirror image that the model sees there would pass for seabed."""
    patch = patch_at(photo, place, (side,))
    box = patch.boxes[0] if isinstance(patch, Patch) and not math.isnan(place[0]) else None
    image = photo.decode(least_side=_THUMBNAIL) if box is None else _pixels(photo).crop(box)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return _jpeg(image)


@lru_cache(4)
def _pixels(photo: ImageFile) -> Image.Image:
    return photo.stored_pixels(photo.read())


def _jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=92, subsampling=0)
    return content.getvalue()
