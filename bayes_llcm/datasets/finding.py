"""From a table's names to image files in a folder."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bayes_llcm.datasets.folders import list_files
from bayes_llcm.datasets.groups import spelling_of
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.images import EXTENSIONS, ImageFile

Parts = tuple[str, ...]  # Of a path.
_UPLOAD = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before the name of a file that is uploaded to it.


class Finder:
    """Matches a name by the longest ending that it shares with a file's path, so paths from another machine work.

    Letter case and the extension count only where they tell two files apart.
    """

    def __init__(self, root: Path, named_folders: Callable[[], set[str]] = set) -> None:
        """`named_folders` gives those that `folders_named` finds in the table's rows."""
        self._root, self._named = root, named_folders
        self._by_stem: dict[str, list[Parts]] = defaultdict(list)
        for name in list_files(root)[0]:
            parts = tuple(name.split("/"))
            self._by_stem[_stem(parts[-1])].append(parts)
        # Indexes for the names that repeat, of which there may be many thousands, as with medium.jpg.
        self._by_ending, self._by_folder = cache(self._index_endings), cache(self._index_folders)
        self._uploads = cache(self._index_uploads)

    def has(self, name: str) -> bool:
        return _stem(name_parts(name)[-1]) in self._by_stem

    def find(self, name: str, group: str = "") -> ImageFile | None:
        parts = name_parts(name)
        if (stem := _stem(parts[-1])) not in self._by_stem:
            uploaded = "upload" in parts and self._uploads().get(_as_uploaded(_UPLOAD.sub("", stem)))
            stem = uploaded or _stem(as_saved(parts[-1]))
        files = self._by_stem.get(stem, [])
        if not files or (len(files) == 1 and _is_numbered_apart(parts, files[0])):
            return None
        if len(files) > 1:
            endings = (tuple(map(_folded, parts[start:-1])) for start in range(len(parts)))
            ending = next(each for each in endings if each in self._by_ending(stem))
            files, (by_folder, are_others) = self._by_ending(stem)[ending], self._by_folder(stem, ending)
            of_group = [file for folder in folders_named("", group) for file in by_folder.get(folder, ())]
            names_a_folder = bool(group) or (len(parts) > 1 and not ending)
            if not of_group and ((names_a_folder and are_others) or _is_numbered_apart(parts, files[0])):
                return None  # Its own folder lacks it.
            files = list(dict.fromkeys(of_group)) or files
            scores = [_match_score(parts, file, group) for file in files]
            files = list(itertools.compress(files, map(max(scores).__eq__, scores)))
        if len(files) > 1:
            first, second = map("/".join, files[:2])
            raise InputError(
                f"The image {name!r} is ambiguous: {self._root} has both {first} and {second}. "
                "Put its folder in the table, or point --images at one of them."
            )
        return ImageFile(self._root.joinpath(*files[0]))

    def _index_uploads(self) -> dict[str, str]:
        """The files' names, by what Label Studio makes of them. Two that become the same are left out."""
        counts = Counter(map(_as_uploaded, self._by_stem))
        return {name: stem for stem in self._by_stem if counts[name := _as_uploaded(stem)] == 1}

    def _index_endings(self, stem: str) -> dict[Parts, list[Parts]]:
        """The files of one name, by the last folders of their paths: none, one, two and so on."""
        index = defaultdict(list)
        for file in self._by_stem[stem]:
            for start in range(len(file)):
                index[tuple(map(_folded, file[start:-1]))].append(file)
        return index

    def _index_folders(self, stem: str, ending: Parts) -> tuple[dict[str, list[Parts]], bool]:
        """Those files by each folder that only some are in, and whether the table names any such folder."""
        files, index = self._by_ending(stem)[ending], defaultdict(list)
        for file in files:
            for folder in set(map(spelling_of, file[:-1])):
                index[folder].append(file)
        telling = {folder: own for folder, own in index.items() if len(own) < len(files)}
        return telling, any(folder in self._named() for folder in telling)


def folders_named(name: str, group: str) -> set[str]:
    """The spellings of the folders that a row might mean, by its image's own folder or by its group."""
    return set(map(spelling_of, {*name_parts(name)[-2:-1], group, group.replace("/", ""), *group.split("/")} - {""}))


def _is_numbered_apart(parts: Sequence[str], file: Parts) -> bool:
    """As photos/41/medium.jpg is from photos/42/medium.jpg."""
    if min(len(parts), len(file)) < 3:
        return False
    return parts[-3] == file[-3] and parts[-2] != file[-2] and (parts[-2] + file[-2]).isdigit()


def _as_uploaded(name: str) -> str:
    """As Label Studio turns "Dive 1 (2)" into "Dive_1_2"."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def as_saved(name: str) -> str:
    """Without what some system forbids in the name of a file or folder."""
    return re.sub(r'[\x00-\x1f\\/:*?"<>|]', "", name).strip(" .")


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
            f"{file.path} is ambiguous: it could be {first} or {second}. Put each in a folder of that name, or if "
            "they are one photo, pass --group-column none."
        )
    return fits


def _group_fit(group: str, folders: Sequence[str]) -> int:
    """How well the folders spell a group such as "North/1": in one of them, or else how many of its parts."""
    spellings, parts = set(map(spelling_of, folders)), group.split("/") if group else []
    if group and (spelling_of(group) in spellings or group.replace("/", "") in folders):
        return len(parts)
    return sum(spelling_of(part) in spellings for part in parts)


def is_named(file: str, name: str) -> bool:
    """Whether the last part of `name` is the file's own, with or without its extension."""
    parts, names = name_parts(name), image_names(unicodedata.normalize("NFC", file))
    if parts[-1] in names or as_saved(parts[-1]) in names:
        return True
    return "upload" in parts and _as_uploaded(_UPLOAD.sub("", parts[-1])) in map(_as_uploaded, names)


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
    whole = shared == len(candidate) - 1 and (shared > 0 or len(parts) == 1)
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
