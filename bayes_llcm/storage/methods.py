"""A fitted method as JSON and tensors, and back."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from torch import nn

from bayes_llcm._common.labels import as_classes
from bayes_llcm._common.runtime import device_of
from bayes_llcm.backbones.base import copy_of
from bayes_llcm.errors import InputError
from bayes_llcm.inference.pyro.specification import NotSaved, is_code
from bayes_llcm.members.base import KINDS, Members
from bayes_llcm.members.given import WholeClassifier
from bayes_llcm.members.heads import Heads
from bayes_llcm.members.joined import JoinedMembers
from bayes_llcm.methods.base import Fit, Method, fit_of, with_fit
from bayes_llcm.methods.given import GivenMembers
from bayes_llcm.methods.registry import entry_for_class
from bayes_llcm.storage import backbones
from bayes_llcm.storage.folder import Tensors

_NOT_SAVED = {"backbone", "device", "progress", "augment", "checkpoint", "distributed", "_fit"}
GivenModules = nn.Module | Sequence[nn.Module] | None  # What `load` is passed again: one for all networks, or one each.


def encode(method: Method) -> tuple[dict[str, Any], Tensors]:
    kind = next((each for each in type(method).__mro__ if _class_named(each.__name__) is each), None)
    fit, tensors = fit_of(method), Tensors()
    if kind is GivenMembers and not fit.members.kind:
        raise InputError(
            "Members from a function or a Pyro model are code, and a saved model holds none. Save their stacks, "
            "or make the predictive with from_heads or from_modules."
        )
    if kind is None or not fit.members.kind:
        raise InputError(f"{type(method).__name__} is not a method that can be saved. Save its stacks instead.")
    settings = {each.name: getattr(method, each.name) for each in fields(kind) if each.name not in _NOT_SAVED}
    if isinstance(settings.get("class_weights"), Mapping):  # As pairs, since JSON would turn the key 1 into "1".
        settings["class_weights"] = list(settings["class_weights"].items())
    if settings.get("head") is None:
        settings.pop("head", None)
    # A prior, guide or head of the user's own is code. Its name is saved, so that it is never taken for one of ours.
    not_saved = {name: NotSaved.of(settings.pop(name)).name for name in list(settings) if is_code(settings[name])}
    record = {
        "method": kind.__name__,
        "subclass": None if type(method) is kind else type(method).__name__,
        "settings": {name: dict(value) if isinstance(value, Mapping) else value for name, value in settings.items()},
        "not_saved": not_saved,
        "classes": fit.classes,
        "columns": fit.columns,
        "members": _encode_members(fit.members, "members", tensors),
    }
    return json.loads(json.dumps(record, default=lambda array: array.tolist())), tensors


def decode(record: dict[str, Any], tensors: Tensors, backbone: GivenModules) -> Method:
    # The class first, since its module defines its kind of members.
    if (kind := _class_named(record["method"])) is None:
        raise InputError(f"The model holds a {record['method']}, which this bayes_llcm lacks. Upgrade to open it.")
    settings = dict(record["settings"])
    members = _decode_members(record["members"], "members", tensors, backbone)
    if isinstance(settings.get("class_weights"), list):
        settings["class_weights"] = dict(settings["class_weights"])
    settings |= {setting: NotSaved(name) for setting, name in record["not_saved"].items()}
    results = {each.name: settings.pop(each.name, None) for each in fields(kind) if not each.init}
    method = kind(None if kind is GivenMembers else copy_of(members.backbone), **settings)
    vars(method).update({name: value for name, value in results.items() if value is not None})
    columns = None if record["columns"] is None else tuple(record["columns"])
    return with_fit(method, Fit(members, as_classes(record["classes"]), device_of(members.backbone), columns))


def with_backbones(record: dict[str, Any], change: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """The record of some members, with `change` applied to that of each backbone."""
    if "parts" in record:
        return record | {"parts": [with_backbones(part, change) for part in record["parts"]]}
    return record | {"backbone": change(record["backbone"])}


def _class_named(name: str) -> type[Method] | None:
    if name == GivenMembers.__name__:
        return GivenMembers
    return None if (entry := entry_for_class(name)) is None else entry.load()


def _encode_members(members: Members, prefix: str, tensors: Tensors) -> dict[str, Any]:
    if isinstance(members, JoinedMembers):
        parts = [_encode_members(part, f"{prefix}/{row}", tensors) for row, part in enumerate(members.parts)]
        return {"kind": members.kind, "parts": parts}
    record = {"kind": members.kind, "backbone": backbones.describe(members.backbone, f"{prefix}/backbone", tensors)}
    state = members.state()
    for name, value in state.items():
        named = value.state_dict() if isinstance(value, Heads) else value
        if torch.is_tensor(value):
            tensors[f"{prefix}/{name}"] = value
        elif isinstance(named, dict) and named and all(map(torch.is_tensor, named.values())):
            tensors.update({f"{prefix}/{name}/{key}": each for key, each in named.items()})
        else:
            record[name] = value
    return record | {"logit_norm": getattr(state.get("heads"), "logit_norm", None)}


def _decode_members(record: dict[str, Any], prefix: str, tensors: Tensors, given: Any) -> Members:
    networks = len(record["parts"]) if record["kind"] == JoinedMembers.kind else 1
    modules = list(given) if isinstance(given, list | tuple | nn.ModuleList) else [given] * networks
    if len(modules) != networks:
        raise InputError(
            f"The model has {networks} networks, and got {len(modules)}. Pass a module for each, or one for all."
        )
    if record["kind"] == JoinedMembers.kind:
        parts = [
            _decode_members(part, f"{prefix}/{row}", tensors, modules[row]) for row, part in enumerate(record["parts"])
        ]
        return JoinedMembers(parts[0].backbone, parts)
    (given,) = modules
    if record["kind"] == WholeClassifier.kind and given is None:
        raise InputError(
            f"The model holds the weights of your own modules, such as {record['backbone']['name']}, but not their "
            "code. Use bl.load(path, modules), with modules that have the same layers."
        )
    state: dict[str, Any] = {}
    for path in (path for path in tensors if path.startswith(f"{prefix}/")):
        name, _, key = path.removeprefix(f"{prefix}/").partition("/")
        if not key:
            state[name] = tensors[path]
        elif name != "backbone":
            state.setdefault(name, {})[key] = tensors[path]
    for name, value in state.items():
        if isinstance(value, dict) and value.keys() - {"centre"} == {"weight", "bias"}:
            state[name] = Heads(**value, logit_norm=record["logit_norm"])
    return KINDS[record["kind"]].from_state(backbones.rebuild(record["backbone"], given, tensors), record | state)
