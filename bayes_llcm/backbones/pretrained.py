"""Pretrained networks from torchvision and timm. Each library is imported when asked for."""

import contextlib
import difflib

from torch import nn

from bayes_llcm.backbones.layers import PretrainedBackbone
from bayes_llcm.backbones.preprocessing import Preprocessing, ours_if_equal
from bayes_llcm.errors import InputError


class UnknownName(Exception):
    """Its text, if any, suggests a name."""


def _unknown(name: str, known: list[str], prefix: str) -> UnknownName:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return UnknownName(f"Did you mean {prefix}{close[0]}? " if close else "")


def from_bare_name(name: str, any_size: bool) -> PretrainedBackbone:
    from torchvision import models

    return from_torchvision(name) if name in models.list_models(models) else from_timm(name, any_size)


def from_torchvision(name: str) -> PretrainedBackbone:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise _unknown(name, known, "torchvision/")
    weights = models.get_model_weights(name).DEFAULT
    network = models.get_model(name, weights=weights)
    linear = [path for path, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise InputError(f"torchvision/{name} has no linear classifier to replace. Choose another backbone.")
    network.set_submodule(linear[-1], nn.Identity())
    theirs = weights.transforms()

    def ours() -> Preprocessing:
        crop = (theirs.crop_size[0], theirs.crop_size[-1])
        mean, std = tuple(theirs.mean), tuple(theirs.std)
        return Preprocessing(theirs.resize_size[0], crop, mean, std, theirs.interpolation.value)

    return PretrainedBackbone(network, ours_if_equal(ours, theirs))


def from_timm(name: str, any_size: bool) -> PretrainedBackbone:
    """With `any_size`, a ViT also takes images of other sizes than it was trained on."""
    import timm

    known = timm.list_pretrained()
    if name not in known and name not in {tagged.partition(".")[0] for tagged in known}:
        raise _unknown(name, known, "timm/")
    network = None
    if any_size:
        with contextlib.suppress(TypeError):  # Only ViTs have this argument.
            network = timm.create_model(name, pretrained=True, num_classes=0, dynamic_img_size=True)
    if network is None:
        network = timm.create_model(name, pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(network)

    def ours() -> Preprocessing:
        _, height, width = config["input_size"]
        side = int(height / config["crop_pct"])
        resize = (side, side) if config.get("crop_mode") == "squash" else side
        mean, std = tuple(config["mean"]), tuple(config["std"])
        return Preprocessing(resize, (height, width), mean, std, config["interpolation"])

    return PretrainedBackbone(network, ours_if_equal(ours, timm.data.create_transform(**config)))
