import numpy as np
import pytest
from scipy import stats

import bayes_llcm as bl


def test_agrees_with_scipy_alone_and_paired(stack_and_labels):
    stack, y = stack_and_labels
    other = stack.using(temperature=1.3)
    losses, other_losses = (-each.mean()[np.arange(len(y)), y].log().numpy() for each in (stack, other))
    for minus, values in ((None, losses), (other, losses - other_losses)):
        ours = bl.bootstrap(stack, y, minus=minus, metrics=["nll"], resamples=3000)["nll"]
        low, high = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
        assert ours.value == pytest.approx(values.mean())
        assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_copies_within_a_group_add_no_certainty(stack_and_labels):
    stack, y = stack_and_labels
    rows = np.repeat(np.arange(60), 9)

    def width(**how):
        interval = bl.bootstrap(stack[rows], y[rows], metrics=["nll"], **how)["nll"]
        return interval.high - interval.low

    assert width(groups=rows) / width() == pytest.approx(3, rel=0.15)


def test_every_metric_has_an_interval(stack_and_labels):
    values = bl.evaluate(*stack_and_labels)
    del values["confusion"]
    intervals = bl.bootstrap(*stack_and_labels, resamples=20)
    assert {name: interval.value for name, interval in intervals.items()} == pytest.approx(values)


@pytest.mark.parametrize("tied", [False, True])
def test_counting_gives_what_evaluating_each_resample_gives(stack_and_labels, tied):
    stack, y = stack_and_labels
    stack = bl.MemberStack.from_logits((stack.logits[:1] / 2).round()) if tied else stack
    stack, y, how = stack[:60], y[:60], {"groups": np.arange(60) % 13, "resamples": 8, "level": 0.7}
    counted = bl.bootstrap(stack, y, **how)
    functions = {name: lambda stack, y, name=name: bl.evaluate(stack, y)[name] for name in counted}
    one_by_one = bl.bootstrap(stack, y, metrics=functions, **how)
    for name, theirs in one_by_one.items():
        ours = counted[name]
        assert ours.value == pytest.approx(theirs.value, abs=1e-12)
        if name in ("accuracy", "f1"):  # These are widened to the binomial interval.
            assert ours.low <= theirs.low + 1e-12 and ours.high >= theirs.high - 1e-12
        elif ours.value not in (0, 1):  # A function that gives either is taken for a share.
            assert (ours.low, ours.high) == pytest.approx((theirs.low, theirs.high), abs=1e-12)


def test_a_function_gets_the_users_labels_and_is_paired(stack_and_labels):
    stack, y = stack_and_labels
    names = np.array(["a", "b", "c", "d"])
    stack = bl.MemberStack.from_logits(stack.logits, names)

    def hits(stack, y):
        return (stack.to_frame()["label"] == y).mean()

    result = bl.bootstrap(stack, names[y], minus=stack.pick_members(0), metrics=["accuracy", hits], resamples=30)
    assert vars(result["hits"]) == pytest.approx(vars(result["accuracy"]))
    assert result["hits"].low < result["hits"].high


def answers(right, items):
    """A stack of two classes, ever less sure, with labels that make its first `right` items right."""
    sure, predicted = np.linspace(0.99, 0.7, items), np.arange(items) % 2
    stack = bl.MemberStack.from_probs(np.where(predicted[:, None] == [0, 1], sure[:, None], 1 - sure[:, None]))
    return stack, np.where(np.arange(items) < right, predicted, 1 - predicted)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize(("right", "items"), [(0, 8), (1, 8), (7, 8), (8, 8), (1, 1), (39, 40), (150, 300)])
def test_accuracy_has_the_exact_binomial_interval(right, items, level):
    ours = bl.bootstrap(*answers(right, items), metrics=["accuracy"], level=level)["accuracy"]
    low, high = stats.binomtest(right, items).proportion_ci(level)
    assert low - 0.02 < ours.low <= low + 1e-9 and high - 1e-9 <= ours.high < high + 0.02


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("right", [0, 8])
def test_no_share_is_certain_after_eight_items_or_groups(right, copies):
    def hits(stack, y):
        return (stack.mean().argmax(1).numpy() == y).mean()

    (stack, y), rows = answers(right, 8), np.arange(8).repeat(copies)
    shares = ["accuracy", "f1", "aurc", "coverage", "aurc_critical_k", "coverage_critical_k", hits]
    found = bl.bootstrap(stack[rows], y[rows], groups=rows if copies > 1 else None, metrics=shares, resamples=20)
    for name, ours in found.items():
        exact = stats.binomtest(8 * round(ours.value), 8).proportion_ci()
        assert (ours.low, ours.high) == pytest.approx(tuple(exact)), name


def test_an_error_does_not_raise_the_lower_bound_of_a_few_groups():
    perfect, flawed = (
        bl.bootstrap(*answers(right, 400), groups=np.arange(400) % 5, metrics=["accuracy"]) for right in (400, 399)
    )
    assert flawed["accuracy"].low <= perfect["accuracy"].low


def test_a_perfect_ranking_of_four_errors_rests_on_four_items():
    ours = bl.bootstrap(*answers(96, 100), metrics=["auroc"])["auroc"]
    assert (ours.low, ours.high) == pytest.approx(tuple(stats.binomtest(4, 4).proportion_ci()))


def test_two_models_that_are_right_on_eight_items_may_still_differ():
    stack, y = answers(8, 8)
    gap = bl.bootstrap(stack, y, minus=stack.using(temperature=2), metrics=["accuracy"])["accuracy"]
    most = stats.binomtest(0, 8).proportion_ci().high
    assert (gap.low, gap.value, gap.high) == pytest.approx((-most, 0, most))


def test_a_single_head_certainly_has_no_mutual_information():
    found = bl.bootstrap(*answers(8, 8), metrics=["mutual_information"])["mutual_information"]
    assert (found.low, found.high) == pytest.approx((0, 0), abs=1e-9)


def test_the_interval_of_a_calibration_error_holds_its_value():
    sure = np.linspace(0.55, 0.95, 5).repeat(20)
    y = (np.tile(np.arange(20), 5) >= np.rint(20 * sure)).astype(int)  # Perfectly calibrated, unlike any resample.
    ece = bl.bootstrap(bl.MemberStack.from_probs(np.c_[sure, 1 - sure]), y, metrics=["ece"])["ece"]
    assert ece.low == ece.value == pytest.approx(0, abs=1e-6)


def test_a_comparison_keeps_its_exact_bound_when_it_is_opened_again(tmp_path):
    y = np.arange(128) % 3
    x = 20 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(128, 6))
    np.savez(tmp_path / "data.npz", features=x, labels=y, splits=["train"] * 90 + ["validation"] * 30 + ["test"] * 8)
    fresh = bl.compare(tmp_path / "data.npz", ["single-head"], out=tmp_path / "out")
    for comparison in (fresh, bl.Comparison.open(tmp_path / "out")):
        low = comparison.table(intervals=True)["accuracy_low"].item()
        assert low == pytest.approx(stats.binomtest(8, 8).proportion_ci().low)
