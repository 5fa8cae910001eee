"""A Pyro model of the user's own, as members."""

import re

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from pyro.nn import PyroModule, PyroSample
from torch import nn

import bayes_llcm as bl

from_pyro = bl.PosteriorPredictive.from_pyro
X = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def _own_store():
    with pyro.get_param_store().scope():
        yield


def trained(model, guide, steps=3, x=X):
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    for _ in range(steps):
        svi.step(x, Y)
    return guide


def sample_weights(x):
    scale = pyro.sample("scale", dist.LogNormal(0.0, 0.5))
    return pyro.sample("weights", dist.Normal(torch.zeros(x.shape[1], 3), scale).to_event(2))


def plain(x, y=None):
    logits = pyro.deterministic("logits", x @ sample_weights(x))
    with pyro.plate("items", len(x)):
        pyro.sample("label", dist.Categorical(logits=logits), obs=y)


def logits_last(x, y=None):
    logits = (x @ sample_weights(x)).squeeze()
    with pyro.plate("items", len(x)):
        pyro.sample("label", dist.Categorical(logits=logits), obs=y)
        pyro.deterministic("logits", logits)  # In a plate, it gains an axis.


def subsampling(x, y=None):
    weights = sample_weights(x)
    with pyro.plate("items", len(x), subsample_size=8) as rows:
        logits = pyro.deterministic("logits", x[rows] @ weights, event_dim=1)
        pyro.sample("label", dist.Categorical(logits=logits), obs=None if y is None else y[rows])


def written_guide(x, y=None):
    pyro.sample("scale", dist.LogNormal(pyro.param("log_scale", torch.zeros(())), 0.1))
    pyro.sample("weights", dist.Normal(pyro.param("loc", torch.zeros(x.shape[1], 3)), 0.3).to_event(2))


def draws_of(predictive):
    posterior = bl.to_arviz(predictive).posterior
    return {name: torch.tensor(values.values).flatten(0, 1) for name, values in posterior.data_vars.items()}


@pytest.mark.parametrize(
    ("model", "make_guide"),
    [
        (plain, autoguide.AutoNormal),
        (plain, autoguide.AutoNormalMessenger),
        (plain, lambda model: written_guide),
        (logits_last, autoguide.AutoLowRankMultivariateNormal),
        (subsampling, autoguide.AutoDiagonalNormal),
    ],
)
def test_the_stack_is_pyros_predictive_whatever_the_batches_or_the_store(model, make_guide):
    guide = trained(model, make_guide(model))
    early, late = (from_pyro(model, guide, members=6) for _ in range(2))
    names, random_state = set(pyro.get_param_store().keys()), torch.get_rng_state()
    logits = early(X).logits
    assert set(pyro.get_param_store().keys()) == names
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.is_grad_enabled()
    assert draws_of(early).keys() == {"scale", "weights"}
    torch.testing.assert_close(logits, Predictive(plain, draws_of(early))(X)["logits"].reshape(6, 30, 3))
    assert logits.std(0).min() > 0
    trained(model, guide)
    moved = from_pyro(model, guide, members=6)(X).logits
    assert not torch.allclose(moved, logits)
    pyro.clear_param_store()
    one_by_one = bl.PosteriorPredictive(late.method, batch_size=1)(X[:3].flip(0).double().numpy())
    torch.testing.assert_close(one_by_one.logits.flip(1), logits[:, :3])
    assert not dict(pyro.get_param_store())


class Network(PyroModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout())
        self.head = PyroModule[nn.Linear](5, 3)
        self.head.weight = PyroSample(dist.Normal(0.0, 1.0).expand([3, 5]).to_event(2))

    def forward(self, x, y=None):
        logits = self.head(self.body(x))
        with pyro.plate("items", len(x)):
            pyro.sample("label", dist.Categorical(logits=logits), obs=y)


def with_a_module():
    body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    return lambda x, y=None: plain(pyro.module("body", body)(x), y)


@pytest.mark.parametrize("make", [Network, with_a_module])
def test_a_models_own_parameters_are_kept_as_they_were_and_given_back(make):
    model = make()
    guide = trained(model, autoguide.AutoNormal(model))
    predictive = from_pyro(model, guide, site="label", members=4)
    before = predictive(X).probs
    trained(model, guide)
    later = {name: value.detach().clone() for name, value in pyro.get_param_store().items()}
    assert torch.equal(predictive(X).probs, before)
    torch.testing.assert_close(dict(pyro.get_param_store()), later)
    assert getattr(model, "training", True)


def test_chains_are_kept_from_an_mcmc_or_its_samples():
    mcmc = MCMC(NUTS(plain, step_size=0.05, adapt_step_size=False, max_tree_depth=2), 12, 2, disable_progbar=True)
    with pytest.raises(bl.InputError, match="run first"):
        from_pyro(plain, samples=mcmc)
    mcmc.run(X, Y)
    flat = mcmc.get_samples()
    expected = Predictive(plain, flat)(X)["logits"].reshape(12, 30, 3)
    assert len(expected[:, 0, 0].unique()) > 6
    # As many draws in a chain as the weights have rows, so that the shapes alone could mislead.
    by_chain = {name: values.unflatten(0, (3, 4)).numpy() for name, values in flat.items()}
    for samples, chains in [(mcmc, 1), (flat, 1), (by_chain, 3)]:
        predictive = from_pyro(plain, samples=samples, members=6)
        data = bl.to_arviz(predictive, X, Y)
        assert data.posterior["weights"].shape == (chains, 12 // chains, 4, 3)
        of_truth = expected.log_softmax(2)[:, range(30), Y].reshape(chains, -1, 30)
        assert data.log_likelihood["label"].values == pytest.approx(of_truth.numpy(), abs=1e-5)
        torch.testing.assert_close(predictive(X).logits, expected[::2])
    assert bl.to_arviz(from_pyro(plain, samples=mcmc)).sample_stats["diverging"].shape == (1, 12)
    assert from_pyro(plain, samples=flat)(X).members == 12


def test_samples_from_pyros_predictive_and_a_bernoulli_label():
    def binary(x, y=None):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("items", len(x)):
            pyro.sample("label", dist.Bernoulli(logits=slope * x[:, 0]), obs=y)

    samples = Predictive(binary, num_samples=5)(X[:7])  # With padded axes, and labels for other items.
    stack = from_pyro(binary, samples=samples, site="label", classes=("no", "yes"))(X)
    torch.testing.assert_close(stack.probs[..., 1], (samples["slope"] * X[:, 0]).sigmoid())


@pytest.mark.slow
def test_the_manuals_hierarchical_model_reaches_a_comparison_in_ten_lines(project):
    guide = (project / "docs/guides/pyro.md").read_text("utf-8")
    model, rest = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[:2]
    assert len(rest.splitlines()) <= 10
    exec(model + rest, names := {})
    comparison, test = names["comparison"], names["comparison"].data.part("test")
    nll = comparison.table()["nll"]
    assert nll["site effects"] < 0.9 * nll["single-head"]  # One head cannot use a site's number.
    draws = draws_of(from_pyro(names["model"], names["guide"]))
    theirs = Predictive(names["model"], draws)(torch.tensor(test.items))["logits"].reshape(100, -1, 3)
    torch.testing.assert_close(comparison.stacks("site effects")[0].probs, theirs.softmax(2), atol=1e-3, rtol=0)


def test_a_batch_may_be_a_dict():
    def by_site(batch, y=None):
        with pyro.plate("sites", 2):
            effects = pyro.sample("effects", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        pyro.deterministic("logits", batch["x"][:, :3] + effects[batch["site"]])

    batch, samples = {"x": X, "site": Y % 2}, {"effects": torch.randn(5, 2, 3)}
    logits = from_pyro(by_site, samples=samples, batch_size=7)(batch).logits
    torch.testing.assert_close(logits, X[:, :3] + samples["effects"][:, Y % 2])


def test_our_own_model_and_guide_go_through(pictures, small_cnn):
    x, y = pictures
    bnn = bl.LastLayerBNN(small_cnn(), members=5, steps=5, prior="hierarchical").fit(x, y)
    again = from_pyro(bnn.pyro_model, samples=bnn.pyro_samples)
    torch.testing.assert_close(again(x).logits, bl.PosteriorPredictive(bnn)(x).logits, atol=1e-4, rtol=1e-4)
    assert draws_of(from_pyro(bnn.pyro_model, bnn.pyro_guide, members=3)).keys() == {"prior_scale", "weights"}


def noisy(x, y=None, subsample_size=None):
    weights = sample_weights(x)
    with pyro.plate("items", len(x), subsample_size=subsample_size) as rows:
        noise = pyro.sample("noise", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        logits = pyro.deterministic("logits", x[rows] @ weights + noise, event_dim=1)
        pyro.sample("label", dist.Categorical(logits=logits), obs=None if y is None else y[rows])


@pytest.mark.parametrize(("items", "subsample_size"), [(30, None), (7, None), (30, 8)])
def test_a_latent_site_for_each_item_is_refused_even_on_as_many_items(items, subsample_size):
    def model(x, y=None):
        noisy(x, y, subsample_size)

    with pytest.raises(bl.InputError, match=r"'noise.*one fixed function"):
        from_pyro(model, trained(model, autoguide.AutoNormal(model), 1), members=2)(X[:items])


def amortised_guide(x, y=None):
    pyro.sample("scale", dist.Delta(torch.ones(())))
    pyro.sample("weights", dist.Normal(x.mean(0)[:, None].expand(-1, 3), 0.3).to_event(2))


SAMPLES = {"scale": torch.ones(5), "weights": torch.linspace(-1, 1, 60).view(5, 4, 3)}


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (plain, {}, "either guide=.*or samples="),
        (plain, {"guide": written_guide, "samples": SAMPLES}, "either"),
        (plain, {"guide": SAMPLES}, "as samples="),
        (plain, {"guide": autoguide.AutoNormal}, "that SVI has fitted"),
        (plain, {"guide": autoguide.AutoNormal(plain)}, "has not been fitted"),
        (plain, {"guide": written_guide}, "'log_scale' was not in Pyro's parameter store"),
        (plain, {"guide": amortised_guide}, "'weights' depend on the batch"),
        (plain, {"guide": lambda x: None}, "no latent site"),
        (plain, {"guide": lambda x, y: None}, "The guide failed.*y=None"),
        (plain, {"samples": [1, 2]}, "a dict from each latent site"),
        (plain, {"samples": SAMPLES | {"scale": "wide"}}, "array of numbers"),
        (plain, {"samples": SAMPLES | {"scale": torch.ones(4)}}, "same number of draws"),
        (plain, {"samples": SAMPLES | {"scale": np.full(5, np.nan)}}, "NaN"),
        (plain, {"samples": {"scale": torch.ones(5)}}, "no draws of the latent site 'weights'"),
        (plain, {"samples": SAMPLES | {"weights": torch.ones(5, 3, 4)}}, r"\(4, 3\).*\(3, 4\)"),
        (plain, {"samples": SAMPLES, "site": "scores"}, "only 'scale', 'weights', 'logits', 'label'"),
        (plain, {"samples": SAMPLES, "site": "weights"}, r"must be \(items, classes\)"),
        (plain, {"samples": SAMPLES, "members": 0}, "members"),
        ("plain", {"samples": SAMPLES}, "model must be"),
        (lambda x, y: plain(x, y), {"samples": SAMPLES}, "The model failed.*y=None"),
        (lambda x: plain(x - x.mean(0)), {"samples": SAMPLES}, "rest of its batch"),
        (lambda x: plain(nn.functional.dropout(x)), {"samples": SAMPLES}, "dropout"),
    ],
)
def test_a_mistake_is_explained(model, settings, message):
    with pytest.raises(bl.InputError, match=message):
        from_pyro(model, **settings)(X)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("It is full."), RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")]
)
def test_a_devices_own_error_is_not_blamed_on_the_user(error):
    def model(x):
        raise error

    with pytest.raises(type(error)):
        from_pyro(model, samples=SAMPLES)(X)


def test_our_own_model_brings_its_classes_and_columns():
    frame = pd.DataFrame(X.numpy(), columns=list("abcd"))
    bnn = bl.LastLayerBNN(members=3, steps=2, prior_scale=1).fit(frame, Y + 1)
    predictive = from_pyro(bnn.pyro_model, bnn.pyro_guide, members=6)
    assert "members=6" in repr(predictive) and predictive(frame).classes == (1, 2, 3)
    assert from_pyro(bnn.pyro_model, bnn.pyro_guide, members=2, classes=list("xyz")).classes == ("x", "y", "z")
    with pytest.raises(bl.InputError, match="columns"):
        predictive(frame[list("dcba")])


def test_a_guide_that_is_one_point_is_refused_or_warns():
    with pytest.raises(bl.InputError, match="laplace_approximation"):
        from_pyro(plain, trained(plain, autoguide.AutoLaplaceApproximation(plain), 1))
    with pytest.warns(bl.CollapseWarning):
        from_pyro(plain, trained(plain, autoguide.AutoDelta(plain), 1), members=3)(X)


def test_a_chain_that_is_too_short_for_pyros_diagnostics():
    mcmc = MCMC(NUTS(plain, max_tree_depth=2), 3, 1, disable_progbar=True)
    mcmc.run(X, Y)
    assert "members=3" in repr(from_pyro(plain, samples=mcmc))


@pytest.mark.parametrize("wrap", [lambda fn: fn.to_event(1), lambda fn: fn.mask(False).to_event(1)])
def test_the_labels_distribution_may_be_wrapped(wrap):
    def model(x):
        pyro.sample("label", wrap(dist.Categorical(logits=x @ sample_weights(x))))

    samples = SAMPLES | {"weights": torch.randn(5, 4, 3)}
    stack = from_pyro(model, samples=samples, site="label")(X)
    torch.testing.assert_close(stack.probs, (X @ samples["weights"]).softmax(2))
