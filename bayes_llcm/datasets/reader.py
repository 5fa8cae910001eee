"""The one reader: folders, tables, features and arrays as `Items`, whole or a chunk at a time."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from bayes_llcm.datasets.classes import Merge, as_merge, classified
from bayes_llcm.datasets.folders import UNKNOWN_SPLIT, from_class_folders, from_photos, list_files
from bayes_llcm.datasets.groups import tidy_groups
from bayes_llcm.datasets.items import Items, grouping_of, in_chunks, texts
from bayes_llcm.datasets.joining import is_npz, outline_with_exports, with_class_folders
from bayes_llcm.datasets.memory import from_memory
from bayes_llcm.datasets.npz import check_fits_float32, npz_chunks, npz_features, outline_npz
from bayes_llcm.datasets.points import Area, Sampling, with_points
from bayes_llcm.datasets.problems import without_problems
from bayes_llcm.datasets.splits import groups_in_two_splits, sampled
from bayes_llcm.datasets.tables.items import by_photo, check_table, from_tables
from bayes_llcm.datasets.tables.placing import ABSENT
from bayes_llcm.datasets.tables.reading import read_tables
from bayes_llcm.datasets.votes import DROPPED, vote, with_label_problems
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.images import EXTENSIONS, ImageFile, Picture
from bayes_llcm.inputs.patches import as_patch_sizes

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
PICTURES_A_CHUNK, ROWS_A_CHUNK = 128, 1024


class ReadOptions(TypedDict, total=False):
    """The keywords of `load_dataset`."""

    images: str | os.PathLike[str] | None
    columns: Mapping[str, str] | None
    group_pattern: str | None
    merge: Merge
    level: int | None
    patch_size: int | Sequence[int] | None
    drop_labels: str | Sequence[str]
    fractions: bool
    encoding: str | None


def load_dataset(
    path: Paths,
    *,
    images: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    group_pattern: str | None = None,
    merge: Merge = None,
    level: int | None = None,
    patch_size: int | Sequence[int] | None = None,
    drop_labels: str | Sequence[str] = (),
    fractions: bool = False,
    encoding: str | None = None,
) -> Items:
    """Reads labelled data, without decoding any image. docs/guides/data.md has the formats.

    Args:
        path: Class folders, features in an .npz, or one or more label tables. Tables can come with one root of
            class folders, and an .npz can be followed by the labels.csv of its review.
        images: The folder of a table's images; by default, the table's own.
        columns: A table's columns for "image", "label", "split", "group", "x", "y", "width" and "height", where the
            header does not say. "none" turns one off.
        group_pattern: A regular expression that finds the dive or site in an image's name.
        merge: A mapping from label to class, a CSV file with the header label,class, or CoralNet's labelset.csv.
        level: The depth at which hierarchical labels are cut.
        patch_size: The side of a point's patch in pixels, or several sides.
        drop_labels: Labels or classes that count as no label, each with its descendants.
        fractions: A table's points and boxes are in fractions of the image, not pixels.
        encoding: Of the tables and the merge file, such as "cp1251". By default, Unicode or else Windows-1252.

    Returns:
        An item for each labelled image, point or row. The rest are listed in its `left_out`.

    Examples:
        >>> import numpy as np
        >>> import bayes_llcm as bl
        >>> np.savez("survey.npz", features=np.eye(3), labels=["kelp", "sand", "blurred"])
        >>> data = bl.load_dataset("survey.npz", drop_labels=["blurred"])
        >>> data.labels.tolist(), data.left_out
        (['kelp', 'sand'], {'Its label was dropped': ['2']})
    """
    options = ReadOptions(
        images=images,
        columns=columns,
        group_pattern=group_pattern,
        merge=merge,
        level=level,
        patch_size=patch_size,
        drop_labels=drop_labels,
        fractions=fractions,
        encoding=encoding,
    )
    items = Reader(path, options, labelled=True).labelled()
    if leak := groups_in_two_splits(items.splits, grouping_of(items)):
        warn(leak)  # Only a warning: whatever uses the splits refuses them.
    return items


class Reader:
    """`data` is a path, several, `Items`, or `x`, (x, y) or (x, y, groups) in memory.

    `rows` has an entry for each row of the input, before any vote. An .npz is only outlined there, since its
    features may not fit in memory. Without `labelled`, a folder is photos at any depth. Without `carry`, a table's
    other columns, such as its dates, are not read.
    """

    def __init__(
        self, data: Any, options: ReadOptions, *, labelled: bool, sampling: Sampling | None = None, carry: bool = True
    ) -> None:
        self._carry = carry
        self._options, self._labelled, self._sampling = options, labelled, sampling or Sampling()
        self._was_items = isinstance(data, Items)
        self._needs_points = False
        if unknown := options.keys() - ReadOptions.__annotations__.keys():
            raise InputError(f"There is no keyword {min(unknown)!r}. Check its spelling.")
        self.rows = self._opened(data)
        if self._ignores_groups and self.rows.provenance.kind != "tables":
            self.rows = replace(self.rows, groups=None)
        if not len(self.rows):
            raise InputError(
                f"{self.rows.source} has no items here. If it is a part, check that the data has that split."
            )
        self._check_options()

    def use_patches(self, sizes: tuple[int, ...], area: Area | None) -> None:
        """For a model of points. Photos that come without points get a sample of them, in `area`."""
        self._sampling = replace(self._sampling, area=area)
        self.rows = replace(self.rows, patch_sizes=sizes)
        self._needs_points = bool(sizes) and self.are_whole_photos

    @property
    def are_whole_photos(self) -> bool:
        rows = self.rows
        if not rows.has_pictures or rows.provenance.kind == "tables" or (rows.shapes != "image").any():
            return False
        return all(type(photo) is ImageFile and photo.crop is None for photo in rows.photos)

    @property
    def has_points(self) -> bool:
        return self._needs_points or (self.rows.has_pictures and bool((self.rows.shapes == "point").any()))

    @property
    def size(self) -> int:
        """How many items `chunks` gives, if every photo can be read."""
        count = len(self.rows) if (chosen := self._sample(self.rows)) is None else int(chosen.sum())
        return count * (self._sampling.points_a_photo if self._needs_points else 1)

    def photo_numbers(self) -> np.ndarray:
        """The positions in `rows.photos` of the photos that `chunks` will give."""
        return np.unique(self.rows.photo_of[slice(None) if (chosen := self._sample(self.rows)) is None else chosen])

    @property
    def has_groups(self) -> bool:
        return self.rows.groups is not None or self._options.get("group_pattern") is not None

    def chunks(self, size: int | None = None) -> Iterator[Items]:
        """Every row of the sample, photo by photo, in chunks of about `size`."""
        chosen = self._sample(self.rows)
        if self._is_outline:
            chunks = npz_chunks(self.rows, size or ROWS_A_CHUNK, chosen)
        else:
            rows = self.rows if chosen is None else self.rows[chosen]
            if rows.provenance.kind == "tables":
                rows = rows[np.argsort(rows.photo_of, kind="stable")]
            size = size or (PICTURES_A_CHUNK if rows.has_pictures else ROWS_A_CHUNK)
            chunks = in_chunks(rows, max(1, size // (self._sampling.points_a_photo if self._needs_points else 1)))
        for chunk in map(self._grouped, chunks):
            yield with_points(chunk, self._sampling) if self._needs_points else chunk

    def whole(self) -> Items:
        """Every row of the sample at once, with its labels merged into classes."""
        (rows,) = self.chunks(len(self.rows) * self._sampling.points_a_photo)
        return self._tidied(self._classified(rows)[0])

    def voted(self) -> Items:
        """An entry for each item, with a problem if it has no label to learn from."""
        rows, dropped = self._classified(self.rows)  # Merged first: labels that become one class no longer tie.
        rows = self._tidied(self._grouped(rows))
        if self._was_items:
            return replace(rows, problems=np.where(dropped, DROPPED, rows.problems)) if dropped.any() else rows
        if (unknown := rows.splits == UNKNOWN_SPLIT).any():
            rows = replace(rows, labels=np.where(unknown, "", rows.labels))
        item_of = np.arange(len(rows)) if rows.item_of is None else rows.item_of
        items = with_label_problems(vote(rows, item_of), item_of[dropped])
        if rows.provenance.kind == "tables":
            check_table(rows, items)
        return items

    def labelled(self) -> Items:
        """The sample's items that can be learnt from."""
        items = self.voted()
        if self._is_outline:
            parts = [npz_features(path) for path in items.provenance.paths if is_npz(path)]
            items = replace(items, photos=parts[0] if len(parts) == 1 else np.concatenate(parts))
        elif isinstance(items.photos, np.ndarray) and items.photos.ndim == 2:
            check_fits_float32(items.photos, items.source, items.provenance.feature_names)
        items = without_problems(items)
        if items.provenance.kind == "tables" and not self._was_items:
            items = self._for_training(items)
        elif not len(items):
            raise InputError(f"{items.source} has no usable item ({_causes(items)}). Label some.")
        elif items.provenance.kind != "memory" and items.groups is not None and not self._was_items:
            items = replace(items, groups=np.where(items.groups == "", items.images, items.groups))  # Each alone.
        return items if (chosen := self._sample(items)) is None else items[chosen]

    @property
    def _is_outline(self) -> bool:
        """Whether `rows` stands for an .npz whose features are still on disk."""
        return self.rows.provenance.kind == "features" and not self._was_items

    @property
    def _ignores_groups(self) -> bool:
        """`--group-column none` is the one column flag that suits any data."""
        return self._options.get("columns") == {"group": "none"}

    def _opened(self, data: Any) -> Items:
        paths = as_paths(data, mixed=self._labelled) if _are_paths(data) else []
        tables = [path for path in paths if not _is_photos(path) and not is_npz(path)]
        if tables and not any(map(is_npz, paths)):
            return self._from_tables(tables, next((path for path in paths if path not in tables), None))
        for name in ("images", "columns", "patch_size", "fractions"):
            if self._options.get(name) and not (name == "columns" and self._ignores_groups):
                raise InputError(
                    f"{name} is for a table, and {paths[0] if paths else 'the data'} is not one. Leave it out."
                )
        if isinstance(data, Items):
            return data if data.labels.dtype == object else replace(data, labels=data.labels.astype(object))
        if not paths:
            several = isinstance(data, tuple) or (isinstance(data, list) and self._labelled)
            if several and len(data) in (2, 3) and not isinstance(data[0], str | os.PathLike | Picture):
                return from_memory(*data, labelled=True)
            return from_memory(list(data) if isinstance(data, tuple) else data, labelled=self._labelled)
        if tables:
            return outline_with_exports(paths, self._options.get("encoding"))
        if not _is_photos(paths[0]):
            return outline_npz(paths[0], self._labelled)
        return from_class_folders(paths[0]) if self._labelled else from_photos(paths[0])

    def _from_tables(self, paths: list[Path], folders: Path | None) -> Items:
        options = self._options
        table, given = read_tables(paths, options, self._labelled, self._carry), options.get("images")
        for role, sentence in table.unused.items():
            # Labels, splits and groups matter only to a fit.
            if (self._labelled or role in ("x", "targeted")) and not (role == "group" and options.get("group_pattern")):
                warn(sentence)
        images = Path(given or paths[0].parent)
        if folders is None:
            return from_tables(table, images)
        if not given and not list_files(images)[0]:  # The class folders themselves may have been reviewed.
            images = folders
        return with_class_folders(from_tables(table, images.resolve()), from_class_folders(folders.resolve()))

    def _check_options(self) -> None:
        options, sample = self._options, self._sampling.sample
        has_text = any(
            not _is_photos(path) and path.suffix.lower() not in (".npz", ".xlsx", ".parquet")
            for path in self.rows.provenance.paths
        )
        if options.get("encoding") and not has_text and not isinstance(options.get("merge"), str | os.PathLike):
            raise InputError(f"--encoding changes nothing, since {self.rows.source} is not a text file. Leave it out.")
        if options.get("group_pattern") and (options.get("columns") or {}).get("group", "none").lower() != "none":
            raise InputError("--group-column is not used, since --group-pattern gives the groups. Leave one out.")
        if sample is not None and sample >= (photos := len(np.unique(self.rows.photo_of))):
            warn(f"--sample {sample} changes nothing, since {self.rows.source} has only {photos:,} to choose from.")

    def _for_training(self, items: Items) -> Items:
        if not len(items):
            advice = "Give some rows a person's label, or name another column with --label-column."
            if ABSENT in items.left_out:
                root = items.provenance.root
                advice = f"Images were sought in {root}: name another folder with --images, or images= in Python."
            raise InputError(f"{items.source} has no usable row ({_causes(items)}). {advice}")
        given = self._options.get("patch_size")
        sizes = as_patch_sizes(given) if (items.shapes == "point").any() else ()
        if given is not None and not sizes:
            raise InputError(f"--patch-size changes nothing, since {items.source} has no points. Leave it out.")
        return replace(by_photo(items), patch_sizes=sizes)

    def _sample(self, items: Items) -> np.ndarray | None:
        photos, seed = self._sampling.sample, self._sampling.seed
        return None if photos is None else sampled(items.photo_of, photos, seed)

    def _classified(self, rows: Items) -> tuple[Items, np.ndarray]:
        """With a mask of the rows whose label was dropped."""
        merge, level, unwanted = (
            self._options.get("merge"),
            self._options.get("level"),
            self._options.get("drop_labels"),
        )
        if rows.provenance.maybe_machine and not self._was_items:
            warn(rows.provenance.maybe_machine)
        if (self._was_items or rows.provenance.kind == "memory") and merge is None and level is None and not unwanted:
            return rows, np.zeros(len(rows), dtype=bool)
        merge = as_merge(merge, self._options.get("encoding"), strict=self._labelled)  # New data may lack any label.
        return classified(rows, merge, level, [unwanted] if isinstance(unwanted, str) else unwanted or ())

    def _tidied(self, rows: Items) -> Items:
        """One spelling for each group that a pattern found. That takes all the rows at once."""
        if rows.groups is None or self._options.get("group_pattern") is None:
            return rows
        return replace(rows, groups=tidy_groups(rows.groups, rows.source))

    def _grouped(self, rows: Items) -> Items:
        """By the pattern's first bracketed part, or else its whole match, in each image's name."""
        if (text := self._options.get("group_pattern")) is None:
            return rows
        try:
            pattern = re.compile(text)
        except re.error as error:
            raise InputError(f"The group pattern {text!r} is no regular expression ({error}).") from error
        (codes, distinct), groups = pd.factorize(rows.images), []
        for name in map(str, distinct):
            if not (found := pattern.search(name)) or not (group := found[min(pattern.groups, 1)]):
                raise InputError(f"The group pattern {text!r} finds nothing in {name!r}. Change it.")
            groups.append(group)
        return replace(rows, groups=texts(groups)[codes])


def _causes(items: Items) -> str:
    return "; ".join(f"{why.lower()}: {len(names):,}, such as {names[0]}" for why, names in items.left_out.items())


def as_paths(given: Paths, mixed: bool = False) -> list[Path]:
    """With `mixed`, tables may come with one folder, or with .npz files."""
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else list(dict.fromkeys(map(Path, given)))
    if not paths:
        raise InputError("No data was given. Pass a folder, a table or an .npz file.")
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Pass a folder of images, a table or an .npz file.")
    others = [path for path in paths if _is_photos(path) or is_npz(path)]
    may_join = all(map(is_npz, others)) or (len(others) == 1 and others[0].is_dir())
    if others and len(paths) > 1 and not (mixed and may_join and len(others) < len(paths)):
        advice = " To fit, tables can also come with one root of class folders, or with their .npz files." * mixed
        raise InputError(
            f"Only tables can be given several at once, and {others[-1]} is not one. Pass it alone.{advice}"
        )
    return paths


def _is_photos(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in EXTENSIONS


def _are_paths(data: Any) -> bool:
    """A list of images' paths is not: it is `x`, with a row for each."""
    several = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(each, str | os.PathLike) for each in several):
        return False
    is_list = isinstance(data, list) or len(several) > 1
    return not (is_list and several and all(Path(each).suffix.lower() in EXTENSIONS for each in several))
