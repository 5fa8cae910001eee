"""Every call into torch's private API, each with the gain that justifies it.

The gains are the least CPU time of three to five calls, on one core of an AMD EPYC.
torch may change these without notice. Where one is gone, the caller takes its slower, ordinary path.
"""

from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`F.linear` without gradients, through oneDNN.

    With AVX-512, AMD CPUs run it twice as fast as torch's MKL. Without, it runs at 0.8 to 1.1 times MKL's speed.
    """
    bias = None if bias is None else bias.detach().contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs.detach(), weight.detach().contiguous(), bias, "none", [], "")


@cache
def has_onednn_linear() -> bool:
    """Whether the operator exists, and gives the right product."""
    probe = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    try:
        return torch.equal(onednn_linear(probe, probe, probe[:, 0]), F.linear(probe, probe, probe[:, 0]))
    except (AttributeError, RuntimeError, TypeError):
        return False


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Emulated, a product takes 9 times as long, and a convolution 25."""
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, check, lambda: False)() for check in checks)


def uncompiled(value: Any) -> Any:
    """The module or function that `torch.compile` wrapped. Anything else is returned as it is."""
    inner = value
    if isinstance(value, nn.Module):
        inner = dict(value.named_children()).get("_orig_mod", value)
    elif isinstance(value, FunctionType) and "_torchdynamo_orig_callable" in (known := vars(value)):
        # A decorator around a compiled function inherits that attribute, but wraps something else.
        inner = known["__wrapped__"] if known.get("__wrapped__") is known["_torchdynamo_orig_callable"] else value
    return value if inner is value else uncompiled(inner)


def uncompiled_name(name: str) -> str:
    """The name of a layer or a weight, as it is without `torch.compile`."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def has_forward_hooks(network: nn.Module) -> bool:
    """Whether any layer has one. A folded copy, 1.2 times as fast for ResNet-18, would lose them."""
    kinds = ("_forward_hooks", "_forward_pre_hooks")
    return any(getattr(layer, kind, True) for layer in network.modules() for kind in kinds)
