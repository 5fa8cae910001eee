"""A network's blocks: the units that it repeats, such as residual blocks or transformer layers."""

import re

from torch import nn

_BLOCK = re.compile(r"Block|Bottle[nN]eck|InvertedResidual|MBConv|Layer$")


def find_blocks(network: nn.Module) -> list[str]:
    """The outermost modules whose class is named like a block; else the compound children of the network."""
    names: list[str] = []
    for name, layer in network.named_modules():
        inside_block = bool(names) and name.startswith(f"{names[-1]}.")
        if name and not inside_block and _BLOCK.search(type(layer).__name__) and list(layer.children()):
            names.append(name)
    return names or [name for name, layer in network.named_children() if isinstance(layer, nn.Sequential)]
