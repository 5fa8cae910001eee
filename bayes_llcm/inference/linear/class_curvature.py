"""Coordinates in which a step of length 1 suits every weight of the regression."""

from dataclasses import dataclass

import torch

from bayes_llcm._common.matmul import linear
from bayes_llcm.inference.linear.regression import ITEMS_AT_ONCE, Regression

_JOINT_DIRECTIONS = 64


@dataclass(frozen=True)
class ClassCurvature:
    """The posterior's precision as if the classes were independent: Σ p (1 − p) x xᵀ + I / scale² for each class.

    Each class is uncertain about items of its own, which the Kronecker form of `Curvature` cannot express. The matrix
    is whole for the leading directions, which a `Basis` puts last, and diagonal for the rest. It only changes
    coordinates, so its errors cost steps and never bias a result.
    """

    deviation: torch.Tensor  # (classes, other directions)
    factor: torch.Tensor  # (classes, leading directions, the same): the inverse of the precision's Cholesky factor

    @classmethod
    def of(cls, regression: Regression, variances: torch.Tensor) -> "ClassCurvature":
        """`variances` holds p (1 − p) over (classes, items). The result is on the regression's device."""
        regression, variances = regression.on_device, variances.to(regression.device)
        features, prior = regression.items.features, regression.prior_scale**-2
        joint = min(_JOINT_DIRECTIONS, features.shape[1])
        diagonal = features.new_full((regression.classes, features.shape[1] - joint), prior)
        blocks = features.new_zeros(regression.classes, joint, joint, dtype=torch.float64)
        weighted = variances * regression.importance
        for chunk, weights in zip(features.split(ITEMS_AT_ONCE), weighted.split(ITEMS_AT_ONCE, 1), strict=True):
            diagonal.addmm_(weights, chunk[:, :-joint].square())
            leading = chunk[:, -joint:].T.contiguous()
            for block, weight in zip(blocks, weights, strict=True):
                block += linear(leading * weight, leading)
        # Under a very wide prior, rounding alone could leave a block with a negative eigenvalue.
        blocks.diagonal(dim1=1, dim2=2).mul_(1 + 1e-4).add_(prior)
        identity = torch.eye(joint, dtype=torch.float64, device=features.device)
        factor = torch.linalg.solve_triangular(torch.linalg.cholesky(blocks), identity, upper=False)
        return cls(diagonal.rsqrt(), factor.float())

    def effective_parameters(self, prior_scale: float) -> float:
        """How many weights the data determines: each counts by the share of its prior variance that is gone."""
        variances = torch.cat([self.deviation.square(), self.factor.square().sum(1)], dim=1)
        return float((1 - variances / prior_scale**2).sum())

    def colour(self, white: torch.Tensor) -> torch.Tensor:
        return self._times(white, self.factor)

    def whiten_gradient(self, gradient: torch.Tensor) -> torch.Tensor:
        return self._times(gradient, self.factor.mT)

    def _times(self, values: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
        others, result = self.deviation.shape[1], torch.empty_like(values)
        torch.mul(values[..., :others], self.deviation, out=result[..., :others])
        result[..., others:] = (values[..., others:].transpose(0, 1) @ factor).transpose(0, 1)
        return result
