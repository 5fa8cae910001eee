import csv
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import arviz
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sklearn import metrics

import bayes_llcm as bl
from bayes_llcm.cli import main
from bayes_llcm.comparison import stacks
from bayes_llcm.comparison.report import analysis, files
from bayes_llcm.inference.pyro import fitting as pyro_inference

METHODS = ["llcm", "llcm-anchored", "bnn", "laplace", "mc-dropout", "single-head"]
MARKUP, FORMULA = "<script>alert(1)<", "=1+1"


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)


def results(out):
    return json.loads((out / "metrics.json").read_text())


@pytest.fixture(scope="module", autouse=True)
def _quick():
    """Fewer resamples and SVI steps. test_project.py runs the command at full size."""
    resample, by_svi = analysis.resample, pyro_inference.by_svi
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analysis, "resample", lambda *arguments: resample(*arguments, resamples=40))
        patch.setattr(pyro_inference, "by_svi", lambda mode, members, steps, shown: by_svi(mode, members, 50, shown))
        yield


@pytest.fixture(scope="module")
def digits_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("digits")
    assert compare("--out", out, "--members", 8).exit_code == 0
    return out


@pytest.fixture
def digits_copy(digits_run, tmp_path):
    return shutil.copytree(digits_run, tmp_path / "copy")


def test_the_metrics_follow_from_the_saved_stacks(digits_run):
    comparison, saved = bl.Comparison.open(digits_run), results(digits_run)
    validation, test = (comparison.data.part(split).labels for split in ("validation", "test"))
    assert list(saved["methods"]) == METHODS
    for name, entry in saved["methods"].items():
        (stack,) = comparison.stacks(name)
        tempered = stack.using(temperature=bl.fit_temperature(comparison.stacks(name, "validation")[0], validation))
        assert entry["raw"]["accuracy"] > 0.93
        assert entry["raw"].keys() == bl.evaluate(stack, test).keys()
        assert entry["raw"]["nll"] == pytest.approx(metrics.log_loss(test, stack.mean().numpy()), rel=1e-4)
        assert entry["tempered"]["nll"] == pytest.approx(metrics.log_loss(test, tempered.mean().numpy()), rel=1e-4)
        low, high = entry["intervals"]["tempered"]["nll"]
        assert low < entry["tempered"]["nll"] < high
        assert entry["seconds"] > 0
    assert dict(arviz.from_netcdf(str(digits_run / "posterior.nc")).posterior["bias"].sizes)["draw"] == 8


def one_member(comparison, split, confidence, right):
    """A stack with these confidences, right where asked."""
    truth = np.array([comparison.classes.index(label) for label in comparison.data.part(split).labels])
    chosen = np.eye(10)[np.where(right, truth, (truth + 1) % 10)]
    return bl.MemberStack.from_probs(
        chosen * confidence[:, None] + (1 - chosen) * (1 - confidence[:, None]) / 9, comparison.classes
    )


def test_validation_chooses_and_test_only_reports(digits_copy):
    comparison, rows = bl.Comparison.open(digits_copy), np.arange(359)
    confidence = np.linspace(0.99, 0.5, 359)

    def add(name, right_in_validation, right_in_test):
        validation = one_member(comparison, "validation", confidence, rows < right_in_validation)
        comparison.add(
            name, validation=validation, test=one_member(comparison, "test", confidence, rows < right_in_test)
        )
        return results(digits_copy)

    saved = add("lucky on test", 190, 359)
    assert saved["recommended"] in METHODS
    assert "lucky on test" not in saved["tied"]
    assert saved["methods"]["lucky on test"]["decision"]["kept"] == pytest.approx(200 / 359)
    saved = add(MARKUP, 358, 100)
    assert saved["recommended"] == MARKUP
    # The last item ties with the threshold, and rounding decides it.
    assert saved["methods"][MARKUP]["decision"]["kept_accuracy"] == pytest.approx(100 / 359, abs=1e-3)
    page = (digits_copy / "report.html").read_text()
    assert "by more than the noise" in page
    assert "is worse in ranking its errors last and in accuracy" in page
    assert "<script" not in page


def test_an_added_stack_is_aligned_by_class_and_survives_a_second_run(digits_copy):
    comparison = bl.Comparison.open(digits_copy)
    flipped = {
        split: bl.MemberStack.from_logits(
            comparison.stacks("bnn", split)[0].logits.flip(2),
            comparison.classes[::-1],
            average=comparison.stacks("bnn")[0].average,
        )
        for split in ("validation", "test")
    }
    comparison.add("mine", **flipped)
    assert compare("--out", digits_copy, "--members", 8).exit_code == 0
    methods = results(digits_copy)["methods"]
    assert methods["mine"]["raw"] == methods["bnn"]["raw"]
    assert "another split" in compare("--out", digits_copy, "--seed", 1).stderr
    for wrong, cause in (
        (flipped["test"][:5], "5 items"),
        (bl.MemberStack.from_logits(torch.zeros(359, 10)), "class 0"),
    ):
        with pytest.raises(bl.InputError, match=cause):
            comparison.add("other", validation=flipped["validation"], test=wrong)


def test_messy_folders_over_two_seeds_and_a_second_run(
    tmp_path, class_folders, tiny_hub_model, cache, forbid_feature_pass
):
    data, out = tmp_path / "data", tmp_path / "out"
    class_folders(data / "train", [MARKUP, FORMULA, "éponge 海"])
    class_folders(data / "test", [MARKUP, FORMULA, "new"], 4)
    (data / "train" / FORMULA / "0.png").write_bytes(b"")
    (data / "test" / MARKUP / "1.png").write_bytes((data / "test" / MARKUP / "1.png").read_bytes()[:90])
    arguments = [data, "--backbone", tiny_hub_model, "--out", out, "--members", 4, "--seeds", 2]
    run = compare(*arguments)
    saved, page = results(out), (out / "report.html").read_text()
    assert "Unreadable" in run.stderr
    assert sorted(map(len, saved["left_out"].values())) == [1, 1, 4]
    assert (saved["items"]["test"], len(saved["classes"])) == (7, 3)
    assert saved["methods"]["single-head"]["raw"]["accuracy"] == 1  # So no label slipped.
    assert [each["seed"] for each in saved["methods"]["bnn"]["runs"]] == [0, 1]
    assert "<script" not in page
    assert "test/new/0.png" in page
    assert "4 more held-out images are of classes that training lacks" in page
    assert "too few images" in page
    assert "no test image, so the results say nothing of them: éponge 海" in page
    assert saved["methods"]["single-head"]["intervals"]["decision"]["kept_accuracy"][0] < 0.7
    assert str(tmp_path) not in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    with (out / "splits.csv").open(encoding="utf-8-sig") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {MARKUP, f"'{FORMULA}", "éponge 海"}
    forbid_feature_pass()
    assert compare(*arguments).exit_code == 0
    assert results(out)["methods"]["llcm"]["raw"] == saved["methods"]["llcm"]["raw"]


def test_the_papers_cnn_is_trained_first_and_takes_dropout_inside(tmp_path, class_folders):
    data = class_folders(tmp_path / "data")
    run = compare(
        data, "--backbone", "two-block-cnn", "--dropout-at", "blocks", "--members", 3, "--out", tmp_path / "out"
    )
    assert "Tuning two-block-cnn" in run.stderr
    assert "untrained" not in run.stderr
    assert bl.Comparison.open(tmp_path / "out").stacks("mc-dropout")[0].std().max() > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["empty"], "empty holds no images"),
        (["absent"], "absent does not exist"),
        (["data", "--backbone", "torchvision/resnet19"], "Unknown backbone"),
        (["data", "--out", "data/results"], "inside the data"),
        (["--out", "data"], "files that are not a comparison"),
        (["--device", "gpu"], "'gpu'"),
        (["--dropout-at", "relu"], "no ReLU"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(tmp_path, class_folders, monkeypatch, arguments, cause):
    class_folders(tmp_path / "data")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    run = compare(*arguments)
    assert run.exit_code == 2
    assert cause in run.stderr.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "empty"]


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 3}, "newer"), ({"methods": {}}, "Cannot read"), ({"data": 3}, "Cannot read")]
)
def test_a_newer_or_damaged_folder_is_named(digits_copy, change, cause):
    manifest = digits_copy / "comparison.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(bl.InputError, match=cause):
        bl.Comparison.open(digits_copy)


@pytest.mark.parametrize("kind", ["points", "tars", "features"])
def test_tables_and_features_are_compared_and_their_items_found_again(
    kind, reef, benthicnet, blobs, tiny_hub_model, tmp_path
):
    np.savez(tmp_path / "f.npz", features=blobs[0], labels=blobs[1])
    path = {"points": reef / "annotations.csv", "tars": benthicnet, "features": tmp_path / "f.npz"}[kind]
    backbone = [] if kind == "features" else ["--backbone", tiny_hub_model]
    size = {"patch_size": 8} if kind == "points" else {}
    assert (
        compare(path, *backbone, *["--patch-size", 8] * len(size), "--members", 3, "--out", tmp_path / "out").exit_code
        == 0
    )
    stored, read = bl.Comparison.open(tmp_path / "out").data, bl.load_dataset(path, **size).with_splits()
    assert stored.splits.tolist() == read.splits.tolist()
    assert stored.items.tolist() == read.items.tolist() if kind == "features" else stored.items == list(read.items)


def test_boxes_and_points_inside_a_tar_are_found_again(benthicnet, tiny_hub_model, tmp_path):
    header, *rows = benthicnet.read_text("utf-8").splitlines()
    boxes = [f"{row}.v1.jpg,{row % 2},1,2,7,8" for row in range(30)]  # All of one size, as patches are.
    tables = {
        "region": ["image,label,xmin,ymin,xmax,ymax", *boxes],
        "point": [f"{header},annotation_column,annotation_row", *(f"{row},0.25,0.5" for row in rows[30:])],
    }
    for shape, lines in tables.items():
        (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
        reading = {"images": benthicnet.parent} | ({"patch_size": 6} if shape == "point" else {})
        bl.compare(tmp_path / "t.csv", ["single-head"], backbone=str(tiny_hub_model), out=tmp_path / shape, **reading)
        stored, read = bl.Comparison.open(tmp_path / shape).data, bl.load_dataset(tmp_path / "t.csv", **reading)
        assert set(stored.shapes) == {shape}
        assert [each.decode().tobytes() for each in stored.items] == [each.decode().tobytes() for each in read.items]


def test_the_function_gives_the_commands_table(digits_run):
    table = bl.compare(methods=["llcm-anchored", "single-head"], members=8).table(intervals=True)
    for name, row in table.iterrows():
        saved = results(digits_run)["methods"][name]
        assert [row["nll"], row["kept"]] == pytest.approx([saved["tempered"]["nll"], saved["decision"]["kept"]])
        assert [row["nll_low"], row["nll_high"]] == pytest.approx(saved["intervals"]["tempered"]["nll"])


def test_ones_own_methods_need_no_folder_and_no_baseline(blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = bl.AnchoredLLCM(members=5, prior_scale=2, seed=7)
    comparison = bl.compare(blobs, {"mine": mine, "few": "llcm-anchored"}, seeds=2, members=3)
    assert list(comparison.table().index) == ["mine", "few"]
    first, second = comparison.stacks("mine")
    train, test = comparison.data.part("train"), comparison.data.part("test")
    assert torch.equal(first.logits, bl.PosteriorPredictive(mine.fit(train.items, train.labels))(test.items).logits)
    assert not torch.equal(first.logits, second.logits)
    assert not list(tmp_path.iterdir())
    comparison.remove("few")
    comparison.add("fitted", bl.PosteriorPredictive(mine))
    comparison.save("out")
    assert bl.Comparison.open("out").table().equals(comparison.table())


def test_adding_scores_only_that_method_and_removing_none(digits_copy, monkeypatch):
    scored, score = [], files.score_method
    monkeypatch.setattr(files, "score_method", lambda *arguments: scored.append(1) or score(*arguments))
    comparison, before = bl.Comparison.open(digits_copy), results(digits_copy)["methods"]
    comparison.table()
    scored.clear()
    comparison.add("mine", validation=comparison.stacks("bnn", "validation"), test=comparison.stacks("llcm"))
    assert len(scored) == 1
    comparison.remove("bnn")
    assert len(scored) == 1
    after = results(digits_copy)["methods"]
    assert ("bnn" not in after, after["llcm"]) == (True, before["llcm"])
    assert not [*digits_copy.glob("stacks/bnn*"), *digits_copy.glob("posterior.nc")]


def test_methods_that_are_added_at_once_are_all_kept(blobs, tmp_path):
    assert bl.compare(blobs, ["single-head"], out=tmp_path).folder == tmp_path

    def add(name):
        comparison = bl.Comparison.open(tmp_path)
        comparison.add(name, **{split: comparison.stacks("single-head", split) for split in ("validation", "test")})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, "abc"))
    assert (
        sorted(bl.Comparison.open(tmp_path).methods) == sorted(results(tmp_path)["methods"]) == [*"abc", "single-head"]
    )


def test_the_command_fits_the_named_methods_and_keeps_those_that_are_comparable(blobs, tmp_path):
    np.savez(tmp_path / "f.npz", features=blobs[0], labels=blobs[1])

    def methods_after(*flags):
        run = compare(tmp_path / "f.npz", "--out", tmp_path / "out", *flags)
        return sorted(results(tmp_path / "out")["methods"]), run

    advice = f"fit {tmp_path / 'f.npz'} --method single-head --seed 0 --max-error"
    assert advice in methods_after("--methods", "single-head", "--seed", 0)[1].stdout
    assert methods_after("--methods", "llcm-anchored", "--members", 3)[0] == ["llcm-anchored", "single-head"]
    assert "'llmc' is not one of" in compare("--methods", "bnn,llmc").stderr


def test_a_comparison_never_accepts_a_rare_class():
    y = np.r_[np.arange(90) % 2, [2] * 12]
    x = 9 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(102, 3))
    data = bl.compare((x, y), ["single-head"]).data
    few = data[
        ~((data.labels == 2) & (data.splits == "train"))
        | (np.cumsum((data.labels == 2) & (data.splits == "train")) < 3)
    ]
    row = bl.compare(few, ["single-head"]).table().iloc[0]
    assert row["accuracy"] == 1
    assert 0.5 < row["kept"] <= np.mean(few.part("test").labels != 2) < 1


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_unseen_classes_are_left_out_of_every_fit_and_their_auroc_is_scikit_learns(tmp_path):
    y = np.arange(300) % 4
    np.savez(tmp_path / "f.npz", features=3 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(300, 6)), labels=y)
    run = compare(
        tmp_path / "f.npz", "--methods", "llcm-anchored", "--members", 8, "--unseen", 3, "--out", tmp_path / "o"
    )
    comparison = bl.Comparison.open(tmp_path / "o")
    assert comparison.classes == ("0", "1", "2")
    train, validation = map(comparison.data.part, ("train", "validation"))
    predictive = bl.PosteriorPredictive(bl.AnchoredLLCM(members=8).fit(train, validation=validation))
    test = bl.load_dataset(tmp_path / "f.npz").with_splits().part("test")
    expected = metrics.roc_auc_score(test.labels == "3", predictive(test).to_frame()["mutual_information"])
    assert comparison.table()["unseen_auroc_mutual_information"].item() == pytest.approx(expected)
    assert f"{expected:.3f}" in (tmp_path / "o/report.html").read_text()
    assert "doubts an unfamiliar item" in " ".join(run.stdout.split())
    assert len(bl.compare(tmp_path / "f.npz", ["single-head"], unseen=2).classes) == 2
    assert bl.compare(tmp_path / "f.npz", ["single-head"], unseen=[2]).classes == ("0", "1", "3")
    assert "'9', which has no test item" in compare(tmp_path / "f.npz", "--unseen", 9).stderr


def test_large_stacks_wait_on_disk_and_give_the_same_results(blobs, tmp_path, monkeypatch, cache):
    methods = {"mine": bl.AnchoredLLCM(members=5, prior_scale=2), "single-head": "single-head"}
    expected = bl.compare(blobs, methods).table().drop(columns="seconds")
    monkeypatch.setattr(stacks, "LARGE_BYTES", 0)
    comparison = bl.compare(blobs, methods)
    assert len(list(cache.glob("stack-*/*"))) == 4
    comparison.save(tmp_path / "out")
    assert not list(cache.glob("stack-*"))
    own = {split: comparison.stacks("mine", split) for split in ("validation", "test")}
    for name in ("first", "renamed"):
        comparison.add(name, **own)
        comparison.remove(name)
    bl.Comparison.open(tmp_path / "out").save(tmp_path / "copy")
    for each in (comparison, bl.Comparison.open(tmp_path / "copy")):
        assert each.table().drop(columns="seconds").equals(expected)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_a_predictive_that_has_seen_the_held_out_items_is_refused(blobs):
    comparison = bl.compare(blobs, ["single-head"])
    with pytest.raises(bl.InputError, match="30 of the 30 validation items"):
        comparison.add("leaky", bl.fit_survey(comparison.data, "single-head").predictive)
    comparison.add("fair", bl.fit_survey(comparison.data.part("train"), "single-head").predictive)
    assert comparison.methods == ("single-head", "fair")


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_a_folder_that_does_not_mark_its_regions_still_knows_its_points(reef, tiny_hub_model, tmp_path):
    lines = (reef / "annotations.csv").read_text("utf-8").splitlines()[1:]
    rows = [line.split(",") for line in lines]
    shapes = [
        f'{name},{label},Circle,"[{x},{y},{number % 7 + 5}]"'
        if number % 9 == 0
        else f'{name},{label},Point,"[{x},{y}]"'
        for number, (name, y, x, label, _) in enumerate(rows)
    ]
    (tmp_path / "b.csv").write_text("\n".join(["filename,label_name,shape_name,points", *shapes]), "utf-8")
    reading = {"images": reef, "patch_size": 8, "backbone": tiny_hub_model}
    written = bl.compare(tmp_path / "b.csv", ["single-head"], out=tmp_path / "o", **reading).data
    manifest = tmp_path / "o/comparison.json"
    manifest.write_text(re.sub(r',\s*"region": \w+', "", manifest.read_text()))
    opened = bl.Comparison.open(tmp_path / "o").data
    assert (opened.patch_sizes, len(opened.photos), opened.shapes.tolist()) == ((8,), 20, written.shapes.tolist())


def test_a_users_model_keeps_its_average_and_is_warned_of_where_it_may_have_seen_the_test(blobs):
    head = torch.nn.Linear(6, 3, bias=False)
    head.weight.data = torch.eye(3, 6)
    with pytest.warns(bl.ResultWarning, match="may have trained on these test items"):
        data = bl.compare((blobs[0], np.arange(150) % 3), {"mine": bl.MCDropout(members=3, head=head)}).data
    method = bl.AnchoredLLCM(members=3, prior_scale=32).fit(data.part("train"))
    given = {average: bl.PosteriorPredictive(method, average, 3.0) for average in ("probs", "logits")}
    table = bl.compare(data, given | {"fitted here": method}).table()
    assert table["average"][:2].tolist() == ["probs", "logits"]
    assert table["nll"]["probs"] != table["nll"]["logits"]
    assert table["nll"]["fitted here"] == table["nll"][table["average"]["fitted here"]]


def test_the_next_command_runs_after_an_untrained_backbone(class_folders, tmp_path):
    flags = ["--backbone", "two-block-cnn", "--methods", "single-head", "--out", tmp_path / "out"]
    printed = compare(class_folders(tmp_path / "photos", count=30), *flags).stdout
    command = re.search("To use it: bayes-llcm (.*) MODEL", printed)[1]
    fitted = CliRunner().invoke(main, [*shlex.split(command), str(tmp_path / "model")], catch_exceptions=False)
    assert fitted.exit_code == 0, fitted.stderr
    assert "--method single-head --train-backbone" in (tmp_path / "out/report.html").read_text("utf-8")
