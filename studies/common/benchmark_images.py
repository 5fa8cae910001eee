"""Benchmarks that run a backbone. None of the timed work uses the feature cache."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

import bayes_llcm as bl
from common import peers
from common.benchmark_setup import Setup, comparison

_LARGE_SIDE = 2000


class _Folder(Dataset[torch.Tensor]):
    def __init__(self, paths: list[Any], transform: Callable[[Image.Image], torch.Tensor]) -> None:
        self._paths, self._transform = paths, transform

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self._transform(Image.open(self._paths[row]).convert("RGB"))


def plain_loop(name: str) -> Callable[[list[Any]], torch.Tensor]:
    """The network and the transform as their own library gives them."""
    if name.startswith("timm/"):
        import timm

        network = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
        transform, features = timm.data.create_transform(**timm.data.resolve_model_data_config(network)), network
    else:
        from transformers import AutoImageProcessor, AutoModel

        network, processor = AutoModel.from_pretrained(name).eval(), AutoImageProcessor.from_pretrained(name)

        def transform(image: Image.Image) -> torch.Tensor:
            return processor(image, return_tensors="pt")["pixel_values"][0]

        def features(batch: torch.Tensor) -> torch.Tensor:
            output = network(batch)
            return output.last_hidden_state[:, 0] if output.last_hidden_state.ndim == 3 else output.pooler_output

    return torch.no_grad()(
        lambda paths: torch.cat([features(batch).flatten(1) for batch in DataLoader(_Folder(paths, transform), 32)])
    )


def feature_pass(setup: Setup) -> dict[str, Any]:
    paths, races = setup.sample[0], []
    for name in dict.fromkeys([setup.settings.backbone, setup.settings.small_backbone]):
        ours = partial(bl.extract_features, bl.load_backbone(name, cache=False), paths)
        measured = setup.race({"ours": ours, "plain": partial(plain_loop(name), paths)}, 2)
        cosine = float(torch.cosine_similarity(measured["ours"].result, measured["plain"].result).min())
        job = f"{len(paths)} images to features, {Path(name).name} (least cosine {cosine:.5f})"
        races.append(comparison(job, measured["ours"], "A plain loop over a DataLoader", measured["plain"]))
    return {"races": races}


def members_are_free(setup: Setup) -> dict[str, Any]:
    backbone, (x, y) = (
        bl.load_backbone(setup.settings.small_backbone),
        (setup.data.part("train").items, setup.data.part("train").labels),
    )
    methods = {"ours": bl.LLCM(backbone, epochs=1), "one": bl.LLCM(backbone, 1, epochs=1)}
    predictives = {name: bl.PosteriorPredictive(method.fit(x, y)) for name, method in methods.items()}
    backbone.cache = False
    measured = setup.race({name: partial(predictive, setup.sample[0]) for name, predictive in predictives.items()}, 1.5)
    job = f"{len(setup.sample[0])} images to a 100-member stack, {Path(backbone.name).name}"
    return {"races": [comparison(job, measured["ours"], "The same backbone with one head", measured["one"])]}


def dropout(setup: Setup) -> dict[str, Any]:
    backbone, train, samples = (
        bl.load_backbone(setup.settings.small_backbone),
        setup.data.part("train"),
        setup.settings.dropout_samples,
    )
    method = bl.MCDropout(backbone, samples, epochs=1).fit(train.items, train.labels)
    backbone.cache = False
    images = torch.stack([backbone.preprocess(item.decode()) for item in train.items[: setup.settings.dropout_images]])
    head = nn.Linear(bl.extract_features(backbone, images[:1]).shape[1], len(method.classes))
    network = nn.Sequential(backbone, nn.Dropout(0.1), head).eval()
    rivals = {"baal, with its cache": peers.baal, "torch-uncertainty": peers.torch_uncertainty}
    works = {name: partial(make(network, samples), images) for name, make in rivals.items()}
    measured = setup.race({"ours": partial(bl.PosteriorPredictive(method), images), **works}, 0.5)
    job = f"Last-layer MC dropout: {samples} samples of {len(images)} images, {Path(backbone.name).name}"
    return {"races": [comparison(job, measured["ours"], name, measured[name]) for name in rivals]}


def start_up(setup: Setup) -> dict[str, Any]:
    commands = {"ours": ["-m", "bayes_llcm", "--help"], "torch": ["-c", "import torch"]}
    works = {
        name: partial(subprocess.run, [sys.executable, *command], capture_output=True, check=True)
        for name, command in commands.items()
    }
    ours, theirs = (replace(each, extra_mib=None) for each in setup.race(works, 0.5).values())
    return {"races": [comparison("`bayes-llcm --help`", ours, "Importing torch", theirs)]}


def _through(head: bl.PosteriorPredictive, backbone: bl.Backbone, items: Any) -> bl.MemberStack:
    return head(bl.extract_features(backbone, items))


def backbones(setup: Setup) -> dict[str, Any]:
    """Speed, and one head's validation accuracy, with and without `fast`."""
    train, validation, paths = setup.data.part("train"), setup.data.part("validation"), setup.sample[0]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        large = [Path(folder) / f"{row}.jpg" for row in range(len(paths))]
        for path, copy in zip(paths, large, strict=True):
            bl.ImageFile(path).decode().resize((_LARGE_SIDE, _LARGE_SIDE), Image.Resampling.BICUBIC).save(
                copy, quality=92
            )
        for name in dict.fromkeys([setup.settings.backbone, setup.settings.small_backbone, *setup.settings.also]):
            labels, plain = {}, bl.load_backbone(name)
            x, held_out = (bl.extract_features(plain, part.items, progress=True) for part in (train, validation))
            head = bl.PosteriorPredictive(
                bl.SingleHead().fit(x, train.labels, validation=(held_out, validation.labels))
            )
            for fast in (False, True):
                backbone = bl.load_backbone(name, fast=fast)
                predictive = partial(_through, head, backbone)
                scores = bl.evaluate(predictive(validation.items), validation.labels)
                backbone.cache = False
                measured = setup.race({"small": partial(predictive, paths), "large": partial(predictive, large)}, 0.25)
                labels[fast] = bl.k_sigma(measured["large"].result).label
                speeds = {size: len(paths) / each.seconds for size, each in measured.items()}
                changed = int((labels[fast] != labels[False]).sum())
                rows.append(
                    {
                        "name": Path(name).name,
                        "fast": fast,
                        "accuracy": scores["accuracy"],
                        "nll": scores["nll"],
                        "changed": changed,
                        **speeds,
                    }
                )
    return {"backbones": rows}
