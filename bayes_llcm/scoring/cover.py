"""Each class's share, from predictions corrected by a random audit (Angelopoulos et al., arXiv 2311.01453)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from bayes_llcm._labels import Label, as_labels, check_length
from bayes_llcm.errors import InputError
from bayes_llcm.scoring.results import Interval, Intervals
from bayes_llcm.scoring.risk_search import CONFIDENCE
from bayes_llcm.stack import MemberStack, check_stack, prediction_of

FEWEST_AUDITED = 10


def estimate_cover(stack: MemberStack, audited: Any, y: Any, *, exclude: Sequence[Label] = ()) -> Intervals:
    """Each class's share of the stack's items, with a 90% interval.

    The predicted shares are corrected by their error on an audit (Angelopoulos et al., arXiv 2311.01453).

    Args:
        stack: The predictions for all the items.
        audited: The positions of a uniformly random sample of the items, which the model was not trained on.
        y: The true labels of that sample, in its order.
        exclude: The classes that count toward no share, nor toward the total.

    Returns:
        An `Interval` for each class that counts, among them any that only `y` has.
    """
    check_stack(stack)
    rows, truth = np.asarray(audited), as_labels(y).tolist()
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or len(set(rows) & set(range(len(stack)))) < len(rows):
        raise InputError(f"audited must hold positions from 0 to {len(stack) - 1}, each at most once.")
    check_length("y", len(truth), len(rows))
    if len(rows) < min(FEWEST_AUDITED, len(stack)):
        raise InputError(f"audited has {len(rows)} items. Audit at least {FEWEST_AUDITED}.")
    if not set(truth) & set(stack.classes):
        raise InputError(f"No label in y is among the stack's classes, such as {stack.classes[0]!r}. Use those.")
    classes = list(dict.fromkeys([*stack.classes, *truth]))
    if unknown := [label for label in as_labels(exclude, "exclude").tolist() if label not in classes]:
        raise InputError(f"exclude names {unknown[0]!r}, which is no class. Check its spelling.")
    probs = np.pad(prediction_of(stack).numpy(), [(0, 0), (0, len(classes) - len(stack.classes))])
    counted = np.array([label not in exclude for label in classes])
    found = corrected_shares(np.zeros(len(classes)), probs, rows, np.array(list(map(classes.index, truth))), counted)
    if found is None:
        raise InputError("exclude leaves no item to count. Exclude fewer classes.")
    return Intervals(
        (label, Interval(*found[:, column].tolist())) for column, label in enumerate(classes) if counted[column]
    )


def corrected_shares(
    known: np.ndarray, probs: np.ndarray, audited: np.ndarray, truth: np.ndarray, counted: np.ndarray
) -> np.ndarray | None:
    """(value, low, high) by class, over the items of `probs` and `known` more of each class. None if unknowable."""
    size, count = len(probs), len(audited)
    if count < min(FEWEST_AUDITED, size):
        return None
    seen, guessed = np.eye(len(known))[truth] if count else probs, probs[audited]
    totals, misses = known.astype(np.float64), seen
    if count:
        # How far to lean on the model: a useless one gets no weight, and leaves the audit's own estimate.
        centred = guessed - guessed.mean(0)
        trust = np.clip(((centred * seen).sum() + 1) / (np.square(centred).sum() + 1), 0, 1)
        misses = seen - trust * guessed
        totals += trust * probs.sum(0, dtype=np.float64) + size * misses.mean(0)
    if (whole := totals[counted].sum()) <= 1e-6:
        return None
    share, half = totals / whole, np.zeros(len(known))
    if count < size:
        influence = misses - share * misses[:, counted].sum(1, keepdims=True)
        # As if one more miss had been seen, since a small audit often sees none of a class's.
        variance = (influence.var(0, ddof=1) + 1 / count) / count * (1 - count / size)
        half = stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * np.sqrt(variance) * size / whole
    return np.clip([share, share - half, share + half], 0, 1)


def error_rate(wrong: int, count: int) -> Interval:
    """With the exact 90% interval of Clopper and Pearson."""
    low, high = stats.binomtest(wrong, count).proportion_ci(CONFIDENCE)
    return Interval(wrong / count, float(low), float(high))
