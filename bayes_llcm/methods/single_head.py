"""The baseline: one linear head."""

from dataclasses import KW_ONLY, dataclass, field

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import check_positive
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.members import LastLayerMembers, Members
from bayes_llcm.inference.mode import Mode
from bayes_llcm.methods.base import Method


@dataclass(eq=False)
class PriorMethod(Method):
    """A last layer under a Gaussian prior. After `fit`, `fitted_prior_scale` is the scale that it used."""

    _: KW_ONLY
    prior_scale: float | None = None
    fitted_prior_scale: float | None = field(default=None, init=False, repr=False)

    def _check(self) -> None:
        super()._check()
        if self.prior_scale is not None:
            check_positive("prior_scale", self.prior_scale)

    def _mode(self, backbone: Backbone, examples: Examples, device: torch.device) -> Mode:
        mode = Mode.of(examples.features(backbone, device, self.progress), self.prior_scale, self.seed, self.progress)
        self.fitted_prior_scale = mode.regression.prior_scale
        return mode


@dataclass(eq=False)
class SingleHead(PriorMethod):
    """Multinomial logistic regression: the most probable weights of `LastLayerBNN`'s model."""

    members: int = field(default=1, init=False, repr=False)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        mode = self._mode(backbone, examples, device)
        return LastLayerMembers(backbone, mode.basis.heads(mode.exact().weights))
