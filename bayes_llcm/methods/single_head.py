"""The baseline: one linear head."""

from dataclasses import KW_ONLY, dataclass, field

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import check_positive
from bayes_llcm.inference.examples import Examples, FeatureData
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.linear.subspace import exact_head, leading_mode
from bayes_llcm.members.base import LastLayerMembers, Members
from bayes_llcm.members.heads import Heads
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

    def _most_probable_head(self, data: FeatureData) -> Heads:
        mode = leading_mode(
            data.train, lambda basis: Mode.of(data, self.prior_scale, self.seed, self.progress, basis=basis)
        )
        self.fitted_prior_scale = mode.regression.prior_scale
        return exact_head(mode, data.train)


@dataclass(eq=False)
class SingleHead(PriorMethod):
    """Multinomial logistic regression: the most probable weights of `LastLayerBNN`'s model.

    Args:
        backbone: Maps a batch to features. With None, the inputs are the features.
        prior_scale: The prior's standard deviation, for features that are centred and have a mean length of 1.
            By default, the one with the lowest held-out NLL. After `fit` it is `fitted_prior_scale`.
        seed: Decides the folds.
        device: For the backbone: "cpu", "cuda", "mps" or "auto". With None it stays where it is.
        progress: Whether to show progress bars.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> head = bl.SingleHead().fit(x, y)
        >>> bl.PosteriorPredictive(head)(x[::50]).to_frame()["label"].tolist()
        [0, 1, 2]
    """

    members: int = field(default=1, init=False, repr=False)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        return LastLayerMembers(backbone, self._most_probable_head(examples.features(backbone, device, self.progress)))
