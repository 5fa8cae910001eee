"""How often an audit's promise breaks, and how much it leaves to the machine, beside a plain hypergeometric test."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from common import harness, plots, study, surveys
from common.records import Result
from common.surveys import Survey
from common.tables import number, table
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter
from scipy import stats

import bayes_llcm as bl
from bayes_llcm.decisions.audit_design import Among


@dataclass(frozen=True)
class Settings(surveys.Settings):
    hard_cases: Annotated[bool, "Also a shifted survey, a useless model, and one just over the budget."] = True


BUDGETS = {"paper": Settings(audits=5000), "laptop": Settings(), "smoke": Settings(items=500, audits=3, members=3)}
PROMISES: dict[Among, str] = {"survey": "all labels", "machine": "the machine's"}
PLAIN_SAMPLE = {"survey": 300, "machine": 600}
GOOD_ENOUGH = 1 / 3  # The impatient expert stops once this share is accepted.
AS_IT_IS = "As it is"
Outcome = tuple[bool, float]  # Whether the promise broke, and the share left to the machine.


def cases(pool: Survey, settings: Settings, picker: np.random.Generator) -> dict[str, Callable[[], Survey]]:
    def as_it_is() -> Survey:
        return pool[picker.integers(len(pool), size=settings.items)] if settings.survey == "held-out" else pool

    def shifted() -> Survey:
        unseen = picker.permutation(pool.probs.shape[1]) < pool.probs.shape[1] / 5
        probs = (pool.probs + 1e-12) * ~unseen
        return replace(pool, probs=probs / probs.sum(1, keepdims=True)).skewed(len(as_it_is()), picker)

    def useless() -> Survey:
        survey = as_it_is()
        return replace(survey, truth=picker.permutation(survey.truth))

    def borderline() -> Survey:
        """The hardest case: accepting everything would only just break the promise."""
        survey = as_it_is()
        wrong = picker.permutation(len(survey)) < 1.1 * settings.max_error * len(survey)
        return replace(survey, truth=survey.probs.argmax(1) + wrong)

    hard = {"Unseen classes, skewed shares": shifted, "A useless model": useless, "Just over the budget": borderline}
    return {AS_IT_IS: as_it_is} | (hard if settings.hard_cases else {})


def outcome(accepted: np.ndarray, wrong: np.ndarray, among: Among, max_error: float) -> Outcome:
    whole = len(wrong) if among == "survey" else accepted.sum()
    return bool(wrong[accepted].sum() > max_error * whole + 1e-9), float(accepted.mean())


def audited(survey: Survey, among: Among, max_error: float, seed: int) -> tuple[list[Outcome], int]:
    """What the certificate would give at each look, and the size of the sample."""
    audit, wrong = bl.Audit(survey.stack, max_error, among, seed), survey.probs.argmax(1) != survey.truth
    outcomes = []
    for rows in np.split(audit.sample, np.ceil(len(audit.sample) * np.array([0.25, 0.5, 0.75])).astype(int)):
        audit.record(rows, survey.truth[rows])
        outcomes.append(outcome((certificate := audit.certificate()).accepted, wrong, among, max_error))
        if audit.done:
            break
    return outcomes, certificate.sampled


def plain(wrong: np.ndarray, among: Among, max_error: float, picker: np.random.Generator) -> Outcome:
    """One sample of a fixed size, and a test at every hundredth of the ranking. `wrong` runs from the surest item."""
    items = len(wrong)
    sampled = picker.permutation(items) < PLAIN_SAMPLE[among]
    # Among the machine's labels, an earlier start would have too few answers to pass.
    cuts = np.arange(1 if among == "survey" else 20, 101) * items // 100
    drawn, found = sampled.cumsum()[cuts - 1], (sampled & wrong).cumsum()[cuts - 1]
    too_many = np.floor(max_error * (items if among == "survey" else cuts)) + 1
    chance = np.where(too_many > cuts, 0, stats.hypergeom.cdf(found, cuts, np.minimum(too_many, cuts), drawn))
    cut = cuts[np.logical_and.accumulate(chance <= 0.1)].max(initial=0)
    return outcome((np.arange(items) < cut) & ~sampled, wrong, among, max_error)


def hindsight(wrong: np.ndarray, among: Among, max_error: float) -> float:
    cuts = np.arange(1, len(wrong) + 1)
    return cuts[wrong.cumsum() <= max_error * (len(wrong) if among == "survey" else cuts)].max(initial=0) / len(wrong)


def summary(outcomes: list[Outcome]) -> Result:
    broken, shares = np.transpose(outcomes)
    low, median, high = np.quantile(shares, [0.1, 0.5, 0.9])
    return {"broken": broken.mean(), "nothing": (shares == 0).mean(), "median": median, "low": low, "high": high}


def trials(draw: Callable[[], Survey], among: Among, settings: Settings, picker: np.random.Generator) -> Result:
    found: dict[str, list[Outcome]] = {"audit": [], "impatient": [], "worst": [], "plain": []}
    sizes, best = [], []
    for _ in range(settings.audits):
        survey = draw()
        looks, size = audited(survey, among, settings.max_error, int(picker.integers(2**32)))
        wrong = (survey.probs.argmax(1) != survey.truth)[np.argsort(-survey.probs.max(1))]
        found["audit"].append(looks[-1])
        found["impatient"].append(next((look for look in looks if look[1] >= GOOD_ENOUGH), looks[-1]))
        found["worst"].append(next((look for look in looks if look[0]), looks[-1]))
        found["plain"].append(plain(wrong, among, settings.max_error, picker))
        sizes.append(size)
        best.append(hindsight(wrong, among, settings.max_error))
    return {name: summary(each) for name, each in found.items()} | {"sample": np.median(sizes), "best": np.median(best)}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore")
    picker, pool, found = np.random.default_rng(run.seed), surveys.predicted(run), {}
    for name, draw in cases(pool, run.settings, picker).items():
        harness.say(name)
        found[name] = {among: trials(draw, among, run.settings, picker) for among in PROMISES}
    return {"cases": found, "pool": len(pool), "accuracy": (pool.probs.argmax(1) == pool.truth).mean()}


def rows_of(record: Result) -> list[tuple[str, str, Result]]:
    return [(name, words, case[among]) for among, words in PROMISES.items() for name, case in record["cases"].items()]


def numbers(record: Result) -> Result:
    """How often a promise broke for an expert who stops at the worst moment, in the case where it broke most."""
    return {"most_broken": with_interval(max(row["worst"]["broken"] for *_, row in rows_of(record)), record)}


def with_interval(share: float, record: Result) -> Result:
    """A share of the audits, with its exact 95% interval."""
    audits = record["settings"]["audits"]
    low, high = stats.binomtest(round(share * audits), audits).proportion_ci()
    return {"value": share, "low": low, "high": high}


def tables(record: Result) -> dict[str, str]:
    def shares(row: Result, *keys: str) -> list[str]:
        return [number(row[key], ".1%") for key in keys]

    saved, broken = [], []
    for name, words, row in rows_of(record):
        ours, theirs = (shares(row[method], "median", "nothing") for method in ("audit", "plain"))
        saved.append([words, name, number(row["sample"], ",.0f"), *ours, *theirs, *shares(row, "best")])
        experts = [number(row[expert]["broken"], ".1%") for expert in ("audit", "impatient", "worst", "plain")]
        broken.append([words, name, *experts])
    header = [
        "Sample",
        "Left to the machine",
        "Accepts nothing",
        "Plain test: left",
        "Plain test: nothing",
        "With hindsight",
    ]
    return {
        "Settings": f"The model is right on {number(record['accuracy'], '.1%')}. {surveys.described(record)}",
        "Left to the machine": table(["Among", "Survey", *header], saved),
        "Broken": table(
            ["Among", "Survey", "Finishes", "Stops when it looks good", "Stops at the worst moment", "Plain test"],
            broken,
        ),
    }


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(8.5, 3.4))
    left, right = figure.subplots(1, 2, sharey=True)
    rows = {f"{name} (among {words})": row for name, words, row in rows_of(record)}
    for method, label, shift in (("audit", "Audit", -0.15), ("plain", "Plain test", 0.15)):
        ranges = {name: row[method] | {"value": row[method]["median"]} for name, row in rows.items()}
        plots.dots(left, ranges, shift, label=label)
        plots.dots(right, {name: with_interval(row[method]["broken"], record) for name, row in rows.items()}, shift)
    right.axvline(0.1, color="grey", linestyle=":")
    left.set_xlabel("Left to the machine:\nmedian, and 10th to 90th percentile")
    right.set_xlabel("Promise broken,\nwith its 95% interval")
    right.xaxis.set_major_locator(MultipleLocator(0.05))
    for axes in (left, right):
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside upper right", ncols=2)
    return {"shares": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, variant=lambda settings: settings.survey)
