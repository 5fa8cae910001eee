"""`inspect`: what was understood and what is wrong, without decoding an image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm.data.dataset import FEWEST_PHOTOS, rare_classes
from bayes_llcm.data.loading import NO_CLASS_FOLDER, kind_of, read
from bayes_llcm.data.placing import ABSENT
from bayes_llcm.data.survey import STATES, Reading, Survey
from bayes_llcm.errors import noting, warn
from bayes_llcm.jobs.blind_spots import warn_of_copies

_EXAMPLES = 100


def inspect(paths: Sequence[Path], reading: Reading) -> dict[str, Any]:
    with noting() as notes:
        found = _of_tables(paths, reading) if kind_of(paths, reading) == "tables" else _of_others(paths, reading)
        if len(found["classes"]) < 2:
            warn("Fitting needs at least two classes.")
        if found["rare_classes"]:
            rare = ", ".join(found["rare_classes"])
            warn(f"These classes are in fewer than {FEWEST_PHOTOS} photos, so they will always go to review: {rare}.")
    return found | {"warnings": notes}


def _counts(values: Any) -> dict[str, int]:
    return {name: count for name, count in Counter(values).most_common() if name}


def _of_others(paths: Sequence[Path], reading: Reading) -> dict[str, Any]:
    data = read(paths, reading)
    are_features = isinstance(data.items, np.ndarray)
    if not are_features:
        warn_of_copies(data)
    return {
        "understood": [f"{data.items.shape[1]:,} features an item" if are_features else "class folders"],
        "items": len(data),
        "classes": _counts(data.labels),
        "unlabelled": sum(len(data.left_out.get(reason, ())) for reason in (NO_CLASS_FOLDER, STATES["unlabelled"])),
        "missing_images": 0,
        "photos": len(data),
        "groups": 0 if data.groups is None else len(set(data.groups)),
        "splits": _counts(data.splits),
        "rare_classes": data._rare_classes(),
        "left_out": {
            reason: {"count": len(names), "examples": names[:_EXAMPLES]} for reason, names in data.left_out.items()
        },
    }


def _of_tables(paths: Sequence[Path], reading: Reading) -> dict[str, Any]:
    survey = Survey.read(paths, reading)
    items, placed = survey.items, survey.placed
    is_labelled = (items["state"] == "labelled").to_numpy()
    labels, groups = items["label"].to_numpy()[is_labelled], set(pd.unique(items["group"])) - {""}
    if len(groups) == 1:
        warn("There is one dive or site only, so splits will be by photo, and results may flatter.")
    if (placed.problems[is_labelled] == "").any():
        warn_of_copies(survey.photos())
    return {
        "understood": survey.table.understood,
        "items": len(labels),
        "classes": _counts(labels),
        "unlabelled": int(items["state"].isin(["unlabelled", "machine"]).sum()),
        "missing_images": len(np.unique(placed.photo_of[placed.problems == ABSENT])),
        "photos": len(placed.photos),
        "groups": len(groups),
        "splits": _counts(items["split"].to_numpy()[is_labelled]),
        "shapes": _counts(items["shape"].to_numpy()[is_labelled]),
        "rare_classes": rare_classes(labels, placed.photo_of[is_labelled]),
        "left_out": {
            reason: {"count": len(rows), "examples": survey.names(rows[:_EXAMPLES], reason)}
            for reason, rows in survey.left_out().items()
        },
    }


def as_text(found: dict[str, Any]) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    lines = [f"Read as: {layout}" for layout in found["understood"]]
    shapes = (
        f" ({listed({f'{name}s': count for name, count in found['shapes'].items()})})" if found.get("shapes") else ""
    )
    lines.append(f"Labelled items: {found['items']:,}{shapes}. Unlabelled: {found['unlabelled']:,}.")
    lines.append(
        f"Photos: {found['photos']:,}, of which {found['missing_images']:,} are missing. "
        f"Dives or sites: {found['groups']:,}."
    )
    lines.append(f"Splits: {listed(found['splits']) or 'none given'}.")
    lines.append(f"Classes: {len(found['classes']):,}")
    lines += [f"{count:>10,}  {name}" for name, count in found["classes"].items()]
    for reason, each in found["left_out"].items():
        lines.append(
            f"Left out: {each['count']:,}. {reason}: {', '.join(each['examples'][:3])}{', ...' * (each['count'] > 3)}"
        )
    if found["missing_images"]:
        lines.append("If the images are elsewhere, name their folder with --images.")
    return "\n".join(lines + [f"Warning: {note}" for note in found["warnings"]])
