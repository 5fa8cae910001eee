"""BenthicNet's German Bank 2010 and Substrate tables, with images unpacked or inside tars."""

import os
import re
import tarfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from bayes_llcm.data.dataset import LabelledImages, texts
from bayes_llcm.data.folders import SPLIT_NAMES
from bayes_llcm.data.images import EXTENSIONS, ImageFile
from bayes_llcm.data.tables import read_table
from bayes_llcm.errors import InputError, first_line

_COLUMNS = ("dataset", "site", "image", "partition")
_LABEL_COLUMNS = ("substrate", "catami_substrate")


@dataclass(frozen=True, kw_only=True)
class _TarImage(ImageFile):
    """Read in place. `path` names it in messages."""

    tar: Path
    start: int
    size: int

    def _content(self) -> bytes:
        with self.tar.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)


def read_benthicnet(table: Path, images: Path) -> LabelledImages:
    """A group is a site."""
    if not images.is_dir():
        raise InputError(f"{images} is not a folder. Pass the folder of the images as images= or --images.")
    finder = _Finder(images)
    seen: dict[str, tuple[list[str], str]] = {}
    kept: list[tuple[ImageFile, str, str, str, str]] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for line, row in read_table(table, _COLUMNS, "BenthicNet's German Bank 2010 or Substrate table"):
        name, where = "/".join(row[column] for column in _COLUMNS[:3]), f"Line {line} of {table}"
        labels, split = _labels(row, where), SPLIT_NAMES.get(row["partition"].lower())
        if split is None:
            raise InputError(f"{where} has the partition {row['partition']!r}. Use train, validation or test.")
        if name in seen:
            if seen[name] != (labels, split):
                raise InputError(f"{where} gives {name} a second label or partition. Keep one row for it.")
            left_out["A repeated row"].append(name)
        elif len(labels) != 1:
            left_out["With several labels" if labels else "Without a label"].append(name)
        elif (image := finder.find(row["dataset"], row["site"], row["image"])) is None:
            left_out["Its image is absent"].append(name)
        else:
            kept.append((image, name, labels[0], split, f"{row['dataset']}/{row['site']}"))
        seen[name] = labels, split
    if not kept:
        cause = "; ".join(f"{reason.lower()}: {len(names)}, such as {names[0]}" for reason, names in left_out.items())
        raise InputError(
            f"{table} has no usable row ({cause or 'it is empty'}). Images belong in {images}, as "
            "<dataset>/<site>/<image>.jpg or in <dataset>.tar; name another folder with images= or --images."
        )
    items, *columns = zip(*kept, strict=True)
    names, classes, splits, groups = map(texts, columns)
    return LabelledImages(str(table), list(items), names, classes, splits, groups, dict(left_out))


def _labels(row: dict[str, str], where: str) -> list[str]:
    """From a list in text, such as "[0]"."""
    columns = [column for column in _LABEL_COLUMNS if column in row]
    if len(columns) != 1:
        raise InputError(f"{where}: the table needs exactly one of the columns {' and '.join(_LABEL_COLUMNS)}.")
    cell = row[columns[0]]
    if cell.lower() in ("nan", "na", "n/a", "null", "none"):
        return []
    entries = re.split(r"[,;]", cell[1:-1]) if cell.startswith("[") and cell.endswith("]") else [cell]
    if "[" in entries[0] or "]" in entries[-1]:
        raise InputError(f"{where} has the label {cell!r}. Write it as a list, such as [0].")
    return list(dict.fromkeys(filter(None, (entry.strip(" '\"") for entry in entries))))


def _as_downloaded(name: str) -> str:
    """The file name that the authors' downloader makes of a cell."""
    return re.sub(r'[^\x00-\x7f]|[:*?"<>|]', "", name).strip(" .").replace("/", "-")


class _Finder:
    """Matches names against listings, so that no cell of the table is ever opened as a path."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._entries = cache(self._list)
        self._images_in_folder = cache(self._index_folder)
        self._images_in_tar = cache(self._index_tar)

    def find(self, dataset: str, site: str, image: str) -> ImageFile | None:
        datasets, sites, stems = ([name, _as_downloaded(name)] for name in (dataset, site, image))
        top = self._entries(self._root)
        for folder in (self._root / name for name in datasets if name in top):
            for name in (name for name in sites if name in self._entries(folder)):
                if found := _first(self._images_in_folder(folder / name), stems):
                    return found
        for tar in (self._root / f"{name}.tar" for name in datasets if f"{name}.tar" in top):
            if found := _first(self._images_in_tar(tar), [f"{name}/{stem}" for name in sites for stem in stems]):
                return found
        return None

    @staticmethod
    def _list(folder: Path) -> frozenset[str]:
        try:
            return frozenset(os.listdir(folder)) if folder.is_dir() else frozenset()  # noqa: PTH208
        except OSError as error:
            raise InputError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error

    def _index_folder(self, folder: Path) -> dict[str, ImageFile]:
        return {key: ImageFile(folder / name) for name in sorted(self._entries(folder)) for key in _keys(name)}

    @staticmethod
    def _index_tar(path: Path) -> dict[str, ImageFile]:
        try:
            with tarfile.open(path, "r:") as tar:
                return {
                    key: _TarImage(f"{path}/{member.name}", tar=path, start=member.offset_data, size=member.size)
                    for member in tar
                    if member.isfile()
                    for key in _keys("/".join(PurePosixPath(member.name).parts[-2:]))
                }
        except (OSError, tarfile.TarError) as error:
            raise InputError(
                f"Cannot read {path} as a plain tar ({first_line(error)}). Unpack it, or get it again."
            ) from error


def _keys(name: str) -> list[str]:
    """An image is known with and without its extension."""
    stem, dot, extension = name.rpartition(".")
    return [name, stem] if dot + extension.lower() in EXTENSIONS else []


def _first(images: dict[str, ImageFile], keys: list[str]) -> ImageFile | None:
    return next((images[key] for key in keys if key in images), None)
