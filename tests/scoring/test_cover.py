import numpy as np
import pytest
from common.simulated_photos import photos

import bayes_llcm as bl
from bayes_llcm.scoring.cover import error_rate


def test_a_model_that_says_nothing_leaves_the_audits_own_shares():
    stack, y = bl.MemberStack.from_probs([[0.5, 0.5]] * 1000, ["a", "b"]), ["a"] * 30 + ["b"] * 10 + ["off"] * 10
    cover = bl.estimate_cover(stack, np.arange(50), y)
    assert {label: each.value for label, each in cover.items()} == pytest.approx({"a": 0.6, "b": 0.2, "off": 0.2})
    # t(49) × sqrt((0.6 × 0.4 × 50/49 + 1/50) / 50 × (1 − 50/1000))
    assert cover["a"].high - 0.6 == pytest.approx(1.6766 * 0.070944, abs=1e-4)
    without = bl.estimate_cover(stack, np.arange(50), y, exclude=["off"])
    assert {label: each.value for label, each in without.items()} == pytest.approx({"a": 0.75, "b": 0.25})


def test_an_audit_of_everything_is_exact(stack_and_labels):
    stack, y = stack_and_labels
    for label, found in bl.estimate_cover(stack, np.arange(300), y).items():
        assert [found.low, found.value, found.high] == pytest.approx([(y == label).mean()] * 3)


@pytest.mark.parametrize("exclude", [[], [0]])
def test_intervals_hold_for_a_biased_model_and_beat_the_audit_alone(exclude):
    picker = np.random.default_rng(0)
    survey = photos(100, picker)
    counted = ~np.isin(survey.labels, exclude)
    truth = np.array([(survey.labels[counted] == label).mean() for label in (1, 2, 3)])
    found = []
    for _ in range(400):
        rows = picker.permutation(2000)[:200]
        cover = bl.estimate_cover(survey.stack, rows, survey.labels[rows], exclude=exclude)
        found.append([[cover[label].low, cover[label].high] for label in (1, 2, 3)])
    low, high = np.moveaxis(found, 2, 0)
    assert ((low <= truth) & (truth <= high)).mean(0).min() > 0.86
    assert ((high - low).mean(0) < 2 * 1.645 * np.sqrt(0.9 * truth * (1 - truth) / (200 * counted.mean()))).all()


def test_no_error_in_45_bounds_the_rate_by_hand():
    assert error_rate(0, 45).high == pytest.approx(1 - 0.05 ** (1 / 45))


@pytest.mark.parametrize("rows", [[0] * 20, range(290, 310), [True] * 20, range(3)])
def test_an_audit_that_is_no_sample_is_refused(stack_and_labels, rows):
    with pytest.raises(bl.InputError, match="audited"):
        bl.estimate_cover(stack_and_labels[0], list(rows), [0] * len(rows))
