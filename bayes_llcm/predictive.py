"""`PosteriorPredictive`: a fitted method in, a `MemberStack` out."""

import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bayes_llcm._labels import Label, as_labels, to_columns
from bayes_llcm._runtime import Device, choose_device
from bayes_llcm.data.patches import as_patch_sizes
from bayes_llcm.data.source import Source
from bayes_llcm.errors import InputError, check_choice, check_count, check_positive
from bayes_llcm.methods.base import Method, fit_of, with_fit
from bayes_llcm.scoring.decision import DEFAULT_K, decide
from bayes_llcm.scoring.ksigma import Decision, just_above
from bayes_llcm.scoring.risk import Threshold, decide_by
from bayes_llcm.scoring.temperature import temperature_of
from bayes_llcm.stack import AVERAGES, Average, MemberStack, check_stack, concatenate, log_average
from bayes_llcm.storage.folder import damaged
from bayes_llcm.storage.model import load_model, save_model


@dataclass(frozen=True, eq=False)
class PosteriorPredictive:
    """Calls any fitted method on tensors, arrays, image files, data sets or loaders, and gives a `MemberStack`.

    Args:
        method: A fitted method. The predictive keeps this fit, whatever is fitted later.
        average: Whether its stacks average the members' "probs" or their "logits".
        temperature: Applied after the averaging. `calibrate` fits it.
        batch_size: Items a batch; by default one that suits the backbone and the device.
        device: "cpu", "cuda", "mps" or "auto". With None it runs where the method was fitted.
        progress: Show a progress bar on standard error.
        threshold: From `fit_threshold`. It is saved with the model, and `decide` goes by it.
        patch_sizes: The sides of a point's patches in pixels, which `predict_survey` cuts from new photos.
            By default those of the points that were fitted.
        rare_classes: The classes that `decide` never accepts. By default those that training saw in fewer than
            three photos.
    """

    method: Method
    average: Average = "probs"
    temperature: float = 1.0
    _: KW_ONLY
    batch_size: int | None = None
    device: Device = None
    progress: bool = False
    threshold: Threshold | None = None
    patch_sizes: tuple[int, ...] | None = None
    rare_classes: tuple[Label, ...] | None = None

    def __post_init__(self) -> None:
        fit = fit_of(self.method)
        check_choice("average", self.average, AVERAGES)
        check_positive("temperature", self.temperature)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if not isinstance(self.threshold, Threshold | None):
            raise InputError(f"threshold must be what fit_threshold returns, not {self.threshold!r}.")
        choose_device(self.device)
        if self.patch_sizes is not None:
            fit = replace(fit, patch_sizes=as_patch_sizes(self.patch_sizes) if self.patch_sizes else ())
        if self.rare_classes is not None:
            columns = to_columns(as_labels(self.rare_classes, "rare_classes"), fit.classes, "rare_classes")
            fit = replace(fit, rare_classes=tuple(fit.classes[column] for column in columns))
        object.__setattr__(self, "method", with_fit(self.method, fit))
        object.__setattr__(self, "patch_sizes", fit.patch_sizes)
        object.__setattr__(self, "rare_classes", fit.rare_classes)

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.method.classes

    def __call__(self, x: Any) -> MemberStack:
        return concatenate(list(self.batches(x)))

    def batches(self, x: Any) -> Iterator[MemberStack]:
        """A stack for each batch, in order, for more items than fit in memory."""
        source = Source(x)
        source.require_order("the stack")
        return (stack for stack, _ in self._stacks(source))

    def calibrate(self, x: Any, y: Any = None) -> "PosteriorPredictive":
        """A new predictive, with the temperature that suits these held-out items best."""
        source = Source(x, y, labelled=True)
        if source.labels is not None:
            to_columns(source.labels, self.classes)
        averages, labels = zip(*((log_average(stack), labels) for stack, labels in self._stacks(source)), strict=True)
        truth = torch.from_numpy(to_columns(np.concatenate(labels), self.classes))
        return replace(self, temperature=temperature_of(torch.cat(averages), truth))

    def decide(self, stack: MemberStack, k: float | None = None) -> Decision:
        """Which labels to accept. This is the rule of `predict` and `review`; it never accepts a rare class.

        Args:
            stack: What this predictive gave for some items.
            k: Accept where the critical k is above this. By default the `threshold` decides, or without one a k of 2.

        Returns:
            Each item's `label`, whether it is `accepted`, its `critical_k`, and the `score` that the rule judged.
        """
        check_stack(stack)
        if stack.classes != self.classes:
            raise InputError("The stack's classes are not this predictive's. Pass a stack that it gave.")
        if k is None and self.threshold is not None:
            return decide_by(self.threshold, stack, self.rare_classes or ())
        least = just_above(DEFAULT_K if k is None else k)
        return decide(stack.using(average=self.average), "critical_k", least, self.rare_classes or ())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the folder `path`, for `load`. It replaces an earlier model, and refuses any other folder."""
        threshold = self.threshold and asdict(self.threshold)
        settings = {"average": self.average, "temperature": float(self.temperature), "threshold": threshold}
        save_model(Path(path), self.method, settings)

    def _stacks(self, source: Source) -> Iterator[tuple[MemberStack, np.ndarray | None]]:
        fit = fit_of(self.method)
        source.require_columns(fit.columns)
        device = fit.device if self.device is None else choose_device(self.device)
        done = 0
        for batch in fit.members.batches(source, self.batch_size, device, self.progress):
            logits = batch.logits.contiguous()
            if not logits.sum().isfinite() and not logits.isfinite().all():
                row = done + int((~logits.isfinite()).any(2).any(0).nonzero()[0])
                raise InputError(f"Row {row} of x gives logits that are not finite. Check that item's values.")
            done += logits.shape[1]
            yield MemberStack(logits, "logits", fit.classes, self.average, self.temperature), batch.labels


def load(
    path: str | os.PathLike[str], backbone: nn.Module | None = None, *, device: Device = None
) -> PosteriorPredictive:
    """What `PosteriorPredictive.save` or `bayes-llcm fit` wrote. Nothing in the folder is run.

    A backbone of your own must be passed again. It is checked by hash; if the fit trained it, only its layers count.
    """
    try:
        method, record = load_model(Path(path), backbone)
        threshold = Threshold(**record["threshold"]) if record.get("threshold") else None
        return PosteriorPredictive(method, record["average"], record["temperature"], device=device, threshold=threshold)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise damaged(Path(path), error) from error
