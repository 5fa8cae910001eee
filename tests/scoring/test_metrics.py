import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

import bayes_llcm as bl


@pytest.mark.parametrize(
    ("probs", "labels", "expected"),
    [
        ([[0.92, 0.08], [1, 0]], [0, 1], {"ece": 0.46}),
        ([[1, 0], [0, 1]], [0, 1], {"ece": 0, "brier": 0, "nll": 0}),
        ([[0.75, 0.25], [0.25, 0.75]], [1, 1], {"ece": 0.25, "top2_gap": 0.5, "confidence": 0.75}),
        ([[[1, 0]], [[0, 1]]], [0], {"entropy": 0.6931, "expected_entropy": 0, "mutual_information": 0.6931}),
        ([[[0.9, 0.1]], [[0.5, 0.5]]], [0], {"nll": 0.3567}),
        ([[0.7, 0.2, 0.1]] * 2, [2, 2], {"nll": 2.3026, "brier": 1.34, "ece": 0.7}),
        ([[1, 0]], [1], {"nll": -math.log(1e-12)}),
    ],
)
def test_values_by_hand(probs, labels, expected):
    result = bl.evaluate(bl.MemberStack.from_probs(probs), labels, bins=10)
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_averaged_logits_by_hand():
    stack = bl.MemberStack.from_probs([[[0.9, 0.1]], [[0.5, 0.5]]], average="logits")
    assert bl.evaluate(stack, [0])["nll"] == pytest.approx(0.2877, abs=1e-4)


@pytest.mark.parametrize(("average", "temperature"), [("probs", 1.0), ("logits", 1.0), ("probs", 0.6)])
def test_agrees_with_scikit_learn_and_torchmetrics(stack_and_labels, average, temperature):
    stack, y = stack_and_labels
    mean = stack.logits.mean(0).softmax(-1) if average == "logits" else stack.logits.softmax(-1).mean(0)
    probs = (mean.log() / temperature).softmax(-1).numpy()
    predicted = probs.argmax(1)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted),
        "f1": metrics.f1_score(y, predicted, average="macro"),
        "nll": metrics.log_loss(y, probs),
        "brier": 4 * metrics.mean_squared_error(np.eye(4)[y], probs),
        "auroc": metrics.roc_auc_score(predicted == y, probs.max(1)),
        "ece": float(multiclass_calibration_error(torch.tensor(probs), torch.tensor(y), 4, 15)),
    }
    result = bl.evaluate(stack.using(average=average, temperature=temperature), y)
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert result["confusion"] == metrics.confusion_matrix(y, predicted).tolist()


def test_equal_mass_bins_and_selection_agree_with_a_plain_sort(stack_and_labels):
    stack, y = stack_and_labels
    confidence, predicted = (values.numpy() for values in stack.mean().max(1))
    order = np.argsort(-confidence)
    right = (predicted == y)[order]
    accuracy = np.cumsum(right) / np.arange(1, 301)
    gaps = (right - confidence[order]).reshape(15, 20).mean(1)
    result = bl.evaluate(stack, y, target_accuracy=0.9)
    assert result["ece_equal_mass"] == pytest.approx(np.abs(gaps).mean())
    assert result["aurc"] == pytest.approx(1 - accuracy.mean())
    assert result["coverage"] == pytest.approx((np.flatnonzero(accuracy >= 0.9)[-1] + 1) / 300)


def test_aurc_of_a_tie_is_the_mean_over_its_orders():
    labels = [0, 0, 1, 1, 0]
    orders = [np.cumsum([0, *order]) / np.arange(1, 6) for order in itertools.permutations(labels[1:])]
    stack = bl.MemberStack.from_probs([[0.9, 0.1]] + [[0.6, 0.4]] * 4)
    assert bl.evaluate(stack, labels)["aurc"] == pytest.approx(np.mean(orders))


@pytest.mark.parametrize(("scale", "expected"), [(1, 1), (1e-12, 1), (0, 0.5)])
def test_auroc_of_any_scores(scale, expected):
    assert bl.auroc(np.array([40, 41, 42, 43]) * scale, [0, 0, 1, 1]) == expected


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.5, 0.6, 1.0]), st.integers(0, 1)), min_size=1), st.randoms())
def test_no_metric_depends_on_row_order(rows, random):
    def scores():
        result = bl.evaluate(bl.MemberStack.from_probs([[p, 1 - p] for p, _ in rows]), [y for _, y in rows])
        return {name: value for name, value in result.items() if name != "confusion"}

    before = scores()
    random.shuffle(rows)
    assert scores() == pytest.approx(before, nan_ok=True)


SCORERS = [bl.evaluate, bl.evaluate_at_k, bl.sigma_curve, bl.fit_temperature, bl.bootstrap, bl.fit_sets, bl.plot_sigma]


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("labels", "cause"),
    [([[1, 0], [0, 1]], "one-hot"), ([0.5, 1], "Row 0"), ([0], "1 entries for 2"), ([0, 7], "Row 1")],
)
def test_odd_labels_are_refused_everywhere(scorer, labels, cause):
    with pytest.raises(bl.InputError, match=cause):
        scorer(bl.MemberStack.from_probs([[0.9, 0.1], [0.2, 0.8]]), labels)


def test_a_column_of_labels_does_not_broadcast():
    assert bl.evaluate(bl.MemberStack.from_probs([[0.9, 0.1], [0.2, 0.8]]), torch.tensor([[0], [1]]))["accuracy"] == 1


@pytest.mark.parametrize("bins", [1, 4, 15])
def test_classwise_ece_is_the_mean_of_torchmetrics_binary_errors(stack_and_labels, bins):
    stack, y = stack_and_labels
    errors = [binary_calibration_error(stack.mean()[:, c].clone(), torch.tensor(y == c).long(), bins) for c in range(4)]
    assert bl.evaluate(stack, y, bins)["ece_classwise"] == pytest.approx(np.mean(errors), abs=1e-6)
