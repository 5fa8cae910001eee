"""How often the intervals of `survey_cover` hold a site's true cover, and how often two like sites seem to differ."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from common import plots, study, surveys
from common.records import Result
from common.simulated_photos import POINTS, photos
from common.surveys import Survey
from common.tables import number, table
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import bayes_llcm as bl
from bayes_llcm.datasets.classes import class_names
from bayes_llcm.decisions.audit import sampling_of
from bayes_llcm.decisions.cover import numbered
from bayes_llcm.decisions.shares import shares_of


@dataclass(frozen=True)
class Settings(surveys.Settings):
    photos: Annotated[tuple[int, ...], "At each site."] = (5, 10, 20, 50)
    points: Annotated[int, "In each photo."] = 50
    labelset: Annotated[str | None, "A merge file. With it, also what audits accept before and after merging."] = None


BUDGETS = {
    "paper": Settings(survey="simulated", audits=5000),
    "laptop": Settings(survey="simulated", audits=400),
    "smoke": Settings(survey="simulated", items=400, audits=2, members=3, photos=(5,)),
}
SITES, RARE, MISTAKEN = 4, 0.02, 0.25
CASES = ("People", "Audited", "Audited, biased")
RARE_CLASS = (0.1, 0.1)  # Made-up photos get one more class, in this share of them and of their points.


def seabed(run: study.Run[Settings]) -> Survey:
    """The photos that every site is drawn from."""
    if run.settings.survey != "simulated":
        return surveys.predicted(run)
    picker = np.random.default_rng(run.seed)
    made = photos(run.settings.items // POINTS, picker)
    probs, has_it = np.pad(made.stack.mean().numpy(), [(0, 0), (0, 1)]), picker.random(made.groups.max() + 1)
    is_rare = (has_it[made.groups] < RARE_CLASS[0]) & (picker.random(len(probs)) < RARE_CLASS[1])
    return Survey(probs, np.where(is_rare, probs.shape[1] - 1, made.labels), made.groups)


def drawn(pool: Survey, count: int, points: int, picker: np.random.Generator) -> Survey:
    """Photos, and points in each, both with replacement. `pool` is in the order of its photos."""
    sizes = np.bincount(pool.groups)
    chosen = picker.integers(len(sizes), size=count).repeat(points)
    survey = pool[(sizes.cumsum() - sizes)[chosen] + picker.integers(sizes[chosen])]
    return Survey(survey.probs, survey.truth, np.arange(count).repeat(points))


def outcomes(
    pool: Survey, truth: np.ndarray, count: int, case: str, settings: Settings, picker: np.random.Generator
) -> np.ndarray:
    """Of one survey, over (outcomes, sites, classes). A biased classifier is scored at its one bad site."""
    survey = drawn(pool, SITES * count, settings.points, picker)
    sites, nothing = survey.groups // count, np.zeros(len(survey), dtype=bool)
    if case == "Audited, biased":  # It is sure that some of the commonest class is the next commonest.
        first, second = np.argsort(-truth)[:2]
        mistaken = (sites == 0) & (survey.truth == first) & (picker.random(len(survey)) < MISTAKEN)
        survey.probs[np.ix_(mistaken, [first, second])] = survey.probs[np.ix_(mistaken, [second, first])]
    answered, sampling = ~nothing, (nothing, nothing)
    if case != "People":
        audit = bl.Audit(survey.stack, settings.max_error, seed=int(picker.integers(2**32)))
        audit.record(audit.sample, survey.truth[audit.sample])
        certificate = audit.certificate()
        audit.review(certificate.to_review, survey.truth[certificate.to_review])
        answered, sampling = ~certificate.accepted, sampling_of(audit)
    names, labels = numbered(range(len(truth)), survey.probs.argmax(1), survey.truth, answered, *sampling)
    shares = shares_of(labels, sites, np.array([name is not None for name in names]), survey.groups)
    low, high = (each[:, :-1] for each in shares.interval())
    _, least, most = (each[:, :-1] for each in shares.difference(np.arange(SITES), np.arange(SITES) ^ 1))
    found = [(low <= truth) & (truth <= high), (least > 0) | (most < 0), high - low]
    found += [shares.is_rough[:, :-1], shares.is_unlike[:, :-1]]
    return np.array(found, dtype=float)[:, : 1 if case == "Audited, biased" else SITES]


def summary(found: np.ndarray, truth: np.ndarray) -> Result:
    holds, differs, width, rough, unlike = found
    common, rare = truth >= RARE, truth < RARE
    by_class = holds.mean(0)
    return {
        "common": by_class[common].mean(),
        "least": by_class[common].min(),
        "most": by_class[common].max(),
        "rare": by_class[rare].min() if rare.any() else None,
        "rare_noted": rough[:, rare].mean() if rare.any() else None,
        "differs": differs[:, common].mean(),
        "differs_most": differs.mean(0).max(),
        "width": width[:, common].mean(),
        "unlike": unlike.max(1).mean(),
    }


def measure(run: study.Run[Settings]) -> Result:
    settings, picker, pool = run.settings, np.random.default_rng([run.seed, 1]), seabed(run)
    pool = pool[np.argsort(pool.groups, kind="stable")]
    weights = 1 / np.bincount(pool.groups)[pool.groups]
    truth = np.bincount(pool.truth, weights, pool.probs.shape[1]) / weights.sum()
    cases: Result = {case: {} for case in CASES}
    for case in CASES:
        for count in settings.photos:
            found = [outcomes(pool, truth, count, case, settings, picker) for _ in range(settings.audits)]
            cases[case][str(count)] = summary(np.concatenate(found, 1), truth)
    results = {"cases": cases, "truth": truth}
    if settings.labelset:
        classes = np.unique(run.load().labels).tolist()
        groups: dict[Any, Any] = dict(enumerate(class_names(classes, settings.labelset).values()))
        merged = pool.stack.merge(groups), np.array(list(groups.values()))[pool.truth]
        results["merge"] = {"classes": audited(pool.stack, pool.truth, settings), "groups": audited(*merged, settings)}
    return results


def audited(stack: bl.MemberStack, truth: np.ndarray, settings: Settings) -> Result:
    """The median share of the labels that an audit leaves to the machine."""
    accepted = []
    for seed in range(settings.audits):
        audit = bl.Audit(stack, settings.max_error, seed=seed)
        audit.record(audit.sample, truth[audit.sample])
        accepted.append(audit.certificate().accepted.mean())
    accuracy = bl.evaluate(stack, truth)["accuracy"]
    return {"count": len(stack.classes), "accuracy": accuracy, "accepted": np.median(accepted)}


def rows_of(record: Result) -> list[tuple[str, str, Result]]:
    return [(case, count, row) for case, rows in record["cases"].items() for count, row in rows.items()]


def numbers(record: Result) -> Result:
    rows = [row for *_, row in rows_of(record)]
    common = [row["common"] for row in rows]
    return {
        "lowest": min(common),
        "highest": max(common),
        "least": min(row["least"] for row in rows),
        "most": max(row["most"] for row in rows),
        "differs": max(row["differs"] for row in rows),
        "differs_most": max(row["differs_most"] for row in rows),
    }


def tables(record: Result) -> dict[str, str]:
    columns = {"common": "Holds: common", "least": "Least", "most": "Most", "rare": "Holds: rare"}
    columns |= {"rare_noted": "Rare, with a note", "differs": "False differences"}
    columns |= {"differs_most": "Their most", "width": "Width"}
    rows = [[*names, *(number(row[key], ".1%") for key in columns)] for *names, row in rows_of(record)]
    return {"Settings": surveys.described(record), "Cover": table(["Labels", "Photos", *columns.values()], rows)}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(6, 3))
    axes = figure.add_subplot(xlabel="Photos at a site", ylabel="Intervals that hold, common classes")
    for case, rows in record["cases"].items():
        plots.curve(axes, list(map(int, rows)), [row["common"] for row in rows.values()], label=case)
    axes.axhline(0.9, color="grey", linewidth=0.8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    return {"holds": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, variant=lambda settings: settings.survey)
