"""`review --max-error`, with no browser."""

import json

import numpy as np
import pytest

import bayes_llcm as bl
from bayes_llcm.survey.review.audits import confidence_of

BUDGET = ("--max-error", 0.05)


def audit(opened):
    opened.call("certify")
    opened.answer_all(sample := opened.plan.asked)
    return sample


def certify(opened):
    sample = audit(opened)
    opened.answer_all(opened.plan.waiting("review"))
    return sample


def files(opened):
    folder = opened.session.folder / "exports" / opened.call("export", format="csv")["folder"]
    return {path.name: path.read_text("utf-8-sig") for path in folder.iterdir()}


@pytest.mark.parametrize("among", ["survey", "machine"])
def test_the_steps_end_in_the_librarys_certificate(review, survey, exported, among):
    opened = review("--max-error", 0.1, "--among", among)
    state = opened.call("state")
    assert [step["status"] for step in state["guide"]["steps"]] == ["now", "later", "later", "later"]
    expected_answers = state["queues"][0]["left"]
    opened.answer_all(taught := opened.plan.waiting("review")[:150])
    state = opened.call("state")
    assert (state["items"], state["guide"]["offers"][0]["action"]) == ([], "refit")
    assert opened.refit()["guide"]["offers"][0]["action"] == "certify"
    sample = audit(opened)
    assert not set(sample) & set(taught)
    if opened.plan.step == "finish":
        assert "certificate.json" not in files(opened)
        opened.answer_all(opened.plan.waiting("review"))
    assert 0.5 < expected_answers / len(opened.session.answers) < 2

    # The same audit by the library alone, over the items in the order of their keys.
    order, truth = np.argsort(opened.session.items.keys[:1500]), np.array(survey.truth)
    known = np.flatnonzero(np.isin(order, taught))
    stack = bl.load(opened.session.folder / "models/2")(survey.features[order])
    own = bl.Audit(stack, 0.1, among, known=(known, truth[order][known]), confidence=0.92)
    own.record(own.sample, truth[order][own.sample])
    written, rows = files(opened), exported()
    by_machine = [item for item, row in enumerate(rows) if row["source"] == "machine"]
    assert by_machine == sorted(order[own.certificate().accepted])
    assert {row["decision"] for row in rows} == {"accept"}
    certificate = json.loads(written["certificate.json"])
    assert (certificate["accepted"], certificate["confidence"], certificate["among"]) == (len(by_machine), 0.9, among)
    assert 0 < sum(row["label"] != label for row, label in zip(rows, truth, strict=True)) <= certificate["most_wrong"]
    assert "With 90% confidence, at most 10% of" in written["methods.txt"]
    assert "learnt from 150 of the survey's labels" in written["methods.txt"]
    assert "UNFINISHED" not in written["methods.txt"]


def test_nothing_shows_the_models_labels_until_the_audit_is_done(review, exported):
    opened = review(*BUDGET)
    assert dict(opened.browse()["sources"]) == {"fitted": 1500}
    state = opened.call("certify")
    assert {key for item in state["items"] for option in item["options"] for key in option} == {"label"}
    assert opened.call("state", queue="unfamiliar")["queue"] == "review"
    opened.call("grid", status=400, item=state["items"][0]["id"])
    opened.answer(opened.plan.asked[:1], "kelp", new=True)  # Surely an error, which the count must not give away.
    assert opened.call("state")["queues"][0]["left"] == state["queues"][0]["left"] - 1
    assert dict(opened.browse()["sources"]) == {"answered": 1, "fitted": 1500}
    files(opened)
    assert [item for item, row in enumerate(exported()) if not row["label"]] == sorted(opened.plan.asked)
    opened.answer_all(opened.plan.asked)
    assert dict(opened.browse()["sources"])["accepted"] == opened.plan.accepted.sum() > 0


def test_only_blind_answers_are_tested(review, survey):
    opened = review(*BUDGET)
    opened.call("certify")
    first = opened.plan.asked[0]
    opened.correct([first], "rock")
    shown = opened.call("state")["items"][0]
    assert (shown["id"], shown["answer"], shown["asked"]) == (first, None, True)
    opened.correct([first], survey.truth[first], blind=True)
    opened.answer_all(sample := opened.plan.asked)
    accepted = opened.plan.accepted.copy()
    opened.correct(sample, "kelp", blind=True)  # The audit is over, so even this is a correction.
    assert (opened.plan.accepted == accepted).all()
    opened = review(*BUDGET)
    assert (opened.plan.accepted == accepted).all()
    opened.answer_all(opened.plan.waiting("review"))
    assert f"later changed {len(sample)} of the blind labels" in opened.call("results")["methods"]


def test_an_undo_takes_the_certificate_back_but_never_reopens_an_audit(review):
    opened = review(*BUDGET)
    audit(opened)
    accepted = opened.plan.accepted.copy()
    opened.answer_all(opened.plan.waiting("review")[1:])
    last = opened.answer(opened.plan.waiting("review"), "sand")
    assert last["guide"]["step"] == "export"
    assert opened.call("undo", batch=last["batch"])["guide"]["step"] == "finish"
    assert opened.call("results")["methods"] is None
    assert "audit that has ended" in opened.call("undo", status=409, batch=1)["error"]
    opened.refit(warned=True)
    opened.call("undo", status=409, batch=1)  # Nor by way of another version.
    opened.call("version", number=1)
    assert (opened.plan.accepted == accepted).all()


@pytest.mark.parametrize(
    ("among", "words"),
    [("survey", "includes 7 labels that came with the data"), ("machine", "also counts 10 like them")],
)
def test_accepted_items_that_people_label_later_are_accounted_for(review, marked_up, tmp_path, among, words):
    points = [(f"=&amp;{photo}.png", 2 * row, 10 + 40 * side) for photo, row, side in np.ndindex(6, 20, 2)]

    def opened_with(labelled):
        lines = [f"{name},{y},{x},{'=1+1' * (item in labelled)}" for item, (name, y, x) in enumerate(points)]
        (table := tmp_path / "points.csv").write_text("\n".join(["Name,Row,Column,Label", *lines]))
        flags = ("--max-error", 0.2, "--among", among, "--images", marked_up.photos)
        return review(*flags, model=marked_up.model, data=table)

    opened, truth = opened_with([]), marked_up.classes * 120
    opened.call("certify")
    opened.answer_all(opened.plan.asked, truth)
    opened.answer_all(opened.plan.waiting("review"), truth)
    accepted = np.flatnonzero(opened.plan.accepted)
    opened.correct(accepted[:3], "=1+1")
    written = files(opened := opened_with(accepted[3:10]))
    assert words in opened.call("results")["audit"]
    certificate, summary = (json.loads(written[name]) for name in ("certificate.json", "summary.json"))
    assert certificate["accepted"] == summary["labels"]["machine"] == len(accepted) - 10


def test_the_certificate_accounts_for_every_item_that_could_not_be_told(review):
    opened = review("--max-error", 0.02)
    opened.answer(opened.plan.waiting("review")[:3], None, unsure=True)
    audit(opened)
    opened.answer(opened.plan.waiting("review")[:97], None, unsure=True)
    opened.answer_all(opened.plan.waiting("review"))
    results = opened.call("results")
    assert results["labels"]["unsure"] == 100
    for words in (results["audit"], results["methods"]):
        assert "Among the 1,400 items that have a label, the bound is 2.1%." in words
    for words in ("a survey of 1,497 items", "could not identify 97 of the items", "leave out 3 items"):
        assert words in results["methods"]


def test_a_refit_warns_first_ends_the_certificate_and_can_be_taken_back(review):
    opened = review(*BUDGET)
    first_sample, before = certify(opened), files(opened)
    assert "needs a new audit" in opened.call("refit", status=409)["error"]
    state = opened.refit(warned=True)
    assert (state["version"], state["guide"]["step"]) == (2, "teach")
    assert "certificate.json" not in files(opened)
    opened.call("version", **state["warnings"][0]["offer"]["body"])
    assert files(review()) == before  # Opened again, with no flag.

    opened.call("version", number=2, warned=True)
    assert not set(certify(opened)) & set(first_sample)
    written = files(opened)
    certificate = json.loads(written["certificate.json"])
    assert (certificate["tested_at"], certificate["audits"], certificate["model_version"]) == (0.99, 2, 2)
    assert "2 were made" in written["methods.txt"]


def test_repeated_audits_share_one_risk_of_a_tenth():
    assert 0.0999 < sum(1 - confidence_of(attempt) for attempt in range(1, 1000)) <= 0.1


@pytest.mark.filterwarnings("ignore:.*saved answers")
def test_a_certificate_is_for_its_items_and_its_budget_alone(review, survey, tmp_path):
    certify(opened := review(*BUDGET))
    certificate = files(opened)["certificate.json"]
    for name, features in {
        "more": np.r_[survey.features, survey.features[:5] + 1],
        "reordered": survey.features[::-1],
        "other": survey.features + 0.01,
    }.items():
        np.savez(tmp_path / f"{name}.npz", features=features)
    more = review(*BUDGET, data=tmp_path / "more.npz")
    assert "these 1,505 are not the same" in more.call("state")["warnings"][0]["text"]
    assert (more.plan.step, "certificate.json" in files(more)) == ("teach", False)
    looser = review("--max-error", 0.2)
    assert "--max-error 0.05 --among survey" in looser.call("state")["warnings"][0]["text"]
    looser.call("certify")
    assert looser.session.store.audits()[-1].confidence == 0.99
    other = review(*BUDGET, data=tmp_path / "other.npz")
    assert other.call("certify")["warnings"] == []
    assert other.session.store.audits()[-1].confidence == 0.92  # Another survey has a risk of its own.
    assert files(review(*BUDGET, data=tmp_path / "reordered.npz"))["certificate.json"] == certificate


def test_undoing_an_audit_does_not_buy_a_fresh_one(review):
    opened = review(*BUDGET)
    opened.call("certify")
    opened.call("undo", batch=opened.answer(opened.plan.asked[:20], "sand")["batch"])
    again = review("--max-error", 0.06)
    again.call("certify")
    assert [each.confidence for each in again.session.store.audits()] == [0.92, 0.99]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--among", "machine"), "--max-error 0.05"),
        ((*BUDGET, "--k", 2), "Leave out --k"),
        ((*BUDGET, "--audit", 50), "Leave out --audit"),
        (("--max-error", 5), "0.05"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(cli, survey, tmp_path, flags, message):
    arguments = [survey.root / "model", survey.root / "new.npz", "--out", tmp_path / "review", *flags]
    assert message in cli("review", *arguments, status=2).output
