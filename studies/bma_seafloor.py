"""Figure 3b of the LLCM paper: a last-layer BNN, MC dropout and a committee, on seafloor images."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import torch
from common import harness, sigma, study
from common.measure import once
from common.records import Result
from common.sigma import figures

import bayes_llcm as bl

DATA = "BenthicNet's German Bank 2010 or Substrate table, or any other data. (default: scikit-learn's digits)"


@dataclass(frozen=True)
class Settings:
    backbone: Annotated[str, "For images: a name, or the checkpoint of BenthicNet's ResNet-50, as in the paper."]
    passes: Annotated[int, "MC dropout's."]
    members: Annotated[int, "Heads in the committee, and draws from the BNN."] = 100
    # That of Wei et al. (arXiv 2205.09310). The LLCM paper gives none.
    logit_norm: Annotated[float | None, "τ, for MC dropout and the LLCM."] = 0.04
    dropout: Annotated[float, "The rate after each ReLU; for an .npz, on its features."] = 0.01
    prior_scale: Annotated[float | None, "The BNN's. With none, the validation split chooses it."] = None
    epochs: Annotated[int | None, "For MC dropout and the LLCM. With none, the validation split chooses them."] = None
    steps: Annotated[int, "The BNN's steps of SVI."] = 1000
    resamples: Annotated[int, "Of the bootstrap."] = 1000
    all_figures: Annotated[bool, "Also draw the curve over every k, and confusion matrices at k = 0, 2 and 5."] = True


BUDGETS = {
    "paper": Settings("timm/resnet50.a1_in1k", 100),
    "laptop": Settings("timm/resnet18.a1_in1k", 20),
    "smoke": Settings("two-block-cnn", 2, members=3, epochs=2, steps=10, resamples=20, all_figures=False),
}


def methods(run: study.Run[Settings], backbone: bl.Backbone, has_pictures: bool) -> dict[str, Any]:
    settings = run.settings
    paper: dict[str, Any] = run.fitting | {
        "class_weights": "balanced",
        "logit_norm": settings.logit_norm,
        "epochs": settings.epochs,
    }
    bnn: dict[str, Any] = run.fitting | {"prior_scale": settings.prior_scale, "steps": settings.steps}
    dropout: dict[str, Any] = paper | {"at": "relu" if has_pictures else "last", "p": settings.dropout, "train_p": 0.0}
    return {
        "BNN": bl.LastLayerBNN(backbone, settings.members, **bnn),
        "MC dropout": bl.MCDropout(backbone, settings.passes, **dropout),
        "LLCM": bl.LLCM(backbone, settings.members, **paper),
    }


def measure(run: study.Run[Settings]) -> Result:
    settings, data = run.settings, run.dataset()
    if run.flags.budget == "paper" and settings.backbone == BUDGETS["paper"].backbone:
        harness.say("Warning: using an ImageNet ResNet-50. For the paper's setting, pass BenthicNet's as --backbone.")
    train, validation, test = (data.part(split) for split in ("train", "validation", "test"))
    has_pictures = data.has_pictures
    backbone = bl.load_backbone(settings.backbone, seed=run.seed) if has_pictures else bl.Backbone(torch.nn.Identity())
    if backbone.cache:  # So that no method's fit pays for the features of all.
        bl.extract_features(backbone, data.items, device=run.flags.device, progress=True)
    weights, head = sigma.parameters(backbone, train.items, len(set(train.labels)))
    counts = {"BNN": weights + 2 * head, "MC dropout": weights + head, "LLCM": weights + settings.members * head}
    fitted, costs = methods(run, backbone, has_pictures), {}
    for name, method in fitted.items():
        harness.say(name)
        fit = partial(method.fit, train.items, train.labels, validation=(validation.items, validation.labels))
        costs[name] = {"parameters": counts[name], "fit_seconds": once(fit).seconds}
    cache, backbone.cache, sample = backbone.cache, False, test.items[:16]
    for name, method in fitted.items():
        costs[name]["predict_ms"] = 1000 * once(partial(bl.PosteriorPredictive(method), sample)).seconds / len(sample)
    backbone.cache = cache
    harness.say("Predicting")
    stacks = {name: bl.PosteriorPredictive(method, progress=True)(test.items) for name, method in fitted.items()}
    scores = sigma.score(run, stacks, test.labels, harness.groups_of(test))
    return {"methods": scores, "costs": costs, "left_out": data.left_out}


def tables(record: Result) -> dict[str, str]:
    return sigma.tables(record, "Fit on cached features, s")


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data=DATA)
