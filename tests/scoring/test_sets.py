import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

import bayes_llcm as bl


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities."""

    def fit(self, x, y):
        self.classes_, self.n_features_in_ = np.arange(x.shape[1]), x.shape[1]
        return self

    def predict_proba(self, x):
        return np.asarray(x)

    def predict(self, x):
        return np.asarray(x).argmax(1)


def mapie_sets(probs, y, new, coverage):
    mapie = SplitConformalClassifier(Given().fit(probs, y), coverage, "lac", prefit=True)
    return mapie.conformalize(probs, y).predict_set(new)[1][..., 0]


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.97])
@pytest.mark.parametrize("tied", [False, True])
def test_sets_are_mapies(stack_and_labels, coverage, tied):
    stack, y = stack_and_labels
    stack = bl.MemberStack.from_logits(stack.logits[0].round()) if tied else stack.using(temperature=0.7)
    probs = stack.mean().numpy()
    ours = bl.fit_sets(stack[:200], y[:200], coverage).contains(stack[200:])
    assert np.array_equal(ours, mapie_sets(probs[:200], y[:200], probs[200:], coverage))


@pytest.mark.filterwarnings("ignore::UserWarning:mapie")
def test_each_class_gets_what_mapie_gives_its_items_alone(stack_and_labels):
    stack, y = stack_and_labels
    probs, ours = stack.mean().numpy(), bl.fit_sets(stack, y, 0.8, per_class=True).contains(stack)
    for label in range(4):
        theirs = mapie_sets(probs[y == label], y[y == label], probs, 0.8)
        assert np.array_equal(ours[:, label], theirs[:, label])


def test_coverage_holds_over_500_resamples_and_class_by_class_only_if_asked():
    random = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [1400, 400, 200])
    logits = 1.5 * np.eye(3)[y] + random.normal(size=(2000, 3)) + np.array([1.5, 0, -1])
    stack = bl.MemberStack.from_logits(logits)
    covered = np.empty((500, 2, 1000), dtype=bool)
    labels = np.empty((500, 1000), dtype=int)
    for draw in range(500):
        held_out, new = random.permutation(2000).reshape(2, -1)
        labels[draw] = y[new]
        for per_class in (False, True):
            sets = bl.fit_sets(stack[held_out[:299]], y[held_out[:299]], 0.9, per_class)
            covered[draw, int(per_class)] = sets.contains(stack[new])[np.arange(1000), y[new]]
    # With 299 items the chance is exactly 0.9, and a rank that is one off would miss it by 0.0033.
    assert covered[:, 0].mean() == pytest.approx(0.9, abs=0.0025)
    assert covered[:, 0][labels == 2].mean() < 0.7
    for label in range(3):
        assert 0.897 < covered[:, 1][labels == label].mean() < 0.93


def test_nine_items_are_just_enough_for_ninety_percent(recwarn):
    first = np.linspace(0.55, 0.95, 9)
    stack = bl.MemberStack.from_probs(np.c_[first, 1 - first], ["coral", "sand"])
    frame = bl.fit_sets(stack, ["coral"] * 9).to_frame()
    assert not recwarn
    assert frame.loc["coral"].tolist() == [0.55, 9]
    with pytest.warns(bl.ResultWarning, match="needs 9 items, and there are 8"):
        assert bl.fit_sets(stack[:8], ["coral"] * 8).contains(stack).all()
    with pytest.warns(bl.ResultWarning, match="every set: 'sand'"):
        sets = bl.fit_sets(stack, ["coral"] * 9, per_class=True)
    assert sets.contains(bl.MemberStack.from_probs([[0.99, 0.01]], ["sand", "coral"])).tolist() == [[True, False]]


def test_sets_keep_the_temperature_that_they_were_fitted_with(stack_and_labels):
    stack, y = stack_and_labels
    sets = bl.fit_sets(stack.using(temperature=3.0), y)
    assert np.array_equal(sets.contains(stack), sets.contains(stack.using(temperature=3.0)))
