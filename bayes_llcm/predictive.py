"""`PosteriorPredictive`: a fitted method in, a `MemberStack` out.

Each method imports what it alone needs, so that predicting loads little.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from torch import nn

from bayes_llcm._common.labels import Label, as_labels, to_columns
from bayes_llcm._common.runtime import Device, choose_device, standard_steps, standard_torch
from bayes_llcm.backbones.base import Preprocess
from bayes_llcm.backbones.extraction import feature_batches
from bayes_llcm.errors import (
    ConvergenceWarning,
    InputError,
    check_choice,
    check_count,
    check_positive,
    recorded_warnings,
    warn,
)
from bayes_llcm.inputs.source import Source
from bayes_llcm.members.base import Members
from bayes_llcm.methods.base import Fit, Method, classes_for, fit_of, with_fit
from bayes_llcm.stack import AVERAGES, Average, MemberStack, check_stack, concatenate, log_average, uncertainty_of

if TYPE_CHECKING:
    from bayes_llcm.decisions.ksigma import Decision
    from bayes_llcm.decisions.threshold import Threshold


class _FromFit(tuple[Any, ...]):
    """A setting that was left to the fit, so that `dataclasses.replace` with another method does not carry it over."""


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorPredictive:
    """Calls any fitted method on tensors, arrays, image files, data sets or loaders, and gives a `MemberStack`.

    For members that you made elsewhere, use `from_heads`, `from_modules`, `from_function` or `from_pyro`.

    Args:
        method: A fitted method. The predictive keeps this fit, whatever is fitted later.
        average: Whether its stacks average the members' "probs" or their "logits".
        temperature: Applied after the averaging. `calibrate` fits it.
        batch_size: Items a batch; by default one that suits the backbone and the device.
        device: "cpu", "cuda", "mps" or "auto". With None it runs where the method was fitted.
        progress: Show a progress bar on standard error.
        threshold: From `fit_threshold`. It is saved with the model, and `decide` goes by it.
        patch_sizes: For a model of image patches, their sides in pixels. By default those that were fitted.
        rare_classes: The classes that `decide` never accepts. By default those with fewer than three training
            examples.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> committee = bl.AnchoredLLCM(members=20).fit(x[::2], y[::2])
        >>> predictive = bl.PosteriorPredictive(committee).calibrate(x[1::2], y[1::2])
        >>> stack = predictive([[5.0, 3.4, 1.5, 0.2], [6.0, 2.7, 4.9, 1.7]])  # The second lies between two species.
        >>> predictive.decide(stack).accepted
        array([ True, False])
        >>> predictive.novelty([x[0], 10 * x[0]]).argmax().item()
        1
    """

    method: Method
    average: Average = "probs"
    temperature: float = 1.0
    _: KW_ONLY
    batch_size: int | None = None
    device: Device = None
    progress: bool = False
    threshold: "Threshold | None" = None
    patch_sizes: tuple[int, ...] | None = None
    rare_classes: tuple[Label, ...] | None = None

    def __post_init__(self) -> None:
        fit = fit_of(self.method)
        check_choice("average", self.average, AVERAGES)
        check_positive("temperature", self.temperature)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.threshold is not None and not hasattr(self.threshold, "accepts"):
            raise InputError(f"threshold must be what fit_threshold returns, not {self.threshold!r}.")
        choose_device(self.device)
        if not isinstance(self.patch_sizes, _FromFit | None):
            from bayes_llcm.inputs.patches import as_patch_sizes

            fit = replace(fit, patch_sizes=as_patch_sizes(self.patch_sizes) if self.patch_sizes else ())
        if not isinstance(self.rare_classes, _FromFit | None):
            rare = as_labels(self.rare_classes, "rare_classes")
            if len(rare) and not fit.classes:
                raise InputError("rare_classes needs the classes, which these members do not state. Pass classes= too.")
            columns = to_columns(rare, fit.classes, "rare_classes")
            fit = replace(fit, rare_classes=tuple(fit.classes[column] for column in columns))
        object.__setattr__(self, "method", with_fit(self.method, fit))
        for name in ("patch_sizes", "rare_classes"):
            is_given = not isinstance(getattr(self, name), _FromFit | None)
            object.__setattr__(self, name, (tuple if is_given else _FromFit)(getattr(fit, name)))

    @classmethod
    @standard_torch()
    def from_heads(
        cls,
        weight: Any,
        bias: Any,
        backbone: nn.Module | None = None,
        classes: Any = None,
        *,
        logit_norm: float | None = None,
        **settings: Any,
    ) -> Self:
        """Members that are linear heads on shared features: logits = weight · features + bias.

        Args:
            weight: (members, classes, features), as a tensor or an array. It is copied.
            bias: (members, classes), or None for zeros.
            backbone: Maps a batch to the features. It is copied. With None, the inputs are the features.
            classes: The label of each row of a head; by default 0, 1, 2 and so on.
            logit_norm: The τ with which `committee_loss` trained them, if any. Their logits z become z / (τ‖z‖).
            **settings: Those of `PosteriorPredictive`, such as `average`, `device` and `batch_size`.

        Returns:
            A predictive that saves whole, and then works in `predict` and `review`.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> weight, bias = torch.randn(10, 2, 4), torch.zeros(10, 2)
            >>> predictive = bl.PosteriorPredictive.from_heads(weight, bias, classes=["coral", "sand"])
            >>> predictive(torch.randn(5, 4)).probs.shape
            torch.Size([10, 5, 2])
        """
        from bayes_llcm.members.given import members_of_heads

        return cls._of(settings, members_of_heads(weight, bias, backbone, logit_norm), classes)

    @classmethod
    @standard_torch()
    def from_modules(
        cls, modules: Iterable[nn.Module], classes: Any = None, *, preprocess: Preprocess | None = None, **settings: Any
    ) -> Self:
        """Members that are trained classifiers.

        Args:
            modules: Each maps a batch to logits over (items, classes), or to an output that has such `logits`.
                One logit means two classes. The modules are copied, and run in evaluation mode.
            classes: The label of each logit; by default a Hugging Face model's `id2label`, or else 0, 1, 2 and so on.
            preprocess: From a PIL image to a tensor, for image files and PIL images. Networks from torchvision, timm
                or Hugging Face need it for those; others get RGB in [0, 1] by default.
            **settings: Those of `PosteriorPredictive`, such as `average`, `device` and `batch_size`.

        Returns:
            A predictive that saves the modules' weights. `load` needs modules with the same layers.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> nets = [torch.nn.Linear(4, 2) for _ in range(3)]  # Yours would be trained.
            >>> bl.PosteriorPredictive.from_modules(nets)(torch.randn(5, 4)).probs.shape
            torch.Size([3, 5, 2])
        """
        from bayes_llcm.backbones.huggingface import class_names
        from bayes_llcm.members.given import members_of_modules

        members = members_of_modules(modules, preprocess)
        classes = class_names(members.backbone) if classes is None else classes
        return cls._of(settings, members, classes, len(members.parts))

    @classmethod
    def from_function(
        cls,
        member_logits: Callable[[Any], Any],
        classes: Any = None,
        *,
        preprocess: Preprocess | None = None,
        **settings: Any,
    ) -> Self:
        """Members that are whatever a function computes.

        Args:
            member_logits: From a batch to logits over (members, items, classes), as a tensor or an array. The batch
                is a tensor or a dict of tensors, with floats in float32. A member must be the same in every call:
                the first batch runs twice, to check that.
            classes: The label of each logit; by default 0, 1, 2 and so on.
            preprocess: From a PIL image to a tensor, for image files and PIL images. `predict_survey` needs it.
            **settings: Those of `PosteriorPredictive`. `device` is where the function gets its batch.

        Returns:
            A predictive that cannot be saved, since it is code.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> weight = torch.randn(10, 4, 2)
            >>> bl.PosteriorPredictive.from_function(lambda batch: batch @ weight)(torch.randn(5, 4)).probs.shape
            torch.Size([10, 5, 2])
        """
        from bayes_llcm.members.given import members_of_function

        return cls._of(settings, members_of_function(member_logits, preprocess), classes)

    @classmethod
    @standard_torch()
    def from_pyro(
        cls,
        model: Callable[..., Any],
        guide: Callable[..., Any] | None = None,
        samples: Any = None,
        site: str = "logits",
        members: int = 100,
        classes: Any = None,
        *,
        seed: int = 0,
        **settings: Any,
    ) -> Self:
        """Members that are a Pyro model under draws of its latent sites. The draws are made once, and kept.

        Args:
            model: It is called as `model(batch)`, with a tensor or a dict of tensors.
            guide: A fitted guide, to draw from.
            samples: In place of a guide, a finished `MCMC`, or a dict of draws, by chain or not.
            site: A `pyro.deterministic` site over (items, classes), or the Categorical or Bernoulli site of the label.
            members: The number of draws from the guide, or the most samples that are used.
            classes: The label of each logit; by default 0, 1, 2 and so on, or for a `pyro_model` those of its fit.
            seed: Fixes the guide's draws.
            **settings: Those of `PosteriorPredictive`, such as `average` and `batch_size`.

        Returns:
            A predictive that cannot be saved, since the model is code.

        Examples:
            >>> import bayes_llcm as bl
            >>> import pyro, torch
            >>> def model(x):
            ...     weight = pyro.sample("weight", pyro.distributions.Normal(torch.zeros(4, 2), 1).to_event(2))
            ...     pyro.deterministic("logits", x @ weight)
            >>> predictive = bl.PosteriorPredictive.from_pyro(model, samples={"weight": torch.randn(10, 4, 2)})
            >>> predictive(torch.randn(5, 4)).probs.shape
            torch.Size([10, 5, 2])
        """
        from bayes_llcm.methods.pyro_members import pyro_members

        with recorded_warnings(only=ConvergenceWarning) as unconverged:
            drawn = pyro_members(model, guide, samples, site, members, seed=seed)
        classes = drawn.classes if classes is None else classes
        return cls._of(settings, drawn, classes, drawn.posterior.count(members), drawn.columns, tuple(unconverged))

    @classmethod
    def _of(cls, settings: dict[str, Any], members: Members, *about: Any) -> Self:
        from bayes_llcm.methods.given import GivenMembers

        for name in settings:
            check_choice("A setting", name, [each.name for each in fields(cls)[1:]])
        return cls(GivenMembers.of(members, *about), **settings)

    def __repr__(self) -> str:
        classes = len(fit_of(self.method).classes) or "unknown"
        budget = "" if self.threshold is None else f", max_error={self.threshold.max_error:g}"
        return (
            f"{type(self).__name__}({self.method!r}, classes={classes}, average={self.average!r}, "
            f"temperature={self.temperature:.4g}{budget})"
        )

    @property
    def classes(self) -> tuple[Label, ...]:
        """The labels, in the order of the stacks' columns."""
        return self.method.classes

    @standard_torch()
    def __call__(self, x: Any) -> MemberStack:
        """Every member's prediction for some items.

        Args:
            x: A tensor, an array, a dict of those, images, or a data set or loader that keeps their order.

        Returns:
            A stack over (members, items, classes), with this predictive's average and temperature.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> predictive = bl.PosteriorPredictive.from_heads(torch.randn(10, 2, 4), bias=None)
            >>> predictive(torch.randn(5, 4))
            MemberStack(members=10, items=5, classes=2, average='probs', temperature=1)
        """
        return concatenate(list(self.batches(x)))

    def batches(self, x: Any) -> Iterator[MemberStack]:
        """Predicts a batch at a time, for more items than fit in memory.

        Args:
            x: The items, as for calling the predictive.

        Returns:
            An iterator with a stack for each batch, in order.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> predictive = bl.PosteriorPredictive.from_heads(torch.randn(10, 2, 4), bias=None, batch_size=100)
            >>> [len(stack) for stack in predictive.batches(torch.randn(250, 4))]
            [100, 100, 50]
        """
        source = Source(x)
        source.require_order("the stack")
        return (stack for stack, _ in self._stacks(source))

    @standard_torch()
    def calibrate(self, x: Any, y: Any = None, average: Average | Literal["auto"] | None = None) -> Self:
        """Fits the temperature on held-out items.

        Args:
            x: Items that the members were not fitted to.
            y: Their labels, unless `x` holds them.
            average: "probs", "logits", or "auto" for the one with the lower NLL after its temperature.
                By default this predictive's own.

        Returns:
            A new predictive, with that average and temperature.
        """
        from bayes_llcm.metrics.averaging import choose_averaging

        average = self.average if average is None else average
        check_choice("average", average, (*AVERAGES, "auto"))
        known = fit_of(self.method).members.backbone.trained_on
        source = Source(x, y, labelled=True, hashed=len(known) > 0)
        if source.labels is not None and fit_of(self.method).classes:
            to_columns(source.labels, self.classes)
        tried: dict[Any, list[torch.Tensor]] = {each: [] for each in AVERAGES if average in (each, "auto")}
        labels: list[Any] = []
        for stack, own_labels in self._stacks(source):
            labels.append(own_labels)
            for each, parts in tried.items():
                parts.append(log_average(stack.using(average=each)))
        if len(known) and (seen := source.among(known).sum()):
            raise InputError(f"{seen:,} of these items trained the backbone. Calibrate on items that it has not seen.")
        truth = torch.from_numpy(to_columns(np.concatenate(labels), self.classes))
        best = choose_averaging({each: torch.cat(parts) for each, parts in tried.items()}, truth)
        return replace(self, average=best.average, temperature=best.temperature)

    @standard_torch()
    def as_module(self, *, decide: bool = False) -> nn.Module:
        """The members as a module of their own, for gradients, `torch.compile`, `torch.export` and ONNX.

        Args:
            decide: Include the averaging, the temperature and the rule of `decide`. The module then gives each
                item's label as a position in `classes`, whether it is accepted, and its probabilities.

        Returns:
            A module from a preprocessed tensor or dict of tensors, by default to logits over (members, items,
            classes). It has frozen copies of the weights, and stays in evaluation mode.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> predictive = bl.PosteriorPredictive.from_heads(torch.randn(10, 2, 4), bias=None)
            >>> inputs = torch.randn(5, 4, requires_grad=True)
            >>> predictive.as_module()(inputs).softmax(-1).var(0).sum().backward()
            >>> inputs.grad.shape  # What the members' disagreement depends on.
            torch.Size([5, 4])
        """
        from bayes_llcm.backbones.copies import private_copy
        from bayes_llcm.decisions.module import Deciding
        from bayes_llcm.members.modules import MemberLogits

        module = fit_of(self.method).members.module(self._device)
        module = MemberLogits(private_copy(module, "The backbone")).requires_grad_(False)
        if not decide:
            return module
        never = (*(self.rare_classes or ()), *(self.threshold.never if self.threshold else ()))
        allowed = torch.tensor([label not in never for label in self.classes], device=self._device)
        return Deciding(module, self.average, self.temperature, self.threshold, allowed)

    @standard_torch()
    def decide(self, stack: MemberStack, k: float | None = None) -> "Decision":
        """Which labels to accept. This is the rule of `predict` and `review`; it never accepts a rare class.

        Args:
            stack: What this predictive gave for some items.
            k: Accept where the critical k is above this. It is refused for members with next to no spread.
                By default the `threshold` decides. Without one, a label needs a confidence of at least 0.9 and a
                critical k above 2.

        Returns:
            Each item's `label`, whether it is `accepted`, its `critical_k`, and the `score` that the rule judged.
        """
        from bayes_llcm.decisions.rule import decide_by_default, decide_by_k
        from bayes_llcm.decisions.threshold import decide_by

        check_stack(stack)
        if stack.classes != self.classes:
            raise InputError("The stack's classes are not this predictive's. Pass a stack that it gave.")
        stack, never = stack.using(average=self.average, temperature=self.temperature), self.rare_classes or ()
        if k is not None:
            return decide_by_k(stack, k, never)
        return decide_by_default(stack, never) if self.threshold is None else decide_by(self.threshold, stack, never)

    @standard_torch()
    def novelty(self, x: Any) -> np.ndarray:
        """How unlike the training data each item is, for finding classes or conditions that the model never saw.

        It is the cosine distance to the nearest training item, in features whitened by their spread within classes,
        plus a fifth of the entropy of the members' mean probabilities, which grows as the members disagree.

        Args:
            x: The items, as for calling the predictive.

        Returns:
            A number for each item; larger is less familiar. Judge it beside those of held-out familiar items.
        """
        fit, source, scores = fit_of(self.method), Source(x), []
        if fit.familiar is None:
            raise InputError(
                "novelty needs the training items' features, which only a last-layer method that was fitted by this "
                'release keeps. Fit one, or rank by predictive(x).to_frame()["entropy"].'
            )
        source.require_order("the scores")
        _prepare(source, fit)
        readout = fit.members.readout(self._device)
        for batch in feature_batches(fit.members.backbone, source, self.batch_size, self._device, self.progress):
            with torch.no_grad():
                stack = MemberStack(readout(batch.features), "logits", fit.classes)
            scores.append(fit.familiar.neighbours.novelty(batch.features, uncertainty_of(stack).entropy))
        return np.concatenate(scores)

    @standard_torch()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as a folder, for `load`.

        Args:
            path: The folder. An earlier model there is replaced, and any other folder is refused.

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> predictive = bl.PosteriorPredictive.from_heads(torch.randn(10, 2, 4), bias=None)
            >>> predictive.save("model")
        """
        from bayes_llcm.storage.model import save_model

        threshold = self.threshold and asdict(self.threshold)
        settings = {"average": self.average, "temperature": float(self.temperature), "threshold": threshold}
        subclass = None if type(self) is PosteriorPredictive else type(self).__name__
        save_model(Path(path), self.method, {**settings, "predictive_subclass": subclass})

    @property
    def _device(self) -> torch.device:
        return fit_of(self.method).device if self.device is None else choose_device(self.device)

    @standard_steps
    def _stacks(self, source: Source) -> Iterator[tuple[MemberStack, np.ndarray | None]]:
        fit = fit_of(self.method)
        _prepare(source, fit)
        for message in fit.convergence_warnings:
            warn(message, ConvergenceWarning)
        done = 0
        for batch in fit.members.batches(source, self.batch_size, self._device, self.progress):
            logits = batch.logits.contiguous()
            if not logits.sum().isfinite() and not logits.isfinite().all():
                row = done + int((~logits.isfinite()).any(2).any(0).nonzero()[0])
                raise InputError(f"Row {row} of x gives logits that are not finite. Check that item's values.")
            classes = classes_for(self.method, logits, first=not done)
            done += logits.shape[1]
            yield MemberStack(logits, "logits", classes, self.average, self.temperature), batch.labels


def _prepare(source: Source, fit: Fit) -> None:
    source.require_columns(fit.columns)
    if getattr(fit.members.backbone, "layers", None) is not None:  # These features see a patch at its own size.
        source.expect_patches(fit.patch_sizes)
