"""MNIST, Fashion-MNIST, CIFAR-10 and CIFAR-100: downloaded, or read from idx files or class folders."""

import contextlib
import gzip
import math
import os
import struct
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from bayes_llcm._common.files import cache_folder, check_unpacked_size
from bayes_llcm._common.labels import as_labels
from bayes_llcm.datasets.folders import NO_CLASS_FOLDER, OUTSIDE_SPLITS, from_class_folders
from bayes_llcm.errors import InputError, check_choice, first_line, warn

_TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
_IDX_PREFIXES = {"train": "train", "test": "t10k"}
_MOST_PIXELS = 1 << 31


@dataclass(frozen=True)
class SmallImages:
    images: torch.Tensor  # (items, channels, height, width), in [0, 1]
    labels: np.ndarray

    def __repr__(self) -> str:
        return f"SmallImages(shape={tuple(self.images.shape)})"


def load_standard_set(
    name: str, split: Literal["train", "test"], folder: str | os.PathLike[str] | None = None
) -> SmallImages:
    """Reads a standard set of small images into memory.

    Args:
        name: "mnist", "fashion-mnist", "cifar10" or "cifar100".
        split: "train" or "test".
        folder: The set's four idx files, gzipped or not; or class folders, whose images get the named set's size and
            channels. Class folders that have no splits are a test set. Without a folder, torchvision downloads it.

    Returns:
        Its `images`, over (items, channels, height, width) in [0, 1], and its `labels`.

    Examples:
        >>> import bayes_llcm as bl
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> for digit in "01":
        ...     Path("digits", digit).mkdir(parents=True)
        ...     Image.new("L", (8, 8), int(digit)).save(f"digits/{digit}/first.png")
        >>> bl.load_standard_set("mnist", "test", "digits").images.shape
        torch.Size([2, 1, 28, 28])
    """
    check_choice("name", name, _TORCHVISION)
    check_choice("split", split, _IDX_PREFIXES)
    if folder is None:
        pixels, labels = _downloaded(name, split)
    elif any(Path(folder).glob("*idx[13]?ubyte*")):
        pixels, labels = _from_idx(Path(folder), _IDX_PREFIXES[split])
    else:
        pixels, labels = _from_class_folders(Path(folder), split, grey="mnist" in name)
    channels_last = torch.tensor(pixels if pixels.ndim == 4 else pixels[..., None])
    return SmallImages(channels_last.permute(0, 3, 1, 2).contiguous().float().div_(255), as_labels(labels))


def _downloaded(name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    from torchvision import datasets

    try:
        with contextlib.redirect_stdout(sys.stderr):
            data = getattr(datasets, _TORCHVISION[name])(cache_folder() / "data", split == "train", download=True)
    except (OSError, RuntimeError, EOFError) as error:
        raise InputError(
            f"Cannot download {name} ({first_line(error)}). Pass a folder that holds its four idx files, or "
            "train/<class>/ and test/<class>/ images: folder= in Python, --data in a study."
        ) from error
    return np.asarray(data.data), np.asarray(data.targets)


def _from_idx(folder: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = _read_idx(folder, f"{prefix}-images", 3), _read_idx(folder, f"{prefix}-labels", 1)
    if len(pixels) != len(labels):
        raise InputError(f"{folder} has {len(pixels)} {prefix} images and {len(labels)} labels. Get both files again.")
    return pixels, labels


def _read_idx(folder: Path, stem: str, axes: int) -> np.ndarray:
    names = [f"{stem}{joint}idx{axes}-ubyte{ending}" for joint in "-." for ending in ("", ".gz")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise InputError(f"{folder} lacks {names[0]} or {names[1]}. Put all four idx files there.")
    try:
        with path.open("rb") as raw:
            # By content: browsers often unpack a download and keep its name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            magic, *shape = struct.unpack(f">{axes + 1}I", file.read(4 * (axes + 1)))
            if magic != 0x800 + axes or not 0 < math.prod(shape) <= _MOST_PIXELS:
                raise ValueError("its header is not that of an idx file of up to 2 GiB")
            check_unpacked_size(path, math.prod(shape))
            content = file.read(math.prod(shape) + 1)
            if len(content) != math.prod(shape):
                raise ValueError("it is not as long as its header says")
    except InputError:
        raise
    except (OSError, EOFError, ValueError, MemoryError, struct.error, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({first_line(error)}). Get the file again.") from error
    return np.frombuffer(content, np.uint8).reshape(shape)


def _from_class_folders(folder: Path, split: str, grey: bool) -> tuple[np.ndarray, np.ndarray]:
    items = from_class_folders(folder)
    chosen = items[np.where(items.splits == "", "test", items.splits) == split]
    if not len(chosen):
        raise InputError(f"{folder} has no {split} images. Put them in {split}/<class>/.")
    unused = len(items.part("validation")) + sum(
        len(items.left_out.get(why, ())) for why in (NO_CLASS_FOLDER, OUTSIDE_SPLITS)
    )
    if unused:
        warn(f"{unused} images in {folder} are outside train/<class>/ and test/<class>/, and are not used.")
    mode, side = ("L", 28) if grey else ("RGB", 32)
    images = (image.decode().convert(mode).resize((side, side)) for image in chosen.items)
    return np.stack([np.asarray(image) for image in images]), chosen.labels
