import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_llcm as bl


def test_agrees_with_counting_pairs_of_annotators(stack_and_labels):
    stack, y = stack_and_labels
    random, probs = np.random.default_rng(0), stack.mean().numpy()
    ballots = [random.choice(4, random.integers(2, 9), p=row) for row in probs]
    votes = np.array([np.bincount(ballot, minlength=4) for ballot in ballots])
    differ = [np.mean([a != b for a, b in itertools.combinations(ballot, 2)]) for ballot in ballots]
    result, scores = bl.evaluate(stack, y, votes=votes), stack.to_frame()
    assert result["votes_spearman_entropy"] == pytest.approx(stats.spearmanr(scores["entropy"], differ)[0])
    assert result["votes_spearman_confidence"] == pytest.approx(stats.spearmanr(-scores["confidence"], differ)[0])
    assert result["votes_spearman_confidence"] > 0.2


def test_a_frame_is_read_by_name_and_lone_votes_are_left_out():
    stack = bl.MemberStack.from_probs([[0.7, 0.2, 0.1]] * 2, ["coral", "sand", "algae"])
    votes = pd.DataFrame({"sand": [1, 1], "coral": [3, 0]}).convert_dtypes()
    result = bl.evaluate(stack, ["coral", "sand"], votes=votes)
    assert result["votes_items"] == 1
    assert result["votes_nll"] == pytest.approx(-0.75 * np.log(0.7) - 0.25 * np.log(0.2))
    assert result["votes_distance"] == pytest.approx(0.1)
    assert np.isnan(result["votes_spearman_entropy"])
