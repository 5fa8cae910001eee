"""How well a stack's uncertainty follows the disagreement between annotators."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayes_llcm._common.arrays import copy_as_tensor
from bayes_llcm._common.labels import Label, check_length
from bayes_llcm.errors import InputError
from bayes_llcm.stack import FLOOR
from bayes_llcm.uncertainty import DOUBT_SIGNS, NEED_SPREAD, Uncertainty


def vote_metrics(scores: Uncertainty, votes: Any, classes: tuple[Label, ...]) -> dict[str, float]:
    """Over the items with two votes or more, since one annotator cannot disagree."""
    counts = _as_counts(votes, classes)
    check_length("votes", len(counts), len(scores.prediction))
    judged = counts.sum(1) >= 2
    if not judged.any():
        raise InputError("No item in votes has two votes or more. Pass counts of annotators, not one-hot labels.")
    counts, prediction = counts[judged], scores.prediction[judged]
    voters = counts.sum(1)
    shares = counts / voters[:, None]
    # The chance that two of an item's annotators differ. Unlike the votes' entropy, it is unbiased for any number.
    disagreement = 1 - (counts * (counts - 1)).sum(1) / (voters * (voters - 1))
    metrics = {
        "votes_items": len(counts),
        "votes_nll": float(-(shares * np.log(np.maximum(prediction, FLOOR))).sum(1).mean()),
        "votes_distance": float(np.abs(shares - prediction).sum(1).mean() / 2),
    }
    for name in DOUBT_SIGNS:
        defined = scores.has_spread or name not in NEED_SPREAD
        metrics[f"votes_spearman_{name}"] = _spearman(scores.doubt(name)[judged], disagreement) if defined else math.nan
    return metrics


def _spearman(first: np.ndarray, second: np.ndarray) -> float:
    constant = (first == first[0]).all() or (second == second[0]).all()
    return math.nan if constant else float(stats.spearmanr(first, second).statistic)


def _as_counts(votes: Any, classes: tuple[Label, ...]) -> np.ndarray:
    if isinstance(votes, pd.DataFrame):
        if unknown := [name for name in votes.columns if name not in classes]:
            raise InputError(
                f"votes has the column {unknown[0]!r}, which is not among the stack's classes, such as "
                f"{classes[0]!r}. Name each column after its class."
            )
        if votes.columns.has_duplicates:
            raise InputError("votes has two columns for one class. Add them up.")
        votes = votes.reindex(columns=list(classes), fill_value=0)
    counts = copy_as_tensor(votes, "votes").double().numpy()
    if counts.ndim != 2 or counts.shape[1] != len(classes):
        raise InputError(
            f"votes must be counts over (items, classes), with {len(classes)} columns, but has shape {counts.shape}."
        )
    wrong = ~(np.isfinite(counts) & (counts >= 0) & (counts == counts.round())).all(1)
    if wrong.any():
        raise InputError(
            f"Row {wrong.argmax()} of votes must hold whole numbers of at least 0. Pass counts of annotators, "
            "not shares, with 0 for a class that nobody chose."
        )
    return counts
