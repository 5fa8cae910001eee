"""Photos whose points share their classes, and share faults that the model cannot see."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

import bayes_llcm as bl

COVER = np.array([0.4, 0.25, 0.14, 0.08, 0.06, 0.04, 0.03])
POINTS = 20


@dataclass(frozen=True)
class Photos:
    stack: bl.MemberStack
    labels: np.ndarray
    groups: np.ndarray


def photos(count: int, picker: np.random.Generator) -> Photos:
    groups, classes = np.arange(count).repeat(POINTS), len(COVER)
    mixes = picker.dirichlet(3 * COVER, count).cumsum(1)[groups]
    labels = (picker.random((len(groups), 1)) > mixes[:, :-1]).sum(1)
    lean = picker.normal(0, 1, (count, classes))[groups]  # As from a photo's light or colour cast.
    logits = 3 * np.eye(classes)[labels] + lean + picker.normal(0, 0.7, lean.shape)
    return Photos(bl.MemberStack.from_probs(softmax(1.5 * logits, 1)), labels, groups)
