import sys

import numpy as np
import pytest
import update_docs
from common import measure, peers
from common.tables import side_by_side, table, verdict

from bayes_llcm.inference.pyro import fitting as pyro_inference
from bayes_llcm.inference.sgd.network_training import Classifier

pytestmark = pytest.mark.filterwarnings("ignore")
STUDIES = sorted(
    path.stem for path in update_docs.RESULTS.parent.glob("*.py") if "study.main(" in path.read_text("utf-8")
)


def forbid_training(monkeypatch):
    monkeypatch.setattr(Classifier, "loss", lambda *_: pytest.fail("A network was trained twice."))


def test_the_tassi_studies_share_their_networks(smoke, idx_folder, class_folders, tmp_path, monkeypatch):
    flags = ["--data", idx_folder, "--out-of-domain", class_folders(tmp_path / "other")]
    scores = smoke("logits_against_probabilities", *flags)["scores"]
    assert len(list(tmp_path.glob("networks/*.safetensors"))) == 4
    for methods in scores.values():
        assert len(methods) == 5
        for raw in (method["raw"] for method in methods.values()):
            assert raw["logits_minus_probs"]["nll"]["value"] == pytest.approx(
                raw["AL"]["nll"] - raw["AP"]["nll"], abs=1e-4
            )
    forbid_training(monkeypatch)
    assert smoke("what_temperature_changes", *flags)["scores"] == scores


def test_fidelity(on_digits, smoke):
    for record in (on_digits("fidelity"), smoke("fidelity", "--dataset", "mnist")):
        ratios = {name: method["spread_ratio"] for name, method in record["cases"][0]["methods"].items()}
        assert ratios["Single head"] == 0 < ratios["LLCM"] < ratios["Anchored LLCM"]
        assert record["unseen"]["methods"]["Single head"]["confidence"]["minus_single_head"]["value"] == 0


def test_fidelity_repeats_one_method_and_keeps_the_others(smoke, monkeypatch):
    first = smoke("fidelity", "--methods", "LLCM")
    monkeypatch.setattr(pyro_inference, "by_nuts", lambda *_, **__: pytest.fail("NUTS ran twice."))
    again = smoke("fidelity", "--methods", "Laplace")
    assert list(again["cases"][0]["methods"]) == ["Noise floor", "Laplace", "LLCM", "Single head"]
    assert again["unseen"]["methods"]["LLCM"] == first["unseen"]["methods"]["LLCM"]


def test_the_benchmarks_that_need_no_peer(smoke, class_folders, tiny_hub_model, tmp_path):
    jobs = ["members", "step", "nuts", "refit", "features", "help", "backbones", "scaling"]
    flags = ["--backbone", tiny_hub_model, "--small-backbone", tiny_hub_model, "--jobs", *jobs]
    record = smoke("benchmark", "--data", class_folders(tmp_path / "data"), *flags)
    assert len(record["races"]) == 6
    assert [each["fast"] for each in record["backbones"]] == [False, True]
    assert list(record["scaling"]) == ["100"]
    again = smoke("benchmark", "--data", tmp_path / "data", *flags[:4], "--jobs", "refit")
    changed = [new["of"] for old, new in zip(record["races"], again["races"], strict=True) if old != new]
    assert (changed, again["backbones"]) == (["refit"], record["backbones"])


def test_each_command_is_measured_in_a_process_of_its_own(on_digits):
    predict, inspect = on_digits("benchmark_commands")["runs"]
    assert (predict["command"], inspect["command"]) == ("predict", "inspect")
    assert sys.platform != "linux" or 100 < inspect["peak_mib"] < predict["peak_mib"]


@pytest.mark.parametrize(("job", "races"), [("peers", 5), ("dropout", 2), ("jax", 2)])
def test_the_benchmarks_against_the_peers(
    job, races, smoke, class_folders, tiny_hub_model, benthicnet_checkpoint, tmp_path
):
    for module in peers.NEEDED[job].values():
        pytest.importorskip(module, reason='It needs the "peers" extra.')
    flags = ["--backbone", tiny_hub_model, "--small-backbone", benthicnet_checkpoint, "--jobs", job]
    record = smoke("benchmark", "--data", class_folders(tmp_path / "data"), *flags)
    assert len(record["races"]) == races
    assert len(record.get("quality", ())) == (6 if job == "peers" else 0)


@pytest.fixture
def features_file(blobs, tmp_path):
    splits = np.repeat(["train", "validation", "test"], 50)
    np.savez(tmp_path / "blobs.npz", features=blobs[0], labels=blobs[1], splits=splits)
    return tmp_path / "blobs.npz"


def test_the_fits_are_timed_on_the_data_that_they_name(smoke, features_file, cli, monkeypatch):
    def command(*arguments):
        cli(*arguments, "--members", 3)
        with np.load(arguments[1]) as file:
            return {"seconds": 1, "shape": file["features"].shape}

    monkeypatch.setattr(measure, "command", command)
    jobs = smoke("benchmark_fits", "--data", features_file, "--jobs", "committee", "wider", "classes")["jobs"]
    assert jobs["wider"]["`fit`, 6 features"]["shape"] == [150, 6]
    assert jobs["classes"]["`fit`, 40 items in 4 classes"]["shape"] == [40, 8]
    assert jobs["committee"]["One committee, 6 features"]["steps"] > 0


@pytest.mark.parametrize(("flags", "items"), [([], [50, 50, 50]), (["--per-class", 10], [30, 60, 60])])
def test_committee_nll(smoke, features_file, flags, items):
    record = smoke("committee_nll", "--data", features_file, *flags)
    assert record["items"] == items
    assert record["gap"]["value"] == pytest.approx(record["committee"]["nll"] - record["head"]["nll"], abs=1e-4)


def test_patch_size(smoke, reef, tiny_hub_model):
    flags = ["--data", reef / "annotations.csv", "--backbone", tiny_hub_model, "--sizes", "4", "8", "4,8"]
    sizes = smoke("patch_size", *flags)["sizes"]
    assert list(sizes) == ["4", "8", "4 + 8"]
    assert min(row["accuracy"] for row in sizes.values()) > 0.95


def test_features(smoke, reef, tiny_hub_model):
    flags = ["--data", reef / "annotations.csv", "--backbone", tiny_hub_model]
    recipes = smoke("features", *flags, "--trials", "final", "variants", "flips", "last-block")["recipes"]
    assert [row["items"] for row in recipes.values()] == [200] * 7 + [10, 40, 40]
    # Ten small steps barely move the block, so the tuned path must give what the frozen features gave.
    assert abs(recipes["The last block tuned, 1 epoch"]["gaps"]["nll"]["value"]) < 0.02
    assert list(smoke("features", *flags, "--speed")["speed"]) == ["final", "layers"]


@pytest.mark.parametrize(
    ("study", "flags", "message"),
    [
        ("features", ["--trials", "variants"], "need a ViT"),
        ("features", ["--trials", "last-block"], "not a Hugging Face ViT"),
        ("patch_size", ["--patch-size", 8], "Pass them as --sizes"),
        ("label_errors", ["--flipped", 1], "between 0 and 1"),
        ("committee_nll", ["--per-class", 999], "nothing to test on"),
    ],
)
def test_settings_that_cannot_work_are_refused(smoke, study, flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        smoke(study, *flags)
    assert message in capsys.readouterr().err


def test_too_few_labels_guarantee_nothing(smoke):
    record = smoke("error_budget", "--max-error", 0.01)
    assert record["calibration_items"] == 60
    assert record["budgets"]["The validation split"]["`fit_threshold`"]["nothing"] == 1


def test_every_order_of_review_starts_from_the_same_labels(on_digits):
    margin, random = (on_digits("active_learning")["curves"][order] for order in ("margin", "random"))
    assert margin["test"][0] == random["test"][0]
    assert margin["test"][1] > margin["test"][0]


def test_the_commands_study(smoke, on_digits, class_folders, tiny_hub_model, tmp_path):
    flags = ["--data", class_folders(tmp_path / "data", ["a", "b", "c"]), "--backbone", tiny_hub_model]
    assert on_digits("survey")["methods"]["single-head"]["accuracy"] > 0.8
    assert smoke("survey", *flags, "--part", "unseen")["draws"][0]["single-head"]["unseen_auroc_novelty"] > 0.8
    assert smoke("survey", *flags, "--part", "fit")["scores"]["items"] == 30


def test_posterior_inspection(on_digits):
    assert on_digits("posterior_inspection")["checks"]["Parameters"] == 65 * 10


def test_a_mistake_is_one_message_and_status_2(smoke, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        smoke("bma_mnist", "--data", tmp_path / "absent")
    assert "absent does not exist" in capsys.readouterr().err


def test_a_claim_needs_a_case_and_holds_only_in_all():
    assert [verdict(cases) for cases in ([], [True], [True, False])] == [
        "not tested",
        "**holds**",
        "**does not hold** (1 for, 1 against)",
    ]


def test_a_case_within_the_noise_decides_nothing():
    assert verdict([None]).startswith("**unclear**")
    assert verdict([True, None]) == "**holds** (1 for, 1 within the noise)"


def test_other_data_gets_files_of_its_own_and_a_test_only_class_is_left_out(
    smoke, idx_folder, class_folders, tmp_path, capsys
):
    smoke("bma_mnist", "--data", idx_folder)
    class_folders(tmp_path / "mine/train")
    class_folders(tmp_path / "mine/test", ["coral", "sand", "new"])
    assert smoke("bma_mnist", "--data", tmp_path / "mine")["data"] == "mine"
    assert len(list(tmp_path.glob("*.json"))) == 2
    assert "'new'" in capsys.readouterr().err


def test_label_errors(on_digits):
    assert on_digits("label_errors")["precisions"]["`label_doubt`"] > 0.5  # By chance, 0.1.


@pytest.mark.parametrize("study", STUDIES)
def test_every_study_runs_offline_with_no_data(study, on_digits):
    assert on_digits(study)["study"] == study


def test_tables_are_set_side_by_side_only_if_their_rows_agree():
    first, second = (table(["Method", name], [["a | b", value]]) for name, value in (("MNIST", 1), ("CIFAR-10", 2)))
    assert side_by_side([first, second]) == table(["Method", "MNIST", "CIFAR-10"], [["a | b", 1, 2]])
    with pytest.raises(ValueError, match="same first column"):
        side_by_side([first, table(["Method", "MNIST"], [["c", 1]])])
