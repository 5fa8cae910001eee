"""From a stack to the columns of `predict`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_llcm.errors import InputError
from bayes_llcm.export.predictions import Rows
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.scoring.priority import mutual_information
from bayes_llcm.scoring.risk import Threshold
from bayes_llcm.stack import MemberStack, prediction_of

DEFAULT_K = 2.0


@dataclass(frozen=True)
class Rule:
    """The model's error budget if it has one and no k is given; otherwise k-sigma."""

    threshold: Threshold | None
    k: float
    rare: Sequence[Any]

    @classmethod
    def of(cls, predictive: PosteriorPredictive, k: float | None) -> "Rule":
        if k is not None and not np.isfinite(k):
            raise InputError(f"--k must be a finite number, not {k}.")
        rare = predictive._about.get("rare_classes", ())
        return cls(predictive.threshold, DEFAULT_K, rare) if k is None else cls(None, k, rare)

    def __str__(self) -> str:
        return str(self.threshold or f"Accepts a critical k above {self.k:g}, with no error budget.")

    def accepts(self, stack: MemberStack, top: TopTwo, columns: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            return self.threshold.accepts(stack)
        allowed = np.array([label not in self.rare for label in stack.classes])[columns]
        # With averaged logits, the label may not be the one that k-sigma has judged.
        return top.accepted(self.k) & (top.column == columns) & allowed

    def decisions(self, stack: MemberStack) -> Rows:
        top, classes, probs = TopTwo.of(stack), np.array(stack.classes, dtype=object), stack.probs
        confidences, columns = (each.numpy() for each in prediction_of(stack).sort(dim=1, descending=True, stable=True))
        chosen = probs[:, np.arange(len(stack)), columns[:, 0]]
        numbers = {
            "confidence": confidences[:, 0],
            "runner_up_confidence": confidences[:, 1],
            "spread": chosen.std(0, correction=min(1, stack.members - 1)).numpy(),
            "mutual_information": mutual_information(stack),
        }
        return {name: values.astype(np.float64).round(4).tolist() for name, values in numbers.items()} | {
            "label": classes[columns[:, 0]].tolist(),
            "runner_up": classes[columns[:, 1]].tolist(),
            "critical_k": [float(f"{value:.4g}") for value in top.critical_k],
            "decision": np.where(self.accepts(stack, top, columns[:, 0]), "accept", "review").tolist(),
        }
