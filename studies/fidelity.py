"""Every last-layer method against converged NUTS, under the same prior."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, get_args

import arviz as az
import numpy as np
import torch
import xarray
from common import harness, plots, study
from common.features import DINO, Backbone, Features, Members, PriorScale
from common.records import Result
from common.study import Pair
from common.tables import number, provenance, table
from matplotlib.figure import Figure
from scipy.stats import spearmanr

import bayes_llcm as bl

FLOOR, SINGLE = "Noise floor", "Single head"
Method = Literal["Anchored LLCM", "BNN by SVI", "Laplace", "LLCM", "MC dropout", "Single head"]
METHODS = get_args(Method)
MEASURES = {
    "spread_ratio": "Spread ÷ NUTS",
    "rank_correlation": "Rank correlation",
    "total_variation": "Total variation",
}


@dataclass(frozen=True)
class Settings:
    methods: Annotated[tuple[Method, ...], "The single head is always fitted."] = METHODS
    image_sizes: Annotated[tuple[int | None, ...], "Training items, where none is all."] = (300, 1000, None)
    chains: Annotated[int, "Of NUTS."] = 2
    warmup: Annotated[int, "Steps a chain."] = 60
    draws: Annotated[int, "Draws a chain."] = 150
    members: Members = 100
    prior_scale: PriorScale = None
    logit_norm: Annotated[float | None, "The LLCM's τ. With none, its logits are not normalised."] = None
    epochs: Annotated[int | None, "The LLCM's. With none, the validation split chooses them."] = None
    backbone: Backbone = DINO
    features: Features = "final"


BUDGETS = {
    "paper": Settings(chains=4, warmup=300, draws=1000),
    "laptop": Settings(),
    "smoke": Settings(image_sizes=(30,), warmup=8, draws=8, members=8, prior_scale=4.0),
}
Run = study.Run[Settings]


def sample(train: Pair, size: int | None, seed: int) -> Pair:
    """At random, but with one item of every class."""
    order = np.random.default_rng(seed).permutation(len(train[1]))
    firsts = order[np.unique(train[1][order], return_index=True)[1]]
    rows = np.sort(np.concatenate([firsts, order[~np.isin(order, firsts)]])[: max(size or len(order), len(firsts))])
    return train[0][rows], train[1][rows]


def nuts(run: Run, prior: float | None, chains: int, draws: int, seed: int) -> Any:
    settings: dict[str, Any] = run.fitting | {
        "seed": seed,
        "chains": chains,
        "warmup": run.settings.warmup,
        "draws": draws,
    }
    return bl.LastLayerBNN(None, chains * draws, inference="nuts", prior_scale=prior, **settings)


def fitted_stacks(
    run: Run, train: Pair, validation: Pair, x: torch.Tensor
) -> tuple[float | None, dict[str, bl.MemberStack]]:
    """The prior's scale, and the untempered stacks of the single head and of --methods. Some methods have no prior."""
    single = bl.SingleHead(prior_scale=run.settings.prior_scale, **run.fitting).fit(*train, validation=validation)
    prior, members, names = single.fitted_prior_scale, run.settings.members, run.settings.methods
    methods = {
        "Anchored LLCM": bl.AnchoredLLCM(None, members, prior_scale=prior, **run.fitting),
        "BNN by SVI": bl.LastLayerBNN(None, members, prior_scale=prior, **run.fitting),
        "Laplace": bl.LastLayerLaplace(None, members, prior_scale=prior, **run.fitting),
        "LLCM": bl.LLCM(None, members, logit_norm=run.settings.logit_norm, epochs=run.settings.epochs, **run.fitting),
        "MC dropout": bl.MCDropout(None, members, **run.fitting),
    }
    fitted = {name: method.fit(*train, validation=validation) for name, method in methods.items() if name in names}
    return prior, {name: bl.PosteriorPredictive(method)(x) for name, method in (fitted | {SINGLE: single}).items()}


def diagnostics(probs: torch.Tensor, chains: int) -> dict[str, float]:
    """Of each item's probability of its top class, from (draws, items)."""
    draws = xarray.Dataset({"p": (("chain", "draw", "item"), probs.unflatten(0, (chains, -1)).double().numpy())})
    size = az.ess(draws)["p"].values
    r_hat = {"r_hat_largest": np.nanmax(az.rhat(draws)["p"].values)} if chains > 1 else {}
    return r_hat | {"ess_median": np.nanmedian(size), "ess_smallest": np.nanmin(size)}


def reference_of(run: Run, prior: float | None, train: Pair, test: Pair) -> dict[str, Any]:
    """What the measures need of NUTS. The noise floor is a chain that shares nothing with it."""
    chains, floor = (
        bl.PosteriorPredictive(nuts(run, prior, *sizes).fit(*train))(test[0])
        for sizes in ((run.settings.chains, run.settings.draws, run.seed), (1, run.settings.members, run.seed + 1))
    )
    items, top = torch.arange(len(chains)), chains.mean().argmax(1)
    reference = {"mean": chains.mean(), "top": top, "spread": chains.std()[items, top]}
    return reference | {
        "nuts": diagnostics(chains.probs[:, items, top], run.settings.chains)
        | {"nll": bl.evaluate(chains, test[1])["nll"]},
        "floor": diagnostics(floor.probs[:, items, top], 1),
        FLOOR: measures_of(floor, reference, test[1]),
    }


def measures_of(stack: bl.MemberStack, reference: dict[str, Any], labels: np.ndarray) -> dict[str, Any]:
    mean, top, true_spread = (np.asarray(reference[key]) for key in ("mean", "top", "spread"))
    spread = stack.std().double().numpy()[np.arange(len(stack)), top]
    return {
        "spread_ratio": np.median(spread / true_spread.clip(1e-30)),
        "rank_correlation": spearmanr(spread, true_spread)[0] if spread.any() else None,
        "total_variation": np.abs(stack.mean().numpy() - mean).sum(1).mean() / 2,
        **{key: value for key, value in bl.evaluate(stack, labels).items() if key in ("accuracy", "nll")},
    }


def against_nuts(run: Run, train: Pair, validation: Pair, test: Pair) -> dict[str, Any]:
    harness.say(f"{len(train[1]):,} training items")
    prior, stacks = fitted_stacks(run, train, validation, test[0])
    # The posterior is the same whatever the library's version, and NUTS takes most of the time.
    sampling = [getattr(run.settings, name) for name in ("chains", "warmup", "draws", "members")]
    work = partial(reference_of, run, prior, train, test)
    reference = run.remembered("nuts", (sampling, prior), (train, test), work, any_library=True)
    methods = {name: measures_of(stack, reference, test[1]) for name, stack in stacks.items()}
    return {
        "items": len(train[1]),
        "prior_scale": prior,
        "nuts": reference["nuts"],
        "floor": reference["floor"],
        "methods": {FLOOR: reference[FLOOR]} | methods,
    }


def measure(run: Run) -> Result:
    warnings.simplefilter("ignore", bl.CollapseWarning)  # The tables show it.
    pool, *held_out = run.splits(run.settings.backbone, features=run.settings.features)
    return {"cases": [against_nuts(run, sample(pool, size, run.seed), *held_out) for size in run.settings.image_sizes]}


def figures(record: Result) -> dict[str, Figure]:
    figure, cases = Figure(figsize=(9, 3)), record["cases"]
    for axes, (key, title) in zip(figure.subplots(1, len(MEASURES)), MEASURES.items(), strict=True):
        for name in cases[0]["methods"]:
            looks = {"color": "black", "linestyle": "--", "marker": "", "zorder": 3} if name == FLOOR else {}
            values = [case["methods"][name][key] for case in cases]
            plots.curve(axes, [case["items"] for case in cases], values, label=name, **looks)
        axes.set(title=title, xlabel="Training items")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return {"measures": figure}


def tables(record: Result) -> dict[str, str]:
    columns = MEASURES | {"accuracy": "Accuracy", "nll": "NLL"}
    measures = [
        [f"{case['items']:,}", name, *(number(method[key]) for key in columns)]
        for case in record["cases"]
        for name, method in case["methods"].items()
    ]
    chains = [
        [
            f"{case['items']:,}",
            number(case["prior_scale"], ".3g"),
            *(number(case["nuts"][key]) for key in ("nll", "r_hat_largest")),
        ]
        + [
            number(size, ".0f")
            for size in (case["nuts"]["ess_median"], case["nuts"]["ess_smallest"], case["floor"]["ess_median"])
        ]
        for case in record["cases"]
    ]
    checks = [
        "Items",
        "Prior scale",
        "NLL",
        "R-hat, largest",
        "ESS, median",
        "ESS, smallest",
        "ESS of the floor, median",
    ]
    return {
        "Settings": provenance(record),
        "Against NUTS": table(["Items", "Method", *columns.values()], measures),
        "The reference": table(checks, chains),
    }


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, variant=lambda _: "images")
