"""Monte Carlo dropout (Gal and Ghahramani, arXiv 1506.02142)."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.backbones.extraction import to_device
from bayes_llcm.errors import CollapseWarning, InputError, check_choice, check_rate, warn
from bayes_llcm.methods.dropout_sampling import DropoutMembers
from bayes_llcm.methods.dropout_sites import Sites, dropping, find_sites
from bayes_llcm.methods.examples import Examples
from bayes_llcm.methods.heads import Heads
from bayes_llcm.methods.members import LastLayerMembers, Members
from bayes_llcm.methods.network_training import Classifier
from bayes_llcm.methods.noise import NOISE_KINDS, Noise, NoiseKind
from bayes_llcm.methods.trained import TrainedMethod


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
        self,
        backbone: Backbone,
        examples: Examples,
        device: torch.device,
        count: int,
        seed: int,
        frozen: bool = False,
    ) -> Members:
        network = self._classifier(backbone, examples, device)
        if (noise := self._training_noise()) is not None:
            network = _DroppingClassifier(network, find_sites(backbone, self.at), noise, frozen)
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
        inputs = members.backbone._tensor(next(examples.train.batches(2)).inputs)[:2]
        return members.runner(device)(to_device(inputs, device))


@dataclass(eq=False)
class MCDropout(DropoutMethod):
    """One network and one head; each member is a fixed dropout mask at rate `p`.

    `at` is "last" (before the last layer), "blocks", "relu" or a list of module names. `noise` is
    "bernoulli", "gaussian" or "both". `train_p` is the rate while training: by default `p`, but 0 inside
    a frozen backbone, where dropout would cost a pass over the images for each epoch.
    """

    _: KW_ONLY
    train_backbone: bool = False

    @property
    def trained_backbone(self) -> Backbone:
        """The backbone that the head sits on: a trained copy of yours if `train_backbone` is set."""
        return self._fitted.members.backbone

    def _check(self) -> None:
        super()._check()
        self._check_backbone_training(self.train_backbone)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        inside = self.at != "last"
        if self.train_backbone or (inside and self.train_p):
            return self._fit_network(backbone, examples, device, self.members, self.seed, not self.train_backbone)
        dropout = None if inside else self._training_noise()
        head, data, _ = self._train_heads(backbone, examples, device, dropout=dropout)
        members = self._sampled(backbone, head, self.members, self.seed)
        if isinstance(members, LastLayerMembers):
            with torch.no_grad():
                self._warn_without_spread(members.heads(data.train.features[:64]))
        elif examples.train.repeatable:
            self._warn_without_spread(self._probe(members, examples, device))
        return members

    def _warn_without_spread(self, logits: torch.Tensor) -> None:
        if self.members > 1 and torch.allclose(logits, logits[:1], rtol=1e-6, atol=1e-6):
            warn(
                "Dropout changes nothing here: the members are all alike. Raise p, or change at.",
                CollapseWarning,
            )


class _DroppingClassifier(Classifier):
    def __init__(self, plain: Classifier, sites: list[str], noise: Noise, frozen: bool) -> None:
        super().__init__(plain.backbone, plain.heads)
        self._sites, self._noise, self._frozen = sites, noise, frozen
        if frozen:
            self.backbone.requires_grad_(False)

    def extra_repr(self) -> str:
        """Part of a checkpoint's identity."""
        return f"{self._sites}, {self._noise}"

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self._frozen)
        return self

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().features(inputs)
        with dropping(self.backbone, self._sites, self._noise):
            features = super().features(inputs)
        return features if self._sites else self._noise(features)
