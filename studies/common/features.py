"""What the studies on features share: their settings, and cross-validated predictions."""

from pathlib import Path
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


def or_tiny_vit(backbone: str | None, scratch: Path) -> str:
    """With None, a folder that holds a narrow, untrained DINOv2, for a study that must run without a download."""
    if backbone is not None:
        return backbone
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    Dinov2Model(Dinov2Config(hidden_size=8, num_attention_heads=1, image_size=28)).save_pretrained(scratch / "vit")
    BitImageProcessor(size={"shortest_edge": 28}, crop_size=28).save_pretrained(scratch / "vit")
    return str(scratch / "vit")
