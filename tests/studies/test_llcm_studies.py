from argparse import Namespace
from dataclasses import replace

import bma_fair
import committee_diversity
import numpy as np
import pytest
import torch
from common import study
from PIL import Image
from sklearn.datasets import load_digits
from torch.nn.functional import interpolate

import bayes_llcm as bl
from bayes_llcm.backbones import benthicnet as benthicnet_loader
from bayes_llcm.comparison.corruptions import Corrupted
from bayes_llcm.inference.sgd.network_training import Classifier

pytestmark = pytest.mark.filterwarnings("ignore")


def test_committee_diversity_and_its_second_run(smoke, idx_folder, monkeypatch):
    flags = ["--data", idx_folder, "--items", 30, "--end-to-end-lengths", 1]
    rows = smoke("committee_diversity", *flags)["rows"]
    assert [row["cv_sigma"] > 1e-3 for row in rows.values()] == [True] * 6 + [False]
    monkeypatch.setattr(Classifier, "loss", lambda *_: pytest.fail("A network was trained twice."))
    assert smoke("committee_diversity", *flags)["rows"] == rows


def test_the_loss_of_the_mean_leaves_more_spread(tmp_path):
    def spread(loss):
        settings = replace(committee_diversity.BUDGETS["smoke"], end_to_end_lengths=(), frozen_lengths=(30,), loss=loss)
        run = study.Run(settings, 0, Namespace(data=[], budget="smoke", device="cpu", out=tmp_path), tmp_path)
        digits = load_digits()
        images = interpolate(torch.tensor(digits.images[:200, None] / 16).float(), 28)
        train, test = ((images[rows], digits.target[rows]) for rows in (slice(100), slice(100, 200)))
        return committee_diversity.by_length(run, train, test)["frozen"][30]["relative_spread"]

    assert spread("loss-of-mean") > spread("mean-of-losses")


def test_bma_mnist(on_digits):
    record = on_digits("bma_mnist")
    assert list(record["methods"]) == ["BNN", "MC dropout", "LLCM"]
    assert record["costs"]["LLCM"]["parameters"] - record["costs"]["MC dropout"]["parameters"] == 2 * 2049 * 10


def test_bma_seafloor_on_benthicnets_layout(smoke, benthicnet, benthicnet_checkpoint, monkeypatch):
    small = replace(benthicnet_loader._PREPROCESSING, resize=32, crop=(32, 32))  # The images are 12 pixels a side.
    monkeypatch.setattr(benthicnet_loader, "_PREPROCESSING", small)
    record = smoke("bma_seafloor", "--data", benthicnet, "--backbone", benthicnet_checkpoint)
    assert record["methods"]["BNN"]["at_k"]["0"]["kept"] == 12
    assert record["methods"]["LLCM"]["metrics"]["accuracy"]["value"] > 0.8


def test_bma_seafloor_draws_all_its_figures_from_features(smoke, blobs, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(study.Run, "figure", lambda _, name, figure: drawn.append(name))
    np.savez(tmp_path / "blobs.npz", features=blobs[0], labels=blobs[1])
    record = smoke("bma_seafloor", "--data", tmp_path / "blobs.npz", "--all-figures")
    assert record["costs"]["MC dropout"]["parameters"] == 7 * 3
    assert len(set(drawn)) == 1 + 3 * 3


def test_the_fair_comparison(on_digits):
    record = on_digits("bma_fair")
    clean, few = (case["methods"] for case in record["cases"].values())
    assert record["items"]["Few labels"][0] < record["items"]["All labels"][0] / 5
    assert few["Single head"]["nll"] > clean["Single head"]["nll"]
    gap = clean["BNN"]["nll"] - clean["Single head"]["nll"]
    assert clean["BNN"]["minus_head"]["nll"]["value"] == pytest.approx(gap, abs=1e-4)
    head = record["unseen"]["Single head"]
    assert head["entropy"] > 0.7
    assert head["mutual_information"] is None


def test_no_test_label_reaches_a_fit_or_a_calibration(smoke, blobs, tmp_path):
    def predicted(test_labels):
        splits, labels = np.repeat(["train", "validation", "test"], 50), np.concatenate([blobs[1][:100], test_labels])
        np.savez(tmp_path / "blobs.npz", features=blobs[0], labels=labels, splits=splits)
        cases = smoke("bma_fair", "--data", tmp_path / "blobs.npz")["cases"].values()
        return [method["confidence"] for case in cases for method in case["methods"].values()]

    assert predicted(blobs[1][100:]) == predicted(np.roll(blobs[1][100:], 1))


def test_images_are_corrupted_too(smoke, class_folders, tiny_hub_model, tmp_path):
    flags = ["--data", class_folders(tmp_path / "data", ["a", "b", "c"]), "--backbone", tiny_hub_model]
    cases = smoke("bma_fair", *flags, "--corruptions", "haze")["cases"]
    assert list(cases) == ["All labels", "Haze", "Few labels"]
    assert cases["Haze"]["methods"]["Single head"]["nll"] > cases["All labels"]["methods"]["Single head"]["nll"]


def test_two_classes_leave_none_to_be_unseen(smoke, class_folders, tmp_path, capsys):
    record = smoke("bma_fair", "--data", class_folders(tmp_path / "data", ["a", "b"]), "--corruptions", "none")
    assert (record["unseen"], list(record["cases"])) == ({}, ["All labels", "Few labels"])
    assert "none to be unseen" in capsys.readouterr().err


def test_two_classes_must_stay_seen(smoke, capsys):
    with pytest.raises(SystemExit, match="2"):
        smoke("bma_fair", "--unseen-share", 0.9)
    assert "Lower --unseen-share" in capsys.readouterr().err


def test_the_corruptions_by_hand(tmp_path):
    Image.new("RGB", (200, 200), (100, 100, 100)).save(tmp_path / "grey.png")

    def pixels(name, picture):
        return np.asarray(Corrupted([picture], name, 2)[0], dtype=float)

    grey, edge = bl.ImageFile(tmp_path / "grey.png"), Image.fromarray(np.tri(200, dtype=np.uint8) * 255)
    assert pixels("haze", grey)[0, 0] == pytest.approx([58, 106, 118], abs=1)
    assert pixels("noise", grey).std() == pytest.approx(0.08 * 255, rel=0.02)
    assert np.array_equal(pixels("noise", grey), pixels("noise", grey))
    assert 100 < pixels("blur", edge)[100, 100, 0] < 170


def test_few_labels_keep_every_class_and_every_test_item(tmp_path):
    labels, splits = np.tile(np.repeat(["common", "rare"], [21, 2]), 2), np.repeat(["train", "test"], 23)
    np.savez(tmp_path / "f.npz", features=np.eye(46), labels=labels, splits=splits)
    few = bma_fair.thinned(bl.load_dataset(tmp_path / "f.npz"), 0.1, 0)
    assert few.part("train").labels.tolist() == ["common"] * 3 + ["rare"]
    assert len(few.part("test").labels) == 23
