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
    assert counted.to_frame().to_numpy() == pytest.approx(one_by_one.to_frame().to_numpy(), abs=1e-12)


def test_a_function_gets_the_users_labels_and_is_paired(stack_and_labels):
    stack, y = stack_and_labels
    names = np.array(["a", "b", "c", "d"])
    stack = bl.MemberStack.from_logits(stack.logits, names)

    def hits(stack, y):
        return (stack.to_frame()["label"] == y).mean()

    result = bl.bootstrap(stack, names[y], minus=stack.pick_members(0), metrics=["accuracy", hits], resamples=30)
    assert vars(result["hits"]) == pytest.approx(vars(result["accuracy"]))
    assert result["hits"].low < result["hits"].high
