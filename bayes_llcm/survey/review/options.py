"""What a review is opened with, and which of its flags it remembers from one run to the next."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayes_llcm._common.runtime import Device
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.storage.paths import path_from, relative_path
from bayes_llcm.survey.export.outputs import LOCAL_FILES
from bayes_llcm.survey.review.store import Store

_PATHS = ("images", "merge")


@dataclass(frozen=True)
class ReviewOptions:
    """`flags` are remembered, and hold only what the user gave. The other fields are for this run alone."""

    model: Path | PosteriorPredictive
    data: Any
    flags: Mapping[str, Any] = field(default_factory=dict)
    out: Path | None = None
    forget_flags: bool = False
    sample: int | None = None
    annotator: str | None = None
    model_version: int | None = None
    machine_labels: str | None = None
    url_prefix: str = LOCAL_FILES
    max_failures: int = 50
    backbone: str | None = None
    device: Device = "auto"
    progress: bool = True


def folder_for(options: ReviewOptions, model_id: str) -> Path:
    """By default MODEL-review. A model that has been renamed finds its review by the marker that it left there."""
    if options.out is not None:
        return options.out
    assert isinstance(options.model, Path)
    model = options.model.resolve()
    usual = model.with_name(f"{model.name}-review")
    marked = (marker.parent for marker in sorted(model.parent.glob(f"*-review/{marker_of(model_id)}")))
    return usual if (usual / "answers.sqlite").is_file() else next(marked, usual)


def marker_of(model_id: str) -> str:
    return f".default-for-{model_id[:12]}"


def remembered_flags(store: Store, folder: Path, options: ReviewOptions) -> dict[str, Any]:
    """Those last used with the same DATA. Other data inherits only --exclude, which is about the model's classes."""
    saved = {place: json.loads(text) for place, text in store.notes("flags").items()}
    if options.forget_flags or not saved:
        return {}
    flags = saved.get(place_of(options, folder), {"exclude": list(saved.values())[-1].get("exclude", [])})
    if options.flags.keys() & {"points", "grid"}:  # Either takes the other's place.
        flags = {name: value for name, value in flags.items() if name not in ("points", "grid")}
    return flags | {name: path_from(folder, flags[name]) for name in _PATHS if isinstance(flags.get(name), str)}


def remember_flags(store: Store, folder: Path, options: ReviewOptions, flags: Mapping[str, Any]) -> None:
    paths = {name: relative_path(flags[name], folder) for name in _PATHS if _is_path(flags.get(name))}
    store.note("flags", {place_of(options, folder): json.dumps({**flags, **paths}, default=lambda each: each.item())})


def place_of(options: ReviewOptions, folder: Path) -> str:
    """Where the data is, as seen from the review's folder. It is empty for data in memory."""
    paths = options.data if isinstance(options.data, list | tuple) else [options.data]
    return "\n".join(relative_path(path, folder) for path in paths) if all(map(_is_path, paths)) else ""


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
