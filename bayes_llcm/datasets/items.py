"""`Items`: the one table of items, from the reader to the features."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayes_llcm.datasets.patches import Patches
from bayes_llcm.datasets.splits import CALIBRATION, SPLITS, UNKNOWN_CLASS, Grouping, assign_splits
from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.inputs.described import Described, Description
from bayes_llcm.inputs.images import ImageFile
from bayes_llcm.inputs.patches import WHOLE

# Who gave a label. In a vote, only the highest that an item has counts.
NOBODY, MACHINE, PERSON, PRIMARY = range(4)
# What an item has where its source says nothing.
_DEFAULTS: dict[str, np.ndarray] = {
    **dict.fromkeys(("labels", "splits", "problems", "digests", "keys"), np.array("", dtype=object)),
    **dict.fromkeys(("given_labels", "given_splits", "class_ids", "urls", "sheets"), np.array("", dtype=object)),
    **dict.fromkeys(("doubted", "tied", "answered", "tuned"), np.array(False)),
    "lines": np.array(0),
    "shapes": np.array("image", dtype=object),
    "places": np.array(WHOLE),
    "authority": np.array(PERSON, dtype=np.int8),
}
_OPTIONAL = ("groups", "features", "item_of", "targeted", "scenes", "held_out_probs", "held_out_spread")
_COLUMNS = ("photo_of", "images", *_DEFAULTS, *_OPTIONAL)


@dataclass(frozen=True)
class Provenance:
    """Where items were read from. `root` is the folder that their images' names start from, or the .npz file."""

    kind: Literal["folder", "tables", "features", "memory"] = "memory"
    paths: tuple[Path, ...] = ()
    root: Path | None = None
    layouts: tuple[str, ...] = ()  # Each distinct layout of the tables, with the columns that it used.
    feature_names: tuple[str, ...] | None = None  # The columns of a data frame.
    codes: frozenset[str] = frozenset()  # Every label in the tables, a machine's too, before any merge.
    codes_are_ids: bool = False  # The labels came from CoralNet's Label ID.
    maybe_machine: str = ""  # Why labels that count as people's may be a machine's, as a sentence; or "".
    tools: frozenset[str] = frozenset()  # The `tool` of each layout.
    decomposed: Mapping[str, str] = field(default_factory=dict)  # The tables' own form of text that was not NFC.
    parents: Mapping[str, str] = field(default_factory=dict)  # Each class's nearest ancestor that is a class too.


@dataclass(frozen=True, eq=False, repr=False)
class Items(Described):
    """What `load_dataset` returns: images, points or rows of features, with their labels and splits.

    Every method and predictive takes one in place of `x` and `y`.

    Attributes:
        items: The images, patches or rows of features.
        names: Each item's image, and for a point or region "@ROW,COLUMN".
        labels: Each item's class: text, or int64 if whole numbers were given in memory.
        splits: "train", "validation", "test", or "" where there is none.
        groups: Each item's dive or site, or failing that its photo. None where all the items are independent.
        left_out: From each reason to the names that it applies to.
        patch_sizes: The sides of a point's patches in pixels; empty where there are no points.
        source: What they were read from, for messages.
        photos: A list of the pictures, or an array in which each row of features counts as a photo.
        photo_of: Each item's position in `photos`.
        images: The name of each item's photo, as the folder or table has it.
        shapes: "image", "point" or "region".
        places: Over (items, 4): the x and y of the centre, the width and the height, in pixels. x and y are NaN
            for a whole image.
        authority: Who gave each label: 0 nobody, 1 a machine, 2 a person, 3 a person who marked it as primary.
        doubted: Whether the item is marked for review. Such items train, and never calibrate or test.
        problems: Why each item cannot be used, or "".
        digests: A hash of each photo's bytes; empty until the items are embedded.
        keys: The digest with the place, by which a review knows an item.
        features: Over (items, features), once the items are embedded.
        given_labels: Each label as its table has it, before any merge.
        given_splits: The splits that `fit_survey` was given, before it made its own.
        class_ids: The annotation tool's id for each item's class, or "".
        urls: Where a table says that each photo is, or "".
        sheets: The name of the table that each item came from, or "".
        lines: Its line in that table, or 0.
        ids: A table's own columns as text, by their headers in lower case: its ids, and up to 50 others that are not
            empty, such as site and date. They are carried into the predictions.
        item_of: Before the vote, a number that a table's rows share if they label the same item.
        tied: Whether the item's cell listed several labels.
        targeted: Whether a person chose the point, and did not place it at random. None if the table does not say.
        scenes: A number that pictures of one scene share. None unless some were found.
        answered: Whether the label is an answer from a review.
        tuned: Whether the item trained the backbone. Such items are never held out, nor judged for a wrong label.
        held_out_probs: After `fit_survey`, the cross-validated prediction over (items, classes); NaN if not scored.
        held_out_spread: The standard deviation of the members behind that prediction.
        provenance: The files and layouts that they were read from.

    Examples:
        >>> import numpy as np
        >>> import bayes_llcm as bl
        >>> np.savez("survey.npz", features=np.eye(20), labels=["kelp", "sand"] * 10)
        >>> data = bl.load_dataset("survey.npz").with_splits(seed=0)
        >>> [len(data.part(split)) for split in ("train", "validation", "test")]
        [12, 4, 4]
        >>> data.without(data.names == "7", "Blurred").left_out
        {'Blurred': ['7']}
    """

    source: str
    photos: Any
    # An entry for each item.
    photo_of: np.ndarray
    images: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    shapes: np.ndarray
    places: np.ndarray
    authority: np.ndarray
    doubted: np.ndarray
    problems: np.ndarray
    digests: np.ndarray
    keys: np.ndarray
    given_labels: np.ndarray
    given_splits: np.ndarray
    class_ids: np.ndarray
    urls: np.ndarray
    sheets: np.ndarray
    lines: np.ndarray
    tied: np.ndarray
    answered: np.ndarray
    tuned: np.ndarray
    groups: np.ndarray | None = None
    features: np.ndarray | None = None
    item_of: np.ndarray | None = None
    targeted: np.ndarray | None = None
    scenes: np.ndarray | None = None
    held_out_probs: np.ndarray | None = None
    held_out_spread: np.ndarray | None = None
    ids: Mapping[str, np.ndarray] = field(default_factory=dict)
    # One value for all the items.
    patch_sizes: tuple[int, ...] = ()
    left_out: Mapping[str, list[str]] = field(default_factory=dict)
    provenance: Provenance = Provenance()

    def __len__(self) -> int:
        return len(self.photo_of)

    def __repr__(self) -> str:
        return f"Items({self.source!r}, items={len(self)}, classes={len(set(self.labels) - {''})})"

    def __getitem__(self, chosen: Any) -> "Items":
        """The items of a slice, positions or a mask."""
        if np.ndim(chosen) == 0 and not isinstance(chosen, slice):
            raise InputError("Items takes a slice, positions or a mask. For one item, index its .items or .labels.")
        columns = {name: values[chosen] for name in _COLUMNS if (values := getattr(self, name)) is not None}
        return replace(self, **columns, ids={name: values[chosen] for name, values in self.ids.items()})

    @property
    def has_pictures(self) -> bool:
        """Whether the items are images, and not rows of features."""
        return isinstance(self.photos, list)

    @cached_property
    def items(self) -> Any:
        if not self.has_pictures:
            in_order = np.array_equal(self.photo_of, np.arange(len(self.photos)))
            return self.photos if in_order else self.photos[self.photo_of]
        patches = Patches(self.photos, self.photo_of, self.places, self.patch_sizes)
        # A table may hold millions of points, so its patches are made on demand.
        return patches if self.provenance.kind == "tables" else list(patches)

    @cached_property
    def names(self) -> np.ndarray:
        if np.isnan(self.places[:, 0]).all():
            return self.images
        places = zip(self.images, self.places[:, :2].tolist(), strict=True)
        return texts(name if x != x else f"{name}@{int(y)},{int(x)}" for name, (x, y) in places)

    @cached_property
    def photo_numbers(self) -> np.ndarray:
        """From 0. Photos share a number once they are known to be identical or of one scene. Equal rows do not."""
        if self.scenes is not None:
            return numbers(self.scenes)
        are_photos = self.has_pictures and any(photo is not None for photo in self.photos)
        return numbers(self.digests if are_photos and self.digests.all() else self.photo_of)

    def part(self, split: str) -> "Items":
        """Selects one split.

        Args:
            split: "train", "validation" or "test"; or after `fit_survey`, "calibration".

        Returns:
            Its items.
        """
        check_choice("split", split, (*SPLITS, CALIBRATION))
        return self[self.splits == split]

    def with_splits(self, seed: int = 0) -> "Items":
        """Makes the splits that are missing. Each takes a fifth of the groups, or of each training class.

        Args:
            seed: For the choice.

        Returns:
            The items with all three splits. Those of a class that training lacks move to `left_out`.

        Raises:
            InputError: If a group is in two of the given splits, or there are too few groups to split by.
        """
        return with_needed_splits(self, SPLITS[1:], seed)

    def without(self, dropped: np.ndarray, reason: str, names: Sequence[str] | None = None) -> "Items":
        """Leaves some items out, and records why.

        Args:
            dropped: A mask of the items to leave out.
            reason: Their key in `left_out`.
            names: How to list them there; by default, by their own names.

        Returns:
            The other items.
        """
        if not dropped.any():
            return self
        listed = [*self.left_out.get(reason, ()), *(self[dropped].names.tolist() if names is None else names)]
        return replace(self[~dropped], left_out={**self.left_out, reason: listed})

    def _description(self) -> Description:
        inputs = self.items if self.features is None else self.features
        return Description(
            inputs,
            self.labels,
            are_features=self.features is not None,
            columns=self.provenance.feature_names,
            patch_sizes=self.patch_sizes,
            image_numbers=lambda: self.photo_numbers,
            names=lambda: self.names.tolist(),
            tuned=self.tuned,
        )


def make_items(source: str, photos: Any, images: np.ndarray, **given: Any) -> Items:
    """By default, an item for each photo. A column that is not given takes no memory."""
    count = len(images)
    columns: dict[str, Any] = {name: np.broadcast_to(value, (count, *value.shape)) for name, value in _DEFAULTS.items()}
    columns |= {"photo_of": np.arange(count), **given}
    return Items(source, photos, images=images, **columns)


def concatenate(parts: Sequence[Items]) -> Items:
    """One after another, with the columns that all have. Rows of an array become photos that cannot be shown."""
    photos = [part.photos if part.has_pictures else [None] * len(part.photos) for part in parts]
    starts = np.cumsum([0, *map(len, photos)])
    parts = [replace(part, photo_of=part.photo_of + start) for part, start in zip(parts, starts, strict=False)]
    columns: dict[str, Any] = {}
    for name in _COLUMNS:
        values = [getattr(part, name) for part in parts]
        columns[name] = None if any(each is None for each in values) else np.concatenate(values)
    if any(part.targeted is not None for part in parts):
        columns["targeted"] = np.concatenate([_targeted(part) for part in parts])
    ids = {
        name: np.concatenate([part.ids.get(name, np.full(len(part), "", object)) for part in parts])
        for name in dict.fromkeys(name for part in parts for name in part.ids)
    }
    return replace(parts[0], photos=[photo for each in photos for photo in each], ids=ids, **columns)


def in_chunks(items: Items, size: int) -> Iterator[Items]:
    """Runs of about `size` items, cut between photos. Each holds only its own photos, so it is cheap to send."""
    photo_starts = np.flatnonzero(np.diff(items.photo_of, prepend=-1))
    starts = photo_starts[np.unique(photo_starts // size, return_index=True)[1]].tolist()
    for start, stop in zip(starts, [*starts[1:], len(items)], strict=False):
        chunk = items[start:stop]
        photo_of, own = pd.factorize(chunk.photo_of)
        photos = [items.photos[number] for number in own] if items.has_pictures else items.photos[own]
        yield replace(chunk, photos=photos, photo_of=photo_of)


def count_toward_cover(items: Items) -> np.ndarray:
    """A mask. Regions, and points that someone aimed, are not a random sample of the photo."""
    return ~(items.places[:, 2:] > 0).any(1) & ~_targeted(items)


def _targeted(items: Items) -> np.ndarray:
    return np.zeros(len(items), dtype=bool) if items.targeted is None else items.targeted


def with_typed_labels(items: Items) -> Items:
    """For the user. Inside, whole-number labels are objects, beside "" for none, and scikit-learn refuses those."""
    are_whole = pd.api.types.infer_dtype(items.labels) == "integer"
    return replace(items, labels=items.labels.astype(np.int64)) if are_whole else items


def are_files(items: Items) -> bool:
    return items.has_pictures and all(isinstance(photo, ImageFile) for photo in items.photos)


def grouping_of(items: Items) -> Grouping:
    return Grouping(items.source, items.labels, items.groups, items.photo_numbers, items.tuned)


def units_of(items: Items) -> np.ndarray:
    """Each item's group as a number. Items of different units are taken as independent."""
    return np.arange(len(items)) if items.groups is None else numbers(items.groups)


def without_lone_groups(items: Items) -> Items:
    """Items that each have a group to themselves are independent, and can be spread evenly by class."""
    return replace(items, groups=None) if units_of(items).max() + 1 == len(items) else items


def independent_groups(items: Items) -> np.ndarray | None:
    """Those that can be held out or resampled. With one dive only, that is its photos."""
    if items.groups is None or units_of(items).any():
        return items.groups
    return items.photo_numbers if 0 < items.photo_numbers.max() < len(items) - 1 else None


def with_needed_splits(items: Items, needed: tuple[str, ...], seed: int) -> Items:
    splits = assign_splits(items.splits, grouping_of(items), needed, seed)
    return drop_untrainable(replace(items, splits=splits), needed)


def drop_untrainable(items: Items, needed: tuple[str, ...]) -> Items:
    """Leaves out what cannot be scored, and checks that training and the `needed` splits remain."""
    classes = sorted(set(items.labels[items.splits == "train"]))
    if not classes:
        reasons = "".join(f" {reason}: {len(names)}, such as {names[0]}." for reason, names in items.left_out.items())
        raise InputError(f"{items.source} has no usable training images.{reasons} Give some the split train.")
    if len(classes) == 1:
        raise InputError(f"{items.source} has one class only ({classes[0]!r}) to train on. Add another class.")
    for label in sorted(set(items.labels) - set(classes)):
        items = items.without(items.labels == label, f"Of the class {label!r}, {UNKNOWN_CLASS}")
    items = items.without(items.doubted & (items.splits != "train"), "Held out, but marked for review")
    for name in needed:
        if name not in items.splits:
            raise InputError(
                f"{items.source} leaves no usable image for the {name} split. "
                "Give each class at least five images, under the same name in every split."
            )
    return items


def images_of(names: Iterable[str], places: np.ndarray) -> np.ndarray:
    """The inverse of `Items.names`."""
    return texts(name if x != x else name.rpartition("@")[0] for name, x in zip(names, places[:, 0], strict=True))


def texts(values: Any) -> np.ndarray:
    return np.array(list(values), dtype=object)


def numbers(values: np.ndarray) -> np.ndarray:
    """From 0, in order of first appearance."""
    return pd.factorize(values)[0]
