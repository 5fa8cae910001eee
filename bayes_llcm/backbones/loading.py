"""`load_backbone`: from a name to a backbone."""

import os
from pathlib import Path
from typing import Any, Literal, get_args

from bayes_llcm._common.runtime import seeded, standard_torch
from bayes_llcm.backbones import pretrained
from bayes_llcm.backbones.base import Backbone, Origin
from bayes_llcm.backbones.benthicnet import from_benthicnet
from bayes_llcm.backbones.huggingface import from_hugging_face
from bayes_llcm.backbones.layers import PretrainedBackbone
from bayes_llcm.backbones.networks import two_block_cnn
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError, check_choice, check_seed, first_line

Features = Literal["final", "layers"]
FEATURES = get_args(Features)
DEFAULT_BACKBONE = "facebook/dinov2-small"
_EXAMPLES = f"Names look like {DEFAULT_BACKBONE}, timm/resnet18.a1_in1k, torchvision/resnet50 or two-block-cnn."


@standard_torch()
def load_backbone(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE,
    *,
    features: Features = "final",
    revision: str | None = None,
    cache: bool = True,
    seed: int = 0,
    fast: bool = False,
) -> Backbone:
    """A pretrained network without its classifier, with its own preprocessing.

    Weights that cannot be had are an error, and none is filled at random.

    Args:
        name: "torchvision/MODEL", "timm/MODEL", a Hugging Face "OWNER/MODEL" or a folder that holds one, or
            the path of a BenthicNet ResNet-50 checkpoint. "two-block-cnn" is the LLCM paper's untrained CNN.
        features: "final" is the vector that the network's classifier would get, from the library's own
            resizing and central crop. "layers" adds what several depths see at the centre of the image. It
            sees the whole image, and a patch at its own size. "two-block-cnn" is the same under both.
        revision: A branch, tag or commit of a model on Hugging Face. The default is the latest. A saved model
            remembers the commit.
        cache: Whether to keep its features on disk, so that each image is seen once.
        seed: Draws the weights of "two-block-cnn".
        fast: Compute in half precision where the hardware has it, and decode large JPEGs at a reduced size.
            That changes predictions slightly.

    Returns:
        The backbone, to pass to a method or to `extract_features`.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> backbone = bl.load_backbone("two-block-cnn")  # The others download their weights on first use.
        >>> backbone(torch.rand(5, 1, 28, 28)).shape
        torch.Size([5, ...])
    """
    backbone = load_unchecked(name, features=features, revision=revision, cache=cache, seed=seed, fast=fast)
    if isinstance(backbone, PretrainedBackbone) and features == "layers":
        backbone.check_token_order()
    return backbone


def load_unchecked(
    name: Any, *, features: Features, revision: str | None, cache: bool = True, seed: int = 0, fast: bool = False
) -> Backbone:
    """For a saved model, which needs the features that it was fitted to, even if they pool the wrong places."""
    check_seed(seed)
    check_choice("features", features, FEATURES)
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"The backbone's name must be text, not {type(name).__name__}. {_EXAMPLES}")
    name = os.fspath(name)
    is_local = name.partition("/")[0] not in ("timm", "torchvision") and Path(name).exists()
    if revision is not None and (is_local or not _is_on_hugging_face(name)):
        raise InputError(f"Only a model on Hugging Face has revisions, and {name} is not one. Leave out revision.")
    with seeded(seed):  # Building a network draws random weights, even if they are then replaced.
        if name == "two-block-cnn":
            untrained = Backbone(two_block_cnn(), Preprocessing((28, 28), mean=(0.0,), std=(1.0,)), name=name)
            untrained.origin = Origin(name, pretrained=False)
            return untrained
        try:
            backbone = _load_pretrained(name, revision, any_size=features == "layers")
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
    backbone.origin = Origin(str(Path(name).resolve()) if is_local else name, pretrained=True, fast=fast)
    backbone.eval()
    if features == "layers":
        backbone.use_layers()
    return backbone


def _load_pretrained(name: str, revision: str | None, any_size: bool) -> PretrainedBackbone:
    library, _, model = name.partition("/")
    if library == "torchvision":
        return pretrained.from_torchvision(model)
    if library == "timm":
        return pretrained.from_timm(model, any_size)
    if Path(name).suffix in (".ckpt", ".pt", ".pth", ".safetensors") or Path(name).is_file():
        return from_benthicnet(Path(name))
    if (Path(name) / "open_clip_config.json").is_file() and not (Path(name) / "config.json").is_file():
        raise InputError(
            f"{name} is a folder of open_clip, which cannot be loaded. Use timm's copy of its image tower, such as "
            "timm/vit_base_patch16_clip_224.laion2b, or pass Backbone(model.visual, preprocess) in Python."
        )
    if (Path(name) / "config.json").is_file() or _is_on_hugging_face(name):
        return from_hugging_face(name, revision)
    if name and not model:
        return pretrained.from_bare_name(name, any_size)
    raise pretrained.UnknownName


def _is_on_hugging_face(name: str) -> bool:
    """Whether the name has the form OWNER/MODEL."""
    owner, _, model = name.partition("/")
    return bool(owner.strip(".") and model) and "/" not in model and owner not in ("timm", "torchvision")
