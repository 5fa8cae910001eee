"""Every posterior exports its prior and its log prior."""

import numpy as np
import pyro
import pytest
import torch
from scipy import stats

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@pytest.mark.parametrize("kind", [bl.AnchoredLLCM, bl.LastLayerLaplace, bl.LastLayerBNN])
def test_a_last_layer_has_a_normal_prior_on_its_scaled_weights(kind, blobs, tmp_path):
    method = kind(members=40, prior_scale=3, **{"steps": 30} if kind is bl.LastLayerBNN else {}).fit(*blobs)
    bl.PosteriorPredictive(method).save(tmp_path / "m")
    data = bl.to_arviz(bl.load(tmp_path / "m"), *blobs)
    constants, weight = data.constant_data, data.posterior["weight"]
    bias = data.posterior["bias"] + (weight * constants["feature_centre"]).sum("feature")
    density = stats.norm(0, 3).logpdf
    expected = density(weight * constants["feature_length"]).sum((2, 3)) + density(bias).sum(2)
    np.testing.assert_allclose(data.log_prior["weights"], expected, rtol=1e-4)
    assert float((data.prior["weight"] * constants["feature_length"]).std()) == pytest.approx(3, rel=0.1)
    assert data.prior_predictive["label"].shape == (1, 40, len(blobs[1]))
    centred = bl.to_arviz(method, centred=True).posterior
    np.testing.assert_allclose(centred["weight"], weight - weight.mean("class"), atol=1e-5)
    if kind is bl.LastLayerBNN:
        assert len(history := bl.load(tmp_path / "m").method.elbo_history) == 30 and max(history) < 0


def test_a_whole_network_and_a_users_pyro_model_have_theirs(blobs):
    data = bl.to_arviz(bl.FullBNN(torch.nn.Linear(6, 2), 4, epochs=1, svi_epochs=1, prior_scale=2).fit(*blobs), *blobs)
    expected = stats.norm(0, 2).logpdf(data.posterior["backbone.bias"]).sum(2)
    np.testing.assert_allclose(data.log_prior["backbone.module.bias"], expected, rtol=1e-5)
    assert data.prior_predictive["label"].shape == data.posterior_predictive["label"].shape

    def model(x):
        weight = pyro.sample("w", pyro.distributions.Laplace(torch.zeros(6, 3), 5).to_event(2))
        pyro.deterministic("logits", x @ weight)

    draws = torch.randn(30, 6, 3)
    data = bl.to_arviz(bl.PosteriorPredictive.from_pyro(model, samples={"w": draws}), blobs[0])
    np.testing.assert_allclose(data.log_prior["w"][0], stats.laplace(0, 5).logpdf(draws).sum((1, 2)), rtol=1e-5)
    assert float(abs(data.prior["w"]).mean()) == pytest.approx(5, rel=0.15)
    assert data.prior_predictive["label"].shape == data.predictions["label"].shape
