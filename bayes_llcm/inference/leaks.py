"""Keeps the items that trained a backbone from choosing a method's settings."""

from collections import deque

import numpy as np

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import InputError
from bayes_llcm.inputs.source import Source


def refuse_seen_validation(backbone: Backbone, train: Source, validation: Source) -> None:
    for source in (train, validation):
        if source.fingerprints is None:
            deque(source.batches(256), 0)  # A whole pass sets them.
    assert train.fingerprints is not None
    # An item that `x` holds too, as rounded measurements often are, is no leak of the backbone's.
    if seen := validation.among(np.setdiff1d(backbone.trained_on, train.fingerprints)).sum():
        raise InputError(
            f"{seen:,} of the validation items trained the backbone, so they cannot choose settings. "
            "Pass items that it has not seen."
        )
