"""`sample_weight`, and Laplace's evidence."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 2))
Y = (X @ [[1, 0, -1], [0, 1, 0]] + RNG.gumbel(size=(90, 3))).argmax(1)


def mean(method):
    return bl.PosteriorPredictive(method)(X).mean()


def test_a_weight_counts_as_repeats_do_and_as_in_scikit_learn():
    weights = np.arange(90) % 4
    ours = mean(bl.SingleHead(prior_scale=2).fit(X, Y, sample_weight=weights))
    repeated = X.repeat(weights, 0)
    torch.testing.assert_close(
        ours, mean(bl.SingleHead(prior_scale=2).fit(repeated, Y.repeat(weights))), atol=2e-3, rtol=0
    )
    scaled = np.c_[(X - repeated.mean(0)) / np.linalg.norm(repeated - repeated.mean(0), axis=1).mean(), np.ones(90)]
    theirs = LogisticRegression(C=4, fit_intercept=False, tol=1e-8).fit(scaled, Y, sample_weight=weights)
    np.testing.assert_allclose(ours, theirs.predict_proba(scaled), atol=2e-3)


@pytest.mark.parametrize(
    "method",
    [
        bl.SingleHead(),
        bl.LLCM(members=3, epochs=300),
        bl.MCDropout(members=3),
        bl.AnchoredLLCM(prior_scale=2),
        bl.LastLayerLaplace(),
        bl.LastLayerBNN(steps=60, prior_scale=2),
    ],
    ids=lambda method: type(method).__name__,
)
def test_every_last_layer_follows_the_heavier_of_two_labels(method):
    x, y = np.r_[X, X], np.r_[X[:, 0] > 0, X[:, 0] <= 0]
    method.fit(x, y, groups=np.arange(180) % 90, sample_weight=np.repeat([0.1, 3], 90))
    assert (mean(method).argmax(1).numpy() == y[90:]).mean() > 0.9


def test_wrong_weights_are_refused():
    for weights in (np.ones(89), -np.ones(90), np.zeros(90), np.full(90, np.nan)):
        with pytest.raises(bl.InputError, match="sample_weight must"):
            bl.SingleHead().fit(X, Y, sample_weight=weights)
    with pytest.raises(bl.InputError, match="frozen backbone"):
        bl.LLCM(torch.nn.Linear(2, 2), train_backbone=True).fit(X, Y, sample_weight=np.ones(90))


def test_the_evidence_is_laplaces_formula_by_autograd():
    scaled = np.c_[(X - X.mean(0)) / np.linalg.norm(X - X.mean(0), axis=1).mean(), np.ones(90)]
    laplace = bl.LastLayerLaplace(prior_scale=2).fit(X, Y)
    mode = torch.tensor(LogisticRegression(C=4, fit_intercept=False, tol=1e-8).fit(scaled, Y).coef_).flatten()

    def energy(weights):
        logits = torch.tensor(scaled) @ weights.view(3, 3).T
        return F.cross_entropy(logits, torch.tensor(Y), reduction="sum") + weights.square().sum() / 8

    expected = -energy(mode) - (4 * torch.autograd.functional.hessian(energy, mode)).logdet() / 2
    assert laplace.log_evidence == pytest.approx(float(expected), abs=0.02)
