"""The last-layer committee machine as a layer and a loss (Gillis et al., arXiv 2504.16952).

For an item with the features h, each of M linear heads gives logits and probabilities:

    z_m = W_m h + b_m,    p_m = softmax(z_m)

The paper's loss is the mean of the members' cross-entropies, (1/M) Σ_m −log p_m[y].
"""

import math
from typing import Any, Literal, get_args

import torch
from torch import nn
from torch.nn import functional as F

from bayes_llcm._common.matmul import linear
from bayes_llcm.errors import InputError, check_choice, check_count, check_positive, check_rate

Init = Literal["independent", "identical", "ones"]
LossKind = Literal["mean-of-losses", "loss-of-mean"]


class CommitteeHead(nn.Module):
    """M linear heads on the same features, in one matrix product. It takes the place of a classifier's `nn.Linear`.

    Train it with `committee_loss`, and pass its `weight` and `bias` to `PosteriorPredictive.from_heads`.

    Args:
        features: The number of features that an item has.
        classes: The number of classes.
        members: The number of heads, M.
        init: "independent" starts each head as an `nn.Linear` starts, from its own draw. "identical" gives all the
            same draw, and "ones" sets every weight to 1. Under those two the heads never come to differ.

    Attributes:
        weight: Over (members, classes, features).
        bias: Over (members, classes).

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> bl.CommitteeHead(384, 10, members=100)(torch.randn(5, 384)).shape
        torch.Size([100, 5, 10])
    """

    def __init__(self, features: int, classes: int, members: int = 100, *, init: Init = "independent") -> None:
        super().__init__()
        check_count("features", features)
        check_count("classes", classes, 2)
        check_count("members", members)
        check_choice("init", init, get_args(Init))
        drawn = torch.ones(members if init == "independent" else 1, classes, features + 1)
        if init != "ones":
            drawn.uniform_(-1 / math.sqrt(features), 1 / math.sqrt(features))
        drawn = drawn.expand(members, -1, -1)
        self.weight = nn.Parameter(drawn[..., :-1].clone(memory_format=torch.contiguous_format))
        self.bias = nn.Parameter(drawn[..., -1].clone(memory_format=torch.contiguous_format))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Every head's logits. Calling the module does the same.

        Args:
            features: Over (items, features).

        Returns:
            Logits over (members, items, classes).

        Examples:
            >>> import bayes_llcm as bl
            >>> import torch
            >>> bl.CommitteeHead(4, 3).forward(torch.randn(5, 4)).softmax(-1).mean(0).shape  # The prediction.
            torch.Size([5, 3])
        """
        members, classes, width = self.weight.shape
        if features.ndim != 2 or features.shape[1] != width:
            raise InputError(f"features must be (items, {width}), but has shape {tuple(features.shape)}.")
        # Items last in memory: a softmax over a few classes is several times faster that way.
        logits = linear(self.weight.view(-1, width), features).add_(self.bias.view(-1, 1))
        return logits.view(members, classes, features.shape[0]).transpose(1, 2)

    def extra_repr(self) -> str:
        """The sizes, for `print`."""
        return "members={}, classes={}, features={}".format(*self.weight.shape)


def committee_loss(
    logits: torch.Tensor,
    y: torch.Tensor,
    *,
    class_weights: torch.Tensor | None = None,
    sample_weight: torch.Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_norm: float | None = None,
    loss: LossKind = "mean-of-losses",
) -> torch.Tensor:
    """The committee's loss on a batch: by default, the mean of the members' cross-entropies.

    Args:
        logits: Over (members, items, classes), as from `CommitteeHead`.
        y: Each item's class, as a number from 0, or -100 to ignore the item.
        class_weights: A weight for each class, as for `F.cross_entropy`.
        sample_weight: A factor on each item's loss.
        label_smoothing: The share of each label that is spread evenly over all the classes.
        logit_norm: τ in z / (τ‖z‖), for each member's logits z. Pass the same to `PosteriorPredictive.from_heads`.
        loss: "mean-of-losses" is the paper's. "loss-of-mean" is −log((1/M) Σ_m p_m[y]), the cross-entropy of the
            members' mean probability, from the authors' later work (arXiv 2602.08142).

    Returns:
        One number, the mean over the items.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> head, features, y = bl.CommitteeHead(4, 3), torch.randn(8, 4), torch.randint(3, (8,))
        >>> bl.committee_loss(head(features), y).backward()
        >>> head.weight.grad.shape
        torch.Size([100, 3, 4])
    """
    check_choice("loss", loss, get_args(LossKind))
    check_rate("label_smoothing", label_smoothing)
    if not torch.is_tensor(y) or y.is_floating_point() or logits.ndim != 3 or y.shape != logits.shape[1:2]:
        raise InputError(
            f"logits must be (members, items, classes), and y a tensor with each item's class as a whole number. "
            f"logits has shape {tuple(logits.shape)}, and y is {y!r:.60}."
        )
    if logit_norm is not None:
        check_positive("logit_norm", logit_norm)
    logits = normalised(logits.to(torch.promote_types(logits.dtype, torch.float32)), logit_norm)
    logits = logits.transpose(1, 2)  # (members, classes, items)
    if loss == "loss-of-mean":
        # The log of the summed probabilities, as the logits of one member. Its softmax is their mean.
        logits = logits.log_softmax(1).logsumexp(0, keepdim=True)
    y, (_, classes, items) = y.long(), logits.shape
    weights = _weights("class_weights", class_weights, classes, logits)
    losses = F.cross_entropy(
        logits, y.expand(len(logits), -1), weights, reduction="none", label_smoothing=label_smoothing
    )
    factors = _weights("sample_weight", sample_weight, items, logits)
    total = (losses.mean(0) * (1 if factors is None else factors)).sum()
    counted = y >= 0  # As in `F.cross_entropy`, the label -100 is ignored, and the mean is weighted by class.
    return total / (counted if weights is None else counted * weights[y.clamp_min(0)]).sum()


def _weights(name: str, given: Any, count: int, like: torch.Tensor) -> torch.Tensor | None:
    if given is None:
        return None
    if isinstance(given, str | dict) or (weights := torch.as_tensor(given).to(like)).shape != (count,):
        raise InputError(f"{name} must be a tensor of {count} numbers.")
    return weights


def normalised(logits: torch.Tensor, logit_norm: float | None) -> torch.Tensor:
    """z / (τ‖z‖), where `logit_norm` is τ (Wei et al., arXiv 2205.09310). With None, z itself."""
    return (
        logits if logit_norm is None else logits * (logits.square().sum(-1, keepdim=True) + 1e-14).rsqrt() / logit_norm
    )
