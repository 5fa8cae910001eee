"""Where dropout goes in a network, and how it is put there without touching the caller's modules."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from bayes_llcm._common.torch_internals import uncompiled, uncompiled_name
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.blocks import find_blocks
from bayes_llcm.errors import InputError

Sites = str | Sequence[str]


def find_sites(backbone: Backbone, at: Sites) -> list[str]:
    """The names of the modules whose output is dropped; none for dropout before the last layer."""
    network = uncompiled(backbone.module)  # As in a fit's copy of it.
    layers = {uncompiled_name(name): layer for name, layer in network.named_modules() if name}
    if at == "last":
        return []
    if at == "relu":
        names = [name for name, layer in layers.items() if isinstance(layer, nn.ReLU | nn.ReLU6)]
    elif at == "blocks":
        names = list(map(uncompiled_name, find_blocks(network)))
    else:
        return _named(backbone, at, list(layers))
    if not names:
        what = "ReLU modules" if at == "relu" else "blocks that we can recognise"
        raise InputError(
            f"The backbone {backbone.name} has no {what}. Put the dropout at 'last', or at modules named in "
            "its named_modules()."
        )
    return names


def _named(backbone: Backbone, at: Any, known: list[str]) -> list[str]:
    names = [at] if isinstance(at, str) else at
    if not isinstance(names, Sequence) or not names:
        raise InputError(f'at must be "last", "blocks", "relu" or a list of module names, not {at!r}.')
    names = [uncompiled_name(name) if isinstance(name, str) else name for name in names]
    for name in names:
        if name in ("last", "blocks", "relu") and name not in known:
            raise InputError(f"{name!r} cannot be combined with other dropout sites. Give it alone, and not in a list.")
        if name not in known:
            close = difflib.get_close_matches(str(name), [*known, "last", "blocks", "relu"], n=1)
            raise InputError(
                f"The backbone {backbone.name} has no module {name!r}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + 'at takes "last", "blocks", "relu" or names from named_modules().'
            )
    return list(dict.fromkeys(names))


def dropped(layer: nn.Module, output: Any, drop: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A site's output after `drop`."""
    if type(output) is tuple and output and isinstance(output[0], torch.Tensor):
        return (drop(output[0]), *output[1:])
    if not isinstance(output, torch.Tensor):
        raise InputError(
            f"Dropout needs a tensor, and {type(layer).__name__} returns {type(output).__name__}. "
            "Name a module inside it."
        )
    return drop(output)


@contextmanager
def dropping(backbone: Backbone, sites: Sequence[str], drop: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """`drop` is called on the output of each site, at each of its calls."""

    def hook(layer: nn.Module, inputs: Any, output: Any) -> Any:
        return dropped(layer, output, drop)

    handles = [backbone.module.get_submodule(name).register_forward_hook(hook) for name in sites]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
