"""The last layer's probabilistic model as plain data, which is saved with a fit and needs no Pyro."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch.distributions import Distribution

from bayes_llcm.errors import InputError
from bayes_llcm.inference.scaling import Scaling
from bayes_llcm.members.heads import Heads

PRIORS = ("normal", "hierarchical")
GUIDES = ("mean-field", "low-rank")


@dataclass(frozen=True)
class NotSaved:
    """In a loaded model, this takes the place of a setting that was the user's own code or module."""

    name: str

    @classmethod
    def of(cls, value: object) -> Self:
        return value if isinstance(value, cls) else cls(getattr(value, "__name__", type(value).__name__))


def is_code(value: object) -> bool:
    return callable(value) or isinstance(value, Distribution | NotSaved)


def require_saved(setting: str, value: object) -> None:
    if isinstance(value, NotSaved):
        raise InputError(
            f"This model's {setting} was your own ({value.name}), and a saved model holds no code or module. "
            f"Its members predict as before. For more, make the method again with {setting}=, and fit it."
        )


@dataclass(frozen=True)
class LastLayerModel:
    """Weights are (classes, features + 1). They act on centred and scaled features, and the last is the bias."""

    prior: Any  # One of PRIORS, or the user's distribution or function.
    prior_scale: float | None  # Under the hierarchical prior, the median of the scale's own prior.
    scaling: Scaling
    class_weights: torch.Tensor  # (classes,), with a mean of 1 over the training items
    logit_norm: float | None

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.class_weights), len(self.scaling.centre) + 1])

    @cached_property
    def weighted(self) -> bool:
        return bool((self.class_weights != 1).any())

    def heads(self, weights: torch.Tensor) -> Heads:
        """From (members, classes, features + 1)."""
        return Heads(weights[..., :-1] / self.scaling.length, weights[..., -1], self.scaling.centre, self.logit_norm)

    def weights(self, heads: Heads) -> torch.Tensor:
        """The inverse of `heads`."""
        return torch.cat([heads.weight * self.scaling.length, heads.bias[..., None]], dim=2).detach()

    def record(self) -> dict[str, Any]:
        """What JSON can hold. The rest is in the heads."""
        return {
            "prior": NotSaved.of(self.prior).name if is_code(self.prior) else self.prior,
            "own_prior": is_code(self.prior),
            "prior_scale": self.prior_scale,
            "length": self.scaling.length.tolist(),
            "class_weights": self.class_weights.tolist(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], heads: Heads) -> Self:
        assert heads.centre is not None
        prior = NotSaved(record["prior"]) if record["own_prior"] else record["prior"]
        class_weights = torch.tensor(record["class_weights"], dtype=torch.float32)
        scaling = Scaling(heads.centre, torch.tensor(record["length"], dtype=torch.float32))
        return cls(prior, record["prior_scale"], scaling, class_weights, heads.logit_norm)
