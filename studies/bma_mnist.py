"""Figure 3a of the LLCM paper: a whole-network BNN, MC dropout and a committee, on MNIST."""

import argparse
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from common import harness, mnist, sigma

import bayes_llcm as bl

TIMED_ITEMS = 5000


@dataclass(frozen=True)
class Budget:
    epochs: int
    members: int = 100
    items: int | None = None
    resamples: int = 1000


BUDGETS = {"paper": Budget(32), "laptop": Budget(3), "smoke": Budget(1, 3, items=200, resamples=20)}


def methods(study: harness.Study, budget: Budget) -> dict[str, Any]:
    network, training = mnist.network(study.flags), mnist.training(study, budget.epochs)
    paper: dict[str, Any] = training | {"train_backbone": True, "class_weights": "balanced", "logit_norm": mnist.TAU}
    return {
        "BNN": bl.FullBNN(network, budget.members, svi_epochs=budget.epochs, **training),
        # The paper adds its dropout layers "before sampling", so the network trains without them.
        "MC dropout": bl.MCDropout(network, budget.members, at="blocks", p=0.1, train_p=0.0, **paper),
        "LLCM": bl.LLCM(network, budget.members, **paper),
    }


def costs(study: harness.Study, budget: Budget, train: mnist.Pair) -> dict[str, dict[str, float]]:
    """Timed apart, on a sample, because the full fits may come from checkpoints."""
    rows = np.random.default_rng(0).permutation(len(train[1]))[:TIMED_ITEMS]
    x, y = train[0][rows], train[1][rows]
    backbone, head = sigma.parameters(mnist.network(study.flags), x, len(set(y)))
    counts = {"BNN": 2 * (backbone + head), "MC dropout": backbone + head, "LLCM": backbone + budget.members * head}
    measured = {}
    for name, method in methods(study, replace(budget, epochs=1)).items():
        method.checkpoint, method.progress = None, False
        method.fit(x[:256], y[:256])  # Imports and first calls are not the method's cost.
        fit = harness.seconds(partial(method.fit, x, y))
        predict = harness.seconds(partial(bl.PosteriorPredictive(method), x[:512]))
        whole_fit = fit * budget.epochs * len(train[1]) / len(y)
        measured[name] = {
            "parameters": counts[name],
            "fit_seconds": whole_fit,
            "predict_ms": 1000 * predict / len(x[:512]),
        }
    return measured


def main(flags: argparse.Namespace) -> None:
    study, budget = harness.Study("bma_mnist", flags), BUDGETS[flags.budget]
    train, test = mnist.load(flags, budget.items)
    harness.say("Timing")
    measured = costs(study, budget, train)
    stacks = {}
    for name, method in methods(study, budget).items():
        harness.say(name)
        stacks[name] = bl.PosteriorPredictive(method.fit(*train), progress=True)(test[0])
    scores = sigma.score(study, stacks, test[1], None, budget.resamples)
    study.finish(budget, {"methods": scores, "costs": measured}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    return sigma.tables(record, f"Fit, s (scaled up from an epoch of {TIMED_ITEMS:,} items)")


if __name__ == "__main__":
    harness.run(main, mnist.parser(__doc__))
