"""Models, data and whole workflows on a GPU give what they give on the CPU."""

import copy
from contextlib import suppress

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.distributions import Categorical, Normal
from torch import nn

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
P = bl.PosteriorPredictive
SCORES = {
    "evaluate": lambda stack, y: bl.evaluate(stack, y)["nll"],
    "evaluate_at_k": lambda stack, y: bl.evaluate_at_k(stack, y)["accuracy"],
    "bootstrap": lambda stack, y: bl.bootstrap(stack, y, groups=y, resamples=20)["accuracy"].low,
    "temperature": bl.fit_temperature,
    "threshold": lambda stack, y: bl.fit_threshold(stack, y, 0.3, groups=torch.arange(300, device=y.device)).value,
    "sets": lambda stack, y: bl.fit_sets(stack, y).contains(stack),
    "doubt": bl.label_doubt,
    "order": lambda stack, y: bl.review_order(stack, stack.mean().to(y.device)),
    "auroc": lambda stack, y: bl.auroc(stack.mean()[:, 0].to(y.device), y == 0),
    "cover": lambda stack, y: bl.estimate_cover(stack, torch.arange(50, device=y.device), y[:50])[0].value,
    "index": lambda stack, y: stack[y == 0].mean(),
    "plot": lambda stack, y: bl.plot_confusion(stack, y).axes[0].images[0].get_array(),
}


def assert_same(first, second):
    torch.testing.assert_close(first.probs, second.probs, atol=5e-5, rtol=0)


def wide_cnn():
    """Wide enough for the GPU to choose its fast, rounded and unordered convolutions."""
    layers = [nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers)


@pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)
def test_scores_take_tensors_from_it(score, stack_and_labels, accelerator):
    logits, y = stack_and_labels[0].logits.float(), torch.tensor(stack_and_labels[1])
    here, there = (score(bl.MemberStack.from_logits(logits.to(each)), y.to(each)) for each in ("cpu", accelerator))
    np.testing.assert_array_equal(here, there)


def test_convolutions_keep_full_precision(pictures, accelerator):
    network = wide_cnn()
    here, there = (bl.extract_features(network, pictures[0], device=each) for each in ("cpu", accelerator))
    assert (here - there).norm() < 1e-5 * here.norm()


def test_interrupted_training_resumes_to_the_same_weights(pictures, accelerator, tmp_path):
    network, batches = wide_cnn(), []

    def interrupt(inputs):
        batches.append(inputs)
        if len(batches) == 6:
            raise KeyboardInterrupt
        return inputs

    def fit(**settings):
        method = bl.LLCM(network, 3, train_backbone=True, epochs=3, batch_size=16, device=accelerator, **settings)
        return P(method.fit(*pictures))(pictures[0])

    with suppress(KeyboardInterrupt):
        fit(checkpoint=tmp_path, augment=interrupt)
    resumed = fit(checkpoint=tmp_path, augment=interrupt)
    assert len(batches) == 6 + 1 + 2 * 3
    assert torch.equal(resumed.logits, fit().logits)


def test_half_precision_training_learns(pictures, accelerator):
    settings = {"train_backbone": True, "epochs": 15, "batch_size": 16, "half_precision": True}
    method = bl.LLCM(wide_cnn(), 3, device=accelerator, **settings).fit(*pictures)
    assert bl.evaluate(P(method)(pictures[0]), pictures[1])["accuracy"] > 0.9


@pytest.mark.parametrize("data_too", [False, True])
def test_the_users_own_members_may_live_on_it(blobs, accelerator, data_too):
    layers, x = [nn.Linear(6, 3) for _ in range(3)], blobs[0]
    expected = P.from_modules(layers)(x)
    moved, inputs = [copy.deepcopy(each).to(accelerator) for each in layers], x.to(accelerator if data_too else "cpu")
    weight, bias = (torch.stack([getattr(each, name) for each in moved]) for name in ("weight", "bias"))
    function = P.from_function(lambda batch: torch.stack([each(batch) for each in moved]), device=accelerator)
    for predictive in (P.from_modules(moved), P.from_heads(weight, bias), function):
        assert_same(predictive(inputs), expected)
    for predictive in (P.from_modules(moved), P.from_heads(weight, bias)):
        logits = predictive.as_module().to(accelerator)(x.to(accelerator))
        assert_same(bl.MemberStack.from_logits(logits), expected)


@pytest.mark.parametrize("kind", [bl.LastLayerLaplace, bl.MCDropout])
def test_a_classifier_on_it_keeps_its_head(kind, pictures, accelerator):
    network = wide_cnn().append(nn.Linear(256, 3))

    def stack(device):
        x, y = (each[:18].to(device) for each in pictures)  # Too few to judge this untrained head.
        backbone, head = bl.split_classifier(copy.deepcopy(network).to(device), example=x[:2])
        return P(kind(backbone, 20, head=head).fit(x, y))(x)

    torch.testing.assert_close(stack(accelerator).mean(), stack("cpu").mean(), atol=0.02, rtol=0)


def test_a_pyro_model_may_live_on_it(blobs, accelerator):
    def model(x):
        weight = pyro.sample("weight", Normal(x.new_zeros(6, 3), 1).to_event(2))
        logits = pyro.deterministic("logits", x @ weight)
        with pyro.plate("items", len(x)):
            pyro.sample("label", Categorical(logits=logits))

    x, weights = blobs[0].to(accelerator), torch.randn(5, 6, 3, device=accelerator)
    stack = P.from_pyro(model, samples={"weight": weights}, device=accelerator)(x)
    assert_same(stack, bl.MemberStack.from_logits(x @ weights))
    with pyro.get_param_store().scope():
        guide = pyro.infer.autoguide.AutoNormal(pyro.poutine.block(model, hide=["label"]))
        guide(x)
        predictive = P.from_pyro(model, guide, members=5, device=accelerator)
        assert_same(predictive(x[:9]), predictive(x)[:9])


def test_a_posterior_goes_from_it_to_arviz(pictures, small_cnn, accelerator):
    x, y = (each.to(accelerator) for each in pictures)
    method = bl.LastLayerBNN(small_cnn().to(accelerator), 4, steps=10).fit(x, y)
    logged = bl.to_arviz(method, x, y)["log_likelihood"].to_array().to_numpy().reshape(4, 48)
    np.testing.assert_allclose(np.exp(logged), P(method)(x).probs[:, range(48), pictures[1]], atol=1e-5)


@pytest.mark.parametrize("fast", [False, True])
def test_a_survey_gets_the_cpus_labels(reef, tiny_hub_model, accelerator, fast):
    def table(device):
        settings = {"backbone": str(tiny_hub_model), "patch_size": 8, "members": 10, "fast": fast, "device": device}
        fitted = bl.fit_survey(reef / "annotations.csv", **settings)
        return bl.predict_survey(fitted.predictive, reef / "images", grid=2)

    here, there = table("cpu"), table(accelerator)
    pd.testing.assert_series_equal(here["label"], there["label"])
    np.testing.assert_allclose(here["confidence"], there["confidence"], atol=0.05 if fast else 0.005)
