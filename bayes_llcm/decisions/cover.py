"""Each class's share, from predictions corrected by a random audit (Angelopoulos et al., arXiv 2311.01453)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import Label, as_labels, check_length, check_no_empty_text
from bayes_llcm.decisions.shares import FEWEST_AUDITED, Labels, shares_of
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
    proposed, pool = prediction_of(stack).numpy().argmax(1), np.ones(len(stack), dtype=bool)
    exclude = checked_exclude(exclude, [*stack.classes, *truth])
    frame = cover_frame(*numbered(stack.classes, proposed, labels, answered, pool, answered), exclude=exclude)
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
    names: Sequence[Label | None], labels: Labels, groups: Any = None, exclude: Sequence[Label] = ()
) -> pd.DataFrame:
    """The data frame of `Audit.cover`. The name None is "can't tell", which counts toward no share."""
    counted = np.array([name is not None and name not in exclude for name in names])
    columns = np.flatnonzero(counted)
    columns = columns[np.argsort(-np.bincount(labels.final, minlength=len(names))[columns], kind="stable")]
    frame = pd.DataFrame({"group": "", "class": np.array(names, dtype=object)[columns], "count": 0})
    if not len(labels.final):
        return frame.assign(raw_share=np.nan, share=np.nan, low=np.nan, high=np.nan, audited=0)
    divisions = [(np.zeros(len(labels.final), dtype=int), [""])]
    if groups is not None and len(set(groups)) > 1:  # A lone group would only repeat the whole.
        numbers, titles = pd.factorize(np.asarray(groups), sort=True)
        divisions.append((numbers, [title if title != "" else "(none)" for title in titles.tolist()]))
    parts = []
    for numbers, titles in divisions:
        shares = shares_of(labels, numbers, counted)
        count, (low, high) = shares.count[:, columns], shares.interval()
        found = {"share": np.where(np.isnan(low), np.nan, shares.value), "low": low, "high": high}
        part = {
            "group": np.array(titles, dtype=object).repeat(len(columns)),
            "class": np.tile(frame["class"], len(titles)),
        }
        part |= {
            "count": count.ravel(),
            "raw_share": (count / np.where(count.any(1), count.sum(1), np.nan)[:, None]).ravel(),
        }
        part |= {name: values[:, columns].ravel() for name, values in found.items()}
        parts.append(
            pd.DataFrame(part).assign(audited=np.bincount(numbers, labels.sampled).astype(int).repeat(len(columns)))
        )
    return pd.concat(parts, ignore_index=True)


def numbered(
    classes: Sequence[Label],
    proposed: np.ndarray,
    given: np.ndarray,
    answered: np.ndarray,
    pool: np.ndarray,
    sampled: np.ndarray,
) -> tuple[list[Label | None], Labels]:
    """Every class's name, and the items of one audit.

    Args:
        classes: The classifier's.
        proposed: For each item, the position of its label among them.
        given: People's label for each item, or None for "can't tell".
        answered: Whether people have answered it.
        pool: Whether the sample stands for it. The other items count as they are.
        sampled: Whether it is in the sample.
    """
    names = list(dict.fromkeys([*classes, *given[answered], None]))
    final, column_of = proposed.copy(), {name: column for column, name in enumerate(names)}
    final[answered] = [column_of[label] for label in given[answered]]
    return names, Labels(final, answered, proposed, np.where(pool, 0, -1), sampled)
