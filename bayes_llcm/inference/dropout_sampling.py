"""Members that differ by their masks inside the backbone. What lies before the first mask runs once."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from bayes_llcm._runtime import on_device
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.speed import twin
from bayes_llcm.errors import InputError
from bayes_llcm.inference.dropout_sites import dropping
from bayes_llcm.inference.heads import Heads
from bayes_llcm.inference.members import Members, Runner
from bayes_llcm.inference.noise import Noise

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
        return super().from_state(backbone, state | {"noise": Noise(**state["noise"])})

    def runner(self, device: torch.device) -> Runner:
        backbone, head = twin(on_device(self.backbone, device)).eval(), on_device(self.heads, device)
        prefix, masks = _Prefix(backbone), _Masks(self.noise, self.seed)

        def run_member(member: int, inputs: torch.Tensor) -> torch.Tensor:
            calls = 0

            def drop(values: torch.Tensor) -> torch.Tensor:
                nonlocal calls
                prefix.end()
                calls += 1
                return masks.apply(values, len(inputs), member, calls)

            prefix.rewind(recording=member == 0)
            with dropping(backbone, self.sites, drop), torch.no_grad():
                logits = head(backbone(inputs.clone()))
            if not calls:
                raise InputError(
                    f"Nothing is dropped: the backbone never calls {', '.join(self.sites[:3])}. "
                    'Name modules that it does call, or use at="last".'
                )
            return logits

        return lambda inputs: torch.cat([run_member(member, inputs) for member in range(self.count)])


class _Masks:
    def __init__(self, noise: Noise, seed: int) -> None:
        self._noise, self._seed = noise, seed
        self._kept: dict[tuple[Any, ...], torch.Tensor] = {}
        self._room = _MASK_VALUES_KEPT

    def apply(self, values: torch.Tensor, items: int, member: int, call: int) -> torch.Tensor:
        """Each call has a mask of its own, also where one module is called several times."""
        if not values.ndim or len(values) % items:
            raise InputError(
                f"Dropout needs the items on the first axis, but a site gives shape {tuple(values.shape)} "
                f"for {items} items. Name another module."
            )
        by_item = values.unflatten(0, (items, -1))  # Windowed attention has several rows an item.
        key = (member, call, *by_item.shape[1:])
        if (mask := self._kept.get(key)) is None:
            drawn = self._noise.mask(tuple(by_item.shape[1:]), self._seed, member, call)
            mask = torch.empty_like(by_item[0]).copy_(drawn)
            if mask.numel() <= self._room:
                self._kept[key], self._room = mask, self._room - mask.numel()
        return (by_item * mask).flatten(0, 1)


class _Prefix:
    """Records the module calls that end before the first mask, and replays them for the other members.

    It needs no graph of the network, only a `forward` that passes its results on as values.
    """

    def __init__(self, backbone: Backbone) -> None:
        self._tape: list[tuple[nn.Module, Any]] = []
        self._recording, self._position = False, 0
        for layer in backbone.module.modules():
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
