"""A small network made Bayesian in all its weights."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import torch
from torch import nn

from bayes_llcm._common.torch_internals import uncompiled_name
from bayes_llcm.backbones.base import Backbone, on_device
from bayes_llcm.backbones.copies import copy_module
from bayes_llcm.errors import InputError, check_count, check_positive
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.sgd.network_training import Classifier, child_seed, train_network
from bayes_llcm.members.base import Members
from bayes_llcm.members.modules import Joined, Network
from bayes_llcm.methods.trained import TrainedMethod

_MOST_VALUES = 1 << 30


@dataclass(frozen=True, eq=False)
class DrawnNetworks(Members, kind="drawn"):
    network: Classifier
    draws: dict[str, torch.Tensor]  # For each weight of the network, (members, ...).
    prior_scales: dict[str, float]  # For each of those. Empty if they were saved without.

    def state(self) -> dict[str, Any]:
        return {
            "heads": self.network.heads,
            "draws": self.draws,
            "drawn": list(self.draws),
            "prior_scales": self.prior_scales,
        }

    @classmethod
    def from_state(cls, backbone: Backbone, state: dict[str, Any]) -> Self:
        draws = {uncompiled_name(name): state["draws"][name] for name in state["drawn"]}
        return cls(backbone, Classifier(backbone, state["heads"]).eval(), draws, state["prior_scales"])

    def module(self, device: torch.device) -> nn.Module:
        network = on_device(Network(self.network.backbone, self.network.heads), device)
        weights = dict(network.named_parameters())

        def member(number: int) -> nn.Module:
            """A copy of the layers, in which each weight is replaced by its draw."""
            drawn = {
                id(weights[name]): nn.Parameter(each[number].to(device), requires_grad=False)
                for name, each in self.draws.items()
            }
            return copy_module(network, drawn)

        return Joined(map(member, range(len(next(iter(self.draws.values()))))))


@dataclass(eq=False)
class FullBNN(TrainedMethod):
    """Each weight ~ Normal(0, scale²), with a mean-field Gaussian posterior fitted by SVI in Pyro.

    The network first trains as usual, for `epochs`. The guide starts narrow around those weights and
    is fitted further: started wide, it would predict nothing.

    Args:
        backbone: A small network from a batch to features. A copy of it is trained.
        members: The number of draws, each a whole network.
        svi_epochs: The epochs of SVI, after the usual training.
        prior_scale: The prior's standard deviation. By default, for each tensor, the root mean square of its
            trained weights.
        class_weights: "balanced", or a mapping from label to weight. A class that is not named has 1.
        logit_norm: τ in z / (τ‖z‖), in training and prediction. It caps the confidence: try 0.04 to 0.25.
        label_smoothing: The share of each label that is spread over all the classes.
        epochs: By default 10, of which the best is kept if `fit` gets `validation`.
        batch_size: Items a step. A loader keeps its own while a backbone trains.
        optimizer: "adam", or "sgd" with momentum 0.9.
        learning_rate: By default 0.001 with Adam and 0.02 with SGD.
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
        >>> from torch import nn
        >>> x, y = load_iris(return_X_y=True)
        >>> bnn = bl.FullBNN(nn.Sequential(nn.Linear(4, 16), nn.ReLU()), members=20).fit(x, y)
        >>> bl.PosteriorPredictive(bnn)(x).probs.shape
        torch.Size([20, 150, 3])
    """

    _: KW_ONLY
    svi_epochs: int = 5
    prior_scale: float | None = None

    def _on_features(self) -> bool:
        return False

    def _check(self) -> None:
        super()._check()
        self._check_backbone_training(True)
        check_count("svi_epochs", self.svi_epochs)
        if self.prior_scale is not None:
            check_positive("prior_scale", self.prior_scale)
        weights = sum(weight.numel() for weight in self._backbone().parameters())
        if weights * self.members > _MOST_VALUES:
            raise InputError(
                f"{self.members} draws of {weights:,} weights take over 4 GiB. Lower members, or use LastLayerBNN."
            )

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        from bayes_llcm.inference.pyro.network import MeanField  # Importing Pyro changes global settings.

        network = self._classifier(backbone, examples, device)
        self._train_network(network, examples, self.seed)
        posterior = MeanField(network, self.prior_scale, len(examples.targets))
        schedule = replace(self, epochs=self.svi_epochs, optimizer="adam")
        if self.optimizer != "adam":
            schedule.learning_rate = schedule.backbone_learning_rate = None
        name = "SVI" if self.progress else None
        train_network(posterior, examples, self._loss(examples), schedule, child_seed(self.seed, 2**31), name)
        draws = posterior.draw(self.members)
        return DrawnNetworks(
            network.backbone, network.eval(), draws, dict(zip(draws, posterior.prior_scales, strict=True))
        )
