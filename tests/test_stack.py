import numpy as np
import pytest
import torch
from scipy import stats

import bayes_llcm as bl


@pytest.mark.parametrize("values", [[[2.0, -1.0]], [[0.3, 0.3]], [[1.5, -0.5]], [[np.nan, 1.0]]])
def test_what_is_not_a_probability_is_refused(values):
    with pytest.raises(bl.InputError, match="member 0, item 0"):
        bl.MemberStack.from_probs(values)


@pytest.mark.parametrize("probs", [[[1.0, 0.0]], [[0.33, 0.33, 0.33]]])
def test_logits_that_look_like_probabilities_warn_and_stay_logits(probs, tmp_path, recwarn):
    with pytest.warns(bl.ResultWarning, match="from_probs") as caught:
        stack = bl.MemberStack.from_logits(probs)
    assert caught[0].filename == __file__
    stack.save(tmp_path / "stack")
    assert torch.equal(bl.MemberStack.load(tmp_path / "stack").logits[0], torch.tensor(probs, dtype=torch.float64))
    assert not recwarn


@pytest.mark.parametrize("logits", [np.log([[0.9, 0.1]]), [[0.9, 0.1], [3, 0]], [[2, -1]], [[0, 0]], np.zeros((0, 2))])
def test_other_logits_do_not_warn(logits, recwarn):
    bl.MemberStack.from_logits(logits)
    assert not recwarn


def test_every_score_of_an_item_by_hand():
    stack = bl.MemberStack.from_probs([[[0.1, 0.9]], [[0.5, 0.5]]], ["sand", "coral"], average="logits")
    critical_k = 0.4 / (2 * 0.08**0.5)
    assert stack.to_frame().loc[0].to_dict() == pytest.approx(
        {
            "label": "coral",
            "confidence": 0.75,
            "margin": 0.5,
            "critical_k": critical_k,
            "vgmu": 1 - 0.7 * (1 - np.exp(-critical_k)),
            "entropy": 0.6109,
            "expected_entropy": 0.5091,
            "mutual_information": 0.1017,
            "spread": 0.08**0.5,
            "runner_up": "sand",
            "runner_up_confidence": 0.25,
        },
        abs=1e-4,
    )


def test_scores_at_a_tie_without_spread_and_without_items():
    stack = bl.MemberStack.from_probs([[0.5, 0.5], [0, 1]])
    scores = stack.to_frame()[["label", "runner_up", "critical_k", "vgmu", "mutual_information"]]
    assert scores.to_numpy().tolist() == [[0, 1, 0, 1, 0], [1, 0, np.inf, 0, 0]]
    assert stack[:0].to_frame().shape == (0, 11)


def test_the_scores_of_many_items_agree_with_scipy():
    stack = bl.MemberStack.from_logits(3 * torch.randn(20, 1000, 30).double(), temperature=2.0)
    frame, probs = stack.to_frame(), stack.probs.numpy()
    assert frame["confidence"].to_numpy() == pytest.approx(stack.mean().amax(1).numpy())
    assert frame["entropy"].to_numpy() == pytest.approx(stats.entropy(probs.mean(0), axis=-1))
    information = stats.entropy(probs, probs.mean(0), axis=-1).mean(0)
    assert frame["mutual_information"].to_numpy() == pytest.approx(information)


def test_joining_undoes_picking(stack_and_labels):
    stack = stack_and_labels[0].using(temperature=2.0)
    by_items = bl.MemberStack.join([stack[:100], stack[100:]])
    by_members = bl.MemberStack.join([stack.pick_members(range(4)), stack.pick_members(np.arange(9) > 3)], "members")
    for joined in (by_items, by_members):
        assert torch.equal(joined.logits, stack.logits)
        assert joined.temperature == 2


def test_joining_aligns_classes_and_mixes_probabilities_with_logits():
    first = bl.MemberStack.from_probs([[0.9, 0.1]], ["sand", "coral"])
    second = bl.MemberStack.from_logits(np.log([[0.3, 0.7]]), ["coral", "sand"])
    joined = bl.MemberStack.join([first, second], "members")
    assert joined.classes == first.classes
    assert joined.probs[:, 0, 0].tolist() == pytest.approx([0.9, 0.7])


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


@pytest.mark.parametrize("index", [slice(1.5, 3), slice(None, None, -1), slice(0, 2, 0), slice("a", None)])
def test_a_slice_that_picks_no_positions_is_refused(index):
    with pytest.raises(bl.InputError, match="slice of whole numbers"):
        bl.MemberStack.from_logits(torch.zeros(4, 2))[index]


def test_one_member_that_sums_to_one_by_chance_does_not_warn(recwarn):
    bl.MemberStack.from_logits([[[0.4, 0.6]], [[2.0, -1.0]]])
    assert not recwarn
