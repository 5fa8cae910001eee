"""A backbone in a saved model: by its identity, and with those of its weights that we trained."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bayes_llcm._common.runtime import digest, seeded
from bayes_llcm._common.torch_internals import uncompiled_name
from bayes_llcm.backbones.base import Backbone, as_backbone, copy_of, hashed_once, weight_digests
from bayes_llcm.backbones.huggingface import HuggingFaceBackbone
from bayes_llcm.backbones.layers import Layers, PretrainedBackbone, layers_of
from bayes_llcm.backbones.loading import Features, load_unchecked
from bayes_llcm.backbones.preprocessing import Preprocessing, UnknownPreprocessing
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.storage.folder import Tensors
from bayes_llcm.storage.paths import path_from, relative_path


def describe(backbone: Backbone, prefix: str, tensors: Tensors) -> dict[str, Any]:
    # Those that we cannot build with the same weights again.
    stored = backbone.origin.trained or backbone.origin.pretrained is False
    if stored:
        weights = (
            backbone.checkpoint_weights() if isinstance(backbone, HuggingFaceBackbone) else backbone.module.state_dict()
        )
        unchanged = backbone.origin.unchanged
        tensors |= {
            f"{prefix}/{key}": each for key, each in weights.items() if not unchanged or digest(each) not in unchanged
        }
        tensors[f"trained_on/{prefix}"] = torch.from_numpy(backbone.trained_on)
    plain, layers = isinstance(backbone.preprocess, Preprocessing), layers_of(backbone)
    record: dict[str, Any] = {
        "name": backbone.name,
        "loaded_as": backbone.origin.loaded_as,
        "identity": type(backbone.module) is nn.Identity and plain,
        "fast": backbone.origin.fast,
        "trained": backbone.origin.trained,
        "stored_as": prefix if stored else None,
        "only_tuned": bool(backbone.origin.unchanged),
        "weights_sha256": weights_digest(backbone),
        "layers_sha256": _layers_digest(backbone),
        "preprocessing": asdict(backbone.preprocess) if isinstance(backbone.preprocess, Preprocessing) else None,
        "recipe": None if layers is None else asdict(layers),
    }
    if isinstance(backbone.preprocess, UnknownPreprocessing):
        record["preprocessing_unknown"] = True
    if isinstance(backbone, HuggingFaceBackbone):
        record |= {"revision": backbone.revision, "holds_random_pooler": backbone.holds_random_pooler}
        record["pooler_seed"] = backbone.pooler_seed
    return record


def relative_to(folder: Path, saved: dict[str, Any]) -> dict[str, Any]:
    """A backbone on disk is recorded by its path from the model's folder, so that a project can move or be shared."""
    if (path := Path(saved["loaded_as"] or "")).is_absolute():
        return saved | {"name": path.name, "loaded_as": relative_path(path, folder), "relative": True}
    return saved


def found_from(folder: Path, saved: dict[str, Any]) -> dict[str, Any]:
    return saved | {"loaded_as": str(path_from(folder, saved["loaded_as"]))} if saved.get("relative") else saved


def rebuild(saved: dict[str, Any], given: nn.Module | None, tensors: Tensors) -> Backbone:
    name, is_ours = saved["name"], saved["loaded_as"] is not None
    backbone = _as_saved(saved, _found(saved, given))
    if not is_ours and _layers_digest(backbone) != saved["layers_sha256"]:
        raise InputError(
            f"This backbone's layers are not those of {name}, on which the model was fitted. Pass that one."
        )
    if saved["stored_as"] is not None:
        backbone = _with_stored_weights(saved, backbone, tensors)
    if (saved["stored_as"] is None or saved.get("only_tuned")) and weights_digest(backbone) != saved["weights_sha256"]:
        if (seed := saved.get("pooler_seed")) and getattr(backbone, "holds_random_pooler", False):
            assert isinstance(backbone, PretrainedBackbone)
            again: Any = _loaded_again(saved, backbone, seed)
            again.pooler_seed = seed
            return rebuild(saved | {"pooler_seed": 0}, again, tensors)
        raise InputError(
            f"This backbone's weights are not those of the {name} on which the model was fitted. Pass those."
        )
    if saved["preprocessing"] is not None:
        kind = UnknownPreprocessing if saved.get("preprocessing_unknown") else Preprocessing
        backbone.preprocess = kind(**_with_tuples(saved["preprocessing"]))
    elif not is_ours and isinstance(backbone.preprocess, Preprocessing):
        raise InputError(
            "The model was fitted with a transform of your own. Pass backbone=bl.Backbone(module, transform)."
        )
    origin = replace(backbone.origin, fast=saved["fast"], trained=False)
    backbone.origin = origin.after_training() if saved["trained"] else origin
    return hashed_once(backbone)


def _found(saved: dict[str, Any], given: nn.Module | None) -> Backbone:
    if given is not None:
        backbone = as_backbone(given)
        # A caller who says where the network has moved need not also know which features the model uses.
        other_features = (layers_of(backbone) is None) != (saved["recipe"] is None)
        if other_features and isinstance(backbone, PretrainedBackbone):
            return _loaded_again(saved, backbone)
        return copy_of(backbone)
    if saved["loaded_as"] is not None:
        try:
            return load_unchecked(saved["loaded_as"], features=_features(saved), revision=saved.get("revision"))
        except InputError as error:
            raise InputError(f"{error} The model needs it. If it has moved, pass it as the backbone.") from error
    if saved["identity"]:
        return as_backbone(None)
    raise InputError(
        f"The model was fitted on a backbone of your own, {saved['name']}. Use bl.load(path, backbone=module)."
    )


def _loaded_again(saved: dict[str, Any], backbone: PretrainedBackbone, seed: int = 0) -> Backbone:
    assert backbone.origin.loaded_as is not None
    revision = backbone.revision if isinstance(backbone, HuggingFaceBackbone) else None
    return load_unchecked(
        backbone.origin.loaded_as, features=_features(saved), revision=revision, cache=backbone.cache, seed=seed
    )


def _features(saved: dict[str, Any]) -> Features:
    return "final" if saved["recipe"] is None else "layers"


def _as_saved(saved: dict[str, Any], backbone: Backbone) -> Backbone:
    """With the saved recipe in place of today's, and the pooler that the saved hash covers."""
    if saved["recipe"] is not None:
        recipe, todays = Layers(**_with_tuples(saved["recipe"])), layers_of(backbone)
        if todays is None or todays.blocks != recipe.blocks:
            raise InputError(
                f"The model pools the {recipe.blocks} blocks of {saved['name']}, which this backbone does not "
                "have. Pass that network as bl.load_backbone gives it."
            )
        assert isinstance(backbone, PretrainedBackbone)
        backbone.layers = recipe
    if isinstance(backbone, HuggingFaceBackbone):
        backbone.hold_random_pooler(saved.get("holds_random_pooler", False))
    return backbone


def _with_stored_weights(saved: dict[str, Any], backbone: Backbone, tensors: Tensors) -> Backbone:
    prefix = f"{saved['stored_as']}/"
    weights = {
        uncompiled_name(key.removeprefix(prefix)): each for key, each in tensors.items() if key.startswith(prefix)
    }
    try:
        with seeded(0):  # Renaming builds a network, which draws the weights that are not given.
            weights = backbone.renamed(weights) if isinstance(backbone, HuggingFaceBackbone) else weights
        backbone.module.load_state_dict(weights, strict=not saved.get("only_tuned"))
    except RuntimeError as error:
        raise InputError(
            f"The model's weights do not fit this backbone ({first_line(error)}). Pass {saved['name']}."
        ) from error
    unchanged = set(weight_digests(backbone)) - set(map(digest, weights.values())) if saved.get("only_tuned") else ()
    backbone.origin = replace(backbone.origin, unchanged=frozenset(unchanged))
    backbone.trained_on = tensors.get(f"trained_on/{saved['stored_as']}", torch.empty(0).long()).numpy()
    return backbone.eval()


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    """JSON turns tuples into lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}


def _layers_digest(backbone: Backbone) -> str:
    return digest(*(type(layer).__name__ for layer in backbone.module.modules() if not list(layer.children())))


def weights_digest(backbone: Backbone) -> str:
    return digest(*weight_digests(backbone))
