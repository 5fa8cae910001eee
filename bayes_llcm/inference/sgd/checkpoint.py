"""A network's training after each epoch, on disk: to resume it, or to share it between fits."""

import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from bayes_llcm._common.files import parse_json, write_bytes
from bayes_llcm.errors import first_line, warn


@dataclass
class TrainingState:
    epochs: int = 0
    best_epoch: int = 0
    best_nll: float = math.inf
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)


class Checkpoint:
    """Named by all that decides the training, so a change of data or settings never finds a stale one."""

    def __init__(self, folder: str | os.PathLike[str], identity: str) -> None:
        self._path = Path(folder) / f"{identity[:32]}.safetensors"

    def store(self, network: nn.Module, optimizer: torch.optim.Optimizer, progress: TrainingState) -> None:
        parts = {"network": network.state_dict(), "best": progress.best_weights}
        parts |= {str(number): state for number, state in optimizer.state_dict()["state"].items()}
        tensors = {
            f"{part}/{name}": tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for part, named in parts.items()
            for name, tensor in named.items()
        }
        header = json.dumps([progress.epochs, progress.best_epoch, progress.best_nll])
        write_bytes(self._path, safetensors.torch.save(tensors, {"progress": header}))

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> TrainingState:
        if not self._path.is_file():
            return TrainingState()
        parts: dict[str, dict[str, torch.Tensor]] = {"best": {}}
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                epochs, best_epoch, best_nll = parse_json(file.metadata()["progress"])
                for key in file.keys():  # noqa: SIM118
                    part, _, name = key.partition("/")
                    # A copy: the tensor itself maps the file, and Windows refuses to replace a mapped file.
                    parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
            weights, best = parts.pop("network"), parts.pop("best")
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            warn(f"The checkpoint {self._path} is damaged ({first_line(error)}), so training starts again.")
            return TrainingState()
        network.load_state_dict(weights)
        parameters = [weight for group in optimizer.param_groups for weight in group["params"]]
        # Fused optimisers need each moment laid out in memory as its weight is.
        state = {
            int(number): {
                name: torch.empty_like(parameters[int(number)]).copy_(tensor) if name != "step" else tensor
                for name, tensor in named.items()
            }
            for number, named in parts.items()
        }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return TrainingState(epochs, best_epoch, best_nll, best)
