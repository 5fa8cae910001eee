"""True labels, checked against a stack."""

from typing import Any

import numpy as np

from bayes_llcm._common.labels import as_labels, check_length, to_columns
from bayes_llcm.errors import InputError
from bayes_llcm.stack import MemberStack, check_stack


def true_columns(stack: MemberStack, y: Any) -> np.ndarray:
    check_stack(stack)
    labels = as_labels(y)
    check_length("y", len(labels), len(stack))
    if not len(labels):
        raise InputError("The stack has no items. Scoring needs at least one.")
    return to_columns(labels, stack.classes)
