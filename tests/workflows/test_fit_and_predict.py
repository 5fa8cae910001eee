import csv
import json
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image
from scipy.stats import entropy

import bayes_llcm as bl
from bayes_llcm.backbones.cache import FeatureCache


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved_accuracy(folder):
    about = json.loads((folder / "model.json").read_text())["model"]["about"]
    return about["scores"]["cross-validation"]["accuracy"]["value"]


@pytest.fixture
def predict(cli, reef_model, tmp_path):
    def run(*arguments, model=reef_model, status=0):
        result = cli("predict", model, *arguments, "--out", tmp_path / "out.csv", status=status)
        return result if status else rows_of(tmp_path / "out.csv")

    return run


def test_fit_scores_held_out_photos_and_saves_what_predict_needs(reef_model):
    model = json.loads((reef_model / "model.json").read_text())["model"]
    scores = model["about"]["scores"]["cross-validation"]
    assert (model["about"]["patch_sizes"], model["about"]["rare_classes"]) == ([4, 8], ["rare"])
    assert scores["items"] == 200
    assert scores["accuracy"]["value"] > 0.98


def test_fit_cannot_learn_labels_that_only_name_the_photo(cli, tmp_path):
    picker, photo = np.random.default_rng(0), np.arange(400) // 10
    features = picker.normal(size=(40, 90))[photo] + 0.9 * picker.normal(size=(400, 90))
    for name, groups in (("grouped", {"groups": photo}), ("leaky", {})):
        np.savez(tmp_path / f"{name}.npz", features=features, labels=photo % 2, **groups)
        cli("fit", tmp_path / f"{name}.npz", "--members", 5, "--out", tmp_path / name)
    assert saved_accuracy(tmp_path / "grouped") < 0.7 < 0.75 < saved_accuracy(tmp_path / "leaky")


def test_the_rows_are_those_of_the_library(predict, reef, reef_model):
    rows = predict(reef / "annotations.csv", "--k", 3)
    data = bl.load_dataset(reef / "annotations.csv", patch_size=(4, 8))
    stack = bl.load(reef_model)(data.items)
    decision, probs = bl.k_sigma(stack, 3), stack.probs.numpy()
    assert list(rows[0])[:5] == ["item", "label", "confidence", "critical_k", "decision"]
    assert [row["item"] for row in rows] == data.names.tolist()
    assert [row["label"].removeprefix("'") for row in rows] == decision.label.tolist()
    assert [row["decision"] == "accept" for row in rows] == decision.accepted.tolist()
    expected = {
        "confidence": stack.mean().amax(1).numpy(),
        "spread": stack.std().numpy()[np.arange(200), probs.mean(0).argmax(1)],
        "mutual_information": entropy(probs.mean(0), axis=1) - entropy(probs, axis=2).mean(0),
    }
    for name, values in expected.items():
        assert [float(row[name]) for row in rows] == pytest.approx(values, abs=2e-4)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_a_rare_class_is_never_accepted(cli, predict, tmp_path):
    labels = np.arange(90) % 3
    features, few = (
        9 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(90, 3)),
        (labels < 2) | (np.arange(90) < 6),
    )
    np.savez(tmp_path / "f.npz", features=features)
    np.savez(tmp_path / "few.npz", features=features[few], labels=labels[few])
    cli("fit", tmp_path / "few.npz", "--members", 10, "--out", tmp_path / "m")
    decisions = {(row["label"], row["decision"]) for row in predict(tmp_path / "f.npz", "--k", 0, model=tmp_path / "m")}
    assert decisions == {("0", "accept"), ("1", "accept"), ("2", "review")}


def test_new_photos_get_seeded_or_grid_points(predict, reef):
    first, again, other = (
        [row["item"] for row in predict(reef / "images", "--points", 3, "--seed", seed)] for seed in (0, 0, 1)
    )
    assert len(set(first)) == 60
    assert first == again != other
    grid = predict(reef / "images", "--grid", 2, "--sample", 1, "--area", 0, 0, 1, 1)
    assert [(row["row"], row["column"], row["label"]) for row in grid] == [
        (row, *rest) for row in ("10", "30") for rest in (("15", "éponge"), ("45", "'=sand"))
    ]


def test_unreadable_images_get_rows_and_shift_no_others(cli, predict, reef, reef_model, tmp_path):
    copy = shutil.copytree(reef, tmp_path / "copy")
    expected = predict(copy / "annotations.csv")
    (copy / "images/dive0_0.png").write_bytes(b"")
    (copy / "images/dive1_7.png").write_bytes((copy / "images/dive1_7.png").read_bytes()[:200])
    (copy / "images/dive3_19.png").unlink()
    summary = cli("predict", reef_model, copy / "annotations.csv", "--out", tmp_path / "out.csv").stdout
    for row, (found, before) in enumerate(zip(rows_of(tmp_path / "out.csv"), expected, strict=True)):
        failed = row // 10 in (0, 7, 19)
        assert (found["item"], found["label"], found["decision"], bool(found["problem"])) == (
            before["item"],
            *(("", "review", True) if failed else (before["label"], before["decision"], False)),
        )
    assert summary.count("marked for review: 10.") == 3


def test_many_failures_in_a_row_stop_the_run_and_keep_the_last_file(predict, reef, tmp_path):
    photos = shutil.copytree(reef / "images", tmp_path / "photos")
    before = predict(photos, "--points", 2)
    for path in photos.glob("dive2*"):
        path.write_bytes(b"")
    assert "Check the drive" in predict(photos, "--points", 2, "--max-failures", 5, status=2).stderr
    assert rows_of(tmp_path / "out.csv") == before
    assert len(predict(photos, "--points", 2, "--max-failures", 6)) == 35


@pytest.mark.parametrize("mishap", ["interrupt", "full disk"])
def test_a_broken_run_goes_on_from_its_features_to_the_same_result(predict, reef, tmp_path, monkeypatch, mishap):
    monkeypatch.setenv("BAYES_LLCM_CACHE", str(tmp_path / "unbroken"))
    expected, writes, put = predict(reef / "annotations.csv"), iter(range(999)), FeatureCache.put
    monkeypatch.setenv("BAYES_LLCM_CACHE", str(tmp_path / "broken"))

    def failing(cache, keys, features):
        if next(writes) == 4:
            if mishap == "interrupt":
                raise KeyboardInterrupt
            with cache._guarded():
                raise sqlite3.OperationalError("database or disk is full")
        put(cache, keys, features)

    monkeypatch.setattr(FeatureCache, "put", failing)
    predict(reef / "annotations.csv", status=int(mishap == "interrupt"))
    computed = []
    monkeypatch.setattr(FeatureCache, "put", lambda cache, keys, features: computed.extend(keys))
    assert predict(reef / "annotations.csv") == expected
    assert len(computed) == 200 - 4 * 16


def test_our_predictions_are_not_truth_until_a_person_signs_them(predict, reef, tmp_path):
    predict(reef / "annotations.csv")
    content = (tmp_path / "out.csv").read_text("utf-8")
    (tmp_path / "out.csv").write_text(content.replace(",machine,", ",human,", 4), "utf-8")
    assert bl.load_dataset(tmp_path / "out.csv", images=reef).labels.tolist()[1:] == ["=sand", "éponge", "=sand"]


def test_ids_are_kept_and_label_studio_gets_its_tasks(cli, predict, reef, reef_model, tmp_path):
    header = "id,point.id,point.x,point.y,point.media.key,point.media.path_best"
    (tmp_path / "s.csv").write_text(f"{header}\n71,8,0.1,0.5,dive0_1,http://example.com/a.png\n72,9,0.9,0.5,dive0_2,\n")
    assert [(row["id"], row["point_id"]) for row in predict(tmp_path / "s.csv", "--images", reef)] == [
        ("71", "8"),
        ("72", "9"),
    ]
    cli(
        "predict",
        reef_model,
        tmp_path / "s.csv",
        "--images",
        reef,
        "--format",
        "label-studio",
        "--out",
        tmp_path / "t.json",
    )
    first, second = json.loads((tmp_path / "t.json").read_text())
    assert (first["data"]["image"], second["data"]["image"]) == (
        "http://example.com/a.png",
        "/data/local-files/?d=images/dive0_2.png",
    )
    assert second["predictions"][0]["result"] == [
        {"type": "choices", "from_name": "choice", "to_name": "image", "value": {"choices": ["=sand"]}}
    ]


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_a_library_model_with_dropout_inside_predicts_and_skips(predict, class_folders, tiny_hub_model, tmp_path):
    data = bl.load_dataset(class_folders(tmp_path / "data"))
    method = bl.MCDropout(bl.load_backbone(tiny_hub_model), 3, at="blocks", epochs=30).fit(data.items, data.labels)
    bl.PosteriorPredictive(method).save(tmp_path / "m")
    expected = bl.k_sigma(bl.PosteriorPredictive(method)(data.items)).label
    (tmp_path / "data/coral/3.png").write_bytes(b"")
    assert [row["label"] for row in predict(tmp_path / "data", model=tmp_path / "m")] == [
        *expected[:3],
        "",
        *expected[4:],
    ]


def test_mistakes_are_refused_before_the_backbone_runs(
    cli, predict, reef, reef_model, tiny_hub_model, tmp_path, forbid_feature_pass
):
    forbid_feature_pass()
    table = reef / "annotations.csv"
    (tmp_path / "whole.csv").write_text("image\ndive0_1.png")
    assert "new or empty" in cli("fit", table, "--backbone", tiny_hub_model, "--out", reef, status=2).stderr
    assert "one of the inputs" in cli("predict", reef_model, table, "--out", table, status=2).stderr
    assert "not a model" in predict(table, model=reef, status=2).stderr
    assert "--images" in predict(table, "--images", tmp_path, status=2).stderr
    assert "fitted to points" in predict(tmp_path / "whole.csv", "--images", reef, status=2).stderr


def test_the_cache_is_shown_and_cleared_but_for_others_files(cli, predict, reef, cache):
    predict(reef / "images", "--points", 1)
    (cache / "features/notes.txt").touch()
    assert "in 1 files" in cli("cache").stdout
    cli("cache", "--clear")
    assert [path.name for path in cache.glob("*/*")] == ["notes.txt"]


def test_moorea_as_coralnet_exported_it(cli, project):
    if not (table := project.parent / "shared/data/moorea/annotations.csv").exists():
        pytest.skip("The Moorea export is not distributed with the project.")
    found = json.loads(cli("inspect", table, "--json").stdout)
    assert (found["items"], len(found["classes"]), found["unlabelled"], found["missing_images"]) == (4000, 9, 200, 0)


def test_fit_keeps_copies_in_one_fold_and_stops_when_the_drive_drops(cli, tiny_hub_model, tmp_path):
    picker = np.random.default_rng(0)
    for number in range(16):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(picker.integers(0, 256, (16, 16, 3), dtype=np.uint8))
        for copy in range(4):
            noise.save(folder / f"{number}-{copy}.png")
    arguments = ["fit", tmp_path / "data", "--backbone", tiny_hub_model, "--members", 4, "--out", tmp_path / "m"]
    assert "48 of the 64 pictures show the same scene" in cli(*arguments).stderr
    assert saved_accuracy(tmp_path / "m") < 0.8
    for path in tmp_path.glob("data/a/0-*"):
        path.write_bytes(b"")
    assert "Check the drive" in cli(*arguments, "--max-failures", 4, status=2).stderr


def test_a_region_reads_back_as_a_region_and_is_not_sent_to_coralnet(predict, reef, tmp_path):
    given, out = tmp_path / "b.csv", tmp_path / "out.csv"
    given.write_text(
        'filename,label_name,shape_name,points\ndive0_1.png,x,Circle,"[9,9,5]"\ndive0_1.png,x,Point,"[1,1]"'
    )
    assert "regions" in predict(given, "--images", reef, "--format", "coralnet", status=2).stderr
    predict(given, "--images", reef)
    out.write_text(out.read_text("utf-8").replace(",machine,", ",human,"), "utf-8")
    assert list(bl.load_dataset(out, images=reef).items) == list(bl.load_dataset(given, images=reef).items)
