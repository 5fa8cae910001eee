from functools import partial

import numpy as np
import pyro
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader, TensorDataset

import bayes_llcm as bl
from bayes_llcm.inference.pyro import fitting as pyro_inference


def scaled(x, like):
    centre = like.mean(0)
    return np.c_[(x - centre) / np.linalg.norm(like - centre, axis=1).mean(), np.ones(len(x))]


@pytest.fixture(scope="module")
def integrable():
    """With two classes and one feature, only a slope and an intercept matter: each ~ Normal(0, 2 scale²)."""
    picker = np.random.default_rng(1)
    x = picker.normal(3, 2, (40, 1))
    y = (picker.random(40) < expit(0.6 * x[:, 0] - 2.2)).astype(int)
    new = np.array([[-1.0], [2], [4], [7]])
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 301)] * 2)).reshape(2, -1)
    probs = expit(scaled(x, x) @ grid)
    density = np.where(y[:, None], probs, 1 - probs).prod(0) * np.exp(-(grid**2).sum(0) / (4 * 1.5**2))
    density /= density.sum()
    odds = scaled(new, x) @ grid
    deviation = np.sqrt((odds - (odds @ density)[:, None]) ** 2 @ density)
    return x, y, new, expit(odds) @ density, deviation


def deviation_of_log_odds(stack):
    return stack.logits.diff(dim=2)[..., 0].std(0).numpy()


@pytest.mark.parametrize(
    "make", [bl.LastLayerBNN, partial(bl.LastLayerBNN, inference="nuts", chains=2, draws=600), bl.AnchoredLLCM]
)
def test_the_posterior_agrees_with_numerical_integration(integrable, make):
    x, y, new, mean, deviation = integrable
    stack = bl.PosteriorPredictive(make(members=1200, prior_scale=1.5).fit(x, y))(new)
    assert stack.mean()[:, 1].numpy() == pytest.approx(mean, abs=0.015)
    assert deviation_of_log_odds(stack) == pytest.approx(deviation, rel=0.1)


def test_minibatches_are_scaled_to_the_full_data(integrable, monkeypatch):
    x, y, new, _, deviation = integrable
    monkeypatch.setattr(pyro_inference, "_ITEMS_A_STEP", 10)
    stack = bl.PosteriorPredictive(bl.LastLayerBNN(members=1200, prior_scale=1.5).fit(x, y))(new)
    assert deviation_of_log_odds(stack) == pytest.approx(deviation, rel=0.15)


def test_the_posterior_does_not_depend_on_the_loaders_batches(integrable):
    x, y, new, *_ = integrable
    loaders = (DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), size) for size in (100, 32, 10))
    first, *others = (bl.PosteriorPredictive(bl.LastLayerBNN(steps=50).fit(each))(new).std() for each in loaders)
    for other in others:
        torch.testing.assert_close(other, first)


@pytest.mark.parametrize("items", [150, 5])
def test_the_single_head_is_scikit_learns_logistic_regression(blobs, items):
    x, y = blobs[0].double().numpy(), blobs[1]
    theirs = LogisticRegression(C=4, fit_intercept=False, tol=1e-10).fit(scaled(x[:items], x[:items]), y[:items])
    ours = bl.PosteriorPredictive(bl.SingleHead(prior_scale=2).fit(x[:items], y[:items]))(x).mean()
    assert ours.numpy() == pytest.approx(theirs.predict_proba(scaled(x, x[:items])), abs=2e-3)


def test_a_direction_without_data_keeps_the_prior(blobs):
    x = torch.cat([blobs[0], torch.zeros(150, 1)], dim=1)
    bnn = bl.LastLayerBNN(members=2000, prior_scale=2, steps=1).fit(x, blobs[1])
    step = torch.eye(7)[-1] * (x - x.mean(0)).norm(dim=1).mean()
    logits = bl.PosteriorPredictive(bnn)(torch.stack([x[0], x[0] + step])).logits
    assert (logits[:, 1] - logits[:, 0]).std() == pytest.approx(2, rel=0.05)


def test_the_prior_widens_with_the_signal(blobs):
    x, y = blobs
    noise, signal = (bl.SingleHead().fit(x, labels) for labels in (np.random.default_rng(0).permutation(y), y))
    assert noise.fitted_prior_scale < 1 < signal.fitted_prior_scale


@pytest.mark.parametrize("inference", ["svi", "nuts"])
def test_fits_leave_each_other_and_the_users_parameters_alone(blobs, inference):
    x, y = blobs
    quick = {
        "members": 5,
        "inference": inference,
    }
    quick |= {"steps": 20} if inference == "svi" else {"chains": 1, "warmup": 20, "draws": 5}
    with pyro.get_param_store().scope():
        pyro.param("weights", torch.tensor(7.0))
        first = bl.LastLayerBNN(**quick).fit(x, y)
        before = bl.PosteriorPredictive(first)(x).logits
        bl.LastLayerBNN(**quick).fit(x[:, :3], np.roll(y, 1))
        assert torch.equal(bl.PosteriorPredictive(first)(x).logits, before)
        assert dict(pyro.get_param_store()) == {"weights": 7}
