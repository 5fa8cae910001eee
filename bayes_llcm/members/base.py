"""What a fit leaves: fixed functions from inputs to logits over (members, items, classes)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from bayes_llcm._common.runtime import able_to_hold, evaluating, standard_steps
from bayes_llcm.backbones.base import Backbone, on_device
from bayes_llcm.backbones.extraction import Forward, feature_batches, to_device
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.source import Source
from bayes_llcm.inputs.tensors import ModelInputs, as_model_inputs, cloned
from bayes_llcm.members.heads import Heads
from bayes_llcm.stack import floor_logits

Runner = Callable[[Any], torch.Tensor]
KINDS: dict[str, type["Members"]] = {}


def nearly_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Up to the rounding that differs between runs and between batch sizes."""
    if one.shape != other.shape:
        return False
    size = float(one.double().nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(one.double(), other.double(), rtol=0, atol=1e-4 + 2e-3 * size, equal_nan=True)


def all_alike(logits: torch.Tensor) -> bool:
    """Whether there are several members, and none differs from the first."""
    return len(logits) > 1 and torch.allclose(logits, logits[:1], rtol=1e-6, atol=1e-6)


@dataclass(frozen=True)
class LogitBatch:
    logits: torch.Tensor  # (members, items, classes), on the CPU
    labels: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Members:
    """Prediction has two stages: `forward` sees the item and gives its features, and `readout` turns those into logits.

    Members that share a frozen backbone leave the first stage to it, so that it can be cached. All others do their
    whole work in the first. A subclass that names its `kind` can be saved, through `state` and `from_state`.
    """

    kind: ClassVar[str] = ""
    checked, is_fixed = False, True  # Whether the user's code has had its first batch, and could repeat it.
    backbone: Backbone

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.kind = kind
        if kind:
            KINDS[kind] = cls

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone]

    @property
    def from_users_code(self) -> bool:
        """Whether the user's code gives the logits, and not heads of ours."""
        return False

    def module(self, device: torch.device) -> nn.Module:
        """Both stages, on `device`. It shares the weights that are there already."""
        raise InputError(
            "These members run a model that is not an nn.Module, such as Pyro's, so they cannot become one. "
            "If they are linear heads, pass their weights to PosteriorPredictive.from_heads."
        )

    def runner(self, device: torch.device) -> Runner:
        """Both stages, without gradients. It takes a preprocessed tensor or dict that it may alter, on `device`."""
        module = self.module(device)

        def run(inputs: Any) -> torch.Tensor:
            with evaluating(module):
                return module(inputs)

        return run

    def forward(self, device: torch.device) -> Forward | None:
        """None stands for the backbone's own pass."""
        run = self.runner(device)
        return lambda inputs: self._run_and_check(run, as_model_inputs(inputs)).transpose(0, 1)

    def _run_and_check(self, run: Runner, inputs: ModelInputs) -> torch.Tensor:
        """The user's code runs twice on its first batch."""
        if self.checked or not self.from_users_code:
            return run(inputs)
        from bayes_llcm.members.probabilities import run_watched

        logits = run(cloned(inputs)).clone()  # It may alter its input, or reuse its output's memory.
        if not nearly_equal(logits, run_watched(run, inputs, logits)):
            object.__setattr__(self, "is_fixed", False)
            warn(
                "The members gave other logits for the same batch a second time, so they are not fixed "
                "and no result can be repeated. Turn dropout off with net.eval(), or use MCDropout."
            )
        object.__setattr__(self, "checked", True)
        return logits

    def readout(self, device: torch.device) -> Runner:
        return lambda features: features.transpose(0, 1)

    @standard_steps
    def batches(
        self, source: Source, batch_size: int | None, device: torch.device, progress: bool
    ) -> Iterator[LogitBatch]:
        readout = self.readout(device)
        for batch in feature_batches(self.backbone, source, batch_size, device, progress, forward=self.forward(device)):
            with torch.no_grad():
                logits = readout(batch.features)
            yield LogitBatch(floor_logits(logits), batch.labels)

    def state(self) -> dict[str, Any]:
        """What is saved besides the backbone: `Heads`, tensors, dicts of tensors, and whatever JSON can hold."""
        return {each.name: getattr(self, each.name) for each in fields(self)[1:]}

    @classmethod
    def from_state(cls, backbone: Backbone, state: dict[str, Any]) -> Self:
        return cls(backbone, *(state[each.name] for each in fields(cls)[1:]))


@dataclass(frozen=True, eq=False)
class LastLayerMembers(Members, kind="last layer"):
    heads: Heads

    def module(self, device: torch.device) -> nn.Module:
        from bayes_llcm.members.modules import Network

        return Network(on_device(self.backbone, device), on_device(self.heads, device))

    def forward(self, device: torch.device) -> None:
        return None

    def readout(self, device: torch.device) -> Runner:
        heads = on_device(self.heads, device := able_to_hold(self.heads.centre, device))
        return lambda features: heads(to_device(features, device)).cpu()
