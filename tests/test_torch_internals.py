"""Our calls into torch's private API. A failure here means that a new torch has cost us a fast path."""

from pathlib import Path

import pytest
import torch
from torch import nn

from bayes_llcm._common import matmul as _matmul
from bayes_llcm._common import torch_internals as _torch_internals
from bayes_llcm._common.matmul import linear


@pytest.fixture
def onednn_calls(monkeypatch):
    """Sends large products to oneDNN also on a CPU where that gains nothing, and lists them."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        pytest.skip("This torch is built without MKL or oneDNN.")
    calls = []

    def counted(*tensors):
        calls.append(tensors)
        return _torch_internals.onednn_linear(*tensors)

    monkeypatch.setattr(_matmul, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(_matmul, "onednn_linear", counted)
    return calls


@pytest.mark.parametrize("layout", [lambda values: values, lambda values: values.mT.contiguous().mT])
def test_the_fast_product_is_the_product(onednn_calls, layout):
    inputs, weight, bias = torch.randn(7, 90, 200), torch.randn(150, 200), torch.randn(150)
    expected = (inputs.double() @ weight.double().T + bias).float()
    torch.testing.assert_close(linear(layout(inputs), layout(weight), bias), expected, atol=1e-4, rtol=1e-4)
    assert len(onednn_calls) == 1


def test_the_fast_products_gradients_are_the_products(onednn_calls):
    inputs, weight = torch.randn(300, 200, requires_grad=True), torch.randn(150, 200, requires_grad=True)
    ours, plain = (
        torch.autograd.grad(each.sin().sum(), (inputs, weight)) for each in (linear(inputs, weight), inputs @ weight.T)
    )
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-4)
    assert len(onednn_calls) == 3


@pytest.mark.parametrize("check", ["_is_avx512_bf16_supported", "_is_amx_tile_supported"])
def test_either_kind_of_instruction_counts_as_bfloat16(monkeypatch, check):
    monkeypatch.setattr(torch.cpu, check, lambda: True)  # It raises if torch no longer has the function.
    assert _torch_internals.cpu_has_bfloat16()


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="Only Linux lists the CPU's instructions there.")
def test_bfloat16_is_found_where_linux_finds_it():
    listed = {"avx512_bf16", "amx_tile"} & set(Path("/proc/cpuinfo").read_text().split())
    assert _torch_internals.cpu_has_bfloat16() == bool(listed)


@pytest.mark.parametrize("register", [nn.Module.register_forward_hook, nn.Module.register_forward_pre_hook])
def test_a_hook_on_an_inner_layer_is_found(register):
    network = nn.Sequential(nn.Sequential(nn.ReLU()))
    with register(network[0][0], lambda *_: None):
        assert _torch_internals.has_forward_hooks(network)
    assert not _torch_internals.has_forward_hooks(network)
