"""Methods that train whole networks, and their checkpoints."""

import pytest
import torch
from torch import nn

import bayes_llcm as bl

QUICK = {"epochs": 4, "batch_size": 16, "learning_rate": 0.01}


def logits(method, pictures):
    return bl.PosteriorPredictive(method.fit(*pictures))(pictures[0]).logits


class Interrupt:
    """An augmentation that changes nothing, counts the training batches, and can stop the run."""

    def __init__(self, after=None):
        self.after, self.batches = after, -1  # One call identifies the checkpoint.

    def __call__(self, inputs):
        if self.batches == self.after:
            raise KeyboardInterrupt
        self.batches += 1
        return inputs


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("backbone", ["small", "channels-last"])
def test_an_interrupted_fit_resumes_to_the_same_result(pictures, small_cnn, tmp_path, optimizer, backbone):
    network = small_cnn() if backbone == "small" else small_cnn().to(memory_format=torch.channels_last)
    settings = QUICK | {"optimizer": optimizer}
    with pytest.raises(KeyboardInterrupt):
        bl.DeepEnsemble(network, 1, augment=Interrupt(7), checkpoint=tmp_path, **settings).fit(*pictures)
    counter = Interrupt()
    resumed = logits(bl.DeepEnsemble(network, 1, augment=counter, checkpoint=tmp_path, **settings), pictures)
    assert counter.batches == 6
    torch.testing.assert_close(resumed, logits(bl.DeepEnsemble(network, 1, **settings), pictures))


def test_other_data_or_settings_never_find_a_stale_checkpoint(pictures, small_cnn, tmp_path):
    x, y = pictures
    changes = [{}, {"seed": 1}, {"epochs": 2}, {"label_smoothing": 0.1}, {"augment": torch.neg}, {"logit_norm": 1}]
    for change in changes:
        bl.DeepEnsemble(small_cnn, 1, checkpoint=tmp_path, **QUICK | change).fit(x, y)
    for data in ((x, y), (x.flip(2), y), (x, y.roll(1))):
        bl.DeepEnsemble(small_cnn, 1, checkpoint=tmp_path, **QUICK).fit(*data)
    assert len(list(tmp_path.iterdir())) == len(changes) + 2


def test_a_damaged_checkpoint_is_trained_again(pictures, small_cnn, tmp_path):
    ensemble = bl.DeepEnsemble(small_cnn, 1, checkpoint=tmp_path, **QUICK)
    before = logits(ensemble, pictures)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(bl.ResultWarning, match="damaged"):
        assert torch.equal(logits(ensemble, pictures), before)


def test_mmcd_samples_the_ensembles_own_networks(pictures, small_cnn, tmp_path):
    plain = logits(bl.DeepEnsemble(small_cnn, 2, checkpoint=tmp_path, **QUICK), pictures)
    mixture = bl.MCDropoutEnsemble(small_cnn, 4000, networks=2, p=0.2, train_p=0.0, checkpoint=tmp_path, **QUICK)
    sampled = logits(mixture, pictures).unflatten(0, (2, 2000))
    assert len(list(tmp_path.iterdir())) == 2
    assert (plain[0] - plain[1]).abs().max() > 0.3
    torch.testing.assert_close(sampled.mean(1), plain, atol=0.06, rtol=0)  # The noise has a mean of 1.


def test_a_module_keeps_its_weights_and_a_factory_or_an_untrained_network_does_not():
    x, y = torch.rand(8, 1, 28, 28), torch.arange(8) % 2

    def starts_alike(backbone):
        ensemble = bl.DeepEnsemble(backbone, 2, epochs=1, learning_rate=1e-9).fit(x, y)
        return torch.allclose(*(next(each.parameters()) for each in ensemble.trained_backbones), atol=1e-6)

    assert starts_alike(nn.Conv2d(1, 1, 5))
    assert not starts_alike(lambda: nn.Conv2d(1, 1, 5))
    assert not starts_alike(bl.load_backbone("two-block-cnn"))


def test_the_whole_network_bnn_learns_and_keeps_a_spread(pictures, small_cnn):
    bnn = bl.FullBNN(small_cnn(), 20, svi_epochs=20, **QUICK).fit(*pictures)
    stack = bl.PosteriorPredictive(bnn)(pictures[0])
    assert bl.evaluate(stack, pictures[1])["accuracy"] > 0.95
    assert stack.std().mean() > 1e-3


@pytest.mark.slow
def test_a_weight_that_the_data_never_sees_gets_its_prior(blobs):
    x = torch.cat([blobs[0], torch.zeros(150, 1)], dim=1)
    settings = {"epochs": 5, "svi_epochs": 400, "batch_size": 50, "learning_rate": 0.02}
    bnn = bl.FullBNN(nn.Linear(7, 3), 2000, prior_scale=0.7, **settings).fit(x, blobs[1])
    with pytest.warns(bl.ResultWarning):
        weights = bl.to_arviz(bnn, x[:1], blobs[1][:1]).posterior["backbone.weight"].values[0]
    assert weights[:, :, -1].std() == pytest.approx(0.7, rel=0.1)
    assert weights[:, :, 0].std(0).min() < 0.2


def test_divergence_is_an_error(blobs):
    with pytest.raises(bl.InputError, match="diverged"):
        bl.DeepEnsemble(nn.Linear(6, 6), 1, optimizer="sgd", learning_rate=1e30).fit(*blobs)


@pytest.mark.parametrize("native", [True, False])
def test_half_precision_trains_as_full_precision_does(pictures, small_cnn, monkeypatch, native):
    """A CPU without bfloat16 can emulate it, so both kinds of CPU are tested on either."""
    monkeypatch.setattr("bayes_llcm._common.half_precision.cpu_has_bfloat16", lambda: native)
    settings, network, seen = QUICK | {"optimizer": "sgd", "learning_rate": 0.05}, small_cnn(), set()
    full = logits(bl.DeepEnsemble(network, 1, **settings), pictures)
    network[0][0].register_forward_hook(lambda layer, _, output: seen.add((layer.training, output.dtype)))
    half = logits(bl.DeepEnsemble(network, 1, half_precision=True, **settings), pictures)
    assert seen == {(True, torch.bfloat16 if native else torch.float32), (False, torch.float32)}
    assert torch.equal(half, full) != native
    assert (half - full).norm() < 0.05 * full.norm()
