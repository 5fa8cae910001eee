"""What the members say of many items at once (Osband et al., arXiv 2110.04629 and 2202.13509).

Given one member, the items' labels are independent. But a member's error is shared by all its items, so methods that
tie item by item can differ widely here.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from bayes_llcm.errors import InputError, check_count, check_seed
from bayes_llcm.metrics.interval import Interval, Intervals
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import FLOOR, MemberStack, check_stack

_VALUES_AT_ONCE = 1 << 18


def joint_nll(
    stack: MemberStack, y: Any, size: int = 10, anchors: int = 2, seed: int = 0, *, draws: int = 3000
) -> float:
    """The negative log-likelihood of several labels together, per label, by dyadic sampling.

    A draw takes `anchors` items, and then `size` items with replacement from those. Its score is
    −log((1/M) Σ_m Π_i p_m[y_i]) / size. For one member the result is the ordinary NLL. It rewards members that
    disagree where they are wrong, so read it beside the ordinary NLL.

    Each member's logits are divided by the stack's temperature. The stack's `average` plays no part.

    Args:
        stack: The members' predictions.
        y: The true label of each item.
        size: The labels in a draw.
        anchors: The items that those are drawn from.
        seed: Decides the draws.
        draws: How many. It is rounded up to a multiple of the items, so that each is an anchor equally often.

    Returns:
        The mean score, in nats. Lower is better.

    Examples:
        >>> import bayes_llcm as bl
        >>> agreed, split = [[[0.5, 0.5]], [[0.5, 0.5]]], [[[1.0, 0.0]], [[0.0, 1.0]]]  # The same mean prediction.
        >>> [round(bl.joint_nll(bl.MemberStack.from_probs(probs), [0]), 3) for probs in (agreed, split)]
        [0.693, 0.069]
    """
    truth = torch.from_numpy(true_columns(stack, y))
    for name, count in (("size", size), ("anchors", anchors), ("draws", draws)):
        check_count(name, count)
    check_seed(seed)
    of_truth = torch.empty(len(truth), stack.members, dtype=torch.float64, device="cpu")
    for rows, probs in _tempered(stack, len(stack.classes)):
        of_truth[rows] = probs[:, range(probs.shape[1]), truth[rows]].T.clamp_min(FLOOR).log()
    picker, items = np.random.default_rng(seed), np.tile(np.arange(len(truth)), math.ceil(draws / len(truth)))
    chosen = torch.from_numpy(np.stack([picker.permutation(items) for _ in range(anchors)], axis=1))
    counts = torch.from_numpy(picker.multinomial(size, np.full(anchors, 1 / anchors), len(items))).double()
    total, step = 0.0, max(1, _VALUES_AT_ONCE // (anchors * stack.members))
    for some, times in zip(chosen.split(step), counts.split(step), strict=True):
        # A draw of 7 and 3 repeats is also scored as 3 and 7. Every item then counts equally in the mean.
        turns = torch.stack([times.roll(turn, 1) for turn in range(anchors)], dim=1)
        total += float((turns @ of_truth[some]).logsumexp(2).sum())
    return (math.log(stack.members) - total / (len(items) * anchors)) / size


def class_shares(stack: MemberStack, level: float = 0.9, seed: int = 0, *, draws: int = 1000) -> Intervals:
    """Each class's share of the stack's items, with the interval that the members predict. It needs no labels.

    A draw takes one member, draws every item's label from it, and counts. The intervals hold only if the members
    spread as a posterior does, and the items are like the training items. Otherwise use `estimate_cover`, which
    corrects the shares by a labelled sample.

    Each member's logits are divided by the stack's temperature. The stack's `average` plays no part.

    Args:
        stack: The members' predictions.
        level: The share of the draws that an interval holds.
        seed: Decides the draws.
        draws: How many. It is rounded up to a multiple of the members.

    Returns:
        For each class, its expected share as the `value`, with `low` and `high`.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[[1.0, 0.0]] * 4, [[1.0, 0.0]] * 2 + [[0.0, 1.0]] * 2], ["cat", "dog"])
        >>> bl.class_shares(stack)["dog"]
        Interval(value=0.25, low=0.0, high=0.5)
    """
    check_stack(stack)
    check_count("draws", draws)
    check_seed(seed)
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level must be a share between 0 and 1, such as 0.9, not {level!r}.")
    if not len(stack):
        raise InputError("The stack has no items. Shares need at least one.")
    members, classes, repeats = stack.members, len(stack.classes), math.ceil(draws / stack.members)
    picker, counts, expected = np.random.default_rng(seed), np.zeros(members * repeats * classes), np.zeros(classes)
    first_cell = classes * np.arange(members * repeats).reshape(members, 1, repeats)
    for _, probs in _tempered(stack, max(classes, repeats)):
        expected += probs.sum((0, 1)).numpy()
        chances = torch.from_numpy(picker.random((*probs.shape[:2], repeats)))
        labels = torch.searchsorted(probs.cumsum(2), chances, right=True).clamp_max_(classes - 1)
        counts += np.bincount((first_cell + labels.numpy()).ravel(), minlength=len(counts))
    values, shares = expected / (members * len(stack)), counts.reshape(-1, classes) / len(stack)
    lows = np.minimum(values, np.quantile(shares, (1 - level) / 2, axis=0, method="lower"))
    highs = np.maximum(values, np.quantile(shares, (1 + level) / 2, axis=0, method="higher"))
    return Intervals(zip(stack.classes, map(Interval, values.tolist(), lows.tolist(), highs.tolist()), strict=True))


def shares_against(shares: Intervals, y: Any) -> tuple[float, float]:
    """The part of the classes whose interval holds their true share of the labels `y`, and the mean width."""
    labels = np.asarray(y)
    held = [each.low <= (labels == label).mean() <= each.high for label, each in shares.items()]
    return float(np.mean(held)), float(np.mean([each.high - each.low for each in shares.values()]))


def _tempered(stack: MemberStack, width: int) -> Iterator[tuple[slice, torch.Tensor]]:
    """A few items at a time: their rows, and each member's probabilities after temperature, in float64."""
    step = max(1, _VALUES_AT_ONCE // (stack.members * width))
    for rows in (slice(start, start + step) for start in range(0, len(stack), step)):
        part = stack[rows]
        yield (
            rows,
            part.probs.double() if stack.temperature == 1 else (part.logits.double() / stack.temperature).softmax(2),
        )
