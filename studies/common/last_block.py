"""Learning from a Hugging Face ViT's last block: attention over its output, or tuning its weights."""

import copy
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import bayes_llcm as bl
from bayes_llcm.backbones.inputs import preprocess_batch
from bayes_llcm.backbones.layers import pooled_blocks
from bayes_llcm.storage.backbones import weights_digest

_BATCH = 16
_QUERIES = 4
Forward = Callable[[np.ndarray], torch.Tensor]  # From some rows to an output for each.


def tokens_paths(backbone: Any, data: bl.Items, folder: Path) -> list[Path]:
    identity = (weights_digest(backbone), backbone.preprocess, data.source, data.patch_sizes, data.names.tolist())
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    return [folder / "tokens" / f"{name}-{end}.npy" for end in ("input", "output")]


def saved_tokens(backbone: Any, data: bl.Items, folder: Path) -> list[np.ndarray]:
    """The block's input and output over (items, tokens, channels), in 16 bits. They are kept for later runs."""
    paths = tokens_paths(backbone, data, folder)
    if not all(path.exists() for path in paths):
        seen: list[tuple[torch.Tensor, torch.Tensor]] = []

        def keep(_: nn.Module, inputs: Any, output: Any) -> None:
            seen.append((inputs[0].half(), _first(output).half()))

        with torch.no_grad(), pooled_blocks(backbone)[-1].register_forward_hook(keep):
            for rows in _batches(np.arange(len(data))):
                backbone(preprocess_batch(backbone, [data.items[row] for row in rows]))
        paths[0].parent.mkdir(exist_ok=True)
        for path, parts in zip(paths, zip(*seen, strict=True), strict=True):
            np.save(path.with_suffix(".part.npy"), torch.cat(parts).numpy())
            path.with_suffix(".part.npy").replace(path)
    return [np.load(path, mmap_mode="r") for path in paths]


def attended(outputs: np.ndarray, targets: np.ndarray, train: np.ndarray, epochs: int) -> torch.Tensor:
    """Every item's tokens, pooled by a few queries that are learnt with a head of their own."""
    _, places, width = outputs.shape
    queries, by_place = nn.Linear(width, _QUERIES), nn.Parameter(torch.zeros(places, _QUERIES))
    head = nn.Linear(_QUERIES * width, targets.max() + 1)

    def pooled(rows: np.ndarray) -> torch.Tensor:
        tokens = F.layer_norm(torch.from_numpy(outputs[rows]).float(), (width,))
        return ((queries(tokens) + by_place).softmax(1).transpose(1, 2) @ tokens).flatten(1)

    groups = [{"params": [*queries.parameters(), *head.parameters()], "lr": 1e-3}, {"params": [by_place], "lr": 3e-2}]
    _train(lambda rows: head(pooled(rows)), groups, targets, train, epochs)
    return _outputs(pooled, np.arange(len(outputs)))


def tuned_logits(
    backbone: Any,
    inputs: np.ndarray,
    features: torch.Tensor,
    head: nn.Module,
    targets: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    epochs: int,
) -> torch.Tensor:
    """For the held-out items, after tuning the block under a head that was fitted to the frozen `features`."""
    block, layers = copy.deepcopy(pooled_blocks(backbone)[-1]), backbone.layers

    def logits(rows: np.ndarray) -> torch.Tensor:
        output = _first(block(torch.from_numpy(inputs[rows]).float()))
        final = layers.final_weight * F.layer_norm(backbone.module.layernorm(output[:, 0]), output.shape[-1:])
        last = layers.pool(output, layers.windows[-1])
        return head(torch.cat([final, features[rows, final.shape[1] : -last.shape[1]], last], dim=1))

    _train(logits, [{"params": list(block.parameters()), "lr": 3e-5}], targets, split[0], epochs)
    return _outputs(logits, split[1])


def _train(logits: Forward, groups: list[dict[str, Any]], targets: np.ndarray, rows: np.ndarray, epochs: int) -> None:
    optimizer = torch.optim.Adam(groups)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(_batches(rows)))
    for _ in range(epochs):
        for batch in _batches(rows[torch.randperm(len(rows))]):
            optimizer.zero_grad()
            F.cross_entropy(logits(batch), torch.from_numpy(targets[batch])).backward()
            optimizer.step()
            decay.step()


@torch.no_grad()
def _outputs(forward: Forward, rows: np.ndarray) -> torch.Tensor:
    return torch.cat([forward(batch) for batch in _batches(rows)])


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_BATCH, len(rows), _BATCH))


def _first(output: Any) -> torch.Tensor:
    """A block gives a tuple in transformers 4."""
    return output[0] if isinstance(output, tuple) else output
