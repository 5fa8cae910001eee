"""Monte Carlo dropout (Gal and Ghahramani, arXiv 1506.02142)."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Self

import numpy as np
import torch

from bayes_llcm.backbones.base import Backbone, copy_of, on_device
from bayes_llcm.backbones.extraction import to_device
from bayes_llcm.backbones.inputs import preprocess_batch
from bayes_llcm.backbones.speed import twin
from bayes_llcm.errors import CollapseWarning, InputError, check_choice, check_rate, warn
from bayes_llcm.inference.examples import Examples, FeatureData, Labelled
from bayes_llcm.inference.given_head import GivenHead, HeadExamples, as_heads, check_head
from bayes_llcm.inference.sgd.network_training import Classifier
from bayes_llcm.inputs.tensors import as_model_inputs
from bayes_llcm.members.base import LastLayerMembers, Members, all_alike
from bayes_llcm.members.dropout import DropoutMembers
from bayes_llcm.members.dropout_sites import Sites, dropping, find_sites
from bayes_llcm.members.heads import Heads
from bayes_llcm.members.noise import NOISE_KINDS, Noise, NoiseKind
from bayes_llcm.methods.trained import TrainedMethod

_NOISY_PASSES = 3
_FOR_SAMPLING = ("backbone", "members", "seed", "device", "progress", "p", "at", "noise", "head")


@dataclass(eq=False)
class DropoutMethod(TrainedMethod):
    _: KW_ONLY
    p: float = 0.1
    train_p: float | None = None
    at: Sites = "last"
    noise: NoiseKind = "bernoulli"

    def _check(self) -> None:
        super()._check()
        check_rate("p", self.p)
        if self.p == 0:
            raise InputError("With p=0 nothing is dropped and the members are all alike. Use a p above 0.")
        if self.train_p is not None:
            check_rate("train_p", self.train_p)
        check_choice("noise", self.noise, NOISE_KINDS)
        find_sites(self._backbone(), self.at)

    def _training_noise(self) -> Noise | None:
        rate = self.p if self.train_p is None else self.train_p
        return Noise(rate, self.noise) if rate else None

    def _fit_network(
        self, backbone: Backbone, examples: Examples, device: torch.device, count: int, seed: int
    ) -> Members:
        network = self._classifier(backbone, examples, device)
        if (noise := self._training_noise()) is not None:
            network = _DroppingClassifier(network, find_sites(backbone, self.at), noise)
        # Sites that drop nothing are refused before the training, not after it.
        self._probe(self._sampled(network.backbone, network.heads, 2, seed), examples, device)
        self._train_network(network, examples, seed)
        return self._sampled(network.backbone, network.heads, count, seed)

    def _sampled(self, backbone: Backbone, head: Heads, count: int, seed: int) -> Members:
        noise = Noise(self.p, self.noise)
        if sites := find_sites(backbone, self.at):
            return DropoutMembers(backbone, head, sites, noise, count, seed)
        masks = torch.stack([noise.mask((head.weight.shape[2],), seed, member, 0) for member in range(count)])
        return LastLayerMembers(backbone, head.masked(masks.to(head.weight.device)))

    @staticmethod
    @torch.no_grad()
    def _probe(members: Members, examples: Examples, device: torch.device) -> torch.Tensor:
        first = next(examples.train.batches(2)).inputs[:2]
        # One picture twice, since a patch and a region may be seen at different sizes.
        inputs = preprocess_batch(members.backbone, first[:1] * 2 if isinstance(first, list) else first)
        return members.runner(device)(as_model_inputs(to_device(inputs, device)))


@dataclass(eq=False)
class MCDropout(DropoutMethod):
    """One network and one head; each member is a fixed dropout mask at rate `p`.

    Args:
        backbone: Maps a batch to features. With None, the inputs are the features.
        members: The number of masks.
        p: The rate of dropout when sampling.
        train_p: The rate while training; by default `p`.
        at: "last" (before the last layer), "blocks", "relu", or a list of module names.
        noise: "bernoulli", "gaussian" or "both".
        train_backbone: Train a copy of the backbone along with the head.
        head: A trained `nn.Linear` on the backbone's features, as from `split_classifier`. Nothing is then trained.
            Label k is its output k, unless the `classes` of `fit` name its outputs.
        class_weights: "balanced", or a mapping from label to weight. A class that is not named has 1.
        logit_norm: τ in z / (τ‖z‖), in training and prediction. It caps the confidence: try 0.04 to 0.25.
        label_smoothing: The share of each label that is spread over all the classes.
        epochs: By default, until the held-out NLL stops falling. For a backbone that trains it is 10, of which the
            best is kept if `fit` gets `validation`.
        batch_size: Items a step. A loader keeps its own while a backbone trains.
        optimizer: "adam", or "sgd" with momentum 0.9.
        learning_rate: By default 0.02 / √features with Adam, and 1 / features with SGD. For a backbone that trains,
            0.001 and 0.02.
        backbone_learning_rate: By default the head's rate, or a thirtieth of it for a pretrained `load_backbone`.
        decay: Whether the rates fall to 0 along a cosine while a backbone trains.
        augment: A function from a preprocessed batch to a batch, for training the backbone.
        half_precision: Train the backbone in bfloat16, where the hardware has it.
        distributed: Split each batch among the processes of `torch.distributed`, which you initialise.
        checkpoint: A folder, written after each epoch. The same fit resumes from it.
        seed: Decides all that is random.
        device: "cpu", "cuda", "mps" or "auto". With None the work stays where the backbone is.
        progress: Show progress bars on standard error.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> dropout = bl.MCDropout(members=20, p=0.2, epochs=20).fit(x, y)
        >>> bl.PosteriorPredictive(dropout)(x).probs.shape
        torch.Size([20, 150, 3])
    """

    _: KW_ONLY
    train_backbone: bool = False
    head: GivenHead | None = field(default=None, repr=False)

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        classes: Any = None,
        groups: Any = None,
        validation: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Trains a head under dropout, unless one was given, and draws the masks.

        Args:
            x: The inputs, or a data set or loader of (input, label).
            y: A label for each item, unless `x` holds them.
            classes: The columns, in order. With `head`, the label of each of its outputs: by default 0, 1, 2 and so on.
            groups: A group for each item. Items with the same group stay in the same fold. Not used with `head`.
            validation: Items on which to choose the epochs, in place of folds. Not used with `head`.
            sample_weight: How many times each item counts, as in scikit-learn. The backbone must be frozen.

        Returns:
            The method itself.
        """
        if self.head is None:
            return super().fit(x, y, classes=classes, groups=groups, validation=validation, sample_weight=sample_weight)
        return self._fit_to(HeadExamples(self._backbone(), self.head, x, y, classes, groups, validation, sample_weight))

    @property
    def trained_backbone(self) -> Backbone:
        """A copy of the backbone that the head sits on, which the fit trained if `train_backbone` is set."""
        return copy_of(self._fitted.members.backbone)

    def _on_features(self) -> bool:
        return not self.train_backbone and self.at == "last"

    def _check(self) -> None:
        super()._check()
        if self.head is not None:
            check_head(self.head)
            for each in fields(MCDropout):
                value = getattr(self, each.name)
                changed = value is not None if each.default is None else value != each.default
                if each.init and each.name not in _FOR_SAMPLING and changed:
                    raise InputError(f"With head= nothing is trained, so {each.name} has no effect. Leave one out.")
        self._check_backbone_training(self.train_backbone)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        if self.train_backbone:
            return self._fit_network(backbone, examples, device, self.members, self.seed)
        if self.head is None:
            head, data = self._trained_head(backbone, examples, device)
        else:
            data = self._features(backbone, examples, device)
            head = as_heads(self.head, data.train.features)
        members = self._sampled(backbone, head, self.members, self.seed)
        if isinstance(members, LastLayerMembers):
            with torch.no_grad():
                self._warn_without_spread(members.heads(data.train.features[:64]))
        elif examples.train.repeatable:
            self._warn_without_spread(self._probe(members, examples, device))
        return members

    def _trained_head(self, backbone: Backbone, examples: Examples, device: torch.device) -> tuple[Heads, FeatureData]:
        sites, noise = find_sites(backbone, self.at), self._training_noise()
        if sites and noise is not None:
            data, noise = self._dropped_features(backbone, sites, noise, examples, device), None
        else:
            data = self._features(backbone, examples, device)
        return self._train_heads(data, examples, device, dropout=noise)[0], data

    def _dropped_features(
        self, backbone: Backbone, sites: list[str], noise: Noise, examples: Examples, device: torch.device
    ) -> FeatureData:
        """Dropout deep in a network moves its features, so the head must learn from such features."""
        noisy = twin(on_device(backbone, device))
        noisy.cache = False
        repeatable = all(source.repeatable for source in (examples.train, examples.validation) if source is not None)
        passes = _NOISY_PASSES if repeatable and not examples.train.shuffles else 1
        with dropping(noisy, sites, noise):
            return _joined([self._features(noisy, examples, device) for _ in range(passes)])

    def _warn_without_spread(self, logits: torch.Tensor) -> None:
        if all_alike(logits):
            warn(
                "Dropout changes nothing here: the members are all alike. Raise p, or change at.",
                CollapseWarning,
            )


def _joined(passes: list[FeatureData]) -> FeatureData:
    """Several views of the same items. An item's views share a group, so that they stay in one fold."""
    first = passes[0]
    groups = np.arange(len(first.train)) if first.groups is None else first.groups

    def joined(parts: list[Any]) -> Labelled:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Labelled(*(torch.cat(each) for each in columns if each[0] is not None))

    validation = None if first.validation is None else joined([each.validation for each in passes])
    train = joined([each.train for each in passes])
    tuned = None if first.tuned is None else np.tile(first.tuned, len(passes))
    return FeatureData(train, validation, np.tile(groups, len(passes)), first.classes, tuned)


class _DroppingClassifier(Classifier):
    def __init__(self, plain: Classifier, sites: list[str], noise: Noise) -> None:
        super().__init__(plain.backbone, plain.heads, plain.frozen_norms)
        self._sites, self._noise = sites, noise

    def extra_repr(self) -> str:
        """Part of a checkpoint's identity."""
        return f"{self._sites}, {self._noise}"

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().features(inputs)
        with dropping(self.backbone, self._sites, self._noise):
            features = super().features(inputs)
        return features if self._sites else self._noise(features)
