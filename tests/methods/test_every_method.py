"""What the shared skeleton promises, for each method."""

import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")
SHORT_CHAINS = {"chains": 2, "warmup": 15, "draws": 3, "nuts_options": {"max_tree_depth": 2}}
LAST_LAYER = {
    "llcm": partial(bl.LLCM, members=4, epochs=3),
    "anchored": partial(bl.AnchoredLLCM, members=4),
    "svi": partial(bl.LastLayerBNN, members=4, steps=10),
    "nuts": partial(bl.LastLayerBNN, members=4, inference="nuts", prior_scale=1, **SHORT_CHAINS),
    "laplace": partial(bl.LastLayerLaplace, members=4),
    "dropout": partial(bl.MCDropout, members=4, epochs=3),
    "single": bl.SingleHead,
}
EVERY = LAST_LAYER | {
    "llcm-trained": partial(bl.LLCM, members=4, epochs=1, train_backbone=True),
    "dropout-relu": partial(bl.MCDropout, members=4, epochs=1, at="relu", noise="both"),
    "dropout-relu-clean": partial(bl.MCDropout, members=4, epochs=1, at="relu", train_p=0.0),
    "dropout-trained": partial(bl.MCDropout, members=4, epochs=1, at="blocks", train_backbone=True),
    "full-bnn": partial(bl.FullBNN, members=4, epochs=1, svi_epochs=1),
    "ensemble": partial(bl.DeepEnsemble, members=2, epochs=1),
    "mmcd": partial(bl.MCDropoutEnsemble, members=4, networks=2, epochs=1, at="blocks"),
}
last_layer = pytest.mark.parametrize("make", LAST_LAYER.values(), ids=LAST_LAYER)
every = pytest.mark.parametrize("make", EVERY.values(), ids=EVERY)


@every
def test_a_stack_does_not_depend_on_batch_size_or_order(make, pictures, small_cnn):
    x, y = pictures
    method = make(small_cnn()).fit(x, y)
    whole, order = bl.PosteriorPredictive(method)(x), torch.randperm(len(x))
    assert whole.probs.shape == (method.members, 48, 3)
    for size in (1, 7):
        shuffled = bl.PosteriorPredictive(method, batch_size=size)(x[order])
        torch.testing.assert_close(shuffled.probs, whole.probs[:, order], atol=5e-5, rtol=0)


@every
def test_the_callers_module_data_and_random_state_are_untouched(make, pictures, small_cnn):
    backbone = nn.Sequential(nn.ReLU(inplace=True), *small_cnn())
    backbone[1][1].eval()
    x = pictures[0] - 0.5

    def state():
        layers = [(each.training, len(each._forward_hooks), "forward" in vars(each)) for each in backbone.modules()]
        gradients = [(weight.requires_grad, weight.grad) for weight in backbone.parameters()]
        tensors = [each.tolist() for each in (*backbone.state_dict().values(), x, torch.get_rng_state())]
        return layers, gradients, tensors, random.getstate(), np.random.get_state()[1].tolist()

    before = state()
    bl.PosteriorPredictive(make(backbone).fit(x, pictures[1]))(x)
    assert state() == before


@every
def test_the_seed_decides_the_members_in_any_gradient_mode(make, pictures, small_cnn):
    backbone = small_cnn()
    first = make(backbone, seed=1).fit(*pictures)
    with torch.inference_mode():
        again = copy.deepcopy(make(backbone, seed=1).fit(*pictures))
    other = make(backbone, seed=2).fit(*pictures)
    logits = [bl.PosteriorPredictive(each)(pictures[0]).logits for each in (first, again, other)]
    assert torch.equal(logits[0], logits[1])
    assert first.members == 1 or not torch.equal(logits[0], logits[2])


@every
def test_an_accelerator_gives_the_cpus_stack_in_any_batches(make, pictures, small_cnn, accelerator, tmp_path):
    backbone = small_cnn()
    fitted = make(backbone, device=accelerator).fit(*pictures)
    assert all(weight.is_cpu for weight in backbone.parameters())
    bl.PosteriorPredictive(fitted).save(tmp_path / "model")
    there = bl.PosteriorPredictive(fitted)(pictures[0])
    for other in (
        bl.PosteriorPredictive(fitted, device="cpu"),
        bl.PosteriorPredictive(fitted, batch_size=7),
        bl.load(tmp_path / "model", backbone),
    ):
        torch.testing.assert_close(other(pictures[0]).probs, there.probs, atol=5e-5, rtol=0)


@every
def test_the_seed_decides_the_members_of_a_model_and_data_on_an_accelerator(make, pictures, small_cnn, accelerator):
    backbone, (x, y) = small_cnn().to(accelerator), (each.to(accelerator) for each in pictures)
    random_state = torch.get_device_module(accelerator).get_rng_state
    before = random_state()
    first, again = (bl.PosteriorPredictive(make(backbone, seed=1).fit(x, y))(x) for _ in range(2))
    assert torch.equal(first.logits, again.logits)
    assert torch.equal(random_state(), before)
    assert all(weight.device == x.device for weight in backbone.parameters())


@last_layer
def test_a_class_of_one_item_and_an_empty_one_keep_their_columns(make):
    x, y = torch.randn(41, 5), ["a"] * 20 + ["b"] * 20 + ["c"]
    for classes in (None, ["c", "none", "b", "a"]):
        stack = bl.PosteriorPredictive(make().fit(x, y, classes=classes))(x)
        assert stack.classes == tuple(classes or "abc")
        assert stack.probs.shape[1:] == (41, len(stack.classes))
        assert bl.evaluate(stack, y)["nll"] < 3


@last_layer
def test_the_backbone_is_called_once_a_batch(make, pictures):
    batches = []
    backbone = nn.Flatten()
    backbone.register_forward_hook(lambda module, inputs, output: batches.append(len(output)))
    loader = DataLoader(TensorDataset(*pictures), 16)
    method = make(backbone).fit(loader)
    assert batches == [16] * 3
    bl.PosteriorPredictive(method)(loader)
    assert batches == [16] * 6


@pytest.mark.slow
@pytest.mark.parametrize("kind", [bl.LLCM, bl.AnchoredLLCM, bl.LastLayerBNN, bl.MCDropout, bl.SingleHead])
@pytest.mark.parametrize("scale", [1, 100])
def test_separate_clusters_are_learnt_confidently_by_default(kind, scale):
    y = torch.arange(240) % 3
    x = scale * (torch.randn(3, 512)[y] + torch.randn(240, 512))
    result = bl.evaluate(bl.PosteriorPredictive(kind().fit(x[:150], y[:150]))(x[150:]), y[150:])
    assert result["accuracy"] == 1
    assert result["confidence"] > 0.95


class Untouchable(nn.Linear):
    def forward(self, inputs):
        raise SystemExit("The backbone ran before the input was checked.")


X, Y = torch.arange(20.0).view(10, 2), [0, 1] * 5


@pytest.mark.parametrize("make", [*LAST_LAYER.values(), EVERY["llcm-trained"], EVERY["ensemble"]])
@pytest.mark.parametrize(
    ("x", "y", "more", "cause"),
    [
        (X.index_fill(0, torch.tensor([7]), torch.nan), Y, {}, "Row 7 of x holds NaN"),
        (X, Y[:9], {}, "9 entries for 10 items"),
        (X, [1] * 10, {}, "one class"),
        (X[:0], [], {}, "no items"),
        (X, None, {}, "without labels"),
        (X, Y, {"groups": [1, 2]}, "groups has 2 entries"),
        (X, Y, {"classes": [0, 2]}, "label 1"),
        (X, Y, {"validation": (X, [5] * 10)}, "validation labels"),
    ],
)
def test_bad_data_is_refused_before_the_backbone_runs(make, x, y, more, cause):
    with pytest.raises(bl.InputError, match=cause):
        make(Untouchable(2, 2)).fit(x, y, **more)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (bl.LLCM, {"members": 0}, "members"),
        (bl.LLCM, {"backbone": "resnet18"}, "load_backbone"),
        (bl.LLCM, {"label_smoothing": 1}, "label_smoothing"),
        (bl.LLCM, {"class_weights": [1, 2]}, "class_weights"),
        (bl.LLCM, {"train_backbone": True}, "no weights"),
        (bl.LLCM, {"half_precision": True}, "train_backbone=True"),
        (bl.LastLayerBNN, {"inference": "mcmc"}, "inference"),
        (bl.LastLayerBNN, {"inference": "nuts", "chains": 2, "draws": 10}, "Raise draws"),
        (bl.MCDropoutEnsemble, {"backbone": nn.Linear(2, 2), "members": 7}, "multiple of networks"),
    ],
)
def test_bad_settings_are_refused(kind, options, cause):
    with pytest.raises(bl.InputError, match=cause):
        kind(**options)
