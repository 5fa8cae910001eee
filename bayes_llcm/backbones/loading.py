"""`load_backbone`: from a name to a backbone."""

import os
from pathlib import Path

from bayes_llcm._runtime import seeded, standard_torch
from bayes_llcm.backbones import pretrained
from bayes_llcm.backbones.base import Backbone, Origin
from bayes_llcm.backbones.benthicnet import from_benthicnet
from bayes_llcm.backbones.networks import two_block_cnn
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError, check_seed, first_line

DEFAULT_BACKBONE = "facebook/dinov2-small"
_EXAMPLES = f"Names look like {DEFAULT_BACKBONE}, timm/resnet18.a1_in1k, torchvision/resnet50 or two-block-cnn."


@standard_torch()
def load_backbone(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE, *, cache: bool = True, seed: int = 0, fast: bool = False
) -> Backbone:
    """A pretrained network without its classifier, with its own preprocessing.

    `name` is "torchvision/MODEL", "timm/MODEL", a Hugging Face "OWNER/MODEL" or a folder that holds one,
    or the path of a BenthicNet ResNet-50 checkpoint.
    Weights that cannot be had are an error. Only "two-block-cnn" is untrained, with weights from `seed`.
    `cache=False` keeps its features off the disk. `fast` computes them in half precision where the hardware
    has it, from large JPEGs decoded at a reduced size; that changes predictions slightly.
    """
    check_seed(seed)
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"The backbone's name must be text, not {type(name).__name__}. {_EXAMPLES}")
    name = os.fspath(name)
    with seeded(seed):  # Building a network draws random weights, even if they are then replaced.
        if name == "two-block-cnn":
            backbone = Backbone(two_block_cnn(), Preprocessing((28, 28), mean=(0.0,), std=(1.0,)), name=name)
            backbone.origin = Origin(name, pretrained=False)
            return backbone
        try:
            backbone = _load_pretrained(name)
        except pretrained.UnknownName as error:
            raise InputError(f"Unknown backbone {name!r}. {error}{_EXAMPLES}") from None
        except InputError:
            raise
        except Exception as error:  # Each hub client has errors of its own, which change between versions.
            raise InputError(
                f"Cannot load the weights of the backbone {name!r} ({first_line(error)}). "
                f"Check the name and the network connection. {_EXAMPLES}"
            ) from error
    backbone.name, backbone.cache = name, cache
    is_local = name.partition("/")[0] not in ("timm", "torchvision") and Path(name).exists()
    backbone.origin = Origin(str(Path(name).resolve()) if is_local else name, pretrained=True, fast=fast)
    return backbone.eval()


def _load_pretrained(name: str) -> Backbone:
    library, _, model = name.partition("/")
    if library == "torchvision":
        return pretrained.from_torchvision(model)
    if library == "timm":
        return pretrained.from_timm(model)
    if Path(name).suffix in (".ckpt", ".pt", ".pth", ".safetensors") or Path(name).is_file():
        return from_benthicnet(Path(name))
    if (Path(name) / "config.json").is_file() or (library.strip(".") and model and "/" not in model):
        return pretrained.from_hugging_face(name)
    if name and not model:
        return pretrained.from_bare_name(name)
    raise pretrained.UnknownName
