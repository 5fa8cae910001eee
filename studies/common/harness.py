"""What every study shares: its flags, and its JSON, tables and figures on disk."""

import argparse
import contextlib
import hashlib
import importlib.metadata
import io
import json
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

import bayes_llcm as bl

Result = dict[str, Any]
_PACKAGES = ("bayes-llcm", "torch", "torchvision", "pyro-ppl", "arviz", "numpy", "scikit-learn")


def parser(description: str | None, data_help: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--budget", choices=["paper", "laptop", "smoke"], default="laptop")
    flags.add_argument("--data", type=Path, help=data_help)
    flags.add_argument("--out", type=Path, default=Path("runs/studies"), help="Studies share the networks in it.")
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--device", default="auto")
    return flags


@dataclass(frozen=True)
class Study:
    name: str
    flags: argparse.Namespace
    variant: str = ""

    @property
    def fitting(self) -> dict[str, Any]:
        """Arguments for every method."""
        return {"seed": self.flags.seed, "device": self.flags.device, "progress": True}

    @property
    def training(self) -> dict[str, Any]:
        """Arguments for a method that trains its backbone."""
        return self.fitting | {"checkpoint": self.flags.out / "networks"}

    @property
    def data(self) -> str | None:
        return self.flags.data.resolve().name if self.flags.data else None

    def path(self, ending: str) -> Path:
        """A result for other data or another seed is not replaced: the new one's name gains both."""
        name = "-".join(filter(None, (self.name, self.variant, self.flags.budget)))
        with contextlib.suppress(OSError, ValueError, KeyError):
            earlier = json.loads((self.flags.out / f"{name}.json").read_text())
            if (earlier["data"], earlier["seed"]) != (self.data, self.flags.seed):
                name += f"-{self.data or 'default'}-{self.flags.seed}"
        return self.flags.out / (name + ending)

    def earlier(self) -> Result:
        """The results of the last run on this data, for a run that repeats only a part of it."""
        path, about = self.path(".json"), self.record(None, {})
        record = json.loads(path.read_text()) if path.exists() else {}
        return {key: value for key, value in record.items() if key not in about}

    def remembered(
        self,
        name: str,
        settings: object,
        data: Iterable[tuple[Any, Any]],
        work: Callable[[], Result],
        any_library: bool = False,
    ) -> Result:
        """The result of `work`, from the disk if it has been done with these settings and (inputs, labels).

        A changed library gives a new result, unless `any_library` says that the old one holds.
        """
        identity = hashlib.sha256(repr((self.flags.seed, settings)).encode())
        for source in () if any_library else sorted(Path(bl.__file__).parent.rglob("*.py")):
            identity.update(source.read_bytes())
        for inputs, labels in data:
            identity.update(inputs.contiguous().numpy().data)
            identity.update(repr(list(labels)).encode())
        path = self.flags.out / "networks" / f"{name}-{identity.hexdigest()[:24]}.json"
        with contextlib.suppress(OSError, ValueError):
            return json.loads(path.read_text())
        result = _plain(work())
        path.parent.mkdir(exist_ok=True)
        write_json(path, result)
        return result

    def figure(self, name: str, figure: Figure) -> None:
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=100)
        write(self.path(f"-{name}.png"), content.getvalue())

    def record(self, settings: Any, results: Result) -> Result:
        about = {
            "study": self.name,
            "budget": self.flags.budget,
            "seed": self.flags.seed,
            "data": self.data,
            "settings": settings,
            "versions": {name: importlib.metadata.version(name) for name in _PACKAGES},
            "python": platform.python_version(),
            "hardware": hardware(self.flags.device),
        }
        return _plain(about | results)

    def finish(self, settings: Any, results: Result, tables: Callable[[Result], dict[str, str]]) -> None:
        record = self.record(settings, results)
        write_json(self.path(".json"), record)
        text = "\n\n".join(f"## {title}\n\n{table}" for title, table in tables(record).items()) + "\n"
        write(self.path(".md"), text.encode())
        print(text)


def run(main: Callable[[argparse.Namespace], None], flags: argparse.ArgumentParser) -> None:
    arguments = flags.parse_args()
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        main(arguments)
    except (bl.InputError, OSError) as error:
        flags.exit(2, f"Error: {error}\n")
    except KeyboardInterrupt:
        flags.exit(130, "Stopped. Run the same command to resume.\n")


def dataset(flags: argparse.Namespace) -> Any:
    """The images at --data, in three splits."""
    data = bl.load_dataset(flags.data, images=getattr(flags, "images", None)).with_splits(flags.seed)
    for reason, names in data.left_out.items():
        say(f"Left out: {len(names):,}. {reason}, such as {names[0]}")
    return data


def of_known_classes(rows: np.ndarray, labels: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The rows whose class is among the training labels."""
    known = np.isin(labels[rows], np.unique(trained))
    if not known.all():
        say(
            f"Left out: {(~known).sum():,} held-out images of classes that training lacks, "
            f"such as {labels[rows][~known].tolist()[0]!r}"
        )
    return rows[known]


def interval(value: float, resampled: Sequence[float]) -> dict[str, float]:
    low, high = np.quantile(resampled, [0.025, 0.975])
    return {"value": float(value), "low": float(low), "high": float(high)}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def hardware(device: str = "cpu") -> str:
    if device != "cpu" and torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    name = models[0].partition(": ")[2] if models else platform.processor() or platform.machine()
    return f"{name}, {torch.get_num_threads()} of {os.cpu_count()} cores"


def write(path: Path, content: bytes) -> None:
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    scratch.write_bytes(content)
    scratch.replace(path)


def write_json(path: Path, value: Any) -> None:
    write(path, (json.dumps(_plain(value), separators=(",", ":")) + "\n").encode())


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
