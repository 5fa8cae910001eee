"""Every last-layer method against converged NUTS, under the same prior."""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import torch
import xarray
from common import harness, mnist
from common.tables import interval, number, provenance, table
from matplotlib.figure import Figure
from scipy.stats import spearmanr

import bayes_llcm as bl

FLOOR, SINGLE = "Noise floor", "Single head"
METHODS = ("NUTS", "Anchored LLCM", "BNN by SVI", "Laplace", "LLCM", "MC dropout", SINGLE)
MEASURES = {
    "spread_ratio": "Spread ÷ NUTS",
    "rank_correlation": "Rank correlation",
    "total_variation": "Total variation",
}
DETECTORS = {"confidence": "Confidence", "critical_k": "Critical k", "mutual_information": "Mutual information"}
Pair = tuple[torch.Tensor, np.ndarray]


@dataclass(frozen=True)
class Budget:
    image_sizes: tuple[int | None, ...]  # None is every training item.
    mnist_sizes: tuple[int | None, ...]
    chains: int = 2
    warmup: int = 60
    draws: int = 150
    members: int = 100
    resamples: int = 1000


BUDGETS = {
    "paper": Budget((300, 1000, None), (100, 500, 2000, 8000), chains=4, warmup=300, draws=1000),
    "laptop": Budget((300, 1000, None), (50, 100, 250)),
    "smoke": Budget((30,), (30,), warmup=8, draws=8, members=8, resamples=20),
}


def image_features(flags: argparse.Namespace) -> list[Pair]:
    data, backbone = harness.dataset(flags), bl.load_backbone(flags.backbone)
    parts = (data.part(split) for split in ("train", "validation", "test"))
    return [
        (bl.extract_features(backbone, part.items, device=flags.device, progress=True), part.labels) for part in parts
    ]


def mnist_features(study: harness.Study) -> list[Pair]:
    """From the paper's CNN, trained for one epoch on images that the last layers never see."""
    (images, labels), (test_images, test_labels) = mnist.load(study.flags, None)
    rows = np.random.default_rng(study.flags.seed).permutation(len(labels))
    validation, pool, rest = np.split(rows, [len(rows) // 60 + 10, len(rows) // 6 + 10])
    trainer = bl.LLCM(mnist.network(study.flags), 1, train_backbone=True, **mnist.training(study, 1))
    backbone = trainer.fit(images[rest], labels[rest]).trained_backbone
    parts = [
        (images[pool], labels[pool]),
        (images[validation], labels[validation]),
        (test_images[:2000], test_labels[:2000]),
    ]
    return [(bl.extract_features(backbone, x), y) for x, y in parts]


def sample(train: Pair, size: int | None, seed: int) -> Pair:
    """At random, but with one item of every class."""
    order = np.random.default_rng(seed).permutation(len(train[1]))
    firsts = order[np.unique(train[1][order], return_index=True)[1]]
    rows = np.sort(np.concatenate([firsts, order[~np.isin(order, firsts)]])[: max(size or len(order), len(firsts))])
    return train[0][rows], train[1][rows]


def nuts(study: harness.Study, budget: Budget, prior: float | None, chains: int, draws: int, seed: int) -> Any:
    settings: dict[str, Any] = study.fitting | {"seed": seed, "chains": chains, "warmup": budget.warmup, "draws": draws}
    return bl.LastLayerBNN(None, chains * draws, inference="nuts", prior_scale=prior, **settings)


def fitted_stacks(
    study: harness.Study, budget: Budget, train: Pair, validation: Pair, x: torch.Tensor, names: list[str]
) -> tuple[float | None, dict[str, bl.MemberStack]]:
    """The prior's scale, and the untempered stacks of the single head and of `names`. Some methods have no prior."""
    single = bl.SingleHead(**study.fitting).fit(*train, validation=validation)
    prior, members = single.fitted_prior_scale, budget.members
    methods = {
        "NUTS": nuts(study, budget, prior, budget.chains, budget.draws, study.flags.seed),
        "Anchored LLCM": bl.AnchoredLLCM(None, members, prior_scale=prior, **study.fitting),
        "BNN by SVI": bl.LastLayerBNN(None, members, prior_scale=prior, **study.fitting),
        "Laplace": bl.LastLayerLaplace(None, members, prior_scale=prior, **study.fitting),
        "LLCM": bl.LLCM(None, members, **study.fitting),
        "MC dropout": bl.MCDropout(None, members, **study.fitting),
    }
    fitted = {name: method.fit(*train, validation=validation) for name, method in methods.items() if name in names}
    return prior, {name: bl.PosteriorPredictive(method)(x) for name, method in (fitted | {SINGLE: single}).items()}


def diagnostics(probs: torch.Tensor, chains: int) -> dict[str, float]:
    """Of each item's probability of its top class, from (draws, items)."""
    draws = xarray.Dataset({"p": (("chain", "draw", "item"), probs.unflatten(0, (chains, -1)).double().numpy())})
    size = az.ess(draws)["p"].values
    r_hat = {"r_hat_largest": np.nanmax(az.rhat(draws)["p"].values)} if chains > 1 else {}
    return r_hat | {"ess_median": np.nanmedian(size), "ess_smallest": np.nanmin(size)}


def reference_of(study: harness.Study, budget: Budget, prior: float | None, train: Pair, test: Pair) -> dict[str, Any]:
    """What the measures need of NUTS. The noise floor is a chain that shares nothing with it."""
    chains, floor = (
        bl.PosteriorPredictive(nuts(study, budget, prior, *sizes).fit(*train))(test[0])
        for sizes in ((budget.chains, budget.draws, study.flags.seed), (1, budget.members, study.flags.seed + 1))
    )
    items, top = torch.arange(len(chains)), chains.mean().argmax(1)
    reference = {"mean": chains.mean(), "top": top, "spread": chains.std()[items, top]}
    return reference | {
        "nuts": diagnostics(chains.probs[:, items, top], budget.chains) | {"nll": bl.evaluate(chains, test[1])["nll"]},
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


def against_nuts(study: harness.Study, budget: Budget, train: Pair, validation: Pair, test: Pair) -> dict[str, Any]:
    names = [name for name in study.flags.methods if name != "NUTS"]
    prior, stacks = fitted_stacks(study, budget, train, validation, test[0], names)
    # The posterior is the same whatever the library's version, and NUTS takes most of the time.
    work = partial(reference_of, study, budget, prior, train, test)
    reference = study.remembered("nuts", (budget, prior), (train, test), work, any_library=True)
    methods = {name: measures_of(stack, reference, test[1]) for name, stack in stacks.items()}
    return {
        "items": len(train[1]),
        "prior_scale": prior,
        "nuts": reference["nuts"],
        "floor": reference["floor"],
        "methods": {FLOOR: reference[FLOOR]} | methods,
    }


def unseen_classes(study: harness.Study, budget: Budget, train: Pair, validation: Pair, test: Pair) -> dict[str, Any]:
    """AUROC of known against unseen classes, with a random fifth of the classes left out of training."""
    classes, picker = np.unique(train[1]), np.random.default_rng(study.flags.seed)
    unseen = picker.permutation(classes)[: max(1, len(classes) // 5)]
    train, validation = (
        (x[torch.from_numpy(~np.isin(y, unseen))], y[~np.isin(y, unseen)]) for x, y in (train, validation)
    )
    _, stacks = fitted_stacks(study, budget, train, validation, test[0], study.flags.methods)
    known = ~np.isin(test[1], unseen)
    resampled = [
        rows for rows in picker.integers(len(known), size=(budget.resamples, len(known))) if 0 < known[rows].mean() < 1
    ]
    baseline = stacks[SINGLE].mean().amax(1).numpy()
    methods: dict[str, Any] = {}
    for name, stack in stacks.items():
        mean, probs = stack.mean().double(), stack.probs.double()
        information = torch.special.entr(mean).sum(1) - torch.special.entr(probs).sum(2).mean(0)
        scores = {"confidence": mean.amax(1).numpy()}
        if stack.members > 1:
            scores |= {"critical_k": bl.k_sigma(stack).critical_k, "mutual_information": -information.numpy()}
        methods[name] = {}
        for key, score in scores.items():
            gaps = [bl.auroc(score[rows], known[rows]) - bl.auroc(baseline[rows], known[rows]) for rows in resampled]
            auroc = bl.auroc(score, known)
            methods[name][key] = {
                "auroc": auroc,
                "minus_single_head": harness.interval(auroc - bl.auroc(baseline, known), gaps),
            }
    return {"classes": unseen, "test_items": int((~known).sum()), "methods": methods}


def with_earlier_methods(found: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    methods = earlier.get("methods", {}) | found["methods"]
    return found | {"methods": {name: methods[name] for name in (FLOOR, *METHODS) if name in methods}}


def main(flags: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", bl.CollapseWarning)  # The tables show it.
    study, budget = harness.Study("fidelity", flags, flags.dataset), BUDGETS[flags.budget]
    if flags.dataset == "images" and flags.data is None:
        raise bl.InputError("Pass class folders as --data, or use --dataset mnist.")
    pool, validation, test = image_features(flags) if flags.dataset == "images" else mnist_features(study)
    cases, earlier = [], study.earlier()
    for size in budget.image_sizes if flags.dataset == "images" else budget.mnist_sizes:
        train = sample(pool, size, flags.seed)
        harness.say(f"{len(train[1]):,} training items")
        parts = (train, validation, test)
        same = [case for case in earlier.get("cases", []) if case["items"] == len(train[1])]
        cases.append(with_earlier_methods(against_nuts(study, budget, *parts), same[0] if same else {}))
    harness.say("Unseen classes")
    unseen = with_earlier_methods(unseen_classes(study, budget, *parts), earlier.get("unseen", {}))
    study.figure("measures", figure_of(cases))
    features = Path(flags.backbone).name if flags.dataset == "images" else "two-block-cnn"
    settings = {"features": features} | {key: value for key, value in vars(budget).items() if "sizes" not in key}
    study.finish(settings, {"cases": cases, "unseen": unseen}, tables)


def figure_of(cases: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(MEASURES)), MEASURES.items(), strict=True):
        for name in cases[0]["methods"]:
            values = np.array([case["methods"][name][key] for case in cases], dtype=float)
            axes.plot([case["items"] for case in cases], values, "k--" if name == FLOOR else "o-", label=name)
        axes.set(title=title, xlabel="Training items")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


def tables(record: harness.Result) -> dict[str, str]:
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
    unseen = [
        [
            name,
            *(
                f"{number(method[key]['auroc'])}: {interval(method[key]['minus_single_head'])}"
                if key in method
                else "–"
                for key in DETECTORS
            ),
        ]
        for name, method in record["unseen"]["methods"].items()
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
        "Unseen classes": table(["AUROC: minus the single head's", *DETECTORS.values()], unseen),
    }


if __name__ == "__main__":
    parser = harness.parser(__doc__, "Class folders; or for --dataset mnist, idx files (default: download them).")
    parser.add_argument("--dataset", choices=["images", "mnist"], default="images")
    parser.add_argument("--backbone", default="facebook/dinov2-small", help="For --dataset images.")
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=METHODS, help="The others keep their results in --out."
    )
    harness.run(main, parser)
