import math

import numpy as np
import pytest
from sklearn import metrics

import bayes_llcm as bl


def test_score_and_critical_k_by_hand():
    stack = bl.MemberStack.from_probs([[[0.1, 0.8, 0.1]], [[0.3, 0.6, 0.1]]], ["a", "b", "c"], temperature=5.0)
    decision = bl.k_sigma(stack, k=2)
    sigma = 0.02**0.5
    assert decision.label.tolist() == ["b"]
    assert decision.score[0] == pytest.approx((0.7 - 2 * sigma) - (0.2 + 2 * sigma))
    assert decision.critical_k[0] == pytest.approx(0.5 / (2 * sigma))
    assert not decision.accepted[0]
    assert bl.k_sigma(stack, k=1.7).accepted[0]


def test_no_spread_gives_infinity_and_a_tie_zero():
    decision = bl.k_sigma(bl.MemberStack.from_probs([[[0.75, 0.25], [0.5, 0.5]]] * 2), k=0)
    assert decision.critical_k.tolist() == [math.inf, 0]
    assert decision.accepted.tolist() == [True, False]


def test_one_member_is_ranked_by_confidence():
    curve = bl.sigma_curve(bl.MemberStack.from_probs([[0.6, 0.4], [0.9, 0.1]]), [1, 0])
    rounded = bl.MemberStack.from_probs([[[0.6, 0.4], [0.9, 0.1]], [[0.6, 0.4], [0.9000001, 0.0999999]]])
    assert curve.accuracy.tolist() == bl.sigma_curve(rounded, [1, 0]).accuracy.tolist() == [1, 0.5]


@pytest.mark.parametrize("k", [0, 0.3, 1, 2.5])
def test_the_curve_and_the_metrics_at_k_follow_the_rule(stack_and_labels, k):
    stack, y = stack_and_labels
    mean, sigma = stack.probs.numpy().mean(0), stack.probs.numpy().std(0, ddof=1)
    rows, (second, first) = np.arange(len(y)), mean.argsort(1)[:, -2:].T
    kept = (mean - k * sigma)[rows, first] > (mean + k * sigma)[rows, second]
    curve, at_k = bl.sigma_curve(stack, y), bl.evaluate_at_k(stack, y, k)
    entry = np.flatnonzero(curve.threshold > k)[-1]
    assert curve.kept[entry] == at_k["kept"] == kept.sum()
    assert curve.accuracy[entry] == at_k["accuracy"] == metrics.accuracy_score(y[kept], first[kept])
    assert at_k["f1"] == pytest.approx(metrics.f1_score(y[kept], first[kept], average="macro"))
    assert at_k["confusion"] == metrics.confusion_matrix(y[kept], first[kept], labels=range(4)).tolist()


def test_keeping_nothing_is_undefined(stack_and_labels):
    at_k = bl.evaluate_at_k(*stack_and_labels, k=1e9)
    assert at_k["kept"] == 0
    assert math.isnan(at_k["accuracy"])
