"""Each command against its public function, and the functions on data in memory."""

import dataclasses
import json
import re
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score

import bayes_llcm as bl
from bayes_llcm.backbones import layers
from bayes_llcm.datasets.preparing import method_named
from bayes_llcm.methods.registry import METHODS, Entry
from bayes_llcm.survey import cross_fitting, fit

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@pytest.fixture(scope="module")
def fitted(reef, tiny_hub_model):
    return bl.fit_survey(reef / "annotations.csv", backbone=tiny_hub_model, patch_size=(4, 8), members=20)


def test_inspect_gives_the_commands_numbers(cli, reef):
    found = bl.inspect_dataset(reef / "annotations.csv", group_pattern=r"dive\d")
    assert vars(found) == json.loads(
        cli("inspect", reef / "annotations.csv", "--group-pattern", r"dive\d", "--json").stdout
    )
    assert (found.items, found.photos, found.groups, found.rare_classes) == (200, 20, 4, ["rare"])
    assert found.to_frame().loc["rare"].tolist() == [1, True]


def test_fit_gives_the_commands_model(fitted, reef, reef_model):
    saved, items = bl.load(reef_model), bl.load_dataset(reef / "annotations.csv", patch_size=(4, 8))
    about = json.loads((reef_model / "model.json").read_text())["model"]["about"]
    assert vars(fitted.scores["cross-validation"].accuracy) == about["scores"]["cross-validation"]["accuracy"]
    assert fitted.predictive.temperature == pytest.approx(saved.temperature, rel=1e-4)
    torch.testing.assert_close(fitted.predictive(items).probs, saved(items.items).probs, atol=1e-4, rtol=0)
    assert (saved.patch_sizes, saved.rare_classes) == ((4, 8), ("rare",))


@pytest.mark.parametrize(("data", "keywords"), [("annotations.csv", {"k": 3}), ("images", {"points": 3, "sample": 4})])
def test_predict_gives_the_commands_rows(cli, reef, reef_model, tmp_path, data, keywords):
    flags = [each for name, value in keywords.items() for each in (f"--{name}", value)]
    cli("predict", reef_model, reef / data, *flags, "--out", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    frame = bl.predict_survey(bl.load(reef_model), reef / data, **keywords)
    assert list(frame) == list(written)
    for name in ("item", "label", "decision", "image"):
        assert frame[name].tolist() == written[name].str.removeprefix("'").tolist()
    for name in ("confidence", "critical_k", "mutual_information", "row"):
        assert frame[name].tolist() == written[name].astype(float).tolist()


def test_arrays_keep_their_labels_and_a_bad_row_keeps_its_place(blobs, tmp_path):
    x, y = blobs[0], np.arange(150) % 3
    fitted = bl.fit_survey((x, y), members=10)
    assert fitted.predictive.classes == (0, 1, 2)
    frame = bl.predict_survey(fitted.predictive, x)
    assert accuracy_score(y, frame["label"]) > 0.7
    decision = fitted.predictive.decide(fitted.predictive(x))
    assert frame["label"].tolist() == decision.label.tolist()
    assert (frame["decision"] == "accept").tolist() == decision.accepted.tolist()
    np.savez(tmp_path / "new.npz", features=np.where(np.arange(150)[:, None] == 1, np.nan, x))
    holed = bl.predict_survey(fitted.predictive, tmp_path / "new.npz")
    assert (holed["label"][1], holed["decision"][1], np.isnan(holed["confidence"][1])) == (None, "review", True)
    assert holed["label"][2:].tolist() == frame["label"][2:].tolist()


def test_groups_and_patches_in_memory_stay_on_one_side(reef, tiny_hub_model):
    picker, photo = np.random.default_rng(0), np.arange(400) // 10
    x = picker.normal(size=(40, 30))[photo] + 0.1 * picker.normal(size=(400, 30))
    grouped = bl.fit_survey((x, photo % 2, photo), "single-head").scores["cross-validation"]
    assert grouped.accuracy.value < 0.75
    data = bl.load_dataset(reef / "annotations.csv", patch_size=8)
    split = bl.compare((list(data.items), data.labels), ["single-head"], backbone=tiny_hub_model).data
    assert split.splits.tolist() == data.with_splits().splits.tolist()


@pytest.mark.parametrize("method", ["llcm", "bnn", "mc-dropout", "single-head"])
def test_fit_follows_a_reports_advice(cli, blobs, tmp_path, method, monkeypatch):
    quick = {"steps": 20, "epochs": 100}
    monkeypatch.setattr(fit, "method_named", lambda name, settings: method_named(name, {**settings, **quick}))
    np.savez(tmp_path / "f.npz", features=blobs[0], labels=blobs[1])
    members = [] if method == "single-head" else ["--members", 4]
    cli("fit", tmp_path / "f.npz", "--method", method, *members, "--max-error", 0.3, "--out", tmp_path / "m")
    kinds = {"llcm": bl.LLCM, "bnn": bl.LastLayerBNN, "mc-dropout": bl.MCDropout, "single-head": bl.SingleHead}
    assert type(bl.load(tmp_path / "m").method) is kinds[method]
    assert accuracy_score(blobs[1], bl.predict_survey(tmp_path / "m", blobs[0])["label"].tolist()) > 0.7


def test_a_method_of_ones_own_is_copied_with_its_settings(blobs):
    mine = bl.AnchoredLLCM(members=7, prior_scale=2)
    model = bl.fit_survey(blobs, mine).predictive
    assert (model(blobs[0]).members, model.method.fitted_prior_scale, mine.fitted_prior_scale) == (7, 2, None)


@pytest.mark.parametrize("container", [lambda data: data.items, lambda data: list(data.items)[::-1]])
def test_a_model_of_points_saved_from_python_keeps_its_patch_size(reef, tiny_hub_model, tmp_path, container):
    data = bl.load_dataset(reef / "annotations.csv", patch_size=8)
    items = container(data)
    labels = data.labels[::-1] if isinstance(items, list) else data.labels
    method = bl.AnchoredLLCM(bl.load_backbone(tiny_hub_model), 4, prior_scale=2).fit(items, labels)
    bl.PosteriorPredictive(method).calibrate(items, labels).save(tmp_path / "m")
    loaded = bl.load(tmp_path / "m")
    assert (loaded.patch_sizes, loaded.rare_classes) == ((8,), ("rare",))
    frame = bl.predict_survey(loaded, reef / "images", grid=2, sample=1)
    assert frame["label"].tolist() == ["éponge", "=sand"] * 2


def test_decide_is_k_sigma_without_the_rare_classes_or_else_the_threshold(blobs):
    method = bl.AnchoredLLCM(members=10, prior_scale=2).fit(*blobs)
    stack = bl.PosteriorPredictive(method)(blobs[0])
    by_k, threshold = bl.k_sigma(stack, 1.5), bl.fit_threshold(stack, blobs[1], 0.1, guarantee=False)
    vetoing = bl.PosteriorPredictive(method, rare_classes=["rock"], threshold=threshold)
    assert bl.PosteriorPredictive(method).decide(stack, 1.5).accepted.tolist() == by_k.accepted.tolist()
    assert (by_k.accepted & (by_k.label == "rock")).any()
    assert vetoing.decide(stack, 1.5).accepted.tolist() == (by_k.accepted & (by_k.label != "rock")).tolist()
    assert vetoing.decide(stack).accepted.tolist() == (threshold.accepts(stack) & (by_k.label != "rock")).tolist()


def test_a_backbone_that_changed_after_the_fit_changes_no_prediction_and_does_not_load(pictures, small_cnn, tmp_path):
    backbone = small_cnn()
    predictive = bl.PosteriorPredictive(bl.SingleHead(backbone, prior_scale=1).fit(*pictures))
    predictive.save(tmp_path / "m")
    loaded, before = bl.load(tmp_path / "m", backbone), bl.predict_survey(predictive, pictures[0])
    with torch.no_grad():
        next(backbone.parameters()).add_(1)
    for model in (predictive, loaded):
        assert bl.predict_survey(model, pictures[0])["confidence"].equals(before["confidence"])
    with pytest.raises(bl.InputError, match="weights are not"):
        bl.load(tmp_path / "m", backbone)


def test_saves_to_one_folder_at_once_leave_one_model_whole(blobs, tmp_path):
    models = [bl.PosteriorPredictive(bl.SingleHead(prior_scale=n).fit(*blobs), temperature=n) for n in (1, 2, 3, 4)]

    def save_and_load(model):
        for _ in range(10):
            model.save(tmp_path / "m")
            loaded = bl.load(tmp_path / "m")
            assert torch.equal(loaded(blobs[0]).logits, models[int(loaded.temperature) - 1](blobs[0]).logits)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_and_load, models))
    assert len(list((tmp_path / "m").glob("*.safetensors"))) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, y: bl.fit_survey(x), "without labels"),
        (lambda x, y: bl.fit_survey((x, y[:5])), "5 entries"),
        (lambda x, y: bl.fit_survey((x, y), "llmc"), "'llcm'"),
        (lambda x, y: bl.fit_survey((x, y), bl.LLCM), "bl.LLCM()"),
        (lambda x, y: bl.fit_survey((x, y), bl.LLCM(), members=5), "on the method itself"),
        (lambda x, y: bl.fit_survey((x, y), "bnn", epochs=3), "is for --tune"),
        (lambda x, y: bl.fit_survey((x, y), train_backbone=True), "Pass a network"),
        (lambda x, y: bl.compare((x, y), ["llcm"], settings={"train_backbone": True}), "Pass a network"),
        (lambda x, y: bl.fit_survey((x, y), imgaes="photos"), "no keyword 'imgaes'"),
        (lambda x, y: bl.fit_survey((x.view(150, 2, 3), y)), "backbone="),
        (lambda x, y: bl.fit_survey(x, y), r"fit_survey\(\(x, y\)\)"),
        (lambda x, y: bl.fit_survey((x, y), settings={"p": 0.2}), "no setting 'p'"),
        (lambda x, y: bl.compare((x, y), {"a": bl.LLCM(torch.nn.Flatten())}, backbone="x"), "all of these have one"),
        (lambda x, y: bl.predict_survey(bl.PosteriorPredictive(bl.SingleHead().fit(x, y)), (x, x)), "one label"),
        (lambda x, y: bl.compare((x, y), [bl.LLCM()]), "mapping"),
        (lambda x, y: bl.predict_survey(bl.LLCM(), x), "fitted.predictive"),
        (lambda x, y: bl.inspect_dataset([Image.new("RGB", (2, 2))] * 5), "without labels"),
    ],
)
def test_mistakes(blobs, call, cause):
    with pytest.raises(bl.InputError, match=cause):
        call(*blobs)


def test_the_manuals_examples_run(project):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (project / "docs/guides/workflows.md").read_text(), re.DOTALL):
        exec(example, names)
    assert (names["rows"]["decision"] == "accept").tolist() == names["decision"].accepted.tolist()


def test_a_new_method_takes_a_class_and_a_line(blobs, tmp_path, monkeypatch):
    (tmp_path / "flat.py").write_text(
        "import dataclasses, bayes_llcm as bl\n@dataclasses.dataclass(eq=False)\nclass Flat(bl.SingleHead): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "flat", Entry("flat", "Flat head", "flat:Flat"))
    bl.fit_survey(blobs, "flat", out=tmp_path / "m")
    assert type(bl.load(tmp_path / "m").method).__name__ == "Flat"
    bl.compare(blobs, ["flat"], out=tmp_path / "c")
    assert "Flat head" in (tmp_path / "c/report.html").read_text()


def test_a_list_of_paths_gets_a_row_for_each_under_its_own_name(class_folders, tiny_hub_model, tmp_path):
    model = bl.fit_survey(class_folders(tmp_path), "single-head", backbone=tiny_hub_model).predictive
    paths = [str(tmp_path / name) for name in ("sand/0.png", "coral/0.png", "sand/0.png", "gone.png")]
    frame = bl.predict_survey(model, paths)
    assert (frame["item"].tolist(), frame["label"].tolist()) == (paths, ["sand", "coral", "sand", None])


def test_equal_rows_of_categories_are_not_taken_for_copies():
    y = np.arange(60) % 3
    fitted = bl.fit_survey((np.eye(3)[y], y), bl.SingleHead(prior_scale=4))
    assert (fitted.scores["cross-validation"].accuracy.value, fitted.predictive.rare_classes) == (1, ())


def test_replacing_the_method_takes_the_new_ones_inputs_unless_they_were_given(fitted, blobs):
    method, plain = fitted.predictive.method, bl.SingleHead(prior_scale=1).fit(*blobs)
    assert dataclasses.replace(bl.PosteriorPredictive(plain), method=method).patch_sizes == (4, 8)
    assert dataclasses.replace(bl.PosteriorPredictive(plain, patch_sizes=(6,)), method=method).patch_sizes == (6,)


def test_fit_takes_the_average_with_the_lower_cross_validated_nll():
    picker, y = np.random.default_rng(0), np.arange(80) % 16
    x = 3 * picker.normal(size=(16, 40))[y] + 4 * picker.normal(size=(80, 40))
    model = bl.fit_survey((x, y), bl.AnchoredLLCM(members=10, prior_scale=32)).predictive
    assert model.average == "logits"  # Ten members under so wide a prior make a noisy mean of probabilities.


def test_the_temperature_suits_the_final_prior_and_the_accuracy_owes_it_nothing(monkeypatch):
    monkeypatch.setattr(cross_fitting, "bootstrap", spy := Mock(wraps=cross_fitting.bootstrap))
    picker, y = np.random.default_rng(0), np.arange(90) % 6
    x = picker.normal(size=(6, 12))[y] + 2 * picker.normal(size=(90, 12))
    chosen = bl.fit_survey((x, y), bl.AnchoredLLCM(members=10))
    prior = chosen.predictive.method.fitted_prior_scale
    given = bl.fit_survey((x, y), bl.AnchoredLLCM(members=10, prior_scale=prior))
    assert chosen.predictive.temperature == pytest.approx(given.predictive.temperature, rel=1e-3)
    own_priors, final_prior = (call.args[0].logits for call in spy.call_args_list)
    assert (own_priors - final_prior).abs().max() > 0.3


def test_a_data_frames_index_names_its_rows(blobs):
    frame = pd.DataFrame(blobs[0].numpy(), [f"row {number}" for number in range(150)], list("abcdef"))
    model = bl.fit_survey((frame, blobs[1]), "single-head").predictive
    assert bl.predict_survey(model, frame[5:7])["item"].tolist() == ["row 5", "row 6"]
    with pytest.raises(bl.InputError, match="columns"):
        bl.predict_survey(model, frame[list("fedcba")])


def test_dicts_of_tensors_go_through_every_workflow(blobs):
    class Joined(torch.nn.Module):
        def forward(self, first, second):
            return torch.cat([first, second], 1)

    x = {"first": blobs[0][:, :2], "second": blobs[0][:, 2:]}
    assert bl.inspect_dataset((x, blobs[1])).items == 150
    from_dicts = bl.fit_survey((x, blobs[1]), "single-head", backbone=Joined()).predictive
    from_rows = bl.fit_survey(blobs, "single-head").predictive
    assert bl.predict_survey(from_dicts, x).equals(bl.predict_survey(from_rows, blobs[0]))


def test_the_commands_use_layers_unless_told_or_unable(cli, class_folders, tiny_hub_model, tmp_path, monkeypatch):
    def recipe_after(*flags):
        arguments = [class_folders(tmp_path / "data"), "--backbone", tiny_hub_model, "--method", "single-head"]
        said = cli("fit", *arguments, *flags, "--out", tmp_path / "m").stderr
        return json.loads((tmp_path / "m/model.json").read_text())["model"]["members"]["backbone"]["recipe"], said

    assert recipe_after()[0]["pooled"] == [1, 2]
    assert recipe_after("--features", "final")[0] is None
    monkeypatch.setattr(layers, "find_blocks", lambda network: [])
    recipe, said = recipe_after()
    assert (recipe, "can recognise. Its final features are used" in said) == (None, True)


def test_a_model_of_points_sees_the_users_own_crops_as_it_sees_its_patches(reef, tiny_hub_model, tmp_path):
    data = bl.load_dataset(reef / "annotations.csv", patch_size=8)
    model, patch = bl.fit_survey(data, "single-head", backbone=tiny_hub_model).predictive, data.items[5]
    patch.decode().save(tmp_path / "crop.png")
    crops = [patch.decode(), bl.ImageFile(patch.path, patch.boxes[0]), tmp_path / "crop.png"]
    torch.testing.assert_close(model(crops).logits, model([patch] * 3).logits, atol=1e-2, rtol=0)


def test_dropout_inside_takes_a_point_beside_a_region(reef, tiny_hub_model, tmp_path):
    rows = [f'dive0_{n % 5}.png,{"ab"[n % 2]},Point,"[{n + 5},9]"' for n in range(10)]
    (tmp_path / "b.csv").write_text(
        "\n".join(["filename,label_name,shape_name,points", 'dive0_0.png,a,Circle,"[9,9,5]"', *rows])
    )
    data = bl.load_dataset(tmp_path / "b.csv", images=reef, patch_size=8)
    method = bl.MCDropout(bl.load_backbone(tiny_hub_model, features="layers"), 2, at="blocks", epochs=1).fit(data)
    assert bl.PosteriorPredictive(method)(data).std().max() > 0
