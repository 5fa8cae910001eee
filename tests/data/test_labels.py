import numpy as np
import pytest
import torch

import bayes_llcm as bl

STACK = bl.MemberStack.from_probs([[0.9, 0.1]] * 20, ["coral", "sand"])
X = np.random.default_rng(0).normal(size=(20, 3))


def record(y):
    audit = bl.Audit(STACK, size=20)
    audit.record(audit.sample, y)


TAKERS = {
    "fit": lambda y: bl.SingleHead().fit(X, y),
    "fit with classes": lambda y: bl.SingleHead().fit(X, y, classes=["coral", "sand"]),
    "evaluate": lambda y: bl.evaluate(STACK, y),
    "estimate_cover": lambda y: bl.estimate_cover(STACK, range(20), y),
    "known": lambda y: bl.Audit(STACK, known=(range(20), y)),
    "record": record,
    "review": lambda y: bl.Audit(STACK).review(range(20), y),
}


@pytest.mark.parametrize("empty", ["", " \t", "\xa0\u200b"])
@pytest.mark.parametrize("taker", [*TAKERS, "classes"])
def test_an_empty_text_is_no_label(taker, empty):
    take = TAKERS.get(taker, lambda y: bl.MemberStack.from_probs([[0.9, 0.1]], y[-2:]))
    with pytest.raises(bl.InputError, match="empty text"):
        take(["coral", "sand"] * 9 + ["sand", empty])


def test_an_empty_text_in_a_file_marks_an_unlabelled_item(tmp_path):
    np.savez(tmp_path / "data.npz", features=X, labels=["coral", "sand"] * 9 + ["", " "])
    assert set(bl.load_dataset(tmp_path / "data.npz").labels) - {""} == {"coral", "sand"}


@pytest.mark.parametrize(
    "y",
    [X > 0, torch.tensor(X > 0).float(), [["coral", "sand"]] * 20, [["coral"], ["coral", "sand"]] * 10, [{0, 1}] * 20],
    ids=["mask", "tensor", "pairs", "lists", "sets"],
)
@pytest.mark.parametrize("taker", TAKERS)
def test_multi_label_targets_are_refused_as_such(taker, y):
    with pytest.raises(bl.InputError, match="Multi-label") as refusal:
        TAKERS[taker](y)
    assert "argmax" not in str(refusal.value)


def test_multi_label_targets_in_a_file_are_refused_as_such(tmp_path):
    np.savez(tmp_path / "data.npz", features=X, labels=X > 0)
    with pytest.raises(bl.InputError, match=r"data\.npz.*Multi-label"):
        bl.load_dataset(tmp_path / "data.npz")


def test_one_hot_rows_are_told_to_take_their_argmax():
    with pytest.raises(bl.InputError, match="argmax"):
        bl.evaluate(STACK, np.eye(2)[np.arange(20) % 2])


def test_a_stack_that_was_saved_with_a_nameless_class_opens(tmp_path):
    STACK.save(path := tmp_path / "stack")
    path.write_bytes(path.read_bytes().replace(b"sand", b"    "))
    assert bl.MemberStack.load(path).classes == ("coral", "'    '")


@pytest.mark.slow
def test_whole_number_labels_come_back_as_int64_and_can_be_passed_in_again(tmp_path):
    y = np.arange(60) % 2 * 7
    x, head = np.random.default_rng(0).normal(size=(60, 2)) + y[:, None], bl.SingleHead(prior_scale=1)
    compared = bl.compare((x, y), methods={"head": head})
    compared.save(tmp_path / "out")
    fitted = bl.fit_survey(compared.data, head)
    for data in (compared.data, bl.Comparison.open(tmp_path / "out").data, fitted.data):
        assert (data.part("test").labels.dtype, sorted(data.labels)) == (np.int64, sorted(y))
    assert bl.predict_survey(fitted.predictive, fitted.data)["label"].tolist() == fitted.data.labels.tolist()
