import re
import warnings

import pytest
import torch

import bayes_llcm as bl
from bayes_llcm.members.pyro_diagnostics import warn_of_poor_chains


def said_of(draws, divergences=0):
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_poor_chains([draws], divergences)
    return " ".join(str(each.message) for each in caught)


def test_independent_draws_pass_and_so_does_a_constant():
    draws = torch.randn(4, 250, 2000)
    draws[..., 0] = 1
    assert said_of(draws) == ""
    assert "3 NUTS draws diverged" in said_of(draws[..., :5], 3)


def test_one_chain_apart_in_one_parameter_raises_r_hat():
    draws = torch.randn(4, 500, 3)
    draws[0, :, 1] += 2
    # The means of the eight half chains have a variance of 6 / 7, and the draws within each have 1.
    assert float(re.search(r"R-hat is (\d\.\d+)", said_of(draws))[1]) == pytest.approx((1 + 6 / 7) ** 0.5, abs=0.07)
    assert "effective draws" in said_of(draws)


def test_draws_that_repeat_count_once():
    assert "effective draws" in said_of(torch.randn(4, 15, 2).repeat_interleave(40, dim=1))
    assert "only 6 effective draws" in said_of(torch.randn(2, 3))


def test_a_short_run_of_nuts_warns(blobs):
    method = bl.LastLayerBNN(members=8, inference="nuts", warmup=5, draws=10, nuts_options={"max_tree_depth": 1})
    with pytest.warns(bl.ResultWarning) as caught:
        method.fit(*blobs)
    assert any("R-hat" in str(each.message) for each in caught)
