"""From a NUTS fit to ArviZ's summary, traces, R-hat, effective sample size and LOO."""

import argparse
import warnings
from dataclasses import dataclass, replace
from typing import Any

import arviz as az
import matplotlib
import numpy as np
from common import harness
from common.tables import number, provenance, table
from matplotlib import pyplot
from sklearn.datasets import load_digits

import bayes_llcm as bl


@dataclass(frozen=True)
class Budget:
    chains: int
    warmup: int
    draws: int
    items: int | None = None
    max_tree_depth: int = 10


BUDGETS = {"paper": Budget(4, 500, 1000), "laptop": Budget(4, 100, 250), "smoke": Budget(2, 10, 20, items=100)}


def main(flags: argparse.Namespace) -> None:
    matplotlib.use("Agg")
    hierarchical, budget = flags.prior == "hierarchical", BUDGETS[flags.budget]
    study = harness.Study("posterior_inspection", flags, flags.prior if hierarchical else "")
    if hierarchical:  # On separable classes its scale is large, and whole trajectories would take hundreds of steps.
        budget = replace(budget, max_tree_depth=6)
    if flags.data is None:
        x, y = load_digits(return_X_y=True)
    else:
        train = harness.dataset(flags).part("train")
        backbone = bl.load_backbone(flags.backbone)
        x, y = bl.extract_features(backbone, train.items, device=flags.device, progress=True), train.labels
    rows = np.sort(np.random.default_rng(flags.seed).permutation(len(y))[: budget.items])
    x, y = x[rows], y[rows]

    # 1. Sample. LOO needs the items that were fitted.
    sampling: dict[str, Any] = {"chains": budget.chains, "warmup": budget.warmup, "draws": budget.draws}
    sampling["nuts_options"] = {"max_tree_depth": budget.max_tree_depth}
    bnn = bl.LastLayerBNN(members=budget.draws, prior=flags.prior, inference="nuts", **sampling, **study.fitting).fit(
        x, y
    )
    posterior = bl.to_arviz(bnn, x, y)

    # 2. Look at a few parameters.
    shown: dict[str, Any] = {"var_names": ["bias"], "coords": {"class": list(bnn.classes[:4])}}
    if hierarchical:
        shown = {"var_names": ["prior_scale"]}
    summary = az.summary(posterior, round_to="none", **shown)[["mean", "sd", "ess_bulk", "ess_tail", "r_hat"]]
    az.plot_trace(posterior, **shown)
    study.figure("trace", pyplot.gcf())

    # 3. Check them all: the chains have met if R-hat is near 1, and the effective sample size is in the hundreds.
    r_hat, size = (
        np.concatenate([check(posterior)[name].values.ravel() for name in ("weight", "bias")])
        for check in (az.rhat, az.ess)
    )

    # 4. Estimate the NLL on new items without holding any out. A Pareto k above 0.7 marks an unreliable term.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # The table counts those items.
        loo = az.loo(posterior, pointwise=True)
    elpd, effective = (loo.elpd_loo, loo.p_loo) if az.__version__.startswith("0.") else (loo.elpd, loo.p)

    bfmi = az.bfmi(posterior) if az.__version__.startswith("0.") else az.bfmi(posterior)["energy"]
    checks = {
        "Items": len(y),
        "Parameters": len(r_hat),
        "Prior scale": bnn.fitted_prior_scale,
        "Divergent draws": int(posterior.sample_stats["diverging"].sum()),
        "Gradients a draw": float(posterior.sample_stats["n_steps"].mean()),
        "BFMI, smallest": float(bfmi.min()),
        "R-hat, median": np.median(r_hat),
        "R-hat, largest": r_hat.max(),
        "Effective sample size, median": np.median(size),
        "Effective sample size, smallest": size.min(),
        "LOO estimate of the NLL": -elpd / len(y),
        "Its standard error": loo.se / len(y),
        "Effective parameters": effective,
        "Items with a Pareto k above 0.7": int((loo.pareto_k > 0.7).sum()),
    }
    if hierarchical:
        by_svi = bl.LastLayerBNN(prior=flags.prior, **study.fitting).fit(x, y)
        checks["Prior scale by SVI"] = by_svi.fitted_prior_scale
    study.finish(budget, {"summary": summary.to_dict("index"), "checks": checks}, tables)


def tables(record: harness.Result) -> dict[str, str]:
    summary = record["summary"]
    rows = [[name, *(number(value, ".4g") for value in row.values())] for name, row in summary.items()]
    return {
        "Settings": provenance(record),
        "Summary": table(["Parameter", *next(iter(summary.values()))], rows),
        "Checks": table(
            ["Check", "Value"], [[name, number(value, ",.5g")] for name, value in record["checks"].items()]
        ),
    }


if __name__ == "__main__":
    parser = harness.parser(__doc__, "Class folders. Default: scikit-learn's digits.")
    parser.add_argument("--backbone", default="facebook/dinov2-small", help="For --data.")
    parser.add_argument("--prior", choices=["normal", "hierarchical"], default="normal")
    harness.run(main, parser)
