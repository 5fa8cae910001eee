"""`Method`: the skeleton that every method fills in."""

import copy
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import nn

from bayes_llcm._common.labels import Label
from bayes_llcm._common.runtime import Device, choose_device, seeded, standard_torch
from bayes_llcm.backbones.base import Backbone, as_backbone, copy_of, hashed_once
from bayes_llcm.errors import ConvergenceWarning, InputError, check_count, check_seed, recorded_warnings
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.familiar import Familiar
from bayes_llcm.members.base import LastLayerMembers, Members


@dataclass(frozen=True)
class Attachment:
    """What a tool built on this library keeps with a fit. It is saved with the model, and never read here."""

    record: Mapping[str, Any]  # Anything that JSON can hold.
    file: Callable[[], bytes | None]  # A loaded model reads it only when asked.
    root: Path | None  # Where any relative paths in the file start.


@dataclass(frozen=True)
class Fit:
    members: Members
    classes: tuple[Label, ...]
    device: torch.device
    columns: tuple[str, ...] | None  # Of a data frame.
    patch_sizes: tuple[int, ...] = ()
    rare_classes: tuple[Label, ...] = ()
    familiar: Familiar | None = None  # For novelty. Only heads that were fitted to frozen features have it.
    trained_on: np.ndarray | None = None  # The training items' fingerprints.
    validated_on: np.ndarray | None = None  # Those of the items that chose its settings.
    convergence_warnings: tuple[str, ...] = ()
    attachment: Attachment | None = None


@dataclass(eq=False)
class Method:
    """The settings that every method has.

    Args:
        backbone: Maps a batch to features. With None the inputs are the features.
        members: The number of members.
        seed: Decides all that is random.
        device: "cpu", "cuda", "mps" or "auto". With None the work stays where the backbone is.
        progress: Show progress bars on standard error.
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

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A dataclass writes its own long repr, unless the class itself has one.
        nearest = next(each for each in cls.__mro__ if issubclass(each, Method) and "__repr__" in vars(each))
        cls.__repr__ = nearest.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """The backbone's name, the members, and the settings that differ from their defaults."""
        changed = {
            each.name: value
            for each in fields(self)
            if each.init and (value := getattr(self, each.name)) is not each.default
            if not isinstance(value, str | int | float) or value != each.default
        }
        if isinstance(self.backbone, Backbone) and isinstance(self.backbone.module, nn.Identity):
            del changed["backbone"]
        shown = (f"{name}={_short(value)}" for name, value in ({"members": self.members} | changed).items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        classes: Any = None,
        groups: Any = None,
        validation: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learns from labelled items.

        Args:
            x: A tensor, an array, a dict of those, a list of images, or a data set or loader.
            y: A label for each item, unless `x` yields (input, label), or dicts with a "label" or "labels".
            classes: The columns, in order. By default the sorted labels.
            groups: A group for each item, such as its patient or site. Items of one group stay in one fold.
            validation: An (x, y) pair, data set or loader, on which the settings left open are chosen. Without it
                they are chosen on held-out folds.
            sample_weight: How many times each item counts, as in scikit-learn. The backbone must be frozen.

        Returns:
            The method itself.
        """
        return self._fit_to(Examples(x, y, classes, groups, validation, sample_weight))

    @standard_torch()
    def _fit_to(self, examples: Examples) -> Self:
        self._check()
        backbone = hashed_once(copy_of(self._backbone()))  # Its owner may go on to train the original.
        device = choose_device(self.device, backbone)
        with seeded(self.seed, device), recorded_warnings(only=ConvergenceWarning) as unconverged:
            members = self._fit_members(backbone, examples, device)
        self._fit = Fit(
            members,
            examples.classes,
            device,
            examples.train.columns,
            examples.train.patch_sizes,
            examples.rare_classes(),
            Familiar.of(examples.embedded) if examples.embedded and isinstance(members, LastLayerMembers) else None,
            examples.fingerprints(backbone),
            None if examples.validation is None else examples.validation.fingerprints,
            tuple(unconverged),
        )
        return self

    @property
    def classes(self) -> tuple[Label, ...]:
        """The labels, in the order of the logits."""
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

    def _see(self, logits: torch.Tensor, first: bool) -> None:
        """For members that were made elsewhere, and are known only by their logits."""

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        raise NotImplementedError


def _short(value: object) -> str:
    if isinstance(value, Backbone):
        return value.name
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return " ".join(reprlib.repr(value).split())


MethodT = TypeVar("MethodT", bound=Method)


def fit_of(method: object) -> Fit:
    if not isinstance(method, Method):
        raise InputError(f"Expected a fitted method, such as LLCM().fit(x, y), not {type(method).__name__}.")
    return method._fitted


def classes_for(method: Method, logits: torch.Tensor, first: bool = False) -> tuple[Label, ...]:
    """The classes of a batch of its logits. Members that were made elsewhere may learn them only here."""
    method._see(logits, first)
    return method.classes


def fits_on_features(method: Method) -> bool:
    return method._on_features()


def backbone_of(method: Method) -> Backbone:
    return method._backbone()


def with_fit(method: MethodT, fit: Fit | None) -> MethodT:
    """A copy with the same settings and another fit, or none."""
    method = copy.copy(method)
    method._fit = fit
    return method
