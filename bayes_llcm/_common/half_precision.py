"""Arithmetic in 16 bits, for `fast` and for training."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bayes_llcm._common.torch_internals import cpu_has_bfloat16

_MOST_TOKENS = 1024  # Beyond this, attention's weights take too much memory to be held whole.


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is slower than 32 bits."""
    if device.type == "cpu":
        return cpu_has_bfloat16()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def half_precision(device: torch.device, wanted: bool) -> Iterator[None]:
    """16-bit arithmetic where it is wanted and the hardware has it."""
    used = wanted and has_bfloat16(device)
    # Inside another autocast block, cached casts would outlive the weights' updates.
    autocast = torch.autocast(device.type if used else "cpu", torch.bfloat16, enabled=used, cache_enabled=False)
    with autocast, _PlainAttention() if used and device.type == "cpu" else nullcontext():
        yield


class _PlainAttention(TorchFunctionMode):
    """In bfloat16 on a CPU, two matrix products take half the time of torch's fused attention."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) == 3:
            query, key, value = args
            is_plain = not any(torch.is_tensor(each) or each for name, each in options.items() if name != "scale")
            if is_plain and key.shape[-2] <= _MOST_TOKENS:
                return (query * (options.get("scale") or query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        return function(*args, **options)
