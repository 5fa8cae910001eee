"""Watching a survey stream past, to warn at its end if it is unlike the model's labelled items."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from bayes_llcm.datasets.items import Items, numbers, units_of
from bayes_llcm.errors import InputError, warn
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.shift_tests import EXPECTED, SAMPLED, measure_class_shift, measure_shift

_ADVICE = (
    "The error measured on the labelled items may not hold here. To certify this survey, audit it with "
    "bayes-llcm review --max-error, or bl.Audit."
)


class ShiftWatch:
    """It keeps a count for each class and a random sample of the features, however long the survey is."""

    def __init__(self, model: SurveyModel) -> None:
        self._model, self._picker = model, np.random.default_rng(0)
        self._counts, self._sample = Counter[Any](), list[np.ndarray]()

    def add(self, features: np.ndarray, labels: np.ndarray) -> None:
        """Of some more items, with their predicted labels."""
        if not self._model.summary:
            return
        # Reservoir sampling: the n-th item takes a random place among n, and is kept if that is in the sample.
        places = self._picker.integers(self._counts.total() + 1 + np.arange(len(features)))
        room = SAMPLED - len(self._sample)
        self._sample += [row.copy() for row in features[:room]]
        for row in room + np.flatnonzero(places[room:] < SAMPLED):
            self._sample[places[row]] = features[row].copy()
        self._counts.update(labels.tolist())

    def warn(self) -> None:
        """Only a model that keeps its labelled items has something to compare with."""
        try:
            labelled = self._model.labelled_items() if self._sample else None
        except InputError as error:
            warn(f"The survey was not compared with the model's labelled items. {error}")
            return
        if labelled is not None and (found := self._features(labelled) + self._classes(labelled)):
            warn(f"This survey is unlike the model's labelled items. {' '.join(found)} {_ADVICE}")

    def _features(self, labelled: Items) -> list[str]:
        # Tuning draws its own items together, so that any new item would look unfamiliar beside them.
        if not len(labelled := labelled[(labelled.splits != "test") & ~labelled.tuned]):
            return []
        sample = torch.from_numpy(np.stack(self._sample))
        shift = measure_shift(sample, torch.from_numpy(labelled.features), _units(labelled))
        if shift is None or not (shift.alarming or shift.drifted):
            return []
        if not shift.alarming:
            return ["Its features have shifted in one direction, as they do under another camera, light or water."]
        return [
            f"Its features have shifted: {shift.share:.0%} of its items look unfamiliar, where {EXPECTED:.0%} is usual."
        ]

    def _classes(self, labelled: Items) -> list[str]:
        probs, classes = labelled.held_out_probs, self._model.predictive.classes
        assert probs is not None
        # A review's answers were picked for being hard, so their classes are no sample.
        fair = ~(np.isnan(probs[:, 0]) | labelled.answered)
        if not fair.any():
            return []
        new, held_out = np.array([self._counts[label] for label in classes]), probs[fair].argmax(1)
        shift = measure_class_shift(new, held_out, _units(labelled[fair]))
        if shift is None or not shift.alarming:
            return []
        now, before = new / new.sum(), np.bincount(held_out, minlength=len(classes)) / len(held_out)
        most = np.abs(now - before).argmax()
        return [
            f"Its class shares have shifted: {classes[most]!r} is {now[most]:.0%} of its predictions, "
            f"and was {before[most]:.0%}."
        ]


def _units(items: Items) -> np.ndarray:
    """Its groups, or with one dive only, its photos."""
    units = units_of(items)
    return units if units.any() else numbers(items.photo_numbers)
