import numpy as np
import pytest
import torch

import bayes_llcm as bl
from bayes_llcm.survey.shift_tests import measure_shift


def test_each_order_by_hand():
    # Gaps of 0.1, 0.4 and 0.2; critical k of infinity, 0.49 and 0.35; and the second splits the members most.
    first = np.array([[0.55, 0.99, 0.8], [0.55, 0.41, 0.4]])
    stack = bl.MemberStack.from_probs(np.stack([first, 1 - first], -1))
    orders = [bl.review_order(stack, by=by).tolist() for by in ("margin", "k-sigma", "information")]
    assert orders == [[0, 2, 1], [2, 1, 0], [1, 2, 0]]


def test_near_duplicates_are_spread_out():
    confidence, features = np.linspace(0.5, 1, 1000), torch.randn(1000, 64)
    features[:4] = features[0] + 0.01 * torch.randn(4, 64)
    order = bl.review_order(bl.MemberStack.from_probs(np.c_[confidence, 1 - confidence]), features)
    assert sorted(order) == list(range(1000))
    assert order[:2].tolist() == [0, 4]
    assert np.diff(np.flatnonzero(order < 4)).min() > 100


def test_doubt_by_hand():
    stack = bl.MemberStack.from_probs([[0.7, 0.2, 0.1]] * 2, ["a", "b", "c"])
    assert bl.label_doubt(stack, ["a", "c"]) == pytest.approx(np.log([2 / 7, 7]))


def test_new_photos_of_the_same_kind_are_not_novel_and_shifted_ones_are():
    def photos(count):
        return torch.randn(count, 16).repeat_interleave(5, 0) + 0.1 * torch.randn(5 * count, 16)

    trained, groups = photos(200), np.arange(200).repeat(5)
    same, shifted = (
        measure_shift(photos(200), trained, groups),
        measure_shift(photos(200), trained * torch.linspace(0, 1, 16) ** 4, groups),
    )
    assert (same.alarming, shifted.alarming) == (False, True)
    assert same.share == pytest.approx(0.05, abs=0.04)
