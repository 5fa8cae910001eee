"""Which recipe tunes a ViT's last blocks best, on small images and without the test split.

It has a training loop of its own, since it also tries what `bl.tune_backbone` does not offer.
"""

import copy
import time
import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

import numpy as np
import torch
from common import plots, study
from common.features import DINO, or_tiny_vit
from common.harness import interval, say
from common.records import Result
from common.tables import interval as shown
from common.tables import provenance, table
from matplotlib.figure import Figure
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrize import register_parametrization
from torchvision.transforms import v2

import bayes_llcm as bl
from bayes_llcm._common.half_precision import half_precision
from bayes_llcm.backbones.inputs import preprocess_batch

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Recipe:
    blocks: int = 4
    epochs: int = 3
    rate: float = 5e-5
    views: str = "mirror"
    rank: int = 0  # Of LoRA. With 0, every weight of the blocks trains.
    seed: int = 0


BASE = "4 blocks, 3 epochs, rate 5e-5, mirror images"
RECIPES = {
    BASE: Recipe(),
    "Rate 1.5e-4": Recipe(rate=1.5e-4),
    "2 blocks": Recipe(blocks=2),
    "6 blocks": Recipe(blocks=6),
    "6 epochs": Recipe(epochs=6),
    "Quarter turns too": Recipe(views="turns"),
    "Crops and colour changes too": Recipe(views="crops"),
    "LoRA of rank 8, rate 1e-3": Recipe(rank=8, rate=1e-3),
    "Second seed": Recipe(seed=1),
    "Third seed": Recipe(seed=2),
}
MEMBERS = (BASE, "Second seed", "Third seed")


@dataclass(frozen=True)
class Settings:
    side: Annotated[int, "In pixels, at which the images are seen."] = 98
    every: Annotated[int, "One training image in this many tunes, and another is scored with the validation split."] = 4
    batch_size: Annotated[int, "Images a step."] = 16
    backbone: Annotated[str | None, "A DINOv2 of 12 blocks from Hugging Face. With none, a tiny untrained one."] = DINO


BUDGETS = {"paper": Settings(224, 2, 32), "laptop": Settings(), "smoke": Settings(28, 2, 32, None)}


class LowRank(nn.Module):
    def __init__(self, weight: torch.Tensor, rank: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(len(weight), rank))
        self.down = nn.Parameter(torch.randn(rank, weight.shape[1]) / weight.shape[1] ** 0.5)

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight + self.up @ self.down


class Search:
    def __init__(self, run: study.Run[Settings]) -> None:
        data, self.settings = run.dataset("images", 100), run.settings
        train, every = np.flatnonzero(data.splits == "train"), run.settings.every
        data = data[np.concatenate([train[::every], train[1::every], np.flatnonzero(data.splits == "validation")])]
        self.count, self.y = len(train[::every]), torch.from_numpy(np.unique(data.labels, return_inverse=True)[1])
        backbone: Any = bl.load_backbone(
            or_tiny_vit(run.settings.backbone, run.scratch), features="layers"
        ).requires_grad_(False)
        backbone.preprocess = replace(backbone.preprocess, resize=(run.settings.side,) * 2)
        self.images = torch.as_tensor(preprocess_batch(backbone, list(data.items)))
        self.network, self.layers, self.blocks = backbone.module, backbone.layers, list(backbone.module.encoder.layer)
        self.tokens = cache(self._tokens)

    @torch.no_grad()
    def _tokens(self, view: str) -> dict[int, torch.Tensor]:
        """The output of every second block from the middle on. Only the plain view is needed of held-out images."""
        images = self.images if view == "plain" else self.images[: self.count]
        if view.startswith("crops"):
            crop = v2.RandomResizedCrop(self.settings.side, (0.5, 1))
            images = torch.stack(
                [crop(each) * (1 + 0.2 * torch.randn(1)) + 0.2 * torch.randn(3, 1, 1) for each in images]
            )
        images = images.flip(3) if view.endswith("mirror") else images.rot90(1, (2, 3)) if view == "turn" else images
        kept: dict[int, list[torch.Tensor]] = {}
        for batch in images.split(16):
            with half_precision(CPU, True):
                tokens = self.network.embeddings(batch)
                for number, block in enumerate(self.blocks[: -2 if view in ("plain", "mirror") else -4], 1):
                    tokens = block(tokens)
                    kept.setdefault(number, []).extend([tokens.bfloat16()] * (number in (6, 8, 9, 10)))
        return {number: torch.cat(each) for number, each in kept.items() if each}

    def features(self, blocks: nn.Module, view: str, rows: torch.Tensor) -> torch.Tensor:
        outputs = {number: each[rows].float() for number, each in self.tokens(view).items()}
        with half_precision(CPU, True):
            for number, block in enumerate(tail := list(blocks.children()), len(self.blocks) - len(tail) + 1):
                outputs[number] = block(outputs[number - 1])
        final = self.network.layernorm(outputs[len(self.blocks)][:, 0])
        pooled = map(self.layers.pool, map(outputs.get, self.layers.pooled), self.layers.windows)
        return torch.cat([self.layers.final_weight * F.layer_norm(final, final.shape[1:]), *pooled], dim=1)

    def head_on(self, blocks: nn.Module) -> tuple[Any, torch.Tensor]:
        """A new head, and its logits for the held-out images, which choose its prior."""
        with torch.no_grad():
            x = torch.cat([self.features(blocks, "plain", rows) for rows in torch.arange(len(self.y)).split(16)])
        held_out = (x[self.count :], self.y[self.count :])
        method = bl.SingleHead().fit(x[: self.count], self.y[: self.count], validation=held_out)
        predictive = bl.PosteriorPredictive(method)
        centre = x[: self.count].mean(0, keepdim=True)
        bias = predictive(centre).logits[0, 0]
        weight = predictive(centre + torch.eye(x.shape[1])).logits[0] - bias
        return (centre, weight, bias), predictive(held_out[0]).logits

    def tuned(self, recipe: Recipe, head: Any) -> nn.Module:
        torch.manual_seed(recipe.seed)
        blocks = copy.deepcopy(nn.ModuleList(self.blocks[-recipe.blocks :])).requires_grad_(not recipe.rank)
        for layer in [each for each in blocks.modules() if recipe.rank and isinstance(each, nn.Linear)]:
            register_parametrization(layer, "weight", LowRank(layer.weight, recipe.rank))
        centre, weight, bias = head[0], head[1].clone().requires_grad_(), head[2].clone().requires_grad_()
        groups = [{"params": [each for each in blocks.parameters() if each.requires_grad], "lr": recipe.rate}]
        optimizer = torch.optim.Adam([*groups, {"params": [weight, bias], "lr": 1e-4}], fused=True)
        batches = [
            rows for _ in range(recipe.epochs) for rows in torch.randperm(self.count).split(self.settings.batch_size)
        ]
        done = np.arange(1, len(batches) + 2) / len(batches)
        shares = np.minimum(done / 0.1, (1 + np.cos(np.pi * done)) / 2)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: shares[step])
        more = {"mirror": [], "turns": ["turn"], "crops": ["crops", "crops mirror"]}[recipe.views]
        views = ["plain", "mirror", *more]
        for rows in batches:
            logits = (self.features(blocks, views[torch.randint(len(views), ())], rows) - centre) @ weight + bias
            optimizer.zero_grad()
            F.cross_entropy(logits, self.y[rows], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        return blocks


def scored(logits: torch.Tensor, y: torch.Tensor, rival: torch.Tensor) -> Result:
    """After a temperature. The intervals are of the differences from `rival`, over resampled images."""
    stacks = [bl.MemberStack.from_logits(each) for each in (logits, rival)]
    stacks = [each.using(temperature=bl.fit_temperature(each, y)) for each in stacks]

    def scores(stack: bl.MemberStack, rows: np.ndarray) -> np.ndarray:
        probs, truth = stack.mean().numpy()[rows], y.numpy()[rows]
        wrong = (probs.argmax(1) != truth)[np.argsort(-probs.max(1))]
        risks = wrong.cumsum() / np.arange(1, len(rows) + 1)
        return np.array([1 - wrong.mean(), -np.log(probs[np.arange(len(rows)), truth]).mean(), risks.mean()])

    draws = [np.arange(len(y)), *np.random.default_rng(0).integers(len(y), size=(300, len(y)))]
    own, other = (np.array([scores(stack, rows) for rows in draws]) for stack in stacks)
    gaps = (own - other).T
    return {
        name: {"own": own[0, place], "gap": interval(gaps[place, 0], gaps[place, 1:])}
        for place, name in enumerate(("Accuracy", "NLL", "AURC"))
    }


def measure(run: study.Run[Settings]) -> Result:
    warnings.simplefilter("ignore", bl.ResultWarning)
    search = Search(run)
    y = search.y[search.count :]
    head, frozen = search.head_on(nn.ModuleList(search.blocks[-2:]))
    logits, rows = {}, {"Frozen": scored(frozen, y, frozen)}
    say(f"Frozen: {rows['Frozen']}")
    for name, recipe in RECIPES.items():
        start = time.process_time()
        logits[name] = search.head_on(search.tuned(replace(recipe, seed=recipe.seed + 3 * run.seed), head))[1]
        rows[name] = scored(logits[name], y, frozen)
        say(f"{name}, {time.process_time() - start:.0f} s: {rows[name]}")
    together = torch.cat([logits[name] for name in MEMBERS])
    members = {name: scored(together, y, logits[name]) for name in (*MEMBERS, "6 epochs")}
    return {"recipes": rows, "members": members, "tuned_on": search.count, "scored": len(y)}


def tables(record: Result) -> dict[str, str]:
    def cells(scores: Result, form: str) -> list[str]:
        return [form.format(each["own"], shown(each["gap"])) for each in scores.values()]

    metrics = list(record["recipes"]["Frozen"])
    recipes = [
        [name, *cells(each, "{:.3f}" if name == "Frozen" else "{1}")] for name, each in record["recipes"].items()
    ]
    members = [[name, *cells(each, "{1}")] for name, each in record["members"].items()]
    return {
        "Recipes": f"{table(['Recipe', *metrics], recipes)}\n\n{provenance(record)}",
        "Members": table(["Three tunings, minus one with", *metrics], members),
    }


def figures(record: Result) -> dict[str, Figure]:
    figure = Figure(figsize=(7, 3))
    axes = figure.add_subplot(xlabel="NLL, minus that of the frozen features")
    plots.dots(axes, {name: each["NLL"]["gap"] for name, each in record["recipes"].items() if name != "Frozen"})
    axes.axvline(0, color="grey", linewidth=0.8)
    return {"gaps": figure}


if __name__ == "__main__":
    study.main(measure, BUDGETS, tables, figures, data="Class folders. (default: pictures of the digits)", device="cpu")
