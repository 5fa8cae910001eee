"""The regression's most probable weights, under a prior whose scale is chosen on held-out items."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch.nn import functional as F

from bayes_llcm._common.matmul import linear
from bayes_llcm._common.progress import progress_bar
from bayes_llcm.errors import ResultWarning, recorded_warnings
from bayes_llcm.inference.examples import FeatureData, Labelled
from bayes_llcm.inference.linear.laplace import most_likely_scale
from bayes_llcm.inference.linear.regression import ITEMS_AT_ONCE, Basis, Regression, principal_axes
from bayes_llcm.inference.pyro.specification import LastLayerModel
from bayes_llcm.inference.scaling import Scaling

_PRIOR_SCALES = [2 ** (step / 2) for step in range(-2, 15)]
_SCALE_WITHOUT_DATA = 4.0
_SMALLEST_GAIN, _CLEAR_CHANGE = 1e-3, 1e-2  # In the held-out NLL.
_WIDEST_FOR_COMMITTEE = 2.25  # Times the scale with the highest marginal likelihood.
_ROUGHLY = 0.03  # A tolerance that is enough to compare priors, or to start a sampler.


@dataclass(frozen=True)
class Mode:
    basis: Basis
    regression: Regression
    weights: torch.Tensor  # (1, classes, directions)

    @classmethod
    def of(
        cls,
        data: FeatureData,
        prior_scale: float | None,
        seed: int,
        progress: bool,
        class_weights: torch.Tensor | None = None,
        *,
        basis: Basis | None = None,
        for_committee: bool = False,
    ) -> "Mode":
        """Roughly at the mode: `exact` finishes the descent. By default, the basis spans the training items."""
        class_weights = torch.ones(data.classes) if class_weights is None else class_weights
        basis = basis or Basis.of(
            data.train.features, Scaling.of(data.train.features, data.train.targets, data.train.weights)
        )
        items = basis.project(data.train)
        regression = Regression(
            items, data.classes, prior_scale or _SCALE_WITHOUT_DATA, items.importance(class_weights), data.device
        )
        start = None
        if prior_scale is None and (trials := _trials(data, basis, regression, seed)):
            prior_scale, start = _best_prior_scale(trials, class_weights, for_committee, progress)
            regression = replace(regression, prior_scale=prior_scale)
        return cls(basis, regression, regression.most_probable(start, _ROUGHLY))

    def model(self, class_weights: torch.Tensor) -> LastLayerModel:
        return LastLayerModel("normal", float(self.regression.prior_scale), self.basis.scaling, class_weights, None)

    def exact(self) -> "Mode":
        return replace(self, weights=self.regression.most_probable(self.weights))

    def aligned(self) -> "Mode":
        basis, weights = align(self.basis, self.regression, self.weights)
        return Mode(basis, self.regression, weights)


def align(basis: Basis, regression: Regression, weights: torch.Tensor) -> tuple[Basis, torch.Tensor]:
    """Turns to axes that count each item by its uncertainty, along which `Curvature` is tighter.

    The regression's features are turned in place, since they may fill much of the memory.
    """
    uncertainty = (1 - regression.mean_probs(weights).square().sum(0)).clamp_min(0) * regression.importance
    chunks = regression.items.features.split(ITEMS_AT_ONCE)
    roots = uncertainty.sqrt()[:, None].split(ITEMS_AT_ONCE)
    turn = principal_axes(chunk * root for chunk, root in zip(chunks, roots, strict=True)).T.contiguous()
    for chunk in chunks:
        chunk.copy_(linear(chunk, turn))
    vars(regression).pop("on_device", None)  # A copy there is out of date.
    return replace(basis, axes=linear(basis.axes, turn)), linear(weights, turn)


def _trials(data: FeatureData, basis: Basis, whole: Regression, seed: int) -> list[tuple[Regression, Labelled]]:
    """Regressions to fit, each with the items that judge it. A held-out item has an importance of 0."""
    if data.validation is not None:
        return [(whole, basis.project(data.validation))]
    folds = map(torch.from_numpy, data.folds(seed))
    return [(replace(whole, importance=whole.importance * ~held), whole.items[held]) for held in folds]


def _best_prior_scale(
    trials: list[tuple[Regression, Labelled]], class_weights: torch.Tensor, for_committee: bool, progress: bool
) -> tuple[float, torch.Tensor | None]:
    """Widens the prior until the held-out NLL of the most probable weights clearly rises, and returns the best.

    It goes on through a plateau, since the labels may depend on a direction of little variance, which only a much
    wider prior lets in.

    Once the training items are all fitted, a wider prior mainly makes one head more confident, as a temperature would.
    A committee gains no confidence: its members spread as fast as their mean grows, and take more steps to do so.
    So for a committee the search also ends when confidence is most of the gain and the prior far exceeds the weights.
    """
    best: tuple[float, torch.Tensor | None] = (_SCALE_WITHOUT_DATA, None)
    lowest, last_nll, best_logits, gain_needed = math.inf, math.inf, None, _SMALLEST_GAIN
    targets = torch.cat([held_out.targets for _, held_out in trials])
    importance = torch.cat([held_out.importance(class_weights) for _, held_out in trials])

    def nll_of(logits: torch.Tensor) -> float:
        return float(F.cross_entropy(logits, targets, reduction="none") @ importance / importance.sum())

    # Only the fit under the chosen prior may warn that it did not converge.
    with recorded_warnings(ResultWarning), progress_bar("Prior", len(_PRIOR_SCALES), "scales", progress) as bar:
        for scale, *modes in zip(_PRIOR_SCALES, *(_modes(regression) for regression, _ in trials), strict=True):
            logits = torch.cat([held.features @ mode[0].T for (_, held), mode in zip(trials, modes, strict=True)])
            nll = nll_of(logits)
            if nll > last_nll + _CLEAR_CHANGE or lowest < gain_needed:
                break
            if lowest - nll >= gain_needed:
                if for_committee and best_logits is not None:
                    from_confidence = lowest - nll_of(best_logits * logits.norm() / best_logits.norm())
                    if from_confidence > 0.75 * (lowest - nll) and _far_exceeds(scale, trials[0][0], modes[0]):
                        break
                lowest, best, best_logits, gain_needed = nll, (scale, modes[0]), logits, _SMALLEST_GAIN
            else:
                gain_needed = _CLEAR_CHANGE
            last_nll = nll
            bar.update()
    return best


def _modes(regression: Regression) -> Iterator[torch.Tensor]:
    """Under each prior in turn. Each search starts where the last two modes point."""
    last = start = None
    for scale in _PRIOR_SCALES:
        weights = replace(regression, prior_scale=scale).most_probable(start, _ROUGHLY)
        yield weights
        start, last = weights if last is None else 2 * weights - last, weights


def _far_exceeds(scale: float, regression: Regression, weights: torch.Tensor) -> bool:
    return scale > _WIDEST_FOR_COMMITTEE * most_likely_scale(regression, regression.mean_probs(weights), weights)
