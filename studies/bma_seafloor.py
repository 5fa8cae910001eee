"""Figure 3b of the LLCM paper: a last-layer BNN, MC dropout and a committee, on seafloor images."""

import argparse
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from common import harness, sigma

import bayes_llcm as bl


@dataclass(frozen=True)
class Budget:
    backbone: str
    passes: int
    members: int = 100
    logit_norm: float = 0.04  # That of Wei et al. (arXiv 2205.09310). The LLCM paper gives none.
    epochs: int | None = None
    steps: int = 1000
    resamples: int = 1000


BUDGETS = {
    "paper": Budget("timm/resnet50.a1_in1k", 100),
    "laptop": Budget("timm/resnet18.a1_in1k", 20),
    "smoke": Budget("two-block-cnn", 2, members=3, epochs=2, steps=10, resamples=20),
}


def methods(study: harness.Study, budget: Budget, backbone: bl.Backbone) -> dict[str, Any]:
    paper: dict[str, Any] = study.fitting | {
        "class_weights": "balanced",
        "logit_norm": budget.logit_norm,
        "epochs": budget.epochs,
    }
    return {
        "BNN": bl.LastLayerBNN(backbone, budget.members, steps=budget.steps, **study.fitting),
        "MC dropout": bl.MCDropout(backbone, budget.passes, at="relu", p=0.01, train_p=0.0, **paper),
        "LLCM": bl.LLCM(backbone, budget.members, **paper),
    }


def main(flags: argparse.Namespace) -> None:
    if flags.data is None:
        raise bl.InputError("This study needs --data: class folders, or a BenthicNet table.")
    study, budget = harness.Study("bma_seafloor", flags), BUDGETS[flags.budget]
    if flags.budget == "paper" and flags.backbone is None:
        harness.say("Warning: using an ImageNet ResNet-50. For the paper's setting, pass BenthicNet's as --backbone.")
    data = harness.dataset(flags)
    train, validation, test = (data.part(split) for split in ("train", "validation", "test"))
    backbone = bl.load_backbone(flags.backbone or budget.backbone, seed=flags.seed)
    budget = replace(budget, backbone=Path(backbone.name).name)
    if backbone.cache:  # So that no method's fit pays for the features of all.
        bl.extract_features(backbone, data.items, device=flags.device, progress=True)
    weights, head = sigma.parameters(backbone, train.items, len(set(train.labels)))
    counts = {"BNN": weights + 2 * head, "MC dropout": weights + head, "LLCM": weights + budget.members * head}
    fitted, costs = methods(study, budget, backbone), {}
    for name, method in fitted.items():
        harness.say(name)
        fit = partial(method.fit, train.items, train.labels, validation=(validation.items, validation.labels))
        costs[name] = {"parameters": counts[name], "fit_seconds": harness.seconds(fit)}
    cache, backbone.cache, sample = backbone.cache, False, test.items[:16]
    for name, method in fitted.items():
        costs[name]["predict_ms"] = (
            1000 * harness.seconds(partial(bl.PosteriorPredictive(method), sample)) / len(sample)
        )
    backbone.cache = cache
    harness.say("Predicting")
    stacks = {name: bl.PosteriorPredictive(method, progress=True)(test.items) for name, method in fitted.items()}
    groups = test.groups if test.groups is not None and len(set(test.groups)) > 1 else None
    scores = sigma.score(study, stacks, test.labels, groups, budget.resamples)
    study.finish(budget, {"methods": scores, "costs": costs, "left_out": data.left_out}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    return sigma.tables(record, "Fit on cached features, s")


if __name__ == "__main__":
    parser = harness.parser(__doc__, "Class folders, or BenthicNet's German Bank 2010 or Substrate table.")
    parser.add_argument("--images", type=Path, help="The folder of the table's images or tars. Default: its own.")
    parser.add_argument("--backbone", help="A name, or BenthicNet's ResNet-50 checkpoint. Default: by the budget.")
    harness.run(main, parser)
