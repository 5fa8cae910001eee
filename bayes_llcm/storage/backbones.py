"""A backbone in a saved model: by its identity, and with its weights too if we trained it."""

import copy
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from bayes_llcm._runtime import digest
from bayes_llcm.backbones.base import Backbone, as_backbone, weights_digest
from bayes_llcm.backbones.loading import load_backbone
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.storage.folder import Tensors


def describe(backbone: Backbone, prefix: str, tensors: Tensors) -> dict[str, Any]:
    # Those that we cannot build with the same weights again.
    stored = backbone.origin.trained or backbone.origin.pretrained is False
    if stored:
        tensors |= {f"{prefix}/{name}": weight for name, weight in backbone.module.state_dict().items()}
    plain = isinstance(backbone.preprocess, Preprocessing)
    return {
        "name": backbone.name,
        "loaded_as": backbone.origin.loaded_as,
        "identity": type(backbone.module) is nn.Identity and plain,
        "fast": backbone.origin.fast,
        "trained": backbone.origin.trained,
        "stored_as": prefix if stored else None,
        "weights_sha256": weights_digest(backbone),
        "layers_sha256": _layers_digest(backbone),
        "preprocessing": asdict(backbone.preprocess) if isinstance(backbone.preprocess, Preprocessing) else None,
    }


def rebuild(saved: dict[str, Any], given: nn.Module | None, tensors: Tensors) -> Backbone:
    name, is_ours = saved["name"], saved["loaded_as"] is not None
    if given is not None:
        backbone = copy.copy(as_backbone(given))
    elif is_ours:
        try:
            backbone = load_backbone(saved["loaded_as"])
        except InputError as error:
            raise InputError(f"{error} The model needs it. If it has moved, pass --backbone, or backbone=.") from error
    elif saved["identity"]:
        backbone = as_backbone(None)
    else:
        raise InputError(f"The model was fitted on a backbone of your own, {name}. Use bl.load(path, backbone=module).")
    if not is_ours and _layers_digest(backbone) != saved["layers_sha256"]:
        raise InputError(
            f"This backbone's layers are not those of {name}, on which the model was fitted. Pass that one."
        )
    if (prefix := saved["stored_as"]) is not None:
        backbone = copy.deepcopy(backbone)
        weights = {
            key.removeprefix(f"{prefix}/"): each for key, each in tensors.items() if key.startswith(f"{prefix}/")
        }
        try:
            backbone.module.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"The model's weights do not fit this backbone ({first_line(error)}). Pass {name}."
            ) from error
        backbone.eval()
    elif weights_digest(backbone) != saved["weights_sha256"]:
        raise InputError(
            f"This backbone's weights are not those of the {name} on which the model was fitted. Pass those."
        )
    if saved["preprocessing"] is not None:
        settings: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in saved["preprocessing"].items()
        }
        backbone.preprocess = Preprocessing(**settings)
    elif not is_ours and isinstance(backbone.preprocess, Preprocessing):
        raise InputError(
            "The model was fitted with a transform of your own. Pass backbone=bl.Backbone(module, transform)."
        )
    origin = replace(backbone.origin, fast=saved["fast"], trained=False)
    backbone.origin = origin.after_training() if saved["trained"] else origin
    return backbone


def _layers_digest(backbone: Backbone) -> str:
    return digest(*(type(layer).__name__ for layer in backbone.module.modules() if not list(layer.children())))
