"""When a posterior is worth having: BMA, the LLCM and one head, on the same features, splits and calibration."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, get_args

import numpy as np
import torch
from common import harness, plots, study
from common.corruptions import Corruption, corrupted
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
    "largest_logit": "Largest logit",
    "entropy": "Entropy",
    "novelty": "Novelty",
    "critical_k": "Critical k",
    "mutual_information": "Mutual information",
}
_PICTURES_AT_ONCE = 256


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
    corruptions: Annotated[tuple[Corruption, ...], "Of the test images."] = get_args(Corruption)
    resamples: Annotated[int, "Of the bootstrap."] = 1000


BUDGETS = {
    "paper": Settings(features="layers"),
    "laptop": Settings(),
    "smoke": Settings("two-block-cnn", members=3, prior_scale=4, epochs=5, steps=10, resamples=20),
}


@dataclass(frozen=True)
class Part:
    """The features and labels of one split."""

    x: torch.Tensor
    y: np.ndarray
    groups: np.ndarray | None

    def only(self, chosen: np.ndarray) -> "Part":
        return Part(self.x[chosen], self.y[chosen], None)


def methods(run: study.Run[Settings]) -> dict[str, Any]:
    """None has class weights, logit normalisation or label smoothing."""
    settings = run.settings
    prior: dict[str, Any] = run.fitting | {"prior_scale": settings.prior_scale}
    return {
        HEAD: bl.SingleHead(**prior),
        "Laplace": bl.LastLayerLaplace(members=settings.members, **prior),
        BNN: bl.LastLayerBNN(members=settings.members, steps=settings.steps, **prior),
        "Anchored LLCM": bl.AnchoredLLCM(members=settings.members, **prior),
        LLCM: bl.LLCM(members=settings.members, epochs=settings.epochs, **run.fitting),
        "LLCM, loss of the mean": bl.LLCM(
            members=settings.members, epochs=settings.epochs, loss="loss-of-mean", **run.fitting
        ),
    }


def calibrated(run: study.Run[Settings], train: Part, validation: Part) -> dict[str, bl.PosteriorPredictive]:
    """The validation items choose every method's average and temperature."""
    predictives = {}
    for name, method in methods(run).items():
        harness.say(f"{name}, on {len(train.y):,} items")
        predictive = bl.PosteriorPredictive(method.fit(train.x, train.y, validation=(validation.x, validation.y)))
        predictives[name] = predictive.calibrate(validation.x, validation.y, average="auto")
    return predictives


def compared(predictives: dict[str, bl.PosteriorPredictive], test: Part, resamples: int) -> Result:
    stacks = {name: predictive(test.x) for name, predictive in predictives.items()}
    difference = partial(bl.bootstrap, groups=test.groups, metrics=list(METRICS), resamples=resamples)
    results = {}
    for name, stack in stacks.items():
        scores = bl.evaluate(stack, test.y)
        results[name] = {key: scores[key] for key in (*METRICS, "confidence")} | {
            "kept_at_2": bl.evaluate_at_k(stack, test.y, 2)["fraction_kept"],
        }
        if name != HEAD:
            results[name]["minus_head"] = difference(stack, test.y, minus=stacks[HEAD])
    return {"methods": results, "llcm_minus_bnn": difference(stacks[LLCM], test.y, minus=stacks[BNN])}


def corrupted_features(run: study.Run[Settings], test: bl.Items) -> dict[str, torch.Tensor]:
    settings = run.settings
    if not test.has_pictures or test.patch_sizes:
        harness.say("Only whole images can be corrupted, so that part is left out.")
        return {}
    backbone, features = bl.load_backbone(settings.backbone, features=settings.features, seed=run.seed), {}
    for name in settings.corruptions:
        harness.say(f"Features under {name}")
        pictures, chunks = corrupted(test.items, name), []
        while chunk := list(itertools.islice(pictures, _PICTURES_AT_ONCE)):
            chunks.append(bl.extract_features(backbone, chunk, device=run.flags.device))
        features[name.capitalize()] = torch.cat(chunks)
    return features


def thinned(part: Part, share: float, rng: np.random.Generator) -> Part:
    """That share of each class, rounded up."""
    by_class = (rng.permutation(np.flatnonzero(part.y == label)) for label in np.unique(part.y))
    return part.only(np.sort(np.concatenate([rows[: math.ceil(share * len(rows))] for rows in by_class])))


def unseen_classes(test: Part, share: float, rng: np.random.Generator) -> np.ndarray:
    """That share of the test split's classes, rounded up."""
    tested = np.unique(test.y)
    if len(tested) <= 2:
        harness.say("Two classes leave none to be unseen, so that part is left out.")
        return tested[:0]
    count = math.ceil(share * len(tested))
    if len(tested) - count < 2:
        raise bl.InputError(
            f"The test split has {len(tested)} classes, and two must remain when {count} are left out. "
            "Lower --unseen-share."
        )
    return rng.choice(tested, count, replace=False)


def detection(predictive: bl.PosteriorPredictive, test: Part, is_unseen: np.ndarray) -> dict[str, float | None]:
    """Each score's AUROC for telling the test items of unseen classes from the rest."""
    stack = predictive(test.x)
    aurocs = bl.evaluate_ood(stack[~is_unseen], stack[is_unseen])["auroc"].to_dict()
    aurocs["largest_logit"] = bl.auroc(-stack.logits.mean(0).amax(1), is_unseen)
    aurocs["novelty"] = bl.auroc(predictive.novelty(test.x), is_unseen)
    return {name: aurocs[name] for name in UNSEEN_SCORES}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.CollapseWarning)
    settings, rng = run.settings, np.random.default_rng(run.seed)
    for flag, share in (("--few-share", settings.few_share), ("--unseen-share", settings.unseen_share)):
        if not 0 < share < 1:
            raise bl.InputError(f"{flag} must be between 0 and 1, not {share}.")
    data = run.dataset()
    x = run.features(data, settings.backbone, features=settings.features)
    splits = (np.flatnonzero(data.splits == split) for split in ("train", "validation", "test"))
    train, validation, test = (Part(x[rows], data.labels[rows], harness.groups_of(data[rows])) for rows in splits)
    unseen = unseen_classes(test, settings.unseen_share, rng)
    predictives = calibrated(run, train, validation)
    cases = {CLEAN: compared(predictives, test, settings.resamples)}
    for name, features in corrupted_features(run, data.part("test")).items():
        cases[name] = compared(predictives, replace(test, x=features), settings.resamples)
    few = [thinned(part, settings.few_share, rng) for part in (train, validation)]
    cases[FEW] = compared(calibrated(run, *few), test, settings.resamples)
    known = [part.only(~np.isin(part.y, unseen)) for part in (train, validation)]
    familiar = calibrated(run, *known) if len(unseen) else {}
    return {
        "items": {CLEAN: [len(train.y), len(validation.y)], FEW: [len(part.y) for part in few], "test": len(test.y)},
        "cases": cases,
        "unseen_classes": len(unseen),
        "unseen": {name: detection(each, test, np.isin(test.y, unseen)) for name, each in familiar.items()},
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
