"""`Method`: the skeleton that every method fills in."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self, TypeVar

import torch
from torch import nn

from bayes_llcm._labels import Label
from bayes_llcm._runtime import Device, choose_device, full_precision, seeded
from bayes_llcm.backbones.base import Backbone, as_backbone, weights_digest
from bayes_llcm.data.items import Items
from bayes_llcm.errors import InputError, check_count, check_seed
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.members import Members


@dataclass(frozen=True)
class Training:
    """What `fit_survey` adds to a fit, so that a review can show its items and fit it again."""

    items: Callable[[], Items | None]  # A loaded model reads them only when asked.
    max_error: float | None
    guarantee: bool
    summary: Mapping[str, Any]  # Scores and warnings, for whoever reads model.json.


@dataclass(frozen=True)
class Fit:
    members: Members
    classes: tuple[Label, ...]
    device: torch.device
    columns: tuple[str, ...] | None  # Of a data frame.
    backbone_digests: tuple[str, ...]  # A frozen backbone is used in place, so its owner could change it later.
    patch_sizes: tuple[int, ...] = ()
    regions_only: bool = False
    rare_classes: tuple[Label, ...] = ()
    training: Training | None = None


@dataclass(eq=False)
class Method:
    """`backbone` maps a batch to features; with None the inputs are the features.

    `device` is "cpu", "cuda", "mps" or "auto"; with None the work stays where the backbone is.
    """

    backbone: nn.Module | None = field(default=None, repr=False)
    members: int = 100
    _: KW_ONLY
    seed: int = 0
    device: Device = None
    progress: bool = False
    _fit: Fit | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self._check()

    def fit(self, x: Any, y: Any = None, *, classes: Any = None, groups: Any = None, validation: Any = None) -> Self:
        """Learns from `x` and `y`, or from a data set or loader of (input, label), and returns itself.

        `classes` fixes the columns and their order. Settings left open are chosen on `validation`, an
        (x, y) pair, data set or loader; without it, on held-out folds that never part one of `groups`.
        """
        return self._fit_to(Examples(x, y, classes, groups, validation))

    def _fit_to(self, examples: Examples) -> Self:
        self._check()
        backbone = self._backbone()
        device = choose_device(self.device, backbone)
        with seeded(self.seed, device), torch.inference_mode(False), torch.enable_grad(), full_precision(device):
            members = self._fit_members(backbone, examples, device)
        self._fit = Fit(
            members,
            examples.classes,
            device,
            examples.train.columns,
            tuple(map(weights_digest, members.backbones)),
            examples.train.patch_sizes,
            examples.train.regions_only,
            examples.rare_classes(),
        )
        return self

    @property
    def classes(self) -> tuple[Label, ...]:
        return self._fitted.classes

    @property
    def _fitted(self) -> Fit:
        if self._fit is None:
            raise InputError(f"This {type(self).__name__} is not fitted. Call its fit(x, y) first.")
        return self._fit

    def _backbone(self) -> Backbone:
        return as_backbone(self.backbone)

    def _on_features(self) -> bool:
        """Whether the frozen backbone's features are all that it needs of the items."""
        return True

    def _check(self) -> None:
        self._backbone()
        check_count("members", self.members)
        check_seed(self.seed)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        raise NotImplementedError


MethodT = TypeVar("MethodT", bound=Method)


def fit_of(method: object) -> Fit:
    if not isinstance(method, Method):
        raise InputError(f"Expected a fitted method, such as LLCM().fit(x, y), not {type(method).__name__}.")
    return method._fitted


def fits_on_features(method: Method) -> bool:
    return method._on_features()


def backbone_of(method: Method) -> Backbone:
    return method._backbone()


def with_fit(method: MethodT, fit: Fit | None) -> MethodT:
    """A copy with the same settings and another fit, or none."""
    method = copy.copy(method)
    method._fit = fit
    return method
