"""Tells a sigmoid's or a softmax's output from logits, by watching what computes it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from bayes_llcm.errors import InputError
from bayes_llcm.inputs.tensors import ModelInputs

_TO_PROBABILITIES = ("sigmoid", "sigmoid_", "hardsigmoid", "special_expit", "softmax", "special_softmax")
_MANY_VALUES = 32
_FIX = "Have it return logits, with one class for each item. A multi-label model cannot be used here."


def run_watched(run: Callable[[Any], torch.Tensor], inputs: ModelInputs, earlier: torch.Tensor) -> torch.Tensor:
    """`run(inputs)`, unless a member ends in a sigmoid or a softmax. `earlier` is what it gave for them before."""
    # Logits may lie between 0 and 1 too, so the values only say whether to watch.
    suspects = ((earlier >= 0) & (earlier <= 1)).flatten(1).all(1).nonzero()[:, 0].tolist()
    if not suspects:
        return run(inputs)
    with (recorder := _ProbabilityRecorder(earlier.numel())):
        logits = run(inputs)
    for name, probabilities in recorder.results:
        for member in suspects:
            if torch.isin(logits[member, :, -1].float().cpu(), probabilities).all():
                raise InputError(f"Member {member} ends in a {name}, so it gives probabilities. {_FIX}")
    for member in suspects:  # Compiled code cannot be watched. But as one logit, these would all mean the same class.
        if not logits[member, :, :-1].any() and logits[member].unique().numel() >= _MANY_VALUES:
            raise InputError(f"Member {member} gives only values from 0 to 1, as a sigmoid does. {_FIX}")
    return logits


class _ProbabilityRecorder(TorchFunctionMode):
    """Keeps the result of each sigmoid and softmax, as a layer or as a call, that has at most `most_values`."""

    def __init__(self, most_values: int) -> None:
        super().__init__()
        self._most_values = most_values
        self.results: list[tuple[str, torch.Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name in _TO_PROBABILITIES and result.numel() <= self._most_values:
            self.results.append(("softmax" if "softmax" in name else "sigmoid", result.detach().float().cpu()))
        return result
