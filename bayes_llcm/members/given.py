"""Members that the user made elsewhere: linear heads, whole classifiers, or a function."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from bayes_llcm.backbones.base import (
    Backbone,
    Preprocess,
    as_backbone,
    copy_of,
    hashed_once,
    in_type_of,
    on_device,
    raise_input_fault,
)
from bayes_llcm.backbones.copies import private_copy
from bayes_llcm.backbones.extraction import Forward, to_device
from bayes_llcm.backbones.huggingface import class_names
from bayes_llcm.backbones.logits import with_two_classes
from bayes_llcm.backbones.preprocessing import UnknownPreprocessing, default_for
from bayes_llcm.errors import InputError, check_positive, first_line
from bayes_llcm.inputs.tensors import ModelInputs, as_model_inputs, as_tensor, count_items, map_tensors
from bayes_llcm.members.base import LastLayerMembers, Members, nearly_equal
from bayes_llcm.members.heads import Heads
from bayes_llcm.members.joined import JoinedMembers
from bayes_llcm.members.modules import Network


@dataclass(frozen=True, eq=False)
class WholeClassifier(Members, kind="classifier"):
    """One member, whose backbone is a whole network and gives the logits."""

    from_users_code = True

    def module(self, device: torch.device) -> nn.Module:
        return Network(on_device(self.backbone, device), None)


@dataclass(frozen=True, eq=False)
class FunctionMembers(Members):
    """The user's function gives the logits. `backbone` has no layers: it is there to hold the images' `preprocess`."""

    function: Callable[[Any], Any]
    from_users_code = True
    # Two items of the first batch, with their logits. A function cannot be copied, so each call tries them again.
    known: list[tuple[Any, torch.Tensor]] = field(default_factory=list)

    def forward(self, device: torch.device) -> Forward:
        run, forward = self.runner(device), super().forward(device)
        if not all(nearly_equal(run(to_device(inputs, device)).cpu(), logits) for inputs, logits in self.known):
            raise InputError(
                "member_logits now gives other logits for the same items, so a network that it calls has changed, "
                "or is in training mode. Make the predictive again, and calibrate it again."
            )

        def remembering(inputs: Any) -> torch.Tensor:
            assert forward is not None
            if self.checked:
                return forward(inputs)
            two = map_tensors(as_model_inputs(inputs), lambda values: values[:2].clone())
            logits = forward(inputs)
            if self.is_fixed:
                self.known.append((two, logits[:2].transpose(0, 1).to("cpu", copy=True)))
            return logits

        return remembering

    def module(self, device: torch.device) -> nn.Module:
        function = self.function
        if isinstance(function, nn.Module):
            return _Function(on_device(function, device))
        return _Function(lambda batch: function(batch))  # A copy of the module then leaves the user's object alone.


class _Function(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: ModelInputs) -> torch.Tensor:
        try:
            output = self.function(in_type_of(self, inputs))
        except Exception as error:
            raise_input_fault(error, "member_logits", inputs)
        logits = _as_floats(output, "What member_logits returns")
        if logits.ndim != 3 or logits.shape[1] != count_items(inputs) or not logits.shape[0]:
            raise InputError(
                f"member_logits must return (members, items, classes), but gave shape {tuple(logits.shape)} for "
                f"{count_items(inputs)} items. Put the members first; for one member, return logits[None]. "
                "Logits for each pixel or token cannot be used: pool them."
            )
        return with_two_classes(logits)


def members_of_heads(weight: Any, bias: Any, backbone: nn.Module | None, logit_norm: float | None) -> LastLayerMembers:
    if logit_norm is not None:
        check_positive("logit_norm", logit_norm)
    weight = _as_floats(weight, "weight").detach().to("cpu", copy=True)
    if weight.ndim != 3 or not weight.numel():
        raise InputError(
            f"weight must be (members, classes, features), but has shape {tuple(weight.shape)}. "
            "For one head, pass weight[None] and bias[None]."
        )
    bias = torch.zeros(weight.shape[:2]) if bias is None else _as_floats(bias, "bias").detach().to("cpu", copy=True)
    if bias.shape != weight.shape[:2]:
        raise InputError(f"bias must be (members, classes), here {tuple(weight.shape[:2])}, not {tuple(bias.shape)}.")
    for name, values in (("weight", weight), ("bias", bias)):
        if not values.isfinite().all():
            raise InputError(f"{name} holds NaN or infinity. Check the training that gave it.")
    return LastLayerMembers(
        hashed_once(copy_of(as_backbone(backbone))),
        Heads(with_two_classes(weight.mT).mT, with_two_classes(bias), None, logit_norm),
    )


def members_of_modules(modules: Any, preprocess: Preprocess | None) -> JoinedMembers:
    is_one = isinstance(modules, nn.Module) and not isinstance(modules, nn.ModuleList)
    if is_one or isinstance(modules, str | Mapping) or not isinstance(modules, Iterable):
        raise InputError(f"modules must be a list of classifiers, as in [net_a, net_b], not {type(modules).__name__}.")
    parts: list[Members] = []
    for number, module in enumerate(modules):
        if not isinstance(module, nn.Module):
            raise InputError(
                f"modules[{number}] is a {type(module).__name__}, not an nn.Module. For others, use from_function."
            )
        backbone = as_backbone(private_copy(module, f"modules[{number}]")).eval()
        if preprocess is not None:
            backbone.preprocess = preprocess
        elif not isinstance(module, Backbone):
            backbone.preprocess = default_for(module)
        if parts and repr(backbone.preprocess) != repr(parts[0].backbone.preprocess) and preprocess is None:
            parts[0].backbone.preprocess = UnknownPreprocessing()  # The first one's transform serves them all.
        names = class_names(backbone)
        if parts and names != class_names(parts[0].backbone):
            raise InputError(
                f"The id2label of modules[{number}] is not that of modules[0]. "
                "All need the same classes, in the same order."
            )
        backbone.origin = backbone.origin.after_training()  # So that its weights are saved.
        parts.append(WholeClassifier(backbone))
    if not parts:
        raise InputError("modules is empty. Pass at least one trained classifier.")
    return JoinedMembers(parts[0].backbone, parts)


def members_of_function(function: Any, preprocess: Preprocess | None) -> FunctionMembers:
    if not callable(function) or isinstance(function, type):
        raise InputError(
            f"member_logits must be a function from a batch to logits, not {type(function).__name__}. "
            "For logits that you have already, use MemberStack.from_logits."
        )
    if isinstance(function, nn.Module):
        function = private_copy(function, "member_logits")
    # An identity backbone marks a model of features, to which `predict_survey` gives no images.
    return FunctionMembers(as_backbone(None) if preprocess is None else Backbone(nn.Sequential(), preprocess), function)


def _as_floats(values: Any, name: str) -> torch.Tensor:
    """In float32, with any gradient kept. A list of tensors is stacked."""
    if isinstance(values, torch.Tensor):
        return values.float()
    try:
        are_tensors = isinstance(values, list | tuple) and all(map(torch.is_tensor, values))
        return (torch.stack(list(values)) if are_tensors else as_tensor(values)).float()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of numbers ({first_line(error)[:80]}).") from error
