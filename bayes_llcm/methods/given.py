"""`GivenMembers`: the stand-in for a method, where the user made the members."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from bayes_llcm._common.labels import Label, as_classes
from bayes_llcm._common.runtime import device_of
from bayes_llcm.errors import CollapseWarning, InputError, warn
from bayes_llcm.inference.examples import Examples
from bayes_llcm.members.base import LastLayerMembers, Members, all_alike
from bayes_llcm.members.given import FunctionMembers
from bayes_llcm.methods.base import Fit, Method, with_fit
from bayes_llcm.stack_checks import check_not_probs


@dataclass(eq=False)
class GivenMembers(Method):
    """Members that were trained elsewhere, and cannot be fitted.

    The numbers of members and classes may be unknown until the first batch gives logits. Until then, `members` is 0
    and the fit's classes are empty.
    """

    members: int = 0

    def __repr__(self) -> str:
        return f"GivenMembers(members={self.members or 'unknown'})"

    @classmethod
    def of(
        cls,
        members: Members,
        classes: Any,
        count: int = 0,
        columns: tuple[str, ...] | None = None,
        warnings: tuple[str, ...] = (),
    ) -> Self:
        names = () if classes is None else as_classes(classes)
        if classes is not None and len(names) < 2:
            raise InputError(f"classes must name at least two classes, not {len(names)}.")
        runs = members.function if isinstance(members, FunctionMembers) else members.backbone
        device = device_of(runs if isinstance(runs, torch.nn.Module) else None)
        fit = Fit(members, names, device, columns, convergence_warnings=warnings)
        method = with_fit(cls(None, count), fit)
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
        if first:
            check_not_probs(logits, "Leave the softmax out, or return its log.")
        if first and all_alike(logits):
            warn(
                f"All {len(logits)} members give the same logits, so their spread says nothing. "
                "Pass models that differ. For Pyro, use a guide with a spread, not AutoDelta.",
                CollapseWarning,
            )

    def _settle(self, members: int, columns: int) -> None:
        self._fit = fit = replace(self._fitted, classes=self._fitted.classes or tuple(range(columns)))
        self.members = self.members or members
        if columns != len(fit.classes):
            raise InputError(
                f"The members give {columns} logits an item, but there are {len(fit.classes)} classes. "
                "Name each column once in classes=."
            )
