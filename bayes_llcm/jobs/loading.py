"""The data of `compare` and `fit`, and its features."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from bayes_llcm._distributed import gathered, is_main_process, rank_and_size
from bayes_llcm.backbones.base import Backbone, as_backbone
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.backbones.loading import DEFAULT_BACKBONE, load_backbone
from bayes_llcm.data.dataset import LabelledImages
from bayes_llcm.data.source import Source
from bayes_llcm.errors import InputError


class Failures:
    """Stops a run when so many photos in a row are unreadable that the drive has probably gone."""

    def __init__(self, most: int) -> None:
        self._most, self._photos = most, set[str]()

    def note(self, photo: str, problem: str) -> None:
        if not problem:
            self._photos.clear()
        elif problem.startswith("Unreadable"):
            self._photos.add(photo)
        if len(self._photos) >= self._most:
            raise InputError(
                f"{self._most} photos in a row could not be read, up to {photo}: {problem}. "
                "Check the drive and run the same command again: finished features are kept. "
                "If they are really damaged, raise --max-failures."
            )


def say(message: str) -> None:
    if is_main_process():
        print(message, file=sys.stderr, flush=True)


def some(names: Sequence[object], count: int = 3) -> str:
    return ", ".join(map(str, names[:count])) + (", ..." if len(names) > count else "")


def say_left_out(data: LabelledImages, said: LabelledImages | None = None) -> None:
    for reason, names in data.left_out.items():
        if said is None or said.left_out.get(reason) != names:
            say(f"Left out: {len(names):,}. {reason}: {some(names)}")


def check_outside(out: Path, paths: Sequence[Path]) -> None:
    if any(path.is_dir() and out.resolve().is_relative_to(path.resolve()) for path in paths):
        raise InputError(f"--out {out} is inside the data, where it would pass for a class. Name a place outside it.")


def backbone_for(data: LabelledImages, name: str | None, seed: int, fast: bool) -> Backbone:
    if not isinstance(data.items, np.ndarray):
        return load_backbone(DEFAULT_BACKBONE if name is None else name, seed=seed, fast=fast)
    if name is not None:
        raise InputError(f"{data.source} holds features already. Leave out --backbone.")
    return as_backbone(None)


def readable_features(
    backbone: Backbone, data: LabelledImages, device: torch.device, max_failures: int
) -> tuple[LabelledImages, torch.Tensor]:
    """Each process takes a run of the items, and all get the whole result. Unreadable images are left out."""
    if isinstance(data.items, np.ndarray):
        return data, torch.from_numpy(data.items)
    rank, size = rank_and_size()
    start, stop = len(data) * rank // size, len(data) * (rank + 1) // size
    own = []
    if stop > start:
        own = list(
            feature_batches(
                backbone, Source(data.items[start:stop]), None, device, is_main_process(), skip_unreadable=True
            )
        )
    faults = {start + row: cause for batch in own for row, cause in batch.unreadable.items()}
    shares = gathered((torch.cat([batch.features for batch in own] or [torch.empty(0)]), faults))
    by_cause: dict[str, list[int]] = defaultdict(list)
    for row, cause in (fault for _, faults in shares for fault in faults.items()):
        by_cause[cause].append(row)
    rows, failing = np.arange(len(data)), Failures(max_failures)
    causes = {row: cause for cause, dropped in by_cause.items() for row in dropped}
    for row in range(len(data)) if causes else ():
        failing.note(str(data.items[row].path), f"Unreadable ({causes[row]})" if row in causes else "")
    for cause, dropped in by_cause.items():
        data, rows = data._without(np.isin(rows, dropped), f"Unreadable ({cause})"), np.setdiff1d(rows, dropped)
    return data, torch.cat([features for features, _ in shares])


def usable(
    data: LabelledImages, features: torch.Tensor, needed: tuple[str, ...]
) -> tuple[LabelledImages, torch.Tensor]:
    """Unreadable images may have emptied a class."""
    kept = data._usable(needed)
    if len(kept) == len(data):
        return kept, features
    return kept, features[torch.from_numpy(np.isin(data.labels, kept.labels[kept.splits == "train"]))]
