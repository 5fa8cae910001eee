"""The last-layer committee machine of Gillis et al. (arXiv 2504.16952). Its heads and its loss are in nn.py."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import get_args

import torch

from bayes_llcm._common.runtime import evaluating
from bayes_llcm.backbones.base import Backbone, copy_of
from bayes_llcm.backbones.extraction import to_device
from bayes_llcm.errors import CollapseWarning, check_choice, warn
from bayes_llcm.inference.examples import Examples
from bayes_llcm.inference.weighting import Loss
from bayes_llcm.members.base import LastLayerMembers, Members
from bayes_llcm.methods.trained import TrainedMethod
from bayes_llcm.nn import Init, LossKind

_COLLAPSED_BELOW = 0.025
_ITEMS_CHECKED = 512


@dataclass(eq=False)
class LLCM(TrainedMethod):
    """A last-layer committee machine: M linear heads that see the same features and batches.

    The loss is (1/M) Σ cross-entropy(head m), as in Gillis et al. (arXiv 2504.16952). Only their initial weights
    tell the heads apart, so their spread shrinks as they train, and `fit` warns when little is left.

    With `loss="loss-of-mean"` it is cross-entropy((1/M) Σ softmax(head m)), as in the authors' later work
    (arXiv 2602.08142). The heads then share out the items, and their spread grows as they train. Only their mean
    is trained to be right, so keep the default average of probabilities. Under neither loss is a head a draw from
    a posterior: for that, use `AnchoredLLCM`.

    Args:
        backbone: Maps a batch to features. With None, the inputs are the features.
        members: The number of heads, M.
        loss: "mean-of-losses" trains each head to be right. "loss-of-mean" trains their mean probability.
        init: The heads' initial weights: "independent" draws, one "identical" draw for all, or "ones".
        class_weights: "balanced", or a mapping from label to weight, in which a class that is not named has 1.
        logit_norm: τ in z / (τ‖z‖), for each head's logits z, in training and in prediction. It caps the
            confidence: try 0.04 to 0.25.
        label_smoothing: The share of each label that is spread evenly over all the classes.
        epochs: Passes over the items. By default a frozen backbone's heads train until the held-out NLL stops
            falling. A backbone that trains takes 10, and keeps the best of them if `fit` is given `validation`.
        batch_size: Items a step. A loader keeps its own while a backbone trains.
        optimizer: "adam", or "sgd" with a momentum of 0.9.
        learning_rate: By default, with Adam, 0.02 / √features on a frozen backbone and 0.001 otherwise; with SGD,
            members / features and 0.02.
        train_backbone: Train a copy of the backbone along with the heads. It is kept as `trained_backbone`.
            The next six settings apply only then.
        backbone_learning_rate: By default the heads' rate, or a thirtieth of it for a pretrained backbone.
        decay: Let the rates fall to 0 along a cosine.
        augment: A function from a preprocessed batch to a batch, applied in training.
        half_precision: Train the backbone in bfloat16, where the hardware has it.
        distributed: Split each batch among the processes of `torch.distributed`.
        checkpoint: A folder, written after each epoch. A fit with the same network, data, settings and seed
            resumes from it.
        seed: Decides all that is random.
        device: "cpu", "cuda", "mps" or "auto". With None the work stays where the backbone is.
        progress: Show progress bars on standard error.

    Attributes:
        fitted_epochs: After `fit`, the number of epochs behind the heads.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_digits
        >>> x, y = load_digits(return_X_y=True)
        >>> llcm = bl.LLCM(members=10, epochs=5).fit(x[:1500], y[:1500])
        >>> stack = bl.PosteriorPredictive(llcm)(x[1500:])
        >>> stack.probs.shape
        torch.Size([10, 297, 10])
        >>> bl.evaluate(stack, y[1500:])["accuracy"] > 0.7
        True
    """

    _: KW_ONLY
    init: Init = "independent"
    train_backbone: bool = False
    loss: LossKind = "mean-of-losses"
    fitted_epochs: int | None = field(default=None, init=False, repr=False)

    @property
    def trained_backbone(self) -> Backbone:
        """A copy of the backbone that the heads sit on, which the fit trained if `train_backbone` is set."""
        return copy_of(self._fitted.members.backbone)

    def _on_features(self) -> bool:
        return not self.train_backbone

    def _check(self) -> None:
        super()._check()
        check_choice("init", self.init, get_args(Init))
        check_choice("loss", self.loss, get_args(LossKind))
        self._check_backbone_training(self.train_backbone)

    def _loss(self, examples: Examples) -> Loss:
        return replace(super()._loss(examples), kind=self.loss)

    def _fit_members(self, backbone: Backbone, examples: Examples, device: torch.device) -> Members:
        if self.train_backbone:
            network = self._classifier(backbone, examples, device, self.members, self.init)
            self.fitted_epochs = self._train_network(network, examples, self.seed)
            backbone, heads = network.backbone, network.heads
            inputs, _ = next(examples.tensors(examples.train, backbone, self.batch_size, shuffle=True))
            with evaluating(backbone):
                features = backbone(to_device(inputs, device))
        else:
            data = self._features(backbone, examples, device)
            heads, self.fitted_epochs = self._train_heads(data, examples, device, self.members, self.init)
            features = data.train.features[torch.randperm(len(data.train))[:_ITEMS_CHECKED]]
        with torch.no_grad():
            self._warn_if_collapsed(heads(features).cpu().double().softmax(-1))
        return LastLayerMembers(backbone, heads)

    def _warn_if_collapsed(self, probs: torch.Tensor) -> None:
        if self.members > 1 and (spread := relative_spread(probs)) < _COLLAPSED_BELOW:
            fix = "" if self.init == "independent" else ' Use init="independent".'
            warn(
                f"The committee has collapsed: its spread is {spread:.1%} of the most that its predictions "
                f"allow, so k-sigma alone refers almost nothing.{fix} AnchoredLLCM keeps its spread.",
                CollapseWarning,
            )


def relative_spread(probs: torch.Tensor) -> float:
    """√(Σσ² / Σμ(1 − μ)) over items and classes: 0 where members agree, 1 where each is sure of its own."""
    mean = probs.mean(0)
    return float((probs.var(0, correction=0).sum() / (mean * (1 - mean)).sum().clamp_min(1e-300)).sqrt())
