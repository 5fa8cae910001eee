"""Figure 3a of the LLCM paper: a whole-network BNN, MC dropout and a committee, on MNIST."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from common import harness, mnist, sigma, study
from common.measure import once
from common.records import Result
from common.sigma import figures

import bayes_llcm as bl

TIMED_ITEMS = 5000


@dataclass(frozen=True)
class Settings:
    epochs: Annotated[int, "For every method. The BNN takes as many again for SVI."]
    members: Annotated[int, "The BNN's draws, dropout's passes and the committee's heads."] = 100
    logit_norm: Annotated[float | None, "τ, for MC dropout and the LLCM."] = mnist.TAU
    dropout: Annotated[float, "The rate after each block."] = 0.1
    prior_scale: Annotated[float | None, "The BNN's. With none, it follows the size of the trained weights."] = None
    learning_rate: Annotated[float, "Adam's."] = mnist.LEARNING_RATE
    items: Annotated[int | None, "Use only this many training images, and as many test images."] = None
    resamples: Annotated[int, "Of the bootstrap."] = 1000
    all_figures: Annotated[bool, "Also draw the curve over every k, and confusion matrices at k = 0, 2 and 5."] = True


BUDGETS = {
    "paper": Settings(32),
    "laptop": Settings(3),
    "smoke": Settings(1, 3, items=100, resamples=20, all_figures=False),
}


def methods(run: study.Run[Settings], epochs: int) -> dict[str, Any]:
    settings, network = run.settings, mnist.network(run)
    training = mnist.training(run, epochs, settings.learning_rate)
    paper: dict[str, Any] = training | {
        "train_backbone": True,
        "class_weights": "balanced",
        "logit_norm": settings.logit_norm,
    }
    return {
        "BNN": bl.FullBNN(network, settings.members, prior_scale=settings.prior_scale, svi_epochs=epochs, **training),
        # The paper adds its dropout layers "before sampling", so the network trains without them.
        "MC dropout": bl.MCDropout(network, settings.members, at="blocks", p=settings.dropout, train_p=0.0, **paper),
        "LLCM": bl.LLCM(network, settings.members, **paper),
    }


def costs(run: study.Run[Settings], train: study.Pair) -> dict[str, dict[str, float]]:
    """Timed apart, on a sample, because the full fits may come from checkpoints."""
    settings, rows = run.settings, np.random.default_rng(0).permutation(len(train[1]))[:TIMED_ITEMS]
    x, y = train[0][rows], train[1][rows]
    backbone, head = sigma.parameters(mnist.network(run), x, len(set(y)))
    counts = {"BNN": 2 * (backbone + head), "MC dropout": backbone + head, "LLCM": backbone + settings.members * head}
    measured = {}
    for name, method in methods(run, epochs=1).items():
        method.checkpoint, method.progress = None, False
        method.fit(x[:256], y[:256])  # Imports and first calls are not the method's cost.
        fit = once(partial(method.fit, x, y)).seconds
        predict = once(partial(bl.PosteriorPredictive(method), x[:512])).seconds
        whole_fit = fit * settings.epochs * len(train[1]) / len(y)
        measured[name] = {
            "parameters": counts[name],
            "fit_seconds": whole_fit,
            "predict_ms": 1000 * predict / len(x[:512]),
        }
    return measured


def measure(run: study.Run[Settings]) -> Result:
    train, test = mnist.load(run, run.settings.items)
    harness.say("Timing")
    measured = costs(run, train)
    stacks = {}
    for name, method in methods(run, run.settings.epochs).items():
        harness.say(name)
        stacks[name] = bl.PosteriorPredictive(method.fit(*train), progress=True)(test[0])
    return {"methods": sigma.score(run, stacks, test[1], None), "costs": measured}


def tables(record: Result) -> dict[str, str]:
    return sigma.tables(record, f"Fit, s (scaled up from an epoch of {TIMED_ITEMS:,} items)")


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data=mnist.DATA)
