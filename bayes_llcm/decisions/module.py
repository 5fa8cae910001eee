"""The accept rule of rule.py in torch's operators, so that it can be exported with the members."""

import math
from typing import Any

import torch
from torch import nn

from bayes_llcm.decisions.rule import DEFAULT_CONFIDENCE, DEFAULT_K
from bayes_llcm.decisions.threshold import Threshold, calibration_of
from bayes_llcm.stack import Average


class Deciding(nn.Module):
    """From a batch to (label, accepted, probs). A label is a position in the classes."""

    allowed: torch.Tensor
    least: torch.Tensor

    def __init__(
        self,
        members: nn.Module,
        average: Average,
        temperature: float,
        threshold: Threshold | None,
        allowed: torch.Tensor,
    ) -> None:
        super().__init__()
        self.members, self.average, self.temperature = members, average, temperature
        self.register_buffer("allowed", allowed)  # For each class, whether it may be accepted.
        limits = DEFAULT_CONFIDENCE, DEFAULT_K
        self.by_k_alone = threshold is not None and threshold.ranking == "critical_k"
        if threshold is not None:
            self.average, self.temperature = calibration_of(threshold)
            least = math.inf if threshold.value is None else threshold.value
            limits = (0.0, least) if self.by_k_alone else (least, 0.0)
        # The least confidence and critical k. In float32, an overconfident model's threshold would be rounded to 1.
        self.register_buffer("least", torch.tensor(limits, dtype=torch.float64, device=allowed.device))
        self.eval()

    def forward(self, inputs: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        logits = self.members(inputs).double()
        members = logits.softmax(2)
        mean = members.mean(0)
        probs = ((logits.mean(0) if self.average == "logits" else mean.log()) / self.temperature).softmax(1)
        confidence, label = probs.max(1)
        top, columns = mean.topk(2)
        variance = (members - mean).square().sum(0) / max(members.shape[0] - 1, 1)
        passes_k = top[:, 0] - top[:, 1] >= self.least[1] * variance.gather(1, columns).sqrt().sum(1)
        if self.by_k_alone:  # With averaged logits, the label may not be the one that k-sigma has judged.
            passes_k = passes_k & (label == columns[:, 0])
        return label, passes_k & (confidence >= self.least[0]) & self.allowed[label], probs.float()
