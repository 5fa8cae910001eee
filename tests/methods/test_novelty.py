import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy

import bayes_llcm as bl
from bayes_llcm.inference.examples import Labelled
from bayes_llcm.inference.familiar import Familiar


@pytest.fixture(scope="module")
def predictive(blobs):
    return bl.PosteriorPredictive(bl.AnchoredLLCM(members=10, prior_scale=2).fit(*blobs))


def test_it_is_the_whitened_cosine_distance_plus_a_fifth_of_the_entropy(blobs, predictive):
    x, y = blobs[0].double().numpy(), blobs[1]
    new = np.random.default_rng(1).normal(2, 2, (20, 6))
    known, asked = ((each - x.mean(0)) / np.linalg.norm(each - x.mean(0), axis=1, keepdims=True) for each in (x, new))
    within = np.concatenate([known[y == label] - known[y == label].mean(0) for label in set(y)])
    covariance = within.T @ within / len(x)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance + 0.02 * np.trace(covariance) / 6 * np.eye(6)))
    distance = cdist(asked @ whitening, known @ whitening, "cosine").min(1)
    lengths, reach = (np.linalg.norm(each - x.mean(0), axis=1) for each in (new, x))
    assert (lengths > reach.max()).any()
    expected = (
        distance + np.log(np.maximum(lengths / reach.max(), 1)) + 0.2 * entropy(predictive(new).probs.mean(0), axis=1)
    )
    assert predictive.novelty(new) == pytest.approx(expected, abs=1e-4)


def test_it_ignores_the_average_and_temperature_and_is_saved_and_is_predicts_column(blobs, predictive, tmp_path):
    new = blobs[0][:40] + 0.3
    bl.PosteriorPredictive(predictive.method, "logits", 3.0, batch_size=7).save(tmp_path)
    assert bl.load(tmp_path).novelty(new) == pytest.approx(predictive.novelty(new), abs=1e-5)
    assert bl.predict_survey(tmp_path, new)["novelty"].tolist() == pytest.approx(predictive.novelty(new), abs=1e-4)


def test_it_notices_a_class_of_which_the_members_are_sure():
    picker, y = np.random.default_rng(0), np.arange(400) % 2
    spread = np.r_[np.ones(5), np.full(15, 0.1)]
    x = 4 * np.eye(20)[y] + spread * picker.normal(size=(400, 20))
    model = bl.PosteriorPredictive(bl.SingleHead(prior_scale=4).fit(x[:300], y[:300]))
    strangers = 6 * np.eye(20)[0] + 2 * np.eye(20)[7] + spread * picker.normal(size=(100, 20))
    new, is_stranger = np.r_[x[300:], strangers], np.arange(200) >= 100
    assert bl.auroc(model(new).to_frame()["entropy"], is_stranger) < 0.5
    assert bl.auroc(model.novelty(new), is_stranger) > 0.8


def test_a_sample_of_many_items_keeps_the_small_classes_whole(monkeypatch):
    monkeypatch.setattr("bayes_llcm.inference.familiar._MOST_ITEMS", 50)
    kept = Familiar.of(Labelled(torch.randn(1010, 3), (torch.arange(1010) < 10).long())).source
    assert torch.bincount(kept.targets).tolist() == [40, 10]


def test_members_without_training_features_say_so_and_leave_the_column_empty(blobs):
    given = bl.PosteriorPredictive.from_heads(torch.randn(4, 3, 6), None)
    with pytest.raises(bl.InputError, match="entropy"):
        given.novelty(blobs[0])
    assert bl.predict_survey(given, blobs[0])["novelty"].isna().all()
