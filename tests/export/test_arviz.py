import arviz
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.special import log_softmax

import bayes_llcm as bl

matplotlib.use("Agg")
quiet = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@pytest.fixture(scope="module")
def nuts(blobs):
    return bl.LastLayerBNN(members=10, inference="nuts", chains=2, warmup=60, draws=250).fit(*blobs)


def test_nuts_works_in_arviz_after_netcdf(nuts, blobs, tmp_path):
    bl.to_arviz(nuts, *blobs).to_netcdf(str(tmp_path / "posterior.nc"), engine="h5netcdf")
    data = arviz.from_netcdf(str(tmp_path / "posterior.nc"))
    assert dict(data.posterior["weight"].sizes) == {"chain": 2, "draw": 250, "feature": 6, "class": 3}
    assert {"lp", "diverging", "step_size", "n_steps", "tree_depth"} <= set(data.sample_stats.data_vars)
    assert data.observed_data["class_name"].values.tolist() == blobs[1].tolist()
    summary = arviz.summary(data, round_to="none")
    assert "bias[sand]" in summary.index
    assert summary["r_hat"].max() < 1.05
    arviz.plot_trace(data, var_names=["bias"])
    assert any(axes.lines for axes in pyplot.gcf().axes)
    pyplot.close("all")
    loo = arviz.loo(data, pointwise=True)
    assert loo.pareto_k.shape == (150,)
    # Three classes of six features and a bias have 14 free parameters.
    assert 7 < (loo.p_loo if hasattr(loo, "p_loo") else loo.p) < 17


@pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")
def test_the_log_likelihood_and_lp_follow_from_the_exported_weights(nuts, blobs):
    data = bl.to_arviz(nuts, *blobs)
    x, weight, bias = blobs[0].numpy(), data.posterior["weight"].values, data.posterior["bias"].values
    log_probs = log_softmax(x @ weight + bias[:, :, None], axis=-1)[:, :, np.arange(150), np.arange(150) % 3]
    assert data.log_likelihood["label"].values == pytest.approx(log_probs, abs=1e-4)
    length, scale = np.linalg.norm(x - x.mean(0), axis=1).mean(), nuts.fitted_prior_scale
    squares = ((weight * length) ** 2).sum((2, 3)) + ((bias + x.mean(0) @ weight) ** 2).sum(2)
    log_prior = -squares / (2 * scale**2) - 21 * np.log(scale * np.sqrt(2 * np.pi))
    assert data.sample_stats["lp"].values == pytest.approx(log_probs.sum(2) + log_prior, abs=0.01)


@pytest.mark.parametrize("kind", [bl.LLCM, bl.LastLayerBNN, bl.MCDropout])
@pytest.mark.parametrize("items", [3, 1])
@pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
def test_other_members_are_one_chain_and_warn_about_loo(blobs, kind, items):
    method = kind(members=3, **({"steps": 5} if kind is bl.LastLayerBNN else {"epochs": 2})).fit(*blobs)
    with pytest.warns(bl.ResultWarning, match="LOO is not valid"):
        data = bl.to_arviz(method, blobs[0][:items], blobs[1][:items])
    for group in (data.log_likelihood, data.posterior_predictive):
        assert dict(group["label"].sizes) == {"chain": 1, "draw": 3, "item": items}
    assert data.posterior["class"].values.tolist() == ["coral", "rock", "sand"]


def test_loo_on_other_items_warns(nuts, blobs):
    with pytest.warns(bl.ResultWarning, match="not the training items"):
        bl.to_arviz(nuts, blobs[0] + 0.3, blobs[1])


@quiet
def test_predictive_draws_follow_the_members_and_do_not_echo_the_labels(nuts, blobs):
    x, y = blobs
    true, shuffled = (bl.to_arviz(nuts, x, labels).posterior_predictive["label"].values for labels in (y, y[::-1]))
    assert (true == shuffled).all()
    shares = np.eye(3)[true].mean((0, 1))
    assert np.abs(shares - bl.PosteriorPredictive(nuts)(x).mean().numpy()).mean() < 0.04
