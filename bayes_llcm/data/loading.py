"""`load_dataset`: from a path to labelled images."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from bayes_llcm.data.benthicnet import read_benthicnet
from bayes_llcm.data.dataset import LabelledImages, texts
from bayes_llcm.data.folders import list_class_folders
from bayes_llcm.data.images import ImageFile
from bayes_llcm.errors import InputError


def load_dataset(path: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None) -> LabelledImages:
    """Lists ROOT/<class>/*, ROOT/<split>/<class>/*, or a BenthicNet table. No image is opened.

    `images` is the folder of a table's images; by default, the table's own.
    """
    root = Path(path)
    if root.is_file():
        return read_benthicnet(root, root.parent if images is None else Path(images))
    if images is not None and root.is_dir():
        raise InputError(f"images is for a table, and {root} is a folder. Leave it out.")
    listing = list_class_folders(root)
    left_out = {
        "In no class folder": listing.unlabelled,
        "Outside the train, validation and test folders": listing.outside_splits,
        "Not an image, by its extension": listing.not_images,
        "Empty folder": listing.empty_folders,
    }
    return LabelledImages(
        str(root),
        [ImageFile(root / name) for name in listing.paths],
        texts(listing.paths),
        texts(listing.labels),
        texts(split or "" for split in listing.splits),
        left_out={reason: names for reason, names in left_out.items() if names},
    )


def digits() -> LabelledImages:
    """The 1,797 handwritten digits inside scikit-learn, 8 × 8 pixels each."""
    from sklearn.datasets import load_digits

    data = load_digits()
    images = [Image.fromarray(pixels) for pixels in (data.images * 15).astype(np.uint8)]
    names = texts(f"digit {row}" for row in range(len(images)))
    return LabelledImages("digits", list(images), names, texts(map(str, data.target)), texts([""] * len(images)))
