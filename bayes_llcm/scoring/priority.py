"""What an expert should see first: uncertain items, and labels that look wrong."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from bayes_llcm._labels import check_length
from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.scoring.truth import true_columns
from bayes_llcm.stack import FLOOR, MemberStack, check_stack, prediction_of

ORDERS = ("margin", "k-sigma", "information")
_ALIKE = 0.9  # The cosine of centred features above which two items are near-duplicates.
_PLACES_APART = 200
_WINDOW = 2000


def review_order(stack: MemberStack, features: Any = None, by: str = "margin") -> np.ndarray:
    """The items' positions, the most worth labelling first: by "margin", "k-sigma" or mutual "information".

    With their `features`, near-duplicates are spread out.
    """
    check_stack(stack)
    check_choice("by", by, ORDERS)
    order = np.argsort(sureness(stack, by), kind="stable")
    if features is None:
        return order
    features = torch.as_tensor(features).detach().cpu().float()
    if features.ndim != 2 or not features.isfinite().all():
        raise InputError("features must be finite numbers over (items, features).")
    check_length("features", len(features), len(stack))
    return spread_out(order, features)


def sureness(stack: MemberStack, by: str) -> np.ndarray:
    if by == "information":
        return -mutual_information(stack)
    top = TopTwo.of(stack)
    return top.gap if by == "margin" else top.ranking


def mutual_information(stack: MemberStack) -> np.ndarray:
    probs, entropy = stack.probs, torch.special.entr
    return (entropy(probs.mean(0)).sum(1) - entropy(probs).sum(2).mean(0)).clamp_min(0).numpy()


def spread_out(order: np.ndarray, features: torch.Tensor) -> np.ndarray:
    """Moves an item back for each near-duplicate that is not far ahead of it."""
    centre, places = features.mean(0), np.arange(len(order))
    for start in range(0, len(order), _WINDOW):
        unit = F.normalize(features[order[start : start + _WINDOW]] - centre)
        places[start : start + _WINDOW] += _PLACES_APART * (unit @ unit.T > _ALIKE).tril(-1).sum(1).numpy()
    return order[np.argsort(places, kind="stable")]


def label_doubt(stack: MemberStack, y: Any) -> np.ndarray:
    """For each item, the log odds of the likeliest other class against its label: above 0, the model disagrees.

    The stack must come from models that were not trained on these items, as in cross-validation.
    """
    columns = true_columns(stack, y)
    return doubt_of(prediction_of(stack).numpy(), columns)


def doubt_of(probs: np.ndarray, columns: np.ndarray) -> np.ndarray:
    given = np.arange(probs.shape[1]) == columns[:, None]
    other, own = np.where(given, 0, probs).max(1), np.where(given, probs, 0).sum(1)
    return np.log(np.maximum(other, FLOOR) / np.maximum(own, FLOOR))
