"""Laplace's approximation: a Gaussian whose precision is the Hessian of the negative log posterior,

    H = Σ over items of (diag(p) − p pᵀ) ⊗ x xᵀ + I / scale².

H is too large to form. But if b ~ Normal(0, H), then H⁻¹ b ~ Normal(0, H⁻¹), and conjugate gradients solve for that
with products by H alone (Papandreou and Yuille, NeurIPS 2010).
"""

import math
from dataclasses import replace

import torch
from scipy.optimize import brentq

from bayes_llcm._common.matmul import linear
from bayes_llcm._common.progress import progress_bar
from bayes_llcm.errors import ConvergenceWarning, warn
from bayes_llcm.inference.linear.class_curvature import ClassCurvature
from bayes_llcm.inference.linear.regression import Regression

_TOLERANCE = 0.02  # The share of the residual that may be left.
_MOST_ITERATIONS = 200
_MOST_WEIGHTS_EXACTLY = 1024
_NARROWEST, _WIDEST = 0.01, 128.0


def draw_offsets(regression: Regression, probs: torch.Tensor, members: int, progress: bool) -> torch.Tensor:
    """(members, classes, directions) from Normal(0, H⁻¹), with H at the prediction `probs`, over (classes, items)."""
    regression, probs = regression.on_device, probs.to(regression.device)
    curvature = ClassCurvature.of(regression, probs * (1 - probs))
    residual = curvature.whiten_gradient(_without_shift(_noise(regression, probs, members)))
    offsets, direction = torch.zeros_like(residual), residual.clone()
    first = remaining = _dot(residual, residual)
    with progress_bar("Laplace", None, "steps", progress) as bar:
        for _ in range(_MOST_ITERATIONS):
            move = _without_shift(curvature.colour(direction))
            product = curvature.whiten_gradient(_hessian_times(regression, probs, move))
            length = remaining / _dot(direction, product)
            offsets.addcmul_(move, length)
            residual.addcmul_(product, length, value=-1)
            before, remaining = remaining, _dot(residual, residual)
            bar.update()
            if (remaining / first).mean() < _TOLERANCE**2:
                break
            direction.mul_(remaining / before).add_(residual)
        else:
            warn(
                "The Laplace draws did not converge, so their spread is too small. Pass a smaller prior_scale.",
                ConvergenceWarning,
            )
    return with_prior_shift(offsets, regression.prior_scale).cpu()


def with_prior_shift(weights: torch.Tensor, prior_scale: float) -> torch.Tensor:
    """Draws the mean over classes anew. It changes no probability, so its posterior is its prior."""
    shift = torch.randn(weights[:, :1].shape).to(weights) * (prior_scale / math.sqrt(weights.shape[1]))
    return _without_shift(weights).add_(shift)


def most_likely_scale(regression: Regression, probs: torch.Tensor, weights: torch.Tensor) -> float:
    """The prior's scale s with the highest marginal likelihood, while `weights` stay where they are.

    There ‖weights‖² / s² = Σ λ s² / (1 + λ s²), over the eigenvalues λ of the likelihood's Hessian (MacKay, Neural
    Computation 4(3), 1992). They are taken from its Kronecker form.
    """
    deviation = replace(regression, prior_scale=_WIDEST).curvature_at(probs).deviation
    eigenvalues = (deviation.double() ** -2 - _WIDEST**-2).clamp_min(0)
    squared_length = float(_without_shift(weights).square().sum())

    def excess(scale: float) -> float:
        return float((eigenvalues / (eigenvalues + scale**-2)).sum()) - squared_length / scale**2

    if excess(_NARROWEST) >= 0:
        return _NARROWEST
    return _WIDEST if excess(_WIDEST) <= 0 else brentq(excess, _NARROWEST, _WIDEST, rtol=1e-4)


def log_evidence(regression: Regression, probs: torch.Tensor, weights: torch.Tensor) -> float:
    """log p(labels | w) − ‖w‖² / 2s² − ½ log det(s² H), at the `weights` w, which predict `probs`."""
    items, scale = regression.items, regression.prior_scale
    if (size := regression.classes * items.features.shape[1]) <= _MOST_WEIGHTS_EXACTLY:
        hessian = torch.eye(size, dtype=torch.float64) / scale**2
        for rows in regression.slices(size):
            x, p = items.features[rows].double() * regression.importance[rows, None].sqrt(), probs[:, rows].double()
            weighted = p[:, None, :] * x.T  # (classes, directions, items)
            hessian += torch.block_diag(*(weighted @ x)) - weighted.flatten(0, 1) @ weighted.flatten(0, 1).T
        log_determinant = (scale**2 * hessian).logdet()
    else:
        log_determinant = -2 * (regression.curvature_at(probs).deviation.double() / scale).log().sum()
    likelihood = (
        probs[items.targets, range(len(items))].clamp_min(1e-37).log().double() @ regression.importance.double()
    )
    return float(likelihood - _without_shift(weights).square().sum() / (2 * scale**2) - log_determinant / 2)


def _hessian_times(regression: Regression, probs: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    product = offsets / regression.prior_scale**2
    for rows in regression.slices(len(offsets)):
        features, p = regression.items.features[rows], probs[:, rows]
        weighted = linear(offsets, features).mul_(p * regression.importance[rows])
        product += linear(weighted.addcmul_(p, weighted.sum(1, keepdim=True), value=-1), features.T)
    return product


def _noise(regression: Regression, probs: torch.Tensor, members: int) -> torch.Tensor:
    """Draws from Normal(0, H): a term from the prior, and one from each item."""
    shape = (members, regression.classes, regression.items.features.shape[1])
    noise = torch.randn(shape).to(probs.device) / regression.prior_scale
    for rows in regression.slices(members):
        features, p = regression.items.features[rows], probs[:, rows]
        drawn = torch.randn(members, *p.shape).to(p.device).mul_((p * regression.importance[rows]).sqrt())
        noise += linear(drawn.addcmul_(p, drawn.sum(1, keepdim=True), value=-1), features.T)
    return noise


def _without_shift(weights: torch.Tensor) -> torch.Tensor:
    return weights - weights.mean(1, keepdim=True)


def _dot(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """For each member. Never quite 0, since a member that has converged exactly is still divided by it."""
    return (first * second).sum((1, 2), keepdim=True).clamp_min(1e-30)
