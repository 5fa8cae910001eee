"""`MemberStack`: every member's prediction for every item. Scoring knows nothing else."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.torch
import torch

from bayes_llcm._files import write_bytes
from bayes_llcm._labels import Label, as_classes
from bayes_llcm._runtime import digest
from bayes_llcm.errors import InputError, check_choice, check_positive, first_line

Average = Literal["probs", "logits"]
AVERAGES = ("probs", "logits")
FLOOR = 1e-12  # No probability is smaller when its log is taken.
_FORMAT_VERSION = 1
_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class MemberStack:
    """Predictions over (members, items, classes), on the CPU. Make one with `from_probs` or `from_logits`.

    `classes` are the user's labels in column order. `average` and `temperature` say how `mean` combines
    the members; neither changes `probs` or `logits`.
    """

    _values: torch.Tensor
    _kind: Average
    classes: tuple[Label, ...]
    average: Average = "probs"
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_choice("average", self.average, AVERAGES)
        check_positive("temperature", self.temperature)

    @classmethod
    def from_probs(
        cls, probs: Any, classes: Any = None, *, average: Average = "probs", temperature: float = 1.0
    ) -> "MemberStack":
        """From probabilities over (members, items, classes), or (items, classes) for one member."""
        values, rounding = _as_values(probs, "probs")
        _refuse(~values.isfinite().all(-1), "probs", "holds NaN or infinity. Check what produced it")
        wrong = (values < 0).any(-1) | ((values.sum(-1) - 1).abs() > max(1e-3, 2 * rounding))
        fix = "is not a set of probabilities that sum to 1. For logits, use MemberStack.from_logits"
        _refuse(wrong, "probs", fix)
        return cls(values, "probs", _classes_for(values, classes), average, temperature)

    @classmethod
    def from_logits(
        cls, logits: Any, classes: Any = None, *, average: Average = "probs", temperature: float = 1.0
    ) -> "MemberStack":
        """From logits or log-probabilities, shaped as for `from_probs`."""
        values, _ = _as_values(logits, "logits")
        _refuse(~values.amax(-1).isfinite(), "logits", "holds NaN or infinity. Check what produced it")
        if values.isneginf().any():  # The log of a probability of 0.
            values = torch.where(values.isneginf(), values.amax(-1, keepdim=True) + np.log(FLOOR), values)
        return cls(values, "logits", _classes_for(values, classes), average, temperature)

    @property
    def probs(self) -> torch.Tensor:
        """(members, items, classes)"""
        return self._values if self._kind == "probs" else self._values.softmax(-1)

    @property
    def logits(self) -> torch.Tensor:
        """(members, items, classes); the floored log of the probabilities where those are stored."""
        return self._values if self._kind == "logits" else self._values.clamp_min(FLOOR).log()

    @property
    def members(self) -> int:
        return self._values.shape[0]

    def __len__(self) -> int:
        return self._values.shape[1]

    def __getitem__(self, items: Any) -> "MemberStack":
        """The stack of some items: a position, a slice, positions or a mask."""
        if not isinstance(items, slice):
            items = (items.cpu() if torch.is_tensor(items) else torch.from_numpy(np.array(items))).reshape(-1)
            items = items if len(items) else items.long()
        return replace(self, _values=self._values[:, items])

    def __repr__(self) -> str:
        return (
            f"MemberStack(members={self.members}, items={len(self)}, classes={len(self.classes)}, "
            f"average={self.average!r}, temperature={self.temperature:.4g})"
        )

    def using(self, *, average: Average | None = None, temperature: float | None = None) -> "MemberStack":
        """The same members with another average or temperature."""
        return replace(
            self,
            average=self.average if average is None else average,
            temperature=self.temperature if temperature is None else temperature,
        )

    def mean(self, average: Average | None = None) -> torch.Tensor:
        """The prediction over (items, classes): softmax(log(average of the members) / temperature)."""
        stack = self.using(average=average)
        if stack.average == "probs" and stack.temperature == 1:  # No log is taken, so float32 will do.
            return stack.probs.mean(0)
        return prediction_of(stack).to(self._values.dtype)

    def std(self) -> torch.Tensor:
        """The spread of the untempered members' probabilities (ddof 1) over (items, classes)."""
        return mean_and_std(self)[1].to(self._values.dtype)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file."""
        header = {
            "version": _FORMAT_VERSION,
            "classes": self.classes,
            "average": self.average,
            "temperature": float(self.temperature),
        }
        tensors: dict[str, torch.Tensor] = {self._kind: self._values.contiguous()}
        write_bytes(Path(path), safetensors.torch.save(tensors, {"bayes_llcm.stack": json.dumps(header)}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "MemberStack":
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = json.loads(file.metadata()["bayes_llcm.stack"])
                if header["version"] > _FORMAT_VERSION:
                    raise InputError("it comes from a newer bayes_llcm; upgrade to read it")
                (kind,) = file.keys()
                values = file.get_tensor(kind)
            make = {"probs": cls.from_probs, "logits": cls.from_logits}[kind]
            return make(values, header["classes"], average=header["average"], temperature=header["temperature"])
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {path} as a stack ({first_line(error)}). Pass a file from MemberStack.save."
            ) from error


# The functions below serve scoring. They work in float64, and give (items, classes).


def chunks_of(stack: MemberStack) -> Iterator[MemberStack]:
    """A few items at a time, so that float64 never doubles the memory."""
    step = max(1, _CHUNK_VALUES // (stack.members * len(stack.classes)))
    for start in range(0, max(len(stack), 1), step):
        yield replace(stack, _values=stack._values[:, start : start + step].double())


def mean_probs(stack: MemberStack) -> torch.Tensor:
    return torch.cat([chunk.probs.mean(0) for chunk in chunks_of(stack)])


def mean_and_std(stack: MemberStack) -> tuple[torch.Tensor, torch.Tensor]:
    """Of the untempered members' probabilities, from one softmax."""
    means, stds = [], []
    for chunk in chunks_of(stack):
        probs = chunk.probs
        means.append(probs.mean(0))
        stds.append(probs.std(0) if stack.members > 1 and len(stack) else torch.zeros_like(probs[0]))
    return torch.cat(means), torch.cat(stds)


def log_average(stack: MemberStack) -> torch.Tensor:
    """The log of the prediction before temperature."""
    if stack.average == "logits":
        return torch.cat([chunk.logits.mean(0).log_softmax(-1) for chunk in chunks_of(stack)])
    # Stored logits keep their order far below the floor, and a high temperature can bring that out.
    floor = FLOOR if stack._kind == "probs" else torch.finfo(torch.float64).tiny
    return mean_probs(stack).clamp_min(floor).log()


def prediction_of(stack: MemberStack) -> torch.Tensor:
    if stack.average == "probs" and stack.temperature == 1:
        return mean_probs(stack)
    return (log_average(stack) / stack.temperature).softmax(-1)


def in_class_order(stack: MemberStack, classes: tuple[Label, ...]) -> MemberStack:
    columns = [stack.classes.index(label) for label in classes]
    return replace(stack, _values=stack._values[..., columns], classes=classes)


def stack_digest(stack: MemberStack) -> str:
    return digest(stack._values, repr((stack._kind, stack.classes, stack.average)))


def concatenate(stacks: Sequence[MemberStack]) -> MemberStack:
    """Consecutive batches of one model as one stack."""
    if len(stacks) == 1:
        return stacks[0]
    return replace(stacks[0], _values=torch.cat([stack._values for stack in stacks], dim=1))


def check_stack(stack: object) -> None:
    if not isinstance(stack, MemberStack):
        raise InputError(
            f"Expected a MemberStack, not {type(stack).__name__}. "
            "Make one with MemberStack.from_probs or MemberStack.from_logits."
        )


def _as_values(given: Any, name: str) -> tuple[torch.Tensor, float]:
    """A private copy, and the rounding error of the type that it came in."""
    try:
        if isinstance(given, list | tuple) and given and isinstance(given[0], torch.Tensor):
            given = torch.stack(list(given))
        values = given.detach().to("cpu", copy=True) if torch.is_tensor(given) else torch.tensor(np.array(given))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a regular array of numbers ({first_line(error)}).") from error
    shape = tuple(values.shape)
    if values.ndim == 2:
        values = values[None]
    if values.ndim != 3 or values.shape[0] < 1 or values.shape[2] < 2:
        raise InputError(
            f"{name} must be (members, items, classes) or (items, classes), with a column for each of "
            f"at least two classes, but has shape {shape}."
        )
    rounding = torch.finfo(values.dtype).eps if values.is_floating_point() else 0.0
    return (values if values.dtype == torch.float64 else values.float()), rounding


def _refuse(wrong: torch.Tensor, name: str, problem: str) -> None:
    if wrong.any():
        member, item = wrong.nonzero()[0].tolist()
        raise InputError(f"{name}: member {member}, item {item} {problem}.")


def _classes_for(values: torch.Tensor, classes: Any) -> tuple[Label, ...]:
    columns = values.shape[-1]
    names = tuple(range(columns)) if classes is None else as_classes(classes)
    if len(names) != columns:
        raise InputError(f"classes has {len(names)} names for {columns} columns. Name each column once.")
    return names
