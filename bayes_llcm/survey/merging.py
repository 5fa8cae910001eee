"""A model whose classes are joined into groups as it predicts, so that it needs no second fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_llcm._common.labels import Label
from bayes_llcm.datasets.items import Items, texts
from bayes_llcm.errors import InputError
from bayes_llcm.methods.base import fit_of
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import MemberStack


@dataclass(frozen=True, eq=False, repr=False)
class MergedPredictive(PosteriorPredictive):
    """For predicting and deciding only. It has no threshold, since that was tested on the finer classes."""

    groups: Mapping[Label, str] = field(default_factory=dict, kw_only=True)  # For each of the method's classes.

    def __post_init__(self) -> None:
        """The settings were checked by the predictive that they came from."""

    @property
    def classes(self) -> tuple[Label, ...]:
        return tuple(dict.fromkeys(self.groups.values()))

    def batches(self, x: Any) -> Iterator[MemberStack]:
        return (stack.merge(self.groups) for stack in super().batches(x))

    def merged_items(self, items: Items) -> Items:
        """The model's labelled items. A group's spread is taken as the sum of its classes', which is an upper bound."""
        assert items.held_out_probs is not None and items.held_out_spread is not None
        joins = np.equal.outer(texts(self.groups.values()), texts(self.classes)).astype(np.float32)
        names = {str(label): group for label, group in self.groups.items()}
        labels = texts(names.get(label, label) for label in items.labels)
        probs, spread = items.held_out_probs @ joins, items.held_out_spread @ joins
        return replace(items, labels=labels, held_out_probs=probs, held_out_spread=spread)


def changed_classes(predictive: PosteriorPredictive, merge: Mapping[str, str]) -> dict[str, str]:
    """The part of `merge` that renames a class which the model was fitted to."""
    return {name: merge[name] for name in map(str, predictive.method.classes) if merge.get(name, name) != name}


def merged(predictive: PosteriorPredictive, merge: Mapping[str, str]) -> PosteriorPredictive:
    """`merge` is from the classes that the model was fitted to. It takes the place of any earlier merge."""
    if not changed_classes(predictive, merge) and not isinstance(predictive, MergedPredictive):
        return predictive
    groups = {label: merge.get(str(label), str(label)) for label in predictive.method.classes}
    if len(set(groups.values())) < 2:
        raise InputError("--merge joins all the model's classes into one. Leave at least two.")
    common = {group for label, group in groups.items() if label not in fit_of(predictive.method).rare_classes}
    rare = tuple(sorted(set(groups.values()) - common))
    settings = {name: getattr(predictive, name) for name in ("batch_size", "device", "progress", "patch_sizes")}
    return MergedPredictive(
        predictive.method, predictive.average, predictive.temperature, rare_classes=rare, groups=groups, **settings
    )
