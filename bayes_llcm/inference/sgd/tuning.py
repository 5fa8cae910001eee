"""`tune_backbone`: training a backbone's last blocks, as a stage before any method."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from bayes_llcm._common.distributed import gathered, share_of_command
from bayes_llcm._common.files import cache_folder, write_bytes
from bayes_llcm._common.progress import progress_bar, say
from bayes_llcm._common.runtime import Device, choose_device, device_of, digest, module_digest, seeded, standard_torch
from bayes_llcm.backbones.base import Backbone, as_backbone, copy_of, hashed_once, weight_digests
from bayes_llcm.backbones.blocks import find_blocks
from bayes_llcm.backbones.inputs import patch_side, preprocess_batch
from bayes_llcm.backbones.speed import items_at_once
from bayes_llcm.backbones.tokens import ITEMS_A_FILE, KeptTokens, LastBlocks
from bayes_llcm.errors import (
    InputError,
    ResultWarning,
    check_count,
    check_positive,
    check_seed,
    recorded_warnings,
    warn,
)
from bayes_llcm.inference.examples import Examples, FeatureData
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.linear.subspace import exact_head, leading_mode
from bayes_llcm.inference.sgd.network_training import DEFAULT_EPOCHS, Classifier, train_network
from bayes_llcm.inference.sgd.schedule import Schedule
from bayes_llcm.inference.weighting import Loss
from bayes_llcm.inputs.fingerprints import fingerprints
from bayes_llcm.inputs.folds import held_out_folds
from bayes_llcm.inputs.source import Source
from bayes_llcm.members.heads import Heads
from bayes_llcm.metrics.evaluation import evaluate
from bayes_llcm.metrics.temperature import fit_temperature
from bayes_llcm.stack import MemberStack

_EPOCHS, _RATE, _RATE_FROM_SCRATCH = 3, 1e-4, 1e-3
_HEAD_RATE = 5e-3  # For features of length 1.
_BATCH_SIZE, _WARM_UP, _LABEL_SMOOTHING = 32, 0.1, 0.1


@standard_torch()
def tune_backbone(
    backbone: nn.Module,
    x: Any,
    y: Any = None,
    *,
    blocks: int | None = 6,
    epochs: int | None = None,
    learning_rate: float | None = None,
    augment: bool | None = None,
    groups: Any = None,
    validation: Any = None,
    seed: int = 0,
    device: Device = None,
    progress: bool = False,
) -> Backbone:
    """Trains a copy of the backbone's last blocks under one head, and returns it frozen, for any method to use.

    A fifth of the items, or of the groups, is held out. If a new head has no lower NLL on those than it has on the
    frozen features, there is a warning, and the copy keeps the original weights. The result knows the items that
    tuned it, and a method that is given them again lets only the others choose its settings.

    A call that is cut short resumes from its last whole epoch.

    Args:
        backbone: Maps a batch to features. It is left as it is.
        x: The items: a tensor, an array, a list of images or a data set.
        y: A label for each item, unless `x` holds them.
        blocks: How many of the last blocks to train. Pass None for an untrained network of your own: all its
            weights then train, from a new head. "two-block-cnn" is known to be untrained.
        epochs: By default 3, or 10 for an untrained network.
        learning_rate: Adam's highest, for the backbone. By default 1e-4, or 1e-3 for an untrained network.
        augment: Also train on each image in a mirror, and if it is square, turned by 90°. That is the default, unless
            the network is untrained. Pass False where it changes the label, as for digits.
        groups: A group for each item, such as its site. A group is held out whole, as are the patches of one image.
        validation: An (x, y) pair or a data set that takes the place of the held-out fifth. Pass it to the method too.
        seed: Decides the held-out items and the batches.
        device: "cpu", "cuda", "mps" or "auto". With None it runs where the backbone is.
        progress: Show the steps and the time left on standard error.

    Returns:
        A new backbone, which gives the same kind of features.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_digits
        >>> from torch import nn
        >>> x, y = load_digits(return_X_y=True)
        >>> tuned = bl.tune_backbone(nn.Sequential(nn.Linear(64, 8), nn.ReLU()), x[:500], y[:500], blocks=None)
        >>> len(tuned.trained_on)
        400
        >>> head = bl.SingleHead(tuned).fit(x[:500], y[:500])  # The other 100 choose its prior.
    """
    check_seed(seed)
    for name, count in (("blocks", blocks), ("epochs", epochs)):
        check_count(name, 1 if count is None else count)
    check_positive("learning_rate", 1 if learning_rate is None else learning_rate)
    frozen = hashed_once(copy_of(as_backbone(backbone)))
    if not list(frozen.parameters()):
        raise InputError("There is no backbone with weights to tune. Pass a network, and the inputs that it takes.")
    examples, place = Examples(x, y, None, groups, validation), choose_device(device, frozen)
    examples.train.subset(np.arange(0))  # A loader is refused before the feature pass.
    first, again = (fingerprints(next(examples.train.batches(8)).inputs) for _ in range(2))
    if not np.array_equal(first, again):
        raise InputError(
            "x gives other values each time that it is read, so the items that tuned could not be known again. "
            "Pass it without its random augmentation."
        )
    origin, names = frozen.origin, find_blocks(frozen.module)
    layers = sum(bool(list(layer.parameters(recurse=False))) for layer in frozen.modules())
    if not names and blocks is not None and blocks < layers:
        warn(f"{frozen.name} has no blocks that we recognise, so all its layers train. Group them in nn.Sequential.")
    cut = 0 if blocks is None or origin.pretrained is False else max(len(names) - blocks, 0)
    is_new = origin.pretrained is False or (blocks is None and origin.pretrained is None and not origin.trained)
    with recorded_warnings(silence=ResultWarning):  # Of features that are about to be replaced.
        data = examples.features(frozen, place, progress)
    rows, held = _parted(frozen, examples, data, seed)
    head, before = _judged(data, rows, held, seed)

    tuned = copy_of(frozen).to(place).requires_grad_(not cut)
    for name in names[cut:]:
        tuned.module.get_submodule(name).requires_grad_(True)
    features, targets = data.train.features[rows], data.train.targets[rows]
    schedule = Schedule(
        epochs=epochs or (DEFAULT_EPOCHS if is_new else _EPOCHS),
        batch_size=max(_BATCH_SIZE, 2 * share_of_command()[1]),
        learning_rate=_RATE_FROM_SCRATCH if is_new else _HEAD_RATE / float(features.std(0).norm()),
        backbone_learning_rate=learning_rate or (_RATE_FROM_SCRATCH if is_new else _RATE),
        half_precision=not is_new,
        distributed=share_of_command()[1] > 1,
    )
    with seeded(seed):
        head = Heads.untrained(1, features.shape[1], data.classes, "independent", None) if is_new else head
    augment = not is_new if augment is None else augment
    # The features stand for the items, their preprocessing and the network's code.
    identity = digest(features, targets, module_digest(frozen), repr((vars(schedule), cut, augment, seed)))
    training = _Training(tuned, Source(examples.train.subset(rows)), targets, data.classes, schedule, seed, progress)
    _resumed(tuned, identity, lambda folder: training.run(head.to(place), names[:cut], augment, is_new, folder))

    tuned.origin = replace(origin.after_training(), unchanged=origin.unchanged or _rebuilt_weights(frozen))
    hashed_once(tuned.requires_grad_(False).eval())
    after = _judged(examples.features(tuned, place, progress), rows, held, seed)[1]
    before, after = gathered((before, after))[0] if schedule.distributed else (before, after)
    figures = f"the NLL of the held-out items is {after:.3f} with tuning, and {before:.3f} without"
    if not after < before and origin.pretrained is not False:  # Random features are no choice.
        warn(f"The backbone is left as it was, since {figures}.")
        return copy_of(frozen).requires_grad_(False).eval()
    say(f"The tuned backbone is used: {figures}.", progress)
    assert examples.train.fingerprints is not None
    tuned.trained_on = np.union1d(frozen.trained_on, examples.train.fingerprints[rows])
    return copy_of(tuned).to(choose_device(None, frozen))


def _parted(backbone: Backbone, examples: Examples, data: FeatureData, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the items that tune, and a mask of those that judge the result."""
    targets, groups = data.train.targets.numpy(), data.groups
    if groups is None and (images := examples.train.image_numbers()) is not None and images.max() + 1 < len(images):
        groups = images
    held = np.zeros(len(targets), dtype=bool)
    if data.validation is None:
        if not (folds := held_out_folds(targets, groups, 5, seed, data.tuned)):
            raise InputError("No item can be held out to judge the tuning. Pass more items or groups, or validation=.")
        held = folds[0]
    # A batch has one size, and "layers" sees patches at another than whole images. So only the commoner kind tunes.
    sides = np.array(
        [patch_side(backbone, each) or 0 for batch in examples.train.batches(256) for each in batch.inputs]
    )
    return np.flatnonzero(~held & (sides == np.bincount(sides[~held]).argmax())), held


@torch.no_grad()
def _judged(data: FeatureData, rows: np.ndarray, held: np.ndarray, seed: int) -> tuple[Heads, float]:
    """The most probable head for those rows, and its NLL on the held-out items, after a temperature."""
    train, held_out = data.train[rows], data.validation or data.train[held]
    data = replace(data, train=train, validation=held_out)
    with recorded_warnings(silence=ResultWarning):
        head = exact_head(leading_mode(train, lambda basis: Mode.of(data, None, seed, False, basis=basis)), train)
        stack, y = MemberStack.from_probs(head(held_out.features).double().softmax(2)), held_out.targets
        return head, evaluate(stack.using(temperature=fit_temperature(stack, y)), y)["nll"]


def _rebuilt_weights(backbone: Backbone) -> frozenset[str]:
    """The digests of the weights that loading a saved model will find again."""
    is_stored = backbone.origin.trained or backbone.origin.pretrained is False
    return frozenset(() if is_stored else weight_digests(backbone))


def _resumed(backbone: Backbone, identity: str, train: Callable[[Path], None]) -> None:
    """Gives `train` a folder that lasts until it has finished. A backbone with a cache then keeps the result."""
    folder = cache_folder() / "tuning" / identity[:32]
    result = folder.with_suffix(".safetensors")
    everywhere = gathered if share_of_command()[1] > 1 else lambda value: [value]
    kept = None
    with suppress(OSError, safetensors.SafetensorError):  # The file only saves time.
        kept = safetensors.torch.load(result.read_bytes())
    if all(everywhere(kept is not None)) and kept is not None:
        backbone.load_state_dict(kept, strict=False)
        return
    train(folder)
    if backbone.cache:
        same = {name for name, weight in backbone.named_parameters() if not weight.requires_grad}
        weights = {name: each.cpu().contiguous() for name, each in backbone.state_dict().items() if name not in same}
        write_bytes(result, safetensors.torch.save(weights))
    everywhere(None)  # No process reads the folder after this.
    shutil.rmtree(folder, ignore_errors=True)


class _WithoutNoise(Classifier):
    """Dropout stays off, and batch norm keeps the statistics of the pretraining."""

    def train(self, mode: bool = True) -> Any:
        super().train(mode).backbone.eval()
        for layer in self.backbone.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN gives it no gradients in evaluation mode.
                layer.train(mode)
        return self


@dataclass(frozen=True)
class _Training:
    backbone: Backbone
    source: Source
    targets: torch.Tensor
    classes: int
    schedule: Schedule
    seed: int
    progress: bool

    def run(self, head: Heads, frozen: list[str], augment: bool, is_new: bool, folder: Path) -> None:
        """Trains the backbone in place. `frozen` names its first blocks, which run once if their tokens can be kept."""
        backbone, x, example = self.backbone, self.source.subset(np.arange(len(self.targets))), self._inputs(0)[:2]
        views = len(_views(example)) if augment else 1
        schedule = replace(self.schedule, checkpoint=folder, augment=_random_views if views > 1 else None)
        if frozen and isinstance(example, torch.Tensor):
            last = LastBlocks(backbone, [backbone.module.get_submodule(name) for name in frozen], example)
            kept = KeptTokens(folder, len(self.targets), views)
            can_keep = last.suits(example) and kept.has_room(last.tokens(example[:1]))
            if all(gathered(can_keep)) if schedule.distributed else can_keep:
                self._keep(last, kept, views)
                backbone, x, schedule = Backbone(last), kept, replace(schedule, augment=None)
            else:
                say("The frozen blocks' outputs cannot be kept on the disk, so they run in every epoch.", self.progress)
        network = (Classifier if is_new else _WithoutNoise)(backbone, head)
        if not is_new and not schedule.distributed:
            network.items_at_once = items_at_once(self.backbone, example, device_of(head))
        examples, loss = Examples(x, self.targets, range(self.classes), None, None), Loss(None, _LABEL_SMOOTHING)
        train_network(network, examples, loss, schedule, self.seed, "Tuning" if self.progress else None, _WARM_UP)

    def _keep(self, last: LastBlocks, kept: KeptTokens, views: int) -> None:
        """Each process does its share, and then whatever it does not find, as on another machine."""
        rank, processes = share_of_command()
        for share in (processes, 1):
            numbers = [number for number in kept.missing() if number % share == rank % share]
            with progress_bar("Frozen blocks", len(numbers), "batches", self.progress) as bar:
                for number in numbers:
                    for view, inputs in enumerate(_views(self._inputs(number))[:views]):
                        kept.put(number, view, last.tokens(inputs))
                    bar.update()
            if processes > 1:
                gathered(None)

    def _inputs(self, number: int) -> Any:
        rows = np.arange(number * ITEMS_A_FILE, min((number + 1) * ITEMS_A_FILE, len(self.targets)))
        return preprocess_batch(self.backbone, next(Source(self.source.subset(rows)).batches(len(rows))).inputs)


def _views(inputs: Any) -> list[Any]:
    """A batch; and if it holds images, their mirror images and, of square ones, a quarter turn."""
    if inputs.ndim < 4:
        return [inputs]
    return [inputs, inputs.flip(-1), inputs.rot90(1, (-2, -1))][: 2 + (inputs.shape[-1] == inputs.shape[-2])]


def _random_views(images: torch.Tensor) -> torch.Tensor:
    views = torch.stack(_views(images))
    return views[torch.randint(len(views), (len(images),)), torch.arange(len(images))]
