"""A comparison's report and figures on disk."""

from dataclasses import replace
from pathlib import Path

from bayes_llcm._common.files import write_bytes, write_csv, write_json
from bayes_llcm._common.labels import rare_classes
from bayes_llcm._common.runtime import digest
from bayes_llcm._version import __version__
from bayes_llcm.comparison.folder import FORMAT_VERSION, SCORED, Results
from bayes_llcm.comparison.report.analysis import MethodScores, as_record, as_truth, score_method
from bayes_llcm.comparison.report.choice import choose, recommendations
from bayes_llcm.comparison.report.page import notes_of, render
from bayes_llcm.datasets.splits import SPLITS


def scores_of(results: Results, known: dict[str, MethodScores]) -> dict[str, MethodScores]:
    """Only what is not `known` is computed. It then joins `known`."""
    data, train = results.data, results.data.part("train")
    rare = rare_classes(train.labels, train.photo_numbers)
    truth = {split: as_truth(data.part(split).labels, data.part(split).groups) for split in SCORED}
    truth |= {name: as_truth(**each) for name, each in results.about["shifted"].items()}
    scores = {}
    for name, trials in results.trials.items():
        stacks = (stack.digest for trial in trials for stack in trial.stacks.values())
        if (key := digest(repr([list(trial.shifted) for trial in trials]), *stacks)) not in known:
            known[key] = score_method(trials, truth, rare)
        scores[name] = replace(known[key], trials=trials)  # Their files and details may have changed.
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
        "recommendations": recommendations(scores, about["unfamiliar"]),
        "methods": as_record(scores),
    }
    write_json(folder / "metrics.json", {"version": FORMAT_VERSION, "bayes_llcm": __version__} | summary)
    write_bytes(folder / "report.html", render(scores, data, about).encode(errors="backslashreplace"))
