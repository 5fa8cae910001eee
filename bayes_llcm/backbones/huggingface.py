"""Image encoders from Hugging Face, by name or from a folder. transformers is imported when asked for."""

import inspect
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import nn

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.layers import PretrainedBackbone
from bayes_llcm.backbones.preprocessing import Preprocessing, ours_if_equal
from bayes_llcm.errors import InputError

Weights = dict[str, torch.Tensor]


class HuggingFaceBackbone(PretrainedBackbone):
    """Its final features are the pooled output, or the class token where there is no pooler."""

    module: Any
    revision: str | None = None  # The hub's commit. A folder has none.
    # A pooler that the checkpoint lacks, taken out of the network. In a tuple, so that it is not a layer of ours.
    random_pooler: tuple[nn.Module, ...] = ()
    pooler_seed = 0

    def _final(self, inputs: torch.Tensor) -> torch.Tensor:
        output = self.module(pixel_values=inputs, **self._options(inputs))
        if not self.random_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = hasattr(getattr(self.module, "embeddings", None), "cls_token")
        return states[:, 0] if has_class_token else states.mean(1)

    def _options(self, inputs: torch.Tensor) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.layers is not None and "interpolate_pos_encoding" in inspect.signature(self.module.forward).parameters:
            options["interpolate_pos_encoding"] = True
        if self._is_masked_autoencoder:
            # It shuffles its patches by sorting random noise. Rising noise leaves them in order.
            patch = self.module.config.patch_size
            patches = (inputs.shape[-2] // patch) * (inputs.shape[-1] // patch)
            options["noise"] = torch.arange(patches, device=inputs.device).expand(len(inputs), -1)
        return options

    @property
    def _is_masked_autoencoder(self) -> bool:
        return self.module.config.model_type == "vit_mae"

    def extra_repr(self) -> str:
        # Features that were cached while it still hid patches at random must not be found again.
        return super().extra_repr() + ("unmasked" if self._is_masked_autoencoder else "")

    @property
    def holds_random_pooler(self) -> bool:
        return bool(self.random_pooler) and self.module.pooler is not None

    def hold_random_pooler(self, held: bool) -> None:
        """For a saved model whose hash and weights include it. See storage/migrations.py."""
        if self.random_pooler:
            self.module.pooler = self.random_pooler[0] if held else None

    def checkpoint_weights(self) -> Weights:
        """The weights under their names in a checkpoint, which outlast a library version's names for its layers."""
        if not hasattr(self.module, "save_pretrained"):  # In transformers 4, CLIP's image tower is a plain module.
            return self.module.state_dict()
        with tempfile.TemporaryDirectory() as folder, _quiet_transformers():
            self.module.save_pretrained(folder)
            files = [safetensors.torch.load(path.read_bytes()) for path in Path(folder).glob("*.safetensors")]
        if not files:  # Under torchrun, transformers writes in the first process only.
            return self.module.state_dict()
        return {name: weight for file in files for name, weight in file.items()}

    def renamed(self, weights: Weights) -> Weights:
        """Weights that any version of transformers has named, under this version's names. Unknown ones are left out."""
        if not hasattr(self.module, "from_pretrained"):
            return weights
        with _quiet_transformers():
            network, loading = type(self.module).from_pretrained(
                None, config=self.module.config, state_dict=dict(weights), output_loading_info=True
            )
        found = self.module.state_dict().keys() - set(loading["missing_keys"])
        return {name: weight for name, weight in network.state_dict().items() if name in found}


def class_names(classifier: Backbone) -> list[str] | None:
    """A Hugging Face classifier's `id2label`, unless that holds placeholders. A repeated name gets its number too."""
    layer = classifier.module
    while not hasattr(layer, "config") and len(children := list(layer.children())) == 1:
        layer = children[0]
    config = getattr(layer, "config", None)
    if (task := getattr(config, "problem_type", None)) in ("multi_label_classification", "regression"):
        raise InputError(f"{classifier.name} is a model for {task}. Pass a classifier that gives an item one class.")
    labels = getattr(config, "id2label", None) or {}
    names = [str(labels[key]) for key in sorted(labels, key=int)]
    if len(names) < 2 or names == [f"LABEL_{number}" for number in range(len(names))]:
        return None
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]


def from_hugging_face(name: str, revision: str | None) -> HuggingFaceBackbone:
    from transformers import AutoConfig, AutoImageProcessor, AutoModel

    with _quiet_transformers(), _explaining_gates(name):
        revision = None if Path(name).is_dir() else _commit(name, revision)
        source: dict[str, Any] = {"revision": revision or "main", "trust_remote_code": False}
        config = AutoConfig.from_pretrained(name, **source)
        if config.is_encoder_decoder:
            raise InputError(f"{name} is not an image encoder. Choose a CNN or a ViT.")
        if config.model_type.startswith("siglip2"):
            raise InputError(
                f"{name} is a SigLIP 2 NaFlex model, which takes a list of patches and not an image. "
                "Choose a SigLIP 2 of a fixed size, such as google/siglip2-base-patch16-224."
            )
        if config.model_type == "vit_mae":
            config.mask_ratio = 0.0  # It was trained to see a random quarter of the patches.
        processor = AutoImageProcessor.from_pretrained(name, **source)
        network, loading = AutoModel.from_pretrained(name, config=config, output_loading_info=True, **source)

    # transformers fills missing weights at random. Those of a text model or a pooler can be done without.
    prefix = "vision_model." if hasattr(network, "vision_model") else ""
    vision = getattr(network, "vision_model", network).float()
    missing = sorted(
        key.removeprefix(prefix)
        for key in loading["missing_keys"]
        if key.startswith(prefix) and not key.endswith("num_batches_tracked")
    )
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"{name} lacks {len(needed)} of its weights, such as {needed[0]}. Choose another.")

    backbone = HuggingFaceBackbone(vision, ours_if_equal(lambda: _preprocessing(processor), _Processor(processor)))
    backbone.revision = revision
    if missing:
        backbone.random_pooler, vision.pooler = (vision.pooler,), None
    return backbone


def _commit(name: str, revision: str | None) -> str:
    """The commit that a revision stands for now. The hub's client names each cached folder after its commit."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name


@dataclass(frozen=True)
class _Processor:
    processor: Any

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def _preprocessing(processor: Any) -> Preprocessing:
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


@contextmanager
def _explaining_gates(name: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except OSError as error:
        if not isinstance(error, GatedRepoError) and not isinstance(error.__cause__, GatedRepoError):
            raise
        raise InputError(
            f"{name} is a gated model. Ask for access on its page at Hugging Face. Once you have it, "
            "log in with `hf auth login`, or set HF_TOKEN to a token of that account."
        ) from error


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
