"""How soon a review gives the next item, with and without a refit running. Run it on an idle machine."""

import os
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from common import plots, study
from common.features import Members
from common.records import Result
from common.tables import provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl
from bayes_llcm.survey.review.app import create_app
from bayes_llcm.survey.review.flow import Review, open_review
from bayes_llcm.survey.review.options import ReviewOptions

CLASSES, TRAINING = 10, 500
STATES = {"idle": "Between refits", "refitting": "While a refit runs"}


@dataclass(frozen=True)
class Settings:
    items: Annotated[int, "The size of the survey."] = 100_000
    width: Annotated[int, "The number of features."] = 384
    refits: Annotated[int, "The expert answers until this many have ended."] = 3
    pause: Annotated[float, "Seconds between two answers."] = 0.05
    members: Members = 100


BUDGETS = {"paper": Settings(refits=10), "laptop": Settings(), "smoke": Settings(300, 12, 1, 0.01, 3)}


def waits(review: Review, truth: np.ndarray, settings: Settings) -> dict[str, list[float]]:
    """Milliseconds from sending an answer to having the next item, which includes saving the answer to the disk."""
    client = create_app(review, "token").test_client()

    def call(action: str, **body: Any) -> Any:
        return client.post(f"/token/api/{action}", json={"queue": "review", "skipped": []} | body).json

    state, found = call("state"), {name: list[float]() for name in STATES}
    while state["items"] and state["version"] <= settings.refits:
        time.sleep(settings.pause)
        item, was_refitting, start = state["items"][0], state["refitting"], time.perf_counter()
        state = call("answer", items=[[item["id"], None]], label=str(truth[int(item["name"])]))
        found["refitting" if was_refitting or state["refitting"] else "idle"].append(
            1000 * (time.perf_counter() - start)
        )
    client.application.extensions["refitter"].wait()
    return found


def measure(run: study.Run[Settings]) -> Result:
    if run.flags.data:
        raise bl.InputError("This study makes up its own survey. Leave out --data.")
    settings, picker, folder = run.settings, np.random.default_rng(run.seed), run.scratch / str(run.seed)
    y = picker.integers(CLASSES, size=TRAINING + settings.items)
    x = picker.standard_normal((len(y), settings.width), dtype=np.float32)
    x[np.arange(len(y)), y] += 2.5
    bl.fit_survey((x[:TRAINING], y[:TRAINING]), members=settings.members, out=folder / "model", device="cpu")
    review = open_review(ReviewOptions(folder / "model", x[TRAINING:], device="cpu"))
    with closing(review.session.store):
        found = waits(review, y[TRAINING:], settings)
    quantiles = {"median": 0.5, "p95": 0.95, "most": 1}
    summary = {
        name: {"answers": len(times), "quick": np.mean(np.array(times) <= 100)}
        | {key: np.quantile(times, share) for key, share in quantiles.items()}
        for name, times in found.items()
    }
    return summary | {"load": os.getloadavg()[0] if hasattr(os, "getloadavg") else None}


def tables(record: Result) -> dict[str, str]:
    forms = ("{answers:,}", "{median:.0f}", "{p95:.0f}", "{most:.0f}", "{quick:.1%}")
    rows = [[title, *(form.format(**record[name]) for form in forms)] for name, title in STATES.items()]
    header = ["", "Answers", "Median, ms", "95th percentile", "Longest", "Within 100 ms"]
    load = "" if record["load"] is None else f" The machine's load average was {record['load']:.1f}."
    return {"The next item": f"{table(header, rows)}\n\n{provenance(record)}{load}"}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(6, 1.6))
    axes = figure.add_subplot(xlabel="Milliseconds to the next item: median, and up to the 95th percentile")
    rows = {title: record[name] for name, title in STATES.items()}
    plots.dots(
        axes, {title: {"value": row["median"], "low": row["median"], "high": row["p95"]} for title, row in rows.items()}
    )
    return {"waits": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data="Not used: the survey is made up.", device="cpu")
