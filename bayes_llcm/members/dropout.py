"""Members that differ by their masks inside the backbone. What lies before the first mask runs once."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any, Self, cast

import torch
from torch import nn

from bayes_llcm._common.torch_internals import uncompiled_name
from bayes_llcm.backbones.base import Backbone, on_device
from bayes_llcm.backbones.layers import pooled_blocks
from bayes_llcm.backbones.speed import twin
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.tensors import ModelInputs, cloned, count_items
from bayes_llcm.members.base import Members, Runner
from bayes_llcm.members.dropout_sites import dropped
from bayes_llcm.members.heads import Heads
from bayes_llcm.members.noise import Noise, NoiseKind

_MASK_VALUES_KEPT = 1 << 27  # 512 MiB. Beyond it, masks are drawn again for each batch.


@dataclass(frozen=True, eq=False)
class DropoutMembers(Members, kind="dropout"):
    heads: Heads  # One head, which all the members share.
    sites: list[str]
    noise: Noise
    count: int
    seed: int

    def state(self) -> dict[str, Any]:
        return super().state() | {"noise": asdict(self.noise)}

    @classmethod
    def from_state(cls, backbone: Backbone, state: dict[str, Any]) -> Self:
        sites = list(map(uncompiled_name, state["sites"]))
        return super().from_state(backbone, state | {"noise": Noise(**state["noise"]), "sites": sites})

    def module(self, device: torch.device) -> nn.Module:
        _register_mask_operator()
        return _DroppingNetwork(self, device, shares_prefix=False)

    def runner(self, device: torch.device) -> Runner:
        return torch.no_grad()(_DroppingNetwork(self, device, shares_prefix=True))


class _DroppingNetwork(nn.Module):
    """A pass for each member. A shared prefix is faster, but cannot be compiled or give gradients."""

    def __init__(self, members: DropoutMembers, device: torch.device, shares_prefix: bool) -> None:
        super().__init__()
        self.backbone = twin(on_device(members.backbone, device)).eval()
        self.heads = on_device(members.heads, device)
        self._count, self._sites = members.count, members.sites
        self._masks = _Masks(members.noise, members.seed, _Prefix(self.backbone) if shares_prefix else None)
        for name in members.sites:
            self.backbone.module.get_submodule(name).register_forward_hook(self._masks.hook)

    def forward(self, inputs: ModelInputs) -> torch.Tensor:
        logits = []
        for member in range(self._count):
            self._masks.start(member, count_items(inputs))
            logits.append(self.heads(self.backbone(cloned(inputs))))
            if not self._masks.calls:
                raise InputError(
                    f"Nothing is dropped: the backbone never calls {', '.join(self._sites[:3])}. "
                    'Name modules that it does call, or use at="last".'
                )
        self._masks.start(0, 0)  # While compiling, the number of items is a symbol, which must not outlive the call.
        return torch.cat(logits)


class _Masks:
    """Each call of a site has a mask of its own, also where one module is called several times."""

    def __init__(self, noise: Noise, seed: int, prefix: "_Prefix | None") -> None:
        self._noise, self._seed, self._prefix = noise, seed, prefix
        self._kept: dict[tuple[Any, ...], torch.Tensor] = {}
        self._room = _MASK_VALUES_KEPT
        self._member = self._items = self.calls = 0

    def start(self, member: int, items: int) -> None:
        self._member, self._items, self.calls = member, items, 0
        if self._prefix is not None:
            self._prefix.rewind(recording=member == 0)

    def hook(self, layer: nn.Module, inputs: Any, output: Any) -> Any:
        return dropped(layer, output, self._apply)

    def _apply(self, values: torch.Tensor) -> torch.Tensor:
        if self._prefix is not None:
            self._prefix.end()
        self.calls += 1
        if not values.ndim or values.shape[0] % self._items:
            raise InputError(
                f"Dropout needs the items on the first axis, but a site gives shape {tuple(values.shape)} "
                f"for {self._items} items. Name another module."
            )
        # Windowed attention has several rows an item.
        by_item = values.unflatten(0, (self._items, values.shape[0] // self._items))
        return (by_item * self._mask(by_item)).flatten(0, 1)

    def _mask(self, by_item: torch.Tensor) -> torch.Tensor:
        noise, place = self._noise, (self._seed, self._member, self.calls)
        if torch.compiler.is_dynamo_compiling():
            return torch.ops.bayes_llcm.dropout_mask(by_item.detach(), noise.p, noise.kind, *place)
        shape = tuple(int(size) for size in by_item.shape[1:])
        key = (place, by_item.device, by_item.dtype, shape)
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # An export holds its masks as constants.
        if not is_traced and key in self._kept:
            return self._kept[key]
        drawn = noise.mask(shape, *place)
        if is_traced:
            return drawn.to(by_item.device, by_item.dtype)
        mask = torch.empty_like(by_item[0]).copy_(drawn)
        # A mask from inference mode could not serve a later call that needs gradients.
        if mask.numel() <= self._room and not mask.is_inference():
            self._kept[key], self._room = mask, self._room - mask.numel()
        return mask


@cache
def _register_mask_operator() -> None:
    """`torch.compile` cannot trace NumPy's generator, but it can call it as an operator."""

    @torch.library.custom_op("bayes_llcm::dropout_mask", mutates_args=())
    def mask(by_item: torch.Tensor, p: float, kind: str, seed: int, member: int, call: int) -> torch.Tensor:
        return Noise(p, cast(NoiseKind, kind)).mask(tuple(by_item.shape[1:]), seed, member, call).to(by_item)

    mask.register_fake(lambda by_item, *settings: by_item.new_empty(by_item.shape[1:]))


class _Prefix:
    """Records the module calls that end before the first mask, and replays them for the other members.

    It needs no graph of the network, only a `forward` that passes its results on as values.
    """

    def __init__(self, backbone: Backbone) -> None:
        self._tape: list[tuple[nn.Module, Any]] = []
        self._recording, self._position = False, 0
        pooled = set(pooled_blocks(backbone))
        for layer in backbone.module.modules():
            if pooled & (set(layer.modules()) - {layer}):
                continue  # A replay would skip a block inside it whose output is part of the features.
            # A replayed module's own hooks still run, and a site's hook applies the mask.
            layer.forward = partial(self._call, layer, layer.forward)

    def rewind(self, recording: bool) -> None:
        self._recording, self._position = recording, 0
        if recording:
            self._tape.clear()

    def end(self) -> None:
        self._recording, self._position = False, len(self._tape)

    def _call(self, layer: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._recording and self._position < len(self._tape) and self._tape[self._position][0] is layer:
            self._position += 1
            return _copied(self._tape[self._position - 1][1])
        if not self._recording:
            return forward(*args, **kwargs)
        start, given = len(self._tape), [each for each in (*args, *kwargs.values()) if torch.is_tensor(each)]
        before = [each.clone() for each in given]
        output = forward(*args, **kwargs)
        # A call that changes or hands back its input is not recorded: a replay would lose that link.
        if self._recording and all(
            each is not output and torch.equal(each, was) for each, was in zip(given, before, strict=True)
        ):
            self._tape[start:] = [(layer, _copied(output))]
        return output


def _copied(output: Any) -> Any:
    """Later layers may work in place."""
    return output.clone() if isinstance(output, torch.Tensor) else copy.deepcopy(output)
