"""`Backbone`: the one interface through which every method sees a network."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from bayes_llcm._common.runtime import DIGESTING, able_to_hold, device_of, digest, is_device_fault, module_digest
from bayes_llcm._common.torch_internals import uncompiled
from bayes_llcm.errors import InputError, first_line
from bayes_llcm.inputs.tensors import ModelInputs, Rows, as_model_inputs, count_items, map_tensors, shapes_of

ModuleT = TypeVar("ModuleT", bound=nn.Module)
Preprocess = Callable[[Any], torch.Tensor]  # From a PIL image.


class OutputError(InputError):
    """The network took its input, and gave something that cannot be used."""


@dataclass(frozen=True)
class Origin:
    """How a backbone came to be. The defaults describe a module of the user's own."""

    loaded_as: str | None = None  # The name with which `load_backbone` builds it again.
    pretrained: bool | None = None  # None where we cannot know.
    fast: bool = False
    trained: bool = False  # By one of our methods, so that its weights must be saved with the model.
    # After tuning, the digests of the weights that the network came with. A saved model need not hold those.
    unchanged: frozenset[str] = field(default=frozenset(), repr=False)

    def after_training(self) -> "Origin":
        return replace(self, trained=True, pretrained=self.pretrained or None)


class Backbone(nn.Module):
    """A module that maps a batch to features, with the preprocessing that its images need.

    Args:
        module: Maps a batch to a tensor with a row for each item. A dict of tensors is spread over the arguments of its
            `forward` if those have the dict's names, and is otherwise its one argument.
        preprocess: From a PIL image to a tensor, for files and PIL images; by default to RGB in [0, 1]. Tensors and
            arrays are taken as preprocessed.
        name: For messages and the cache. By default the module's class.
        cache: Keep features on disk. The cache sees the module's layers and weights but not its code, so change
            `name` when you change its `forward`.

    Examples:
        >>> import bayes_llcm as bl
        >>> import torch
        >>> backbone = bl.Backbone(torch.nn.Conv2d(3, 4, kernel_size=7), name="mine-v1")
        >>> backbone.forward(torch.rand(5, 3, 8, 8)).shape  # Its output is flattened.
        torch.Size([5, 16])
    """

    def __init__(
        self, module: nn.Module, preprocess: Preprocess | None = None, *, name: str = "", cache: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(f"module must be an nn.Module, not {type(module).__name__}.")
        self.module = module
        self._keywords, self._takes_any_keyword = _keywords_of(module)
        # In a tuple, so that a transform that is an nn.Module is not registered as a layer.
        self._preprocess: tuple[Preprocess, ...] = ()
        if preprocess is not None:
            self.preprocess = preprocess
        self.name = name or type(uncompiled(module)).__name__
        self.cache = cache
        self.origin = Origin()
        self.trained_on = np.empty(0, np.int64)  # The fingerprints of the items that one of our methods trained it on.
        self.known_digest: str | None = None  # Of a module that only a fit holds, and so cannot change.

    def __repr__(self) -> str:
        """Short. `print(backbone.module)` shows the layers."""
        if DIGESTING.get():
            return super().__repr__()
        return f"{type(self).__name__}({', '.join(filter(None, (self.name, self.extra_repr())))})"

    @property
    def preprocess(self) -> Preprocess:
        """From a PIL image to the tensor that the module takes."""
        from bayes_llcm.backbones.preprocessing import Preprocessing  # Here, since it loads Pillow.

        return self._preprocess[0] if self._preprocess else Preprocessing()

    @preprocess.setter
    def preprocess(self, preprocess: Preprocess) -> None:
        if not callable(preprocess):
            raise InputError(f"preprocess must be a function from a PIL image to a tensor, not {preprocess!r:.80}.")
        self._preprocess = (preprocess,)

    def forward(self, inputs: Rows | ModelInputs) -> torch.Tensor:
        """Runs the module on a batch. Calling the backbone does the same.

        Args:
            inputs: A preprocessed tensor, or a dict of tensors.

        Returns:
            (items, features), in float32.
        """
        inputs = as_model_inputs(inputs)
        if isinstance(inputs, torch.Tensor) and inputs.ndim == 5 and self.origin.loaded_as is not None:
            return self.forward(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]).flatten(1)  # Several views.
        output = self._output(inputs)
        if output.ndim < 2:
            raise OutputError(f"The backbone {self.name} gives one number an item. Have it return (items, features).")
        return output.flatten(1).float()

    def _output(self, inputs: ModelInputs) -> torch.Tensor:
        """What the module gives, with a row for each item."""
        items = count_items(inputs)
        if self.origin.loaded_as is not None and isinstance(inputs, dict) and list(inputs) == ["pixel_values"]:
            inputs = inputs["pixel_values"]  # As a Hugging Face processor names them.
        if isinstance(inputs, torch.Tensor):
            if not inputs.is_floating_point() and self.origin.pretrained is not None:
                raise InputError(
                    f"{self.name} got {inputs.dtype} pixels. Pass image files or PIL images, which it "
                    "preprocesses, or floats that you have preprocessed."
                )
        elif isinstance(self.module, nn.Identity):
            raise InputError("A dict of tensors needs a backbone that turns it into features. Pass one, or one tensor.")
        inputs = in_type_of(self.module, inputs)
        try:
            output = self._run(inputs)
        except Exception as error:
            raise_input_fault(error, f"The backbone {self.name}", inputs)
        if not isinstance(output, torch.Tensor) or not output.ndim or output.shape[0] != items:
            got = f"shape {tuple(output.shape)}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
            raise OutputError(
                f"{self.name} must return a tensor with a row for each of the {items} items, or a dict with such "
                f'"logits", but returned {got}. Wrap it in a module that returns the one tensor.'
            )
        return output

    def _run(self, inputs: Any) -> Any:
        named = [key in self._keywords for key in inputs] if isinstance(inputs, dict) else [False]
        spread = any(named) if self._takes_any_keyword else all(named)
        output = self.module(**inputs) if spread else self.module(inputs)
        if isinstance(output, Mapping):
            return output.get("logits", output)
        return output if isinstance(output, torch.Tensor) else getattr(output, "logits", output)


def _keywords_of(module: nn.Module) -> tuple[tuple[str, ...], bool]:
    """The names of its `forward`'s arguments, and whether it takes others too."""
    module = uncompiled(module)
    try:
        parameters = inspect.signature(module.forward).parameters
    except ValueError:  # TorchScript gives none.
        return (), False
    kinds, children = [each.kind for each in parameters.values()], list(module.children())
    if kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD] and len(children) == 1:
        return _keywords_of(children[0])  # A wrapper that passes everything on, such as DataParallel or peft's.
    return tuple(parameters), inspect.Parameter.VAR_KEYWORD in kinds


def in_type_of(module: nn.Module, inputs: ModelInputs) -> ModelInputs:
    """Floats take the type of the module's weights, or float32 where it has none."""
    dtype = torch.float32
    for weight in module.parameters():  # torch 2.8 cannot compile `next` with a default.
        if weight.is_floating_point():
            dtype = weight.dtype
            break
    return map_tensors(inputs, lambda values: values.to(dtype) if values.is_floating_point() else values)


def raise_input_fault(error: Exception, who: str, inputs: ModelInputs) -> NoReturn:
    """The failure of a user's network as an `InputError`, if its input can be the cause. Any other stays itself."""
    from_input = isinstance(
        error, RuntimeError | AssertionError | ValueError | TypeError | LookupError | AttributeError
    )
    if not from_input or is_device_fault(error) or isinstance(error, InputError) or torch.compiler.is_compiling():
        raise error
    raise InputError(
        f"{who} cannot take a batch of {shapes_of(inputs)} ({type(error).__name__}: {first_line(error)}). "
        "Pass what it was built for."
    ) from error


def as_backbone(module: nn.Module | None) -> Backbone:
    """With None, the inputs are the features."""
    if isinstance(module, Backbone):
        return module
    if module is None:
        return Backbone(nn.Identity(), name="none")
    if not isinstance(module, nn.Module):
        fix = f" Use load_backbone({module!r})." if isinstance(module, str) else ""
        raise InputError(f"backbone must be an nn.Module or None, not {type(module).__name__}.{fix}")
    return Backbone(module)


def copy_of(backbone: Backbone) -> Backbone:
    """A copy that may be changed: to train, or to give to the user."""
    if type(backbone.module) is nn.Identity:
        return copy.deepcopy(backbone)
    from bayes_llcm.backbones.copies import private_copy

    duplicate = private_copy(backbone, f"The backbone {backbone.name}")
    duplicate.known_digest = None
    return duplicate


def on_device(module: ModuleT, device: torch.device) -> ModuleT:
    """The module itself if it is there already; otherwise a copy, so that the caller's stays put."""
    if device_of(module) == device:
        return module
    from bayes_llcm.backbones.copies import copy_module

    duplicate = copy_module(module)
    for tensor in (*duplicate.parameters(), *duplicate.buffers()):
        if able_to_hold(tensor, device) != device:
            tensor.data = tensor.data.float()
    return duplicate.to(device)


def hashed_once(backbone: Backbone) -> Backbone:
    """For a backbone that nothing else holds or changes: the cache then hashes its weights once, not in each call."""
    backbone.known_digest = module_digest(backbone.module) if backbone.cache else None
    return backbone


def weight_digests(backbone: Backbone) -> list[str]:
    """Of each weight's values alone, since libraries rename their layers between versions."""
    tensors = filter(torch.is_tensor, backbone.module.state_dict().values())
    dense = (each for each in tensors if each.layout == torch.strided and not each.is_meta and not is_lazy(each))
    return sorted(digest(each) for each in dense if each.is_floating_point())
