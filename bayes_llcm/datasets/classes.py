"""From labels to classes: hierarchies, and what the user merges or drops."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_llcm.datasets.blanks import is_placeholder, is_spreadsheet_error
from bayes_llcm.datasets.items import PERSON, Items, texts
from bayes_llcm.datasets.tables.cells import LEVELS
from bayes_llcm.datasets.tables.layouts.plain import PLAIN
from bayes_llcm.datasets.tables.sheets import read_sheets
from bayes_llcm.errors import InputError, check_count, warn

Merge = Mapping[str, str] | str | os.PathLike[str] | None
Lineage = tuple[str, ...]  # A label's path from the root.
_LIST = re.compile(r"""\[['"].*['"][, ]+['"]""")  # Of several texts, as JSON or Python writes it.
_MERGE_HEADERS = (("label", "class"), ("from", "to"))
_LABELSET = ("short code", "functional group")  # CoralNet's labelset.csv.


class _Labelset(dict[str, str]):
    """A merge that lists every label of a project, so it is no slip that the data lacks some."""


def classified(
    rows: Items, merge: Mapping[str, str], level: int | None, drop_labels: Sequence[str]
) -> tuple[Items, np.ndarray]:
    """The rows with classes for their labels, and a mask of those whose label was dropped.

    A class is its full path, cut at `level`, and is shown by its shortest unique ending. `merge` and `drop_labels`
    name a path or an ending of one, and cover its descendants too.
    """
    codes, distinct = pd.factorize(rows.labels)
    distinct = texts(map(str, distinct))
    classes = _class_paths(_paths(distinct[np.unique(codes[rows.authority >= PERSON])]), merge, level)
    unwanted = _dropped(_paths(distinct), classes, drop_labels)
    classes = {label: path for label, path in classes.items() if label not in unwanted}
    shown = _shown(set(classes.values()))
    _warn_of_odd_names(sorted(shown.values()))
    if any(layout.startswith(PLAIN.name) for layout in rows.provenance.layouts):  # A tool's label is one label.
        _check_for_tags([name for name in shown.values() if LEVELS not in name], rows.source)
    parents = {
        name: shown[path[:end]] for path, name in shown.items() for end in range(len(path)) if path[:end] in shown
    }
    names = {label: shown[path] for label, path in classes.items()} | dict.fromkeys(unwanted, "")
    dropped = np.array([label in unwanted for label in distinct], dtype=bool)[codes]
    labels = texts(names.get(label, label) for label in distinct)[codes]
    return replace(rows, labels=labels, provenance=replace(rows.provenance, parents=parents)), dropped


def class_names(
    labels: Iterable[str], merge: Merge = None, level: int | None = None, encoding: str | None = None
) -> dict[str, str]:
    """Each label's class, by the rules of `classified`."""
    classes = _class_paths(_paths(labels), as_merge(merge, encoding), level)
    shown = _shown(set(classes.values()))
    return {label: shown[path] for label, path in classes.items()}


def merge_for_model(classes: Sequence[str], merge: Merge, encoding: str | None) -> dict[str, str]:
    """From each name that `merge` changes to its new one. A model knows its classes only by their shown endings."""
    given, paths = as_merge(merge, encoding), _paths(classes)
    found = {str(name): str(target) for name, target in given.items()}
    for name, target in given.items():
        endings = [each for each in classes if (LEVELS + str(name)).endswith(LEVELS + each)]
        if named := [max(endings, key=len)] if endings else list(_covered(paths, name, "--merge")):
            found |= {each: str(target) for each in named if each not in given}
        elif not isinstance(given, _Labelset) and str(target).split(LEVELS)[-1] not in classes:
            warn(f"The merge names {name!r}, which is not among the model's classes.")
    return {name: target for name, target in found.items() if not (LEVELS + target).endswith(LEVELS + name)}


def _paths(labels: Iterable[str]) -> dict[str, Lineage]:
    return {label: tuple(label.split(LEVELS)) for label in labels if label}


def _class_paths(paths: dict[str, Lineage], merge: Mapping[str, str], level: int | None) -> dict[str, Lineage]:
    merged = _merged(paths, merge)
    if merged and all(paths[label] == path for label, path in merged.items()) and level is None:
        warn("--merge changes nothing: it gives each label its own name.")
    if level is not None:
        check_count("level", level)
        if all(len(path) <= level for label, path in paths.items() if label not in merged):
            warn(f"--level {level} changes nothing: no label is deeper. Levels are joined by {LEVELS!r}.")
    return {label: merged.get(label, path[:level]) for label, path in paths.items()}


def _dropped(paths: dict[str, Lineage], classes: dict[str, Lineage], drop_labels: Sequence[str]) -> set[str]:
    """The labels that are named, by their own paths or by their classes'."""
    dropped: set[str] = set()
    for name in drop_labels:
        named = _covered(paths, name, "--drop-label") or _covered(classes, name, "--drop-label")
        if not named:
            warn(f"--drop-label {name!r} changes nothing: it is not among the labels.")
        dropped |= named.keys()
    return dropped


def _shown(paths: set[Lineage]) -> dict[Lineage, str]:
    endings = Counter(path[start:] for path in paths for start in range(len(path)))

    def shortest(path: Lineage) -> Lineage:
        return next((path[start:] for start in reversed(range(len(path))) if endings[path[start:]] == 1), path)

    return {path: LEVELS.join(shortest(path)) for path in paths}


def _warn_of_odd_names(names: list[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        letters = filter(str.isprintable, unicodedata.normalize("NFKC", name).casefold())
        spelling = "".join(letters).replace(" ", "").rstrip(".")
        if (other := spellings.setdefault(spelling, name)) != name:
            warn(f"{other!r} and {name!r} are taken as two classes. If they are one, join them with --merge.")
        if is_placeholder(name):
            warn(f"{name!r} is taken as a class. If it means no label, leave it out with --drop-label.")


def _check_for_tags(names: list[str], source: str) -> None:
    """Refuses cells such as "kelp; sand". In "Coral, hard" or a Latin name, no later part also starts a label."""
    if nested := [name for name in names if name.startswith(("[{", "{"))]:
        raise InputError(
            f"The labels of {source} are records, such as {nested[0][:60]!r}. Give each a row of its own, or if they "
            "are from Label Studio, pass the export that it calls JSON."
        )
    said = (
        "Cells of {} seem to hold several labels, such as {!r}, and each combination would be a class. "
        "An item has one class: keep one in each cell, or give each combination its class with --merge."
    )
    for separator in ("[;|,\n]", " "):
        tags = {name: [tag.strip(" []'\"") for tag in re.split(separator, name)] for name in names}
        firsts, every = {each[0] for each in tags.values()}, {tag for each in tags.values() for tag in each}
        lists = sorted(name for name, each in tags.items() if firsts.intersection(each[1:]) or _LIST.match(name))
        # "Coral" beside "Hard Coral" is usual, so words count as tags only if there are fewer of them than classes.
        if not lists or (separator == " " and len(names) <= len(every)):
            continue
        if any(map(_LIST.match, lists)) or (len(lists) > 1 and (separator != " " or len(names) >= 2 * len(every))):
            raise InputError(said.format(source, lists[0]))
        warn(said.format(source, lists[0]))
    # Only a warning, since "kelp;sand" beside "kelp" may also be a path in a hierarchy.
    if longer := [name for name in names if (parts := re.split("[;|\n]", name))[1:] and parts[0].strip() in names]:
        warn(said.format(source, longer[0]))


def class_ids(items: Items) -> dict[str, str]:
    """The id that the annotation tool gives each class. A class that a merge or a level made up has none."""
    ids = defaultdict(set)
    for name, given, number in set(zip(items.labels, items.given_labels, items.class_ids, strict=True)):
        if name and number and (LEVELS + given).endswith(LEVELS + name):
            ids[name].add(number)
    return {name: min(ids[name]) for name in sorted(ids) if len(ids[name]) == 1}


def _covered(paths: dict[str, Lineage], name: str, flag: str) -> dict[str, int]:
    """The labels at or below the one that `name` stands for, each with that one's depth."""
    ending = tuple(str(name).split(LEVELS))
    nodes = {path[:depth] for path in paths.values() for depth in range(1, len(path) + 1)}
    matches = [ending] if ending in nodes else sorted(node for node in nodes if node[-len(ending) :] == ending)
    if len(matches) > 1:
        first, second = (LEVELS.join(match) for match in matches[:2])
        raise InputError(f"In {flag}, {name!r} could mean {first!r} or {second!r}. Write more of its path.")
    return {label: len(node) for node in matches for label, path in paths.items() if path[: len(node)] == node}


def _merged(paths: dict[str, Lineage], merge: Mapping[str, str]) -> dict[str, Lineage]:
    found = []
    for name, target in merge.items():
        if not (covered := _covered(paths, name, "--merge")) and not isinstance(merge, _Labelset):
            warn(f"The merge names {name!r}, which is not among the labels.")
        found += [(depth, label, tuple(str(target).split(LEVELS))) for label, depth in covered.items()]
    # From the root down, so that the nearest merged ancestor wins.
    return {label: target for _, label, target in sorted(found, key=lambda each: each[0])}


def as_merge(merge: Merge, encoding: str | None, strict: bool = True) -> Mapping[str, str]:
    """Unless `strict`, a name that is not among the labels gets no warning."""
    if not isinstance(merge, str | os.PathLike | Mapping | None):
        raise InputError(f"merge must be a mapping from label to class, or a file's path, not {type(merge).__name__}.")
    found = _read_merge(Path(merge), encoding) if isinstance(merge, str | os.PathLike) else merge or {}
    for label, name in found.items():
        if not pd.api.types.is_scalar(name) or pd.isna(name) or name == "":
            raise InputError(
                f"merge must give each label one class, as in {{'Porites': 'coral'}}, but {label!r} has {name!r}."
            )
    return found if strict else _Labelset(found)


def _read_merge(path: Path, encoding: str | None) -> dict[str, str]:
    def wanted(header: list[str]) -> tuple[str, ...]:
        if set(_LABELSET) <= set(header):  # An export may name its labels in any of three ways.
            return (*(name for name in ("label id", "name") if name in header), *_LABELSET)
        return next((pair for pair in _MERGE_HEADERS if set(pair) <= set(header)), ())

    sheet, *_ = read_sheets(path, wanted, encoding)
    if not sheet.columns:
        raise InputError(
            f"{path} needs the header label,class, and then a line for each label to merge. "
            "CoralNet's labelset.csv works too."
        )
    if not len(sheet.lines):
        warn(f"--merge changes nothing: {path} has no line below its header.")
    merge: dict[str, str] = {}
    *names, targets = sheet.columns.values()
    for line, label, target in zip(sheet.lines, names[-1], targets, strict=True):
        if not label or not target or is_spreadsheet_error(target) or merge.setdefault(label, target) != target:
            raise InputError(f"Line {line} of {path} must give {label or 'a label'} one class, and only one.")
    if _LABELSET[0] not in sheet.columns:
        return merge
    return _Labelset({name: target for each in names for name, target in zip(each, targets, strict=True) if name})
