"""Copies of a module that never run the original."""

import copy
import dis
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn

from bayes_llcm._common.runtime import is_device_fault
from bayes_llcm._common.torch_internals import uncompiled
from bayes_llcm.backbones.base import ModuleT
from bayes_llcm.errors import InputError, first_line


def private_copy(module: ModuleT, name: str) -> ModuleT:
    """Of a user's module, whose later training then changes nothing here."""
    try:
        return copy_module(module)
    except (TypeError, RuntimeError) as error:
        if is_device_fault(error):
            raise
        raise InputError(
            f"{name} cannot be copied ({first_line(error)[:100]}). Remove what stops copy.deepcopy, such as a lock or "
            "an open file. Or fit to what extract_features gives, or pass a function that calls it to from_function."
        ) from error


@torch.no_grad()
def copy_module(module: ModuleT, tensors: dict[int, Any] | None = None) -> ModuleT:
    """A deep copy without `torch.compile`, whose graphs would miss a later hook or a replaced layer.

    `tensors` maps the id of a weight to the tensor that the copy gets in its place.
    """
    # deepcopy refuses a computed tensor, such as the weight that `nn.utils.spectral_norm` leaves, or a kept output.
    kept = (each for layer in module.modules() for value in vars(layer).values() for each in (value, *_parts(value)[0]))
    copies = {id(each): each.detach().clone() for each in kept if torch.is_tensor(each) and not each.is_leaf}
    copies |= tensors or {}
    duplicate = uncompiled(copy.deepcopy(module, copies))
    if not tensors:  # TorchScript's copies forget which weights are frozen.
        for weight, copied in zip(module.parameters(), duplicate.parameters(), strict=False):
            copied.requires_grad = weight.requires_grad
    copies |= {
        id(each): each for each in (*duplicate.modules(), *duplicate.parameters())
    }  # A copy is not copied again.
    # deepcopy shares functions, so a replaced `forward` or a hook would still use the layers that it closes over.
    for layer in list(duplicate.modules()):
        if uncompiled(layer) is layer:
            vars(layer).update({name: _rebound(value, copies) for name, value in vars(layer).items()})
            own = inspect.getattr_static(type(layer), "forward")
            if "forward" not in vars(layer) and isinstance(own, FunctionType) and _rebound(own, copies) is not own:
                layer.forward = MethodType(_rebound(own, copies), layer)
    return duplicate


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """`value` with the copies in place of their originals. It is itself if it refers to none."""
    value = uncompiled(value)
    if isinstance(value, nn.Module | nn.Parameter) and id(value) not in copies:
        return copy.deepcopy(value, copies)  # The module uses it without holding it as a layer.
    if id(value) not in copies:
        copies[id(value)] = value  # A function may refer to itself.
        copies.setdefault(id(copies), []).append(value)  # Kept alive, as deepcopy does, so that its id is not reused.
        parts, build = _parts(value)
        rebound = [_rebound(part, copies) for part in parts]
        if any(new is not old for new, old in zip(rebound, parts, strict=True)):
            copies[id(value)] = build(rebound)
    return copies[id(value)]


def _parts(value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """What a function or a container refers to, and how to make one like it from other such parts."""
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__], lambda parts: MethodType(*parts)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords], lambda parts: partial(parts[0], *parts[1], **parts[2])
    if type(value) in (list, tuple):
        return list(value), type(value)
    if isinstance(value, dict):
        return list(value.values()), partial(_with_values, value)
    if isinstance(value, CellType):
        with suppress(ValueError):  # Its variable is not set yet.
            return [value.cell_contents], lambda parts: CellType(*parts)
    return [], list


def _with_values(original: dict[Any, Any], values: list[Any]) -> dict[Any, Any]:
    changed = copy.copy(original)
    changed.update(zip(original, values, strict=True))
    return changed


def _function_parts(function: FunctionType) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    names = {step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL"}
    used = {name: function.__globals__[name] for name in names & function.__globals__.keys()}

    def build(parts: list[Any]) -> FunctionType:
        names, defaults, closure, keyword_defaults, attributes = parts
        scope = function.__globals__ if names is used else function.__globals__ | names
        built = FunctionType(function.__code__, scope, function.__name__, defaults, closure)
        built.__kwdefaults__ = keyword_defaults
        vars(built).update(attributes)
        return built

    return [used, function.__defaults__, function.__closure__, function.__kwdefaults__, vars(function)], build
