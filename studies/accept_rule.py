"""How many labels the default rule accepts, and how many of those are right, beside k-sigma alone."""

import warnings
from dataclasses import dataclass

import numpy as np
from common import study
from common.features import DINO, Backbone, Features, Members
from common.records import Result
from common.tables import number, provenance, table
from matplotlib.figure import Figure

import bayes_llcm as bl

CONFIDENCES = ("0.7", "0.8", "0.9", "0.95")
METHODS = {
    "Anchored LLCM": bl.AnchoredLLCM,
    "LLCM": bl.LLCM,
    "Laplace": bl.LastLayerLaplace,
    "MC dropout": bl.MCDropout,
    "Single head": bl.SingleHead,
}


@dataclass(frozen=True)
class Settings:
    members: Members = 100
    backbone: Backbone = DINO
    features: Features = "layers"


BUDGETS = {"paper": Settings(), "laptop": Settings(), "smoke": Settings(members=5)}


def outcome(accepted: np.ndarray, right: np.ndarray) -> Result:
    return {"accepted": accepted.mean(), "right": right[accepted].mean() if accepted.any() else None}


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    train, validation, test = run.splits(run.settings.backbone, features=run.settings.features)
    found: Result = {"validation": {}, "test": {}}
    for name, method in METHODS.items():
        members = {} if method is bl.SingleHead else {"members": run.settings.members}
        known = np.flatnonzero(np.isin(validation[1], train[1])).tolist()
        held_out = validation[0][known], validation[1][known]
        fitted = method(**members, **run.fitting).fit(*train, validation=held_out)
        predictive = bl.PosteriorPredictive(fitted).calibrate(*held_out, average="auto")
        decision = predictive.decide(predictive(validation[0]))
        found["validation"][name] = {
            least: outcome(
                (decision.score >= float(least)) & (decision.critical_k > 2), decision.label == validation[1]
            )
            for least in CONFIDENCES
        }
        stack = predictive(test[0])
        rules = {"Default rule": predictive.decide(stack), "k-sigma alone": bl.k_sigma(stack, k=2)}
        found["test"][name] = {rule: outcome(each.accepted, each.label == test[1]) for rule, each in rules.items()}
    return found


def tables(record: Result) -> dict[str, str]:
    def of(split: str) -> str:
        rows = [
            [name, *(f"{number(each['right'], '.1%')} of {number(each['accepted'], '.0%')}" for each in rules.values())]
            for name, rules in record[split].items()
        ]
        return table(["Method", *record[split]["LLCM"]], rows)

    return {"Settings": provenance(record), "By confidence, on validation items": of("validation"), "Test": of("test")}


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, rules in record["test"].items():
        accepted, right = ([each[key] for each in rules.values()] for key in ("accepted", "right"))
        (line,) = axes.plot(accepted, right, marker="o", markerfacecolor="white", label=name)
        axes.plot(accepted[:1], right[:1], "o", color=line.get_color())
    axes.set(xlabel="Share accepted", ylabel="Right among those", title="Filled: the default rule. Open: k-sigma alone")
    axes.legend()
    return {"rules": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, seeds={"paper": 10, "laptop": 3})
