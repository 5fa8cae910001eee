"""A last layer is as good whatever each column's unit and offset."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayes_llcm as bl
from bayes_llcm.inference.scaling import Scaling

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
METHODS = {
    "single": bl.SingleHead,
    "anchored": partial(bl.AnchoredLLCM, members=10),
    "laplace": partial(bl.LastLayerLaplace, members=30),
    "bnn": partial(bl.LastLayerBNN, members=50, steps=20),
    "llcm": partial(bl.LLCM, members=3, epochs=500),
    "dropout": partial(bl.MCDropout, members=20, epochs=500),
}


def wine_in_any_units():
    x, y = load_wine(return_X_y=True)
    picker = np.random.default_rng(0)
    return (x + 100 * x.std(0)) * 10 ** picker.uniform(-4, 4, 13), y


def iris_with_wide_noise():
    x, y = load_iris(return_X_y=True)
    return np.c_[x, np.random.default_rng(0).uniform(0, 4000, len(x))], y


def iris_with_a_code_for_missing():
    x, y = load_iris(return_X_y=True)
    x[::40, 0] = -99999
    return x, y


@pytest.mark.parametrize("make", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("data", [wine_in_any_units, iris_with_wide_noise, iris_with_a_code_for_missing])
def test_every_last_layer_is_near_a_standardised_logistic_regression(make, data):
    x, y = data()
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.33, stratify=y, random_state=1)
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y).score(x_test, y_test)
    assert bl.evaluate(bl.PosteriorPredictive(make().fit(x, y))(x_test), y_test)["accuracy"] > theirs - 0.06


def test_pixels_keep_their_one_unit():
    """Standardising would magnify the pixels that are nearly always blank."""
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    assert Scaling.of(x.float(), y).length.item() == pytest.approx((x - x.mean(0)).norm(dim=1).mean())


def test_dropout_ignores_an_offset(blobs):
    x, y = blobs
    near, far = (bl.PosteriorPredictive(bl.MCDropout(members=5, epochs=5).fit(each, y))(each) for each in (x, x + 100))
    torch.testing.assert_close(far.probs, near.probs, atol=1e-3, rtol=0)


def test_the_search_for_the_prior_crosses_a_plateau():
    """The label is the small difference of two columns, which no narrow prior can use."""
    picker = np.random.default_rng(0)
    y, common = np.arange(400) % 2, picker.normal(size=400)
    x = np.c_[common, common + 0.004 * (y + picker.normal(0, 0.2, 400))]
    head = bl.SingleHead().fit(x[:200], y[:200])
    assert head.fitted_prior_scale > 50
    assert bl.evaluate(bl.PosteriorPredictive(head)(x[200:]), y[200:])["accuracy"] > 0.9


@pytest.mark.parametrize("prior", ["normal", "hierarchical"])
def test_weights_are_exported_in_the_users_units_also_after_saving(prior, tmp_path):
    x, y = load_wine(return_X_y=True)
    bl.PosteriorPredictive(bl.LastLayerBNN(members=200, prior=prior, steps=5).fit(x, y)).save(tmp_path / "model")
    predictive = bl.load(tmp_path / "model")
    data = bl.to_arviz(predictive)
    weight, bias = data.posterior["weight"].values[0], data.posterior["bias"].values[0]
    assert x @ weight + bias[:, None] == pytest.approx(predictive(x).logits.numpy(), abs=1e-2)
    lengths = data.constant_data["feature_length"].values
    assert lengths / lengths[0] == pytest.approx(x.std(0) / x[:, 0].std(), rel=1e-4)
    scale = (data.constant_data if prior == "normal" else data.prior)["weight_scale"]
    assert (data.prior["weight"] / scale).std(["chain", "draw", "class"]).values == pytest.approx(1, rel=0.15)
