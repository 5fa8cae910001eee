"""The audit and its certificate, with no browser."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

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
    assert opened.call("state")["step"] == "teach"
    opened.answer_all(taught := opened.plan.waiting()[:100])
    expected_answers = 100 + opened.settle()["progress"]["left"]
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
    assert "refitted before the audit with 100 more answers" in written["methods.txt"]
    assert "UNFINISHED" not in written["methods.txt"]


def test_nothing_shows_the_models_labels_until_the_audit_is_done(review, exported):
    opened = review(*BUDGET)
    assert dict(opened.browse()["sources"]) == {"fitted": 1500}
    state = opened.call("certify")
    assert {key for item in state["items"] for option in item["options"] for key in option} == {"label"}
    assert opened.call("state", queue="unfamiliar")["queue"] == "review"
    opened.call("grid", status=400, item=state["items"][0]["id"])
    opened.answer(opened.plan.asked[:1], "kelp", new=True)  # Surely an error, which the count must not give away.
    assert opened.call("state")["progress"]["left"] == state["progress"]["left"] - 1
    assert dict(opened.browse()["sources"]) == {"answered": 1, "fitted": 1500}
    assert "cover.csv" not in files(opened)
    assert [row["label"] for row in exported() if row["label"]] == ["kelp"]
    assert opened.call("results")["cover"] == []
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
    assert f"later changed {len(sample)} of the sample's labels" in opened.call("results")["methods"]


def test_an_undo_takes_the_certificate_back_but_never_reopens_an_audit(review):
    opened = review(*BUDGET)
    audit(opened)
    accepted = opened.plan.accepted.copy()
    opened.answer_all(opened.plan.waiting("review")[1:])
    last = opened.answer(opened.plan.waiting("review"), "sand")
    assert last["step"] == "done"
    assert opened.call("undo", batch=last["batch"])["step"] == "finish"
    assert opened.call("results")["methods"] is None
    assert "audit that has ended" in opened.call("undo", status=409, batch=1)["error"]
    opened.call("refit")
    assert opened.settle()["step"] == "teach"
    opened.call("undo", status=409, batch=1)  # Nor by way of another version.
    opened.call("resume", number=1)
    assert (opened.plan.accepted == accepted).all()


@pytest.mark.parametrize(
    ("among", "words"),
    [("survey", "includes 7 labels that came with the data"), ("machine", "also counts 10 accepted labels")],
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
    opened.answer(before := opened.plan.waiting("review")[:3], None, unsure=True)
    audit(opened)
    opened.answer(opened.plan.waiting("review")[:97], None, unsure=True)
    opened.answer_all(opened.plan.waiting("review"))
    results = opened.call("results")
    assert results["labels"]["unsure"] == 100
    for words in (results["audit"], results["methods"]):
        assert "Among the 1,400 items that have a label, the bound is 2.1%." in words
    for words in ("a survey of 1,497 items", "could not identify 97 of the items", "leave out 3 items"):
        assert words in results["methods"]
    opened.correct([before[0]], "sand")
    assert "before the audit, of which 1 got a label later" in opened.call("results")["methods"]


def test_repeated_audits_share_one_risk_of_a_tenth():
    assert 0.0999 < sum(1 - confidence_of(attempt, 0.9) for attempt in range(1, 1000)) <= 0.1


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
    assert "these 1,505 are not the same" in more.call("state")["notices"][0]["text"]
    assert (more.plan.step, "certificate.json" in files(more)) == ("teach", False)
    looser = review("--max-error", 0.2)
    assert "at most 5% of all" in looser.call("state")["notices"][0]["text"]
    looser.call("certify")
    assert looser.session.store.audits()[-1].confidence == 0.99
    other = review(*BUDGET, data=tmp_path / "other.npz")
    assert other.call("certify")["notices"] == []
    assert other.session.store.audits()[-1].confidence == 0.92  # Another survey has a risk of its own.
    again = files(review(*BUDGET, data=tmp_path / "reordered.npz"))["certificate.json"]
    assert json.loads(again) == json.loads(certificate) | {"audits": 2}


def test_an_earlier_certificate_stays_one_click_away_during_a_second_audit(review, survey):
    opened = review()
    first_sample = audit(opened)
    opened.call("refit")
    assert (opened.settle()["version"], opened.plan.step, review().plan.step) == (2, "teach", "teach")
    (notice,) = opened.call("certify")["notices"]
    opened.answer(opened.plan.asked[:1], "sand")
    assert not set(opened.plan.asked) & set(first_sample)
    opened.call(notice["offer"]["action"], **notice["offer"]["body"])
    opened.answer_all(opened.plan.waiting())
    certificate = json.loads(files(review())["certificate.json"])  # Opened again.
    assert (certificate["tested_at"], certificate["audits"], certificate["model_version"]) == (0.92, 2, 1)
    assert "An expert, blind to" in opened.call("results")["methods"]

    opened.call("resume", number=2)
    asked = opened.plan.asked
    for label in ("coral", "rock", "sand"):  # Some have had an answer meanwhile.
        opened.correct([item for item in asked if survey.truth[item] == label], label, blind=True)
    opened.answer_all(opened.plan.waiting())
    certificate = json.loads((written := files(opened))["certificate.json"])
    assert (certificate["tested_at"], certificate["model_version"]) == (0.99, 2)
    assert certificate["seen_before"] == certificate["sampled"] - 1  # The export in between had the model's labels.
    assert "2 were made" in written["methods.txt"]


def test_the_paragraph_calls_blind_only_what_was(review):
    opened = review("--max-error", 0.01)
    shown = [item["id"] for item in opened.call("grid", item=opened.call("state")["items"][0]["id"])["items"]]
    seen = len(set(certify(opened)) & set(shown))
    methods = opened.call("results")["methods"]
    assert seen > 0
    assert f"may have seen them earlier for {seen} of these items" in methods
    assert "blind" not in methods
    assert "not for each class" in methods


def test_leaving_an_audit_does_not_buy_a_fresh_one_and_each_draws_its_own_seed(review):
    review(seeded=False).call("certify")
    again = review("--audit", 200, seeded=False)
    again.call("certify")
    first, second = again.session.store.audits()
    assert (first.confidence, second.confidence, second.size) == (0.92, 0.99, 200)
    assert second.seed != first.seed + 1


def test_confidence_the_samples_size_and_k_are_those_of_the_librarys_audit(review, survey):
    opened = review("--confidence", 0.95, "--audit", 250, "--k", 30)
    certify(opened)
    order, truth = np.argsort(opened.session.items.keys[:1500]), np.array(survey.truth)
    stack = bl.load(survey.root / "model")(survey.features[order])
    own, unbarred = (
        bl.Audit(stack, size=250, never=never, confidence=0.96) for never in (~bl.k_sigma(stack, 30).accepted, ())
    )
    for each in (own, unbarred):
        each.record(each.sample, truth[order][each.sample])
    assert np.flatnonzero(opened.plan.accepted).tolist() == sorted(order[own.certificate().accepted])
    assert 0 < opened.plan.accepted.sum() < unbarred.certificate().accepted.sum()
    assert "With 95% confidence" in files(review())["methods.txt"]


@pytest.mark.parametrize(("flag", "value", "message"), [("--max-error", 5, "0.05"), ("--confidence", 95, "0.9")])
def test_a_percentage_is_refused_before_any_folder_is_made(cli, survey, tmp_path, flag, value, message):
    arguments = [survey.root / "model", survey.root / "new.npz", "--out", tmp_path / "review", flag, value]
    assert message in cli("review", *arguments, status=2).output
    assert not (tmp_path / "review").exists()


def test_fitting_again_or_renaming_the_model_loses_nothing(cli, survey, tmp_path):
    def said(model, *flags):
        return cli("review", tmp_path / model, survey.root / "new.npz", "--export", "csv", *flags).stdout

    shutil.copytree(survey.root / "model", tmp_path / "reef")
    said("reef")
    truth = np.array(survey.truth)
    data, out = survey.root / "new.npz", tmp_path / "reef-review"
    bl.review_survey(tmp_path / "reef", data, lambda items: truth[items.index], 0.1, out=out)
    (tmp_path / "reef").rename(tmp_path / "north")
    assert "certificate.json" in said("north")
    cli("fit", survey.root / "labelled.npz", "--method", "single-head", "--out", tmp_path / "reef")
    assert all(words in said("reef") for words in ("certificate.json", "goes on with its own copy"))
    assert all(
        words in said("reef", "--model-version", 1)
        for words in ("NOT certified", "models/original-".replace("/", os.sep))
    )


def test_cover_follows_corrections_that_the_sample_did_not_foresee_and_no_others(review, survey):
    def sand():
        return next(row for row in opened.call("results")["cover"] if row["class"] == "sand")

    certify(opened := review())
    before, predicted = sand(), opened.session.version.predicted
    step = int(np.sign(before["share"] - before["raw_share"]))
    foreseen = np.flatnonzero(opened.plan.accepted & ((predicted == "sand") == (step < 0)))[:1]
    opened.correct(foreseen, "sand" if step > 0 else "rock")
    assert sand()["count"] == before["count"] + step
    assert sand()["share"] == pytest.approx(before["share"], abs=0.9 / 1500)
    opened.correct(np.flatnonzero(opened.plan.accepted & (predicted == "sand"))[:150], "rock")
    assert sand()["low"] < sand()["share"] == pytest.approx(before["share"] - 0.1, abs=0.02)


def test_a_certificate_is_true_of_the_files_beside_it(review, reef, reef_model, tmp_path, exported):
    photos = shutil.copytree(reef / "images", tmp_path / "photos")
    opened = review("--points", 8, "--max-error", 0.2, model=reef_model, data=photos)
    opened.call("certify")
    truth = np.where(opened.session.items.places[:, 0] < 30, "éponge", "=sand").tolist()
    opened.answer_all(opened.plan.asked, truth)
    opened.answer_all(opened.plan.waiting(), truth)
    assert {"certificate.json", "labels.csv"} < set(opened.call("export", format="coralnet")["files"])
    assert [bool(row["Label"]) for row in exported("coralnet.csv")] == [True] * 160
    assert "certificate.json" not in opened.call("export", format="coralnet", machine_labels="none")["files"]

    (photo := photos / "dive0_1.png").write_bytes(photo.read_bytes())  # Touched, but the same.
    assert "certificate.json" in opened.call("export", format="csv")["files"]
    Image.new("RGB", (60, 40)).save(photo)
    assert (
        "changed or gone since the review was opened: dive0_1.png" in opened.call("export", 400, format="csv")["error"]
    )


def test_the_page_the_export_and_survey_cover_agree_and_follow_the_final_labels(review, survey, tmp_path, exported):
    np.savez(tmp_path / "sites.npz", features=survey.features, groups=np.repeat(["north", "south", "west"], 500))
    opened, folder = review("--exclude", "rock", data=tmp_path / "sites.npz"), tmp_path / "review"
    opened.call("certify")
    opened.answer_all(opened.plan.asked[:20])
    files(opened)
    with pytest.raises(bl.InputError, match="during an audit"):
        bl.survey_cover(folder)
    certify(opened)
    opened.correct(np.flatnonzero(opened.plan.accepted)[:60], "coral")
    opened.correct(np.flatnonzero(opened.plan.accepted)[:2], None, unsure=True)
    with pytest.raises(bl.InputError, match="newer than its last"):
        bl.survey_cover(folder)
    methods, results = files(opened)["methods.txt"], opened.call("results")
    assert all(words in methods for words in ("3 classes: coral", "leave out the label rock", "Cover was corrected"))

    by_site, whole = bl.survey_cover(folder, "group"), bl.survey_cover(folder)
    for name in ("share", "low", "high", "count"):
        expected = pytest.approx([*whole[name], *by_site[name]], abs=1e-6)
        assert [row[name] for row in results["cover"] + results["groups"]] == expected
        assert [float(row[name]) for row in exported("cover.csv")] == expected
    assert (by_site.share != by_site.raw_share).any()
    labels = [row["label"] for row in exported()]
    assert whole["count"].tolist() == [labels.count(name) for name in whole["class"]]
    sites, both = bl.survey_cover(folder, "group", exclude=[]), bl.survey_cover(folder, exclude=[]).set_index("class")
    assert sites.groupby("class").share.mean().to_dict() == pytest.approx(both.share.to_dict(), abs=1e-3)

    # Another survey in the same folder has an audit of its own.
    np.savez(tmp_path / "later.npz", features=survey.features + 0.1)
    certify(later := review(data=tmp_path / "later.npz"))
    files(later)
    with pytest.warns(bl.ResultWarning, match="several surveys"):
        each = bl.survey_cover(folder, "survey", exclude=[]).set_index(["survey", "class"])
    assert each.loc["../sites.npz"].low.to_dict() == pytest.approx(both.low.to_dict())


def test_a_finished_review_keeps_its_certificate_under_a_merge_and_can_go_back(review, tmp_path, exported):
    (tmp_path / "merge.csv").write_text("label,class\nrock,bare\nsand,bare\n")
    certify(opened := review())
    before, fine = json.loads(files(opened)["certificate.json"]), exported()
    joined = review("--merge", tmp_path / "merge.csv")
    written = files(joined)
    assert json.loads(written["certificate.json"]) == before
    assert "2 classes, merged from the classifier's 3" in written["methods.txt"]
    assert [row["label"] for row in exported()] == ["coral" if row["label"] == "coral" else "bare" for row in fine]
    assert {row["class"] for row in exported("cover.csv")} == set(joined.session.classes()) == {"coral", "bare"}
    assert {label for label, _ in joined.browse()["labels"]} == {"coral", "bare"}
    files(review("--forget-flags"))
    assert exported() == fine


def test_a_review_of_merged_classes_teaches_and_certifies_them_and_is_never_split(
    cli, review, survey, tmp_path, exported
):
    (tmp_path / "merge.csv").write_text("label,class\nrock,bare\nsand,bare\n")
    review().call("certify")  # An unfinished audit of the finer classes is left behind.
    opened, truth = (
        review("--merge", tmp_path / "merge.csv"),
        np.where(np.array(survey.truth) == "coral", "coral", "bare").tolist(),
    )
    opened.answer_all(opened.plan.waiting()[:100], truth)
    opened.settle()
    assert (opened.session.version.number, opened.session.version.classes) == (2, ["coral", "bare"])
    opened.call("certify")
    opened.answer_all(opened.plan.asked, truth)
    opened.answer_all(opened.plan.waiting(), truth)
    assert "certificate.json" in files(review())
    assert np.mean([row["label"] != label for row, label in zip(exported(), truth, strict=True)]) <= 0.05
    arguments = [survey.root / "model", survey.root / "new.npz", "--out", tmp_path / "review", "--forget-flags"]
    assert "'rock' was merged into 'bare'" in cli("review", *arguments, status=2).output


def test_a_tables_own_columns_reach_results_the_export_and_cover(review, reef, reef_model, tmp_path, exported):
    lines = ["Name,Row,Column,Aux1,Date"]
    for photo, row, column in np.ndindex(20, 4, 2):
        lines.append(
            f"dive{photo // 5}_{photo}.png,{8 * row + 1},{5 + 45 * column},{'AB'[photo % 2]},{2020 + photo // 10}-04-15"
        )
    (tmp_path / "points.csv").write_text("\n".join(lines))
    opened = review("--images", reef / "images", "--max-error", 0.2, model=reef_model, data=tmp_path / "points.csv")
    opened.call("certify")
    truth = np.where(opened.session.items.places[:, 0] < 30, "éponge", "=sand").tolist()
    opened.answer_all(opened.plan.asked, truth)
    opened.answer_all(opened.plan.waiting(), truth)
    results = opened.call("results", by="year")
    assert (results["columns"], {row["group"] for row in results["groups"]}) == (
        ["aux1", "date", "year"],
        {"2020", "2021"},
    )
    methods = files(opened)["methods.txt"]
    assert all(
        words in methods
        for words in ("20 photos, with 8 points in each", "4 and 8 pixels", "200 labels from 20 photos")
    )
    table = bl.survey_cover(tmp_path / "review", ["Aux1", "year"])
    assert set(zip(table.Aux1, table.year, table.photos, strict=True)) == {
        (site, year, 5) for site in "AB" for year in (2020, 2021)
    }


def test_a_review_keeps_the_area_of_its_points_and_an_older_one_the_whole_photo(review, reef, reef_model):
    def opened(*flags):
        return review("--points", 30, *flags, model=reef_model, data=reef / "images")

    assert opened().session.items.places[:600, 1].max() == 36
    first = opened("--area", 0, 0, 1, 1)
    first.answer([0], "éponge")
    assert opened().session.items.places[:600, 1].max() == 39
    first.session.store.note("flags", dict.fromkeys(first.session.store.notes("flags"), "{}"))
    assert list(opened().session.answers) == [0]
