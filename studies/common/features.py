"""What the studies on features share: their settings, and cross-validated predictions."""

from typing import Annotated, Literal

import numpy as np
import torch
from sklearn.model_selection import KFold

import bayes_llcm as bl

DINO = "facebook/dinov2-small"
# Settings that several studies have.
Backbone = Annotated[str, "For images: any name that load_backbone takes."]
Features = Annotated[Literal["layers", "final"], "Several depths of the backbone, or only its last vector."]
Members = Annotated[int, "Heads, draws or masks."]
PriorScale = Annotated[float | None, "The deviation of the weights' prior. With none, it is searched for."]


def cross_validated(
    x: torch.Tensor, y: np.ndarray, members: int, seed: int, prior: float | None = None
) -> bl.MemberStack:
    """With its own best temperature. Without a prior, the first fold chooses one."""
    classes = np.unique(y)
    logits = torch.empty(members, len(y), len(classes))
    for train, held in KFold(5, shuffle=True, random_state=seed).split(y):
        committee = bl.AnchoredLLCM(members=members, prior_scale=prior, seed=seed)
        logits[:, held] = bl.PosteriorPredictive(committee.fit(x[train], y[train], classes=classes))(x[held]).logits
        prior = committee.fitted_prior_scale
    stack = bl.MemberStack.from_logits(logits, classes)
    return stack.using(temperature=bl.fit_temperature(stack, y))
