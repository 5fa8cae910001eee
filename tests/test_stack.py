import numpy as np
import pytest
import torch

import bayes_llcm as bl


@pytest.mark.parametrize("values", [[[2.0, -1.0]], [[0.3, 0.3]], [[1.5, -0.5]], [[np.nan, 1.0]]])
def test_what_is_not_a_probability_is_refused(values):
    with pytest.raises(bl.InputError, match="member 0, item 0"):
        bl.MemberStack.from_probs(values)


def test_logits_that_look_like_probabilities_stay_logits():
    assert bl.MemberStack.from_logits([[1.0, 0.0]]).probs[0, 0, 0] == pytest.approx(0.7311, abs=1e-4)


def test_mean_and_spread_by_hand():
    stack = bl.MemberStack.from_probs([[[0.9, 0.1]], [[0.5, 0.5]]])
    assert stack.mean()[0].tolist() == pytest.approx([0.7, 0.3])
    assert stack.mean("logits")[0].tolist() == pytest.approx([0.75, 0.25])
    assert stack.std()[0].tolist() == pytest.approx([0.08**0.5] * 2)


def test_temperature_acts_after_averaging_and_not_on_the_spread():
    stack = bl.MemberStack.from_probs([[[0.9, 0.1]], [[0.5, 0.5]]])
    warm = stack.using(temperature=2.0)
    assert warm.mean()[0, 0] == pytest.approx(0.7**0.5 / (0.7**0.5 + 0.3**0.5))
    assert torch.equal(warm.std(), stack.std())


def test_a_stack_keeps_its_own_copy():
    probs = torch.tensor([[0.9, 0.1]])
    stack = bl.MemberStack.from_probs(probs)
    probs.zero_()
    assert stack.probs.sum() == 1


def test_saving_keeps_the_users_class_order(tmp_path):
    bl.MemberStack.from_probs([[0.9, 0.1]], ["sand", "coral"], average="logits").save(tmp_path / "stack")
    loaded = bl.MemberStack.load(tmp_path / "stack")
    assert (loaded.classes, loaded.average) == (("sand", "coral"), "logits")
    assert bl.evaluate(loaded, ["sand"])["nll"] == pytest.approx(0.1054, abs=1e-4)


@pytest.mark.parametrize("kept", [0, 5, 60, -1])
def test_a_cut_file_is_named(tmp_path, kept):
    path = tmp_path / "cut.safetensors"
    bl.MemberStack.from_probs([[0.9, 0.1]]).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(bl.InputError, match=r"cut\.safetensors"):
        bl.MemberStack.load(path)


@pytest.mark.parametrize("classes", [["a"], ["a", "a"], ["a", 1]])
def test_bad_classes_are_refused(classes):
    with pytest.raises(bl.InputError, match="classes"):
        bl.MemberStack.from_probs([[0.9, 0.1]], classes)
