"""Running a network's last blocks alone, from the kept outputs of its first ones.

It needs no knowledge of the architecture: the frozen blocks see one blank item, and hooks then put the kept outputs
in place of theirs.
"""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.utils.data import Dataset

from bayes_llcm._common.files import write_bytes
from bayes_llcm._common.half_precision import half_precision
from bayes_llcm._common.runtime import device_of, evaluating
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import to_device
from bayes_llcm.backbones.layers import pooled_blocks
from bayes_llcm.errors import InputError

Tokens = dict[str, torch.Tensor]
MOST_BYTES = 20e9  # Of all the tokens on the disk.
ITEMS_A_FILE = 8


class LastBlocks(nn.Module):
    """Maps what `tokens` gave to the backbone's features. `example` is a preprocessed batch."""

    def __init__(self, backbone: Backbone, frozen: Sequence[nn.Module], example: torch.Tensor) -> None:
        super().__init__()
        self.backbone, self._shape, self._first = backbone, example.shape[1:], (frozen[0],)
        kept = [block for block in frozen if block is frozen[-1] or block in pooled_blocks(backbone)]
        self._kept = {f"block {number}": block for number, block in enumerate(kept)}

    def tokens(self, inputs: torch.Tensor, half: bool = True) -> Tokens:
        """What the later blocks and the features need of the frozen blocks, with a row for each item."""
        found: Tokens = {}

        def keep(name: str, output: torch.Tensor) -> torch.Tensor:
            by_item = output.unflatten(0, (len(inputs), -1))  # An item may have several patches.
            found[name] = by_item.to("cpu", torch.bfloat16 if half else output.dtype, copy=True).contiguous()
            if len(found) == len(self._kept):
                raise _Done
            return output

        device = device_of(self)
        with suppress(_Done), self._hooked(keep), evaluating(self), half_precision(device, half):
            self.backbone(to_device(inputs, device))
        return found

    def forward(self, tokens: Tokens) -> torch.Tensor:
        first = next(iter(tokens.values()))
        with self._hooked(lambda name, output: tokens[name].flatten(0, 1).to(output.dtype)) as hooks:
            hooks.enter_context(self._first[0].register_forward_pre_hook(lambda _, given: (given[0][:1], *given[1:])))
            return self.backbone(first.new_zeros(len(first), *self._shape))

    def suits(self, example: torch.Tensor) -> bool:
        """False for a network whose later blocks need more than that, as under a skip connection."""
        device = device_of(self)
        try:
            with evaluating(self):
                tokens = {name: each.to(device) for name, each in self.tokens(example, half=False).items()}
                expected = self.backbone(to_device(example, device))
                return bool((self(tokens) - expected).norm() <= 1e-3 * expected.norm())
        except (InputError, StopIteration):
            return False

    def _hooked(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> ExitStack:
        hooks = ExitStack()
        for name, block in self._kept.items():

            def hook(_: nn.Module, __: Any, output: Any, name: str = name) -> Any:
                return (change(name, output[0]), *output[1:]) if isinstance(output, tuple) else change(name, output)

            hooks.enter_context(block.register_forward_hook(hook))
        return hooks


class _Done(BaseException):
    """Ends a pass at the last frozen block."""


class KeptTokens(Dataset):
    """The tokens of some items on the disk. Each time an item is asked for, one of its `views` is drawn."""

    def __init__(self, folder: Path, items: int, views: int) -> None:
        self._folder, self._items, self._views = folder, items, views

    def __len__(self) -> int:
        return self._items

    def __getitem__(self, item: int) -> Tokens:
        number, row = divmod(item, ITEMS_A_FILE)
        with safetensors.safe_open(self._path(number, int(torch.randint(self._views, ()))), "pt") as file:
            return {name: file.get_slice(name)[row].float() for name in file.keys()}  # noqa: SIM118

    def missing(self) -> Iterator[int]:
        """The numbers of the runs of `ITEMS_A_FILE` items that are not there yet."""
        numbers = range(math.ceil(self._items / ITEMS_A_FILE))
        return (number for number in numbers if not self._path(number, self._views - 1).exists())

    def put(self, number: int, view: int, tokens: Tokens) -> None:
        write_bytes(self._path(number, view), safetensors.torch.save(tokens), tidy=False)

    def has_room(self, of_one_item: Tokens) -> bool:
        """Whether the rest fits within the limit, beside any other run's tokens, and in half of the free space."""
        self._folder.mkdir(parents=True, exist_ok=True)
        size = sum(each.nbytes for each in of_one_item.values()) * self._views * ITEMS_A_FILE
        taken = sum(path.stat().st_size for path in self._folder.parent.glob("*/*.tokens"))
        return size * len(list(self.missing())) <= min(MOST_BYTES - taken, shutil.disk_usage(self._folder).free / 2)

    def _path(self, number: int, view: int) -> Path:
        return self._folder / f"{number}-{view}.tokens"
