"""The studies of the audit and of cover. test_studies.py runs each with no flags."""

import numpy as np
import pytest
import torch
from audit import hindsight, outcome
from common.surveys import without_deviations

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("among", "broken", "best"), [("survey", False, 0.9), ("machine", True, 0.6)])
def test_the_two_promises_by_hand(among, broken, best):
    wrong = np.array([0, 0, 0, 0, 1, 0, 1, 0, 0, 1], dtype=bool)
    assert outcome(np.arange(10) < 8, wrong, among, 0.2) == (broken, 0.8)
    assert hindsight(wrong, among, 0.2) == best


def test_the_weaker_features_keep_the_final_vector_and_the_means():
    assert without_deviations(torch.arange(14)[None]).tolist() == [[0, 1, 2, 3, 6, 7, 10, 11]]


def test_a_useless_model_is_left_less(on_digits):
    cases = on_digits("audit")["cases"]
    assert cases["A useless model"]["survey"]["audit"]["median"] < 0.1 < cases["As it is"]["survey"]["audit"]["median"]


@pytest.mark.parametrize("survey", ["cross-validated", "simulated"])
def test_cover_on_the_other_kinds_of_survey(smoke, survey):
    record = smoke("cover", "--survey", survey, "--items", 300)
    stages = record["levels"]["whole"]
    assert stages["Sample and review"]["width"] < stages["Half the sample"]["width"]
    assert max(stage["off_one"] for stage in stages.values()) < 1e-9
