"""Image files, decoded to 8-bit RGB."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from bayes_llcm.errors import InputError, first_line

EXTENSIONS = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
MOST_PIXELS = 175_000_000  # Just under where Pillow itself refuses.
# Pillow would otherwise hand a PostScript file with any name to Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP")
UNREADABLE = "Unreadable"


class UnreadableImage(InputError):
    cause = ""

    @property
    def problem(self) -> str:
        return f"{UNREADABLE} ({self.cause})"


@dataclass(frozen=True)
class ImageFile:
    """An image on disk, turned upright by its EXIF tag; or `crop` of its stored pixels, never turned.

    Attributes:
        path: The file.
        crop: Left, top, right and bottom, in pixels from the top left. None for the whole image.

    Examples:
        >>> import bayes_llcm as bl
        >>> from PIL import Image
        >>> Image.new("RGB", (40, 30)).save("quadrat.png")
        >>> patch = bl.ImageFile("quadrat.png", crop=(0, 0, 8, 8))
        >>> patch.decode().size, patch.stored_size(), patch.stored_pixels(patch.read()).size
        ((8, 8), (40, 30), (40, 30))
    """

    path: str | os.PathLike[str]
    crop: tuple[int, int, int, int] | None = None

    def read(self) -> bytes:
        """Reads the file without decoding it.

        Returns:
            Its bytes.
        """
        with self._naming_faults():
            return self._content()

    def _content(self) -> bytes:
        return Path(self.path).read_bytes()

    def _open(self) -> IO[bytes]:
        return Path(self.path).open("rb")

    def decode(self, content: bytes | None = None, least_side: int | None = None) -> Image.Image:
        """Decodes the image, or its crop.

        Args:
            content: The file's bytes, for a caller who has read them already.
            least_side: With it, a whole JPEG may come at a half, a quarter or an eighth of its size, but with no
                side shorter than this.

        Returns:
            An 8-bit RGB image.
        """
        content = self.read() if content is None else content
        with self._naming_faults():
            image = _opened(io.BytesIO(content))
            if least_side is not None and self.crop is None:
                image.draft(None, (least_side, least_side))
            image = _in_8_bits(image)
            if self.crop is None:
                ImageOps.exif_transpose(image, in_place=True)
                return to_rgb(image)
            left, top, right, bottom = self.crop
            if not (0 <= left < right <= image.width and 0 <= top < bottom <= image.height):
                raise ValueError(f"the crop {self.crop} is not inside its {image.width} × {image.height} pixels")
            return to_rgb(image.crop(self.crop))

    def stored_size(self) -> tuple[int, int]:
        """Measures the whole image from its header, without decoding it.

        Returns:
            Its width and height, before any EXIF turn.
        """
        with self._naming_faults(), self._open() as file:
            return _opened(file).size

    def stored_pixels(self, content: bytes) -> Image.Image:
        """Decodes the whole image as it is stored, which is what patches and crops refer to.

        Args:
            content: The file's bytes, from `read`.

        Returns:
            An 8-bit RGB image, neither turned nor cropped.
        """
        with self._naming_faults():
            return to_rgb(_opened(io.BytesIO(content)))

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            unknown = isinstance(error, Image.UnidentifiedImageError)
            cause = "empty, or not an image" if unknown else getattr(error, "strerror", 0) or first_line(error)
            fault = UnreadableImage(f"Cannot read the image {self.path} ({cause}). Replace or remove it.")
            fault.cause = str(cause)
            raise fault from error


Picture = ImageFile | Image.Image


@dataclass(frozen=True, kw_only=True)
class TarImage(ImageFile):
    """Read in place. `path` names it in messages."""

    tar: Path
    start: int
    size: int

    def _content(self) -> bytes:
        with self.tar.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)

    def _open(self) -> IO[bytes]:
        return io.BytesIO(self._content())


def _opened(file: IO[bytes]) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"its {image.width} × {image.height} pixels are over the limit of 175 million")
    return image


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Loads a whole image. Pillow's own conversion clips deep images at 255, which turns them white."""
    # Pillow forgets how the pixels were stored once it has loaded them.
    decoders = str(getattr(image, "tile", ""))
    image.load()
    if image.mode != "F" and not image.mode.startswith("I"):
        if re.search(";16[BLN]", decoders):  # 16-bit colour, of which Pillow keeps the high byte.
            _check_fills_16_bits(np.asarray(image)[..., :3] / 255)
        return image
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample)
    white = 1 if image.mode == "F" else 4095 if bits == (12,) else 65535
    pixels = np.asarray(image, dtype=np.float32) / white
    if not ((pixels >= 0) & (pixels <= 1)).all():
        raise InputError(f"the image's pixels go outside 0 to {white}; save it with 8 bits")
    # Pillow's "ppm" decoders have scaled the pixels by the white that the file states.
    if white == 65535 and "'ppm" not in decoders and pixels.any():
        _check_fills_16_bits(pixels)
    scaled = Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
    scaled.info = {key: value for key, value in image.info.items() if key != "transparency"}  # With its EXIF turn.
    return scaled


def _check_fills_16_bits(pixels: np.ndarray) -> None:
    """Cameras put 10, 12 or 14 bits in a 16-bit file. Scaling each by its own pixels would brighten the dark ones."""
    if (pixels >= 1 / 4).mean() < 0.005:  # A hot pixel or a caption does not count.
        raise InputError(
            "it is a 16-bit image that uses at most 14 bits, so its white level is unknown; "
            "save all the images with 8 bits, scaled alike"
        )


def to_rgb(image: Image.Image) -> Image.Image:
    image = _in_8_bits(image)
    if image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
