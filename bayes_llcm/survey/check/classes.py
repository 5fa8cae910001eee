"""Each class's precision and recall on held-out items."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import FEWEST_EXAMPLES
from bayes_llcm.datasets.items import Items, units_of
from bayes_llcm.decisions.shares import cluster_interval
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import MemberStack

_CONFIDENCE = 0.95  # As for the accuracy.
_LOW, _WIDE = 0.5, 0.4


@dataclass(frozen=True)
class Checked:
    """Predictions for labelled items by models that had not seen them. Labels are positions among the classes."""

    stack: MemberStack
    items: Items
    truth: np.ndarray
    predicted: np.ndarray
    how: str


def held_out(predictive: PosteriorPredictive, items: Items) -> Checked | None:
    """The items behind the fit's accuracy, if there are any. A review's answers were picked for being hard."""
    fair, probs = ~(items.doubted | items.answered), items.held_out_probs
    fair &= items.splits == "validation" if probs is None else ~np.isnan(probs[:, 0])
    if not fair.any():
        return None
    stack = predictive(items[fair]) if probs is None else MemberStack.from_probs(probs[fair], predictive.classes)
    truth, how = true_columns(stack, items.labels[fair]), "validation" if probs is None else "cross-validation"
    return Checked(stack, items[fair], truth, stack.mean().argmax(1).numpy(), how)


def class_scores(predictive: PosteriorPredictive, items: Items, checked: Checked | None) -> pd.DataFrame:
    """The data frame of `FittedSurvey.classes`."""
    classes, taught = pd.Index(predictive.classes, name="class"), items[items.splits != "test"]
    photos = pd.Series(taught.photo_numbers).groupby(taught.labels).agg(["size", "nunique"])
    frame = photos.reindex(classes, fill_value=0).set_axis(["labels", "photos"], axis=1)
    for name in ("precision", "recall"):
        found = np.full((3, len(classes)), np.nan) if checked is None else _share_right(checked, name)
        frame[[name, f"{name}_low", f"{name}_high"]] = found.T
    needs = {
        f"It is in fewer than {FEWEST_EXAMPLES} photos, so it is never accepted": classes.isin(
            predictive.rare_classes or ()
        ),
        "Most of it is missed": frame["recall"] < _LOW,
        "Most labels that the model gives it are wrong": frame["precision"] < _LOW,
        "Its recall is too uncertain to judge": ~(frame["recall_high"] - frame["recall_low"] < _WIDE),
    }
    frame["needs_labels"] = np.select(list(needs.values()), list(needs), "")
    return frame.sort_values("labels", ascending=False, kind="stable")


def _share_right(checked: Checked, name: str) -> np.ndarray:
    """Over (value, low, high; classes). Groups are the replicates, or with one group only, its photos."""
    units = units_of(checked.items)
    units = units if units.any() else checked.items.photo_numbers
    hits, sizes = np.zeros((2, units.max() + 1, len(checked.stack.classes)))
    cells = units, checked.truth if name == "recall" else checked.predicted
    np.add.at(sizes, cells, 1)
    np.add.at(hits, cells, checked.truth == checked.predicted)
    _, low, high = cluster_interval(hits, sizes, np.zeros(len(hits), dtype=int), _CONFIDENCE)
    return np.array([hits.sum(0) / np.where(sizes.any(0), sizes.sum(0), np.nan), low[0], high[0]]).clip(0, 1)
