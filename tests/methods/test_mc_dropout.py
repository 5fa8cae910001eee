import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import bayes_llcm as bl
from bayes_llcm.backbones.base import as_backbone
from bayes_llcm.members.dropout_sites import find_sites
from bayes_llcm.members.noise import Noise


def resnet():
    stem = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)]
    return nn.Sequential(*stem, BasicBlock(4, 4), BasicBlock(4, 4), nn.Flatten())


@pytest.mark.parametrize(
    ("kind", "variance", "zeros"), [("bernoulli", 0.25, 0.2), ("gaussian", 0.25, 0), ("both", 0.5625, 0.2)]
)
def test_noise_has_its_stated_moments(kind, variance, zeros):
    noise = Noise(0.2, kind)
    for drawn in (noise.mask((200_000,), 0, 0, 0), noise(torch.ones(200_000))):
        assert (drawn.mean(), drawn.var(), (drawn == 0).float().mean()) == pytest.approx((1, variance, zeros), abs=0.01)


@pytest.mark.filterwarnings("ignore:Dropout changes nothing")
def test_last_layer_dropout_gives_a_dropped_feature_its_mean(blobs):
    x, y = blobs
    plain, halved = (bl.MCDropout(members=4, p=p, train_p=0.0, epochs=3).fit(x, y) for p in (1e-12, 0.5))
    for member, logits in enumerate(bl.PosteriorPredictive(halved)(x).logits):
        masked = x.mean(0) + (x - x.mean(0)) * Noise(0.5, "bernoulli").mask((6,), 0, member, 0)
        torch.testing.assert_close(logits, bl.PosteriorPredictive(plain)(masked).logits[0], atol=1e-5, rtol=1e-5)


def test_each_call_of_a_shared_relu_has_its_own_mask(pictures):
    """Against the ResNet written out by hand, with no hooks and no replay."""
    network = resnet().eval()
    method = bl.MCDropout(network, 3, at="relu", p=0.3, epochs=1).fit(*pictures)
    stack = bl.PosteriorPredictive(method)(pictures[0])
    for member in range(3):
        first, second, third, fourth = (
            Noise(0.3, "bernoulli").mask((4, 6, 6), 0, member, call) for call in range(1, 5)
        )
        assert not torch.equal(first, second)
        maps = network[:2](pictures[0])
        for block, inner, outer in ((network[2], first, second), (network[3], third, fourth)):
            maps = (block.bn2(block.conv2(block.bn1(block.conv1(maps)).relu() * inner)) + maps).relu() * outer
        expected = method._fitted.members.heads(maps.flatten(1))[0]
        torch.testing.assert_close(stack.logits[member], expected, atol=1e-5, rtol=1e-5)


def test_layers_before_the_first_dropout_run_once(pictures):
    calls = []

    class Counted(nn.Conv2d):
        def forward(self, inputs):
            calls.append(self.in_channels)
            return super().forward(inputs)

    network = nn.Sequential(Counted(3, 4, 1), nn.ReLU(inplace=True), Counted(4, 2, 1))
    method = bl.MCDropout(network, 5, at="relu", epochs=1).fit(*pictures)
    calls.clear()
    bl.PosteriorPredictive(method, batch_size=24)(pictures[0])
    assert (calls.count(3), calls.count(4)) == (2, 10)


@pytest.mark.filterwarnings("ignore:Dropout changes nothing")
def test_a_users_hook_before_the_first_dropout_acts_once_on_every_member(blobs):
    network = nn.Sequential(nn.Sequential(nn.Linear(6, 6)), nn.Tanh(), nn.Linear(6, 6))
    for layer in (network[0], network[0][0]):
        layer.register_forward_hook(lambda layer, inputs, output: output.mul_(2))
    method = bl.MCDropout(network, 3, at=["1"], p=1e-9, epochs=1).fit(*blobs)
    expected = method._fitted.members.heads(network(blobs[0])).expand(3, -1, -1)
    torch.testing.assert_close(bl.PosteriorPredictive(method)(blobs[0]).logits, expected)


def test_blocks_are_found(small_cnn, tiny_hub_model):
    assert find_sites(as_backbone(resnet()), "blocks") == ["2", "3"]
    assert find_sites(as_backbone(small_cnn()), "blocks") == ["0", "1"]
    assert find_sites(bl.load_backbone("two-block-cnn"), "blocks") == ["block1", "block2"]
    assert len(find_sites(bl.load_backbone(tiny_hub_model), "blocks")) == 2


def test_a_pretrained_vit_takes_dropout_after_its_blocks(tiny_hub_model):
    x, y = torch.randn(12, 3, 16, 16), torch.arange(12) % 2
    method = bl.MCDropout(bl.load_backbone(tiny_hub_model), 4, at="blocks", epochs=2).fit(x, y)
    whole, single = (bl.PosteriorPredictive(method, batch_size=size)(x) for size in (12, 1))
    assert whole.std().min() > 0
    torch.testing.assert_close(whole.logits, single.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": "relu"}, "no ReLU"),
        ({"at": ["3"]}, "no module '3'"),
        ({"at": []}, "at must be"),
        ({"p": 0}, "nothing is dropped"),
    ],
)
def test_dropout_that_cannot_act_is_refused_at_once(options, cause):
    with pytest.raises(bl.InputError, match=cause):
        bl.MCDropout(nn.Sequential(nn.Linear(6, 4), nn.GELU()), **options)


def test_a_site_that_is_never_called_is_refused(blobs):
    network = nn.Linear(6, 4)
    network.unused = nn.ReLU()
    with pytest.raises(bl.InputError, match="never calls unused"):
        bl.MCDropout(network, at="relu", epochs=1).fit(*blobs)


def test_a_site_with_no_effect_warns(blobs):
    network = nn.Sequential(nn.Linear(6, 4), nn.ReLU())
    with pytest.warns(bl.CollapseWarning):
        bl.MCDropout(network, 3, at="relu", p=1e-12, epochs=1).fit(*blobs)


@pytest.mark.parametrize("options", [{}, {"at": "relu"}, {"at": "blocks", "train_backbone": True}])
def test_the_training_rate_is_separate(pictures, small_cnn, options):
    network = small_cnn()
    low, high = (bl.MCDropout(network, 3, train_p=rate, epochs=3, **options).fit(*pictures) for rate in (0.01, 0.8))
    assert not torch.allclose(*(bl.PosteriorPredictive(each)(pictures[0]).logits for each in (low, high)), atol=1e-4)


@pytest.mark.filterwarnings("ignore:Dropout changes nothing")
def test_a_replay_repeats_what_was_done_in_place(blobs):
    class Skip(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(6, 6), nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 6))

        def forward(self, inputs):
            inputs = self.first(inputs)
            return self.second(inputs) + inputs

    with torch.inference_mode():
        method = bl.MCDropout(Skip(), 3, at=["second"], p=1e-9, epochs=1).fit(*blobs)
        assert bl.PosteriorPredictive(method)(blobs[0]).std().max() < 1e-6


def test_the_head_learns_from_features_that_dropout_has_moved():
    class Energy(nn.Module):
        def forward(self, inputs):
            return inputs.square().mean(1, keepdim=True)

    y = torch.arange(120) % 2
    x, network = (1 + 0.3 * y[:, None]) + 0.05 * torch.randn(120, 400), nn.Sequential(nn.ReLU(), Energy())
    fits = (bl.MCDropout(network, 10, at="relu", p=0.5, train_p=rate, epochs=200).fit(x, y) for rate in (None, 0.0))
    default, clean = (bl.evaluate(bl.PosteriorPredictive(fit)(x), y)["accuracy"] for fit in fits)
    assert (default, clean) == (1, 0.5)
