"""`GivenMembers`: the stand-in for a method, where the user made the members."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from bayes_llcm._labels import Label, as_classes
from bayes_llcm._runtime import device_of
from bayes_llcm.backbones.base import weights_digest
from bayes_llcm.errors import InputError, warn
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.given_members import FunctionMembers
from bayes_llcm.inference.members import LastLayerMembers, Members
from bayes_llcm.methods.base import Fit, Method, with_fit


@dataclass(eq=False)
class GivenMembers(Method):
    """It cannot be fitted. Where only a batch can tell, `members` is 0 and the fit has no classes until the first."""

    members: int = 0

    def __repr__(self) -> str:
        return f"GivenMembers(members={self.members or 'unknown'})"

    @classmethod
    def of(cls, members: Members, classes: Any, count: int = 0) -> Self:
        names = () if classes is None else as_classes(classes)
        if classes is not None and len(names) < 2:
            raise InputError(f"classes must name at least two classes, not {len(names)}.")
        runs = members.function if isinstance(members, FunctionMembers) else members.backbone
        device = device_of(runs if isinstance(runs, torch.nn.Module) else None)
        fit = Fit(members, names, device, None, tuple(map(weights_digest, members.backbones)))
        method = with_fit(cls(members.backbone, count), fit)
        if isinstance(members, LastLayerMembers):
            method._settle(*members.heads.bias.shape)
        return method

    @property
    def classes(self) -> tuple[Label, ...]:
        """In the order of the logits."""
        if not self._fitted.classes:
            raise InputError("The classes are not known until these members have seen a batch. Pass classes=.")
        return self._fitted.classes

    def _check(self) -> None:
        self._backbone()

    def _fit_to(self, examples: Examples) -> Self:
        raise InputError("These members were trained elsewhere, and cannot be fitted here. Use their predictive.")

    def _see(self, logits: torch.Tensor, first: bool) -> None:
        self._settle(len(logits), logits.shape[2])
        if first and (logits >= 0).all() and ((logits.sum(2) - 1).abs() < 1e-3).all():
            warn(
                "These members' logits look like probabilities: none is negative, and every row sums to 1. "
                "A second softmax flattens them. Leave the softmax out, or return its log."
            )

    def _settle(self, members: int, columns: int) -> None:
        if columns < 2:
            raise InputError(
                "The members give one logit an item, and a softmax needs one for each class. "
                "For two classes, put a column of zeros before it."
            )
        self._fit = fit = replace(self._fitted, classes=self._fitted.classes or tuple(range(columns)))
        self.members = self.members or members
        if columns != len(fit.classes):
            raise InputError(
                f"The members give {columns} logits an item, but there are {len(fit.classes)} classes. "
                "Name each column once in classes=."
            )
