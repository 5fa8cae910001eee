"""What a researcher does with an export, in either line of ArviZ. It needs neither torch nor bayes_llcm."""

import sys
from pathlib import Path

import arviz as az
import matplotlib
import numpy as np
from matplotlib import pyplot


def check(folder):
    matplotlib.use("Agg")
    data, is_old = az.from_netcdf(str(folder / "labelled.nc")), az.__version__.startswith("0.")
    bfmi = np.asarray(az.bfmi(data) if is_old else az.bfmi(data)["energy"])
    assert bfmi.shape == (2,)
    assert ((bfmi > 0.3) & (bfmi < 2)).all()
    assert {"weight[a, sand]", "prior_scale"} <= set(az.summary(data, var_names=["weight", "prior_scale"]).index)
    assert az.loo(data, pointwise=True).pareto_k["item"].values[-1] == "point 149"
    plots = [lambda: az.plot_energy(data)]
    if is_old:
        plots += [
            lambda: az.plot_dist_comparison(data, var_names=["weight_scale"]),
            lambda: az.plot_ppc(data, num_pp_samples=3),
            lambda: az.plot_ppc(data, group="prior", num_pp_samples=3),
        ]
    else:
        plots += [
            lambda: az.plot_prior_posterior(data, var_names=["weight_scale"]),
            lambda: az.plot_ppc_dist(data, num_samples=3),
            lambda: az.plot_ppc_dist(data, group="prior_predictive", num_samples=3),
        ]
    for plot in plots:
        plot()
        assert any(axes.has_data() for axes in pyplot.gcf().axes)
        pyplot.close("all")
    predictions = az.extract(az.from_netcdf(str(folder / "unlabelled.nc")), group="predictions")
    assert np.allclose(predictions["probability"].sum("class"), 1)


if __name__ == "__main__":
    check(Path(sys.argv[1]))
    print(az.__version__)
