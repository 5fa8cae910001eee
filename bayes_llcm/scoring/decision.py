"""The one accept rule, behind `predictive.decide`, thresholds and comparisons."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bayes_llcm._labels import Label, as_labels
from bayes_llcm.scoring.ksigma import Decision, TopTwo
from bayes_llcm.stack import MemberStack, check_stack, prediction_of

Ranking = Literal["confidence", "critical_k"]
RANKINGS: tuple[Ranking, ...] = ("confidence", "critical_k")
DEFAULT_K = 2.0
_LARGEST_SCORE = 1e12  # JSON has no infinity.
_VETOED = -1.0


def decide(stack: MemberStack, ranking: Ranking, least: float | None, never: Sequence[Label]) -> Decision:
    """Accepts the predicted label where its `ranking` score is at least `least`; with None, nowhere.

    A label that must not be accepted at any threshold scores -1.
    """
    check_stack(stack)
    top = TopTwo.of(stack)
    columns, scores = top.column, np.minimum(top.critical_k, _LARGEST_SCORE)
    if ranking == "confidence" or stack.average == "logits":
        prediction = prediction_of(stack).numpy()
        columns = prediction.argmax(1)
        # With averaged logits, the label may not be the one that k-sigma has judged.
        scores = prediction.max(1) if ranking == "confidence" else np.where(columns == top.column, scores, _VETOED)
    scores = np.where(np.array([label in never for label in stack.classes])[columns], _VETOED, scores)
    accepted = scores >= (math.inf if least is None else least)
    return Decision(as_labels(stack.classes)[columns], scores, accepted, top.critical_k)
