"""A fit keeps its answers, whatever happens later to the modules and the memory that it was given."""

import copy
import functools
import threading

import pytest
import torch
from PIL import Image
from torch import nn

import bayes_llcm as bl
from bayes_llcm._common import runtime as _runtime
from bayes_llcm.backbones import base, pipeline

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
P = bl.PosteriorPredictive
compiled = functools.partial(torch.compile, backend="eager")


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4))


def spoil(module, x):
    """Each of the ways to change a module, of which only some raise a tensor's version."""
    module.train()(x + 5)
    module.load_state_dict({name: 2 * each for name, each in module.state_dict().items()})
    for weight in module.parameters():
        weight.data.add_(1)


def reloaded(module, x, y, folder):
    P(bl.SingleHead(module, prior_scale=1).fit(x, y)).save(folder)
    return bl.load(folder, module)


@pytest.mark.parametrize(
    "make",
    [
        lambda net, x, y, _: P(bl.SingleHead(net, prior_scale=1).fit(x, y)),
        lambda net, x, y, _: P(bl.SingleHead(bl.Backbone(net, cache=True), prior_scale=1).fit(x, y)),
        lambda net, x, y, _: P(bl.MCDropout(net, 2, at="relu", epochs=1).fit(x, y)),
        lambda net, *_: P.from_heads(torch.randn(2, 3, 4), None, net),
        lambda net, *_: P.from_function(nn.Sequential(net, nn.Unflatten(0, (1, -1)))),
        reloaded,
    ],
)
def test_training_the_module_later_changes_no_answer(make, blobs, tmp_path):
    net, (x, y) = network(), blobs
    predictive = make(net, x, y, tmp_path / "model")
    before = predictive(x).logits
    spoil(net, x)
    spoil(predictive.method.backbone or net, x)
    assert torch.equal(predictive(x).logits, before)


def test_the_trained_backbones_that_a_fit_gives_out_are_copies(blobs):
    dropout = bl.MCDropout(network(), 2, train_backbone=True, epochs=1).fit(*blobs)
    ensemble = bl.DeepEnsemble(network, 1, epochs=1).fit(*blobs)
    llcm = bl.LLCM(network(), 2, epochs=1).fit(*blobs)
    for method in (dropout, ensemble, llcm):
        backbone = method.trained_backbones[0] if method is ensemble else method.trained_backbone
        before = P(method)(blobs[0]).logits
        spoil(backbone, blobs[0])
        assert torch.equal(P(method)(blobs[0]).logits, before)


@pytest.mark.parametrize("trains", [False, True])
def test_a_call_does_not_hash_the_weights_and_shares_the_cache_of_equal_ones(trains, blobs, cache, monkeypatch):
    method = bl.MCDropout(bl.Backbone(network(), cache=True), 2, train_backbone=trains, epochs=1).fit(*blobs)
    hashed = []
    for module in (base, pipeline):
        monkeypatch.setattr(module, "module_digest", lambda net: hashed.append(net) or _runtime.module_digest(net))
    P(method)(blobs[0])
    assert not hashed
    backbone = method.trained_backbone
    before = bl.extract_features(backbone, blobs[0])
    assert len(hashed) == len(list(cache.glob("features/*.sqlite"))) == 1
    spoil(backbone, blobs[0])
    assert not torch.allclose(bl.extract_features(backbone, blobs[0]), before)


def doubled(function):
    return functools.wraps(function)(lambda x: 2 * function(x))


def with_globals(net):
    return eval("lambda x: old(x)", {"old": net.forward})


@pytest.mark.parametrize("place", [lambda net: net, lambda net: net[0]])
@pytest.mark.parametrize(
    "forward",
    [
        lambda net: compiled(net.forward),
        lambda net: doubled(net.forward),
        lambda net: doubled(compiled(net.forward)),
        lambda net: functools.partial(doubled(net.forward)),
        lambda net: lambda x, old=net.forward: old(x),
        with_globals,
    ],
)
def test_a_copy_with_a_replaced_forward_runs_its_own_layers(place, forward, blobs):
    net, x = network().eval(), blobs[0]
    place(net).forward = forward(place(net))
    with torch.compiler.set_stance("force_eager"):
        expected, weights = net(x).detach(), copy.deepcopy(net.state_dict())
        predictive = P.from_modules([net])
        trained = bl.MCDropout(net, 2, train_backbone=True, epochs=1).fit(*blobs).trained_backbone
        torch.testing.assert_close(net.state_dict(), weights, atol=0, rtol=0)
        assert not torch.equal(trained.module[0].weight, net[0].weight)
        spoil(net, x)
    torch.testing.assert_close(predictive(x).logits[0], expected)


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.kept = network(), {}
        self.net[2].register_forward_hook(lambda layer, inputs, output: self.kept.update(features=output))

    def forward(self, x):
        self.net(x)
        return self.kept["features"]


def test_a_hook_that_keeps_features_in_its_module_keeps_them_in_the_copy(blobs):
    net, x = Tapped().eval(), blobs[0]
    expected = net(x)
    net(x + 1)
    torch.testing.assert_close(P.from_heads(torch.eye(8)[None], None, net)(x).logits[0], expected)


def test_a_backbone_that_cannot_be_copied_is_refused(blobs):
    net = network()
    net.lock = threading.Lock()
    with pytest.raises(bl.InputError, match=r"cannot be copied.*extract_features"):
        bl.SingleHead(net).fit(*blobs)


def test_reused_memory_corrupts_neither_stacks_nor_features():
    x, buffer = torch.randn(8, 3), torch.empty(2, 3)

    class Reusing(nn.Module):
        def forward(self, batch):
            return buffer.copy_(batch)

    class Reader(torch.utils.data.Dataset):
        def __len__(self):
            return len(x)

        def __getitem__(self, row):
            return buffer[0].copy_(x[row])

    assert torch.equal(P.from_function(lambda batch: buffer.copy_(batch)[None], batch_size=2)(x).logits[0], x)
    members = [nn.Sequential(Reusing()), nn.Sequential(nn.Tanh(), Reusing())]
    assert torch.equal(P.from_modules(members, batch_size=2)(x).logits, torch.stack([x, x.tanh()]))
    assert torch.equal(bl.extract_features(Reusing(), x, batch_size=2), x)
    assert torch.equal(bl.extract_features(None, map(buffer.copy_, x.split(2))), x)
    assert torch.equal(bl.extract_features(None, Reader()), x)
    backbone = bl.Backbone(nn.Flatten(), lambda image: buffer.fill_(image.width))
    assert bl.extract_features(backbone, [Image.new("RGB", (side, 1)) for side in (1, 2)])[:, 0].tolist() == [1, 2]


TRAINING = {
    "llcm": functools.partial(bl.LLCM, train_backbone=True),
    "dropout": functools.partial(bl.MCDropout, train_backbone=True, at="relu"),
    "ensemble": bl.DeepEnsemble,
    "full-bnn": functools.partial(bl.FullBNN, svi_epochs=1),
}


@pytest.mark.parametrize("name", TRAINING)
def test_frozen_batch_norms_keep_their_statistics_and_the_others_learn(name, blobs):
    block = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6, affine=False)).requires_grad_(False)
    norms = nn.BatchNorm1d(6).requires_grad_(False), block, nn.BatchNorm1d(6).eval(), nn.BatchNorm1d(6)
    module = P(TRAINING[name](nn.Sequential(*norms, nn.ReLU()), 1, epochs=1).fit(*blobs)).as_module()
    moved = [bool(layer.running_mean.any()) for layer in module.modules() if isinstance(layer, nn.BatchNorm1d)]
    assert moved == [False, False, False, True]


@pytest.mark.parametrize("name", TRAINING)
@pytest.mark.parametrize("wrappers", [(compiled, lambda net: net), (lambda net: net, compiled)])
def test_spectral_norm_trains_and_loads_with_or_without_compile(name, wrappers, blobs, tmp_path):
    net, x = nn.Sequential(nn.utils.spectral_norm(nn.Linear(6, 8)), nn.ReLU()), blobs[0]
    net(x)  # It leaves a computed weight.
    predictive = P(TRAINING[name](wrappers[0](net), 2, epochs=1).fit(*blobs))
    predictive.save(tmp_path / "model")
    torch.testing.assert_close(bl.load(tmp_path / "model", wrappers[1](net))(x).logits, predictive(x).logits)
    trained = next(each for name, each in predictive.as_module().named_parameters() if name.endswith("weight_orig"))
    assert not torch.equal(trained, net[0].weight_orig)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_backbone_trains_only_the_layers_that_are_not_frozen(blobs):
    net = network()
    net[:2].requires_grad_(False)
    trained = bl.MCDropout(torch.jit.script(net), 2, train_backbone=True, epochs=1).fit(*blobs).trained_backbone
    changed = [name for name, each in trained.module.state_dict().items() if not each.equal(net.state_dict()[name])]
    assert changed == ["3.weight", "3.bias"]
