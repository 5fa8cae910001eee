"""Directions with little data are left to a Gaussian. The threshold is lowered here, so that 200 features are wide."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import bayes_llcm as bl
from bayes_llcm.inference.linear import subspace
from bayes_llcm.inference.linear.regression import Basis

pytestmark = pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")


def features(decay):
    """The signal lies in every direction, and the directions' lengths fall as a power of their rank."""
    y = torch.arange(400) % 6
    x = (0.3 * torch.randn(6, 200)[y] + torch.randn(400, 200)) * torch.arange(1, 201) ** -decay
    x = x @ torch.linalg.qr(torch.randn(200, 200))[0]  # So that the columns are of like scale, as a network's are.
    return x[:300] + 1, y[:300], x[300:] + 1


def fitted_as_wide(method, x, y, fit="fit"):
    """Fails if the fit falls back on all the directions."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subspace, "_FEWEST_DIRECTIONS", 32)
        patch.setattr(subspace, "_LITTLE_SIGNAL", float("inf"))  # The hard case for the Gaussian: signal is left to it.
        patch.setattr(Basis, "of", lambda *_: pytest.fail("Every direction was kept."))
        return getattr(method, fit)(x, y)


def assert_alike(ours, exact, new):
    ours, exact = (bl.PosteriorPredictive(each)(new) for each in (ours, exact))
    assert (ours.mean() - exact.mean()).abs().mean() < 0.018  # Without the mean of the directions left out, 0.03.
    assert ours.std().mean() / exact.std().mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("settings", [{}, {"class_weights": {0: 0.5}}])
def test_the_committee_agrees_with_one_that_moves_in_every_direction(settings):
    x, y, new = features(0.75)
    ours, exact = (bl.AnchoredLLCM(members=400, prior_scale=2, **settings) for _ in range(2))
    assert_alike(fitted_as_wide(ours, x, y), exact.fit(x, y), new)


def test_so_does_a_refit():
    x, y, new = features(0.75)
    ours, exact = (bl.AnchoredLLCM(members=400, prior_scale=2) for _ in range(2))
    assert_alike(fitted_as_wide(fitted_as_wide(ours, x[:280], y[:280]), x, y, "refit"), exact.fit(x, y), new)


def test_so_does_laplace():
    x, y, new = features(0.75)
    ours, exact = (bl.LastLayerLaplace(members=2000, prior_scale=2) for _ in range(2))
    assert_alike(fitted_as_wide(ours, x, y), exact.fit(x, y), new)


def test_the_single_head_is_still_exact():
    x, y, new = features(0.75)
    length = (x - x.mean(0)).norm(dim=1).mean()
    train, test = (np.c_[((each - x.mean(0)) / length).double(), np.ones(len(each))] for each in (x, new))
    theirs = LogisticRegression(C=4, fit_intercept=False, tol=1e-8).fit(train, y).predict_proba(test)
    ours = bl.PosteriorPredictive(fitted_as_wide(bl.SingleHead(prior_scale=2), x, y))(new).mean()
    assert ours.numpy() == pytest.approx(theirs, abs=2e-3)


def test_no_direction_is_left_out_where_all_have_data(monkeypatch):
    x, y, new = features(0)
    exact = bl.AnchoredLLCM(prior_scale=8).fit(x, y)
    monkeypatch.setattr(subspace, "_FEWEST_DIRECTIONS", 32)
    ours = bl.AnchoredLLCM(prior_scale=8).fit(x, y)
    assert torch.equal(*(bl.PosteriorPredictive(each)(new).logits for each in (ours, exact)))


@pytest.mark.parametrize("method", [bl.SingleHead, bl.AnchoredLLCM])
def test_a_signal_outside_the_leading_axes_is_found(method, monkeypatch):
    monkeypatch.setattr(subspace, "_FEWEST_DIRECTIONS", 32)
    y, x = torch.arange(900) % 2, 0.01 * torch.randn(900, 200)
    x[:, :50] *= 100
    x[:, 50] += 0.6 * y
    fitted = method().fit(x[:600], y[:600], validation=(x[600:750], y[600:750]))
    assert bl.evaluate(bl.PosteriorPredictive(fitted)(x[750:]), y[750:])["accuracy"] > 0.95


def test_uneven_class_weights_keep_every_direction():
    x, y, _ = features(0.7)
    with pytest.raises(pytest.fail.Exception, match="Every direction"):
        fitted_as_wide(bl.AnchoredLLCM(members=4, prior_scale=1, class_weights={0: 5.0}), x, y)
