"""What `predict` reads, cut into small units that processes can share and that are made only when needed."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bayes_llcm.data.dataset import sampled
from bayes_llcm.data.folders import list_files
from bayes_llcm.data.images import EXTENSIONS, ImageFile, UnreadableImage
from bayes_llcm.data.loading import kind_of
from bayes_llcm.data.npz import open_npz
from bayes_llcm.data.patches import patch_at
from bayes_llcm.data.placing import ABSENT, OUTSIDE, item_names, place
from bayes_llcm.data.survey import Reading
from bayes_llcm.data.tables.reading import read_tables
from bayes_llcm.errors import InputError, warn
from bayes_llcm.predictive import PosteriorPredictive

DEFAULT_POINTS = 50
_ITEMS_A_UNIT = 128
_FEATURE_ROWS_A_UNIT = 1024


@dataclass(frozen=True)
class Unit:
    """`columns` has an entry a row. The rest have one for each row whose "problem" is empty."""

    columns: dict[str, list[Any]]
    items: Any
    photos: Sequence[ImageFile] = ()
    places: Any = ()


@dataclass(frozen=True)
class Inputs:
    size: int
    units: Iterator[Callable[[], Unit]]
    ids: list[str] = field(default_factory=list)  # The input's own id columns.
    image_names: Sequence[str] = ()
    has_points: bool = False
    not_for_coralnet: str = ""
    has_images: bool = True


@dataclass(frozen=True)
class Sampling:
    points: int | None
    grid: int | None
    sample: int | None
    seed: int


def inputs_for(predictive: PosteriorPredictive, paths: Sequence[Path], reading: Reading, sampling: Sampling) -> Inputs:
    kind, sizes = kind_of(paths, reading), tuple(predictive._about.get("patch_sizes", ()))
    are_photos = kind == "folder" or (len(paths) == 1 and paths[0].suffix.lower() in EXTENSIONS)
    if sampling.points and sampling.grid:
        raise InputError("--points and --grid are two ways to place points. Give one.")
    if (sampling.points or sampling.grid) and not (are_photos and sizes):
        raise InputError("--points and --grid are for a folder of photos and a model fitted to points. Leave them out.")
    takes_features = isinstance(predictive.method._fitted.members.backbone.module, torch.nn.Identity)
    if are_photos and predictive._about.get("regions_only"):
        warn("The model was fitted to outlined regions, and these are whole photos. Pass crops, or a table of regions.")
    if takes_features != (kind == "features"):
        needs = "features, so pass an .npz file" if takes_features else "images, so pass a folder or a table"
        raise InputError(f"The model was fitted to {needs}, not {paths[0]}.")
    if kind == "features":
        return from_features(paths[0], sampling)
    return from_photos(paths[0], sizes, sampling) if are_photos else from_tables(paths, reading, sizes, sampling)


def from_features(path: Path, sampling: Sampling) -> Inputs:
    with open_npz(path, ("features", "names")) as streams:
        size = streams["features"].shape[0]
    chosen = None if sampling.sample is None else sampled(np.arange(size), sampling.sample, sampling.seed)

    def unit(features: np.ndarray, names: np.ndarray, kept: Any) -> Unit:
        values = torch.from_numpy(features[kept].astype(np.float32))
        finite = values.isfinite().all(1)
        problems = np.where(finite, "", "Its features hold NaN or infinity").tolist()
        return Unit({"item": names.reshape(-1)[kept].tolist(), "problem": problems}, values[finite])

    def units() -> Iterator[Callable[[], Unit]]:
        with open_npz(path, ("features", "names")) as streams:
            for start in range(0, size, _FEATURE_ROWS_A_UNIT):
                features = streams["features"].read(_FEATURE_ROWS_A_UNIT)
                rows = np.arange(start, start + len(features))
                names = streams["names"].read(len(rows)) if "names" in streams else rows
                yield partial(unit, features, names, slice(None) if chosen is None else chosen[rows])

    return Inputs(size if chosen is None else int(chosen.sum()), units(), has_images=False)


def from_photos(path: Path, sizes: tuple[int, ...], sampling: Sampling) -> Inputs:
    """A folder at any depth, or one photo. A model of points gets a sample of points in each."""
    root = path if path.is_dir() else path.parent
    names, others = list_files(root) if path.is_dir() else ([path.name], [])
    if not names:
        raise InputError(f"{path} holds no images. We read {', '.join(sorted(EXTENSIONS))}.")
    if others:
        warn(
            f"{len(others):,} files in {path} are not images by their extension, such as {others[0]}. They get no row."
        )
    if sampling.sample is not None:
        names = np.array(names, dtype=object)[sampled(np.arange(len(names)), sampling.sample, sampling.seed)].tolist()
    each = 1 if not sizes else sampling.grid**2 if sampling.grid else sampling.points or DEFAULT_POINTS

    def unit(names: list[str]) -> Unit:
        columns: dict[str, list[Any]] = defaultdict(list)
        items, photos, usable = [], [], []
        for name in names:
            photo, problem, places = ImageFile(root / name), "", np.array([[np.nan, np.nan, 0, 0]])
            try:
                places = _points(name, *photo.stored_size(), each, sampling) if sizes else places
                items += [patch_at(photo, place, sizes) for place in places.tolist()]
                photos += [photo] * len(places)
                usable += places.tolist()
            except UnreadableImage as fault:
                problem = f"Unreadable ({fault.cause})"
            same = {
                "image": name,
                "file": name,
                "problem": problem,
                "shape": "point" if sizes and not problem else "image",
            }
            for key, values in (
                {key: [value] * len(places) for key, value in same.items()} | _placed([name] * len(places), places)
            ).items():
                columns[key] += values
        return Unit(dict(columns), items, photos, usable)

    step = max(1, _ITEMS_A_UNIT // each)
    units = (partial(unit, names[start : start + step]) for start in range(0, len(names), step))
    return Inputs(each * len(names), units, image_names=names, has_points=bool(sizes))


def _points(name: str, width: int, height: int, count: int, sampling: Sampling) -> np.ndarray:
    """A photo's points depend on the seed and its name alone."""
    if sampling.grid:
        centres = (np.arange(sampling.grid) + 0.5) / sampling.grid
        y, x = (each.ravel() for each in np.meshgrid(centres * height // 1, centres * width // 1, indexing="ij"))
    else:
        picker = np.random.default_rng([sampling.seed, zlib.crc32(name.encode(errors="backslashreplace"))])
        y, x = np.divmod(np.sort(picker.choice(width * height, min(count, width * height), replace=False)), width)
    return np.c_[x, y, np.zeros((len(x), 2))]


def _placed(images: Any, places: np.ndarray) -> dict[str, list[Any]]:
    column, row = (["" if value != value else int(value) for value in values] for values in places[:, :2].T.tolist())
    width, height = ([round(value, 1) if value > 0 else "" for value in values] for values in places[:, 2:].T.tolist())
    return {"item": item_names(images, places), "row": row, "column": column, "width": width, "height": height}


def from_tables(paths: Sequence[Path], reading: Reading, sizes: tuple[int, ...], sampling: Sampling) -> Inputs:
    """A row for each row of the tables, so that every id can be joined back. A photo's rows come together."""
    table, images = read_tables(paths, reading.columns, labelled=False), reading.images_of(paths)
    rows = table.rows
    if (has_points := bool((rows["shape"] == "point").any())) and not sizes:
        raise InputError(f"{table.sheets[0]} has points, and the model was fitted to whole images. Fit one to points.")
    if sizes and (rows["shape"] == "image").all():
        raise InputError(
            f"The model was fitted to points, and {table.sheets[0]} has none. Name their columns with --x-column and "
            "--y-column, or pass the folder of photos to have points sampled."
        )
    placed = place(rows, images)
    if (placed.problems == ABSENT).all():
        raise InputError(
            f"{images} has none of the table's images, such as {rows['image'].iloc[0]}. "
            "Name their folder with --images."
        )
    order = np.argsort(placed.photo_of, kind="stable")
    if sampling.sample is not None:
        order = order[sampled(placed.photo_of[order], sampling.sample, sampling.seed)]
    ids = [name for name in rows.columns if name.startswith("id ")]
    arrays = {name: rows[name].to_numpy() for name in ("image", "group", "shape", "url", *ids)}
    arrays |= {"given_label": np.where(rows["machine"], "", rows["label"]), "problem": placed.problems}
    files = [Path(photo.path).as_posix().removeprefix(f"{images.as_posix()}/") for photo in placed.photos]

    def unit(chosen: np.ndarray) -> Unit:
        columns = {
            name.removeprefix("id ").replace(" ", "_"): values[chosen].tolist() for name, values in arrays.items()
        }
        columns |= _placed(columns["image"], placed.places[chosen]) | {
            "file": [files[each] for each in placed.photo_of[chosen]]
        }
        usable = chosen[placed.problems[chosen] == ""]
        photos, places = [placed.photos[each] for each in placed.photo_of[usable]], placed.places[usable].tolist()
        return Unit(columns, [patch_at(*each, sizes) for each in zip(photos, places, strict=True)], photos, places)

    photo_starts = np.flatnonzero(np.diff(placed.photo_of[order], prepend=-1))
    cuts = photo_starts[np.unique(photo_starts // _ITEMS_A_UNIT, return_index=True)[1]][1:]
    units = (partial(unit, chosen) for chosen in np.split(order, cuts))
    unfit = {
        "some are regions, not points": (rows["shape"] == "region").any(),
        "some lie outside their images": (placed.problems == OUTSIDE).any(),
        "the table has label ids, not codes": any("label from 'label id'" in layout for layout in table.understood),
    }
    names = [name.removeprefix("id ").replace(" ", "_") for name in ids]
    return Inputs(len(order), units, names, files, has_points, next((why for why, found in unfit.items() if found), ""))
