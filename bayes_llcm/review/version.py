"""What one version of the model says of every item."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bayes_llcm.errors import InputError
from bayes_llcm.inference.members import LastLayerMembers
from bayes_llcm.jobs.decisions import Rule
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.review.catalogue import Catalogue
from bayes_llcm.scoring.ksigma import TopTwo
from bayes_llcm.scoring.priority import doubt_of, spread_out, sureness
from bayes_llcm.stack import MemberStack, prediction_of
from bayes_llcm.storage.folder import damaged
from bayes_llcm.storage.labels import LabelSet

_ITEMS_AT_ONCE = 512
EXAMPLES = 4


def last_layer(predictive: PosteriorPredictive) -> LastLayerMembers:
    if not isinstance(members := predictive.method._fitted.members, LastLayerMembers):
        raise InputError(
            f"review needs a last-layer method, and this {type(predictive.method).__name__} varies its backbone. "
            "Use a model from bayes-llcm fit."
        )
    return members


def labels_of(predictive: PosteriorPredictive, folder: Path) -> LabelSet | None:
    content = predictive._labels and predictive._labels()
    try:
        return LabelSet.decode(content, folder) if content else None
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise damaged(folder, error) from error


def stacks(predictive: PosteriorPredictive, features: torch.Tensor) -> Iterator[MemberStack]:
    for chunk in features.split(_ITEMS_AT_ONCE):
        with torch.no_grad():
            logits = last_layer(predictive).heads(chunk).contiguous()
        yield MemberStack(logits, "logits", predictive.classes, predictive.average, predictive.temperature)


@dataclass(frozen=True, eq=False)
class Version:
    """Arrays have a row for each item. Where one came with a label and trained, its `probs` are cross-validated."""

    number: int
    folder: Path
    predictive: PosteriorPredictive
    rule: Rule
    classes: list[str]
    probs: np.ndarray
    spread: np.ndarray
    predicted: np.ndarray
    accepted: np.ndarray
    trained: np.ndarray
    queue: np.ndarray  # The survey's items that are not accepted, in order.
    doubts: np.ndarray
    examples: dict[str, list[int]]

    @classmethod
    def of(
        cls, number: int, folder: Path, predictive: PosteriorPredictive, items: Catalogue, k: float | None, order: str
    ) -> "Version":
        rule, classes, parts = Rule.of(predictive, k), list(map(str, predictive.classes)), []
        for stack in stacks(predictive, items.features):
            mean = prediction_of(stack).numpy()
            accepts = rule.accepts(stack, TopTwo.of(stack), mean.argmax(1))
            parts.append((mean.astype(np.float32), stack.std().numpy(), accepts, sureness(stack, order)))
        probs, spread, accepted, sure = map(np.concatenate, zip(*parts, strict=True))
        predicted, given = np.array(classes, dtype=object)[probs.argmax(1)], items.column("label")
        column_of = {label: column for column, label in enumerate(classes)}
        columns = np.array([column_of.get(label, -1) for label in given])
        # A doubt about a calibration or test label, once acted on, would flatter the model that raised it.
        judged = (columns >= 0) & np.isin(items.column("split"), ("", "train"))
        trained = np.zeros(len(items), dtype=bool)
        if (labels := labels_of(predictive, folder)) is not None:
            rows = np.flatnonzero(labels.table["split"] == "train")
            found = items.find(labels.table["key"].to_numpy()[rows])
            rows, found = rows[found >= 0], found[found >= 0]
            trained[found], scored = True, ~np.isnan(labels.probs[rows, 0])
            judged[found[~scored]] = False
            rows, found = (each[scored & (given[found] != "")] for each in (rows, found))
            probs[found], spread[found] = labels.probs[rows], labels.spread[rows]
        doubt = np.where(judged, doubt_of(probs, columns), 0)
        ranked = np.argsort(doubt, kind="stable")
        waiting = np.flatnonzero(~accepted & (items.column("split") == ""))
        queue = spread_out(waiting[np.argsort(sure[waiting], kind="stable")], items.features)
        doubts, examples = ranked[doubt[ranked] > 0][::-1], _examples(items, ranked)
        return cls(
            number,
            folder,
            predictive,
            rule,
            classes,
            probs,
            spread,
            predicted,
            accepted,
            trained,
            queue,
            doubts,
            examples,
        )


def _examples(items: Catalogue, surest_first: np.ndarray) -> dict[str, list[int]]:
    table = items.table.assign(item=np.arange(len(items))).iloc[surest_first]
    table = table[table["label"] != ""].drop_duplicates(["label", "digest"]).groupby("label").head(EXAMPLES)
    return {label: part["item"].tolist() for label, part in table.groupby("label") if items.inputs.has_images}
