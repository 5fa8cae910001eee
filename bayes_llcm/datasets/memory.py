"""Arrays, images and data sets in memory as `Items`."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from bayes_llcm._common.labels import as_labels, check_length
from bayes_llcm.datasets.items import Items, Provenance, make_items, texts
from bayes_llcm.inputs.images import ImageFile, Picture
from bayes_llcm.inputs.joining import join_rows
from bayes_llcm.inputs.patches import WHOLE, Patch
from bayes_llcm.inputs.source import Source
from bayes_llcm.inputs.tensors import map_tensors


def from_memory(x: Any, y: Any = None, groups: Any = None, *, labelled: bool) -> Items:
    source = Source(x, y, labelled=labelled)
    source.require_order("the results")
    source.require_every_item()
    batches: list[Any] = list(source.batches(source.size or 1024))
    if isinstance(batches[0].inputs, list):
        items = from_pictures([picture for batch in batches for picture in batch.inputs])
    else:
        rows = join_rows([batch.inputs for batch in batches], "x")
        rows = map_tensors(rows, lambda values: (values.float() if values.dtype == torch.bfloat16 else values).cpu())
        rows = rows.numpy() if isinstance(rows, torch.Tensor) else rows
        names = texts(map(str, x.index if isinstance(x, pd.DataFrame) else range(len(rows))))
        items = make_items("The data", rows, names, provenance=Provenance(feature_names=source.columns))
    if labelled:
        items = replace(items, labels=np.concatenate([batch.labels for batch in batches]).astype(object))
    if groups is not None:
        groups = texts(map(str, as_labels(groups, "groups")))
        check_length("groups", len(groups), len(items))
        items = replace(items, groups=groups)
    return items


def from_pictures(pictures: list[Picture]) -> Items:
    """Patches go back to their photos and places, so that a split keeps a photo's points together."""
    names = texts(
        os.fspath(each.path) if isinstance(each, ImageFile) else str(row) for row, each in enumerate(pictures)
    )
    photo_of, distinct = pd.factorize(names)
    items = make_items("The data", pictures, names, groups=names if len(distinct) < len(names) else None)
    patches = [each for each in pictures if isinstance(each, Patch)]
    sizes = {patch.sides for patch in patches if patch.sides and not patch.region}
    if not patches or len(sizes) > 1 or any(getattr(each, "crop", None) for each in pictures):
        return items
    photos = {
        number: each.whole if isinstance(each, Patch) else each for number, each in zip(photo_of, pictures, strict=True)
    }
    places = np.array([each.place if isinstance(each, Patch) else WHOLE for each in pictures], dtype=np.float64)
    shapes = np.where(np.isnan(places[:, 0]), "image", np.where(places[:, 2] > 0, "region", "point")).astype(object)
    return replace(
        items,
        photos=list(photos.values()),
        photo_of=photo_of,
        places=places,
        shapes=shapes,
        patch_sizes=next(iter(sizes), ()),
    )


def digits() -> Items:
    """The 1,797 handwritten digits inside scikit-learn, 8 × 8 pixels each."""
    from sklearn.datasets import load_digits

    data = load_digits()
    images = [Image.fromarray(pixels) for pixels in (data.images * 15).astype(np.uint8)]
    names = texts(f"digit {row}" for row in range(len(images)))
    return make_items("digits", images, names, labels=texts(map(str, data.target)))
