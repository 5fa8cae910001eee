"""BenthicNet's ResNet-50 checkpoints: Lightning files that also hold projectors and classifiers."""

import pickle
from pathlib import Path

import torch
from torch import nn

from bayes_llcm.backbones.layers import PretrainedBackbone
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError, first_line

_PREFIXES = ("backbone.", "encoder.")
_PREPROCESSING = Preprocessing(256, (224, 224), (0.359, 0.413, 0.386), (0.219, 0.215, 0.209))


def from_benthicnet(path: Path) -> PretrainedBackbone:
    from torchvision.models import resnet50

    stored = _state_dict(path)
    network = resnet50()
    network.fc = nn.Identity()
    needed = {name: each.shape for name, each in network.state_dict().items() if "num_batches_tracked" not in name}

    def lacking(prefix: str) -> list[str]:
        return [name for name, shape in needed.items() if getattr(stored.get(prefix + name), "shape", None) != shape]

    prefix = min(_PREFIXES, key=lambda prefix: len(lacking(prefix)))
    if missing := lacking(prefix):
        raise InputError(
            f"{path} lacks {len(missing)} of ResNet-50's {len(needed)} weights, such as {prefix}{missing[0]}. "
            "Pass a BenthicNet ResNet-50 checkpoint."
        )
    if f"{prefix}layer3.6.conv1.weight" in stored:
        raise InputError(f"{path} holds a deeper network than ResNet-50. Pass a BenthicNet ResNet-50 checkpoint.")
    network.load_state_dict({name: stored[prefix + name] for name in needed}, strict=False)
    return PretrainedBackbone(network, _PREPROCESSING)


def _state_dict(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist. Check its path.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a checkpoint, or holds objects that could run code when loaded. "
            'If you trust it, save its "state_dict" entry alone, and pass that file.'
        ) from error
    except (OSError, RuntimeError, EOFError, ValueError, KeyError, IndexError) as error:
        raise InputError(f"Cannot read the checkpoint {path} ({first_line(error)}). Get it again.") from error
    stored = content.get("state_dict", content) if isinstance(content, dict) else None
    return stored if isinstance(stored, dict) else {}
