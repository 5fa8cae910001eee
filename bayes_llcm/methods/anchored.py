"""A committee whose members behave like posterior draws."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import torch

from bayes_llcm._runtime import digest, seeded
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import check_count, warn
from bayes_llcm.inference.examples import Examples, FeatureData, Labelled
from bayes_llcm.inference.heads import Heads
from bayes_llcm.inference.langevin import run_langevin
from bayes_llcm.inference.loss import ClassWeights, check_class_weights, class_weight_vector
from bayes_llcm.inference.members import LastLayerMembers, Members
from bayes_llcm.inference.mode import Mode, align
from bayes_llcm.inference.network_training import child_seed
from bayes_llcm.inference.regression import Basis, Regression
from bayes_llcm.methods.single_head import PriorMethod

_FEWEST_MOVED = 32  # Fewer members could not tell when they had converged.
_LEAST_KEPT = 0.98  # Of the items behind the prior, unchanged, for it to be kept.


@dataclass(frozen=True, eq=False)
class Committee(LastLayerMembers, kind="committee"):
    """The heads, and the state of the sampler, from which `refit` goes on."""

    moved: Heads  # All that the sampler moved: `heads`, and more where those are too few to judge convergence.
    behind_prior: torch.Tensor  # A fingerprint of each item on which the prior was chosen; none if it was given.
    prior_scale: float
    fresh_steps: int  # That the last fit from the start took.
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

        Where the labels have changed much, it starts afresh. On unchanged data, nothing changes.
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
        # A mean of 1 over the items, so that the weights move evidence between classes and add none.
        weights = torch.ones(data.classes) if weights is None else weights / weights[data.train.targets].mean()
        problem = digest(data.train.features, data.train.targets, weights, repr((self.prior_scale, self.members)))
        last = self._fitted.members if examples.earlier else None
        assert last is None or isinstance(last, Committee)
        if last is not None and last.settled_on == problem:
            self.fitted_steps = 0
            return last
        refits, self.fitted_steps = 0 if last is None else last.refits + 1, 0
        # New noise for each refit: the old noise is what put the members where they are.
        with seeded(child_seed(self.seed, refits)), torch.no_grad():
            if last is not None and (moved := self._moved_on(last, data, weights)) is not None:
                committee = replace(last, moved=moved, prior_scale=float(self.prior_scale or last.prior_scale))
                converged = True
            else:
                committee, converged = self._afresh(backbone, data, weights)
        if not converged:
            warn(f"The committee had not converged after {self.max_steps} steps. Raise max_steps.")
        self.fitted_prior_scale, moved = committee.prior_scale, committee.moved
        heads = Heads(moved.weight[: self.members], moved.bias[: self.members], moved.centre)
        return replace(
            committee, backbone=backbone, heads=heads, settled_on=problem if converged else "", refits=refits
        )

    def _afresh(self, backbone: Backbone, data: FeatureData, class_weights: torch.Tensor) -> tuple[Committee, bool]:
        mode = Mode.of(data, self.prior_scale, self.seed, self.progress, class_weights).aligned()
        regression, start = mode.regression, mode.weights.repeat(max(self.members, _FEWEST_MOVED), 1, 1)
        draws = run_langevin(
            regression, regression.curvature(mode.weights), start, False, self.max_steps, self.progress
        )
        self.fitted_steps = (self.fitted_steps or 0) + draws.steps
        moved = mode.basis.heads(draws.weights, regression.prior_scale)
        behind_prior = _fingerprints(data.train[: 0 if self.prior_scale else None])
        committee = Committee(backbone, moved, moved, behind_prior, float(regression.prior_scale), draws.steps, "", 0)
        return committee, draws.converged

    def _moved_on(self, last: Committee, data: FeatureData, class_weights: torch.Tensor) -> Heads | None:
        """The last members at the new posterior, if it is near enough to be the quicker way."""
        last.moved(data.train.features[:1])  # Refuses features of another width.
        if not last.settled_on or last.moved.bias.shape != (max(self.members, _FEWEST_MOVED), data.classes):
            return None
        if self.prior_scale is None:
            kept = int(torch.isin(last.behind_prior, _fingerprints(data.train)).sum())
            if len(data.train) >= 2 * kept or kept < _LEAST_KEPT * len(last.behind_prior):
                return None
        basis = Basis.of(data.train.features)
        items, prior_scale = basis.project(data.train), self.prior_scale or last.prior_scale
        regression = Regression(items, data.classes, prior_scale, class_weights[items.targets])
        basis, start = align(basis, regression, basis.weights(last.moved))
        curvature, steps = regression.curvature(start[:_FEWEST_MOVED]), min(last.fresh_steps, self.max_steps)
        draws = run_langevin(regression, curvature, start, True, steps, self.progress)
        self.fitted_steps = draws.steps
        return basis.heads(draws.weights, prior_scale) if draws.converged else None


def _fingerprints(items: Labelled) -> torch.Tensor:
    chunks = items.features.split(4096)
    sums = torch.cat([chunk.contiguous().view(torch.int32).sum(1, dtype=torch.int64) for chunk in chunks])
    return sums * 65_537 + items.targets
