"""The share of a survey that the expert answers, beside a fixed lesson. The true labels stand in for the expert."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from common import harness, plots, study
from common.features import DINO, Backbone, Features, Members
from common.records import Result
from common.tables import provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

FLOWS = {"fixed": "A fixed lesson", "review": "`review_survey`"}
FIRST_AUDIT = 0.92  # The confidence at which a review tests its first audit.


@dataclass(frozen=True)
class Settings:
    labels: Annotated[tuple[int, ...], "Training labels. The other items are the survey."] = (400, 1500)
    lesson: Annotated[int, "The most answers in the fixed lesson."] = 200
    max_error: Annotated[float, "The budget, among all the final labels."] = 0.05
    members: Members = 100
    backbone: Backbone = DINO
    features: Features = "layers"


BUDGETS = {"paper": Settings(), "laptop": Settings(members=32), "smoke": Settings((100,), members=3)}


def outcome(certificate: bl.Certificate, truth: np.ndarray, taught: int) -> Result:
    wrong = certificate.accepted & (certificate.labels != truth)
    return {"answered": 1 - certificate.accepted.mean(), "taught": taught / len(truth), "wrong": wrong.mean()}


def by_review(model: bl.PosteriorPredictive, x: np.ndarray, truth: np.ndarray, max_error: float, seed: int) -> Result:
    answers = Counter[str]()

    def expert(items: pd.DataFrame) -> np.ndarray:
        answers.update(items["step"])
        return truth[items.index]

    return outcome(bl.review_survey(model, x, expert, max_error, seed=seed), truth, answers["teach"])


def by_fixed_lesson(
    model: bl.PosteriorPredictive, train: study.Pair, x: np.ndarray, truth: np.ndarray, settings: Settings, seed: int
) -> Result:
    """The expert answers the hardest tenth, up to `lesson`. The model is refitted once, in place, and audited."""
    taught = bl.review_order(model(x), x)[: min(settings.lesson, len(x) // 10)]
    assert isinstance(model.method, bl.AnchoredLLCM)
    method = model.method.refit(np.r_[train[0], x[taught]], np.r_[train[1], truth[taught]])
    refitted = bl.PosteriorPredictive(method, model.average, model.temperature)
    stack = refitted(x)
    rare = stack.to_frame()["label"].isin(refitted.rare_classes or ()).to_numpy()
    known = (taught, truth[taught])
    audit = bl.Audit(stack, settings.max_error, seed=seed, known=known, never=rare, confidence=FIRST_AUDIT)
    audit.record(audit.sample, truth[audit.sample])
    return outcome(audit.certificate(), truth, len(taught))


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    data, settings, found = run.load(), run.settings, {}
    features = run.features(data, settings.backbone, features=settings.features)
    x, y = features.numpy(), np.array(data.labels.tolist())
    # The training labels are whole photos or dives, as far as the data names them.
    groups = pd.factorize(np.arange(len(y)) if data.groups is None else data.groups)[0]
    order = np.argsort(np.random.default_rng(run.seed).permutation(groups.max() + 1)[groups], kind="stable")
    for count in settings.labels:
        harness.say(f"{count} labels")
        train, survey = order[:count], order[count:]
        model = bl.fit_survey((x[train], y[train], groups[train]), members=settings.members, seed=run.seed).predictive
        review = by_review(model, x[survey], y[survey], settings.max_error, run.seed)
        fixed = by_fixed_lesson(model, (features[train], y[train]), x[survey], y[survey], settings, run.seed)
        found[str(count)] = {"survey": len(survey), "review": review, "fixed": fixed}
    return {"cases": found}


def over_the_seeds(record: Result, labels: str, flow: str, name: str) -> np.ndarray:
    return np.array([each["cases"][labels][flow][name] for each in record["by_seed"]])


def numbers(record: Result) -> Result:
    """The median share that the expert answers."""
    return {
        labels: {flow: np.median(over_the_seeds(record, labels, flow, "answered")) for flow in FLOWS}
        for labels in record["cases"]
    }


def tables(record: Result) -> dict[str, str]:
    rows = []
    for labels, case in record["cases"].items():
        for flow, title in FLOWS.items():
            answered, taught, wrong = (over_the_seeds(record, labels, flow, name) for name in case[flow])
            share = f"{np.median(answered):.1%} ({answered.min():.0%} to {answered.max():.0%})"
            over = f"{(wrong > record['settings']['max_error']).sum()} of {len(wrong)}"
            sizes = [f"{int(labels):,}", f"{case['survey']:,}"]
            rows.append([*sizes, title, share, f"{np.median(taught):.0%}", f"{np.median(wrong):.1%}", over])
    header = ["Training labels", "Survey", "Flow", "The expert answers", "Teaching", "Wrong", "Over the budget"]
    return {"Answers": f"{table(header, rows)}\n\n{provenance(record)}"}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(6, 2))
    axes = figure.add_subplot(xlabel="The share of the survey that the expert answers: mean and deviation")
    for shift, (flow, title) in zip((-0.1, 0.1), FLOWS.items(), strict=True):
        rows = {f"{labels} labels": case[flow]["answered"] for labels, case in record["cases"].items()}
        plots.dots(axes, rows, shift, label=title.strip("`"))
    figure.legend(loc="outside upper right", ncols=2)
    return {"answered": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, seeds={"paper": 15, "laptop": 7})
