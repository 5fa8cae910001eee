"""What an expert should see first: uncertain items, and labels that look wrong."""

from typing import Any

import numpy as np
import torch

from bayes_llcm._common.arrays import copy_as_tensor
from bayes_llcm._common.labels import check_length
from bayes_llcm.decisions.ksigma import TopTwo
from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.metrics.truth import true_columns
from bayes_llcm.stack import FLOOR, MemberStack, check_stack, prediction_of, uncertainty_of

ORDERS = ("margin", "k-sigma", "information")
_ALIKE = 0.9  # The cosine of centred features above which two items are near-duplicates.
_PLACES_APART = 200
_WINDOW = 2000


def review_order(stack: MemberStack, features: Any = None, by: str = "margin") -> np.ndarray:
    """Orders the items for an expert, the most worth labelling first.

    Args:
        stack: The members' predictions.
        features: Optional, over (items, features). With them, near-duplicates are spread out.
        by: "margin" (the smallest gap between the two highest mean probabilities), "k-sigma" (the lowest
            critical k) or "information" (the highest mutual information).

    Returns:
        Every item's position, once.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.5, 0.5], [0.3, 0.7]])
        >>> bl.review_order(stack)
        array([1, 2, 0])
    """
    check_stack(stack)
    check_choice("by", by, ORDERS)
    order = np.argsort(certainty(stack, by), kind="stable")
    if features is None:
        return order
    features = copy_as_tensor(features, "features").float()
    if features.ndim != 2 or not features.isfinite().all():
        raise InputError("features must be finite numbers over (items, features).")
    check_length("features", len(features), len(stack))
    return spread_out(order, features)


def certainty(stack: MemberStack, by: str) -> np.ndarray:
    if by == "information":
        return -mutual_information(stack)
    top = TopTwo.of(stack)
    return top.gap if by == "margin" else top.ranking


def mutual_information(stack: MemberStack) -> np.ndarray:
    return uncertainty_of(stack).mutual_information


def spread_out(order: np.ndarray, features: torch.Tensor) -> np.ndarray:
    """Moves an item back for each near-duplicate that is not far ahead of it."""
    # In NumPy, where neither autocast nor torch's matmul precision can round the cosines.
    values = features.numpy(force=True)
    centre, places = values.mean(0, dtype=np.float32), np.arange(len(order))
    for start in range(0, len(order), _WINDOW):
        centred = values[order[start : start + _WINDOW]] - centre
        unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
        places[start : start + _WINDOW] += _PLACES_APART * np.tril(unit @ unit.T > _ALIKE, -1).sum(1)
    return order[np.argsort(places, kind="stable")]


def label_doubt(stack: MemberStack, y: Any) -> np.ndarray:
    """Finds labels that look wrong.

    Args:
        stack: Predictions from models that were not trained on these items, as in cross-validation.
        y: The label that each item was given.

    Returns:
        For each item, the log odds of the likeliest other class against its label. Above 0, the model disagrees.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.9, 0.1]], classes=["coral", "sand"])
        >>> bl.label_doubt(stack, ["coral", "sand"]).round(1)
        array([-2.2,  2.2])
    """
    columns = true_columns(stack, y)
    return doubt_of(prediction_of(stack).numpy(), columns)


def doubt_of(probs: np.ndarray, columns: np.ndarray) -> np.ndarray:
    given = np.arange(probs.shape[1]) == columns[:, None]
    other, own = np.where(given, 0, probs).max(1), np.where(given, probs, 0).sum(1)
    return np.log(np.maximum(other, FLOOR) / np.maximum(own, FLOOR))
