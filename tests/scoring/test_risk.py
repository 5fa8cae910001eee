import numpy as np
import pytest
from scipy.stats import binom

import bayes_llcm as bl
from bayes_llcm.decisions.threshold_search import Search, Tally

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


def stack_of(confidence):
    return bl.MemberStack.from_probs(np.c_[confidence, 1 - np.asarray(confidence)], ["a", "b"])


def labels_of(wrong):
    return np.where(wrong, "b", "a")


def faultless(units, size=1):
    return stack_of([0.9] * units * size), ["a"] * units * size, np.arange(units).repeat(size)


@pytest.mark.parametrize("size", [1, 50])
def test_45_faultless_units_are_the_fewest_that_give_a_guarantee(size):
    def fitted(units):
        stack, y, groups = faultless(units, size)
        return bl.fit_threshold(stack, y, 0.05, groups=groups, tuning=faultless(30, size))

    assert 0.95**45 < 0.1 < 0.95**44
    assert fitted(45).guaranteed
    assert fitted(45).accepts(stack_of([0.9])).all()
    with pytest.warns(bl.ResultWarning, match="about 45 independent units.*are 44"):
        too_few = fitted(44)
    assert (too_few.guaranteed, too_few.value, too_few.to_frame()["accepted"].sum()) == (False, None, 0)


def test_lone_items_get_the_exact_binomial_test():
    picker, thresholds = np.random.default_rng(0), np.linspace(0.99, 0, 100)
    scores = picker.random(600)
    wrong = picker.random(600) < 0.3 * (1 - scores) ** 2
    tally = Tally.of(scores, wrong, np.arange(600), thresholds)
    expected = [binom.cdf(wrong[scores >= each].sum(), (scores >= each).sum(), 0.05) <= 0.1 for each in thresholds]
    assert 10 < sum(expected) < 90
    assert Search(tally, 0.05, 600, 1).passes(tally, tally.count).tolist() == expected


@pytest.mark.parametrize(("size", "grouped", "holds"), [(1, True, True), (10, True, True), (10, False, False)])
def test_the_exact_chance_of_a_guarantee_for_a_model_at_the_budget_is_at_most_a_tenth(size, grouped, holds):
    """The hardest case: 10% of the units are wrong, all their items together, and tuning shows only 4%."""

    def sample(wrong_units):
        stack, _, groups = faultless(500, size)
        return stack, labels_of(groups < wrong_units), groups if grouped else None

    def is_guaranteed(wrong_units):
        stack, y, groups = sample(wrong_units)
        found = bl.fit_threshold(stack, y, 0.1, groups=groups, tuning=sample(20))
        return found.guaranteed and found.value is not None

    passing = [wrong_units for wrong_units in range(20, 70) if is_guaranteed(wrong_units)]
    assert passing == list(range(20, passing[-1] + 1))
    assert (binom.cdf(passing[-1], 500, 0.1) <= 0.1) == holds


def drawn(picker, units, size):
    """Confidence is uniform on (0.5, 1), and the error above t is 0.3 (1 − t). A unit's items err together."""
    confidence = picker.uniform(0.5, 1, units * size)
    wrong = picker.random(units).repeat(size) < 0.6 * (1 - confidence)
    return stack_of(confidence), labels_of(wrong), np.arange(units).repeat(size)


@pytest.mark.parametrize(("size", "grouped", "holds"), [(1, True, True), (10, True, True), (10, False, False)])
def test_the_budget_holds_only_if_correlated_items_are_grouped(size, grouped, holds):
    picker, values = np.random.default_rng(0), []
    for _ in range(150 if size == 1 else 30):  # Lone items come closest to the 10% allowed, and are quickest.
        (stack, y, groups), tuning = drawn(picker, 500, size), drawn(picker, 500, size)
        found = bl.fit_threshold(stack, y, 0.1, groups=groups if grouped else None, tuning=tuning[: 2 + grouped])
        values.append(found.value if found.guaranteed and found.value is not None else 1)
    broken = 0.3 * (1 - np.array(values)) > 0.1
    assert (broken.mean() <= 0.1) == holds
    assert np.median(values) < 0.9


def test_it_ranks_by_critical_k_where_only_the_spread_tells_the_errors():
    picker = np.random.default_rng(0)
    wrong = picker.random(900) < 0.3
    mean, spread = picker.uniform(0.7, 0.8, 900), np.where(wrong, 0.19, 0.01)
    first = np.stack([mean - spread, mean + spread])
    stack = bl.MemberStack.from_probs(np.stack([first, 1 - first], -1), ["a", "b"])
    threshold = bl.fit_threshold(stack, labels_of(wrong))
    assert (threshold.ranking, threshold.guaranteed, threshold.units) == ("critical_k", True, 600)
    assert threshold.accepts(stack)[~wrong].mean() > 0.95


def test_enough_units_that_fail_the_test_accept_nothing():
    stack, *_ = faultless(200)
    threshold = bl.fit_threshold(stack, labels_of(np.arange(200) < 40), tuning=faultless(100)[:2])
    assert threshold.value is None
    assert not threshold.accepts(stack).any()


def test_an_estimate_by_hand_with_an_unknown_label_and_a_class_never_accepted():
    stack, y = stack_of([0.99, 0.9, 0.8, 0.7, 0.6, 0.01]), ["a", "a", "new", "a", "b", "b"]
    threshold = bl.fit_threshold(stack, y, 0.25, never=["b"], guarantee=False)
    assert threshold.accepts(stack).tolist() == [True] * 4 + [False] * 2
    assert threshold.accepts(stack.using(temperature=5)).tolist() == [True] * 4 + [False] * 2
    assert [list(row.values()) for row in threshold.per_class] == [
        ["a", 3, 4, 1, 0],
        ["b", 2, 0, 0, 0],
        ["new", 1, 0, 0, 1],
    ]


def test_a_threshold_is_saved_with_its_model(blobs, tmp_path):
    x, y = blobs
    method = bl.SingleHead().fit(x[:60], y[:60])
    stack = bl.PosteriorPredictive(method)(x[60:])
    threshold = bl.fit_threshold(stack, y[60:], 0.4)
    bl.PosteriorPredictive(method, threshold=threshold).save(tmp_path)
    assert bl.load(tmp_path).threshold == threshold
    assert threshold.accepts(stack).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_error": 5}, "such as 0.05"), ({"tuning": 3}, "tuning must be"), ({"y": [0] * 9}, "No label in y")],
)
def test_mistakes(options, message):
    with pytest.raises(bl.InputError, match=message):
        bl.fit_threshold(**{"stack": faultless(9)[0], "y": ["a"] * 9} | options)
