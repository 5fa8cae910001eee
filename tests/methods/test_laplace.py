import copy

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import bayes_llcm as bl
from bayes_llcm.inference.linear import class_curvature, regression
from bayes_llcm.inference.linear import laplace as gaussian

# Most heads here are untrained.
pytestmark = pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")


def logits_of(method, x):
    return bl.PosteriorPredictive(method)(x).logits


def scaled(x, like):
    centred = like - like.mean(0)
    return F.pad((x - like.mean(0)) / centred.norm(dim=1).mean(), (0, 1), value=1.0).double()


def hessian_of_likelihood(x, y, logits):
    """By autograd, over a change to the (classes, scaled features) weights that give these logits."""
    inputs, classes = scaled(x, x), logits.shape[1]

    def nll(change):
        return F.cross_entropy(logits.double() + inputs @ change.view(classes, -1).T, y, reduction="sum")

    return torch.autograd.functional.hessian(nll, torch.zeros(classes * inputs.shape[1], dtype=torch.float64))


def problem(items, features, classes):
    y = torch.arange(items) % classes
    return 1.5 * torch.randn(classes, features)[y] / features**0.25 + torch.randn(items, features) + 3, y


@pytest.mark.parametrize("given", [False, True], ids=["most probable", "given head"])
@pytest.mark.parametrize("shape", [(120, 6, 4), (8, 12, 2)], ids=["few features", "few items"])
def test_the_covariance_is_the_inverse_of_the_exact_hessian(shape, given, monkeypatch):
    monkeypatch.setattr(class_curvature, "_JOINT_DIRECTIONS", 3)  # So that both its parts are at work.
    (x, y), new = problem(*shape), torch.randn(5, shape[1]) + 3
    head = nn.Linear(*shape[1:]) if given else None
    y = head(x).argmax(1) if given and len(x) > 20 else y  # The Hessian does not depend on the labels.
    laplace = bl.LastLayerLaplace(members=20_000, head=head, prior_scale=5).fit(x, y)
    hessian = hessian_of_likelihood(x, y, logits_of(laplace, x).mean(0))
    to_logits = torch.kron(torch.eye(shape[2]), scaled(new, x))
    exact = to_logits @ torch.linalg.inv(hessian + torch.eye(len(hessian)) / 25) @ to_logits.T
    drawn = logits_of(laplace, new).double().mT.flatten(1).T.cov()
    # The prior's shift of all classes together would hide the rest, so differences between classes are compared too.
    differences = torch.kron(torch.eye(shape[2]).diff(dim=0), torch.eye(5)).double()
    for ours, theirs in ((drawn, exact), (differences @ drawn @ differences.T, differences @ exact @ differences.T)):
        assert ((ours - theirs) / torch.outer(theirs.diag(), theirs.diag()).sqrt()).abs().max() < 0.04


def test_the_default_prior_has_the_highest_marginal_likelihood():
    x, y = problem(200, 5, 3)
    laplace = bl.LastLayerLaplace().fit(x, y)
    logits = logits_of(laplace, x).mean(0).double()
    eigenvalues = torch.linalg.eigvalsh(hessian_of_likelihood(x, y, logits)).numpy()
    squared_length = float(torch.linalg.lstsq(scaled(x, x), logits).solution.square().sum())
    best = minimize_scalar(lambda s: squared_length / s**2 + np.log1p(s**2 * eigenvalues).sum(), bounds=(0.1, 50))
    assert laplace.fitted_prior_scale == pytest.approx(best.x, rel=0.03)


def test_without_a_head_the_mean_logits_are_the_single_heads(blobs):
    ours, single = (logits_of(kind().fit(*blobs), blobs[0]) for kind in (bl.LastLayerLaplace, bl.SingleHead))
    torch.testing.assert_close(ours.mean(0), single[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("members", "bias"), [(1, True), (7, True), (100, False)])
def test_the_mean_logits_are_the_users_own_and_survive_saving(members, bias, pictures, small_cnn, tmp_path):
    (x, y), backbone, head = pictures, small_cnn().eval(), nn.Linear(24, 4, bias=bias)  # The last class has no item.
    x, y, before = x[:18], y[:18], copy.deepcopy(head.state_dict())  # Too few to judge this untrained head.
    laplace = bl.LastLayerLaplace(backbone, members, head=head).fit(DataLoader(TensorDataset(x, y), 16))
    assert laplace.classes == (0, 1, 2, 3)
    torch.testing.assert_close(logits_of(laplace, x).mean(0), head(backbone(x)), atol=1e-5, rtol=0)
    torch.testing.assert_close(head.state_dict(), before, atol=0, rtol=0)
    bl.PosteriorPredictive(laplace).save(tmp_path / "model")
    loaded = bl.load(tmp_path / "model", backbone)
    assert torch.equal(loaded(x).logits, logits_of(laplace, x))
    assert loaded.method.fitted_prior_scale == laplace.fitted_prior_scale


def test_classes_names_the_heads_outputs(blobs):
    head = nn.Linear(6, 3).double()
    head.weight.data = torch.eye(6).double()[[2, 0, 1]]
    laplace = bl.LastLayerLaplace(head=head).fit(*blobs, classes=["sand", "coral", "rock"])
    stack = bl.PosteriorPredictive(laplace)(blobs[0])
    assert stack.classes == ("sand", "coral", "rock")
    torch.testing.assert_close(stack.logits.mean(0), head(blobs[0].double()).float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("head", "y", "classes", "cause"),
    [
        (nn.Sequential(nn.Linear(2, 2)), [0, 1], None, "must be an nn.Linear"),
        (nn.LazyLinear(2), [0, 1], None, "no weights yet"),
        (nn.Linear(5, 2), [0, 1], None, "takes 5 features, but the backbone gives 2"),
        (nn.Linear(2, 2), [1, 2], None, "Row 1 of y has the label 2.*from 0 to 1"),
        (nn.Linear(2, 2), ["a", "b"], None, "Pass classes="),
        (nn.Linear(2, 3), ["a", "b"], ["a", "b"], "names 2 classes, but head has 3"),
        (nn.Linear(2, 2), ["a", "c"], ["a", "b"], "label 'c'"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(head, y, classes, cause):
    with pytest.raises(bl.InputError, match=cause):
        bl.LastLayerLaplace(head=head).fit(torch.randn(4, 2), y * 2, classes=classes)


@pytest.mark.parametrize("kind", [bl.SingleHead, bl.LastLayerLaplace])
def test_a_search_for_the_mode_that_stops_short_warns(kind, blobs, monkeypatch):
    monkeypatch.setattr(regression, "_ITERATIONS", (1,))
    with pytest.warns(bl.ResultWarning, match="most probable weights did not converge"):
        kind(prior_scale=30).fit(*blobs)


def test_draws_that_stop_short_warn(blobs, monkeypatch):
    monkeypatch.setattr(gaussian, "_MOST_ITERATIONS", 1)
    with pytest.warns(bl.ResultWarning, match="draws did not converge"):
        bl.LastLayerLaplace().fit(*blobs)
