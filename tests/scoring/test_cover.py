import numpy as np
import pytest
from common.simulated_photos import photos
from scipy import stats

import bayes_llcm as bl


def test_a_model_that_says_nothing_leaves_the_audits_own_shares():
    stack, y = bl.MemberStack.from_probs([[0.5, 0.5]] * 1000, ["a", "b"]), ["a"] * 30 + ["b"] * 10 + ["off"] * 10
    cover = bl.estimate_cover(stack, np.arange(50), y)
    assert {label: each.value for label, each in cover.items()} == pytest.approx({"a": 0.6, "b": 0.2, "off": 0.2})
    # t(49) × sqrt(0.6 × 0.4 / 49 × (1 − 50/1000)), and the misses that may go unseen: ln 20 / ln(1000/950) of 1,000.
    assert cover["a"].high - 0.6 == pytest.approx(np.hypot(1.6766 * 0.068213, 0.058404), abs=1e-4)
    without = bl.estimate_cover(stack, np.arange(50), y, exclude=["off"])
    assert {label: each.value for label, each in without.items()} == pytest.approx({"a": 0.75, "b": 0.25})


def test_an_audit_of_everything_is_exact(stack_and_labels):
    stack, y = stack_and_labels
    for label, found in bl.estimate_cover(stack, np.arange(300), y).items():
        assert [found.low, found.value, found.high] == pytest.approx([(y == label).mean()] * 3)


@pytest.mark.parametrize("exclude", [[], [0]])
def test_intervals_hold_for_a_biased_model_and_beat_the_audit_alone(exclude):
    picker = np.random.default_rng(0)
    survey = photos(100, picker)
    counted = ~np.isin(survey.labels, exclude)
    truth = np.array([(survey.labels[counted] == label).mean() for label in (1, 2, 3)])
    found = []
    for _ in range(100):
        rows = picker.permutation(2000)[:200]
        cover = bl.estimate_cover(survey.stack, rows, survey.labels[rows], exclude=exclude)
        found.append([[cover[label].low, cover[label].high] for label in (1, 2, 3)])
    low, high = np.moveaxis(found, 2, 0)
    assert ((low <= truth) & (truth <= high)).mean(0).min() > 0.85
    assert ((high - low).mean(0) < 2 * 1.645 * np.sqrt(0.9 * truth * (1 - truth) / (200 * counted.mean()))).all()


@pytest.mark.parametrize("rows", [[0] * 20, range(290, 310), [True] * 20, range(3)])
def test_an_audit_that_is_no_sample_is_refused(stack_and_labels, rows):
    with pytest.raises(bl.InputError, match="audited"):
        bl.estimate_cover(stack_and_labels[0], list(rows), [0] * len(rows))


@pytest.mark.parametrize("items", [400, 4000, 100_000])
@pytest.mark.parametrize("predicted", [0.0, 0.001, 0.05])
def test_no_hit_in_300_gives_a_bound_no_tighter_than_the_exact_one(items, predicted):
    stack = bl.MemberStack.from_probs([[1 - predicted, predicted]] * items)
    most = np.arange(2000)[stats.hypergeom.pmf(0, items, np.arange(2000), 300) > 0.05].max()
    found = bl.estimate_cover(stack, np.arange(300), [0] * 300)[1]
    assert found.low == 0
    assert most / items <= found.high < 1.3 * (most + 1) / items


def audited(seed, sites=10, **options):
    survey = photos(sites * 10, np.random.default_rng(seed))
    audit = bl.Audit(survey.stack, seed=seed, **options)
    audit.record(audit.sample, survey.labels[audit.sample])
    return audit, survey.labels, survey.groups // 10


def with_truth(table, y, groups):
    rows = zip(table["group"], table["class"], strict=True)
    return table.assign(
        truth=[(y[slice(None) if group == "" else groups == group] == label).mean() for group, label in rows]
    )


def test_groups_shares_sum_to_one_hold_and_beat_the_raw_ones():
    holds, errors = [], []
    for seed in range(20):
        audit, y, groups = audited(seed)
        table = with_truth(audit.cover(groups), y, groups)
        assert table.groupby("group", sort=False)["share"].sum().to_numpy() == pytest.approx(1)
        assert ((table.low >= 0) & (table.low <= table.share) & (table.share <= table.high)).all()
        holds.append(table.truth.between(table.low, table.high).mean())
        errors.append([(table[name] - table.truth).abs().mean() for name in ("share", "raw_share")])
    assert np.mean(holds) > 0.88
    assert np.less(*np.mean(errors, 0))


def test_the_review_narrows_cover_and_answering_everything_makes_it_exact():
    audit, y, groups = audited(0)
    widths = []
    for rows in ([], audit.certificate().to_review, np.arange(len(y))):
        audit.review(rows, y[rows])
        table = with_truth(audit.cover(groups), y, groups)
        widths.append((table.high - table.low).mean())
    assert widths[0] > widths[1] > widths[2] == pytest.approx(0, abs=1e-9)
    assert table.share.tolist() == pytest.approx(table.truth.tolist())


def test_labels_picked_out_by_browsing_are_not_taken_for_a_sample():
    audit, y, _ = audited(0)
    before, certificate = audit.cover().set_index("class"), audit.certificate()
    missed = np.flatnonzero(certificate.accepted & (y == 0) & (certificate.labels != 0))
    audit.review(missed, y[missed])
    after = audit.cover().set_index("class")
    assert after["count"][0] == before["count"][0] + len(missed) > before["count"][0]
    # The sample had foreseen nearly all of these, and they are not counted twice.
    assert after.share.to_dict() == pytest.approx(before.share.to_dict(), abs=len(missed) / len(y) / 4)


def test_cover_leaves_out_cant_tell_excluded_classes_and_other_rows_and_needs_ten_answers():
    audit = bl.Audit(bl.MemberStack.from_probs([[0.6, 0.4]] * 100, ["a", "b"]), size=100)
    assert audit.cover().share.isna().all()
    audit.record(range(100), ["a"] * 30 + ["new"] * 10 + [None] * 20 + ["b"] * 40)
    table = audit.cover(["x"] * 35 + [""] * 65, exclude=["b"], rows=range(5, 100))
    assert table.group.tolist() == ["", "", "(none)", "(none)", "x", "x"]
    assert table.share.tolist() == pytest.approx([25 / 35, 10 / 35, 0, 1, 25 / 30, 5 / 30])
    assert audit.cover(rows=[]).share.isna().all()
    with pytest.raises(bl.InputError, match="exclude names 'c'"):
        audit.cover(exclude=["c"])


@pytest.mark.parametrize("truth", [0, 1])
def test_a_sample_that_is_all_right_or_all_wrong_leaves_the_exact_doubt(truth):
    stack, sites = bl.MemberStack.from_probs([[1.0, 0.0]] * 2000), np.arange(2000) % 4
    audit = bl.Audit(stack, size=12)
    audit.record(audit.sample, [truth] * 12)
    exact = stats.binomtest(12, 12).proportion_ci(0.9).low
    table = audit.cover(sites)
    assert (table["low"][table["class"] == truth] <= exact).all()
    assert (table["high"][table["class"] != truth] >= 1 - exact).all()
    assert bl.estimate_cover(stack, range(12), [truth] * 12)[truth].low <= exact
