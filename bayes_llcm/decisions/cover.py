"""Each class's share, from predictions corrected by a random audit (Angelopoulos et al., arXiv 2311.01453)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import Label, as_labels, check_length, check_no_empty_text
from bayes_llcm.decisions.shares import FEWEST_AUDITED, shares_by_group
from bayes_llcm.errors import InputError
from bayes_llcm.metrics.interval import Interval, Intervals
from bayes_llcm.stack import MemberStack, check_stack, prediction_of


def estimate_cover(stack: MemberStack, audited: Any, y: Any, *, exclude: Sequence[Label] = ()) -> Intervals:
    """Each class's share of the stack's items, with a 90% interval.

    The predicted shares are corrected by their error on an audit (Angelopoulos et al., arXiv 2311.01453).

    Args:
        stack: The predictions for all the items.
        audited: The positions of a uniformly random sample of the items, which the model was not trained on.
        y: The true labels of that sample, in its order.
        exclude: The classes that count toward no share, nor toward the total.

    Returns:
        An `Interval` for each class that counts, among them any that only `y` has. The values sum to 1.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.5, 0.5]] * 1000, ["sand", "coral"])
        >>> bl.estimate_cover(stack, range(100), ["sand"] * 70 + ["coral"] * 30)
        Intervals(
            sand: 0.7 (0.62... to 0.77...)
            coral: 0.3 (0.22... to 0.37...)
        )
    """
    check_stack(stack)
    rows, truth = np.asarray(audited), as_labels(y).tolist()
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or len(set(rows) & set(range(len(stack)))) < len(rows):
        raise InputError(f"audited must hold positions from 0 to {len(stack) - 1}, each at most once.")
    check_length("y", len(truth), len(rows))
    check_no_empty_text(truth, "y")
    if len(rows) < min(FEWEST_AUDITED, len(stack)):
        raise InputError(f"audited has {len(rows)} items. Audit at least {FEWEST_AUDITED}.")
    if not set(truth) & set(stack.classes):
        raise InputError(f"No label in y is among the stack's classes, such as {stack.classes[0]!r}. Use those.")
    labels, answered = np.full(len(stack), None, dtype=object), np.zeros(len(stack), dtype=bool)
    labels[rows], answered[rows] = truth, True
    probs, nothing = prediction_of(stack).numpy(), np.zeros(len(stack), dtype=bool)
    exclude = checked_exclude(exclude, [*stack.classes, *truth])
    frame = cover_frame(probs, stack.classes, labels, answered, rows, nothing, exclude=exclude)
    if frame["share"].isna().all():
        raise InputError("exclude leaves no item to count. Exclude fewer classes.")
    found = dict(zip(frame["class"], frame[["share", "low", "high"]].to_numpy().tolist(), strict=True))
    return Intervals((label, Interval(*found[label])) for label in [*stack.classes, *truth] if label in found)


def checked_exclude(exclude: Sequence[Label], classes: Sequence[Label | None]) -> list[Label]:
    labels = as_labels(exclude, "exclude").tolist()
    if unknown := [label for label in labels if label not in classes]:
        raise InputError(f"exclude names {unknown[0]!r}, which is no class. Check its spelling.")
    return labels


def cover_frame(
    probs: np.ndarray,
    classes: Sequence[Label],
    labels: np.ndarray,
    answered: np.ndarray,
    sample: np.ndarray,
    census: np.ndarray,
    groups: Any = None,
    exclude: Sequence[Label] = (),
) -> pd.DataFrame:
    """The data frame of `Audit.cover`, from any uniform sample.

    Args:
        probs: (items, classes), from a model that has not learned from the sample.
        classes: The label of each column.
        labels: People's label for each item. None is "can't tell", which counts toward no share.
        answered: For each item, whether people have answered it.
        sample: The rows of a uniformly random sample, all answered.
        census: A mask of answered items that were chosen without regard to their answers or to the sample, such
            as a finished queue. They count as they are. Any other answer moves a share only
            by more than the sample had led one to expect.
        groups: A name for each item.
        exclude: The classes that count toward no share, nor toward the total.
    """
    names = list(dict.fromkeys([*classes, *labels[answered], None]))
    counted = np.array([name is not None and name not in exclude for name in names])
    column_of = {name: column for column, name in enumerate(names)}
    final = probs.argmax(1)
    final[answered] = [column_of[label] for label in labels[answered]]
    numbers, titles = pd.factorize(np.full(len(probs), "") if groups is None else np.asarray(groups), sort=True)
    shape = (max(len(titles), 1), len(names))

    def counts(mask: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[mask] * shape[1] + final[mask], minlength=shape[0] * shape[1]).reshape(shape)

    sampled = np.isin(np.arange(len(probs)), sample)
    rest = np.pad(probs[~census].astype(np.float64), [(0, 0), (0, len(names) - len(classes))])
    drawn = (np.flatnonzero(sampled[~census]), final[sampled & ~census])
    others = counts(answered & ~census & ~sampled)
    shares = shares_by_group(rest, numbers[~census], *drawn, counts(census), others, counted)
    if others.any():
        by_model = np.where(answered & ~census & ~sampled, probs.argmax(1), final)
        before = np.bincount(numbers * shape[1] + by_model, minlength=shape[0] * shape[1]).reshape(shape)
        shares = _following(shares, before * counted, counts(np.ones(len(probs), dtype=bool)) * counted)
    if len(sample) < FEWEST_AUDITED and not answered.all():
        shares[:] = np.nan

    raw, audited = counts(np.ones(len(probs), dtype=bool)), counts(sampled).sum(1)
    raw, audited = np.vstack([raw.sum(0), raw]) * counted, np.r_[audited.sum(), audited]
    titles = ["", *(title if title != "" else "(none)" for title in titles.tolist())]
    # The commonest class first. A lone group would only repeat the whole.
    columns = np.flatnonzero(counted)[np.argsort(-raw[0, counted], kind="stable")]
    row, column = (each.ravel() for each in np.meshgrid(range(len(raw) if len(raw) > 2 else 1), columns, indexing="ij"))
    return pd.DataFrame(
        {
            "group": np.array(titles, dtype=object)[row],
            "class": np.array(names, dtype=object)[column],
            "count": raw[row, column],
            "raw_share": raw[row, column] / np.where(raw.any(1), raw.sum(1), np.nan)[row],
            **dict(zip(("share", "low", "high"), shares[:, row, column], strict=True)),
            "audited": audited[row],
        }
    )


def _following(shares: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Moves the shares by the corrections that the sample did not foresee. It has counted those that it did.

    `before` and `after` are the counts, over (groups, classes), without and with the corrections.
    """
    counts = np.array([np.vstack([each.sum(0), each]) for each in (before, after)])
    (old, new), (share, low, high) = counts / np.maximum(counts.sum(2, keepdims=True), 1), shares
    foreseen = np.clip(new - old, np.minimum(share - old, 0), np.maximum(share - old, 0))
    moved = (share + new - old - foreseen).clip(0)
    moved *= share.sum(1, keepdims=True) / np.maximum(moved.sum(1, keepdims=True), 1e-12)
    return np.array([moved, low + np.minimum(moved - share, 0), high + np.maximum(moved - share, 0)]).clip(0, 1)
