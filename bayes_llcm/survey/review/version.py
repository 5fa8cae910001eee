"""What one version of the model says of every item."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.decisions.ksigma import TopTwo
from bayes_llcm.decisions.priority import certainty, spread_out
from bayes_llcm.errors import InputError
from bayes_llcm.members.base import LastLayerMembers
from bayes_llcm.methods.base import fit_of
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import uncertainty_of

_SPREAD_OUT = 4000  # Near-duplicates are kept apart among this many of the items that come first.


def last_layer(predictive: PosteriorPredictive) -> LastLayerMembers:
    if not isinstance(members := fit_of(predictive.method).members, LastLayerMembers):
        raise InputError(
            f"review needs a last-layer method, and this {type(predictive.method).__name__} varies its backbone. "
            "Fit one with --method llcm-anchored, or with any other that keeps its backbone frozen."
        )
    return members


def features_of(items: Items) -> torch.Tensor:
    assert items.features is not None
    return torch.from_numpy(items.features)


@dataclass(frozen=True, eq=False)
class Version:
    """Arrays have a row for each item. In version 1, the `probs` of its training items are cross-validated."""

    number: int
    predictive: PosteriorPredictive
    classes: list[str]
    probs: np.ndarray
    spread: np.ndarray
    predicted: np.ndarray
    critical_k: np.ndarray
    entropy: np.ndarray
    is_fair: np.ndarray  # In version 1: whether `probs` come from a model that has not seen the item.
    queue: np.ndarray  # The survey's items that version 1 was not fitted to, the most worth an answer first.

    @classmethod
    def of(
        cls,
        number: int,
        predictive: PosteriorPredictive,
        items: Items,
        unlabelled: np.ndarray,
        order: str,
        labelled: Items | None,
    ) -> "Version":
        parts = [
            (
                stack.mean().numpy(),
                stack.std().numpy(),
                TopTwo.of(stack).critical_k,
                uncertainty_of(stack).entropy,
                certainty(stack, order),
            )
            for stack in predictive.batches(items)
        ]
        probs, spread, critical_k, entropy, sure = map(np.concatenate, zip(*parts, strict=True))
        classes, is_fair = list(map(str, predictive.classes)), items.splits == ""
        predicted, queue = texts(classes)[probs.argmax(1)], np.flatnonzero(is_fair)
        queue = queue[np.argsort(sure[queue], kind="stable")]
        first = np.flatnonzero(unlabelled[queue])[:_SPREAD_OUT]
        queue[first] = spread_out(queue[first], features_of(items))
        if labelled is not None:
            assert labelled.held_out_probs is not None and labelled.held_out_spread is not None
            scored = (labelled.splits == "train") & ~np.isnan(labelled.held_out_probs[:, 0])
            rows = pd.Index(items.keys, dtype=object).get_indexer(labelled.keys[scored])
            probs[rows], spread[rows] = labelled.held_out_probs[scored], labelled.held_out_spread[scored]
            is_fair[rows] = True
        return cls(number, predictive, classes, probs, spread, predicted, critical_k, entropy, is_fair, queue)
