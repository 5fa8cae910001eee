import sys

import error_budget
import numpy as np
import pytest
import update_docs
from common import measure, peers
from common.tables import side_by_side, table, verdict

import bayes_llcm as bl
from bayes_llcm.inference.pyro import fitting as pyro_inference
from bayes_llcm.inference.sgd.network_training import Classifier

pytestmark = pytest.mark.filterwarnings("ignore")
STUDIES = sorted(
    path.stem for path in update_docs.RESULTS.parent.glob("*.py") if "study.main(" in path.read_text("utf-8")
)


def forbid_training(monkeypatch):
    monkeypatch.setattr(Classifier, "loss", lambda *_: pytest.fail("A network was trained twice."))


def test_both_averages_are_scored_on_the_same_networks(on_digits):
    scores = on_digits("logits_against_probabilities")["scores"]
    assert {how: len(methods) for how, methods in scores.items()} == {"strong": 5, "weak": 5}
    for method in (method for methods in scores.values() for method in methods.values()):
        for stage in (method["raw"], method["tempered"]):
            gap = stage["AL"]["nll"] - stage["AP"]["nll"]
            assert stage["logits_minus_probs"]["nll"]["value"] == pytest.approx(gap, abs=1e-4)
        assert method["raw"]["AL"]["temperature"] == 1 != method["tempered"]["AL"]["temperature"]


def test_the_tassi_studies_share_their_networks(smoke, idx_folder, class_folders, tmp_path, monkeypatch):
    flags = ["--data", idx_folder, "--dataset", "mnist", "--items", 60]
    foreign = ["--out-of-domain", class_folders(tmp_path / "other")]
    scores = smoke("logits_against_probabilities", *flags, *foreign)["scores"]
    assert len(list(tmp_path.glob("networks/*.safetensors"))) == 4
    forbid_training(monkeypatch)
    assert smoke("logits_against_probabilities", *flags, *foreign)["scores"] == scores
    nll = smoke("overconfidence", *flags)["raw"]["nll"]
    assert nll == pytest.approx({key: scores["weak"]["Ensemble"]["raw"][key]["nll"] for key in ("AP", "AL")})


def test_fidelity(on_digits):
    ratios = {name: method["spread_ratio"] for name, method in on_digits("fidelity")["cases"][0]["methods"].items()}
    assert ratios["Single head"] == 0 < ratios["LLCM"] < ratios["Anchored LLCM"]


def test_fidelity_keeps_its_reference_for_other_methods(smoke, monkeypatch):
    (first,) = smoke("fidelity", "--methods", "LLCM")["cases"]
    monkeypatch.setattr(pyro_inference, "by_nuts", lambda *_, **__: pytest.fail("NUTS ran twice."))
    (again,) = smoke("fidelity", "--methods", "Laplace")["cases"]
    assert list(again["methods"]) == ["Noise floor", "Laplace", "Single head"]
    assert again["methods"]["Noise floor"] == first["methods"]["Noise floor"]


def test_the_benchmarks_that_need_no_peer(smoke, class_folders, tiny_hub_model, tmp_path):
    jobs = ["members", "step", "nuts", "refit", "features", "help", "backbones", "scaling"]
    flags = ["--backbone", tiny_hub_model, "--small-backbone", tiny_hub_model, "--jobs", *jobs]
    record = smoke("benchmark", "--data", class_folders(tmp_path / "data"), *flags)
    assert [race["of"] for race in record["races"]] == jobs[:6]
    assert "(least cosine 1.00000)" in record["races"][4]["job"]  # Both sides did the same work.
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
        ("error_budget", ["--max-error", 1], "between 0 and 1"),
        ("committee_diversity", ["--members", 1], "One head has no spread"),
    ],
)
def test_settings_that_cannot_work_are_refused(smoke, study, flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        smoke(study, *flags)
    assert message in capsys.readouterr().err


def test_too_few_labels_guarantee_nothing(smoke):
    strict, loose = (smoke("error_budget", "--max-error", budget, "--resamples", 1) for budget in (0.01, 0.5))
    assert strict["calibration_items"] == 60
    assert strict["budgets"]["The validation split"]["`fit_threshold`"]["nothing"] == 1
    assert loose["budgets"]["The validation split"]["`fit_threshold`"]["nothing"] == 0


def test_a_broken_budget_by_hand():
    population = np.array([0.9, 0.8, 0.7, 0.6]), np.array([True, True, False, False])
    found = error_budget.outcome([0.75, 0.65, 0.5, np.inf], population, population, max_error=0.4)
    assert found == {"broken": 0.25, "nothing": 0.25, "median": 0.625, "mean": 0.5625}


def test_every_order_of_review_starts_from_the_same_labels(on_digits):
    margin, random = (on_digits("active_learning")["curves"][order] for order in ("margin", "random"))
    assert margin["test"][0] == random["test"][0]
    assert margin["test"][1] > margin["test"][0]
    assert margin["test"][1:] != random["test"][1:]


def test_the_survey_study_gives_what_compare_does(smoke, features_file):
    found = smoke("survey", "--data", features_file)["methods"]["single-head"]
    expected = bl.compare(features_file, ["single-head"]).table().loc["single-head", ["accuracy", "nll"]]
    assert [found["accuracy"], found["nll"]] == pytest.approx(expected.tolist(), rel=1e-5)


def test_the_default_rule_accepts_fewer_labels_than_k_sigma_alone(on_digits):
    rules = on_digits("accept_rule")["test"]["Single head"]
    assert 0 < rules["Default rule"]["accepted"] < rules["k-sigma alone"]["accepted"] == 1


def test_a_mistake_is_one_message_and_status_2(smoke, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        smoke("bma_mnist", "--data", tmp_path / "absent")
    assert "absent does not exist" in capsys.readouterr().err


def test_a_claim_needs_a_case_and_holds_only_in_all():
    assert [verdict(cases) for cases in ([], [True], [True, False])] == [
        "not tested",
        "holds",
        "does not hold (1 for, 1 against)",
    ]


def test_a_case_within_the_noise_decides_nothing():
    assert verdict([None]).startswith("unclear")
    assert verdict([True, None]) == "holds (1 for, 1 within the noise)"


def test_other_data_gets_files_of_its_own_and_a_test_only_class_is_left_out(
    smoke, idx_folder, class_folders, tmp_path, capsys
):
    smoke("bma_mnist", "--data", idx_folder)
    class_folders(tmp_path / "mine/train")
    class_folders(tmp_path / "mine/test", ["coral", "sand", "new"])
    assert smoke("bma_mnist", "--data", tmp_path / "mine")["data"] == "mine"
    assert len(list(tmp_path.glob("*.json"))) == 2
    assert "'new'" in capsys.readouterr().err


@pytest.mark.parametrize("study", STUDIES)
def test_every_study_runs_offline_with_no_data(study, on_digits):
    """Running it checks its tables and figures."""
    record = on_digits(study)
    assert record["study"] == study
    assert record["data"] is None or record["data"].startswith("digits")


def test_tables_are_set_side_by_side_only_if_their_rows_agree():
    first, second = (table(["Method", name], [["a | b", value]]) for name, value in (("MNIST", 1), ("CIFAR-10", 2)))
    assert side_by_side([first, second]) == table(["Method", "MNIST", "CIFAR-10"], [["a | b", 1, 2]])
    with pytest.raises(ValueError, match="same first column"):
        side_by_side([first, table(["Method", "MNIST"], [["c", 1]])])
