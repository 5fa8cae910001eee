"""What one version of the model says of every item."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.decisions.priority import certainty, doubt_of, spread_out
from bayes_llcm.decisions.rule import DEFAULT_RULE
from bayes_llcm.decisions.threshold import Threshold
from bayes_llcm.errors import InputError
from bayes_llcm.members.base import LastLayerMembers
from bayes_llcm.methods.base import fit_of
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import uncertainty_of
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.review.catalogue import Catalogue

EXAMPLES = 4
_MOST_UNFAMILIAR, _UNFAMILIAR_SHARE = 100, 0.05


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
    """Arrays have a row for each item. Where one came with a label and trained, its `probs` are cross-validated."""

    number: int
    predictive: PosteriorPredictive
    k: float | None
    classes: list[str]
    probs: np.ndarray
    spread: np.ndarray
    predicted: np.ndarray
    accepted: np.ndarray
    trained: np.ndarray
    queue: np.ndarray  # The survey's items that the model was not fitted to, the most worth an answer first.
    unfamiliar: np.ndarray  # The few of those that are least like the training data, the least first.
    doubts: np.ndarray
    examples: dict[str, list[int]]

    @property
    def threshold(self) -> Threshold | None:
        """The one in use: a k takes its place."""
        return self.predictive.threshold if self.k is None else None

    @property
    def rule(self) -> str:
        rule = DEFAULT_RULE if self.k is None else f"a critical k above {self.k:g}"
        return str(self.threshold or f"Accepts {rule}, with no error budget.")

    @classmethod
    def of(
        cls, number: int, predictive: PosteriorPredictive, catalogue: Catalogue, k: float | None, order: str
    ) -> "Version":
        items, classes = catalogue.items, list(map(str, predictive.classes))
        parts = [
            (
                stack.mean().numpy(),
                stack.std().numpy(),
                predictive.decide(stack, k).accepted,
                certainty(stack, order),
                uncertainty_of(stack).entropy,
            )
            for stack in predictive.batches(items)
        ]
        probs, spread, accepted, sure, entropy = map(np.concatenate, zip(*parts, strict=True))
        predicted, columns = texts(classes)[probs.argmax(1)], pd.Index(classes, dtype=object).get_indexer(items.labels)
        # A doubt about a calibration or test label, once acted on, would flatter the model that raised it.
        judged = (columns >= 0) & np.isin(items.splits, ("", "train"))
        trained = np.zeros(len(items), dtype=bool)
        if (labelled := SurveyModel(predictive).labelled_items()) is not None:
            own = labelled[(labelled.splits == "train") & (catalogue.find(labelled.keys) >= 0)]
            assert own.held_out_probs is not None and own.held_out_spread is not None
            found, scored = catalogue.find(own.keys), ~np.isnan(own.held_out_probs[:, 0])
            trained[found], judged[found[~scored]] = True, False
            shown = scored & (items.labels[found] != "")
            probs[found[shown]], spread[found[shown]] = own.held_out_probs[shown], own.held_out_spread[shown]
        doubt = np.where(judged, doubt_of(probs, columns), 0)
        ranked = np.argsort(doubt, kind="stable")
        new = np.flatnonzero(items.splits == "")
        new = new[np.argsort(sure[new], kind="stable")]
        # An audit overrules the model's own rule, so what that accepts keeps its place in the order.
        queue, refused = new.copy(), ~accepted[new]
        queue[refused] = spread_out(new[refused], features_of(items))
        return cls(
            *(number, predictive, k, classes, probs, spread, predicted, accepted, trained),
            queue=queue,
            unfamiliar=_unfamiliar(predictive, items, new, entropy),
            doubts=ranked[doubt[ranked] > 0][::-1],
            examples=_examples(items, ranked) if catalogue.rows.has_pictures else {},
        )


def _unfamiliar(predictive: PosteriorPredictive, items: Items, new: np.ndarray, entropy: np.ndarray) -> np.ndarray:
    if (familiar := fit_of(predictive.method).familiar) is None:
        return new[:0]
    novelty = familiar.neighbours.novelty(features_of(items).float(), entropy)
    count = min(_MOST_UNFAMILIAR, math.ceil(_UNFAMILIAR_SHARE * len(new)))
    return new[np.argsort(-novelty[new], kind="stable")[:count]]


def _examples(items: Items, surest_first: np.ndarray) -> dict[str, list[int]]:
    """For each class, a few items from different photos."""
    table = pd.DataFrame({"label": items.labels, "digest": items.digests}, dtype=object).iloc[surest_first]
    table = table[table["label"] != ""].drop_duplicates().groupby("label").head(EXAMPLES)
    return {label: part.index.tolist() for label, part in table.groupby("label")}
