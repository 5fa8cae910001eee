"""The one accept rule, behind `predictive.decide`, thresholds and comparisons."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from bayes_llcm._common.labels import Label
from bayes_llcm.decisions.ksigma import Decision, TopTwo, just_above
from bayes_llcm.errors import InputError
from bayes_llcm.stack import MemberStack, check_stack, chunks_of, prediction_of

Ranking = Literal["confidence", "critical_k"]
RANKINGS: tuple[Ranking, ...] = ("confidence", "critical_k")
# The default rule. docs/results/accept-rule.md has the measurements behind the confidence.
DEFAULT_K, DEFAULT_CONFIDENCE = 2.0, 0.9
DEFAULT_RULE = f"a confidence of at least {DEFAULT_CONFIDENCE:g} and a critical k above {DEFAULT_K:g}"
_LEAST_SPREAD = 0.05  # Of the log odds. With less, a k of 2 accepts every label that has a confidence of 53%.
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
    return Decision(np.array(stack.classes)[columns], scores, accepted, top.critical_k)


def decide_by_default(stack: MemberStack, never: Sequence[Label]) -> Decision:
    """Members can agree on a guess, as one head always does. So a label must be confident as well as pass k-sigma."""
    by_confidence = decide(stack, "confidence", DEFAULT_CONFIDENCE, never)
    return replace(by_confidence, accepted=by_confidence.accepted & (by_confidence.critical_k > DEFAULT_K))


def decide_by_k(stack: MemberStack, k: float, never: Sequence[Label]) -> Decision:
    least = just_above(k)
    if not has_spread_for_k(stack):
        raise InputError(
            "These members have next to no spread, so k-sigma would accept nearly every label, right or wrong. "
            "Leave k out to judge by confidence too, or use a method that keeps its spread, such as AnchoredLLCM."
        )
    return decide(stack, "critical_k", least, never)


def has_spread_for_k(stack: MemberStack) -> bool:
    """Judged on the log odds of each item's top two classes, whose spread does not vanish for a confident item."""
    total = 0.0
    for chunk in chunks_of(stack):
        logits = chunk.logits
        top_two = logits.gather(2, logits.mean(0).topk(2).indices.expand(len(logits), -1, -1))
        total += float(torch.diff(top_two).var(0, correction=0).sum())
    return total >= len(stack) * _LEAST_SPREAD**2 * min(1, len(stack) / 20)  # A few items may all be easy ones.
