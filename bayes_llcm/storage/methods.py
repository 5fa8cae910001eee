"""A fitted method as JSON and tensors, and back."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from torch import nn

from bayes_llcm._labels import as_classes
from bayes_llcm._runtime import device_of
from bayes_llcm.errors import InputError
from bayes_llcm.methods.anchored import AnchoredLLCM, Committee
from bayes_llcm.methods.base import Fit, Method
from bayes_llcm.methods.bnn import ChainMembers, LastLayerBNN
from bayes_llcm.methods.dropout_sampling import DropoutMembers
from bayes_llcm.methods.ensembles import DeepEnsemble, MCDropoutEnsemble
from bayes_llcm.methods.full_bnn import DrawnNetworks, FullBNN
from bayes_llcm.methods.heads import Heads
from bayes_llcm.methods.llcm import LLCM
from bayes_llcm.methods.mc_dropout import MCDropout
from bayes_llcm.methods.members import JoinedMembers, LastLayerMembers, Members
from bayes_llcm.methods.network_training import Classifier
from bayes_llcm.methods.noise import Noise
from bayes_llcm.methods.single_head import SingleHead
from bayes_llcm.storage import backbones
from bayes_llcm.storage.folder import Tensors

_METHODS: dict[str, type[Method]] = {
    kind.__name__: kind
    for kind in (LLCM, AnchoredLLCM, LastLayerBNN, MCDropout, SingleHead, FullBNN, DeepEnsemble, MCDropoutEnsemble)
}
_NOT_SAVED = {"backbone", "device", "progress", "augment", "checkpoint", "distributed", "_fit"}
_COMMITTEE = ("prior_scale", "fresh_steps", "settled_on", "refits")


def encode(method: Method) -> tuple[dict[str, Any], Tensors]:
    kind = next((each for each in type(method).__mro__ if each in _METHODS.values()), None)
    if kind is None:
        raise InputError(f"{type(method).__name__} is not a method that can be saved. Save its stacks instead.")
    settings = {each.name: getattr(method, each.name) for each in fields(kind) if each.name not in _NOT_SAVED}
    if isinstance(settings.get("class_weights"), Mapping):  # As pairs, since JSON would turn the key 1 into "1".
        settings["class_weights"] = list(settings["class_weights"].items())
    fit, tensors = method._fitted, Tensors()
    record = {
        "method": kind.__name__,
        "settings": json.loads(json.dumps(settings, default=lambda value: value.tolist())),
        "classes": fit.classes,
        "columns": fit.columns,
        "members": _encode_members(fit.members, "members", tensors),
    }
    return record, tensors


def decode(record: dict[str, Any], tensors: Tensors, backbone: nn.Module | None) -> Method:
    members, kind = _decode_members(record["members"], "members", tensors, backbone), _METHODS[record["method"]]
    settings = dict(record["settings"])
    if isinstance(settings.get("class_weights"), list):
        settings["class_weights"] = dict(settings["class_weights"])
    results = {each.name: settings.pop(each.name, None) for each in fields(kind) if not each.init}
    method = kind(members.backbone, **settings)
    vars(method).update({name: value for name, value in results.items() if value is not None})
    columns = None if record["columns"] is None else tuple(record["columns"])
    method._fit = Fit(members, as_classes(record["classes"]), device_of(members.backbone), columns)
    return method


def _encode_members(members: Members, prefix: str, tensors: Tensors) -> dict[str, Any]:
    def heads(name: str, given: Heads) -> float | None:
        tensors.update({f"{prefix}/{name}/{key}": each for key, each in given.state_dict().items()})
        return None if given.logit_norm is None else float(given.logit_norm)

    if isinstance(members, JoinedMembers):
        parts = [_encode_members(part, f"{prefix}/{row}", tensors) for row, part in enumerate(members.parts)]
        return {"kind": "joined", "parts": parts}
    record: dict[str, Any] = {"backbone": backbones.describe(members.backbone, f"{prefix}/backbone", tensors)}
    if isinstance(members, DropoutMembers):
        noise = asdict(members.noise) | {"p": float(members.noise.p)}
        sampling = {"sites": members.sites, "noise": noise, "count": int(members.count), "seed": int(members.seed)}
        return record | sampling | {"kind": "dropout", "logit_norm": heads("heads", members.head)}
    if isinstance(members, DrawnNetworks):
        tensors.update({f"{prefix}/draws/{name}": each for name, each in members.draws.items()})
        return record | {
            "kind": "drawn",
            "drawn": list(members.draws),
            "logit_norm": heads("heads", members.network.heads),
        }
    assert isinstance(members, LastLayerMembers)
    record |= {"kind": "last layer", "logit_norm": heads("heads", members.heads)}
    if isinstance(members, Committee):
        heads("moved", members.moved)
        tensors[f"{prefix}/behind_prior"] = members.behind_prior
        record |= {"kind": "committee"} | {name: getattr(members, name) for name in _COMMITTEE}
    elif isinstance(members, ChainMembers):
        heads("every_draw", members.every_draw)
        stats = {name: values.tolist() for name, values in members.sample_stats.items()}
        record |= {"kind": "chains", "sample_stats": stats, "log_likelihood": members.log_likelihood.tolist()}
    return record


def _decode_members(record: dict[str, Any], prefix: str, tensors: Tensors, given: nn.Module | None) -> Members:
    def heads(name: str = "heads") -> Heads:
        weight, bias = (tensors[f"{prefix}/{name}/{key}"] for key in ("weight", "bias"))
        return Heads(weight, bias, tensors.get(f"{prefix}/{name}/centre"), record["logit_norm"])

    if record["kind"] == "joined":
        parts = [_decode_members(part, f"{prefix}/{row}", tensors, given) for row, part in enumerate(record["parts"])]
        return JoinedMembers(parts[0].backbone, parts)
    backbone = backbones.rebuild(record["backbone"], given, tensors)
    match record["kind"]:
        case "last layer":
            return LastLayerMembers(backbone, heads())
        case "committee":
            return Committee(
                backbone,
                heads(),
                heads("moved"),
                tensors[f"{prefix}/behind_prior"],
                *(record[name] for name in _COMMITTEE),
            )
        case "chains":
            stats = {name: np.array(values) for name, values in record["sample_stats"].items()}
            totals = torch.tensor(record["log_likelihood"], dtype=torch.float64)
            return ChainMembers(backbone, heads(), heads("every_draw"), stats, totals)
        case "dropout":
            return DropoutMembers(
                backbone, heads(), record["sites"], Noise(**record["noise"]), record["count"], record["seed"]
            )
        case "drawn":
            draws = {name: tensors[f"{prefix}/draws/{name}"] for name in record["drawn"]}
            return DrawnNetworks(backbone, Classifier(backbone, heads()).eval(), draws)
    raise KeyError(record["kind"])
