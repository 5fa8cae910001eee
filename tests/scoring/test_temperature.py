import pytest
import torch

import bayes_llcm as bl


@pytest.mark.parametrize(("logit", "labels", "expected"), [(4, [0, 0, 0, 1], 3.641), (0.5, [0] * 9 + [1], 0.2276)])
def test_by_hand_also_without_gradients(logit, labels, expected):
    with torch.no_grad():
        fitted = bl.fit_temperature(bl.MemberStack.from_logits([[logit, 0.0]] * len(labels)), labels)
    assert fitted == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("labels", "cause"), [([0, 0], "Every held-out item is right"), ([1, 1], "bound")])
def test_no_best_temperature_gives_a_bounded_one_and_a_warning(labels, cause):
    with pytest.warns(bl.ResultWarning, match=cause):
        assert 0.01 <= bl.fit_temperature(bl.MemberStack.from_logits([[2.0, 1.0]] * 2), labels) <= 100


@pytest.mark.parametrize("average", ["probs", "logits"])
def test_it_minimises_the_nll_and_changes_no_label(stack_and_labels, average):
    stack, y = stack_and_labels
    stack = stack.using(average=average)
    best = bl.fit_temperature(stack, y)
    cooler, fitted, warmer = (bl.evaluate(stack.using(temperature=best * by), y) for by in (0.99, 1, 1.01))
    assert fitted["nll"] < min(cooler["nll"], warmer["nll"])
    assert fitted["confusion"] == bl.evaluate(stack, y)["confusion"]
