"""Small things that many studies use: messages, intervals and the name of the hardware."""

import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import bayes_llcm as bl


def of_known_classes(rows: np.ndarray, labels: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The rows whose class is among the training labels."""
    known = np.isin(labels[rows], np.unique(trained))
    if not known.all():
        say(
            f"Left out: {(~known).sum():,} held-out images of classes that training lacks, "
            f"such as {labels[rows][~known].tolist()[0]!r}"
        )
    return rows[known]


def groups_of(items: bl.Items) -> np.ndarray | None:
    """None unless there are several to resample."""
    return items.groups if items.groups is not None and len(set(items.groups)) > 1 else None


def interval(value: float, resampled: Sequence[float]) -> dict[str, float]:
    low, high = np.quantile(resampled, [0.025, 0.975])
    return {"value": float(value), "low": float(low), "high": float(high)}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def hardware(device: str = "cpu") -> str:
    if device != "cpu" and torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    name = models[0].partition(": ")[2] if models else platform.processor() or platform.machine()
    return f"{name}, {torch.get_num_threads()} of {os.cpu_count()} cores"
