"""One item at a time: BMA, the LLCM and one head, on the same features, splits and calibration."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, get_args

import pandas as pd
from common import harness, plots, study
from common.records import Result
from common.seeds import over_seeds
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

HEAD, BNN, LLCM = "Single head", "BNN", "LLCM"
CLEAN, FEW = "All labels", "Few labels"
METRICS = {"accuracy": "Accuracy", "nll": "NLL", "ece": "ECE", "aurc": "AURC", "aurc_critical_k": "AURC by critical k"}
UNSEEN_SCORES = {
    "confidence": "Confidence",
    "entropy": "Entropy",
    "novelty": "Novelty",
    "critical_k": "Critical k",
    "mutual_information": "Mutual information",
}
Corruption = Literal["blur", "haze", "noise"]


@dataclass(frozen=True)
class Settings:
    backbone: Annotated[str, "For images."] = "facebook/dinov2-small"
    features: Annotated[Literal["final", "layers"], "The backbone's last vector, or several depths."] = "final"
    members: Annotated[int, "For every method but the single head."] = 100
    prior_scale: Annotated[float | None, "With none, each method chooses its own."] = None
    epochs: Annotated[int | None, "The LLCM's. With none, the validation split chooses them."] = None
    steps: Annotated[int, "The BNN's steps of SVI."] = 1000
    few_share: Annotated[float, "The share of each class's labels that is kept when labels are few."] = 0.1
    unseen_share: Annotated[float, "The share of the classes that is left out of training."] = 0.2
    corruptions: Annotated[tuple[Corruption, ...], "Of the test images, at severity 2."] = get_args(Corruption)
    resamples: Annotated[int, "Of the bootstrap."] = 1000


BUDGETS = {
    "paper": Settings(features="layers"),
    "laptop": Settings(),
    "smoke": Settings("two-block-cnn", members=3, prior_scale=4, epochs=5, steps=10, resamples=20),
}


def methods(run: study.Run[Settings]) -> dict[str, Any]:
    """None has class weights, logit normalisation or label smoothing."""
    settings = run.settings
    prior: dict[str, Any] = {"prior_scale": settings.prior_scale}
    return {
        HEAD: bl.SingleHead(**prior),
        "Laplace": bl.LastLayerLaplace(members=settings.members, **prior),
        BNN: bl.LastLayerBNN(members=settings.members, steps=settings.steps, **prior),
        "Anchored LLCM": bl.AnchoredLLCM(members=settings.members, **prior),
        LLCM: bl.LLCM(members=settings.members, epochs=settings.epochs),
        "LLCM, loss of the mean": bl.LLCM(members=settings.members, epochs=settings.epochs, loss="loss-of-mean"),
    }


def compared(comparison: bl.Comparison, on: str, resamples: int) -> Result:
    """The comparison's own figures, with the paired differences that the study is about."""
    table, test, temperatures = comparison.table(on=on), comparison.data.part("test"), comparison.table()["temperature"]
    stacks = {name: comparison.stacks(name, on)[0].using(temperature=temperatures[name]) for name in table.index}
    groups = test.groups if test.groups is not None and len(set(test.groups)) > 1 else None

    def gap(first: str, second: str) -> bl.Intervals:
        return bl.bootstrap(
            stacks[first], test.labels, minus=stacks[second], groups=groups, metrics=list(METRICS), resamples=resamples
        )

    results = {
        name: dict(table.loc[name, [*METRICS, "confidence"]])
        | {"kept_at_2": bl.k_sigma(stack).accepted.mean(), "minus_head": None if name == HEAD else gap(name, HEAD)}
        for name, stack in stacks.items()
    }
    return {"methods": results, "llcm_minus_bnn": gap(LLCM, BNN)}


def thinned(data: bl.Items, share: float, seed: int) -> bl.Items:
    """That share of each class's training and validation items, rounded up."""
    frame = pd.DataFrame({"split": data.splits, "label": data.labels}).sample(frac=1, random_state=seed)
    groups = frame.groupby(["split", "label"])["label"]
    return data[
        ((groups.cumcount() < share * groups.transform("size")) | (frame["split"] == "test")).sort_index().to_numpy()
    ]


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.CollapseWarning)
    settings, data = run.settings, run.dataset()
    for flag, share in (("--few-share", settings.few_share), ("--unseen-share", settings.unseen_share)):
        if not 0 < share < 1:
            raise bl.InputError(f"{flag} must be between 0 and 1, not {share}.")
    classes = len(set(data.part("test").labels))
    if classes == 2:
        harness.say("Two classes leave none to be unseen, so that part is left out.")
    elif classes - (unseen := math.ceil(settings.unseen_share * classes)) < 2:
        raise bl.InputError(f"Two of the test split's {classes} classes must stay in training. Lower --unseen-share.")
    backbone: dict[str, Any] = (
        {"backbone": settings.backbone, "features": settings.features} if data.has_pictures else {}
    )
    compare: Any = partial(
        bl.compare, methods=methods(run), seed=run.seed, device=run.flags.device, progress=True, **backbone
    )
    corruptions = settings.corruptions if data.has_pictures else ()
    whole, few = compare(data, shifted=corruptions), compare(thinned(data, settings.few_share, run.seed))
    cases = (
        {CLEAN: (whole, "test")}
        | {name.capitalize(): (whole, f"{name} 2") for name in corruptions}
        | {FEW: (few, "test")}
    )
    aurocs = compare(data, unseen=unseen).table(on="unseen classes") if classes > 2 else pd.DataFrame()
    sizes = {
        name: [len(each.data.part(split)) for split in ("train", "validation")]
        for name, each in ((CLEAN, whole), (FEW, few))
    }
    return {
        "items": sizes | {"test": len(whole.data.part("test"))},
        "cases": {name: compared(each, on, settings.resamples) for name, (each, on) in cases.items()},
        "unseen": {name: {score: row[f"auroc_{score}"] for score in UNSEEN_SCORES} for name, row in aurocs.iterrows()},
    }


def gaps_to_head(case: Result, metric: str) -> Result:
    return {name: each["minus_head"][metric] for name, each in case["methods"].items() if name != HEAD}


def unseen_gaps(record: Result, score: str, heads_score: str) -> Result:
    """Each committee's AUROC minus the single head's. The intervals are over the draws of the unseen classes."""
    unseen = record["unseen"]
    others = {name: each[score] for name, each in unseen.items() if name != HEAD and each[score] is not None}
    return {name: over_seeds(auroc - unseen[HEAD][heads_score]) for name, auroc in others.items()}


def tables(record: Result) -> dict[str, str]:
    cases, names = record["cases"], list(record["cases"][CLEAN]["methods"])
    unused = ["corruptions"] if cases.keys() == {CLEAN, FEW} else []
    sections = {"Settings": provenance(record, unused)}
    for title, case in cases.items():
        rows = [
            [name, *(number(each[metric]) for metric in METRICS), number(each["kept_at_2"], ".1%")]
            for name, each in case["methods"].items()
        ]
        scores = table(["Method", *METRICS.values(), "Kept at k = 2"], rows)
        sections[title] = f"{scores}\n\nOn the test items, after calibration. For NLL, ECE and AURC, lower is better."
    rows = [[title, *(interval(case["llcm_minus_bnn"][each]) for each in METRICS)] for title, case in cases.items()]
    sections["LLCM minus BNN"] = table(["Case", *METRICS.values()], rows)
    for metric, title in METRICS.items():
        rows = [[case, *map(interval, gaps_to_head(each, metric).values())] for case, each in cases.items()]
        sections[f"{title} minus the single head's"] = table(["Case", *names[1:]], rows)
    rows = [[name, *(number(each[score]) for score in UNSEEN_SCORES)] for name, each in record["unseen"].items()]
    if rows:
        words = "Each score's AUROC for telling the test items of classes left out of training from the rest."
        sections["Unseen classes"] = f"{table(['Method', *UNSEEN_SCORES.values()], rows)}\n\n{words}"
    return sections


def figures(record: Result) -> dict[str, Figure]:
    panels = [(title, "NLL, lower is better", gaps_to_head(case, "nll")) for title, case in record["cases"].items()]
    if record["unseen"]:
        gaps = unseen_gaps(record, "entropy", "entropy")
        panels.append(("Unseen classes", "AUROC of entropy, higher is better", gaps))
    rows = math.ceil(len(panels) / 3)
    figure = Figure(figsize=(9, 0.3 + 2.1 * rows))
    figure.suptitle("Each method minus the single head")
    grid = figure.subplots(rows, 3, sharey=True).ravel()
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes, (title, label, gaps) in zip(grid, panels, strict=False):
        axes.axvline(0, color="grey", linewidth=0.8)
        plots.dots(axes, gaps)
        axes.set(title=title, xlabel=label)
    return {"gaps": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, seeds={"paper": 5, "laptop": 5})
