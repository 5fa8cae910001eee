"""Pictures of the same scene, and rows of features that lie in clumps.

Closeness alone cannot tell the frames of a video from a sub-type of a class. So pictures count as one scene only if
their pixels line up, and clumps of features are only ever reported.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayes_llcm._common.progress import progress_bar
from bayes_llcm.inputs.images import ImageFile, UnreadableImage, to_rgb

_NEIGHBOURS = 10
_MOST_COMPARED = 10_000  # More rows are cut in halves, which are searched apart.
_WIDTH = 256  # Wider features are projected at random, which keeps distances to about 5%.
_SIDE, _WINDOW = 48, 32  # Of a thumbnail, and of the central part that is sought in another.
_ZOOMS = 1.06 ** np.arange(-4, 5)
_SAME_SCENE, _SAME_SMOOTH_SCENE = 0.6, 0.8  # The least correlation of two thumbnails' detail.
_LEAST_DETAIL = 0.3 * _WINDOW**2  # Below this energy the correlation shrinks, since plain pictures agree too easily.
_MISSES = 3  # A picture is compared with its neighbours until so many are of another scene.
_CLOSE, _GAP, _CLUMPED = 0.5, 1.5, 0.2


@dataclass(frozen=True)
class _Thumbnail:
    digest: bytes
    colours: np.ndarray  # What the search goes by.
    grey: Image.Image
    is_scene: bool  # If not, only an exact copy counts as the same.
    is_smooth: bool  # An enlarged or blurred picture has few details, which agree with others' more easily by chance.


def scenes_of(pictures: Sequence[ImageFile | Image.Image], progress: bool = False) -> np.ndarray:
    """A number for each picture, which those of the same scene share. One that cannot be read stands alone."""
    scenes, first_with, thumbnails = DisjointSet(range(len(pictures))), dict[bytes, int](), {}
    with ThreadPoolExecutor(4) as pool, progress_bar("Scenes", len(pictures), "photos", progress) as bar:
        for row, thumbnail in enumerate(pool.map(_thumbnail, pictures)):
            bar.update(1)
            if thumbnail is not None:
                is_copy = scenes.merge(first_with.setdefault(thumbnail.digest, row), row)
                if thumbnail.is_scene and not is_copy:
                    thumbnails[row] = thumbnail
    if len(rows := np.array(list(thumbnails))) > 1:
        nearest = rows[_neighbours(np.stack([each.colours for each in thumbnails.values()]))[1]]
        # A video's frames are usually listed in order, so the picture before is tried too.
        for row, candidates in zip(rows.tolist(), np.c_[np.roll(rows, 1), nearest].tolist(), strict=True):
            views, misses = _views(thumbnails[row].grey), 0
            needed = _SAME_SMOOTH_SCENE if thumbnails[row].is_smooth else _SAME_SCENE
            for other in dict.fromkeys(candidates):
                if misses < _MISSES and not scenes.connected(row, other):
                    if _agreement(views, thumbnails[other].grey) >= needed:
                        scenes.merge(row, other)
                    else:
                        misses += 1
    return pd.factorize(np.array([scenes[row] for row in range(len(pictures))]))[0]


def clumps_of(features: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """A number for each row, which its clump shares. None unless a fifth of the rows are in clumps.

    Neighbours are linked if they are under half the usual distance within a class apart. A chain of links is a clump
    if it holds at most half of its class, and all else is 1.5 times as far as any of its rows' nearest neighbours.
    """
    picker, count = np.random.default_rng(0), len(features)
    points = np.asarray(features, dtype=np.float32).reshape(count, -1)
    points = points - points.mean(0)
    if points.shape[1] > _WIDTH:
        points = points @ picker.standard_normal((points.shape[1], _WIDTH), dtype=np.float32)
    by_class = np.lexsort((picker.random(count), classes))
    usual = np.median(np.linalg.norm(np.diff(points[by_class], axis=0), axis=1))
    distances, nearest = _neighbours(points)
    close = distances < _CLOSE * usual
    clumps = linked(count, close.nonzero()[0], nearest[close])
    sizes = np.bincount(clumps)[clumps]
    outside = np.where(clumps[nearest] != clumps[:, None], distances, np.inf).min(1)
    gaps = pd.DataFrame({"inside": distances[:, 0], "outside": outside}).groupby(clumps)
    stands_apart = (gaps["outside"].transform("min") > _GAP * gaps["inside"].transform("max")).to_numpy()
    in_clump = stands_apart & (sizes > 1) & (2 * sizes <= np.bincount(classes)[classes])
    return pd.factorize(np.where(in_clump, clumps, count + np.arange(count)))[0] if in_clump.mean() > _CLUMPED else None


def linked(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, shared by those that a chain of links from `first` to `second` joins."""
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)))[1]


def _neighbours(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over (points, neighbours): the distances to the nearest others, and their rows."""
    from sklearn.neighbors import NearestNeighbors

    if len(points) <= _MOST_COMPARED:
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(points) - 1), algorithm="brute")
        return search.fit(points).kneighbors()
    distances, nearest = np.empty((len(points), _NEIGHBOURS)), np.empty((len(points), _NEIGHBOURS), dtype=np.int64)
    for half in np.array_split((points @ (points[0] - points[-1])).argsort(kind="stable"), 2):
        distances[half], within = _neighbours(points[half])
        nearest[half] = half[within]
    return distances, nearest


def _thumbnail(picture: ImageFile | Image.Image) -> _Thumbnail | None:
    with contextlib.suppress(UnreadableImage):
        image = picture.decode(least_side=2 * _SIDE) if isinstance(picture, ImageFile) else to_rgb(picture)
        small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        layout = np.asarray(small.resize((3, 3), Image.Resampling.BILINEAR), dtype=np.float32)
        levels = np.sort(np.asarray(small, dtype=np.float32).reshape(-1, 3), 0).reshape(9, -1, 3).mean(1)
        grey = small.convert("L")
        detail = np.asarray(grey, dtype=np.float32) - ndimage.uniform_filter(np.asarray(grey, dtype=np.float32), 5)
        with_next = (detail[1:] * detail[:-1]).mean() + (detail[:, 1:] * detail[:, :-1]).mean()
        is_smooth = bool(with_next / 2 > 0.85 * np.square(detail).mean())
        # Two tiny pictures, or two drawings of a 1 on a blank ground, can agree without being one scene.
        is_scene = min(image.size) >= _WINDOW and max(grey.histogram()) < _SIDE**2 / (10 if is_smooth else 4)
        digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        return _Thumbnail(digest, np.r_[layout.ravel(), levels.ravel()], grey, is_scene, is_smooth)
    return None


def _detail(pixels: np.ndarray) -> np.ndarray:
    """Fine detail over the last two axes, at an even contrast, so that a bright caption or frame cannot decide."""

    def blurred(values: np.ndarray, size: int) -> np.ndarray:
        return ndimage.uniform_filter(values, size, axes=(-2, -1))

    detail = pixels - blurred(pixels, 5)
    return detail / (blurred(np.abs(detail), 5) + 1)


def _views(grey: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum and the energy of the detail in the picture's centre, at each zoom."""
    margins = (_SIDE - _WINDOW * _ZOOMS) / 2
    boxes = ((margin, margin, _SIDE - margin, _SIDE - margin) for margin in margins)
    detail = _detail(np.array([grey.resize((_WINDOW, _WINDOW), box=box) for box in boxes], dtype=np.float32))
    return fft.rfft2(detail, (_SIDE, _SIDE)).conj(), np.square(detail).sum((1, 2))


def _agreement(views: tuple[np.ndarray, np.ndarray], grey: Image.Image) -> float:
    """The highest correlation of one picture's centre with any part of another."""
    (spectra, energies), detail = views, _detail(np.asarray(grey, dtype=np.float32))
    products = fft.irfft2(spectra * fft.rfft2(detail))
    energy = ndimage.uniform_filter(np.square(detail), _WINDOW, mode="wrap", origin=-_WINDOW // 2) * _WINDOW**2
    scale = np.maximum(energies, _LEAST_DETAIL)[:, None, None] * np.maximum(energy, _LEAST_DETAIL)
    return float((products / np.sqrt(scale)).max())
