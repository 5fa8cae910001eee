"""A committee whose members behave like posterior draws."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import torch

from bayes_llcm._runtime import digest, seeded
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import check_count, warn
from bayes_llcm.methods.base import Fit
from bayes_llcm.methods.examples import Examples, FeatureData
from bayes_llcm.methods.heads import Heads
from bayes_llcm.methods.langevin import settle
from bayes_llcm.methods.loss import ClassWeights, check_class_weights, class_weight_vector
from bayes_llcm.methods.members import LastLayerMembers, Members
from bayes_llcm.methods.mode import Mode, align
from bayes_llcm.methods.network_training import child_seed
from bayes_llcm.methods.regression import Basis, Regression
from bayes_llcm.methods.single_head import PriorMethod

_FEWEST_MOVED = 32  # Fewer members could not tell when they had converged.


@dataclass(frozen=True, eq=False)
class _Committee(LastLayerMembers):
    """With what a refit starts from."""

    moved: Heads
    prior_scale: float
    items_behind_prior: int
    settled_on: str  # A digest of the problem, or "" if the members had not converged.
    refits: int


@dataclass(eq=False)
class AnchoredLLCM(PriorMethod):
    """M linear heads and one pass, like `LLCM`, but each head is a draw from `LastLayerBNN`'s posterior.

    Each member is anchored to its own draw from the prior (Pearce et al., arXiv 1810.05546), which it keeps
    wherever the data says nothing. Elsewhere the members leave the most probable weights together, by
    Hamiltonian steps, until their mean and spread stop changing. `fitted_steps` is how many it took.
    """

    _: KW_ONLY
    class_weights: ClassWeights = None
    max_steps: int = 5000
    fitted_steps: int | None = field(default=None, init=False, repr=False)

    def refit(self, x: Any, y: Any = None, *, groups: Any = None, validation: Any = None) -> Self:
        """Goes on from the last fit. Pass all the items, old and new. New classes get the last columns.

        It keeps the prior's scale until the items have doubled. On unchanged data, nothing changes.
        """
        return self._fit_to(Examples(x, y, None, groups, validation, earlier=self.classes))

    def _check(self) -> None:
        super()._check()
        check_class_weights(self.class_weights)
        check_count("max_steps", self.max_steps)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        if examples.train.labels is not None:  # Wrong class weights are refused before the feature pass.
            class_weight_vector(self.class_weights, examples.targets, examples.classes)
        data = examples.features(backbone, device, self.progress)
        weights = class_weight_vector(self.class_weights, examples.targets, examples.classes)
        weights = torch.ones(data.classes) if weights is None else weights
        problem = digest(data.train.features, data.train.targets, weights, repr((self.prior_scale, self.members)))
        last = self._last(self._fit if examples.earlier else None, data)
        if last is not None and last.settled_on == problem:
            self.fitted_steps = 0
            return last
        refits = 0 if last is None else last.refits + 1
        # New noise for each refit: the old noise is what put the members where they are.
        with seeded(child_seed(self.seed, refits)), torch.no_grad():
            basis, regression, start = self._start(data, weights, last)
            curvature = regression.curvature(start[:_FEWEST_MOVED])
            spread_out, start = len(start) > 1, start.expand(max(self.members, _FEWEST_MOVED), -1, -1)
            settled = settle(regression, curvature, start.contiguous(), spread_out, self.max_steps, self.progress)
            moved = basis.heads(settled.weights, regression.prior_scale)
        if not settled.converged:
            warn(
                f"The committee had not converged after {self.max_steps} steps, so its spread may be too small. "
                "Raise max_steps, or call refit to go on."
            )
        self.fitted_steps, self.fitted_prior_scale = settled.steps, regression.prior_scale
        heads = Heads(moved.weight[: self.members], moved.bias[: self.members], moved.centre)
        behind_prior = len(data.train) if last is None else last.items_behind_prior
        settled_on = problem if settled.converged else ""
        return _Committee(backbone, heads, moved, regression.prior_scale, behind_prior, settled_on, refits)

    @staticmethod
    def _last(fit: Fit | None, data: FeatureData) -> _Committee | None:
        """The last fit, if it is near enough to start from."""
        if fit is None or not isinstance(fit.members, _Committee):
            return None
        return fit.members if len(data.train) < 2 * fit.members.items_behind_prior else None

    def _start(
        self, data: FeatureData, class_weights: torch.Tensor, last: _Committee | None
    ) -> tuple[Basis, Regression, torch.Tensor]:
        """The last members; or else one set of weights, the most probable."""
        prior_scale = self.prior_scale or (None if last is None else last.prior_scale)
        if last is None or last.moved.bias.shape != (max(self.members, _FEWEST_MOVED), data.classes):
            mode = Mode.of(data, prior_scale, self.seed, self.progress, class_weights).aligned()
            return mode.basis, mode.regression, mode.weights
        assert prior_scale is not None
        basis = Basis.of(data.train.features)
        items = basis.project(data.train)
        regression = Regression(items, data.classes, prior_scale, class_weights[items.targets])
        basis, weights = align(basis, regression, basis.weights(last.moved))
        return basis, regression, weights
