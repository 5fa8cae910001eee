"""Where BenthicNet keeps a row's image: in a folder for its dataset and site, or in its dataset's tar."""

import re
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from bayes_llcm.datasets.finding import image_names
from bayes_llcm.datasets.folders import list_files
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.images import ImageFile, TarImage


def as_downloaded(name: str) -> str:
    """The file name that the authors' downloader makes of a cell."""
    return re.sub(r'[^\x00-\x7f]|[:*?"<>|]', "", name).strip(" .").replace("/", "-")


def benthicnet_parts(row: Mapping[Any, Any]) -> tuple[str, str, str]:
    """A row's dataset, site and image. Its "image" joins all three, each of which may hold a slash."""
    return row["dataset"], row["site"], row["image"].removeprefix(f"{row['dataset']}/{row['site']}/")


def find_in_dataset(files: Mapping[str, ImageFile], row: Mapping[Any, Any]) -> ImageFile | None:
    sites, images = ((name, as_downloaded(name)) for name in benthicnet_parts(row)[1:])
    return next((files[key] for site in sites for image in images if (key := f"{site}/{image}") in files), None)


def dataset_files(root: Path, dataset: str) -> dict[str, ImageFile]:
    """By "SITE/IMAGE". The folder is listed, so that no cell of the table is ever opened as a path."""
    files, names = dict[str, ImageFile](), (dataset, as_downloaded(dataset))
    for path in sorted(root.glob("*"), reverse=True):  # A folder comes after its tar, and so wins.
        if path.name in names and path.is_dir():
            files |= {name: ImageFile(path / name) for name in list_files(path)[0]}
        elif path.suffix == ".tar" and path.stem in names:
            files |= _tar_members(path)
    return {key: file for name, file in files.items() for key in image_names(name)}


def _tar_members(path: Path) -> dict[str, ImageFile]:
    try:
        with tarfile.open(path, "r:") as tar:
            members = {"/".join(PurePosixPath(each.name).parts[-2:]): each for each in tar if each.isfile()}
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"{path} is not a plain tar ({first_line(error)}). Unpack it, or get it again.") from error
    return {
        name: TarImage(Path(f"{path}/{each.name}"), tar=path, start=each.offset_data, size=each.size)
        for name, each in members.items()
    }
