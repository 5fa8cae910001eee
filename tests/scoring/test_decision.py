"""What `predictive.decide` accepts when it has no threshold."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.CollapseWarning")


def decided(first_class, k=None):
    """`first_class` has its probability over (members, items)."""
    first = torch.tensor(first_class)
    stack = bl.MemberStack.from_probs(torch.stack([first, 1 - first], -1))
    return bl.PosteriorPredictive.from_heads(torch.randn(2, 2, 1), None).decide(stack, k).accepted.tolist()


def test_a_label_needs_both_confidence_and_agreement():
    # The third item has a mean of 0.91 and a deviation of 0.27, so a critical k of 0.82 / 0.54.
    assert decided([[0.91, 0.89, 1.0]] * 9 + [[0.91, 0.89, 0.1]]) == [True, False, False]


def test_k_is_for_members_with_a_spread():
    assert decided([[0.7, 0.7], [0.8, 0.4]], k=2) == [True, False]
    for members in ([[0.7, 0.6]], [[0.7, 0.6], [0.701, 0.601]]):
        with pytest.raises(bl.InputError, match="next to no spread"):
            decided(members, k=2)


def test_the_papers_rule_is_unchanged():
    assert bl.k_sigma(bl.MemberStack.from_probs([[0.51, 0.49]]), k=100).accepted.all()


@pytest.mark.parametrize("method", [bl.SingleHead(), bl.LLCM(members=20, epochs=100)], ids=["head", "llcm"])
def test_members_that_agree_do_not_pass_most_errors(method):
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    predictive = bl.PosteriorPredictive(method.fit(x, y))
    decision = predictive.decide(predictive(x_test))
    assert decision.accepted[decision.label != y_test].mean() < 0.5 < decision.accepted.mean()
    assert predictive.decide(predictive(np.random.default_rng(0).uniform(0, 16, (300, 64)))).accepted.mean() < 0.6
