import io

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

import bayes_llcm as bl


def test_the_sigma_plot_draws_the_curve(stack_and_labels):
    curve = bl.sigma_curve(*stack_and_labels)
    accuracy, counts = bl.plot_sigma(*stack_and_labels).axes
    assert accuracy.lines[0].get_xydata() == pytest.approx(np.c_[curve.fraction_kept, curve.accuracy])
    assert [line.get_ydata().tolist() for line in counts.lines] == [curve.right.tolist(), curve.wrong.tolist()]


def test_the_reliability_diagram_is_scikit_learns(stack_and_labels):
    stack, y = stack_and_labels
    confidence, predicted = (values.numpy() for values in stack.mean().max(1))
    accuracy, mean_confidence = calibration_curve(predicted == y, confidence, n_bins=15)
    drawn = bl.plot_reliability(stack, y).axes[0].lines[1].get_xydata()
    assert drawn == pytest.approx(np.c_[mean_confidence, accuracy])


def test_names_are_drawn_as_text():
    stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.8, 0.2]], [r"$\bad{$", "_b"])
    confusion, sigma = bl.plot_confusion(stack, ["_b", "_b"]), bl.plot_sigma({r"_$\bad{$": stack}, ["_b", "_b"])
    for figure in (confusion, sigma):
        figure.savefig(io.BytesIO())
    assert [(text.get_position(), text.get_text()) for text in confusion.axes[0].texts] == [((0, 1), "2")]
    assert sigma.axes[0].get_legend().get_texts()[0].get_text().startswith("_$")
