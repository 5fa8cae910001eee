"""`PosteriorPredictive`: a fitted method in, a `MemberStack` out."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bayes_llcm._labels import Label, to_columns
from bayes_llcm._runtime import Device, choose_device
from bayes_llcm.data.source import Source
from bayes_llcm.errors import InputError, check_choice, check_count, check_positive
from bayes_llcm.methods.base import Method, fit_of
from bayes_llcm.scoring.risk import Threshold
from bayes_llcm.scoring.temperature import temperature_of
from bayes_llcm.stack import AVERAGES, Average, MemberStack, concatenate, log_average
from bayes_llcm.storage.folder import damaged, read_labels, read_model, write_model
from bayes_llcm.storage.methods import decode, encode


@dataclass(frozen=True, eq=False)
class PosteriorPredictive:
    """Calls any fitted method on tensors, arrays, image files, data sets or loaders.

    Its stacks carry `average` and `temperature`. It keeps the fit that it was made with, whatever is
    fitted later. With `device=None` it runs where the method was fitted. A `threshold` is saved with it,
    for `predict` and `review`.
    """

    method: Method
    average: Average = "probs"
    temperature: float = 1.0
    _: KW_ONLY
    batch_size: int | None = None
    device: Device = None
    progress: bool = False
    threshold: Threshold | None = None
    _about: Mapping[str, Any] = field(default_factory=dict, repr=False)  # What `fit` tells `predict`.
    _labels: Callable[[], bytes | None] | None = field(default=None, repr=False)  # A `LabelSet`, read on demand.

    def __post_init__(self) -> None:
        fit_of(self.method)
        check_choice("average", self.average, AVERAGES)
        check_positive("temperature", self.temperature)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if not isinstance(self.threshold, Threshold | None):
            raise InputError(f"threshold must be what fit_threshold returns, not {self.threshold!r}.")
        choose_device(self.device)
        object.__setattr__(self, "method", copy.copy(self.method))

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder for `load`. It replaces an earlier model, and refuses a folder that holds anything else."""
        record, tensors = encode(self.method)
        prediction = {"average": self.average, "temperature": float(self.temperature), "about": dict(self._about)}
        record["threshold"] = self.threshold and asdict(self.threshold)
        write_model(Path(path), record | prediction, tensors, self._labels and self._labels())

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
    record, tensors = read_model(Path(path))
    try:
        method = decode(record, tensors, backbone)
        return PosteriorPredictive(
            method,
            record["average"],
            record["temperature"],
            device=device,
            _about=record["about"],
            threshold=Threshold(**record["threshold"]) if record.get("threshold") else None,
            _labels=partial(read_labels, Path(path).absolute(), record.get("labels")),
        )
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise damaged(Path(path), error) from error
