import csv

import numpy as np
import pytest

import bayes_llcm as bl
from bayes_llcm.survey.model import SurveyModel


def clusters(count, seed):
    picker = np.random.default_rng(seed)
    labels = picker.integers(3, size=count)
    return {"features": 2.2 * np.eye(6)[labels] + picker.normal(size=(count, 6)), "labels": labels}


@pytest.fixture
def fit(cli, tmp_path):
    def run(arrays, *flags):
        np.savez(tmp_path / "data.npz", **arrays)
        done = cli(
            "fit", tmp_path / "data.npz", "--members", 5, "--max-error", 0.05, "--out", tmp_path / "model", *flags
        )
        return done.stdout, bl.load(tmp_path / "model")

    return run


def test_predict_keeps_the_budget_on_new_items_unless_given_a_k(cli, fit, tmp_path):
    said, model = fit(clusters(2400, 0))
    assert "Guaranteed with 90% confidence" in said
    assert (model.threshold.units, sum(row["items"] for row in model.threshold.per_class)) == (600, 600)
    np.savez(tmp_path / "new.npz", **(new := clusters(5000, 1)))

    def outcome(*flags):
        cli("predict", tmp_path / "model", tmp_path / "new.npz", "--out", tmp_path / "out.csv", *flags)
        rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
        kept = [
            int(row["label"]) != y for row, y in zip(rows, new["labels"], strict=True) if row["decision"] == "accept"
        ]
        return len(kept) / 5000, np.mean(kept)

    (share, error), (_, unbudgeted) = outcome(), outcome("--k", 0)
    assert share > 0.5
    assert error < 0.05 < unbudgeted


def test_calibration_labels_choose_nothing_but_the_threshold(fit):
    data = clusters(900, 0) | {"splits": np.where(np.arange(900) < 500, "train", "validation")}
    _, first = fit(data, "--max-error", 0.1)
    data["labels"][500:510] = (data["labels"][500:510] + 1) % 3
    _, second = fit(data, "--max-error", 0.1)
    assert (first.temperature, first.threshold.ranking) == (second.temperature, second.threshold.ranking)
    assert (first(data["features"]).logits == second(data["features"]).logits).all()
    assert first.threshold.value != second.threshold.value


@pytest.mark.parametrize(("photos", "flags"), [(20, []), (190, ["--max-error", 0.05]), (600, ["--estimate"])])
def test_without_a_guarantee_every_label_trains_and_only_an_estimate_accepts(fit, photos, flags):
    said, model = fit(clusters(1200, 0) | {"groups": np.arange(1200) % photos}, *flags)
    assert ("NOT GUARANTEED" in said) == (model.threshold.value is not None) == ("--estimate" in flags)
    assert ("A guarantee needs about" in said) == ("--estimate" not in flags)
    assert model.threshold.units_needed >= 45
    assert set(SurveyModel(model).labelled_items().splits) == {"train"}


@pytest.mark.parametrize("validation", [np.arange(1600) % 2 == 0, np.arange(1600) < 120])
def test_calibration_is_a_quarter_of_the_dives_and_shares_none_with_training(fit, validation):
    arrays = clusters(1600, 0) | {"groups": np.arange(1600) // 2, "splits": np.where(validation, "val", "train")}
    items = SurveyModel(fit(arrays, "--max-error", 0.15)[1]).labelled_items()
    dives = {split: set(items.groups[items.splits == split]) for split in ("calibration", "train")}
    assert (len(dives["calibration"]), len(dives["train"]), len(dives["train"] & dives["calibration"])) == (200, 600, 0)


def test_a_copy_of_a_training_image_does_not_calibrate(cli, class_folders, tiny_hub_model, tmp_path):
    for split, count in (("train", 10), ("validation", 15)):
        class_folders(tmp_path / "data" / split, count=count)
    (tmp_path / "data/validation/sand/0.png").write_bytes((tmp_path / "data/train/sand/0.png").read_bytes())
    flags = ["--backbone", tiny_hub_model, "--members", 5, "--max-error", 0.2]
    cli("fit", tmp_path / "data", *flags, "--out", tmp_path / "model")
    assert bl.load(tmp_path / "model").threshold.units == 29


def test_a_trained_backbone_has_calibration_items_of_its_own(cli, class_folders, tmp_path):
    flags = ["--backbone", "two-block-cnn", "--train-backbone", "--epochs", 3, "--members", 3, "--max-error", 0.3]
    cli("fit", class_folders(tmp_path / "data", count=50), *flags, "--out", tmp_path / "model")
    assert bl.load(tmp_path / "model").threshold.units == 25


@pytest.mark.parametrize("flags", [["--max-error", 5], ["--max-error", "nan"], ["--estimate"]])
def test_mistakes(cli, tmp_path, flags):
    assert "0.05" in cli("fit", tmp_path, "--out", tmp_path.parent / "model", *flags, status=2).output
