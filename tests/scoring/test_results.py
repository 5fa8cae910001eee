"""What holds for every scoring call: how its result looks, how it refuses, and what cannot change it."""

import contextlib
import copy
import io
import json

import numpy as np
import pandas as pd
import pytest
import torch

import bayes_llcm as bl


def results(stack, y):
    return [
        stack,
        bl.evaluate(stack, y),
        bl.evaluate_at_k(stack, y, 0.5),
        bl.k_sigma(stack),
        bl.sigma_curve(stack, y),
        bl.bootstrap(stack, y, resamples=5),
        bl.fit_sets(stack, y),
    ]


def test_results_have_short_reprs_and_frames():
    found = results(bl.MemberStack.from_logits(torch.randn(3, 900, 60)), torch.randint(60, (900,)))
    assert max(len(repr(result)) for result in found) < 1000
    shapes = [result.to_frame().shape for result in found]
    assert shapes == [(900, 11), (1, 19), (1, 4), (900, 4), (900, 6), (19, 3), (60, 2)]
    assert found[5].to_frame().loc["nll", "value"] == pytest.approx(found[1].to_frame().loc[0, "nll"])


@pytest.mark.parametrize("scorer", [bl.evaluate, bl.evaluate_at_k])
def test_metrics_still_serve_as_dicts(stack_and_labels, scorer):
    result, checkpoint = scorer(*stack_and_labels), io.BytesIO()
    assert isinstance(result, dict)
    assert json.loads(json.dumps(result)) == result
    assert f"{result}" == str(dict(result))
    torch.save({"metrics": result}, checkpoint)
    assert torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True)["metrics"] == result


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


STATES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "float16": lambda: default_dtype(torch.float16),
    "float64": lambda: default_dtype(torch.float64),
    "inference": torch.inference_mode,
    "device": lambda: torch.device("meta"),
}


@pytest.mark.parametrize("state", STATES)
def test_torchs_global_state_changes_nothing(stack_and_labels, tmp_path, state):
    logits, y = list(stack_and_labels[0].logits.half()), stack_and_labels[1]
    # Many pairs lie near the cosine at which items count as near-duplicates.
    features = np.random.default_rng(0).normal(size=(300, 3)).tolist()

    def everything():
        bl.MemberStack.from_logits(logits, temperature=0.8).save(tmp_path / "stack")
        stack = bl.MemberStack.load(tmp_path / "stack")
        joined = bl.MemberStack.join([stack.pick_members([0, 1]), stack], "members")
        frames = [result.to_frame() for result in results(joined, y)] + [bl.evaluate_ood(stack[:99], stack[99:])]
        arrays = [stack.mean(), stack.std(), bl.review_order(stack, features), bl.label_doubt(stack, y)]
        return [frame.to_csv() for frame in frames], [each.tolist() for each in arrays], bl.fit_temperature(stack, y)

    expected = everything()
    with STATES[state]():
        assert everything() == expected


def test_auroc_takes_sixteen_bit_tensors():
    assert bl.auroc(torch.tensor([1.0, 2.0, 3.0]).bfloat16(), torch.tensor([False, True, False])) == 0.5


STACK, Y = bl.MemberStack.from_probs([[[0.9, 0.1], [0.2, 0.8]]] * 2), [0, 1]
RENAMED = bl.MemberStack.from_probs([[0.9, 0.1], [0.2, 0.8]], ["a", "b"])
MISTAKES = [
    (lambda: bl.MemberStack.join(STACK), "list of at least one"),
    (lambda: bl.MemberStack.join([]), "list of at least one"),
    (lambda: bl.MemberStack.join([STACK, STACK.probs]), "not Tensor"),
    (lambda: bl.MemberStack.join([STACK, STACK], STACK), "along"),
    (lambda: bl.MemberStack.join([STACK, RENAMED]), r"'a' is in stacks\[1\]"),
    (lambda: bl.MemberStack.join([STACK, STACK.pick_members(0)]), "along='members'"),
    (lambda: bl.MemberStack.join([STACK, STACK[0]], "members"), "has 1 items"),
    (lambda: bl.MemberStack.join([STACK, STACK.using(temperature=2)]), "temperature"),
    *[(lambda index=index: STACK.pick_members(index), "members") for index in (2, [], "a", 0.5, None, [True])],
    (lambda: STACK.pick_members(slice("a")), "members"),
    (lambda: STACK[:, 0], "picks items"),
    (lambda: bl.evaluate_ood(STACK, STACK.probs), "not Tensor"),
    (lambda: bl.evaluate_ood(None, STACK), "not NoneType"),
    (lambda: bl.evaluate_ood(STACK, STACK[:0]), "unfamiliar has no items"),
    (lambda: bl.evaluate_ood(STACK, STACK.using(average="logits")), "average"),
    *[(lambda value=value: bl.fit_sets(STACK, Y, value), "coverage") for value in (90, 1, 0, "0.9", None, np.nan)],
    (lambda: bl.fit_sets(STACK, None), "one label an item"),
    (lambda: bl.fit_sets(STACK, Y, per_class="no"), "per_class"),
    (lambda: bl.fit_sets(STACK, Y, 0.5).contains(RENAMED), "same classes"),
    (lambda: bl.fit_sets(STACK, Y, 0.5).contains(STACK.probs), "not Tensor"),
    (lambda: bl.evaluate(STACK, Y, votes=[[0.5, 0.5]] * 2), "Row 0 of votes"),
    (lambda: bl.evaluate(STACK, Y, votes=[[2, 1], [-1, 3]]), "Row 1 of votes"),
    (lambda: bl.evaluate(STACK, Y, votes=[[2, 1]]), "1 entries for 2"),
    (lambda: bl.evaluate(STACK, Y, votes=[2, 1]), "2 columns"),
    (lambda: bl.evaluate(STACK, Y, votes=[["a", "b"], ["a"]]), "votes must"),
    (lambda: bl.evaluate(STACK, Y, votes=np.eye(2)), "two votes"),
    (lambda: bl.evaluate(STACK, Y, votes=pd.DataFrame({"Ann": [0, 1]})), "'Ann'"),
    (lambda: bl.bootstrap(STACK, Y, metrics=3), "metrics"),
    (lambda: bl.bootstrap(STACK, Y, metrics=[["nll"]]), "metrics"),
    (lambda: bl.bootstrap(STACK, Y, metrics=[lambda s, y: 0, lambda s, y: 1]), "Pass a dict"),
    (lambda: bl.bootstrap(STACK, Y, metrics={"mine": lambda stack: 0}), r"'mine' failed.*function\(stack, y\)"),
    (lambda: bl.bootstrap(STACK, Y, metrics={"mine": lambda stack, y: stack.mean()}), "one number"),
    (lambda: bl.review_order(STACK, "features"), "features"),
    (lambda: bl.plot_sigma([], Y), "empty list"),
    (lambda: bl.plot_sigma([STACK, STACK[0]], Y), "2 entries for 1"),
    (lambda: bl.plot_reliability(STACK, Y, ax="left"), "ax must"),
    (lambda: bl.plot_confusion([STACK, RENAMED], Y), "same classes"),
]


@pytest.mark.parametrize(("call", "cause"), MISTAKES)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(bl.InputError, match=cause):
        call()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda result: result.copy()])
def test_a_copy_of_a_result_keeps_its_type(stack_and_labels, duplicate):
    for result in (bl.evaluate(*stack_and_labels), bl.bootstrap(*stack_and_labels, metrics=["nll"], resamples=5)):
        twin = duplicate(result)
        assert type(twin) is type(result) and twin == result and twin is not result
