"""Without a GPU: a pretend device that holds CPU data, and refuses mixed operands as a real one does."""

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import bayes_llcm as bl
from bayes_llcm._common.runtime import able_to_hold

aten, THERE = torch.ops.aten, torch.device("meta")
MAY_MIX = (aten.copy_.default, aten._to_copy.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, near):
        layout = {"strides": near.stride(), "storage_offset": near.storage_offset(), "dtype": near.dtype}
        far = torch.Tensor._make_wrapper_subclass(cls, near.shape, device=THERE, **layout)
        far.near = near
        return far

    @classmethod
    def __torch_dispatch__(cls, *given):
        raise AssertionError("A tensor of the device outlived the fit.")


class Pretend(TorchDispatchMode):
    """`products` counts the multiplications of the matrix products, on the CPU and on the device."""

    def __init__(self):
        super().__init__()
        self.products = [0, 0]

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [each for each in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        is_far = any(isinstance(each, Far) for each in tensors)
        if is_far and operator not in MAY_MIX and not (operator in INDEXING and isinstance(args[0], Far)):
            assert all(isinstance(each, Far) or not each.ndim for each in tensors), f"{operator} mixes devices"
        if kwargs.get("device") is not None:
            is_far, kwargs["device"] = kwargs["device"] == THERE, torch.device("cpu")
        near_args, near_kwargs = pytree.tree_map_only(Far, lambda each: each.near, (args, kwargs))
        result = operator(*near_args, **near_kwargs)
        if operator in (aten.mm.default, aten.bmm.default):
            self.products[is_far] += result.numel() * args[0].shape[-1]
        if operator._schema.is_mutable:
            return kwargs.get("out", args[0])
        return pytree.tree_map_only(torch.Tensor, Far, result) if is_far else result


METHODS = {
    "head": lambda **given: bl.SingleHead(**given),
    "committee": lambda **given: bl.AnchoredLLCM(members=20, prior_scale=2, **given),
    "laplace": lambda **given: bl.LastLayerLaplace(members=20, prior_scale=2, **given),
    "svi": lambda **given: bl.LastLayerBNN(members=20, prior_scale=2, steps=30, **given),
    "hierarchical": lambda **given: bl.LastLayerBNN(members=5, prior="hierarchical", steps=5, **given),
    "own prior": lambda **given: bl.LastLayerBNN(
        members=5, prior=torch.distributions.Laplace(0.0, 2.0), steps=5, **given
    ),
    "nuts": lambda **given: bl.LastLayerBNN(
        members=4, prior_scale=2, inference="nuts", chains=1, warmup=2, draws=4, **given
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
@pytest.mark.parametrize("make", METHODS.values(), ids=METHODS)
def test_a_last_layer_is_fitted_on_the_device_and_comes_back_the_same(make, blobs, monkeypatch):
    real = torch.get_device_module
    monkeypatch.setattr(
        torch, "get_device_module", lambda kind: torch.default_generator if kind == "meta" else real(kind)
    )
    monkeypatch.setattr("bayes_llcm._common.matmul._onednn_is_faster", lambda: False)
    held_out = (blobs[0][:30] + 0.1, blobs[1][:30])
    with Pretend() as device:
        there = make(device=THERE).fit(*blobs, validation=held_out)
    here = make().fit(*blobs, validation=held_out)
    assert device.products[1] > 100_000
    torch.testing.assert_close(
        *(bl.PosteriorPredictive(each, device="cpu")(blobs[0]).mean() for each in (here, there)), atol=0.02, rtol=0
    )


def test_float64_stays_off_mps():
    mps, cuda, wide = torch.device("mps"), torch.device("cuda"), torch.zeros(1, dtype=torch.float64)
    assert [able_to_hold(*each).type for each in ((wide, mps), (wide.float(), mps), (wide, cuda))] == [
        "cpu",
        "mps",
        "cuda",
    ]
