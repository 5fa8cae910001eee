"""The matrix product where most of the time goes."""

from functools import cache
from typing import Any

import torch
from torch.nn import functional as F

from bayes_llcm._common.torch_internals import has_onednn_linear, onednn_linear

_WORTHWHILE = 1 << 22  # Multiplications. Below this, oneDNN's set-up costs more than it saves.


def linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`F.linear`, through oneDNN where that is faster than torch's own choice, MKL."""
    tensors = (inputs, weight) if bias is None else (inputs, weight, bias)
    if (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # A graph must hold ordinary operators.
        and _onednn_is_faster()
        and inputs.numel() * len(weight) >= _WORTHWHILE
        and inputs.ndim > 1
        and weight.ndim == 2
        and inputs.shape[-1] == weight.shape[1]
        and all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.enabled
        and has_onednn_linear()
    ):
        if not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
            return onednn_linear(inputs, weight, bias)
        if inputs.ndim == 2 and bias is None:
            return _Product.apply(inputs, weight)
    return F.linear(inputs, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, None)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        (inputs, weight), (gradient,), needed = context.saved_tensors, gradients, context.needs_input_grad
        return linear(gradient, weight.T) if needed[0] else None, linear(gradient.T, inputs.T) if needed[1] else None


@cache
def _onednn_is_faster() -> bool:
    """Without AVX-512, MKL is as fast or faster."""
    return torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
