"""A fitted method as ArviZ data: `InferenceData` for ArviZ 0.23, an xarray `DataTree` for 1.x."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray

from bayes_llcm._files import replacing
from bayes_llcm._labels import to_columns
from bayes_llcm._version import __version__
from bayes_llcm.data.source import Source
from bayes_llcm.errors import check_seed, warn
from bayes_llcm.inference.members import LastLayerMembers, Members
from bayes_llcm.methods.base import Method, fit_of
from bayes_llcm.methods.bnn import ChainMembers
from bayes_llcm.methods.full_bnn import DrawnNetworks
from bayes_llcm.predictive import PosteriorPredictive

_SAMPLE = ("chain", "draw")
_BATCH_SIZE = 64  # All the draws of NUTS, for this many items, are in memory at once.


def to_arviz(method: Method | PosteriorPredictive, x: Any, y: Any = None, *, seed: int = 0) -> Any:
    """The weights, and for the items `x` the log-likelihood, predictive draws and observed labels.

    Members that are not NUTS draws form one chain. LOO holds only for NUTS on its own training items:
    anything else warns. docs/arviz.md lists the groups.
    """
    check_seed(seed)
    groups = export_groups(method.method if isinstance(method, PosteriorPredictive) else method, x, y, seed)
    if caveat := groups["log_likelihood"].attrs.get("caveat"):
        warn(caveat)
    return _container(groups)


def write_netcdf(path: Path, groups: dict[str, xarray.Dataset]) -> None:
    """Both lines of ArviZ read this file."""
    with replacing(path) as scratch:
        xarray.DataTree.from_dict(groups).to_netcdf(scratch, engine="h5netcdf")


def export_groups(method: Method, x: Any, y: Any, seed: int) -> dict[str, xarray.Dataset]:
    fit = fit_of(method)
    source = Source(x, y, labelled=True)
    if source.labels is not None:
        to_columns(source.labels, fit.classes)
    members, chains = fit.members, 1
    if isinstance(fit.members, ChainMembers):
        members = LastLayerMembers(members.backbone, fit.members.every_draw)
        chains = len(fit.members.sample_stats["lp"])
    generator = torch.Generator().manual_seed(seed)
    batches = []
    for batch in members.batches(source, _BATCH_SIZE, fit.device, method.progress):
        assert batch.labels is not None
        truth = torch.from_numpy(to_columns(batch.labels, fit.classes))
        log_probs = batch.logits.log_softmax(-1)
        drawn = torch.multinomial(log_probs.exp().flatten(0, 1), 1, generator=generator).view(len(log_probs), -1)
        batches.append((truth, log_probs[:, torch.arange(len(truth)), truth], drawn.int()))
    truth, log_likelihood, drawn = (torch.cat(parts, dim=-1) for parts in zip(*batches, strict=True))
    classes = np.array([_storable(label) for label in fit.classes])

    def by_chain(values: torch.Tensor) -> np.ndarray:
        return values.detach().cpu().unflatten(0, (chains, -1)).numpy().copy()

    variables: dict[str, dict[str, Any]] = {
        "posterior": {name: ((*_SAMPLE, *axes), by_chain(values)) for name, axes, values in _weights(members)},
        "log_likelihood": {"label": ((*_SAMPLE, "item"), by_chain(log_likelihood.double()))},
        "posterior_predictive": {"label": ((*_SAMPLE, "item"), by_chain(drawn))},
        "observed_data": {"label": ("item", truth.int().numpy())},
    }
    if isinstance(fit.members, ChainMembers):
        variables["sample_stats"] = {name: (_SAMPLE, stat.copy()) for name, stat in fit.members.sample_stats.items()}
    attributes = {"inference_library": "bayes_llcm", "inference_library_version": __version__}
    groups = {}
    for name, content in variables.items():
        group = xarray.Dataset(content, attrs=attributes | {"method": type(method).__name__})
        coordinates = {axis: np.arange(size) for axis, size in group.sizes.items()}
        if content:
            groups[name] = group.assign_coords(
                coordinates if name == "sample_stats" else coordinates | {"class": classes}
            )
    groups["observed_data"].coords["class_name"] = ("item", classes[truth.numpy()])
    if caveat := _loo_caveat(fit.members, log_likelihood):
        groups["log_likelihood"].attrs["caveat"] = caveat
    return groups


def _weights(members: Members) -> list[tuple[str, tuple[str, ...], torch.Tensor]]:
    if isinstance(members, LastLayerMembers):
        heads = members.heads
        return [
            ("weight", ("feature", "class"), heads.weight.transpose(1, 2)),
            ("bias", ("class",), heads.intercept),
        ]
    if not isinstance(members, DrawnNetworks):
        return []
    named = [
        ("weight", ("feature", "class"), members.draws["heads.weight"][:, 0].transpose(1, 2)),
        ("bias", ("class",), members.draws["heads.bias"][:, 0]),
    ]
    for path, values in members.draws.items():
        if (name := path.removeprefix("backbone.module.")) != path:
            named.append((f"backbone.{name}", tuple(f"{name}_dim_{axis}" for axis in range(values.ndim - 1)), values))
    return named


def _loo_caveat(members: Members, log_likelihood: torch.Tensor) -> str:
    if not isinstance(members, ChainMembers):
        return (
            "These members are not NUTS draws: LOO is not valid for them, and R-hat proves nothing. "
            'For those, fit LastLayerBNN(inference="nuts").'
        )
    totals = log_likelihood[: len(members.log_likelihood)].sum(1, dtype=torch.float64)
    if not torch.allclose(totals, members.log_likelihood, rtol=1e-3, atol=1e-3):
        return "These are not the training items, so LOO is not valid for them. For LOO, pass the x and y of fit."
    return ""


def _storable(label: str | int) -> str | int:
    """A file name in another encoding holds surrogates, which NetCDF refuses."""
    return label.encode(errors="backslashreplace").decode() if isinstance(label, str) else label


def _container(groups: dict[str, xarray.Dataset]) -> Any:
    import arviz

    # By version: 0.23 takes the call meant for 1.x without complaint, and misfiles every group.
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
