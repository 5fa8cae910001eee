"""Whether to average the members' probabilities or their logits, decided on held-out items."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from bayes_llcm.errors import ResultWarning, recorded_warnings, warn
from bayes_llcm.metrics.temperature import temperature_of
from bayes_llcm.stack import AVERAGES, Average, MemberStack, log_average

_ROUNDING = 1e-9  # With one member both averages are the same, and only rounding tells them apart.


@dataclass(frozen=True)
class Averaging:
    average: Average
    temperature: float
    nll: float  # On the held-out items, after that temperature.


def choose_averaging(held_out: MemberStack | Mapping[Average, torch.Tensor], truth: torch.Tensor) -> Averaging:
    """The average with the lowest NLL after its own best temperature. A tie goes to the first.

    Only the winner's temperature may warn.

    Args:
        held_out: A stack, to try both averages; or the `log_average`, over (items, classes), of each one to try.
        truth: Each item's true column.
    """
    if isinstance(held_out, MemberStack):
        held_out = {average: log_average(held_out.using(average=average)) for average in AVERAGES}  # type: ignore[arg-type, misc]
    tried = []
    for average, log_probs in held_out.items():
        with recorded_warnings(silence=ResultWarning) as warnings:
            temperature = temperature_of(log_probs, truth)
        nll = float(F.cross_entropy(log_probs / temperature, truth))
        tried.append((Averaging(average, temperature, nll), warnings))
    lowest = min(each.nll for each, _ in tried)
    best, warnings = next((each, warnings) for each, warnings in tried if each.nll <= lowest + _ROUNDING)
    for message in warnings:
        warn(message)
    return best
