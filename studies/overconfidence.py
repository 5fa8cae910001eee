"""Table 3 of Tassi et al.: does averaging logits (AL), not probabilities (AP), harm an overconfident ensemble?

Short runs are not overconfident, so this trains for the paper's 100 epochs, and to afford that, on a subset.
"""

from common import plots, study, tassi
from common.records import Result
from common.tables import above, interval, pair, provenance, sign, table, together, verdict
from common.tassi_published import CALIBRATION, quoted
from common.tassi_scores import overconfidence
from matplotlib.figure import Figure

import bayes_llcm as bl

COLUMNS = {"accuracy": "Accuracy", "confidence": "Confidence", "nll": "NLL", "ece": "ECE", "brier": "Brier"}
ERRORS = ("nll", "ece", "brier")
STAGES = {"raw": "Before temperature", "tempered": "After temperature"}
BUDGETS = {
    "paper": tassi.Training("fashion-mnist"),
    "laptop": tassi.Training("fashion-mnist", width=16, depth=1, items=2000),
    "smoke": tassi.Training("fashion-mnist", **tassi.SMOKE),
}


def measure(run: study.Run[tassi.Training]) -> Result:
    data, resamples = tassi.Data.load(run, "training-set"), run.settings.resamples
    predictive = bl.PosteriorPredictive(tassi.fitted_ensemble(run, data, "weak"))
    test, held_out, labels = predictive(data.test[0]), predictive(data.validation[0]), data.test[1]
    results: Result = {"overconfidence": overconfidence(test, labels, resamples)}
    for stage in STAGES:
        stacks = {key: test.using(average=how) for key, how in tassi.AVERAGES.items()}
        for key, how in tassi.AVERAGES.items() if stage == "tempered" else ():
            temperature = bl.fit_temperature(held_out.using(average=how), data.validation[1])
            stacks[key] = test.using(average=how, temperature=temperature)
        metrics = {key: bl.evaluate(stack, labels) for key, stack in stacks.items()}
        results[stage] = {name: {key: each[name] for key, each in metrics.items()} for name in COLUMNS}
        results[stage]["logits_minus_probs"] = bl.bootstrap(
            stacks["AL"], labels, minus=stacks["AP"], metrics=list(COLUMNS), resamples=resamples
        )
    return results


def tables(record: Result) -> dict[str, str]:
    rows = [[title, *(pair(record[stage][name]) for name in COLUMNS)] for stage, title in STAGES.items()]
    if published := CALIBRATION.get((record["settings"]["dataset"], "weak", "Ensemble")):
        rows.insert(0, ["The paper", *map(quoted, published)])
    gaps = {stage: record[stage]["logits_minus_probs"] for stage in STAGES}
    differences = [
        [title, *(interval(gaps[stage][name], "+.2f", 100) for name in COLUMNS)] for stage, title in STAGES.items()
    ]
    cases = [gaps["raw"]] if above(record["overconfidence"]) else []
    claims = [
        ["Confidence minus accuracy by AP, × 100", interval(record["overconfidence"], "+.2f", 100)],
        ["The ensemble is overconfident", verdict([sign(record["overconfidence"])])],
        *([f"AL then raises its {COLUMNS[name]}", verdict(sign(gap[name]) for gap in cases)] for name in ERRORS),
        ["Table 3 as a whole", verdict(together(sign(gap[name]) for name in ERRORS) for gap in cases)],
    ]
    return {
        "Settings": provenance(record),
        "Table 3: weak regularisation, AP / AL": table(["× 100", *COLUMNS.values()], rows),
        "AL minus AP": table(["× 100", *COLUMNS.values()], differences),
        "Claims": table(["Claim", "Found"], claims),
    }


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(6, 2.4))
    axes = figure.add_subplot(xlabel="Averaging logits minus averaging probabilities; above 0 is worse")
    for (stage, label), shift in zip(STAGES.items(), (-0.12, 0.12), strict=True):
        gaps = record[stage]["logits_minus_probs"]
        plots.dots(axes, {COLUMNS[name]: gaps[name] for name in ERRORS}, shift, label=label)
    axes.axvline(0, color="grey", linewidth=0.8)
    figure.legend(loc="outside upper center", ncols=2)
    return {"harm": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data=tassi.DATA, variant=lambda settings: settings.dataset)
