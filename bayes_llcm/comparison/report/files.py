"""A comparison's report and figures on disk, and the scores that are kept so that none is computed twice."""

import contextlib
import json
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayes_llcm._common.files import parse_json, write_bytes, write_csv, write_json
from bayes_llcm._common.runtime import digest
from bayes_llcm._version import __version__
from bayes_llcm.comparison.folder import FORMAT_VERSION, Results, Trial
from bayes_llcm.comparison.report.analysis import MethodScores, as_record, score_method
from bayes_llcm.comparison.report.choice import choose
from bayes_llcm.comparison.report.page import as_svg, notes_of, render
from bayes_llcm.datasets.items import Items, rare_classes
from bayes_llcm.datasets.splits import SPLITS
from bayes_llcm.metrics.evaluation import metric_table
from bayes_llcm.metrics.intervals import Resampled
from bayes_llcm.plots import plot_confusion

_KEPT_FILE = re.compile(r"[0-9a-f]{24}\.(json|svg)")
_RESAMPLED = ("raw", "tempered", "decision")


def scores_of(results: Results, known: dict[str, MethodScores], folder: Path | None) -> dict[str, MethodScores]:
    """Only what is neither `known` nor in the folder is computed. It then joins `known`."""
    data, train = results.data, results.data.part("train")
    rare = rare_classes(train.labels, train.photo_numbers)
    groups = None if data.groups is None else data.groups.tolist()
    context = repr((__version__, list(metric_table()), data.labels.tolist(), data.splits.tolist(), groups, rare))
    scores = {}
    for name, trials in results.trials.items():
        stacks = (stack.digest for trial in trials for stack in (trial.validation, trial.test))
        key = digest(context, json.dumps([trial.details for trial in trials]), *stacks)[:24]
        if key not in known:
            known[key] = _read(folder, key, trials) or score_method(key, trials, data, rare)
        scores[name] = replace(known[key], trials=trials)  # Their files may have moved.
    return scores


def write_report(folder: Path, results: Results, scores: dict[str, MethodScores]) -> None:
    data, about, choice = results.data, results.about, choose(scores)
    write_csv(folder / "splits.csv", ["item", "label", "split"], zip(data.names, data.labels, data.splits, strict=True))
    summary = {name: about[name] for name in ("data", "backbone", "seeds", "feature_seconds")} | {
        "classes": results.classes,
        "items": {split: int((data.splits == split).sum()) for split in SPLITS},
        "left_out": dict(data.left_out),
        "notes": notes_of(scores, about),
        "recommended": choice.method,
        "tied": choice.tied,
        "advice": str(choice),
        "methods": as_record(scores),
    }
    write_json(folder / "metrics.json", {"version": FORMAT_VERSION, "bayes_llcm": __version__} | summary)
    pictures = {name: _cached_confusion(folder, each, data) for name, each in scores.items()}
    write_bytes(folder / "report.html", render(scores, pictures, data, about).encode(errors="backslashreplace"))
    for path in (folder / "scores").iterdir():
        if _KEPT_FILE.fullmatch(path.name) and all(path.stem != each.key for each in scores.values()):
            path.unlink()


def _cached_confusion(folder: Path, scores: MethodScores, data: Items) -> bytes:
    """Keeps the scores with their confusion matrix, which takes as long to draw as they do to compute."""
    write_bytes(folder / "scores" / f"{scores.key}.json", json.dumps(_record(scores)).encode())
    if not (path := folder / "scores" / f"{scores.key}.svg").is_file():
        write_bytes(path, as_svg(plot_confusion(scores.trials[0].test.load(), data.part("test").labels)))
    return path.read_bytes()


def _record(scores: MethodScores) -> dict[str, Any]:
    record = {each.name: getattr(scores, each.name) for each in fields(scores) if each.name != "trials"}
    for part in _RESAMPLED:
        record[part] = {name: vars(metric) | {"draws": metric.draws.tolist()} for name, metric in record[part].items()}
    validation = [scores.validation.value, scores.validation.draws.tolist()]
    return record | {"confusion": scores.confusion.tolist(), "validation": validation}


def _read(folder: Path | None, key: str, trials: list[Trial]) -> MethodScores | None:
    """The file only saves time, so a damaged one, or one of an earlier release, counts as absent."""
    if folder is None:
        return None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = parse_json((folder / "scores" / f"{key}.json").read_bytes())
        for part in _RESAMPLED:
            record[part] = {
                name: Resampled(**each | {"draws": np.array(each["draws"])}) for name, each in record[part].items()
            }
        record["validation"] = Resampled(record["validation"][0], np.array(record["validation"][1]))
        return MethodScores(**record | {"key": key, "trials": trials, "confusion": np.array(record["confusion"])})
    return None
