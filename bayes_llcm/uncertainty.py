"""The scores of each item that need no labels. Each formula stands here once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from bayes_llcm._common.labels import Label, as_labels

if TYPE_CHECKING:
    import pandas as pd

# The scores that rank items, with the sign that makes a larger value mean less sure.
DOUBT_SIGNS = {
    "confidence": -1,
    "margin": -1,
    "critical_k": -1,
    "vgmu": 1,
    "entropy": 1,
    "expected_entropy": 1,
    "mutual_information": 1,
}
# These say nothing where the members are all alike, as with one member.
NEED_SPREAD = ("critical_k", "mutual_information")


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """One entry an item, in float64, from `stack.uncertainty_of`. `MemberStack.to_frame` defines the scores."""

    # Of the prediction, which has the stack's average and temperature.
    prediction: np.ndarray  # (items, classes)
    column: np.ndarray
    confidence: np.ndarray
    runner_up_column: np.ndarray
    runner_up_confidence: np.ndarray
    # Of the untempered members.
    spread: np.ndarray
    entropy: np.ndarray
    expected_entropy: np.ndarray
    # What `top_two` gives. With averaged logits, `top_column` can differ from `column`.
    top_column: np.ndarray
    top_mean: np.ndarray
    top_gap: np.ndarray
    top_spread: np.ndarray

    @classmethod
    def of_members(
        cls, probs: torch.Tensor, mean: torch.Tensor, untempered: torch.Tensor, prediction: torch.Tensor
    ) -> "Uncertainty":
        """From the members' `probs`, their `mean`, and the prediction before and after temperature."""
        columns = _two_highest(untempered)  # Temperature keeps the order, but its rounding could make a tie.
        first, second = prediction.gather(1, columns).numpy().T
        top_column, top_mean, top_gap, top_spread = top_two(probs, mean)
        return cls(
            prediction=prediction.numpy(),
            column=columns[:, 0].numpy(),
            confidence=first,
            runner_up_column=columns[:, 1].numpy(),
            runner_up_confidence=second,
            spread=std_over_members(_in_columns(probs, columns[:, :1]))[:, 0].numpy(),
            entropy=_entropy(mean).numpy(),
            expected_entropy=_entropy(probs).mean(0).numpy(),
            top_column=top_column,
            top_mean=top_mean,
            top_gap=top_gap,
            top_spread=top_spread,
        )

    @property
    def margin(self) -> np.ndarray:
        return self.confidence - self.runner_up_confidence

    @property
    def mutual_information(self) -> np.ndarray:
        return np.maximum(self.entropy - self.expected_entropy, 0)

    @property
    def critical_k(self) -> np.ndarray:
        return critical_k(self.top_gap, self.top_spread)

    @property
    def vgmu(self) -> np.ndarray:
        """1 − μi (1 − exp(−critical k)), of Gillis et al. (arXiv 2602.08142)."""
        return 1 + self.top_mean * np.expm1(-self.critical_k)

    @property
    def has_spread(self) -> bool:
        return has_spread(self.top_spread)

    def doubt(self, score: str) -> np.ndarray:
        """One of `DOUBT_SIGNS`, signed so that larger is less sure."""
        return DOUBT_SIGNS[score] * getattr(self, score)

    def to_frame(self, classes: tuple[Label, ...]) -> "pd.DataFrame":
        import pandas as pd

        labels = as_labels(classes)
        return pd.DataFrame(
            {"label": labels[self.column]}
            | {score: getattr(self, score) for score in DOUBT_SIGNS}
            | {"spread": self.spread}
            | {"runner_up": labels[self.runner_up_column], "runner_up_confidence": self.runner_up_confidence}
        ).rename_axis("item")


def top_two(probs: torch.Tensor, mean: torch.Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of the two classes i and j with the highest mean probability μ: i, μi, μi − μj and σi + σj."""
    columns = _two_highest(mean)
    first, second = mean.gather(1, columns).numpy().T
    return columns[:, 0].numpy(), first, first - second, std_over_members(_in_columns(probs, columns)).sum(1).numpy()


def critical_k(gap: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """(μi − μj) / (σi + σj): infinite for a gap without spread, and 0 for a tie."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(gap > 0, gap / spread, 0.0)


def has_spread(spread: np.ndarray) -> bool:
    """Whether the members differ by more than rounding."""
    return bool((spread > 1e-6).any())


def std_over_members(probs: torch.Tensor) -> torch.Tensor:
    """With ddof 1, and 0 for one member."""
    return probs.std(0) if len(probs) > 1 and probs.numel() else torch.zeros_like(probs[0])


def _two_highest(probs: torch.Tensor) -> torch.Tensor:
    """Columns over (items, 2). The first column wins a tie, which `topk` does not promise."""
    first = probs.argmax(1, keepdim=True)
    return torch.cat([first, probs.scatter(1, first, -1.0).argmax(1, keepdim=True)], dim=1)


def _in_columns(probs: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    return probs.gather(2, columns.expand(len(probs), -1, -1))


def _entropy(probs: torch.Tensor) -> torch.Tensor:
    # torch.special.entr gives the same, but is not vectorised.
    return 0.0 - probs.clamp_min(torch.finfo(probs.dtype).tiny).log_().mul_(probs).sum(-1)
