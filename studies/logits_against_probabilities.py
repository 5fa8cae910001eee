"""Tables 2, 3 and 4 of Tassi et al.: averaging probabilities (AP) against averaging logits (AL).

It also answers their open question: what is left of the difference once each average has its own temperature?
"""

from collections.abc import Iterable, Sequence
from typing import Any

from common import study, tassi
from common.records import Result
from common.tables import above, below, interval, opposite, pair, provenance, sign, table, together, verdict
from common.tassi_published import CALIBRATION, CONFIDENCE, quoted
from common.tassi_scores import CORRUPTED, each_case, measure_scores
from matplotlib.figure import Figure

COLUMNS = {"accuracy": "Accuracy", "confidence": "Confidence", "nll": "NLL", "ece": "ECE", "brier": "Brier"}
SETS = {"correct": "Correct"} | CORRUPTED
ERRORS = ("nll", "ece", "brier")
AFTER_TEMPERATURE = {
    "nll": "AL still calibrates better, by NLL",
    "ece": "AL still calibrates better, by ECE",
    "auroc": "AL still separates right from wrong worse",
}


def measure(run: study.Run[tassi.Settings]) -> Result:
    return {"scores": measure_scores(run)}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(11, 5.5))
    panels = figure.subplots(2, len(tassi.METHODS), sharex=True, sharey=True).flat
    for axes, (regularisation, name, method) in zip(panels, each_case(record), strict=True):
        for key, shift in (("AP", -0.2), ("AL", 0.2)):
            heights = [method["raw"]["sets"][each]["confidence"][key] for each in SETS]
            axes.bar([place + shift for place in range(len(SETS))], heights, 0.4, label=key)
        axes.set_title(f"{name}, {regularisation}", size=10)
        axes.set_xticks(range(len(SETS)), list(SETS.values()), rotation=45, ha="right")
    figure.supylabel("Mean confidence")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return {"confidence": figure}


def beside(name: str, ours: Iterable[str], published: Sequence[tuple[float, float]] | None) -> list[list[str]]:
    theirs = [[f"{name}, paper", *map(quoted, published)]] if published else []
    return [[name, *ours], *theirs]


def tables(record: Result) -> dict[str, str]:
    dataset, cases = record["settings"]["dataset"], each_case(record)
    calibration: dict[str, list[list[str]]] = {"strong": [], "weak": []}
    confidence, gaps, separation, others = [], [], [], []
    for regularisation, name, method in cases:
        raw, case = method["raw"], f"{name}, {regularisation}"
        ours = (pair({key: raw[key][metric] for key in tassi.AVERAGES}) for metric in COLUMNS)
        calibration[regularisation] += beside(name, ours, CALIBRATION.get((dataset, regularisation, name)))
        if regularisation == "strong":
            ours = (pair(raw["sets"][each]["confidence"]) for each in SETS)
            confidence += beside(name, ours, CONFIDENCE.get((dataset, name)))
        gaps.append([case, *(interval(raw["logits_minus_probs"][metric], "+.2f", 100) for metric in COLUMNS)])
        sets = [raw["sets"][each] for each in CORRUPTED]
        separation.append(
            [case, *(f"{pair(each['auroc'])}: {interval(each['logits_minus_probs'], '+.1f', 100)}" for each in sets)]
        )
        others.append([case, interval(method["overconfidence"], "+.2f", 100)])
    studied, new = (
        dict(claims([case for case in cases if case[1] in names], record["budget"]))
        for names in (tassi.METHODS[:3], tassi.METHODS[3:])
    )
    return {
        "Settings": provenance(record),
        "Table 2: strong regularisation, AP / AL": table(["× 100", *COLUMNS.values()], calibration["strong"]),
        "Table 3: weak regularisation, AP / AL": table(["× 100", *COLUMNS.values()], calibration["weak"]),
        "Table 4: confidence under strong regularisation, AP / AL": table(["× 100", *SETS.values()], confidence),
        "AL minus AP": table(["× 100", *COLUMNS.values()], gaps),
        "AUROC of correct against corrupted, AP / AL: AL minus AP": table(["× 100", *CORRUPTED.values()], separation),
        "Overconfidence, by AP": table(["× 100", "Confidence minus accuracy"], others),
        "Claims": table(
            ["Claim", "Ensemble, MCD and MMCD", "LLCM and last-layer BNN"],
            [[claim, studied[claim], new[claim]] for claim in studied],
        ),
        "In brief: claims": table(
            ["Claim", tassi.NAMES[dataset]], [row for row in studied.items() if "overconfident" not in row[0]]
        ),
        **in_brief(dataset, record["scores"]["strong"]),
        **after_temperature(dataset, cases),
    }


def after_temperature(dataset: str, cases: list[tuple[str, str, dict[str, Any]]]) -> dict[str, str]:
    gaps = {(name, how): method["tempered"]["logits_minus_probs"] for how, name, method in cases}
    studied = [gap for (name, _), gap in gaps.items() if name in tassi.METHODS[:3]]
    found = [[claim, verdict(opposite(sign(gap[key])) for gap in studied)] for key, claim in AFTER_TEMPERATURE.items()]
    columns = COLUMNS | {"auroc": "AUROC of right against wrong"}
    rows = [[", ".join(case), *(interval(gap[key], "+.2f", 100) for key in columns)] for case, gap in gaps.items()]
    return {
        "After temperature, AL minus AP": table(["× 100", *columns.values()], rows),
        "In brief: after temperature": table(["After temperature", tassi.NAMES[dataset]], found),
    }


def in_brief(dataset: str, methods: Result) -> dict[str, str]:
    """A column of ours and one of the paper's, to be set beside those of other data sets."""
    calibration = []
    for name, metric in [("Ensemble", "accuracy"), *((name, "ece") for name in methods)]:
        theirs = dict(zip(COLUMNS, CALIBRATION.get((dataset, "strong", name), ()), strict=False))
        ours = pair({key: methods[name]["raw"][key][metric] for key in tassi.AVERAGES})
        calibration.append([f"{COLUMNS[metric]}, {name}", ours, quoted(theirs[metric]) if theirs else "–"])
    confidence = [
        [title, pair(methods["Ensemble"]["raw"]["sets"][each]["confidence"]), quoted(theirs)]
        for (each, title), theirs in zip(SETS.items(), CONFIDENCE[dataset, "Ensemble"], strict=True)
    ]
    header = ["AP / AL × 100", tassi.NAMES[dataset], "The paper"]
    return {"In brief: Table 2": table(header, calibration), "In brief: Table 4": table(header, confidence)}


def claims(cases: list[tuple[str, str, dict[str, Any]]], budget: str) -> list[tuple[str, str]]:
    gaps = [method["raw"]["logits_minus_probs"] for _, _, method in cases]
    under = [gap for gap, (*_, method) in zip(gaps, cases, strict=True) if below(method["overconfidence"])]
    over = [gap for gap, (*_, method) in zip(gaps, cases, strict=True) if above(method["overconfidence"])]
    strong = [method for regularisation, _, method in cases if regularisation == "strong"]
    weak_ensemble = [method for regularisation, name, method in cases if (regularisation, name) == ("weak", "Ensemble")]
    if budget != "paper":  # A short run that is not overconfident says nothing about a long one.
        weak_ensemble = [method for method in weak_ensemble if above(method["overconfidence"])]
    sets = [method["raw"]["sets"][each] for method in strong for each in CORRUPTED]
    return [
        (
            "Strong regularisation gives underconfidence",
            verdict(opposite(sign(method["overconfidence"])) for method in strong),
        ),
        (
            "Weak regularisation gives an overconfident ensemble",
            verdict(above(each["overconfidence"]) for each in weak_ensemble),
        ),
        ("AL keeps the accuracy, within half a point", verdict(abs(gap["accuracy"]["value"]) < 0.005 for gap in gaps)),
        ("AL raises the confidence", verdict(sign(gap["confidence"]) for gap in gaps)),
        (
            "AL lowers NLL, ECE and Brier where AP is underconfident",
            verdict(opposite(together(sign(gap[key]) for key in ERRORS)) for gap in under),
        ),
        (
            "AL raises them where AP is overconfident",
            verdict(together(sign(gap[key]) for key in ERRORS) for gap in over),
        ),
        (
            "AL raises the confidence on corrupted images too",
            verdict(each["confidence"]["AL"] > each["confidence"]["AP"] for each in sets),
        ),
        (
            "AL separates correct from corrupted worse (the paper says that it can)",
            verdict(opposite(sign(each["logits_minus_probs"])) for each in sets),
        ),
    ]


if __name__ == "__main__":
    study.main(measure, tassi.BUDGETS, tables, figures, data=tassi.DATA, variant=lambda settings: settings.dataset)
