"""The metrics of many items together, against hand calculations and exact distributions."""

import itertools
from math import log

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

import bayes_llcm as bl


def random_stack(members, items, classes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(members, items, classes, generator=generator, dtype=torch.float64)
    return bl.MemberStack.from_logits(logits), torch.randint(classes, (items,), generator=generator).numpy()


def test_joint_nll_of_one_item_by_hand():
    stack = bl.MemberStack.from_probs([[[0.9, 0.1]], [[0.5, 0.5]]], ["a", "b"])
    assert bl.joint_nll(stack, ["a"], size=3) == pytest.approx(-log((0.9**3 + 0.5**3) / 2) / 3)
    sharp = 0.81 / 0.82  # At a temperature of 1/2, the odds of 9 become 81.
    assert bl.joint_nll(stack.using(temperature=0.5), ["a"], size=3) == pytest.approx(-log((sharp**3 + 0.125) / 2) / 3)


def test_joint_nll_is_the_mean_over_every_possible_draw():
    stack, y = random_stack(3, 4, 3)
    of_truth = stack.probs[:, range(4), y].numpy()
    draws = [list(each) for pair in itertools.product(range(4), repeat=2) for each in itertools.product(pair, repeat=3)]
    exact = np.mean([-np.log(of_truth[:, rows].prod(1).mean()) / 3 for rows in draws])
    assert bl.joint_nll(stack, y, size=3, draws=50_000) == pytest.approx(exact, rel=0.005)
    assert bl.joint_nll(stack.using(average="logits"), y) == bl.joint_nll(stack, y) != bl.joint_nll(stack, y, seed=1)


@pytest.mark.parametrize("anchors", [1, 2, 5])
def test_one_member_or_one_label_gives_the_ordinary_nll(anchors):
    stack, y = random_stack(4, 50, 3)
    one = stack.pick_members(0).using(temperature=1.7)
    assert bl.joint_nll(one, y, anchors=anchors) == pytest.approx(bl.evaluate(one, y)["nll"])
    assert bl.joint_nll(stack, y, size=1, anchors=anchors) == pytest.approx(bl.evaluate(stack, y)["nll"])


def test_shares_follow_a_mixture_of_binomials():
    stack = bl.MemberStack.from_probs(np.array([[[0.2, 0.8]], [[0.5, 0.5]]]).repeat(200, axis=1), ["a", "b"])
    below = (stats.binom.cdf(np.arange(201), 200, 0.2) + stats.binom.cdf(np.arange(201), 200, 0.5)) / 2
    share = bl.class_shares(stack, level=0.8, draws=20_000)["a"]
    assert share.value == pytest.approx(0.35)
    assert [share.low, share.high] == pytest.approx(below.searchsorted([0.1, 0.9]) / 200, abs=0.0051)
    assert bl.class_shares(stack.using(temperature=0.5))["a"].value == pytest.approx((1 / 17 + 0.5) / 2)


def test_shares_hold_as_often_as_they_say_when_a_member_is_the_truth():
    held = []
    for seed in range(60):
        generator = torch.Generator().manual_seed(seed)
        logits = torch.randn(1, 150, 4, generator=generator) + 0.5 * torch.randn(101, 1, 4, generator=generator)
        labels = torch.multinomial(logits[0].softmax(1), 1, generator=generator).numpy()
        shares = bl.class_shares(bl.MemberStack.from_logits(logits[1:]), draws=300)
        held += [each.low <= (labels == label).mean() <= each.high for label, each in shares.items()]
    assert 0.84 < np.mean(held) < 0.96


def test_augrc_follows_from_accuracy_and_auroc():
    """Traub et al.'s identity, which holds with ties too."""
    stack, y = random_stack(1, 200, 3)
    stack = bl.MemberStack.from_logits(stack.logits.round())
    frame = stack.to_frame()
    right = frame["label"] == y
    expected = (1 - roc_auc_score(right, frame["confidence"])) * right.mean() * (1 - right.mean())
    assert bl.evaluate(stack, y)["augrc"] == pytest.approx(expected + (1 - right.mean()) ** 2 / 2)


@pytest.mark.parametrize(
    "make", [bl.MemberStack.from_probs, lambda probs, names: bl.MemberStack.from_logits(probs.log(), names)]
)
def test_merge_adds_each_members_probabilities(make):
    probs = random_stack(3, 5, 4)[0].probs
    stack = make(probs, list("abcd"))
    merged = stack.merge({"a": "x", "c": "x", "d": "b"})
    assert merged.classes == ("x", "b")
    torch.testing.assert_close(merged.probs, probs[..., :2] + probs[..., 2:])
    for groups in ({"e": "x"}, dict.fromkeys("abcd", "x"), {"a": ""}):
        with pytest.raises(bl.InputError):
            stack.merge(groups)


def test_text_labels_come_back_as_text():
    stack = bl.MemberStack.from_probs([[0.2, 0.8]], ["a", "bb"])
    assert bl.k_sigma(stack).label.dtype == np.array(["bb"]).dtype
    assert bl.k_sigma(bl.MemberStack.from_probs([[0.2, 0.8]], [False, True])).label.dtype == bool
