"""How well each score tells unfamiliar items from familiar ones (Hendrycks and Gimpel, arXiv 1610.02136)."""

import math
from typing import Any

import numpy as np
import pandas as pd

from bayes_llcm._common.arrays import copy_as_tensor
from bayes_llcm._common.labels import check_length
from bayes_llcm.errors import InputError
from bayes_llcm.metrics.ranking import steps
from bayes_llcm.metrics.selection import Selection
from bayes_llcm.stack import MemberStack, check_alike, uncertainty_of
from bayes_llcm.uncertainty import DOUBT_SIGNS, NEED_SPREAD


def evaluate_ood(familiar: MemberStack, unfamiliar: MemberStack) -> pd.DataFrame:
    """Scores out-of-distribution detection. The unfamiliar items are the positives.

    Args:
        familiar: One model's predictions for held-out items like those that it was trained on.
        unfamiliar: Its predictions for items of another kind, with the same average and temperature.

    Returns:
        A row for each score of `MemberStack.to_frame` that ranks items, each read in the direction of doubt.
        `auroc` is the chance that an unfamiliar item is doubted more than a familiar one, `aupr` the average
        precision, and `fpr95` the share of familiar items caught by the strictest threshold that catches 95% of
        the unfamiliar. Where the members are all alike, `critical_k` and `mutual_information` are NaN.

    Examples:
        >>> import bayes_llcm as bl
        >>> familiar = bl.MemberStack.from_probs([[0.9, 0.1], [0.3, 0.7]])
        >>> unfamiliar = bl.MemberStack.from_probs([[0.8, 0.2], [0.5, 0.5]])
        >>> print(bl.evaluate_ood(familiar, unfamiliar).loc["confidence", "auroc"])
        0.75
    """
    check_alike(familiar, unfamiliar, "familiar", "unfamiliar")
    for name, stack in (("familiar", familiar), ("unfamiliar", unfamiliar)):
        if not len(stack):
            raise InputError(f"{name} has no items. Pass at least one.")
    both = uncertainty_of(familiar), uncertainty_of(unfamiliar)
    has_spread = any(scores.has_spread for scores in both)
    is_unfamiliar = np.repeat([False, True], [len(familiar), len(unfamiliar)])
    rows = [
        detection_by(np.concatenate([scores.doubt(name) for scores in both]), is_unfamiliar)
        if has_spread or name not in NEED_SPREAD
        else (math.nan,) * 3
        for name in DOUBT_SIGNS
    ]
    return pd.DataFrame(rows, index=pd.Index(DOUBT_SIGNS, name="score"), columns=["auroc", "aupr", "fpr95"])


def detection_by(doubt: np.ndarray, is_unfamiliar: np.ndarray) -> tuple[float, float, float]:
    curve = Selection.by_score(doubt, is_unfamiliar)
    recall, precision = curve.right / curve.right[-1], curve.accuracy
    false_positive_rate = curve.wrong / curve.wrong[-1]
    return curve.auroc(), float(steps(recall) @ precision), float(false_positive_rate[recall >= 0.95][0])


def auroc(scores: Any, flags: Any) -> float:
    """How well any scores rank the flagged items above the rest.

    Args:
        scores: A number for each item.
        flags: True or False for each item.

    Returns:
        The chance that a flagged item outscores another, a tie counting half. NaN if all or none are flagged.

    Examples:
        >>> import bayes_llcm as bl
        >>> bl.auroc([0.9, 0.8, 0.7, 0.1], [True, False, True, False])
        0.75
    """
    scores = copy_as_tensor(scores, "scores").double().numpy()
    flags = copy_as_tensor(flags, "flags").double().numpy()
    if scores.ndim != 1 or flags.ndim != 1 or not len(scores):
        raise InputError("scores and flags must each hold one value an item, for at least one item.")
    check_length("flags", len(flags), len(scores))
    if np.isnan(scores).any():
        raise InputError(f"Row {np.isnan(scores).argmax()} of scores is NaN. Leave that item out.")
    if not np.isin(flags, (0, 1)).all():
        raise InputError("flags must be True or False, or 1 or 0.")
    return Selection.by_score(scores, flags.astype(bool)).auroc()
