"""The prior, names, unlabelled items and stacks, under the installed ArviZ and under its other line."""

import os
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bayes_llcm as bl
from bayes_llcm.arviz.export import export_groups, write_netcdf

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@pytest.fixture(scope="module")
def nuts(blobs):
    sampling = {"inference": "nuts", "chains": 2, "warmup": 25, "draws": 50, "nuts_options": {"max_tree_depth": 3}}
    return bl.LastLayerBNN(members=10, prior="hierarchical", **sampling).fit(*blobs)


@pytest.fixture(scope="module")
def svi(blobs):
    return bl.LastLayerBNN(members=400, prior_scale=2, steps=5).fit(*blobs)


def groups_of(data):
    return set(data.children if hasattr(data, "children") else data.groups())


@pytest.mark.parametrize("line", ["installed", "1.x"])
def test_arviz_reads_plots_and_diagnoses_the_export(nuts, blobs, tmp_path, line):
    script = Path(__file__).with_name("arviz_session.py")
    if line == "1.x" and not (python := os.environ.get("BAYES_LLCM_ARVIZ_1")):
        pytest.skip("Set BAYES_LLCM_ARVIZ_1 to a Python that has arviz>=1, h5netcdf, h5py and matplotlib.")
    names = {"item_names": [f"point {row}" for row in range(150)], "feature_names": list("abcdef")}
    write_netcdf(tmp_path / "labelled.nc", export_groups(nuts, *blobs, 0, **names))
    write_netcdf(tmp_path / "unlabelled.nc", export_groups(nuts, blobs[0][:4], None, 0))
    if line == "installed":
        runpy.run_path(str(script))["check"](tmp_path)
    else:
        done = subprocess.run([python, script, tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith("1.")


def test_the_energy_is_the_potential_plus_a_chi_squared_kinetic_energy(blobs):
    sampling = {"inference": "nuts", "chains": 1, "warmup": 10, "draws": 200, "nuts_options": {"max_tree_depth": 1}}
    stats = bl.to_arviz(bl.LastLayerBNN(prior_scale=2, **sampling).fit(*blobs)).sample_stats
    # A trajectory starts at the draw before. Whitening adds a constant, which the variance ignores.
    kinetic = stats["energy"].values[0, 1:] + stats["lp"].values[0, :-1]
    assert kinetic.var() == pytest.approx(21 / 2, rel=0.3)


def test_the_prior_and_its_scales_are_in_the_posteriors_units(svi, blobs):
    data, x = bl.to_arviz(svi), blobs[0].numpy()
    assert groups_of(data) == {"posterior", "prior", "log_prior", "constant_data"}
    length = np.linalg.norm(x - x.mean(0), axis=1).mean()
    assert data.constant_data["weight_scale"].item() == pytest.approx(2 / length)
    assert data.constant_data["prior_scale"].item() == 2
    for name in ("weight", "bias"):
        assert data.prior[name].dims == data.posterior[name].dims
        assert data.prior[name].values.std() == pytest.approx(data.constant_data[f"{name}_scale"].item(), rel=0.06)


def test_a_hierarchical_scale_is_in_the_prior_and_the_posterior(nuts):
    data = bl.to_arviz(nuts)
    assert data.posterior["prior_scale"].values.ravel().tolist() == nuts.pyro_samples["prior_scale"].tolist()
    assert np.log(data.prior["prior_scale"].values).mean() == pytest.approx(np.log(4), abs=0.4)
    assert (data.prior["weight"] / data.prior["weight_scale"]).values.std() == pytest.approx(1, rel=0.1)


def test_the_prior_predictive_follows_the_prior_and_the_seed(blobs):
    leaning = dist.Normal(torch.outer(torch.tensor([0.0, 0, 30]), torch.eye(7)[-1]), 0.1)
    bnn = bl.LastLayerBNN(members=4, prior=leaning, steps=1).fit(*blobs)
    state = torch.get_rng_state()
    first, again, other = (bl.to_arviz(bnn, *blobs, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(torch.get_rng_state(), state)
    assert first.prior_predictive["label"].shape == (1, 4, 150)
    assert (first.prior_predictive["label"] == 2).all()
    assert first.prior.equals(again.prior)
    assert not first.prior.equals(other.prior)


@pytest.mark.parametrize(
    "form", [lambda x: x, TensorDataset, list, lambda x: DataLoader(x, 64), lambda x: iter(x.split(64))]
)
def test_unlabelled_items_get_predictions(svi, blobs, form):
    data = bl.to_arviz(svi, form(blobs[0]))
    assert groups_of(data) == {"posterior", "prior", "log_prior", "constant_data", "predictions", "prior_predictive"}
    probs = bl.PosteriorPredictive(svi)(blobs[0]).probs.numpy()
    assert np.allclose(data.predictions["probability"].values[0], probs, atol=1e-5)
    assert np.abs(np.eye(3)[data.predictions["label"].values[0]].mean(0) - probs.mean(0)).mean() < 0.03


def test_a_stream_that_brings_its_labels_loses_none(svi, blobs):
    x, y = blobs
    data = bl.to_arviz(svi, iter([(x[:100], y[:100]), (x[100:], y[100:])]))
    assert data.observed_data["class_name"].values.tolist() == y.tolist()


def test_a_data_frame_names_the_items_and_features(blobs):
    frame = pd.DataFrame(blobs[0].numpy(), [f"point {row}" for row in range(150)], list("abcdef"))
    head = bl.SingleHead(prior_scale=2).fit(frame, blobs[1])
    data = bl.to_arviz(head, frame, blobs[1])
    assert data.posterior["feature"].values.tolist() == list("abcdef")
    assert data.observed_data["class_name"].sel(item="point 4") == "rock"
    repeated = bl.to_arviz(head, frame[:3], item_names=["a", "b", "a"]).predictions
    assert (repeated["item"].values.tolist(), repeated["item_name"].values.tolist()) == ([0, 1, 2], ["a", "b", "a"])
    with pytest.raises(bl.InputError, match="columns"):
        bl.to_arviz(head, frame[list("bacdef")])


def test_files_name_their_items(tmp_path):
    paths = [tmp_path / f"{shade}.png" for shade in (0, 100, 200)]
    for path in paths:
        Image.new("RGB", (2, 2), (int(path.stem), 0, 0)).save(path)
    head = bl.SingleHead(nn.Flatten(), prior_scale=2).fit(paths, [0, 1, 1])
    assert bl.to_arviz(head, paths).predictions["item"].values.tolist() == list(map(str, paths))


def test_loaded_items_bring_their_names_and_labels(class_folders, tmp_path):
    items = bl.load_dataset(class_folders(tmp_path / "photos", count=3))
    head = bl.SingleHead(nn.Flatten(), prior_scale=2).fit(items)
    observed = bl.to_arviz(head, items).observed_data
    assert observed["class_name"].sel(item=items.names[-1]) == "sand"
    unlabelled = replace(items, labels=np.full(len(items), "", dtype=object))
    assert bl.to_arviz(head, unlabelled).predictions["item"].values.tolist() == items.names.tolist()


def test_a_bare_stack(stack_and_labels):
    stack, y = stack_and_labels
    assert np.allclose(bl.to_arviz(stack).posterior["probability"].values[0], stack.probs)
    assert groups_of(bl.to_arviz(stack)) == {"posterior", "predictions"}
    with pytest.warns(bl.ResultWarning, match="LOO is not valid unless"):
        second, named = bl.to_arviz(stack, y), bl.to_arviz(stack, y=y)
    assert np.allclose(second.log_likelihood["label"].values[0], stack.probs[:, range(300), y].log())
    assert second.log_likelihood.equals(named.log_likelihood)


def test_loo_under_class_weights_warns(blobs):
    sampling = {"inference": "nuts", "chains": 1, "warmup": 2, "draws": 2, "nuts_options": {"max_tree_depth": 1}}
    bnn = bl.LastLayerBNN(members=2, prior_scale=2, class_weights={"sand": 2}, **sampling).fit(*blobs)
    with pytest.warns(bl.ResultWarning, match="class weights"):
        bl.to_arviz(bnn, *blobs)


def test_chains_of_version_1_export_what_they_hold(project):
    network = nn.Sequential(nn.Linear(2, 3), nn.ReLU())
    network.load_state_dict({"0.weight": torch.tensor([[1.0, 0], [0, 1], [0.5, -0.25]]), "0.bias": torch.ones(3)})
    old = bl.load(project / "tests/stored/model-1/chains", network)
    assert groups_of(bl.to_arviz(old)) == {"posterior", "sample_stats"}
    with pytest.raises(bl.InputError, match="earlier version"):
        _ = old.method.pyro_model


def test_mistakes_are_explained(svi, blobs, stack_and_labels):
    (x, y), (stack, labels) = blobs, stack_and_labels
    ensemble = bl.DeepEnsemble(nn.Linear(6, 2), members=2, epochs=1).fit(x, y)
    for arguments, settings, message in [
        ((svi,), {"y": y}, "y comes without x"),
        ((svi, x), {"item_names": ["one"]}, "1 names for 150 items"),
        ((svi, x), {"feature_names": "abcdef"}, "must be a list"),
        ((svi,), {"item_names": ["one"]}, "has no items"),
        ((svi, DataLoader(x, shuffle=True)), {}, "shuffles"),
        ((svi, [(x[0], 0.5)]), {}, "A label is"),
        ((stack, x, labels), {}, "holds its own items"),
        ((stack, labels[:3]), {}, "3 entries"),
        ((ensemble,), {}, "no weights to export"),
        ((x,), {}, "Expected a fitted method"),
    ]:
        with pytest.raises(bl.InputError, match=message):
            bl.to_arviz(*arguments, **settings)


def test_a_site_that_is_named_as_an_axis_is_kept(blobs):
    import pyro

    def prior(shape):
        return dist.Normal(0.0, sum(pyro.sample(name, dist.HalfNormal(1.0)) for name in ("feature", "feature_")))

    bnn = bl.LastLayerBNN(members=4, steps=2, prior=prior).fit(*blobs)
    posterior = bl.to_arviz(bnn, feature_names=list("abcdef")).posterior
    for site in ("feature", "feature_"):
        assert posterior[f"{site}_"].values[0] == pytest.approx(bnn.pyro_samples[site].numpy())
