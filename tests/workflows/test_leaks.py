"""A comparison refuses a fit that trained on its test items, and a fit that did not converge keeps saying so."""

import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import bayes_llcm as bl


def head(*data, backbone=None):
    return bl.PosteriorPredictive(bl.SingleHead(backbone, prior_scale=3).fit(*data))


@pytest.fixture
def comparison(blobs):
    return bl.compare(
        (blobs[0].numpy(), np.unique(blobs[1], return_inverse=True)[1]), {"a": bl.SingleHead(prior_scale=1)}
    )


@pytest.mark.parametrize("form", ["array", "loader", "saved", "network"])
def test_one_test_item_among_the_training_items_is_refused(comparison, form, tmp_path):
    train, test = (comparison.data.part(split) for split in ("train", "test"))
    x, y = np.r_[train.items, test.items[:1]], np.r_[train.labels, test.labels[:1]].astype(int)
    leaked = head(x.astype(np.float64), y)
    if form == "loader":
        leaked = head(DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 16, shuffle=True))
    if form == "saved":
        leaked.save(tmp_path / "model")
        leaked = bl.load(tmp_path / "model")
    if form == "network":
        leaked = bl.PosteriorPredictive(bl.DeepEnsemble(torch.nn.Linear(6, 4), members=2, epochs=2).fit(x, y))
    with pytest.raises(bl.InputError, match=f"learnt from 1 of the {len(test)} test items"):
        comparison.add("leaked", leaked)
    comparison.add("fair", head(x[:-1], y[:-1]))
    assert comparison.methods == ("a", "fair")


def test_rounded_rows_that_recur_in_the_test_split_are_no_leak():
    x = np.random.default_rng(0).integers(3, size=(200, 2)).astype(np.float32)
    comparison = bl.compare((x, x[:, 0].astype(int)), {"a": bl.SingleHead(prior_scale=1)})
    comparison.add("fair", head(comparison.data.part("train")))
    assert "fair" in comparison.methods


def test_image_files_are_known_by_their_content(class_folders, tmp_path):
    backbone = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
    original, copy = (bl.load_dataset(class_folders(tmp_path / place / "reef")) for place in ("here", "there"))
    with pytest.raises(bl.InputError, match="learnt from"):
        bl.compare(original.with_splits(), {"leaked": head(copy.items, copy.labels, backbone=backbone)})


def test_a_fit_that_did_not_converge_says_so_when_it_predicts(blobs, tmp_path):
    with pytest.warns(bl.ResultWarning, match="had not converged"):
        committee = bl.AnchoredLLCM(members=5, prior_scale=3, max_steps=2).fit(*blobs)
    bl.PosteriorPredictive(committee).save(tmp_path / "model")
    for predictive in (bl.PosteriorPredictive(committee), bl.load(tmp_path / "model")):
        with pytest.warns(bl.ResultWarning, match="had not converged"):
            predictive(blobs[0])
    committee.max_steps = 5000
    with warnings.catch_warnings(action="error"):
        bl.PosteriorPredictive(committee.fit(*blobs))(blobs[0])
