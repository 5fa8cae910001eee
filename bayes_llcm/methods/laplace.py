"""The last-layer Laplace approximation (Kristiadi et al., arXiv 2002.10118)."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import torch

from bayes_llcm.backbones.base import Backbone
from bayes_llcm.inference.examples import Examples, Labelled
from bayes_llcm.inference.given_head import GivenHead, HeadExamples, as_heads, check_head
from bayes_llcm.inference.linear.laplace import draw_offsets, log_evidence, most_likely_scale
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.linear.regression import ITEMS_AT_ONCE, Basis, Regression
from bayes_llcm.inference.linear.subspace import leading_mode
from bayes_llcm.inference.pyro.specification import LastLayerModel
from bayes_llcm.members.base import Members
from bayes_llcm.members.heads import Heads
from bayes_llcm.methods.posterior import PosteriorMembers
from bayes_llcm.methods.single_head import PriorMethod


@dataclass(eq=False)
class LastLayerLaplace(PriorMethod):
    """Members are draws from Normal(w, H⁻¹), where H is the whole Hessian of the negative log posterior at a head w.

    The draws are centred, so the members' mean logits are the head's own. After `fit`, `fitted_prior_scale` is the
    scale of the prior in H. See Kristiadi et al. (arXiv 2002.10118) and Daxberger et al. (arXiv 2106.14806).

    The mean of the members' probabilities, which is the default prediction, is underconfident. Calibrate it on
    held-out items with `PosteriorPredictive.calibrate(x, y, average="auto")`.

    Args:
        backbone: Maps a batch to features. With None, the inputs are the features.
        members: The number of draws.
        head: A trained `nn.Linear` on the backbone's features, which is copied and not changed. Without it, w is
            the most probable head, as `SingleHead` finds it.
        prior_scale: The prior's standard deviation, for features that are centred and have a mean length of 1.
            By default, the one with the highest marginal likelihood at w.
        seed: Decides the draws.
        device: For the backbone: "cpu", "cuda", "mps" or "auto". With None it stays where it is.
        progress: Whether to show progress bars.

    Attributes:
        log_evidence: After `fit`, Laplace's estimate of the log marginal likelihood at w, under the prior in H.
            With over 1,024 weights, H's determinant is approximated, and the estimate is too low by an unknown amount.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> laplace = bl.LastLayerLaplace(members=20).fit(x, y)
        >>> bl.PosteriorPredictive(laplace)(x).probs.shape
        torch.Size([20, 150, 3])
    """

    _: KW_ONLY
    head: GivenHead | None = field(default=None, repr=False)
    log_evidence: float | None = field(default=None, init=False, repr=False)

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
        """Measures the Hessian on the training items, after fitting a head if none was given.

        Args:
            x: The inputs, or a data set or loader of (input, label). With `head`, those that it was trained on.
            y: A label for each item, unless `x` holds them.
            classes: The columns, in order. With `head`, the label of each of its outputs: by default 0, 1, 2 and so on.
            groups: A group for each item. Items with the same group stay in the same fold. Not used with `head`.
            validation: Items on which to choose the head's prior, in place of folds. Not used with `head`.
            sample_weight: How many times each item counts, as in scikit-learn. The backbone must be frozen.

        Returns:
            The method itself.
        """
        if self.head is None:
            return super().fit(x, y, classes=classes, groups=groups, validation=validation, sample_weight=sample_weight)
        return self._fit_to(HeadExamples(self._backbone(), self.head, x, y, classes, groups, validation, sample_weight))

    def _check(self) -> None:
        super()._check()
        if self.head is not None:
            check_head(self.head)

    @torch.no_grad()
    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        data = examples.features(backbone, device, self.progress)
        head = self._most_probable_head(data) if self.head is None else as_heads(self.head, data.train.features)
        return PosteriorMembers(backbone, *self._draws_around(head, data.train, data.device), {})

    def _draws_around(self, head: Heads, train: Labelled, device: torch.device | None) -> tuple[Heads, LastLayerModel]:
        probs = torch.cat([head(chunk)[0].T.softmax(0) for chunk in train.features.split(ITEMS_AT_ONCE)], dim=1)

        def head_in(basis: Basis) -> Mode:
            regression = Regression(
                basis.project(train), len(probs), 1.0, train.importance(torch.ones(len(probs))), device
            )
            weights = basis.weights(head)
            scale = self.prior_scale or most_likely_scale(regression, probs, weights)
            return Mode(basis, replace(regression, prior_scale=scale), weights)

        mode = leading_mode(train, head_in)
        self.fitted_prior_scale = float(mode.regression.prior_scale)
        offsets = draw_offsets(mode.regression, probs, self.members, self.progress)
        drawn, centre = mode.basis.heads(offsets, self.fitted_prior_scale), mode.basis.scaling.centre
        weight, bias = (each - each.mean(0) for each in (drawn.weight, drawn.bias))
        model, head = mode.model(torch.ones(len(probs))), Heads(head.weight, head(centre[None])[:, 0], centre)
        self.log_evidence = log_evidence(mode.regression, probs, model.weights(head))
        return Heads(head.weight + weight, head.bias + bias, centre), model
