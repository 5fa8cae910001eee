"""A comparison's report and figures on disk, and the scores that are kept so that none is computed twice."""

import contextlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._files import write_bytes, write_csv, write_json
from bayes_llcm._runtime import digest
from bayes_llcm._version import __version__
from bayes_llcm.data.items import rare_classes
from bayes_llcm.data.splits import SPLITS
from bayes_llcm.report.analysis import MethodScores, as_record, recommended, score_method
from bayes_llcm.report.page import confusion_picture, notes_of, render
from bayes_llcm.scoring.intervals import Resampled
from bayes_llcm.scoring.metrics import metric_table
from bayes_llcm.stack import stack_digest
from bayes_llcm.storage.comparison import FORMAT_VERSION, Results, Trial

_RESAMPLED = ("raw", "tempered", "decision")


def scores_of(results: Results, known: dict[str, MethodScores], folder: Path | None) -> dict[str, MethodScores]:
    """Only what is neither `known` nor in the folder is computed. It then joins `known`."""
    data, train = results.data, results.data.part("train")
    rare = rare_classes(train.labels, train.photo_numbers)
    groups = None if data.groups is None else data.groups.tolist()
    context = repr((__version__, list(metric_table()), data.labels.tolist(), data.splits.tolist(), groups, rare))
    scores = {}
    for name, trials in results.trials.items():
        stacks = (stack_digest(stack) for trial in trials for stack in (trial.validation, trial.test))
        key = digest(context, json.dumps([trial.details for trial in trials]), *stacks)[:24]
        if key not in known:
            known[key] = _read(folder, key, trials) or score_method(key, trials, data, rare)
        scores[name] = known[key]
    return scores


def write_report(folder: Path, results: Results, scores: dict[str, MethodScores]) -> None:
    data, about = results.data, results.about
    write_csv(folder / "splits.csv", ["item", "label", "split"], zip(data.names, data.labels, data.splits, strict=True))
    summary = {name: about[name] for name in ("data", "backbone", "seeds", "feature_seconds")} | {
        "classes": results.classes,
        "items": {split: int((data.splits == split).sum()) for split in SPLITS},
        "left_out": dict(data.left_out),
        "notes": notes_of(scores, about),
        "recommended": recommended(scores),
        "methods": as_record(scores),
    }
    write_json(folder / "metrics.json", {"version": FORMAT_VERSION, "bayes_llcm": __version__} | summary)
    for each in scores.values():
        write_bytes(_path(folder, each.key), json.dumps(_record(each)).encode())
    pictures = {name: confusion_picture(each, data) for name, each in scores.items()}
    write_bytes(folder / "report.html", render(scores, pictures, data, about).encode(errors="backslashreplace"))
    for path in set((folder / "scores").glob("?" * 24 + ".json")) - {
        _path(folder, each.key) for each in scores.values()
    }:
        path.unlink()


def _path(folder: Path, key: str) -> Path:
    return folder / "scores" / f"{key}.json"


def _record(scores: MethodScores) -> dict[str, Any]:
    record = {each.name: getattr(scores, each.name) for each in fields(scores) if each.name != "trials"}
    for part in _RESAMPLED:
        record[part] = {name: [metric.value, metric.draws.tolist()] for name, metric in record[part].items()}
    return record | {"confusion": scores.confusion.tolist()}


def _read(folder: Path | None, key: str, trials: list[Trial]) -> MethodScores | None:
    """The file only saves time, so a damaged one counts as absent."""
    if folder is None:
        return None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(_path(folder, key).read_bytes())
        for part in _RESAMPLED:
            record[part] = {name: Resampled(value, np.array(draws)) for name, (value, draws) in record[part].items()}
        return MethodScores(**record | {"key": key, "trials": trials, "confusion": np.array(record["confusion"])})
    return None
