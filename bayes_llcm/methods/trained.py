"""`TrainedMethod`: the settings that every method trained by gradient descent shares."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import InputError, check_choice, check_count, check_positive, check_rate
from bayes_llcm.inference.examples import Examples, FeatureData
from bayes_llcm.inference.sgd.head_training import train_heads
from bayes_llcm.inference.sgd.schedule import OPTIMIZERS, Schedule
from bayes_llcm.inference.weighting import ClassWeights, Loss, check_class_weights, class_weight_vector
from bayes_llcm.members.heads import Heads
from bayes_llcm.methods.base import Method
from bayes_llcm.nn import Init

if TYPE_CHECKING:
    from bayes_llcm.inference.sgd.network_training import Classifier
    from bayes_llcm.members.noise import Noise

_FOR_NETWORKS = ("backbone_learning_rate", "augment", "half_precision", "distributed", "checkpoint")


@dataclass(eq=False)
class TrainedMethod(Schedule, Method):
    """A method that is trained by gradient descent. `LLCM` explains each setting."""

    _: KW_ONLY
    class_weights: ClassWeights = None
    logit_norm: float | None = None
    label_smoothing: float = 0.0

    def _check(self) -> None:
        super()._check()
        check_class_weights(self.class_weights)
        check_rate("label_smoothing", self.label_smoothing)
        check_count("batch_size", self.batch_size)
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        if self.epochs is not None:
            check_count("epochs", self.epochs)
        for name in ("logit_norm", "learning_rate", "backbone_learning_rate"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        if self.augment is not None and not callable(self.augment):
            raise InputError("augment must be a function from a batch of inputs to a batch of inputs.")

    def _check_backbone_training(self, trains: bool) -> None:
        if trains and not any(True for _ in self._backbone().parameters()):
            raise InputError(f"This {type(self).__name__} trains its backbone, which has no weights. Pass a network.")
        for name in () if trains else _FOR_NETWORKS:
            if getattr(self, name):
                raise InputError(f"{name} applies to a backbone that trains. Pass train_backbone=True.")

    def _loss(self, examples: Examples) -> Loss:
        return Loss(class_weight_vector(self.class_weights, examples.targets, examples.classes), self.label_smoothing)

    def _features(self, backbone: Backbone, examples: Examples, device: torch.device) -> FeatureData:
        if examples.train.labels is not None:
            self._loss(examples)  # Wrong class weights are refused before the feature pass.
        return examples.features(backbone, device, self.progress)

    def _train_heads(
        self,
        data: FeatureData,
        examples: Examples,
        device: torch.device,
        members: int = 1,
        init: Init = "independent",
        dropout: "Noise | None" = None,
    ) -> tuple[Heads, int]:
        """Heads on frozen features, and the epochs that they took."""
        start = Heads.untrained(members, data.train.features.shape[1], data.classes, init, self.logit_norm)
        name = type(self).__name__ if self.progress else None
        return train_heads(start, data, self._loss(examples), self, dropout, self.seed, device, name)

    def _classifier(
        self,
        backbone: Backbone,
        examples: Examples,
        device: torch.device,
        members: int = 1,
        init: Init = "independent",
    ) -> "Classifier":
        """A private copy of the backbone under untrained heads."""
        from bayes_llcm.inference.sgd.network_training import Classifier

        examples.prepare_epochs(backbone)
        return Classifier.around(backbone, examples, device, members, init, self.logit_norm)

    def _train_network(self, network: "Classifier", examples: Examples, seed: int) -> int:
        from bayes_llcm.inference.sgd.network_training import train_network

        name = type(self).__name__ if self.progress else None
        return train_network(network, examples, self._loss(examples), self, seed, name)
