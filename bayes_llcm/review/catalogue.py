"""Every item that a review can show: those of the survey first, then the rest of the model's labelled ones."""

from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import torch

from bayes_llcm.data.dataset import texts
from bayes_llcm.data.images import ImageFile
from bayes_llcm.data.keys import WHOLE, feature_digests, item_keys
from bayes_llcm.data.survey import Reading
from bayes_llcm.errors import InputError, warn
from bayes_llcm.export.predictions import Rows
from bayes_llcm.jobs.inputs import Inputs
from bayes_llcm.jobs.loading import some
from bayes_llcm.review.features import Extractor
from bayes_llcm.storage.labels import LabelSet


@dataclass(frozen=True, eq=False)
class Catalogue:
    """`rows` are the input's, and `item_of` gives each its item, or -1. Rows of one photo and place share an item.

    `table` has each item's key, digest, name, group, the label that it came with or "", and its split in the model.
    """

    inputs: Inputs
    rows: Rows
    item_of: np.ndarray
    surveyed: int
    table: pd.DataFrame
    photos: list[ImageFile | None]
    places: np.ndarray
    features: torch.Tensor

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy(object)

    def find(self, keys: Any) -> np.ndarray:
        """The item of each key, or -1."""
        return self.table.index.get_indexer(pd.Index(keys, dtype=object))


def read_catalogue(
    inputs: Inputs, extractor: Extractor, reading: Reading, labels: LabelSet | None, classes: list[str]
) -> Catalogue:
    units = [make() for make in inputs.units]
    rows = {name: [cell for unit in units for cell in unit.columns[name]] for name in units[0].columns}
    usable = np.flatnonzero([not problem for problem in rows["problem"]])
    photos: list[Any] = [photo for unit in units for photo in unit.photos] or [None] * len(usable)
    places = np.array([place for unit in units for place in unit.places] or [WHOLE] * len(usable)).reshape(-1, 4)
    if inputs.has_images and len(usable):
        found = extractor([item for unit in units for item in unit.items], photos)
        for row, cause in found.unreadable.items():
            rows["problem"][usable[row]] = f"Unreadable ({cause})"
        read = np.delete(np.arange(len(usable)), list(found.unreadable))
        features, digests = found.features, texts(found.digests)[read]
        usable, photos, places = usable[read], [photos[row] for row in read], places[read]
    elif len(usable):
        features = torch.cat([unit.items for unit in units])
        digests = texts(feature_digests(features.numpy()))
    for problem, count in Counter(filter(None, rows["problem"])).items():
        example = rows["item"][rows["problem"].index(problem)]
        warn(f"Left out, and listed in the export: {count:,}. {problem}, such as {example}.")
    if not len(usable):
        raise InputError("No item of the data can be read, so there is nothing to review. Check the files.")

    item_of = np.full(len(rows["item"]), -1)
    item_of[usable], keys = pd.factorize(texts(item_keys(digests, places)))
    first = np.unique(item_of[usable], return_index=True)[1]
    if len(first) < len(usable):
        warn(f"{len(usable) - len(first):,} rows repeat a photo and place. They share its answer, and count once.")
    names = texts(map(str, rows["item"]))
    rows["given_class"] = reading.classes_from(texts(rows.get("given_label", [""] * len(names)))).tolist()
    groups = _groups(rows, names, reading)
    if reading.group_pattern is not None or "group" not in rows:
        rows["group"] = groups.tolist()
    columns = {"key": keys, "digest": digests[first], "name": names[usable[first]], "group": groups[usable[first]]}
    table = pd.DataFrame(columns | {"label": _given(rows["given_class"], item_of), "split": ""}, dtype=object)
    table.index = pd.Index(keys, dtype=object)
    survey = Catalogue(
        inputs, rows, item_of, len(table), table, [photos[row] for row in first], places[first], features[first]
    )
    if strange := sorted(set(table["label"]) - {"", *classes}):
        warn(
            f"The data's labels include {len(strange):,} that are not the model's classes: {some(strange)}. They count "
            "as new classes. If fit was given --merge or --level, give the same here."
        )
    return survey if labels is None else _with_labels(survey, labels, classes)


def _groups(rows: Rows, names: np.ndarray, reading: Reading) -> np.ndarray:
    """By the pattern, the table's column, or the photo's folder."""
    if reading.group_pattern is not None:
        return reading.groups_from(texts(rows.get("image", names)))
    folders = (PurePosixPath(image).parent.as_posix() for image in rows.get("image", [""] * len(names)))
    return texts(rows["group"] if "group" in rows else ("" if folder == "." else folder for folder in folders))


def _given(labels: list[str], item_of: np.ndarray) -> list[str]:
    """The majority of an item's rows. A tie leaves it for the expert."""
    votes: dict[int, Counter[str]] = {}
    for label, item in zip(labels, item_of.tolist(), strict=True):
        if label and item >= 0:
            votes.setdefault(item, Counter())[label] += 1
    given = [""] * (item_of.max() + 1)
    for item, counts in votes.items():
        (label, most), *rest = counts.most_common(2)
        given[item] = "" if rest and rest[0][1] == most else label
    return given


def _with_labels(survey: Catalogue, labels: LabelSet, classes: list[str]) -> Catalogue:
    known = labels.table.drop_duplicates("key")
    items, table = survey.find(known["key"]), survey.table.copy()
    shared, keys = known[items >= 0], table.index[items[items >= 0]]
    table.loc[keys, "split"] = shared["split"].to_numpy()
    own = table.loc[keys, "label"]  # A newer export may hold corrections.
    table.loc[keys, "label"] = np.where(own.isin(classes), own, shared["label"])
    others = known[items < 0]
    rows = others.index.to_numpy(copy=True)
    if labels.features.shape[1] != survey.features.shape[1]:
        raise InputError(
            f"These items have {survey.features.shape[1]} features, and those that were fitted had "
            f"{labels.features.shape[1]}. Make both in the same way."
        )
    return Catalogue(
        survey.inputs,
        survey.rows,
        survey.item_of,
        survey.surveyed,
        pd.concat([table, others[table.columns].set_axis(pd.Index(others["key"].to_numpy(), dtype=object))]),
        survey.photos + [labels.photos[row] for row in rows],
        np.concatenate([survey.places, labels.places[rows]]),
        torch.cat([survey.features, labels.features[rows]]),
    )
