"""The sets that a comparison scores: splits from memory, shifted sets, and unfamiliar sets."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from bayes_llcm._common.labels import as_labels
from bayes_llcm._common.runtime import digest
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.backbones.layers import layers_of
from bayes_llcm.comparison.corruptions import CORRUPTIONS, SEVERITIES, Corrupted
from bayes_llcm.datasets.embedding import Embedder
from bayes_llcm.datasets.items import Items, concatenate, texts
from bayes_llcm.datasets.memory import from_memory
from bayes_llcm.datasets.reader import Reader
from bayes_llcm.datasets.splits import SPLITS
from bayes_llcm.errors import InputError, check_choice, warn
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.joining import join_rows
from bayes_llcm.inputs.source import Source

UNSEEN = "unseen classes"  # The unfamiliar set that `unseen=` makes.


@dataclass(frozen=True)
class ItemSet:
    inputs: Any
    labels: np.ndarray | None = None  # None for an unfamiliar set.
    groups: np.ndarray | None = None
    features: np.ndarray | None = None  # From the shared backbone.

    @classmethod
    def of(cls, items: Items) -> "ItemSet":
        features = None if items.features is None else items.features.astype(np.float32)
        return cls(replace(items, features=None), as_labels(items.labels), items.groups, features)

    def embedded(self, embedder: Embedder, like: Items) -> "ItemSet":
        """With its features, which must suit those of the items `like`."""
        source = Source(self.inputs)
        source.require_columns(like.provenance.feature_names)
        source.expect_patches(like.patch_sizes if layers_of(embedder.backbone) else ())
        batches = feature_batches(embedder.backbone, source, None, embedder.device, embedder.progress)
        return replace(self, features=torch.cat([batch.features.float() for batch in batches]).numpy())


def describe_sets(sets: Mapping[str, ItemSet]) -> dict[str, Any]:
    """For a comparison's `about`. The digest tells whether another run has the same sets."""
    shifted = {
        name: {"labels": each.labels.tolist(), "groups": None if each.groups is None else each.groups.tolist()}
        for name, each in sets.items()
        if each.labels is not None
    }
    own = [each.inputs for name, each in sets.items() if name != UNSEEN and not isinstance(each.inputs, Corrupted)]
    contents = (_hashes(inputs).tobytes() for inputs in own)
    identity = digest(repr((sorted(sets), sorted(shifted.items()))), *contents) if sets else None
    return {"shifted": shifted, "unfamiliar": [name for name in sets if name not in shifted], "sets": identity}


def has_splits(data: object) -> bool:
    return isinstance(data, Mapping) and ("train" in data or all(isinstance(each, tuple) for each in data.values()))


def from_splits(splits: Mapping[str, Any]) -> Items:
    """From each split's name to its (x, y), (x, y, groups) or data set."""
    parts = []
    for split, given in splits.items():
        check_choice("Each key of data", split, SPLITS)
        part = _read(given, f"data[{split!r}]", labelled=True)
        names = texts(f"{split} {name}" for name in part.images)
        parts.append(replace(part, images=names, splits=texts([split] * len(part))))
    kinds = {(part.has_pictures, part.groups is None, part.provenance.feature_names) for part in parts}
    if len(kinds) != 1:
        raise InputError("The splits of data must be of one kind, with the same columns, and all or none with groups.")
    for (first, earlier), (second, later) in itertools.combinations(zip(splits, map(_hashes, parts), strict=True), 2):
        # Rounded measurements repeat by chance, but then they also repeat within a split.
        if len(set(earlier) & set(later)) > min(len(earlier), len(later)) * 0.9:
            raise InputError(f"The splits {first!r} and {second!r} hold the same items. Give each its own.")
    joined = concatenate(parts)
    as_labels(joined.labels, "The labels of data")
    if joined.has_pictures and parts[0].has_pictures:
        return joined
    rows = join_rows(
        [torch.from_numpy(each) if isinstance(each := part.items, np.ndarray) else each for part in parts], "data"
    )
    return replace(joined, photos=rows.numpy() if torch.is_tensor(rows) else rows, photo_of=np.arange(len(joined)))


def given_sets(shifted: Any, unfamiliar: Any, data: Items) -> dict[str, ItemSet]:
    """Checks and reads the user's sets. Corruptions wait for `corrupted_sets`, since a picture may be unreadable."""
    if not isinstance(shifted, Mapping):
        for name in corruptions_in(shifted):
            if not isinstance(name, str) or name not in CORRUPTIONS:
                raise InputError(
                    f"shifted must map names to (x, y), or name corruptions among {', '.join(CORRUPTIONS)}."
                )
            if not data.has_pictures or len(data.patch_sizes) > 1:
                raise InputError(f"{name!r} is for pictures, or patches of one size. Pass shifted sets of your own.")
        shifted = {}
    if not isinstance(unfamiliar := {} if unfamiliar is None else unfamiliar, Mapping):
        raise InputError('unfamiliar must map names to items, as in {"other domain": x}.')
    sets, classes = dict[str, ItemSet](), tuple(sorted(set(data.labels)))
    for name, given in [*shifted.items(), *unfamiliar.items()]:
        if not isinstance(name, str) or name in (*sets, *SPLITS, UNSEEN):
            raise InputError(f"Each shifted or unfamiliar set needs a text as a name of its own, not {name!r}.")
        items = _read(given, f"The set {name!r}", labelled=name in shifted)
        if items.has_pictures != data.has_pictures or (
            items.items.shape[1:] != data.items.shape[1:] if not data.has_pictures else False
        ):
            raise InputError(
                f"The items of the set {name!r} are not of the kind or shape of the data's. Make them alike."
            )
        if name in shifted and (strange := np.array([label not in classes for label in items.labels])).any():
            words = f"Training lacks the label {items.labels[strange].tolist()[0]!r} of the set {name!r}."
            if strange.all():
                raise InputError(f"{words} Use the training labels, or pass it as unfamiliar.")
            warn(f"{words} Its {strange.sum():,} items of such classes are not scored.")
            items = items[~strange]
        sets[name] = ItemSet(items, as_labels(items.labels) if name in shifted else None, items.groups)
    return sets


def corruptions_in(shifted: Any) -> Sequence[Any]:
    if shifted is None or isinstance(shifted, Mapping):
        return ()
    return shifted if isinstance(shifted, list | tuple) else [shifted]


def corrupted_sets(names: Sequence[str], test: Items) -> dict[str, ItemSet]:
    labels = as_labels(test.labels)
    return {
        f"{name} {severity}": ItemSet(Corrupted(test.items, name, severity), labels, test.groups)
        for name in names
        for severity in SEVERITIES
    }


def _hashes(inputs: Any) -> np.ndarray:
    return np.concatenate([fingerprints(batch.inputs) for batch in Source(inputs).batches(256)])


def _read(given: Any, name: str, labelled: bool) -> Items:
    try:
        if isinstance(given, str | os.PathLike | Items):
            reader = Reader(given, {}, labelled=labelled)
            return reader.labelled() if labelled else reader.whole()
        is_pair = isinstance(given, tuple) and len(given) in (2, 3)
        return from_memory(*(given if is_pair else [given]), labelled=labelled)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
