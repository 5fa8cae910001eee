"""A comparison's folder: comparison.json, which lists the items and names each stack by its content.

The manifest is replaced after the stacks are written, so a crash mixes no two runs.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._common.files import read_by_manifest, write_json
from bayes_llcm._common.labels import Label
from bayes_llcm._version import __version__
from bayes_llcm.comparison.stacks import KeptStack
from bayes_llcm.datasets.items import Items, are_files, images_of, make_items, texts
from bayes_llcm.datasets.memory import digits, from_pictures
from bayes_llcm.datasets.reader import load_dataset
from bayes_llcm.datasets.splits import SPLITS
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.images import ImageFile, TarImage
from bayes_llcm.inputs.patches import Patch, patch_of
from bayes_llcm.stack import MemberStack, check_stack, in_class_order
from bayes_llcm.storage.migrations import upgraded_comparison, with_regions_marked
from bayes_llcm.storage.paths import path_from, relative_path

FORMAT_VERSION = 2  # In version 1, the data's root is an absolute path.
MANIFEST = "comparison.json"
SCORED = SPLITS[1:]
_STACK_FILE = re.compile(r"[a-z0-9-]+\.(validation|test|shifted)\.[0-9a-f]{12}\.safetensors")


@dataclass(frozen=True)
class Trial:
    """One fit of one method. Its stacks are untempered."""

    validation: KeptStack
    test: KeptStack
    details: dict[str, Any] = field(default_factory=dict)  # Seed, seconds and chosen settings, where known.
    shifted: Mapping[str, KeptStack] = field(default_factory=dict)

    @property
    def stacks(self) -> dict[str, KeptStack]:
        return {"validation": self.validation, "test": self.test, **self.shifted}


@dataclass(frozen=True)
class Results:
    """`about` has the data's place, backbone, seeds, notes and other sets, and the method behind posterior.nc."""

    data: Items
    about: dict[str, Any]
    trials: Mapping[str, list[Trial]]

    @property
    def classes(self) -> tuple[Label, ...]:
        return classes_of(self.data)

    def with_trials(self, trials: Mapping[str, list[Trial]]) -> "Results":
        posterior = self.about["posterior"] if self.about["posterior"] in trials else None
        return Results(self.data, self.about | {"posterior": posterior}, trials)


def classes_of(data: Items) -> tuple[Label, ...]:
    return tuple(sorted(set(data.labels)))


def aligned(stack: MemberStack, data: Items, split: str) -> MemberStack:
    """Untempered, with its columns in the order of the classes. It refuses a stack of other items or classes."""
    check_stack(stack)
    if split in SPLITS and len(stack) != (items := int((data.splits == split).sum())):
        raise InputError(
            f"The {split} stack has {len(stack)} items, and the split {items}. "
            f"Predict comparison.data.part({split!r}).items."
        )
    classes = classes_of(data)
    if odd := [each for each in (*stack.classes, *classes) if (each in stack.classes) != (each in classes)]:
        raise InputError(
            f"The {split} stack and the comparison differ in the class {odd[0]!r}. The comparison's classes are "
            f"like {classes[0]!r}: pass them all as classes=, in the order of the columns."
        )
    return in_class_order(stack, classes).using(temperature=1.0)


def describe_data(items: Items) -> dict[str, Any]:
    """Enough to find each image, patch or row of features again. Those that were only in memory are not kept."""
    origin, root, files = items.provenance, items.provenance.root, None
    if are_files(items) and origin.kind != "folder":
        root = root or Path(os.path.commonpath([Path(each.path).resolve().parent for each in items.photos]))
        files = [_file_entry(item, root) for item in items.items]
    name = ", ".join(path.resolve().name for path in origin.paths) or items.source
    return {"data": name, "root": root and str(root.resolve()), "files": files}


def write_results(folder: Path, results: Results) -> None:
    methods = {name: [_write_trial(folder, name, each) for each in trials] for name, trials in results.trials.items()}
    data = {name: getattr(results.data, name) for name in ("names", "labels", "splits", "groups", "left_out")}
    header = {"version": FORMAT_VERSION, "bayes_llcm": __version__}
    about = results.about | {"root": results.about["root"] and relative_path(results.about["root"], folder)}
    write_json(folder / MANIFEST, header | {"about": about, "data": data, "methods": methods})
    records = [trial for trials in methods.values() for trial in trials]
    in_use = {name for trial in records for name in (trial["validation"], trial["test"], *trial["shifted"].values())}
    for path in (folder / "stacks").iterdir():
        if _STACK_FILE.fullmatch(path.name) and path.name not in in_use:
            path.unlink()


def read_results(folder: Path, images: str | os.PathLike[str] | None = None) -> Results:
    def read(manifest: Any) -> Results:
        if manifest["version"] > FORMAT_VERSION:
            raise InputError(f"{folder} comes from a newer bayes_llcm. Upgrade to open it.")
        manifest = upgraded_comparison(manifest)
        about = manifest["about"]
        if about["root"] is not None:
            about["root"] = str(path_from(folder, about["root"]) if images is None else Path(images).resolve())
        data = _restored(manifest["data"], about)
        trials = {name: [_read_trial(folder, each, data) for each in own] for name, own in manifest["methods"].items()}
        if not trials or not all(trials.values()):
            raise ValueError("it lacks a method's stacks")
        return Results(data, about, trials)

    try:
        return read_by_manifest(folder / MANIFEST, read)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"Cannot read {folder / MANIFEST} ({first_line(error)}). Pass the --out folder of a finished compare."
        ) from error


def _write_trial(folder: Path, method: str, trial: Trial) -> dict[str, Any]:
    def saved(stack: KeptStack, kind: str) -> str:
        name = f"{re.sub('[^a-z0-9]+', '-', method.lower())[:40]}.{kind}.{stack.digest}.safetensors"
        stack.save(folder / "stacks" / name)
        return name

    shifted = {name: saved(stack, "shifted") for name, stack in trial.shifted.items()}
    return {"details": trial.details, "shifted": shifted} | {
        split: saved(trial.stacks[split], split) for split in SCORED
    }


def _read_trial(folder: Path, record: dict[str, Any], data: Items) -> Trial:
    names = {split: record[split] for split in SCORED} | record["shifted"]
    paths = {name: folder / "stacks" / Path(file).name for name, file in names.items()}
    stacks = {name: KeptStack.in_file(path, path.suffixes[-2][1:]) for name, path in paths.items()}
    for name, stack in stacks.items():
        if stack.is_in_memory:
            aligned(stack.load(), data, name)
    return Trial(stacks.pop("validation"), stacks.pop("test"), dict(record["details"]), stacks)


def _file_entry(item: ImageFile, root: Path) -> dict[str, Any]:
    def relative(path: str | os.PathLike[str]) -> str:
        return Path(path).relative_to(root).as_posix() if Path(path).is_relative_to(root) else relative_path(path, root)

    entry: dict[str, Any] = {"path": relative(item.path)}
    if isinstance(item, TarImage):
        entry["tar"] = [relative(item.tar), item.start, item.size]
    if isinstance(item, Patch):
        entry |= {"boxes": item.boxes, "region": item.region}
    return entry | ({"crop": item.crop} if item.crop else {})


def _file(root: Path, entry: dict[str, Any]) -> ImageFile:
    photo = ImageFile(root / entry["path"], entry.get("crop") and tuple(entry["crop"]))
    if "tar" in entry:
        tar, start, size = entry["tar"]
        photo = TarImage(photo.path, photo.crop, tar=root / tar, start=start, size=size)
    if "boxes" in entry:
        return patch_of(photo, tuple(box and tuple(box) for box in entry["boxes"]), entry["region"])
    return photo


def _restored(record: dict[str, Any], about: dict[str, Any]) -> Items:
    names, labels, splits = (texts(record[name]) for name in ("names", "labels", "splits"))
    groups, items = texts(record["groups"]) if record.get("groups") else None, _reread_items(names, about)
    if len({len(each) for each in (names, labels, splits, items, names if groups is None else groups)}) > 1:
        raise ValueError("its lists of items differ in length")
    listed: dict[str, Any] = {
        "images": images_of(names, items.places),
        "labels": labels,
        "splits": splits,
        "groups": groups,
    }
    return replace(items, source=about["data"], left_out=record["left_out"], **listed)


def _reread_items(names: np.ndarray, about: dict[str, Any]) -> Items:
    root = Path(about["root"] or "")
    if about.get("files") or (about["root"] is not None and root.suffix.lower() != ".npz"):
        entries = with_regions_marked(about.get("files") or [{"path": each} for each in names])
        return from_pictures([_file(root, entry) for entry in entries])
    try:
        whole = digits() if about["root"] is None else load_dataset(root)
        row_of = {name: row for row, name in enumerate(whole.names)}
        return whole[np.array([row_of[name] for name in names])]
    except (InputError, KeyError):  # The features have moved, and the stacks can be scored without them.
        return make_items("", np.empty((len(names), 0)), names)
