"""Deep ensembles (Lakshminarayanan et al., arXiv 1612.01474), and ensembles of MC-dropout networks."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import torch
from torch import nn

from bayes_llcm._common.runtime import seeded
from bayes_llcm.backbones.base import Backbone, as_backbone, copy_of
from bayes_llcm.errors import InputError, check_count
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.sgd.network_training import child_seed
from bayes_llcm.members.base import LastLayerMembers, Members
from bayes_llcm.members.joined import JoinedMembers
from bayes_llcm.methods.mc_dropout import DropoutMethod
from bayes_llcm.methods.trained import TrainedMethod


@dataclass(eq=False)
class _Ensemble(TrainedMethod):
    backbone: nn.Module | Callable[[], nn.Module] | None = field(default=None, repr=False)  # type: ignore[assignment]

    @property
    def trained_backbones(self) -> list[Backbone]:
        """A copy of each network's trained backbone."""
        return [copy_of(backbone) for backbone in self._fitted.members.backbones]

    def _backbone(self) -> Backbone:
        with seeded(self.seed):
            return self._new_backbone()

    def _new_backbone(self) -> Backbone:
        if callable(self.backbone) and not isinstance(self.backbone, nn.Module):
            return as_backbone(self.backbone())
        backbone = as_backbone(self.backbone)
        if backbone.origin.pretrained is False:
            backbone = copy_of(backbone)
            for layer in backbone.modules():
                getattr(layer, "reset_parameters", lambda: None)()
        return backbone

    def _on_features(self) -> bool:
        return False

    def _check(self) -> None:
        super()._check()
        self._check_backbone_training(True)

    def _joined(self, count: int, device: torch.device, fit: Callable[[Backbone, int], Members]) -> Members:
        """Network n depends on the seed and n alone, so ensembles of any size and kind share checkpoints."""
        parts = []
        for network in range(count):
            with seeded(seed := child_seed(self.seed, network), device):
                parts.append(fit(self._new_backbone(), seed))
        return JoinedMembers(parts[0].backbone, parts)


@dataclass(eq=False)
class DeepEnsemble(_Ensemble):
    """Each member is a whole network, trained apart from the others.

    Args:
        backbone: A function that builds it, so that each member starts from random weights of its own. Or a module,
            from whose weights all start: they then differ by their heads and the order of their batches.
        members: The number of networks.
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
        >>> ensemble = bl.DeepEnsemble(lambda: nn.Sequential(nn.Linear(4, 16), nn.ReLU()), members=3).fit(x, y)
        >>> len(ensemble.trained_backbones)
        3
    """

    members: int = 5

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        def fit(start: Backbone, seed: int) -> Members:
            network = self._classifier(start, examples, device)
            self._train_network(network, examples, seed)
            return LastLayerMembers(network.backbone, network.heads)

        return self._joined(self.members, device, fit)


@dataclass(eq=False)
class MCDropoutEnsemble(_Ensemble, DropoutMethod):
    """MMCD (Tassi et al., CEUR-WS 3215): `networks` networks, each sampled by dropout as `MCDropout` does.

    Args:
        backbone: A function that builds it, or a module, as for `DeepEnsemble`.
        members: They are shared equally among the networks, the first network's first.
        networks: The number of networks that are trained.
        p: The rate of dropout when sampling.
        train_p: The rate while training; by default `p`.
        at: "last" (before the last layer), "blocks", "relu", or a list of module names.
        noise: "bernoulli", "gaussian" or "both".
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
        >>> def backbone():
        ...     return nn.Sequential(nn.Linear(4, 16), nn.ReLU())
        >>> ensemble = bl.MCDropoutEnsemble(backbone, members=20, networks=2).fit(x, y)
        >>> len(ensemble.trained_backbones), bl.PosteriorPredictive(ensemble)(x).members
        (2, 20)
    """

    _: KW_ONLY
    networks: int = 5

    def _check(self) -> None:
        super()._check()
        check_count("networks", self.networks)
        if self.members % self.networks:
            raise InputError(f"members ({self.members}) must be a multiple of networks ({self.networks}).")

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        def fit(start: Backbone, seed: int) -> Members:
            return self._fit_network(start, examples, device, self.members // self.networks, seed)

        return self._joined(self.networks, device, fit)
