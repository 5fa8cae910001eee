"""The matrix product where most of the time goes."""

from functools import cache
from typing import Any

import torch
from torch.nn import functional as F

_WORTHWHILE = 1 << 22  # Multiplications. Below this, oneDNN's set-up costs more than it saves.


def linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`F.linear`, through oneDNN where that is possible. On AMD CPUs it has twice the speed of torch's MKL."""
    tensors = (inputs, weight) if bias is None else (inputs, weight, bias)
    if (
        inputs.numel() * len(weight) >= _WORTHWHILE
        and inputs.ndim > 1
        and weight.ndim == 2
        and inputs.shape[-1] == weight.shape[1]
        and all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.enabled
        and _has_onednn()
    ):
        if not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
            return _onednn(inputs, weight, bias)
        if inputs.ndim == 2 and bias is None:
            return _Product.apply(inputs, weight)
    return F.linear(inputs, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        return _onednn(inputs, weight, None)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        (inputs, weight), (gradient,), needed = context.saved_tensors, gradients, context.needs_input_grad
        return linear(gradient, weight.T) if needed[0] else None, linear(gradient.T, inputs.T) if needed[1] else None


def _onednn(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    bias = None if bias is None else bias.detach().contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs.detach(), weight.detach().contiguous(), bias, "none", [], "")


@cache
def _has_onednn() -> bool:
    """The operator is private to torch, so it is tried before it is trusted."""
    if not torch.backends.mkl.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    probe = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    try:
        return torch.equal(_onednn(probe, probe, probe[:, 0]), F.linear(probe, probe, probe[:, 0]))
    except (AttributeError, RuntimeError, TypeError):
        return False
