"""Where BenthicNet keeps a row's image: in a folder for its dataset and site, or in its dataset's tar."""

import os
import re
import tarfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from bayes_llcm.datasets.finding import image_names
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.images import ImageFile, TarImage


def as_downloaded(name: str) -> str:
    """The file name that the authors' downloader makes of a cell."""
    return re.sub(r'[^\x00-\x7f]|[:*?"<>|]', "", name).strip(" .").replace("/", "-")


def benthicnet_parts(row: Mapping[Any, Any]) -> tuple[str, str, str]:
    """A row's dataset, site and image. Its "image" joins all three, each of which may hold a slash."""
    return row["dataset"], row["site"], row["image"].removeprefix(f"{row['dataset']}/{row['site']}/")


class BenthicNetFinder:
    """Matches names against listings, so that no cell of the table is ever opened as a path."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._entries = cache(self._list)
        self._images_in_folder = cache(self._index_folder)
        self._images_in_tar = cache(self._index_tar)

    def find(self, dataset: str, site: str, image: str) -> ImageFile | None:
        datasets, sites, stems = ([name, as_downloaded(name)] for name in (dataset, site, image))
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
        return {key: ImageFile(folder / name) for name in sorted(self._entries(folder)) for key in image_names(name)}

    @staticmethod
    def _index_tar(path: Path) -> dict[str, ImageFile]:
        try:
            with tarfile.open(path, "r:") as tar:
                return {
                    key: TarImage(Path(f"{path}/{member.name}"), tar=path, start=member.offset_data, size=member.size)
                    for member in tar
                    if member.isfile()
                    for key in image_names("/".join(PurePosixPath(member.name).parts[-2:]))
                }
        except (OSError, tarfile.TarError) as error:
            raise InputError(
                f"Cannot read {path} as a plain tar ({first_line(error)}). Unpack it, or get it again."
            ) from error


def _first(images: dict[str, ImageFile], keys: list[str]) -> ImageFile | None:
    return next((images[key] for key in keys if key in images), None)
