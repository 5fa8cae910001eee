"""A faster copy of a frozen network on the CPU, with the same features to within rounding."""

import itertools
import math
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from bayes_llcm._common.half_precision import has_bfloat16
from bayes_llcm._common.matmul import linear
from bayes_llcm._common.torch_internals import has_forward_hooks
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.copies import copy_module
from bayes_llcm.backbones.networks import channels_last
from bayes_llcm.inputs.tensors import Rows

_VALUES_A_THREAD = 4 * 3 * 224 * 224


def twin(backbone: Backbone, own_convolutions: bool = False) -> Backbone:
    """New modules around the same weights: free to alter, at no cost in memory."""
    tensors = itertools.chain(backbone.parameters(), backbone.buffers())
    shared = {id(tensor): tensor for tensor in tensors if not (own_convolutions and tensor.ndim >= 4)}
    return copy_module(backbone, shared)


@torch.no_grad()
def accelerated(backbone: Backbone, probe: torch.Tensor) -> Backbone:
    """Batch norm folded in, channels last, and the fastest matrix product; if `probe` then gives the same.

    Only for the networks that we load: a user's own may count on running as written.
    """
    if not backbone.origin.pretrained or has_forward_hooks(backbone) or not probe.is_cpu:
        return backbone
    fast = twin(backbone, own_convolutions=True).eval()
    expected, pairs = _trace(fast, probe)
    for convolution, norm in pairs:
        layers: list[Any] = [fast.get_submodule(convolution), fast.get_submodule(norm)]
        fast.set_submodule(convolution, fuse_conv_bn_eval(*layers))
        fast.set_submodule(norm, nn.Identity())
    for layer in fast.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
    try:
        channels_last(fast)
        same = (fast(probe.clone()) - expected).norm() <= 1e-4 * expected.norm()
    except (RuntimeError, ValueError):
        same = False
    for layer in fast.modules() if same and backbone.origin.fast and has_bfloat16(probe.device) else ():
        if type(layer) is nn.Linear:  # Autocast would round its weights again for every batch.
            rounded = {name: each.bfloat16() for name, each in layer.named_parameters()}
            layer.forward = partial(F.linear, **rounded)  # type: ignore[method-assign]
    return fast if same else backbone


def items_at_once(backbone: Backbone, inputs: Rows, device: torch.device) -> int | None:
    """In 16 bits, a CPU waits on its memory unless a batch's tokens fit in its cache."""
    if backbone.origin.pretrained and device.type == "cpu" and has_bfloat16(device):
        return max(1, _VALUES_A_THREAD * torch.get_num_threads() // math.prod(inputs.shape[1:]))
    return None


def _trace(network: Backbone, probe: torch.Tensor) -> tuple[torch.Tensor, list[tuple[str, str]]]:
    """Its features, and each convolution whose output goes straight into a batch norm."""
    calls: list[tuple[str, nn.Module, torch.Tensor, torch.Tensor]] = []
    handles = [
        layer.register_forward_hook(
            lambda layer, inputs, output, name=name: calls.append((name, layer, inputs[0], output))
        )
        for name, layer in network.named_modules()
        if type(layer) in (nn.Conv2d, nn.BatchNorm2d)
    ]
    features = network(probe.clone())
    for handle in handles:
        handle.remove()
    names = [name for name, *_ in calls]
    pairs = [
        (first, second)
        for (first, convolution, _, output), (second, norm, inputs, _) in itertools.pairwise(calls)
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and inputs is output
        if norm.track_running_stats and names.count(first) == names.count(second) == 1
    ]
    return features, pairs
