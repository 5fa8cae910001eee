import itertools
import math

import numpy as np
import pytest
from scipy import stats

import bayes_llcm as bl
from bayes_llcm.decisions import audit as audit_module
from bayes_llcm.decisions.audit_design import Design, p_value, shuffled


def ranked(items, classes=None):
    """It always says the first class, and is surest of row 0."""
    sure = np.linspace(1, 0.51, items)
    return bl.MemberStack.from_probs(np.c_[sure, 1 - sure], classes)


@pytest.fixture(scope="module")
def survey():
    return ranked(3000), (np.random.default_rng(0).random(3000) < np.linspace(0, 0.75, 3000) ** 3).astype(int)


def finished(stack, y, **options):
    audit = bl.Audit(stack, **options)
    while not audit.done:
        rows = audit.next(50)
        audit.record(rows, y[rows])
    return audit


def is_broken(certificate, y):
    whole = len(y) if certificate.among == "survey" else certificate.accepted.sum()
    return y[certificate.accepted].sum() > certificate.max_error * whole + 1e-9


@pytest.mark.parametrize("case", [(0, 0, 9, 10), (3, 50, 120, 1000), (8, 2, 15, 20), (90, 5000, 2000, 100_000)])
def test_the_p_value_is_hypergeometric(case):
    found, allowed, sampled, population = case
    assert p_value(*case) == pytest.approx(stats.hypergeom.cdf(found, population, allowed + 1 + found, sampled))


@pytest.mark.parametrize(("among", "max_error"), [("survey", 0.2), ("machine", 0.45)])
def test_every_pattern_of_errors_and_every_sample_of_a_tiny_survey(among, max_error):
    items, size, confidence = 10, 3, 0.5
    design = Design.of(items, items, items, size, max_error, among, confidence)
    patterns = np.array(list(itertools.product([False, True], repeat=items)))
    broken = np.zeros(len(patterns))
    for sample in map(list, itertools.combinations(range(items), size)):
        codes = patterns[:, sample] @ [4, 2, 1]
        found = [np.array(sample)[list(wrong)] for wrong in itertools.product([False, True], repeat=size)]
        cuts = np.array([design.cut(errors, size) for errors in found])
        accepted = (np.arange(items) < cuts[codes, None]) & ~np.isin(range(items), sample)
        broken += (patterns & accepted).sum(1) > max_error * (items if among == "survey" else accepted.sum(1))
    assert 0.2 < broken.max() / math.comb(items, size) <= design.looks[size]


@pytest.mark.parametrize(("items", "size"), [(300, 90), (1000, 300), (2000, 1200)])
def test_the_search_for_the_cut_agrees_with_testing_every_cut(items, size):
    design, picker = Design.of(items, items, items, size, 0.05, "machine", 0.9), np.random.default_rng(0)
    allowed, places = np.unique(design.allowed, return_inverse=True)
    counts = np.arange(40)[:, None]
    limits = (stats.hypergeom.cdf(counts, items, allowed + 1 + counts, size) < 0.095).sum(0)[places] - 1
    start = np.argmax(limits >= max(limits[items // 5], min(3, limits[-1] // 2)))
    cuts = []
    for _ in range(30):
        errors = picker.choice(items, picker.integers(1.5 * limits[-1] + 2), replace=False)
        passed = np.searchsorted(np.sort(errors), np.arange(start, items + 1)) <= limits[start:]
        cuts.append(design.cut(errors, size))
        assert cuts[-1] == (start + np.logical_and.accumulate(passed).sum() - 1 if passed[0] else 0)
    assert min(cuts) == 0 < start < max(cuts) == items


@pytest.mark.parametrize("among", ["survey", "machine"])
def test_every_order_of_answers_for_an_expert_who_stops_at_the_worst_moment(among, monkeypatch):
    stack, order, broken = ranked(8), np.arange(8), []
    monkeypatch.setattr(audit_module, "shuffled", lambda *_: order)
    y = np.array([1, 0, 1, 0, 1, 0, 0, 0])
    for sample in itertools.permutations(range(8), 3):
        order = np.array([*sample, *sorted({*range(8)} - {*sample})])
        audit, seen = bl.Audit(stack, 0.25 if among == "survey" else 0.4, among, size=3, confidence=0.5), []
        for row in sample:
            audit.record([row], [y[row]])
            seen.append(is_broken(audit.certificate(), y))
        broken.append(any(seen))
    assert 0 < np.mean(broken) <= 0.5


@pytest.mark.parametrize(("among", "every"), [("survey", 4), ("machine", 19)])
def test_errors_just_over_the_budget_break_the_promise_in_at_most_a_tenth(among, every):
    stack, y = ranked(1500), (np.arange(1500) % every == 0).astype(int)
    certificates = [finished(stack, y, among=among, seed=seed).certificate() for seed in range(200)]
    assert 0 < sum(is_broken(each, y) for each in certificates) <= stats.binom.ppf(0.99, 200, 0.1)


@pytest.mark.parametrize("among", ["survey", "machine"])
def test_a_fair_model_keeps_much_and_the_rest_goes_to_review(survey, among):
    stack, y = survey
    guess = bl.Audit(stack, among=among).answers_left
    audit = finished(stack, y, among=among)
    found = audit.certificate()
    assert found.complete
    assert found.accepted.mean() > 0.45
    assert found.bound <= 0.05
    assert sorted([*np.flatnonzero(found.accepted), *found.to_review, *audit.sample]) == list(range(3000))
    assert guess >= audit.answers_left == len(found.to_review)
    assert (np.diff(found.to_review) < 0).all()
    assert "UNFINISHED" in str(found)
    audit.review(found.to_review, y[found.to_review])
    final = audit.certificate()
    assert (final.labels == np.where(found.accepted, 0, y)).all()
    assert "UNFINISHED" not in str(final)
    assert f"{final.sampled_sure} sampled labels as confident as these, {final.sampled_wrong} differed" in str(final)


def test_a_perfect_model_stops_early_and_a_hopeless_one_keeps_nothing():
    perfect = finished(ranked(20_000), np.zeros(20_000, dtype=int))
    assert perfect.certificate().sampled == math.ceil(len(perfect.sample) / 4)
    assert perfect.answers_left == len(perfect.next(5)) == 0
    hopeless = finished(ranked(2000), np.ones(2000, dtype=int), among="machine").certificate()
    assert not hopeless.accepted.any()
    assert "None of the classifier's labels was accepted" in str(hopeless)


@pytest.mark.parametrize("items", [0, 1, 2, 11, 40])
@pytest.mark.parametrize("among", ["survey", "machine"])
def test_the_loop_ends_on_tiny_surveys(items, among):
    found = finished(ranked(items), np.zeros(items, dtype=int), among=among).certificate()
    assert found.accepted.sum() + found.sampled + len(found.to_review) == items


def test_answers_count_only_up_to_the_first_gap_and_in_any_order_give_one_certificate(survey):
    stack, y = survey
    audit, expected = bl.Audit(stack), finished(stack, y).certificate()
    for rows in np.array_split(audit.sample[:0:-1], 7):
        audit.record(rows, y[rows])
    assert (audit.done, audit.certificate().sampled, audit.next(9).tolist()) == (False, 0, [audit.sample[0]])
    audit.record(audit.sample[0], y[audit.sample[0]])
    assert (audit.certificate().accepted == expected.accepted).all()


def test_changed_and_undone_answers_leave_no_trace(survey):
    stack, y = survey
    audit = finished(stack, y)
    before, rows = audit.certificate(), audit.sample[-40:]
    for wrong in (None, 1, 7):  # Can't tell and a new class count as a plain error does.
        audit.record(rows, [wrong] * 40)
        changed = y.copy()
        changed[rows] = 1
        assert audit.certificate().accepted.sum() == finished(stack, changed).certificate().accepted.sum()
        assert audit.certificate().accepted.sum() < before.accepted.sum()
    audit.forget(rows)
    early = audit.certificate()
    assert 0 < early.accepted.sum() < before.accepted.sum()
    assert "stopped before its planned size" in str(early)
    audit.record(rows, y[rows])
    assert (audit.certificate().accepted == before.accepted).all()


@pytest.mark.parametrize("among", ["survey", "machine"])
def test_browsing_changes_final_labels_but_not_the_test(survey, among):
    stack, y = survey
    audit = finished(stack, y, among=among)
    before, browsed = audit.certificate(), np.union1d(audit.sample, range(500))
    audit.review(browsed, [0] * len(browsed))
    after = audit.certificate()
    assert (after.accepted == before.accepted & (np.arange(3000) >= 500)).all()
    assert (after.bound, after.sampled_wrong) == (before.bound, before.sampled_wrong)
    assert after.checked == before.accepted[:500].sum()
    assert set(after.labels[browsed]) == {0}
    unstarted = bl.Audit(stack, among=among)
    unstarted.review(browsed, y[browsed])
    assert unstarted.next(3).tolist() == audit.sample[:3].tolist()


def test_known_and_barred_items_are_never_accepted(survey):
    stack, y = survey
    audit = finished(stack, y, known=(range(200), [1] * 100 + [None] * 100), never=range(200, 300))
    found = audit.certificate()
    assert audit.sample.min() >= 200
    assert np.flatnonzero(found.accepted).min() >= 300
    assert set(range(200, 300)) <= {*found.to_review, *audit.sample}
    assert (found.items, found.known, found.most_wrong) == (2900, 100, 145)
    assert found.labels[[0, 100]].tolist() == [1, None]


def test_items_that_the_expert_cannot_tell_are_not_passed_off_as_final_labels(survey):
    stack, y = survey
    audit = finished(stack, y, known=([0], [None]))
    rest = audit.certificate().to_review
    audit.review(rest, y[rest])
    assert "5% of all 2,999 final labels" in str(audit.certificate())
    audit.review(rest[:19], [None] * 19)
    assert "the bound is" not in str(audit.certificate())  # 149 of 2,980 is still 5%.
    audit.review(rest[:199], [None] * 199)
    certificate = audit.certificate()
    assert (certificate.items, certificate.unsure, certificate.most_wrong) == (2999, 199, 149)
    assert "final labels" not in str(certificate)
    assert "Among the 2,800 items that have a label, the bound is 5.4%." in str(certificate)  # 149 / 2800 is 5.32%.


def test_the_sample_is_uniform():
    firsts = np.concatenate([shuffled(20, seed, "sample")[:3] for seed in range(2000)])
    assert stats.chisquare(np.bincount(firsts)).pvalue > 0.01


@pytest.mark.parametrize(
    ("among", "expected"), [("survey", (241, [635, 1582, 414], 2252)), ("machine", (556, [635, 1582, 414], 1588))]
)
def test_stored_audits_resume_as_they_were(among, expected):
    """Reviews on disk depend on these numbers."""
    y = (np.arange(3000) ** 2 % 3001 < np.arange(3000) ** 3 // 20_000_000).astype(int)
    audit = finished(ranked(3000), y, among=among, seed=1)
    assert (len(audit.sample), audit.sample[:3].tolist(), audit.certificate().accepted.sum()) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda audit: audit.record(np.setdiff1d(range(500), audit.sample)[:1], ["a"]), "not in the audit's sample"),
        (lambda audit: audit.record(audit.next(2), ["a"]), "1 entries for 2"),
        (lambda audit: audit.record(audit.next(2), ["a", 0]), "classes are like 'a'"),
        (lambda audit: audit.record(audit.next(2), ["a", np.nan]), "Row 1 of labels"),
        (lambda audit: audit.review([3, 3], ["a", "b"]), "at most once"),
        (lambda audit: audit.forget([-1]), "from 0 to 499"),
        (lambda audit: audit.next(0), "count"),
        (lambda _: bl.Audit(ranked(9), among="all"), "among"),
        (lambda _: bl.Audit(ranked(9), max_error=5), "max_error"),
        (lambda _: bl.Audit(ranked(9), confidence=90), "confidence"),
        (lambda _: bl.Audit(ranked(9), known=[1, 2]), "known"),
        (lambda _: bl.Audit(ranked(9), never=[True]), "never"),
        (lambda _: bl.Audit(ranked(9)).review([0], ["1"]), "classes are like 0"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(call, message):
    audit = bl.Audit(ranked(500, ["a", "b"]))
    with pytest.raises(bl.InputError, match=message):
        call(audit)
    assert set(audit.certificate().labels) == {None}


def test_an_answer_of_true_is_the_class_1():
    audit = bl.Audit(ranked(9))
    audit.review([0, 1], [True, False])
    assert list(map(repr, audit.certificate().labels[:2])) == ["1", "0"]
