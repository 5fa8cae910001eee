"""`MemberStack`: every member's prediction for every item. Scoring knows nothing else."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from bayes_llcm._common.arrays import as_index
from bayes_llcm._common.labels import Label, as_classes
from bayes_llcm.errors import InputError, check_choice, check_positive, some
from bayes_llcm.uncertainty import Uncertainty, std_over_members

if TYPE_CHECKING:
    import pandas as pd

Average = Literal["probs", "logits"]
AVERAGES = ("probs", "logits")
FLOOR = 1e-12  # No probability is smaller when its log is taken.
_CHUNK_VALUES = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class MemberStack:
    """Predictions over (members, items, classes), on the CPU. Make one with `from_probs` or `from_logits`.

    Attributes:
        classes: The user's labels, in column order.
        average: How `mean` combines the members: "probs" is the mean of their softmaxes, and "logits" the softmax
            of their mean logits.
        temperature: Divides the log of that average. Like `average`, it changes neither `probs` nor `logits`.

    Examples:
        Two members, and one item on which they differ:

        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[[0.9, 0.1]], [[0.5, 0.5]]], classes=["coral", "sand"])
        >>> stack.mean(), stack.std()
        (tensor([[0.7000, 0.3000]]...), tensor([[0.2828, 0.2828]]...))
        >>> stack.using(average="logits").mean()
        tensor([[0.7500, 0.2500]]...)
        >>> stack.pick_members([0]).mean()
        tensor([[0.9000, 0.1000]]...)
        >>> stack.to_frame()[["label", "confidence", "critical_k"]].round(2)
              label  confidence  critical_k
        item
        0     coral         0.7        0.71
        >>> stack.save("stack.safetensors")
        >>> bl.MemberStack.load("stack.safetensors").classes
        ('coral', 'sand')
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
        """A stack from probabilities.

        Args:
            probs: A tensor, array or list over (members, items, classes), or (items, classes) for one member.
                Each row must sum to 1. It is copied.
            classes: The label of each column. By default 0, 1, 2 and so on.
            average: "probs" or "logits": what the prediction averages over the members.
            temperature: Applied after averaging. Above 1, it lowers the confidence.

        Returns:
            The stack, in float64 if `probs` is, and otherwise in float32.
        """
        from bayes_llcm.stack_checks import as_probs

        values = as_probs(probs)
        return cls(values, "probs", _classes_for(values, classes), average, temperature)

    @classmethod
    def from_logits(
        cls, logits: Any, classes: Any = None, *, average: Average = "probs", temperature: float = 1.0
    ) -> "MemberStack":
        """A stack from logits or log-probabilities. Probabilities are refused, or with under 8 items get a warning.

        Args:
            logits: A tensor, array or list over (members, items, classes), or (items, classes) for one member.
                It is copied.
            classes: The label of each column. By default 0, 1, 2 and so on.
            average: "probs" or "logits": what the prediction averages over the members.
            temperature: Applied after averaging. Above 1, it lowers the confidence.

        Returns:
            The stack, in float64 if `logits` is, and otherwise in float32.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> bl.MemberStack.from_logits(torch.randn(10, 5, 2), classes=["coral", "sand"])
            MemberStack(members=10, items=5, classes=2, average='probs', temperature=1)
        """
        from bayes_llcm.stack_checks import as_logits, check_not_probs

        values = floor_logits(as_logits(logits))
        stack = cls(values, "logits", _classes_for(values, classes), average, temperature)
        check_not_probs(values, "For probabilities, use MemberStack.from_probs.")
        return stack

    @classmethod
    def join(cls, stacks: Sequence["MemberStack"], along: Literal["items", "members"] = "items") -> "MemberStack":
        """Several stacks as one.

        Args:
            stacks: Stacks with the same classes, in any order, and the same average and temperature.
            along: "items" joins one model's predictions for different items. "members" joins different models'
                predictions for the same items, in the same order; every member then has the same weight.

        Returns:
            A stack with the class order of the first.

        Examples:
            >>> import bayes_llcm as bl
            >>> first, second = bl.MemberStack.from_probs([[0.9, 0.1]]), bl.MemberStack.from_probs([[0.5, 0.5]])
            >>> bl.MemberStack.join([first, second], along="members")
            MemberStack(members=2, items=1, classes=2, average='probs', temperature=1)
        """
        check_choice("along", along, ("items", "members"))
        if not isinstance(stacks, Sequence) or not stacks:
            raise InputError("stacks must be a list of at least one stack, as in MemberStack.join([first, second]).")
        first, (axis, shared) = stacks[0], (1, "members") if along == "items" else (0, "items")
        for position, stack in enumerate(stacks):
            check_alike(first, stack, "stacks[0]", f"stacks[{position}]")
            if (size := stack._values.shape[1 - axis]) != (expected := first._values.shape[1 - axis]):
                raise InputError(
                    f"stacks[{position}] has {size} {shared}, and stacks[0] has {expected}. Joining along {along} "
                    f"needs the same {shared} in each. Did you mean along={shared!r}?"
                )
        kind: Average = "probs" if all(stack._kind == "probs" for stack in stacks) else "logits"
        values = [getattr(in_class_order(stack, first.classes), kind) for stack in stacks]
        return replace(first, _values=torch.cat(values, dim=axis), _kind=kind)

    @property
    def probs(self) -> torch.Tensor:
        """Each member's probabilities, over (members, items, classes)."""
        return self._values if self._kind == "probs" else self._values.softmax(-1)

    @property
    def logits(self) -> torch.Tensor:
        """Each member's logits, over (members, items, classes). Of stored probabilities, their floored log."""
        return self._values if self._kind == "logits" else self._values.clamp_min(FLOOR).log()

    @property
    def members(self) -> int:
        """How many members there are. `len(stack)` counts the items."""
        return self._values.shape[0]

    def __len__(self) -> int:
        return self._values.shape[1]

    def __getitem__(self, items: Any) -> "MemberStack":
        """The stack of some items: a position, a slice, positions or a mask."""
        return replace(self, _values=self._values[:, as_index(items, "A stack's index, which picks items,")])

    def __repr__(self) -> str:
        return (
            f"MemberStack(members={self.members}, items={len(self)}, classes={len(self.classes)}, "
            f"average={self.average!r}, temperature={self.temperature:.4g})"
        )

    def pick_members(self, members: Any) -> "MemberStack":
        """The stack of some members.

        Args:
            members: A position, a slice, positions such as `range(10)`, or a mask of booleans.

        Returns:
            A stack of the same items, with those members in that order.
        """
        index = as_index(members, "members")
        try:
            values = self._values[index]
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"members must pick among positions 0 to {self.members - 1} ({error}).") from error
        if not len(values):
            raise InputError("members picks no member. Pick at least one.")
        return replace(self, _values=values)

    def merge(self, groups: Mapping[Label, Label]) -> "MemberStack":
        """Joins classes by adding each member's probabilities.

        The average and temperature then act on the new classes. Unless they are "probs" and 1, the new `mean` is not
        just the sum of the old, so fit the temperature again.

        Args:
            groups: From a class to its new name. Classes with the same name are joined, and the others stay.

        Returns:
            A stack of the new classes, in the order in which each first appears.

        Examples:
            >>> import bayes_llcm as bl
            >>> stack = bl.MemberStack.from_probs([[0.25, 0.25, 0.5]], ["cat", "dog", "car"])
            >>> stack.merge({"cat": "pet", "dog": "pet"}).mean().tolist()
            [[0.5, 0.5]]
        """
        if unknown := [label for label in dict(groups) if label not in self.classes]:
            raise InputError(
                f"groups must map old classes ({some(self.classes)}) to new names, but has {unknown[0]!r}."
            )
        names = [groups.get(label, label) for label in self.classes]
        if len(classes := as_classes(list(dict.fromkeys(names)))) < 2:
            raise InputError("groups joins all the classes into one. Leave at least two.")
        parts = (self._values[..., [name == label for name in names]] for label in classes)
        values = [part.sum(2) if self._kind == "probs" else part.logsumexp(2) for part in parts]
        return replace(self, _values=torch.stack(values, dim=2), classes=classes)

    def using(self, *, average: Average | None = None, temperature: float | None = None) -> "MemberStack":
        """The same members, combined in another way.

        Args:
            average: "probs" or "logits". None keeps this stack's.
            temperature: It replaces this stack's. None keeps it.

        Returns:
            A new stack that shares this one's memory.
        """
        return replace(
            self,
            average=self.average if average is None else average,
            temperature=self.temperature if temperature is None else temperature,
        )

    def mean(self, average: Average | None = None) -> torch.Tensor:
        """The prediction: softmax(log(average of the members) / temperature).

        Args:
            average: "probs" or "logits", in place of the stack's own.

        Returns:
            Probabilities over (items, classes).
        """
        stack = self.using(average=average)
        if stack.average == "probs" and stack.temperature == 1:  # No log is taken, so float32 will do.
            return stack.probs.mean(0)
        return prediction_of(stack).to(self._values.dtype)

    def std(self) -> torch.Tensor:
        """How much the members' probabilities differ, before temperature.

        Returns:
            Their standard deviation (ddof 1), over (items, classes).
        """
        return _of_chunks(self, lambda chunk: std_over_members(chunk.probs)).to(self._values.dtype)

    def to_frame(self) -> "pd.DataFrame":
        """Every score that needs no labels.

        Returns:
            A row for each item. `label`, `confidence`, `runner_up` and `runner_up_confidence` are the prediction's
            two likeliest classes, and `margin` is the gap between them. The rest are of the untempered members,
            whose probabilities have the mean μ and the standard deviation σ, with μi and μj the two highest:

            - `critical_k`: (μi − μj) / (σi + σj). The k-sigma rule accepts the item at every k below it.
            - `vgmu`: 1 − μi (1 − exp(−critical k)), of Gillis et al. (arXiv 2602.08142).
            - `entropy`: of μ, in nats. It is the sum of the next two.
            - `expected_entropy`: the mean of the members' entropies.
            - `mutual_information`: the part of the entropy that comes from the members' disagreement.
            - `spread`: σ of the label.
        """
        return uncertainty_of(self).to_frame(self.classes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file.

        Args:
            path: The file. An earlier stack there is replaced. Of any other file a copy is kept, with a warning.
        """
        from bayes_llcm.storage.stacks import write_stack

        write_stack(Path(path), self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "MemberStack":
        """Reads a saved stack. Nothing in the file is run.

        Args:
            path: A file from `save`.

        Returns:
            The stack, with its classes, average and temperature.
        """
        from bayes_llcm.storage.stacks import read_stack

        return read_stack(path, mapped=False)


def stored_values(stack: MemberStack) -> tuple[Average, torch.Tensor]:
    """Whether it holds "probs" or "logits", and those."""
    return stack._kind, stack._values


def from_stored(kind: Average, values: torch.Tensor, classes: Any, **settings: Any) -> MemberStack:
    """Without a copy, and without a look at the values."""
    return MemberStack(values, kind, _classes_for(values, classes), **settings)


# The functions below serve scoring. They work in float64, and give (items, classes).


def chunks_of(stack: MemberStack) -> Iterator[MemberStack]:
    """A few items at a time, so that float64 never doubles the memory."""
    step = max(1, _CHUNK_VALUES // (stack.members * len(stack.classes)))
    for start in range(0, max(len(stack), 1), step):
        yield replace(stack, _values=stack._values[:, start : start + step].double())


def by_chunks(stack: MemberStack, work: Callable[[MemberStack], Iterable[Any]]) -> list[Any]:
    """The arrays that `work` gives for each chunk, joined. Kept as parts, they would pin the chunks' freed memory."""
    whole, start = list[np.ndarray](), 0
    for chunk in chunks_of(stack):
        parts = list(map(np.asarray, work(chunk)))
        whole = whole or [np.empty((len(stack), *part.shape[1:]), part.dtype) for part in parts]
        for target, part in zip(whole, parts, strict=True):
            target[start : start + len(chunk)] = part
        start += len(chunk)
    return whole


def _of_chunks(stack: MemberStack, work: Callable[[MemberStack], torch.Tensor]) -> torch.Tensor:
    return torch.from_numpy(by_chunks(stack, lambda chunk: [work(chunk)])[0])


def mean_probs(stack: MemberStack) -> torch.Tensor:
    return _of_chunks(stack, lambda chunk: chunk.probs.mean(0))


def log_average(stack: MemberStack, mean: torch.Tensor | None = None) -> torch.Tensor:
    """The log of the prediction before temperature. `mean` is `mean_probs(stack)`, if that is at hand."""
    if stack.average == "logits":
        return _of_chunks(stack, lambda chunk: chunk.logits.mean(0).log_softmax(-1))
    # Stored logits keep their order far below the floor, and a high temperature can bring that out.
    floor = FLOOR if stack._kind == "probs" else torch.finfo(torch.float64).tiny
    return (mean_probs(stack) if mean is None else mean).clamp_min(floor).log()


def prediction_of(stack: MemberStack, mean: torch.Tensor | None = None) -> torch.Tensor:
    """With the stack's average and temperature. `mean` is `mean_probs(stack)`, if that is at hand."""
    if stack.average == "probs" and stack.temperature == 1:
        return mean_probs(stack) if mean is None else mean
    return (log_average(stack, mean) / stack.temperature).softmax(-1)


def uncertainty_of(stack: MemberStack) -> Uncertainty:
    """The prediction and every score that needs no labels, from one softmax of the members."""

    def of_chunk(chunk: MemberStack) -> Iterable[np.ndarray]:
        probs = chunk.probs
        mean = probs.mean(0)
        untempered = prediction_of(chunk.using(temperature=1.0), mean)
        prediction = untempered if stack.temperature == 1 else prediction_of(chunk, mean)
        return vars(Uncertainty.of_members(probs, mean, untempered, prediction)).values()

    return Uncertainty(*by_chunks(stack, of_chunk))


def in_class_order(stack: MemberStack, classes: tuple[Label, ...]) -> MemberStack:
    if classes == stack.classes:
        return stack
    columns = [stack.classes.index(label) for label in classes]
    return replace(stack, _values=stack._values[..., columns], classes=classes)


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


def check_classes(stack: MemberStack, classes: tuple[Label, ...], name: str, other: str) -> None:
    """That the stack called `name` has the `classes` of `other`, in any order."""
    check_stack(stack)
    if differing := set(classes) ^ set(stack.classes):
        label = min(differing, key=repr)
        has, lacks = (other, name) if label in classes else (name, other)
        raise InputError(f"The class {label!r} is in {has} but not in {lacks}. Both need the same classes.")


def check_alike(first: MemberStack, second: MemberStack, first_name: str, second_name: str) -> None:
    """That two stacks have the same classes, average and temperature, so that their scores can be compared."""
    check_stack(first)
    check_classes(second, first.classes, second_name, first_name)
    for setting in ("average", "temperature"):
        if (theirs := getattr(second, setting)) != (ours := getattr(first, setting)):
            raise InputError(
                f"{second_name} has the {setting} {theirs!r}, and {first_name} has {ours!r}. "
                f"Give them the same with .using({setting}=...)."
            )


def floor_logits(logits: torch.Tensor) -> torch.Tensor:
    """−∞, the log of a probability of 0, becomes the log of `FLOOR` times the row's highest probability."""
    if logits.sum().isfinite():
        return logits
    return torch.where(logits.isneginf(), logits.amax(-1, keepdim=True) + np.log(FLOOR), logits)


def _classes_for(values: torch.Tensor, classes: Any) -> tuple[Label, ...]:
    columns = values.shape[-1]
    names = tuple(range(columns)) if classes is None else as_classes(classes)
    if len(names) != columns:
        raise InputError(f"classes has {len(names)} names for {columns} columns. Name each column once.")
    return names
