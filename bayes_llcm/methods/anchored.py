"""A committee whose members behave like posterior draws."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import torch

from bayes_llcm._common.runtime import digest, seeded
from bayes_llcm.backbones.base import Backbone
from bayes_llcm.errors import ConvergenceWarning, check_count, warn
from bayes_llcm.inference.examples import Examples, FeatureData, Labelled
from bayes_llcm.inference.linear.langevin import Draws, run_langevin
from bayes_llcm.inference.linear.mode import Mode
from bayes_llcm.inference.linear.regression import Basis, Regression
from bayes_llcm.inference.linear.subspace import Marginal, leading_mode
from bayes_llcm.inference.sgd.network_training import child_seed
from bayes_llcm.inference.weighting import ClassWeights, check_class_weights, class_weight_vector
from bayes_llcm.members.base import Members
from bayes_llcm.members.heads import Heads
from bayes_llcm.methods.posterior import PosteriorMembers
from bayes_llcm.methods.single_head import PriorMethod

_FEWEST_CHAINS = 32  # Fewer members could not tell when they had converged.
_LEAST_KEPT = 0.98  # Of the items on which the prior was chosen, unchanged, for it to be kept.


@dataclass(frozen=True, eq=False)
class Committee(PosteriorMembers, kind="committee"):
    """The heads, and the state of the sampler, from which `refit` goes on."""

    chains: Heads  # Each chain's last state: `heads`, and more where those are too few to judge convergence.
    prior_chosen_on: torch.Tensor  # A fingerprint of each item on which the prior was chosen; none if it was given.
    prior_scale: float
    fresh_steps: int  # How many steps the last fit from the start took.
    converged_on: str  # A digest of the problem, or "" if the members had not converged.
    refits: int


@dataclass(eq=False)
class AnchoredLLCM(PriorMethod):
    """M linear heads and one pass, like `LLCM`, but each head is a draw from `LastLayerBNN`'s posterior.

    Each member is anchored to its own draw from the prior (Pearce et al., arXiv 1810.05546), which it keeps
    wherever the data says nothing. Elsewhere each member is a chain of Langevin dynamics with the BAOAB splitting
    (Leimkuhler and Matthews, arXiv 1203.5428). The chains start at the most probable weights, and run until
    their mean and spread stop changing. After `fit`, `fitted_steps` is how many it took,
    and `fitted_prior_scale` is the scale that it used.

    Args:
        backbone: Maps a batch to features. With None, the inputs are the features.
        members: The number of heads.
        prior_scale: The prior's standard deviation, for features that are centred and have a mean length of 1.
            By default it is chosen on held-out items, and is no wider than `SingleHead`'s.
        class_weights: "balanced", or a mapping from label to weight. They are scaled to a mean of 1 over the items.
        max_steps: The steps after which it stops with a warning.
        seed: Decides the members and the folds.
        device: For the backbone: "cpu", "cuda", "mps" or "auto". With None it stays where it is.
        progress: Whether to show progress bars.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> committee = bl.AnchoredLLCM(members=20, prior_scale=4).fit(x[:140], y[:140])
        >>> committee = committee.refit(x, y)  # Ten more labels have come.
        >>> bl.PosteriorPredictive(committee)(x).probs.shape
        torch.Size([20, 150, 3])
    """

    _: KW_ONLY
    class_weights: ClassWeights = None
    max_steps: int = 5000
    fitted_steps: int | None = field(default=None, init=False, repr=False)

    def refit(
        self, x: Any, y: Any = None, *, groups: Any = None, validation: Any = None, sample_weight: Any = None
    ) -> Self:
        """Goes on from the last fit. Pass all the items, old and new. New classes get the last columns.

        Where the labels have changed much, it starts afresh. On unchanged data, nothing changes.

        Args:
            x: The inputs, or a data set or loader of (input, label).
            y: A label for each item, unless `x` holds them.
            groups: A group for each item. Items with the same group stay in the same fold.
            validation: Items on which to choose the prior, if it starts afresh.
            sample_weight: How many times each item counts, as in scikit-learn. The backbone must be frozen.

        Returns:
            The method itself.
        """
        return self._fit_to(Examples(x, y, None, groups, validation, sample_weight, earlier=self.classes))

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
        counts = () if data.train.weights is None else (data.train.weights,)
        problem = digest(
            data.train.features, data.train.targets, weights, *counts, repr((self.prior_scale, self.members))
        )
        last = self._fitted.members if examples.earlier else None
        assert last is None or isinstance(last, Committee)
        if last is not None and last.converged_on == problem:
            self.fitted_steps = 0
            return last
        refits, self.fitted_steps = 0 if last is None else last.refits + 1, 0
        # New noise for each refit: the old noise is what put the members where they are.
        with seeded(child_seed(self.seed, refits)), torch.no_grad():
            if last is not None and (continued := self._continued(last, data, weights)) is not None:
                committee, converged = continued, True
            else:
                committee, converged = self._afresh(backbone, data, weights)
        if not converged:
            warn(
                f"The committee had not converged after {self.max_steps} steps, and some members may be copies of "
                "others. Raise max_steps.",
                ConvergenceWarning,
            )
        self.fitted_prior_scale, chains = committee.prior_scale, committee.chains
        heads = Heads(chains.weight[: self.members], chains.bias[: self.members], chains.centre)
        return replace(
            committee, backbone=backbone, heads=heads, converged_on=problem if converged else "", refits=refits
        )

    def _afresh(self, backbone: Backbone, data: FeatureData, class_weights: torch.Tensor) -> tuple[Committee, bool]:
        def mode_in(basis: Basis) -> Mode:
            return Mode.of(
                data, self.prior_scale, self.seed, self.progress, class_weights, basis=basis, for_committee=True
            )

        mode = leading_mode(data.train, mode_in)
        chains, draws = self._drawn(mode, data.train, self.max_steps)
        prior_chosen_on = _fingerprints(data.train[: 0 if self.prior_scale else None])
        prior_scale = float(mode.regression.prior_scale)
        return Committee(
            backbone, chains, mode.model(class_weights), {}, chains, prior_chosen_on, prior_scale, draws.steps, "", 0
        ), draws.converged

    def _continued(self, last: Committee, data: FeatureData, class_weights: torch.Tensor) -> Committee | None:
        """The last members at the new posterior, if it is near enough to be the quicker way."""
        last.chains(data.train.features[:1])  # Refuses features of another width.
        if not last.converged_on or last.chains.bias.shape != (max(self.members, _FEWEST_CHAINS), data.classes):
            return None
        if self.prior_scale is None:
            kept = int(torch.isin(last.prior_chosen_on, _fingerprints(data.train)).sum())
            if len(data.train) >= 2 * kept or kept < _LEAST_KEPT * len(last.prior_chosen_on):
                return None

        def members_in(basis: Basis) -> Mode:
            items, prior_scale = basis.project(data.train), self.prior_scale or last.prior_scale
            regression = Regression(items, data.classes, prior_scale, items.importance(class_weights), data.device)
            return Mode(basis, regression, basis.weights(last.chains))

        start = leading_mode(data.train, members_in)
        chains, draws = self._drawn(start, data.train, min(last.fresh_steps, self.max_steps))
        model = start.model(class_weights)
        return (
            replace(last, chains=chains, model=model, prior_scale=start.regression.prior_scale)
            if draws.converged
            else None
        )

    def _drawn(self, start: Mode, train: Labelled, max_steps: int) -> tuple[Heads, Draws]:
        marginal, members = Marginal.of(start, train), max(self.members, _FEWEST_CHAINS)
        draws = run_langevin(marginal.regression, start.weights, members, max_steps, self.progress)
        self.fitted_steps = (self.fitted_steps or 0) + draws.steps
        return marginal.heads(draws.weights), draws


def _fingerprints(items: Labelled) -> torch.Tensor:
    chunks = items.features.split(4096)
    sums = torch.cat([chunk.contiguous().view(torch.int32).sum(1, dtype=torch.int64) for chunk in chunks])
    return sums * 65_537 + items.targets
