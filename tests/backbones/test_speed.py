import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.models.resnet import BasicBlock

import bayes_llcm as bl
from bayes_llcm._common.half_precision import half_precision
from bayes_llcm.backbones.base import Origin
from bayes_llcm.backbones.speed import accelerated
from bayes_llcm.datasets import embedding


def as_if_loaded(network):
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_()
            layer.running_var.uniform_(0.5, 2)
    backbone = bl.Backbone(network).eval()
    backbone.origin = Origin(pretrained=True)
    return backbone


def test_the_fast_copy_gives_the_same_features_and_leaves_the_original():
    backbone = as_if_loaded(nn.Sequential(BasicBlock(8, 8), nn.Flatten(), nn.Linear(2048, 300)))
    x, before = (
        torch.randn(16, 8, 16, 16),
        {name: (each.clone(), each.stride()) for name, each in backbone.state_dict().items()},
    )
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in accelerated(backbone, x[:1]).modules())
    torch.testing.assert_close(bl.extract_features(backbone, x), backbone(x), atol=1e-4, rtol=1e-4)
    for name, each in backbone.state_dict().items():
        assert torch.equal(each, before[name][0])
        assert each.stride() == before[name][1]


def test_a_convolution_whose_output_is_also_used_raw_is_not_folded():
    class Skip(nn.Sequential):
        def forward(self, inputs):
            raw = self[0](inputs)
            return self[1](raw) + raw

    backbone, x = as_if_loaded(Skip(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))), torch.randn(16, 3, 4, 4)
    torch.testing.assert_close(bl.extract_features(backbone, x), backbone(x))


def test_fast_is_opt_in_and_cached_apart(tiny_hub_model, tmp_path, cache):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((400, 400)).save(tmp_path / "large.jpg")
    fast, plain = (
        bl.extract_features(bl.load_backbone(tiny_hub_model, fast=on), [tmp_path / "large.jpg"]) for on in (True, False)
    )
    assert torch.equal(
        plain, bl.extract_features(bl.load_backbone(tiny_hub_model, cache=False), [tmp_path / "large.jpg"])
    )
    assert not torch.equal(fast, plain)
    assert torch.cosine_similarity(fast, plain) > 0.99
    assert bl.ImageFile(tmp_path / "large.jpg").decode(least_side=100).size == (100, 100)


def test_a_batch_that_does_not_fit_is_halved():
    class Small(nn.Module):
        def forward(self, inputs):
            if len(inputs) > 3:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return 2 * inputs

    x = torch.randn(13, 2)
    assert torch.equal(bl.extract_features(Small(), x), 2 * x)


@pytest.mark.parametrize("options", [{}, {"scale": 0.1, "dropout_p": 0.0}, {"is_causal": True}, {"attn_mask": "drawn"}])
def test_attention_in_half_precision_is_torchs(options, monkeypatch):
    monkeypatch.setattr("bayes_llcm._common.half_precision.cpu_has_bfloat16", lambda: True)
    parts, options = torch.randn(3, 2, 2, 9, 8), {"attn_mask": torch.randn(9, 9)} if "attn_mask" in options else options
    with half_precision(torch.device("cpu"), True):
        found = nn.functional.scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(
        found.float(), nn.functional.scaled_dot_product_attention(*parts, **options), atol=0.05, rtol=0
    )


@pytest.mark.parametrize(("fast", "seconds_a_chunk", "told"), [(False, 2000, 1), (False, 20, 0), (True, 2000, 0)])
def test_a_long_pass_says_once_what_fast_would_save(
    fast, seconds_a_chunk, told, reef, tiny_hub_model, monkeypatch, capsys
):
    clock = SimpleNamespace(monotonic=itertools.count(0, seconds_a_chunk).__next__)
    monkeypatch.setattr(embedding, "time", clock)
    monkeypatch.setattr(embedding, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(embedding, "PICTURES_A_CHUNK", 20)
    embedder = embedding.Embedder(bl.load_backbone(tiny_hub_model, fast=fast), torch.device("cpu"), 5, progress=True)
    embedder.embed_all(bl.load_dataset(reef / "annotations.csv", patch_size=8))
    assert capsys.readouterr().err.count("With --fast") == told
