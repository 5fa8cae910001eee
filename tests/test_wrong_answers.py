"""Inputs on which a default could be wrong without a word. Each gets the right answer, or a refusal."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from torch import nn

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@pytest.fixture
def data():
    torch.manual_seed(0)
    x = torch.randn(100, 4)
    return x, (x[:, 0] > 0).long()


def accuracy(method, x, y):
    return bl.evaluate(bl.PosteriorPredictive(method)(x), y)["accuracy"]


def test_a_network_that_the_backbone_only_closes_over_is_copied_too(data):
    (x, y), outside = data, nn.Linear(4, 8)

    class Closing(nn.Module):
        def forward(self, inputs):
            return outside(inputs)

    holding = nn.Module()
    holding.forward = lambda inputs: outside(inputs)
    fits = [bl.SingleHead(backbone, prior_scale=4).fit(x, y) for backbone in (Closing(), holding)]
    outside.weight.data.neg_()
    assert all(accuracy(fit, x, y) > 0.9 for fit in fits)


def test_a_function_whose_network_has_changed_is_refused(data):
    net = nn.Linear(4, 2)
    predictive = bl.PosteriorPredictive.from_function(lambda batch: net(batch)[None])
    assert torch.equal(predictive(data[0]).logits, predictive(data[0]).logits)
    net.weight.data.neg_()
    with pytest.raises(bl.InputError, match="has changed"):
        predictive(data[0])


@pytest.mark.parametrize(
    "method",
    [
        bl.SingleHead(),
        bl.LLCM(members=3),
        bl.AnchoredLLCM(),
        bl.LastLayerLaplace(),
        bl.MCDropout(),
        bl.LastLayerBNN(steps=50),
    ],
    ids=lambda method: type(method).__name__,
)
def test_a_column_far_from_zero_keeps_its_precision(method, tmp_path):
    y, noise = np.arange(120) % 2, np.random.default_rng(0).normal(size=(120, 2))
    x = np.c_[1.7e9 + 20 * y + 3 * noise[:, 0], noise[:, 1]]
    bl.PosteriorPredictive(method.fit(x, y)).save(tmp_path / "m")
    loaded = bl.load(tmp_path / "m")
    assert bl.evaluate(loaded(x), y)["accuracy"] > 0.97 and np.isfinite(loaded.novelty(x)).all()


def test_a_large_column_does_not_hide_a_small_one():
    z = np.random.default_rng(0).normal(size=(1000, 2))
    x, y = z * [1000, 0.01], z[:, 0] + 0.2 * z[:, 1] > 0
    assert accuracy(bl.SingleHead().fit(x[:700], y[:700]), x[700:], y[700:]) > 0.97


def test_dropout_on_a_given_head_keeps_its_predictions():
    x, y = load_iris(return_X_y=True)
    fitted, head = LogisticRegression(max_iter=5000).fit(x + 100, y), nn.Linear(4, 3)
    head.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    assert accuracy(bl.MCDropout(head=head).fit(x + 100, y), x + 100, y) > fitted.score(x + 100, y) - 0.03


@pytest.mark.parametrize(("rows", "weight", "bias"), [(18, -5.0, 0.0), (100, 0.0, -1.0)])
def test_a_reversed_or_constant_head_is_refused(data, rows, weight, bias):
    x, head = data[0][:rows], nn.Linear(4, 1)
    head.load_state_dict({"weight": torch.tensor([[weight, 0, 0, 0]]), "bias": torch.tensor([bias])})
    with pytest.raises(bl.InputError, match="a guess would be"):
        bl.LastLayerLaplace(head=head).fit(x, x[:, 0] > (0 if weight else 1.2))


def test_a_sigmoid_that_cannot_be_watched_is_refused(data):
    with pytest.raises(bl.InputError, match="from 0 to 1"):
        bl.PosteriorPredictive.from_function(lambda batch: 1 / (1 + np.exp(-batch.numpy()[None, :, :1])))(data[0])


def test_a_comparison_refuses_every_way_of_having_seen_its_test_items(data):
    def refused(items, method):
        with pytest.raises(bl.InputError, match="has learnt from"):
            items.add("mine", bl.PosteriorPredictive(method))

    x, y = data
    comparison = bl.compare((x, y), ["single-head"])
    train, test = comparison.data.part("train"), comparison.data.part("test")
    refused(comparison, bl.SingleHead().fit(train, validation=test))
    backbone = bl.LLCM(nn.Linear(4, 4), 1, train_backbone=True, epochs=1).fit(x, y).trained_backbone
    refused(comparison, bl.SingleHead(backbone, prior_scale=4).fit(train))
    signs = x[:, :2].sign()  # Every test row has a twin in the training split.
    refused(bl.compare((signs, y), ["single-head"]), bl.SingleHead(prior_scale=4).fit(signs, y))


def test_a_hot_pixel_does_not_make_a_12_bit_image_black(tmp_path):
    pixels = np.full((32, 32), 2000, np.uint16)
    pixels[0, 0] = 65535
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with pytest.raises(bl.InputError, match="8 bits"):
        bl.ImageFile(tmp_path / "a.png").decode()
