"""How often the certificate of a whole review is false, teaching included, on made-up surveys."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from common import harness, plots, study
from common.records import Result
from common.tables import provenance, table
from matplotlib.figure import Figure
from scipy import stats

import bayes_llcm as bl

CLASSES, FEATURES, TRAINING = 3, 6, 60
SURVEYS = ("Like the training data", "Shifted, with an unseen class", "A useless model", "Confident errors")
OPTIONS: dict[str, dict[str, Any]] = {
    "The defaults": {},
    "`confidence=0.8`": {"confidence": 0.8},
    "`audit=100`": {"audit": 100},
    "`k=1`": {"k": 1.0},
}


@dataclass(frozen=True)
class Settings:
    reviews: Annotated[int, "For each kind of survey with each option."] = 65
    items: Annotated[int, "The size of a survey."] = 300
    max_error: Annotated[float, "The budget, among all the final labels."] = 0.05


BUDGETS = {"paper": Settings(1000, 2000), "laptop": Settings(), "smoke": Settings(1, 20)}


def drawn(kind: str, count: int, picker: np.random.Generator, is_survey: bool) -> tuple[np.ndarray, np.ndarray]:
    """Classes are Gaussian clouds around their own axes."""
    is_shifted = is_survey and kind == "Shifted, with an unseen class"
    y = picker.integers(CLASSES + is_shifted, size=count)
    apart = {"A useless model": 0, "Confident errors": 6}.get(kind, 2.5)
    x = apart * np.eye(FEATURES)[y] + picker.normal(size=(count, FEATURES)) + is_shifted * picker.normal(size=FEATURES)
    if is_survey and kind == "Confident errors":  # Neither teaching nor the ranking can find these.
        y = (y + (picker.random(count) < 0.09)) % CLASSES
    return x.astype(np.float32), y


def reviewed(model: bl.PosteriorPredictive, x: np.ndarray, y: np.ndarray, **options: Any) -> tuple[bool, float]:
    """Whether the certificate is false, and the share that it accepts."""
    certificate = bl.review_survey(model, x, lambda items: y[items.index], **options)
    return bool((certificate.labels != y).sum() > options["max_error"] * len(y)), float(certificate.accepted.mean())


def measure(run: study.Run[Settings]) -> Result:
    if run.flags.data:
        raise bl.InputError("This study makes up its own surveys. Leave out --data.")
    warnings.simplefilter("ignore", bl.ResultWarning)
    picker, settings, cells = np.random.default_rng(run.seed), run.settings, []
    for kind in SURVEYS:
        for title, options in OPTIONS.items():
            harness.say(f"{kind}: {title}")
            # k needs members that differ. Elsewhere one head is the quickest method.
            method = bl.LastLayerLaplace(members=10, prior_scale=4) if "k" in options else bl.SingleHead(prior_scale=4)
            model, outcomes = bl.fit_survey(drawn(kind, TRAINING, picker, False), method).predictive, []
            for _ in range(settings.reviews):
                survey, seed = drawn(kind, settings.items, picker, True), int(picker.integers(2**32))
                outcomes.append(reviewed(model, *survey, max_error=settings.max_error, seed=seed, **options))
            false, accepted = np.transpose(outcomes)
            cells.append({"survey": kind, "option": title, "false": int(false.sum()), "accepted": accepted.mean()})
    return {"cells": cells}


def summed(record: Result, name: str | None = None) -> Result:
    """Over the cells of one kind of survey or one option; or over all."""
    cells = [cell for seed in record["by_seed"] for cell in seed["cells"]]
    cells = [cell for cell in cells if name in (None, cell["survey"], cell["option"])]
    reviews, false = len(cells) * record["settings"]["reviews"], sum(cell["false"] for cell in cells)
    low, high = stats.binomtest(false, reviews).proportion_ci()
    allowed = np.mean([1 - OPTIONS[cell["option"]].get("confidence", 0.9) for cell in cells])
    found = {"reviews": reviews, "false": false / reviews, "low": low, "high": high, "allowed": allowed}
    return found | {"accepted": np.mean([cell["accepted"] for cell in cells])}


def numbers(record: Result) -> Result:
    return {"all": summed(record)}


def tables(record: Result) -> dict[str, str]:
    forms = ("{reviews:,}", "{false:.1%} ({low:.1%} to {high:.1%})", "{allowed:.1%}", "{accepted:.0%}")
    rows = [[name, *(form.format(**summed(record, name)) for form in forms)] for name in (*SURVEYS, *OPTIONS)]
    header = ["Survey or option", "Reviews", "False certificates, with a 95% interval", "Allowed", "Labels accepted"]
    return {"False certificates": f"{table(header, rows)}\n\n{provenance(record)}"}


def figures(record: Result) -> dict[str, Figure]:
    figure, rows = Figure(figsize=(6, 3)), {name: summed(record, name) for name in (*SURVEYS, *OPTIONS)}
    axes = figure.add_subplot(xlabel="The share of false certificates, with its 95% interval")
    plots.dots(axes, {name: row | {"value": row["false"]} for name, row in rows.items()})
    plots.dots(axes, {name: row["allowed"] for name, row in rows.items()}, marker="|", label="Allowed")
    axes.legend()
    return {"false": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data="Not used: the surveys are made up.", device="cpu")
