"""A fitted method or a stack as ArviZ data: `InferenceData` for ArviZ 0.23, an xarray `DataTree` for 1.x."""

import itertools
import numbers
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray
from torch import nn

from bayes_llcm._common.files import replacing
from bayes_llcm._common.labels import Label, as_labels, check_length, to_columns
from bayes_llcm._common.runtime import standard_torch
from bayes_llcm._version import __version__
from bayes_llcm.arviz.parameters import (
    Parameters,
    Variables,
    centred_over_classes,
    draw_prior,
    every_draw,
    parameters_of,
)
from bayes_llcm.errors import InputError, check_seed, warn
from bayes_llcm.inputs.described import description_of
from bayes_llcm.inputs.source import NoLabels, Source
from bayes_llcm.members.base import LogitBatch, Members
from bayes_llcm.methods.base import Method, classes_for, fit_of
from bayes_llcm.methods.bnn import ChainMembers
from bayes_llcm.methods.pyro_members import PyroMembers
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.stack import MemberStack

Groups = dict[str, xarray.Dataset]
_SAMPLE = ("chain", "draw")
_BATCH_SIZE = 64  # All the draws of NUTS, for this many items, are in memory at once.
_PYRO_BATCH_SIZE = 512  # A Pyro model runs once for each draw and batch, so its batches are larger.
_NOT_NUTS = (
    "These members are not NUTS draws: LOO is not valid for them, and R-hat proves nothing. "
    'For those, fit LastLayerBNN(inference="nuts").'
)


@standard_torch()
def to_arviz(
    method: Method | PosteriorPredictive | MemberStack,
    x: Any = None,
    y: Any = None,
    *,
    seed: int = 0,
    item_names: Any = None,
    feature_names: Any = None,
    centred: bool = False,
) -> Any:
    """The posterior and its prior, and their predictions for some items. docs/guides/arviz.md lists the groups.

    Members that are not MCMC draws form one chain. LOO holds only for MCMC on its own training items:
    a log-likelihood that is known to be anything else warns.

    Args:
        method: A fitted method, a predictive, or a stack.
        x: Items, in any form that `fit` takes. Without them, only the parameters are exported.
            A stack holds its own items, so its labels may come second.
        y: The items' labels. Items that have none get the group `predictions`, and no log-likelihood.
        seed: Fixes the draws from the prior, and the labels that are drawn.
        item_names: One for each item. By default the names in `Items`, a data frame's index, or the images' paths.
        feature_names: One for each feature. By default the fitted data frame's columns, or numbers.
        centred: Subtract from `weight` and `bias` their mean over the classes. A shift common to all classes changes
            no prediction, so the data says nothing of it, and it only widens every interval.

    Returns:
        `InferenceData` under ArviZ 0.23, and an xarray `DataTree` under 1.x.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> exported = bl.to_arviz(bl.AnchoredLLCM(members=20).fit(x, y))
        >>> dict(exported.posterior["weight"].sizes)
        {'chain': 1, 'draw': 20, 'feature': 4, 'class': 3}
    """
    check_seed(seed)
    if isinstance(method, MemberStack):
        if x is not None and y is not None:
            raise InputError("A stack holds its own items. Pass their labels alone, as in to_arviz(stack, y).")
        if centred:
            raise InputError("centred is for weights, and a stack has none. Leave it out.")
        groups = _stack_groups(method, x if y is None else y, seed, item_names, feature_names)
    else:
        fitted = method.method if isinstance(method, PosteriorPredictive) else method
        groups = export_groups(fitted, x, y, seed, item_names, feature_names, centred)
    if "log_likelihood" in groups and (caveat := groups["log_likelihood"].attrs.get("caveat")):
        warn(caveat)
    return _container(groups)


def write_netcdf(path: Path, groups: Groups) -> None:
    """Both lines of ArviZ read this file."""
    with replacing(path) as scratch:
        xarray.DataTree.from_dict(groups).to_netcdf(scratch, engine="h5netcdf")


def export_groups(
    method: Method, x: Any, y: Any, seed: int, item_names: Any = None, feature_names: Any = None, centred: bool = False
) -> Groups:
    fit = fit_of(method)
    members, prior, of_items = fit.members, draw_prior(fit.members, seed), dict[str, Variables]()
    if x is not None:
        source = _labelled_if_possible(x, y)
        source.require_columns(fit.columns)
        if source.labels is not None and fit.classes:
            to_columns(source.labels, fit.classes)
        if item_names is not None:
            source.require_order("item_names")
        size = _PYRO_BATCH_SIZE if isinstance(members, PyroMembers) else _BATCH_SIZE
        batches = every_draw(members, prior).batches(source, size, fit.device, method.progress)
        of_items = _item_variables(batches, method, 0 if prior is None else len(prior), seed)
    elif y is not None:
        raise InputError("y comes without x. Pass the items too.")
    parameters = parameters_of(members, prior)
    parameters = centred_over_classes(parameters, members) if centred else parameters
    if not parameters.posterior and x is None:
        raise InputError("These members share no features, so they have no weights to export. Pass x.")
    columns = fit.columns if isinstance(members.backbone.module, nn.Identity) else None
    groups = _groups(parameters, of_items, fit_of(method).classes, type(method).__name__)
    _name_axis(groups, "item", item_names, _own_names(x))
    _name_axis(groups, "feature", feature_names, columns)
    if "log_likelihood" in groups and (caveat := _loo_caveat(members, of_items["log_likelihood"]["label"][1])):
        groups["log_likelihood"].attrs["caveat"] = caveat
    return groups


def _stack_groups(stack: MemberStack, y: Any, seed: int, item_names: Any, feature_names: Any) -> Groups:
    labels = None if y is None else as_labels(y)
    if labels is not None:
        check_length("y", len(labels), len(stack))
    if not len(stack):
        raise InputError("The stack has no items.")
    of_items = _item_variables([LogitBatch(stack.logits, labels)], stack, 0, seed)
    parameters = Parameters({"probability": (("item", "class"), stack.probs)})
    groups = _groups(parameters, of_items, stack.classes, "MemberStack")
    _name_axis(groups, "item", item_names, None)
    _name_axis(groups, "feature", feature_names, None)
    if labels is not None:
        groups["log_likelihood"].attrs["caveat"] = (
            "A stack does not say where its members come from. LOO is not valid unless they are MCMC draws "
            "and these are their training items."
        )
    return groups


def _labelled_if_possible(x: Any, y: Any) -> Source:
    """Only its first item can tell whether a data set or loader brings its own labels."""
    if y is None and (known := description_of(x)) and all(label == "" for label in known.labels):
        return Source(x)
    if y is None:
        x, first = itertools.tee(x) if isinstance(x, Iterator) else (x, x)
        try:
            next(Source(first, labelled=True).batches(1))
        except NoLabels:
            source = Source(x)
            source.require_order("the predictions")
            return source
    return Source(x, y, labelled=True)


def _item_variables(
    batches: Iterable[LogitBatch], owner: Method | MemberStack, prior_draws: int, seed: int
) -> dict[str, Variables]:
    """By group. The last `prior_draws` members of each batch are the prior's."""
    for_posterior, for_prior = (torch.Generator().manual_seed(seed + offset) for offset in (0, 1))
    drawn = None if isinstance(owner, MemberStack) else fit_of(owner).members
    members = drawn.count if isinstance(drawn, PyroMembers) else None  # Those that predict, of all the draws.
    parts: dict[tuple[str, str], list[torch.Tensor]] = defaultdict(list)
    for batch in batches:
        classes = owner.classes if isinstance(owner, MemberStack) else classes_for(owner, batch.logits[:members])
        log_probs = batch.logits.detach().log_softmax(-1)
        if log_probs.isnan().any():
            raise InputError("Some items of x give logits that are not finite. Check their values.")
        log_probs, of_prior = log_probs.tensor_split([len(log_probs) - prior_draws])
        if prior_draws:
            parts["prior_predictive", "label"].append(_drawn_labels(of_prior, for_prior))
        if batch.labels is None:
            parts["predictions", "label"].append(_drawn_labels(log_probs, for_posterior))
            parts["predictions", "probability"].append(log_probs.exp())
        else:
            truth = torch.from_numpy(to_columns(batch.labels, classes))
            parts["log_likelihood", "label"].append(log_probs[:, torch.arange(len(truth)), truth].double())
            parts["posterior_predictive", "label"].append(_drawn_labels(log_probs, for_posterior))
            parts["observed_data", "label"].append(truth.int())
    groups: dict[str, Variables] = defaultdict(dict)
    for (group, name), values in parts.items():
        axes = ("item",) if name == "label" else ("item", "class")
        groups[group][name] = axes, torch.cat(values, dim=-len(axes))
    return dict(groups)


def _drawn_labels(log_probs: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.multinomial(log_probs.exp().flatten(0, 1), 1, generator=generator).view(len(log_probs), -1).int()


def _groups(parameters: Parameters, of_items: dict[str, Variables], classes: Sequence[Label], method: str) -> Groups:
    attributes = {"inference_library": "bayes_llcm", "inference_library_version": __version__, "method": method}
    variables = {"posterior": parameters.posterior, "prior": parameters.prior, "constant_data": parameters.constants}
    variables["log_prior"] = parameters.log_prior
    class_names, groups = _storable(classes), {}
    for name, content in (variables | of_items).items():
        arrays = {}
        for variable, (axes, values) in content.items():
            if not name.endswith("_data"):
                chains = 1 if name.startswith("prior") else parameters.chains
                axes, values = (*_SAMPLE, *axes), values.unflatten(0, (chains, -1))
            arrays[variable] = axes, values.detach().cpu().numpy().copy()
        if arrays:
            groups[name] = _numbered(xarray.Dataset(arrays, attrs=attributes))
            if classes:  # A user's members may not have shown them yet.
                groups[name].coords["class"] = class_names
    if parameters.sample_stats:
        arrays = {name: (_SAMPLE, stat.copy()) for name, stat in parameters.sample_stats.items()}
        groups["sample_stats"] = _numbered(xarray.Dataset(arrays, attrs=attributes))
    if (observed := groups.get("observed_data")) is not None:
        observed.coords["class_name"] = ("item", class_names[observed["label"].values])
    return groups


def _numbered(group: xarray.Dataset) -> xarray.Dataset:
    return group.assign_coords({axis: np.arange(size) for axis, size in group.sizes.items()})


def _own_names(x: Any) -> Sequence[Any] | None:
    if known := description_of(x):
        return known.names()
    if isinstance(x, pd.DataFrame):
        return x.index.tolist()
    if isinstance(x, list | tuple | np.ndarray | pd.Series) and all(isinstance(item, str | os.PathLike) for item in x):
        return list(map(os.fspath, x))
    return None


def _name_axis(groups: Groups, axis: str, given: Any, default: Sequence[Any] | None) -> None:
    """Names that repeat cannot index an axis, so they go beside its numbers, as `item_name` or `feature_name`."""
    having = [group for group in groups.values() if axis in group.sizes]
    if given is not None:
        if isinstance(given, str | set) or not isinstance(given, Iterable):
            raise InputError(f"{axis}_names must be a list with a name for each {axis}, not {given!r:.80}.")
        if not having:
            raise InputError(f"This export has no {axis}s. Leave {axis}_names out.")
        default = given.tolist() if hasattr(given, "tolist") else list(given)
    if default is None:
        return
    names = _storable(default)
    for group in having:
        if len(names) != group.sizes[axis]:
            raise InputError(f"{axis}_names has {len(names)} names for {group.sizes[axis]} {axis}s. Pass one for each.")
        group.coords[axis if len(set(names)) == len(names) else f"{axis}_name"] = (axis, names)


def _loo_caveat(members: Members, log_likelihood: torch.Tensor) -> str:
    if isinstance(members, PyroMembers) and not members.posterior.from_guide:
        return ""  # Only their owner knows how the samples were drawn, and on which items.
    if not isinstance(members, ChainMembers):
        return _NOT_NUTS
    if members.model is not None and members.model.weighted:
        return "These draws were fitted with class weights, so LOO is not valid for them. For LOO, fit without."
    totals = log_likelihood[: len(members.log_likelihood)].sum(1, dtype=torch.float64)
    if not torch.allclose(totals, members.log_likelihood, rtol=1e-3, atol=1e-3):
        return "These are not the training items of a fit without sample_weight, so LOO is not valid for them."
    return ""


def _storable(names: Sequence[Any]) -> np.ndarray:
    """Whole numbers, or else text. A file name in another encoding holds surrogates, which NetCDF refuses."""
    if all(isinstance(name, numbers.Integral) for name in names):
        return np.array(names)
    return np.array([str(name).encode(errors="backslashreplace").decode() for name in names])


def _container(groups: Groups) -> Any:
    import arviz

    # By version: 0.23 takes the call meant for 1.x without complaint, and misfiles every group.
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
