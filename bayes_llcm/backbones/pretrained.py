"""Pretrained networks from torchvision, timm and Hugging Face. Each library is imported when asked for."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from bayes_llcm.backbones.base import Backbone, Preprocess
from bayes_llcm.backbones.preprocessing import Preprocessing
from bayes_llcm.errors import InputError


class UnknownName(Exception):
    """Its text, if any, suggests a name."""


def _unknown(name: str, known: list[str], prefix: str) -> UnknownName:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return UnknownName(f"Did you mean {prefix}{close[0]}? " if close else "")


def from_bare_name(name: str) -> Backbone:
    from torchvision import models

    return from_torchvision(name) if name in models.list_models(models) else from_timm(name)


def from_torchvision(name: str) -> Backbone:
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

    return Backbone(network, _ours_if_equal(ours, theirs))


def from_timm(name: str) -> Backbone:
    import timm

    known = timm.list_pretrained()
    if name not in known and name not in {tagged.partition(".")[0] for tagged in known}:
        raise _unknown(name, known, "timm/")
    network = timm.create_model(name, pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(network)

    def ours() -> Preprocessing:
        _, height, width = config["input_size"]
        side = int(height / config["crop_pct"])
        resize = (side, side) if config.get("crop_mode") == "squash" else side
        mean, std = tuple(config["mean"]), tuple(config["std"])
        return Preprocessing(resize, (height, width), mean, std, config["interpolation"])

    return Backbone(network, _ours_if_equal(ours, timm.data.create_transform(**config)))


class _HuggingFaceBackbone(Backbone):
    use_pooler = True

    def _run(self, inputs: torch.Tensor) -> torch.Tensor:
        output = self.module(pixel_values=inputs)
        if self.use_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = hasattr(getattr(self.module, "embeddings", None), "cls_token")
        return states[:, 0] if has_class_token else states.mean(1)


@dataclass(frozen=True)
class _Processor:
    processor: Any

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def from_hugging_face(name: str) -> Backbone:
    from transformers import AutoConfig, AutoImageProcessor, AutoModel

    with _quiet_transformers():
        if AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder:
            raise InputError(f"{name} is not an image encoder. Choose a CNN or a ViT.")
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        network, loading = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    # transformers fills missing weights at random. A classifier's checkpoint often lacks just the pooler.
    missing = sorted(key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked"))
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"{name} lacks {len(needed)} of its weights, such as {needed[0]}. Choose another.")

    def ours() -> Preprocessing:
        config = processor.to_dict()
        size = config["size"]
        resize = size.get("shortest_edge") or (size["height"], size["width"])
        crop = None
        if config.get("crop_pct"):
            resize, crop = int(resize / config["crop_pct"]), (resize, resize)
        elif config.get("do_center_crop"):
            crop = (config["crop_size"]["height"], config["crop_size"]["width"])
        mean, std = tuple(config["image_mean"]), tuple(config["image_std"])
        return Preprocessing(resize, crop, mean, std, Image.Resampling(config["resample"]).name.lower(), "floor")

    vision = getattr(network, "vision_model", network).float()
    backbone = _HuggingFaceBackbone(vision, _ours_if_equal(ours, _Processor(processor)))
    backbone.use_pooler = not missing
    return backbone


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its report of unused classifier weights would alarm users; we check for missing ones ourselves."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def _ours_if_equal(translate: Callable[[], Preprocessing], theirs: Preprocess) -> Preprocess:
    """A library's transform as plain data, if that gives the same pixels; else the transform itself."""
    probe = Image.fromarray(np.random.default_rng(0).integers(64, 192, (301, 410, 3), dtype=np.uint8))
    try:
        ours = translate()
        got, expected = ours(probe), theirs(probe)
    except (KeyError, TypeError, ValueError, AttributeError):
        return theirs
    two_grey_levels = 2.1 / 255 / min(ours.std)
    return ours if got.shape == expected.shape and torch.allclose(got, expected, 0, two_grey_levels) else theirs
