"""`review_survey`, and when it stops teaching."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import bayes_llcm as bl
from bayes_llcm.survey.review.teaching import corrected


def clouds(count, seed, apart=2.5):
    picker = np.random.default_rng(seed)
    y = picker.integers(3, size=count)
    return (apart * np.eye(6)[y] + picker.normal(size=(count, 6))).astype(np.float32), y


@pytest.fixture(scope="module")
def model():
    return bl.fit_survey(clouds(60, 0), bl.SingleHead(prior_scale=4)).predictive


def test_the_estimate_finds_how_overconfident_a_model_is():
    picker = np.random.default_rng(0)
    doubt = picker.uniform(0.05, 0.5, 5000)
    truth = expit(logit(doubt) + 1)
    assert corrected(doubt, doubt, picker.random(5000) < truth) == pytest.approx(truth, abs=0.02)
    assert corrected(doubt, doubt[:0], doubt[:0]) == pytest.approx(doubt)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_the_result_has_a_label_of_the_models_kind_for_each_row_and_the_expert_never_sees_one(model, tmp_path):
    (x, y), asked = clouds(400, 1), []
    x[7], x[9], y[9] = np.nan, x[8], y[8]
    np.savez(tmp_path / "new.npz", features=x)

    def expert(items):
        asked.append(items)
        return y[items.index]

    certificate = bl.review_survey(model, tmp_path / "new.npz", expert, 0.1, seed=0)
    assert {tuple(items) for items in asked} == {("item", "group", "step")}
    assert list(dict.fromkeys(items["step"].iloc[0] for items in asked))[:2] == ["teach", "audit"]
    answered = np.concatenate([items["item"].astype(int) for items in asked])
    assert sorted([*answered, *np.setdiff1d(np.flatnonzero(certificate.accepted), [9])]) == sorted(
        {*range(400)} - {7, 9}
    )
    assert (certificate.labels[answered] == y[answered]).all()
    assert (certificate.labels[7], certificate.labels[9]) == (None, certificate.labels[8])
    assert (certificate.labels != y).sum() <= certificate.most_wrong == 39


@pytest.mark.slow
def test_teaching_learns_a_class_that_the_model_lacked_and_so_saves_answers(model):
    x, y = clouds(800, 2, apart=4)
    x[:200], y[:200] = clouds(200, 3, apart=0)[0] + 4 * np.eye(6)[3], 3
    taught = bl.review_survey(model, x, lambda items: y[items.index], seed=0)
    untaught = bl.Audit(model(x), confidence=0.92)
    untaught.record(untaught.sample, y[untaught.sample])
    assert (taught.labels[taught.accepted] == 3).sum() > 50
    assert taught.accepted.sum() > untaught.certificate().accepted.sum() + 50


def test_a_review_that_its_expert_broke_off_goes_on_where_it_was(model, tmp_path):
    (x, y), asked = clouds(300, 1), []

    def expert(items):
        if items["step"].iloc[0] == "audit" and not stops:
            stops.append(True)
            raise KeyboardInterrupt
        asked.extend(items.index)
        return y[items.index]

    stops = []
    with pytest.raises(KeyboardInterrupt):
        bl.review_survey(model, x, expert, 0.1, out=tmp_path)
    certificate = bl.review_survey(model, x, expert, out=tmp_path)
    assert (certificate.max_error, len(asked)) == (0.1, len(set(asked)))
    assert len(list(tmp_path.glob("exports/*/certificate.json"))) == 1


@pytest.mark.parametrize(
    ("expert", "message"),
    [
        (lambda items: [0], "expert's answer"),
        (lambda items: ["0"] * len(items), "Use that kind"),
        ([0], "function"),
        (lambda items: None, "return a list"),
        (lambda items: dict.fromkeys(items.index, 0), "return a list"),
        (lambda items: items.sort_index(inplace=True) or [0] * len(items), "rows in place"),
        (lambda items: pd.Series([0] * len(items)), "index of its data frame"),
        (lambda items: items["item"].map({}), r"NaN for item \d+"),
    ],
)
def test_an_experts_mistake_is_named(model, expert, message):
    with pytest.raises(bl.InputError, match=message):
        bl.review_survey(model, clouds(100, 1)[0], expert)


def test_a_series_is_matched_by_its_index_whatever_its_order(model):
    x, y = clouds(150, 1)
    truth = pd.Series(y)
    certificate = bl.review_survey(model, x, lambda items: truth[truth.index.isin(items.index)], 0.1, seed=0)
    assert (certificate.labels == y)[~certificate.accepted].all()


@pytest.mark.parametrize(("fitted", "answered"), [(bool, bool), (bool, int), (int, bool)])
def test_true_and_1_are_one_class_and_come_back_as_the_model_has_it(fitted, answered):
    x, y = clouds(160, 1, apart=6)
    model = bl.fit_survey((x[:60], (y[:60] == 0).astype(fitted)), bl.SingleHead(prior_scale=4)).predictive
    truth = y[60:] == 0
    labels = bl.review_survey(model, x[60:], lambda items: truth[items.index].astype(answered), 0.2, seed=0).labels
    assert (set(map(type, labels)), labels.tolist()) == ({fitted}, truth.tolist())


def test_a_slip_in_spelling_is_no_new_class_and_a_new_class_gets_a_warning():
    (x, y), names = clouds(200, 1), np.array(["Sea star", "type 1.1", "Sand"])
    model = bl.fit_survey((x[:60], names[y[:60]]), bl.SingleHead(prior_scale=4)).predictive
    typed = np.array(["sea-star.", "type 11", " SAND"])[y[60:]]
    with pytest.warns(bl.ResultWarning) as said:
        found = bl.review_survey(model, x[60:], lambda items: typed[items.index], 0.1, seed=0)
    assert set(found.labels[~found.accepted]) == {"Sea star", "type 11", "Sand"}
    assert [str(each.message).split("'")[2] for each in said if "a new class" in str(each.message)] == ["type 11"]
