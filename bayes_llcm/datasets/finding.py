"""From a table's names to image files in a folder."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bayes_llcm.datasets.folders import list_files
from bayes_llcm.datasets.groups import spelling_of
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.images import EXTENSIONS, ImageFile


class Finder:
    """Matches a name by the longest ending that it shares with a file's path, so paths from another machine work.

    Letter case and the extension count only where they tell two files apart.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_stem: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        for name in list_files(root)[0]:
            parts = tuple(name.split("/"))
            self._by_stem[_stem(parts[-1])].append(parts)

    def find(self, name: str, group: str = "") -> ImageFile | None:
        parts = name_parts(name)
        candidates = self._by_stem.get(_stem(parts[-1]), [])
        if len(candidates) == 1:
            return ImageFile(self._root.joinpath(*candidates[0]))
        scores = [_match_score(parts, candidate, group) for candidate in candidates]
        best = [each for each, score in zip(candidates, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            raise InputError(
                f"The image {name!r} is ambiguous: {self._root} has both {'/'.join(best[0])} and {'/'.join(best[1])}. "
                "Put its folder in the table, or point --images at one of them."
            )
        return ImageFile(self._root.joinpath(*best[0])) if best else None


def owners_of(file: ImageFile, claims: list[tuple[str, str]]) -> list[bool]:
    """Which of the (name, group) pairs that found one file it belongs to: not to two folders, nor to two dives."""
    folders, fits = Path(file.path).parts[:-1], [True] * len(claims)
    named = [_folded("".join(name_parts(name)[-2:-1])) for name, _ in claims]
    if len(set(named) - {""}) > 1:
        fits = [folder in map(_folded, folders) for folder in named]
    if len({group for _, group in claims} - {""}) > 1:
        scores = [_group_fit(group, folders) for _, group in claims]
        fits = [fit and score == max(scores) > 0 for fit, score in zip(fits, scores, strict=True)]
    if not any(fits):
        first, second = (f"{name} ({group})" if group else name for name, group in claims[:2])
        raise InputError(
            f"{file.path} is ambiguous: it could be {first} or {second}. Put each in a folder of that name."
        )
    return fits


def _group_fit(group: str, folders: Sequence[str]) -> int:
    """How well the folders spell a group such as "North/1": in one of them, or else how many of its parts."""
    spellings, parts = set(map(spelling_of, folders)), group.split("/") if group else []
    if group and (spelling_of(group) in spellings or group.replace("/", "") in folders):
        return len(parts)
    return sum(spelling_of(part) in spellings for part in parts)


def is_named(file: str, name: str) -> bool:
    """Whether `name` is the file's own, with or without its extension."""
    return name in image_names(unicodedata.normalize("NFC", file))


def name_parts(name: str) -> list[str]:
    """Of a path of any system, or a URL."""
    if re.match(r"https?://[^\[\]]*$", name):
        name = unquote(urlsplit(name).path)
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".")] or [name]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    return _folded((image_names(name) or [name])[-1])


def _match_score(parts: list[str], candidate: tuple[str, ...], group: str) -> tuple[int, ...]:
    pairs = zip(reversed(parts[:-1]), reversed(candidate[:-1]), strict=False)
    shared = len(list(itertools.takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs)))
    whole = shared > 0 and shared == len(candidate) - 1
    name, file = parts[-1], candidate[-1]
    return (
        shared,
        whole,
        group in candidate[:-1],
        _group_fit(group, candidate[:-1]),
        _folded(name) == _folded(file),
        name in image_names(file),
    )


def image_names(name: str) -> list[str]:
    """An image is known with and without its extension."""
    stem, dot, extension = name.rpartition(".")
    return [name, stem] if dot + extension.lower() in EXTENSIONS else []
