from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import bayes_llcm as bl
from bayes_llcm.inputs.tassi import Strengths


def test_the_evaluation_sets():
    images, right = torch.rand(50, 1, 8, 8), np.arange(50) % 2 == 0
    sets = bl.tassi_evaluation_sets(
        images, right, torch.ones(30, 3, 32, 32) * torch.tensor([1.0, 0, 0]).view(3, 1, 1), count=20
    )
    correct, swapped = sets["correct"], sets["swapped"]
    assert {tuple(each.shape) for each in sets.values()} == {(20, 1, 8, 8)}
    assert all((image == images[right]).flatten(1).all(1).any() for image in correct)
    assert torch.equal(swapped[..., :4, :4], correct[..., 4:, 4:])
    assert torch.equal(swapped[..., :4, 4:], correct[..., 4:, :4])
    assert 255 * (sets["noisy"] - correct).std() == pytest.approx(500, rel=0.05)
    assert sets["out_of_domain"].numpy() == pytest.approx(0.299, abs=1e-5)


def test_each_augmentation_spans_its_range():
    still, dot = Strengths(0, 0, 0, 0, (1, 1), 0, 0), torch.zeros(500, 1, 31, 41)
    dot[..., 14:17, 29:32] = 1  # Ten pixels right of the centre.

    def moved(**change):
        images = replace(still, **change).augment(dot)[:, 0]
        across, down = images.sum(1) @ torch.arange(-20.0, 21), images.sum(2) @ torch.arange(-15.0, 16)
        return torch.complex(across, down) / images.sum((1, 2))

    assert moved(degrees=45).angle().rad2deg().aminmax() == pytest.approx((-45, 45), abs=1.5)
    assert moved(degrees=45).abs().numpy() == pytest.approx(10, abs=0.2)
    assert moved(shift_pixels=5).imag.aminmax() == pytest.approx((-5, 5), abs=0.2)
    assert moved(zoom=(0.9, 1.2)).real.aminmax() == pytest.approx((9, 12), abs=0.2)
    assert bl.tassi_augmentation("strong")(dot * 0).std((1, 2, 3)).max() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("architecture", ["vgg", "resnet", "densenet"])
@pytest.mark.parametrize(("regularisation", "rates"), [("weak", {0, 0.05}), ("strong", {0.05, 0.5})])
def test_the_networks_have_batch_norm_and_the_papers_dropout(architecture, regularisation, rates):
    network = bl.tassi_network(architecture, regularisation, channels=3, width=4)
    kinds = [type(layer) for layer in network.modules()]
    assert network(torch.rand(2, 3, 32, 32)).shape == (2, 32)
    assert kinds.count(nn.BatchNorm2d) == kinds.count(nn.Conv2d)
    assert {layer.p for layer in network.modules() if isinstance(layer, nn.Dropout)} == rates


def test_dropout_before_pooling_drops_its_share():
    dropped = bl.tassi_network("vgg", "strong").pool1[0](torch.ones(50, 7, 31, 31))
    assert ((dropped == 0).float().mean(), dropped.mean()) == pytest.approx((0.05, 1), abs=0.002)
