"""What `fit` was given, checked once and as early as its form allows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from bayes_llcm._common.arrays import as_weights
from bayes_llcm._common.labels import Label, as_classes, as_labels, group_numbers, rare_classes, to_columns
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inputs.folds import held_out_folds
from bayes_llcm.inputs.source import Source

_ENOUGH_HELD_OUT = 1500


@dataclass(frozen=True)
class Labelled:
    features: torch.Tensor  # (items, features)
    targets: torch.Tensor  # (items,) columns
    weights: torch.Tensor | None = None  # (items,), from `sample_weight`

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Any) -> "Labelled":
        return Labelled(*(None if each is None else each[rows] for each in vars(self).values()))  # type: ignore[arg-type]

    def to(self, device: torch.device | None) -> "Labelled":
        return Labelled(*(None if each is None else each.to(device) for each in vars(self).values()))  # type: ignore[arg-type]

    def importance(self, class_weights: torch.Tensor) -> torch.Tensor:
        """How many times each item counts."""
        return class_weights[self.targets] * (1 if self.weights is None else self.weights)


@dataclass(frozen=True)
class FeatureData:
    train: Labelled
    validation: Labelled | None
    groups: np.ndarray | None
    classes: int
    tuned: np.ndarray | None = None  # A mask of the items that trained the backbone, whose features flatter them.
    device: torch.device | None = None  # For the regression. The tensors here are on the CPU.

    def folds(self, seed: int) -> list[np.ndarray]:
        """Masks of training items to hold out: up to five fifths, and fewer where the data is large."""
        masks = held_out_folds(self.train.targets.numpy(), self.groups, 5, seed, self.tuned)
        held_before = np.cumsum([0, *(mask.sum() for mask in masks)])
        if not masks:
            was_tuned = self.tuned is not None and self.tuned.any()
            reason = "that did not train the backbone" if was_tuned else "without emptying a class"
            warn(
                f"No item can be held out {reason}, so default settings are used. "
                "Pass more items or groups, or validation=."
            )
        return [mask for mask, held in zip(masks, held_before, strict=False) if held < _ENOUGH_HELD_OUT]


class Examples:
    def __init__(
        self,
        x: Any,
        y: Any,
        classes: Any,
        groups: Any,
        validation: Any,
        sample_weight: Any = None,
        earlier: tuple[Label, ...] = (),
    ) -> None:
        """For a refit, `earlier` holds the last fit's classes, which keep their columns."""
        self.train, self.earlier = Source(x, y, labelled=True, hashed=True), earlier
        self.validation = None if validation is None else _validation_source(validation)
        if self.validation is not None:
            self.validation.require_columns(self.train.columns)
        self._named_classes = None if classes is None else as_classes(classes)
        self._given_groups = groups
        self.embedded: Labelled | None = None  # The training items' features, once a method has asked for them.
        self._weights = None if sample_weight is None else as_weights(sample_weight, self.train.size)
        if sample_weight is not None:
            self.train.require_order("sample_weight")
        if groups is not None:
            self.train.require_order("groups")
            if self.train.size is not None:
                group_numbers(groups, self.train.size)
        if self.train.labels is not None:
            self._settle(self.train.labels)

    def _settle(self, labels: np.ndarray) -> None:
        labels = as_labels(labels)
        present = np.unique(labels).tolist()
        if len(present) < 2:
            raise InputError(f"y has one class only ({present[0]!r}). Pass items of at least two classes.")
        self.classes: tuple[Label, ...] = self._named_classes or as_classes(
            list(dict.fromkeys([*self.earlier, *present]))
        )
        self.targets = torch.from_numpy(to_columns(labels, self.classes))
        self._groups = group_numbers(self._given_groups, len(labels))
        if self.validation is not None and self.validation.labels is not None:
            self.columns(self.validation.labels, "the validation labels")

    def rare_classes(self) -> tuple[Label, ...]:
        images = self.train.image_numbers()
        images = np.arange(len(self.targets)) if images is None else images
        counted = slice(None) if self._weights is None else self._weights.numpy() > 0
        columns = rare_classes(self.targets.numpy()[counted], images[counted])
        return tuple(self.classes[column] for column in columns)

    def fingerprints(self, backbone: Backbone) -> np.ndarray:
        """Of the training items, and of any others that trained the backbone."""
        own = backbone.trained_on[:0] if self.train.fingerprints is None else self.train.fingerprints
        return np.append(own, backbone.trained_on[~np.isin(backbone.trained_on, own)])

    def columns(self, labels: np.ndarray | None, name: str = "y") -> torch.Tensor:
        assert labels is not None
        return torch.from_numpy(to_columns(labels, self.classes, name))

    def features(self, backbone: Backbone, device: torch.device, progress: bool) -> FeatureData:
        """One pass of the frozen backbone."""
        if backbone.origin.pretrained is False:
            warn(
                f"The backbone {backbone.name} is untrained and frozen, so its features are random. "
                "Train it first, with tune_backbone."
            )
        features, labels = _features_and_labels(backbone, self.train, device, progress)
        self._settle(labels)
        if not isinstance(backbone.module, nn.Identity):
            from bayes_llcm.backbones.splitting import warn_of_logits

            warn_of_logits(backbone, features.shape[1], len(self.classes))
        validation = None
        if self.validation is not None:
            held_out, labels = _features_and_labels(backbone, self.validation, device, progress)
            if held_out.shape[1] != features.shape[1]:
                raise InputError(
                    f"validation has {held_out.shape[1]} features and x has {features.shape[1]}. "
                    "Make both in the same way."
                )
            validation = Labelled(held_out, self.columns(labels, "the validation labels"))
        self._refuse_seen_validation(backbone)
        self.embedded, groups = Labelled(features, self.targets), self._groups
        tuned = self.train.among(backbone.trained_on)
        if self._weights is not None:
            kept = as_weights(self._weights, len(features)) > 0
            self.embedded = Labelled(features, self.targets, self._weights)[kept]
            groups, tuned = None if groups is None else groups[kept.numpy()], tuned[kept.numpy()]
        place = None if device.type == "mps" else device  # The regression sums in float64, which MPS lacks.
        return FeatureData(self.embedded, validation, groups, len(self.classes), tuned, place)

    def _refuse_seen_validation(self, backbone: Backbone) -> None:
        if self.validation is not None and len(backbone.trained_on):
            from bayes_llcm.inference.leaks import refuse_seen_validation

            refuse_seen_validation(backbone, self.train, self.validation)

    def prepare_epochs(self, backbone: Backbone) -> None:
        """For training a network, which reads the items many times and needs the classes first."""
        if self._weights is not None:
            raise InputError(
                "sample_weight is for a frozen backbone. To train one, repeat items, or use class_weights."
            )
        for source in filter(None, (self.train, self.validation)):
            if not source.repeatable:
                raise InputError(
                    f"{source.name} can be read only once, and training a backbone takes several passes. "
                    "Pass a list, a Dataset or a DataLoader."
                )
        if self.train.labels is None:
            self._settle(_joined([batch.labels for batch in self.train.batches(256)]))
        self._refuse_seen_validation(backbone)

    def tensors(
        self,
        source: Source,
        backbone: Backbone,
        batch_size: int,
        shuffle: bool = False,
        share: tuple[int, int] = (0, 1),
    ) -> Iterator[tuple[Any, torch.Tensor]]:
        """Preprocessed inputs and their columns."""
        from bayes_llcm.backbones.inputs import preprocessed_ahead

        for batch in preprocessed_ahead(backbone, source.batches(batch_size, shuffle=shuffle, share=share)):
            yield batch.inputs, self.columns(batch.labels, f"the labels of {source.name}")


def _validation_source(validation: Any) -> Source:
    is_pair = isinstance(validation, tuple | list) and len(validation) == 2
    if is_pair and (isinstance(validation, tuple) or not isinstance(validation[1], tuple)):
        return Source(*validation, labelled=True, name="validation", hashed=True)
    if hasattr(validation, "shape"):
        raise InputError("validation comes without labels. Pass validation=(x, y).")
    return Source(validation, labelled=True, name="validation", hashed=True)


def _features_and_labels(
    backbone: Backbone, source: Source, device: torch.device, progress: bool
) -> tuple[torch.Tensor, np.ndarray]:
    if (
        (source.is_embedded or isinstance(backbone.module, nn.Identity))
        and source.labels is not None
        and (whole := source.as_features()) is not None
    ):
        return whole, source.labels
    batches = list(feature_batches(backbone, source, None, device, progress))
    return torch.cat([batch.features.float() for batch in batches]), _joined([batch.labels for batch in batches])


def _joined(labels: list[Any]) -> np.ndarray:
    return as_labels(np.concatenate(labels))
