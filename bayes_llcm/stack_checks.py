"""Checks of the probabilities or logits that a user makes a stack from."""

from typing import Any

import torch

from bayes_llcm._common.arrays import copy_as_tensor
from bayes_llcm.errors import InputError, some, warn

_ITEMS_TO_JUDGE_A_MEMBER = 8


def as_probs(probs: Any) -> torch.Tensor:
    values, rounding = _as_values(probs, "probs")
    _refuse(~values.isfinite().all(-1), "probs", "holds NaN or infinity. Check what produced it")
    wrong = (values < 0).any(-1) | ((values.sum(-1) - 1).abs() > max(1e-3, 2 * rounding))
    _refuse(wrong, "probs", "is not a set of probabilities that sum to 1. For logits, use MemberStack.from_logits")
    return values


def as_logits(logits: Any) -> torch.Tensor:
    values, _ = _as_values(logits, "logits")
    _refuse(~values.amax(-1).isfinite(), "logits", "holds NaN or infinity. Check what produced it")
    return values


def check_not_probs(logits: torch.Tensor, fix: str) -> None:
    """Refuses members whose logits are probabilities. Where true logits could look so by chance, it only warns."""
    if not logits.numel():
        return
    # The sum may be well off 1, since probabilities that were rounded, or are in 16 bits, are probabilities still.
    alike = (logits.amin((1, 2)) >= 0) & ((logits.sum(2) - 1).abs() < 0.05).all(1)
    enough_items = logits.shape[1] >= _ITEMS_TO_JUDGE_A_MEMBER
    if alike.all() or (alike.any() and enough_items):
        members = alike.nonzero()[:, 0].tolist()
        whose = "These logits" if alike.all() else f"The logits of member{'s' * (len(members) > 1)} {some(members)}"
        doubt = f"{whose} look like probabilities: none is negative, and every row sums to 1."
        # One item that looks so by chance could have been repeated, so the items must also differ.
        if enough_items and (logits.amax(1) - logits.amin(1))[alike].max() > 0.1:
            raise InputError(f"{doubt} {fix}")
        warn(f"{doubt} They were taken as logits, so a second softmax flattens them. {fix}")


def _as_values(given: Any, name: str) -> tuple[torch.Tensor, float]:
    """A private copy, and the rounding error of the type that it came in."""
    values = copy_as_tensor(given, name)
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
