"""Figure 3 of the LLCM paper, for any data: what k-sigma keeps under each method, and at what cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

import bayes_llcm as bl
from common import plots
from common.records import Result
from common.study import Run
from common.tables import interval, number, opposite, provenance, sign, table, verdict

KS = (0, 1, 2, 3, 5, 10)
_MARGIN = 0.005
_COMPARED = {"accuracy": "Accuracy", "aurc_critical_k": "AURC by critical k", "aurc": "AURC by confidence"}


def parameters(backbone: torch.nn.Module, x: Any, classes: int) -> tuple[int, int]:
    """In the backbone, and in one head."""
    width = bl.extract_features(backbone, x[:1]).shape[1]
    return sum(weight.numel() for weight in backbone.parameters()), (width + 1) * classes


def score(run: Run[Any], stacks: Mapping[str, bl.MemberStack], labels: np.ndarray, groups: Any) -> Result:
    if run.settings.all_figures:
        run.figure("every-k", bl.plot_sigma(stacks, labels))
    resampling = {"groups": groups, "resamples": run.settings.resamples}
    methods = {}
    for name, stack in stacks.items():
        for k in (0, 2, 5) if run.settings.all_figures else ():
            run.figure(f"confusion-{name.lower().replace(' ', '-')}-k{k}", bl.plot_confusion(stack, labels, k))
        methods[name] = {
            "members": stack.members,
            "metrics": bl.bootstrap(stack, labels, metrics=[*_COMPARED, "f1", "auroc_critical_k"], **resampling),
            "at_k": {k: bl.evaluate_at_k(stack, labels, k) for k in KS},
            "llcm_minus": bl.bootstrap(stacks["LLCM"], labels, minus=stack, metrics=list(_COMPARED), **resampling),
        }
    return methods


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(8, 3))
    by_kept, by_k = figure.subplots(1, 2)
    for name, method in record["methods"].items():
        kept, accuracy = ([method["at_k"][str(k)][key] for k in KS] for key in ("fraction_kept", "accuracy"))
        plots.curve(by_kept, kept, accuracy, label=name)
        plots.curve(by_k, KS, kept)
    by_kept.set(xlabel="Fraction kept", ylabel="Accuracy of those kept", title=f"At k = {', '.join(map(str, KS))}")
    by_k.set(xlabel="k", ylabel="Fraction kept", title="What a given k keeps")
    by_kept.legend()
    return {"sigma": figure}


def tables(record: Result, fit_title: str) -> dict[str, str]:
    methods, costs = record["methods"], record["costs"]
    others = {name: method for name, method in methods.items() if name != "LLCM"}
    titles = _COMPARED | {"f1": "F1", "auroc_critical_k": "AUROC by critical k"}
    overall = [[name, *(interval(each["metrics"][key], ".4f") for key in titles)] for name, each in methods.items()]
    gaps = [[name, *(interval(each["llcm_minus"][key], "+.5f") for key in _COMPARED)] for name, each in others.items()]
    at_k = [
        [
            k,
            *(
                " / ".join(number(each["at_k"][str(k)][key], ".4f") for key in ("fraction_kept", "accuracy", "f1"))
                for each in methods.values()
            ),
        ]
        for k in KS
    ]
    cost = [
        [
            name,
            methods[name]["members"],
            f"{each['parameters']:,}",
            number(each["fit_seconds"], ".1f"),
            number(each["predict_ms"], ".2f"),
        ]
        for name, each in costs.items()
    ]
    return {
        "Settings": provenance(record),
        "All test items": table(["Method", *titles.values()], overall),
        "Fraction kept / accuracy / F1": table(["k", *methods], at_k),
        "LLCM minus the others": table(["Minus", *_COMPARED.values()], gaps),
        "Cost": table(["Method", "Members", "Parameters", fit_title, "Predict, ms an image"], cost),
        "Claims": table(["Claim", "Verdict"], _claims(methods, others, costs)),
    }


def _claims(methods: dict[str, Any], others: dict[str, Any], costs: dict[str, Any]) -> list[tuple[str, str]]:
    def rises(method: dict[str, Any]) -> bool:
        accuracies = [at["accuracy"] for at in method["at_k"].values() if at["kept"]]
        return bool(accuracies) and accuracies[-1] > accuracies[0]

    erring = [method for method in methods.values() if method["metrics"]["accuracy"]["value"] < 1]
    separates = (sign(each["metrics"]["auroc_critical_k"], 0.5) for each in erring)
    claims = [
        ("Accuracy rises as k removes items", verdict(map(rises, erring))),
        ("Wrong items go faster than right ones (AUROC above 0.5)", verdict(separates)),
    ]
    for name, other in others.items():
        comparable = opposite(sign(other["llcm_minus"]["aurc_critical_k"], _MARGIN))
        claims.append(
            (f"The LLCM is comparable to {name}: AURC by critical k at most {_MARGIN} higher", verdict([comparable]))
        )
    for key, what in (("predict_ms", "time to predict"), ("fit_seconds", "time to fit"), ("parameters", "parameters")):
        for name in others:
            claims.append(
                (f"It needs under half of {name}'s {what}", verdict([2 * costs["LLCM"][key] < costs[name][key]]))
            )
    return claims
