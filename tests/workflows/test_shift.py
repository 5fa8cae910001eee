import numpy as np
import pytest
import torch

import bayes_llcm as bl
from bayes_llcm.errors import recorded_warnings
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.shift import ShiftWatch
from bayes_llcm.survey.shift_tests import SAMPLED, measure_class_shift, measure_shift


def survey(count, seed, shares=None):
    picker = np.random.default_rng(seed)
    y = picker.choice(3, count, p=shares)
    return 3 * np.eye(6)[y] + picker.normal(size=(count, 6)), y


def warnings_of(model, x):
    with recorded_warnings(silence=bl.ResultWarning) as warnings:
        bl.predict_survey(model, x)
    return " ".join(warnings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shift") / "model"
    assert bl.fit_survey(survey(900, 0), max_error=0.1, members=3, out=folder).predictive.threshold.guaranteed
    return folder


@pytest.mark.parametrize("count", [1, 5, 40, 3000])
def test_a_survey_from_the_same_source_gives_no_warning(model, count):
    assert [warnings_of(model, survey(count, seed)[0]) for seed in range(1, 4)] == [""] * 3


def test_shifted_features_and_shifted_shares_are_told_apart(model):
    moved, skewed = warnings_of(model, survey(500, 1)[0] + 2), warnings_of(model, survey(500, 1, [0.1, 0.1, 0.8])[0])
    assert ("features have shifted" in moved, "shares have shifted" in moved) == (True, False)
    assert ("features have shifted" in skewed, "shares have shifted: 2 is 7" in skewed) == (False, True)
    assert "review --max-error" in moved


def test_a_small_drift_in_many_features_is_noticed():
    trained, new = torch.randn(2, 500, 200)
    same, drifted = (measure_shift(new + step, trained, np.arange(500)) for step in (0, 0.35))
    assert (same.drifted, drifted.drifted) == (False, True)


def test_the_sample_is_bounded_and_from_the_whole_stream(model):
    watch = ShiftWatch(SurveyModel(bl.load(model)))
    for rows in np.array_split(np.arange(50_000), 70):
        watch.add(rows[:, None], rows % 3)
    assert len(set(kept := np.ravel(watch._sample))) == SAMPLED
    assert np.bincount(kept // 10_000) == pytest.approx(SAMPLED / 5, rel=0.25)


def test_photos_that_differ_by_chance_explain_what_lone_items_would_not():
    held_out, new = np.repeat([0, 1] * 5, 50), np.array([70, 30])
    lone, by_photo = (measure_class_shift(new, held_out, np.arange(500) // size) for size in (1, 50))
    assert (lone.share, lone.alarming, by_photo.alarming) == (pytest.approx(0.2), True, False)


def test_predict_promises_nothing_and_keeps_an_npzs_groups(cli, model, tmp_path):
    np.savez(tmp_path / "new.npz", features=survey(4, 1)[0], groups=["reef", "reef", "slope", "wall"])
    said = cli("predict", model, tmp_path / "new.npz", "--out", tmp_path / "out.csv").stdout
    assert "guarantee" not in said.lower()
    assert "NOT been checked" in said
    assert "--max-error 0.1" in said
    assert bl.predict_survey(model, tmp_path / "new.npz")["group"].tolist() == ["reef", "reef", "slope", "wall"]


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_a_model_keeps_an_npzs_groups_and_predicts_without_its_labels_file(tmp_path):
    (x, y), groups = survey(90, 0), [f"dive {row % 9}" for row in range(90)]
    np.savez(tmp_path / "data.npz", features=x, labels=y, groups=groups)
    bl.fit_survey(tmp_path / "data.npz", members=3, out=tmp_path / "model")
    assert SurveyModel(bl.load(tmp_path / "model")).labelled_items().groups.tolist() == groups
    (labels,) = tmp_path.glob("model/labels-*")
    labels.write_bytes(b"cut short")
    assert "was not compared" in warnings_of(tmp_path / "model", x + 5)
    labels.unlink()
    assert warnings_of(tmp_path / "model", x + 5) == ""
