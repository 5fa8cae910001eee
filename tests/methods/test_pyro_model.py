"""`LastLayerBNN` with other priors and guides, and in Pyro's own tools."""

import copy
import pickle
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from pyro.infer.inspect import get_model_relations
from scipy import stats
from scipy.special import expit, log_expit
from torch import nn

import bayes_llcm as bl
from bayes_llcm.inference.pyro import fitting as pyro_inference

QUICK = {"members": 5, "steps": 5}


@pytest.fixture(autouse=True)
def _nothing_enters_the_store():
    with pyro.get_param_store().scope():
        yield
        assert not dict(pyro.get_param_store())


def scaled(x, like):
    centre = like.mean(0)
    return np.c_[(x - centre) / np.linalg.norm(like - centre, axis=1).mean(), np.ones(len(x))]


# With two classes and one feature, only the differences of the slopes and of the biases matter.
PICKER = np.random.default_rng(1)
X = PICKER.normal(3, 2, (40, 1))
Y = (PICKER.random(40) < expit(0.9 * X[:, 0] - 3.4)).astype(int)
NEW = np.array([[-1.0], [2], [4], [7]])
AXIS = np.linspace(-9, 9, 240)
GRID = np.stack(np.meshgrid(AXIS, AXIS)).reshape(2, -1)


def likelihood(importance=1.0):
    return np.exp((log_expit((2 * Y - 1)[:, None] * (scaled(X, X) @ GRID)).T * importance).sum(1))


def assert_agrees(bnn, density, mean=0.02, deviation=0.15):
    density, odds = density / density.sum(), scaled(NEW, X) @ GRID
    stack = bl.PosteriorPredictive(bnn)(NEW)
    assert stack.mean()[:, 1].numpy() == pytest.approx(expit(odds) @ density, abs=mean)
    expected = np.sqrt((odds - (odds @ density)[:, None]) ** 2 @ density)
    assert stack.logits.diff(dim=2)[..., 0].std(0).numpy() == pytest.approx(expected, rel=deviation)


def own_hierarchy(shape):
    return dist.Normal(0.0, pyro.sample("spread", dist.LogNormal(np.log(4).item(), 1.0)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"inference": "nuts", "chains": 1, "warmup": 40, "draws": 400}, 0.15),
        ({"guide": "low-rank", "steps": 300}, 0.25),
    ],
)
def test_the_hierarchical_prior_agrees_with_numerical_integration(settings, tolerance):
    logs = np.linspace(-2.5, 5.5, 81)
    scales = np.sqrt(2) * np.exp(logs)[:, None]
    joint = likelihood() * np.exp(-(GRID**2).sum(0) / (2 * scales**2)) / scales**2
    joint *= stats.norm.pdf(logs, np.log(4))[:, None]
    of_scale = joint.sum(1) / joint.sum()
    bnn = bl.LastLayerBNN(members=400, prior="hierarchical", **settings).fit(X, Y)
    assert_agrees(bnn, joint.sum(0), mean=0.025, deviation=0.25)
    drawn, mean = bnn.pyro_samples["prior_scale"].log(), of_scale @ logs
    assert abs(mean - np.log(4)) > 2 * tolerance  # So a sampler that ignored the data would fail.
    assert drawn.mean() == pytest.approx(mean, abs=tolerance)
    assert drawn.std() == pytest.approx(np.sqrt(of_scale @ (logs - mean) ** 2), rel=2 * tolerance)
    assert bnn.fitted_prior_scale == pytest.approx(np.exp(mean), rel=2 * tolerance)


def test_a_users_prior_applies_to_the_scaled_features_and_then_the_bias():
    """A narrow prior on the slopes, off centre, and a wide one on the biases."""
    prior = dist.Normal(torch.tensor([[0.0, 0], [0.5, 0]]), torch.tensor([0.1, 3]))
    density = likelihood() * stats.norm.pdf(GRID[0], 0.5, 0.1 * 2**0.5) * stats.norm.pdf(GRID[1], 0, 3 * 2**0.5)
    assert_agrees(bl.LastLayerBNN(members=1000, prior=prior, steps=300).fit(X, Y), density)


def test_a_bounded_prior_keeps_its_bounds():
    bnn = bl.LastLayerBNN(members=1000, prior=torch.distributions.Uniform(-0.5, 0.5), steps=400).fit(X, Y)
    assert bnn.pyro_samples["weights"].abs().max() <= 0.5 + 1e-6
    assert_agrees(bnn, likelihood() * (1 - np.abs(GRID)).clip(0).prod(0), mean=0.03, deviation=0.3)


def test_class_weights_multiply_the_log_likelihood():
    importance = np.where(Y, 5.0, 1.0) / np.where(Y, 5.0, 1.0).mean()
    bnn = bl.LastLayerBNN(members=1000, prior_scale=1.5, class_weights={1: 5}, steps=300).fit(X, Y)
    assert_agrees(bnn, likelihood(importance) * np.exp(-(GRID**2).sum(0) / (4 * 1.5**2)))


@pytest.mark.slow
def test_logit_norm_agrees_with_importance_sampling():
    weights = np.random.default_rng(0).normal(size=(40_000, 2, 2))

    def log_odds(x):
        logits = weights @ scaled(x, X).T
        return np.diff(logits, axis=1)[:, 0] / np.linalg.norm(logits, axis=1) / 2

    density = np.exp(log_expit((2 * Y - 1) * log_odds(X)).sum(1))
    sampling = {"inference": "nuts", "chains": 1, "warmup": 30, "draws": 200, "nuts_options": {"max_tree_depth": 3}}
    stack = bl.PosteriorPredictive(bl.LastLayerBNN(members=200, logit_norm=2.0, **sampling).fit(X, Y))(NEW)
    assert stack.logits.norm(dim=2).numpy() == pytest.approx(0.5, abs=1e-4)
    assert stack.mean()[:, 1].numpy() == pytest.approx(density @ expit(log_odds(NEW)) / density.sum(), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("guide", [autoguide.AutoMultivariateNormal, autoguide.AutoLaplaceApproximation])
def test_an_autoguide_agrees_with_numerical_integration(guide):
    bnn = bl.LastLayerBNN(members=500, prior_scale=1.5, guide=guide, steps=300).fit(X, Y)
    assert_agrees(bnn, likelihood() * np.exp(-(GRID**2).sum(0) / (4 * 1.5**2)), mean=0.03, deviation=0.2)


def by_feature(shape):
    with pyro.plate("features", shape[1]):
        return dist.Laplace(0.0, pyro.sample("relevance", dist.HalfNormal(2.0)))


MODELS = {
    "default": {},
    "weighted": {"class_weights": {"sand": 3}, "logit_norm": 0.2},
    "hierarchical": {"prior": "hierarchical"},
    "function": {"prior": by_feature, "guide": partial(autoguide.AutoNormal, init_scale=0.5)},
    "bounded": {"prior": dist.HalfNormal(3.0), "guide": "low-rank"},
    "flow": {"guide": autoguide.AutoIAFNormal},
    "messenger": {"prior": own_hierarchy, "guide": autoguide.AutoNormalMessenger},
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("items", [150, 5])
def test_the_model_and_guide_work_in_pyros_predictive_and_svi(blobs, name, items):
    x, y = blobs[0][:items], blobs[1][:items]
    bnn = bl.LastLayerBNN(**QUICK, **MODELS[name]).fit(x, y, validation=blobs)
    members = bl.PosteriorPredictive(bnn)(blobs[0]).logits
    torch.testing.assert_close(Predictive(bnn.pyro_model, bnn.pyro_samples)(blobs[0])["logits"], members)
    drawn = Predictive(bnn.pyro_model, guide=bnn.pyro_guide, num_samples=2)(blobs[0])
    assert (drawn["logits"].shape, drawn["label"].shape) == ((2, 150, 3), (2, 150))

    def draw():
        torch.manual_seed(0)
        return bnn.pyro_guide(x)["weights"].detach()

    before = draw()
    svi = SVI(bnn.pyro_model, bnn.pyro_guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    assert np.isfinite([svi.step(x, y) for _ in range(2)]).all()
    assert not torch.equal(draw(), before)
    assert torch.equal(bl.PosteriorPredictive(bnn)(blobs[0]).logits, members)


@pytest.mark.parametrize("prior", ["normal", "hierarchical", by_feature, dist.HalfNormal(2.0)])
def test_the_guides_density_has_the_jacobian_that_autograd_finds(blobs, prior):
    guide = bl.LastLayerBNN(prior=prior, **QUICK).fit(blobs[0][:5], blobs[1][:5], validation=blobs).pyro_guide
    trace = poutine.trace(guide).get_trace()
    free = {name: trace.nodes[name] for name in ("white", "unseen_weights") if name in trace}

    def latents(*values):
        given = poutine.Trace()
        for (name, site), value in zip(free.items(), values, strict=True):
            given.add_node(name, **site | {"value": value})
        return torch.cat([each.flatten() for each in poutine.replay(guide, given)().values()])

    blocks = torch.autograd.functional.jacobian(latents, tuple(site["value"] for site in free.values()))
    log_volume = torch.cat([block.flatten(1) for block in blocks], dim=1).slogdet().logabsdet
    expected = sum(site["fn"].log_prob(site["value"]) for site in free.values()) - log_volume
    assert trace.log_prob_sum().item() == pytest.approx(expected.item(), abs=1e-3)


def test_the_guide_draws_as_the_members_were_drawn(blobs):
    x, y = blobs
    bnn = bl.LastLayerBNN(members=2000, prior="hierarchical", steps=5).fit(x[:5], y[:5], validation=blobs)
    theirs = Predictive(bnn.pyro_model, guide=bnn.pyro_guide, num_samples=2000, parallel=True)(x[:9])["logits"]
    theirs, ours = theirs.reshape(2000, 9, 3).softmax(2), bl.PosteriorPredictive(bnn)(x[:9]).probs
    torch.testing.assert_close(theirs.mean(0), ours.mean(0), atol=0.04, rtol=0)
    torch.testing.assert_close(theirs.std(0), ours.std(0), atol=0.04, rtol=0)


def test_the_model_works_in_pyros_mcmc_and_graph_and_runs_its_backbone_once(blobs):
    x, y = blobs
    backbone, calls = nn.Linear(6, 2), []
    model = bl.LastLayerBNN(backbone, prior="hierarchical", **QUICK).fit(x, y).pyro_model
    model.backbone.register_forward_hook(lambda module, inputs, output: calls.append(len(output)))
    mcmc = MCMC(NUTS(model, max_tree_depth=2), 4, 4, disable_progbar=True)
    mcmc.run(x, y)
    assert {name: each.shape for name, each in mcmc.get_samples().items()} == {
        "prior_scale": (4,),
        "weights": (4, 3, 3),
    }
    assert calls == [128, 22]
    parents = get_model_relations(model, (x, y))["sample_sample"]  # What render_model draws.
    assert (parents["weights"], parents["logits"]) == (["prior_scale"], ["weights"])
    conditioned, changing = poutine.condition(model, {"weights": torch.ones(3, 3).tril()}), x.clone()
    assert not torch.equal(conditioned(changing), conditioned(changing.add_(1)))


def test_nuts_takes_its_options(blobs):
    options = {"max_tree_depth": 2, "adapt_step_size": False, "step_size": 0.05}
    bnn = bl.LastLayerBNN(members=5, inference="nuts", chains=1, warmup=2, draws=5, nuts_options=options).fit(*blobs)
    statistics = bl.to_arviz(bnn).sample_stats
    assert (statistics["n_steps"] == 3).all()
    assert (statistics["step_size"] == 0.05).all()
    with pytest.raises(bl.InputError, match="NUTS has no guide"):
        _ = bnn.pyro_guide


def test_an_autoguide_takes_minibatches_and_leaves_a_namesake_alone(blobs, monkeypatch):
    monkeypatch.setattr(pyro_inference, "_ITEMS_A_STEP", 50)
    fit = bl.LastLayerBNN(guide=autoguide.AutoNormal, **QUICK).fit
    alone = fit(*blobs).pyro_samples["weights"]
    with pyro.get_param_store().scope():
        pyro.param("AutoNormal.locs.white", torch.tensor(7.0))
        assert torch.equal(fit(*blobs).pyro_samples["weights"], alone)
        assert dict(pyro.get_param_store()) == {"AutoNormal.locs.white": 7}


@pytest.mark.parametrize("name", ["default", "hierarchical", "bounded"])
def test_a_fit_can_be_copied_and_pickled(blobs, name):
    bnn = bl.LastLayerBNN(**QUICK, **MODELS[name]).fit(*blobs)
    for other in (copy.deepcopy(bnn), pickle.loads(pickle.dumps(bnn))):
        assert torch.equal(other.pyro_samples["weights"], bnn.pyro_samples["weights"])
        assert other.pyro_guide()["weights"].shape == (3, 7)


@pytest.mark.parametrize("name", ["weighted", "hierarchical", "function", "bounded"])
def test_a_saved_model_keeps_its_members_and_never_takes_another_prior_or_guide(blobs, tmp_path, name):
    x, y = blobs
    bnn = bl.LastLayerBNN(**QUICK, **MODELS[name]).fit(x, y)
    bl.PosteriorPredictive(bnn).save(tmp_path / "first")
    bl.load(tmp_path / "first").save(tmp_path / "again")
    loaded = bl.load(tmp_path / "again")
    assert torch.equal(loaded(x).logits, bl.PosteriorPredictive(bnn)(x).logits)
    torch.testing.assert_close(loaded.method.pyro_samples, bnn.pyro_samples)
    with pytest.raises(bl.InputError, match="guide is not saved"):
        _ = loaded.method.pyro_guide
    if isinstance(bnn.prior, str):
        traces = (poutine.trace(poutine.seed(each.pyro_model, 0)).get_trace(x, y) for each in (bnn, loaded.method))
        assert next(traces).log_prob_sum() == next(traces).log_prob_sum()
        assert repr(loaded.method) == repr(bnn)
    else:
        for use in (lambda: loaded.method.fit(x, y), lambda: loaded.method.pyro_model):
            with pytest.raises(bl.InputError, match=r"prior was your own \((by_feature|HalfNormal)\)"):
                use()
        assert not hasattr(bl.to_arviz(loaded), "prior")


@pytest.mark.parametrize("name", ["hierarchical", "own-prior"])
def test_a_stored_posterior_gives_the_stack_that_it_gave(project, name):
    folder, x = project / "tests/stored/posterior-1", torch.tensor([[0.5, 2.0], [3.0, -1.0]])
    loaded, expected = bl.load(folder / name), bl.MemberStack.load(folder / f"{name}.safetensors").logits
    torch.testing.assert_close(loaded(x).logits, expected)
    assert loaded.method.pyro_samples.keys() == {"weights", "prior_scale" if name == "hierarchical" else "relevance"}
    if name == "hierarchical":
        torch.testing.assert_close(
            Predictive(loaded.method.pyro_model, loaded.method.pyro_samples)(x)["logits"][::2], expected
        )
    else:
        assert (loaded.method.prior.name, loaded.method.guide.name) == ("by_feature", "AutoNormal")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "laplace"}, "'normal', 'hierarchical'"),
        ({"prior": 3.0}, "a distribution or a function"),
        ({"prior": dist.Normal(0.0, 1.0), "prior_scale": 2}, "Leave prior_scale out"),
        ({"prior": dist.Normal(torch.zeros(6), 1.0)}, r"shape \(3, 7\)"),
        ({"prior": dist.Normal(torch.zeros(2, 3, 7), 1.0)}, "The last column is the bias"),
        ({"prior": dist.Normal}, "function from the weights' shape"),
        ({"prior": lambda: dist.Normal(0.0, 1.0)}, "function from the weights' shape"),
        ({"prior": lambda shape: torch.zeros(shape)}, "returned Tensor"),
        ({"prior": dist.Bernoulli(0.5)}, "continuous"),
        ({"prior": lambda shape: dist.Normal(pyro.param("loc", torch.zeros(())), 1.0)}, "parameter 'loc'"),
        ({"prior": lambda shape: dist.Normal(pyro.sample("bias", dist.Normal(0.0, 1.0)), 1.0)}, "Rename"),
        ({"prior": "hierarchical", "logit_norm": 0.1}, "no scale can be learnt"),
        ({"guide": "full"}, "'mean-field', 'low-rank'"),
        ({"guide": autoguide.AutoNormal(own_hierarchy)}, "belongs to another model"),
        ({"guide": lambda x, y=None: None}, "autoguide's class"),
        ({"guide": "low-rank", "inference": "nuts"}, "NUTS uses no guide"),
        ({"nuts_options": {"max_tree_depth": 3}}, 'inference="nuts"'),
        ({"inference": "nuts", "nuts_options": {"depth": 3}}, "max_tree_depth"),
        ({"inference": "nuts", "nuts_options": {"target_accept_prob": 90}}, "below 1"),
        ({"inference": "nuts", "nuts_options": {"full_mass": "yes"}}, "True or False"),
        ({"class_weights": {"kelp": 2}}, "'kelp'"),
        ({"logit_norm": True}, "logit_norm"),
    ],
)
def test_a_wrong_setting_is_explained(blobs, settings, message):
    with pytest.raises(bl.InputError, match=message):
        bl.LastLayerBNN(**QUICK, **settings).fit(*blobs)


def test_wrong_arguments_to_the_model_are_explained(blobs):
    x, y = blobs
    with pytest.raises(bl.InputError, match="not fitted"):
        _ = bl.LastLayerBNN().pyro_model
    model = bl.LastLayerBNN(**QUICK).fit(x, y).pyro_model
    for arguments, message in [((x[:, :2],), "2 features"), ((x, y[:3]), "3 entries"), ((x, [0] * 150), "classes")]:
        with pytest.raises(bl.InputError, match=message):
            model(*arguments)


@pytest.mark.parametrize("form", [lambda x: {"input": x}, list], ids=["dict", "data set"])
def test_items_that_were_changed_in_place_get_new_features(blobs, form):
    bnn, items = bl.LastLayerBNN(nn.Linear(6, 4), prior_scale=1, **QUICK).fit(*blobs), form(x := blobs[0][:9].clone())
    predictive = Predictive(bnn.pyro_model, bnn.pyro_samples)
    predictive(items)
    x.mul_(-1)
    torch.testing.assert_close(
        predictive(items)["logits"].reshape(5, 9, 3), bl.PosteriorPredictive(bnn)(x).logits, atol=1e-4, rtol=1e-4
    )


def test_a_guide_is_the_same_when_pyros_modules_keep_their_own_parameters(blobs):
    def fit():
        return bl.LastLayerBNN(guide="low-rank", prior_scale=1, **QUICK).fit(*blobs)

    with pyro.settings.context(module_local_params=True):
        local = fit()
        assert local.pyro_guide()["weights"].shape == (3, 7)
    torch.testing.assert_close(local.pyro_samples, fit().pyro_samples)
