import io
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import beta

import bayes_llcm as bl
from bayes_llcm.survey.model import SurveyModel


def test_the_queue_is_the_librarys_order_with_a_blind_item_after_every_four(review, survey):
    opened, model = review("--order", "k-sigma"), bl.load(survey.root / "model")
    stack, shown = model(survey.features), []
    for _ in range(10):
        shown.append(item := opened.call("state")["items"][0])
        opened.answer([item["id"]], "sand")
    assert [item["blind"] for item in shown] == ([False] * 4 + [True]) * 2
    assert shown[4]["options"] == shown[9]["options"]
    assert set(shown[4]["options"][0]) == {"label"}
    waiting = np.flatnonzero(~model.threshold.accepts(stack))
    order = waiting[bl.review_order(stack[waiting], survey.features[waiting], "k-sigma")]
    queue = opened.session.version.queue
    queue = queue[~opened.plan.accepted[queue]]
    assert (sorted(queue), queue[0]) == (sorted(order), order[0])
    assert shown[0]["options"][0]["mean"] == pytest.approx(float(stack[shown[0]["id"]].mean().max()), abs=1e-5)


def test_with_an_error_budget_the_order_ignores_what_the_models_own_rule_accepts(review, survey):
    opened, model = review("--max-error", 0.05, "--order", "information"), bl.load(survey.root / "model")
    order = bl.review_order(stack := model(survey.features), by="information")
    accepted = model.threshold.accepts(stack)
    assert accepted[order[: (~accepted).sum()]].any()
    assert (accepted[opened.plan.waiting("review")] == accepted[order]).all()


def test_an_order_that_a_single_member_cannot_give_is_refused(cli, survey, tmp_path):
    cli("fit", survey.root / "labelled.npz", "--method", "single-head", "--out", tmp_path / "one")
    flags = ("--order", "information", "--export", "csv", "--out", tmp_path / "review")
    assert "never disagree" in cli("review", tmp_path / "one", survey.root / "new.npz", *flags, status=2).output
    cli("review", survey.root / "model", survey.root / "new.npz", *flags)


def test_a_stale_answer_or_undo_saves_nothing_even_from_another_process(review):
    first, second = review(), review()
    batch = first.answer([7], "sand")["batch"]
    assert "“sand” in another tab" in second.answer([8, 7], "rock", status=409)["error"]
    assert second.call("state", first=8)["items"][0]["answer"] is None
    seen = second.call("state", first=7)["items"][0]["seen"]
    later = second.call("answer", items=[[7, seen]], label="rock")["batch"]
    first.call("undo", status=409, batch=batch)
    assert second.call("undo", batch=later)["items"][0]["answer"]["label"] == "sand"


def test_the_audit_gives_the_exact_interval_and_warns_over_budget(review, survey):
    opened, model = review(), bl.load(survey.root / "model")
    stack, audit = model(survey.features), opened.plan.sample
    accepted = audit[model.threshold.accepts(stack)[audit]]
    opened.answer_all(audit[1:])
    assert opened.plan.verdict().figures["error"] is None  # A gap at the start leaves no random sample.
    opened.answer_all(audit[:1])
    wrong, count = int((bl.k_sigma(stack).label != survey.truth)[accepted].sum()), len(accepted)
    found = opened.plan.verdict().figures
    assert list(found["error"].values()) == pytest.approx(
        [wrong / count, beta.ppf(0.05, wrong, count - wrong + 1), beta.ppf(0.95, wrong + 1, count - wrong)]
    )
    assert not any("is over" in each["text"] or "unlike" in each["text"] for each in opened.call("state")["warnings"])
    opened.correct(accepted[:60], "kelp")
    assert opened.plan.verdict().figures == found  # Browsing is not blind.
    assert "is over the budget of 5%" in opened.correct(accepted[:60], "kelp", blind=True)["warnings"][0]["text"]


def test_features_unlike_the_training_ones_are_warned_of(review, survey, tmp_path):
    np.savez(tmp_path / "shifted.npz", features=survey.features + np.array([0, 0, 0, 4, 4, 4]))
    assert "unlike the training data" in review(data=tmp_path / "shifted.npz").call("state")["warnings"][0]["text"]


@pytest.mark.filterwarnings("ignore:71 saved answers")
def test_a_refit_learns_answers_but_never_the_audit_or_calibration(review, survey, tmp_path, exported):
    opened = review("--audit", 50)
    session, doubted = opened.session, opened.call("state", queue="doubts")["items"][:3]
    assert sorted(item["name"] for item in doubted) == ["0", "1", "2"]
    assert set(session.items.splits[session.version.doubts]) == {"train"}
    opened.answer([item["id"] for item in doubted], "coral")
    asked, audited = opened.plan.waiting("review")[:21], opened.plan.sample
    opened.answer_all([*asked[:19], *audited])
    opened.answer(asked[19:20], " Kelp  bed", new=True)
    opened.answer(asked[20:], None, unsure=True)
    state = opened.refit()
    assert (state["version"], state["refit"]["message"].count("leaves out 50")) == (2, 1)
    model = bl.load(tmp_path / "review/models/2")
    trained = SurveyModel(model).labelled_items()
    assert trained.labels[:3].tolist() == ["coral"] * 3
    assert sorted(trained.keys[1500:]) == sorted(session.items.keys[asked[:20]])
    assert (model.classes[-1], model.threshold.guaranteed, model.threshold.units) == ("Kelp bed", True, 600)
    assert "Kelp bed" in model.threshold.never
    assert model.threshold.value != session.base.threshold.value
    opened.call("export", format="csv")
    assert [list(row.values()) for row in exported("corrections.csv")] == [[name, "rock", "coral"] for name in "012"]
    kelp = next(row for row in exported("cover.csv") if row["class"] == "Kelp bed")
    assert float(kelp["low"]) == pytest.approx(1 / 1499, abs=1e-5)  # The audit saw none, but the expert did.
    assert review("--model-version", 1).call("state")["version"] == 1

    # Opened on other data and with no audit, it still has those answers, and still withholds the audit's.
    np.savez(tmp_path / "other.npz", features=survey.features[:5] + 1)
    other = review("--audit", 0, data=tmp_path / "other.npz")
    assert other.call("state")["version"] == 2
    assert other.refit()["version"] == 3
    assert sorted(SurveyModel(other.session.version.predictive).labelled_items().keys) == sorted(trained.keys)


def test_cover_is_the_librarys_and_narrows_once_the_queue_is_done(review, survey, exported):
    opened = review("--group-pattern", r"dive\d", "--exclude", "rock")
    audit, truth = opened.plan.sample, np.array(survey.truth)

    def cover():
        opened.call("export", format="csv")
        return {(row["group"], row["class"]): row for row in exported("cover.csv")}

    assert cover()["", "sand"]["share"] == ""
    opened.answer_all([*audit, *opened.plan.waiting("review")[:50]])
    early, stack = cover(), bl.load(survey.root / "model")(survey.features)
    expected = bl.estimate_cover(stack, audit, truth[audit], exclude=["rock"])["sand"]
    assert [float(early["", "sand"][name]) for name in ("share", "low", "high")] == pytest.approx(
        list(vars(expected).values()), abs=1e-4
    )
    opened.answer_all(opened.plan.waiting("review"))
    late = cover()
    assert set(late) == {(group, label) for group in ("", "dive0", "dive1") for label in ("coral", "sand")}
    for group, labels in (("", truth), ("dive1", truth[1::2])):
        before, after = ([float(each[group, "sand"][name]) for name in ("low", "high")] for each in (early, late))
        assert after[0] < (labels[labels != "rock"] == "sand").mean() < after[1]
        assert np.ptp(after) < np.ptp(before)
    rows = exported()
    assert {row["decision"] for row in rows} == {"accept"}
    assert [row["source"] == "human" for row in rows] == opened.session.answered[:1500].tolist()
    assert int(late["", "sand"]["count"]) == sum(row["label"] == "sand" for row in rows)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_answers_follow_a_photo_to_a_new_name_and_export_but_not_to_another_photo(
    review, marked_up, tmp_path, exported
):
    photos = shutil.copytree(marked_up.photos, tmp_path / "photos")
    (table := tmp_path / "points.csv").write_text("Name,Row,Column,Label\n=&amp;0.png,5,6,\n=&amp;1.png,5,6,\n")
    review(model=marked_up.model, data=table).answer([0, 1], "=1+1")
    (photos / "=&amp;0.png").rename(photos / "renamed.png")
    shutil.copy(photos / "=&amp;2.png", photos / "=&amp;1.png")
    table.write_text(
        "label,x,y,image\n,6,5,=&amp;1.png\n,7,5,renamed.png\n,6,5,renamed.png\nown,1,1,renamed.png\n,1,1,gone.png"
    )
    opened = review("--machine-labels", "accepted", "--k", 1e9, model=marked_up.model, data=table)
    opened.call("export", format="csv")
    rows = exported()
    assert [row["source"] for row in rows] == ["machine", "machine", "human", "human", "machine"]
    assert [rows[2]["label"], rows[3]["label"], rows[4]["problem"]] == ["'=1+1", "own", "Its image is absent"]
    opened.call("export", format="coralnet")
    assert [row["Label"] for row in exported("coralnet.csv")] == ["", "", "=1+1", "", ""]  # "own" has no code.
    suggested = [row["Machine suggestion 1"] + row["Machine suggestion 2"] for row in exported("coralnet.csv")]
    assert suggested == ["=1+1", "=1+1", "", "", ""]  # The other class's name is too long for a code.
    opened.call("export", format="label-studio")
    tasks = json.loads(next((tmp_path / "review/exports").glob("*/label-studio.json")).read_text())
    assert ["annotations" in task for task in tasks] == [False, False, True, True, False]


def test_the_command_exports_with_no_server_and_fit_reads_the_human_labels(cli, review, marked_up, tmp_path):
    opened = review("--points", 3, model=marked_up.model, data=marked_up.photos)
    opened.answer([0, 1], marked_up.classes[0])
    opened.answer([2], None, unsure=True)
    flags = ["--out", tmp_path / "review", "--points", 3, "--export", "csv"]
    assert "2 labels by people" in cli("review", marked_up.model, marked_up.photos, *flags).stdout
    (labels,) = (tmp_path / "review/exports").glob("*/labels.csv")
    found = json.loads(cli("inspect", labels, "--images", marked_up.photos, "--json").stdout)
    assert found["classes"] == {marked_up.classes[0]: 2}


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
@pytest.mark.parametrize("kind", ["photos", "features"])
def test_fit_takes_an_export_with_the_data_that_the_model_was_fitted_to(
    cli, review, survey, crowded, tiny_hub_model, tmp_path, kind
):
    if kind == "photos":
        opened, old = review(**crowded), [crowded["model"].with_name("old")]
        flags = ["--images", crowded["data"], "--backbone", tiny_hub_model]
    else:
        opened, old, flags = review(), [survey.root / "labelled.npz", survey.root / "new.npz"], []
    opened.answer(answered := [3, 30, 90], "kelp", new=True)
    opened.answer([4], None, unsure=True)
    labels = tmp_path / "review/exports" / opened.call("export", format="csv")["folder"] / "labels.csv"
    cli("fit", *old, labels, *flags, "--members", 2, "--out", tmp_path / "again")
    before, after = opened.session.labelled, SurveyModel(bl.load(tmp_path / "again")).labelled_items()
    added = dict.fromkeys(opened.session.items.keys[answered], "kelp")
    assert (
        dict(zip(after.keys, after.labels, strict=True)) == dict(zip(before.keys, before.labels, strict=True)) | added
    )


def test_only_its_own_page_with_the_token_is_served_and_only_the_datas_images(review, marked_up):
    opened = review(model=marked_up.model, data=marked_up.photos)
    get, body = opened.client.get, {"queue": "review", "skipped": [], "items": [[0, None]], "label": "=1+1"}
    assert Image.open(io.BytesIO(get("/token/photo/0").data)).size == (60, 40)
    assert [get(path).status_code for path in ("/", "/tokem/", "/é/", "/photo/0")] == [403] * 4
    outside = ("photo/99999", "photo/-1", "photo/../app.py", "..%2Fapp.py", f"photo{marked_up.table}")
    outside += ("exports/../answers.sqlite",)
    assert {get(f"/token/{path}", follow_redirects=True).status_code for path in outside} == {404}
    for headers in ({"Origin": "http://example.org"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "example.org"}):
        assert get("/token/photo/0", headers=headers).status_code in (400, 403)
        assert opened.client.post("/token/api/answer", json=body, headers=headers).status_code in (400, 403)
    assert opened.client.post("/token/api/answer", data=json.dumps(body)).status_code == 415
    for change in ({"label": "unknown"}, {"label": None}, {"items": [[10**9, None]]}, {"queue": "x"}, {"items": [0]}):
        opened.call("answer", status=400, **body | change)
    assert not opened.session.store.histories()


def test_a_damaged_or_newer_store_and_a_strangers_folder_are_refused(cli, review, survey, tmp_path):
    def refusal(folder):
        return cli("review", survey.root / "model", survey.root / "new.npz", "--out", folder, status=2).output

    review()
    with closing(sqlite3.connect(tmp_path / "review/answers.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "Upgrade" in refusal(tmp_path / "review")
    (tmp_path / "review/answers.sqlite").write_bytes(b"not a database" * 100)
    assert "restore the file" in refusal(tmp_path / "review")
    assert "not a review of ours" in refusal(tmp_path)


def test_a_model_without_its_labels_reviews_and_says_why_it_cannot_refit(review, survey, tmp_path):
    bl.load(survey.root / "model").save(tmp_path / "model")
    next((tmp_path / "model").glob("labels-*")).unlink()
    opened = review(model=tmp_path / "model")
    assert opened.answer([0], "sand")["batch"] == 1
    assert "no labelled items" in opened.call("refit", status=400)["error"]
    state = review("--max-error", 0.05, model=tmp_path / "model").call("state")
    assert (state["refit"]["possible"], state["guide"]["steps"][0]["name"]) == (False, "Start")
    assert "cannot be taught" in state["guide"]["text"]


def test_a_primary_label_beats_two_votes_in_fit_in_review_and_in_the_export(review, marked_up, tmp_path, exported):
    first, second = marked_up.classes
    votes = [(first, "Primary"), (second, ""), (second, "")]
    lines = [f"=&amp;0,0.5,0.5,{label},{tag}" for label, tag in votes]
    (table := tmp_path / "s.csv").write_text(
        "\n".join(["point.media.key,point.x,point.y,label.name,tag_names", *lines])
    )
    assert bl.load_dataset(table, images=marked_up.photos).labels.tolist() == [first]
    opened = review("--images", marked_up.photos, model=marked_up.model, data=table)
    assert opened.call("state", first=0)["items"][0]["given"] == first
    assert opened.refit()["version"] == 2
    assert SurveyModel(opened.session.version.predictive).labelled_items().labels[60:].tolist() == [first]
    opened.call("export", format="csv")
    assert [row["label"] for row in exported()] == [first] * 3


def test_an_image_model_with_a_test_split_refits_after_only_audit_answers(
    cli, review, class_folders, tiny_hub_model, tmp_path
):
    for split in ("train", "test"):
        class_folders(tmp_path / "data" / split)
    cli("fit", tmp_path / "data", "--backbone", tiny_hub_model, "--members", 4, "--out", tmp_path / "model")
    opened = review("--audit", 2, model=tmp_path / "model", data=class_folders(tmp_path / "new", count=2))
    opened.answer(opened.plan.sample[:2], "sand")
    state = opened.refit()
    assert (state["version"], "leaves out 2" in state["refit"]["message"]) == (2, True)


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_a_model_from_python_with_numbers_for_labels_exports_as_it_predicts_and_refits(
    review, blobs, tmp_path, exported
):
    model = bl.fit_survey(
        (blobs[0], np.arange(150) % 3), bl.LLCM(members=4, epochs=5), out=tmp_path / "model"
    ).predictive
    np.savez(tmp_path / "new.npz", features=blobs[0][:30] + 0.1)
    opened = review("--audit", 0, model=tmp_path / "model", data=tmp_path / "new.npz")
    opened.call("export", format="csv")
    frame = bl.predict_survey(model, tmp_path / "new.npz")
    assert [(int(row["label"]), float(row["confidence"]), row["decision"]) for row in exported()] == list(
        frame[["label", "confidence", "decision"]].itertuples(index=False)
    )
    opened.answer([0], "2")
    assert opened.refit()["version"] == 2


def test_browse_finds_labels_by_source_class_and_name_and_hides_the_unanswered_audit(review, survey):
    opened = review("--audit", 100)
    plan, predicted = opened.plan, opened.session.version.predicted
    waiting, audited = plan.waiting("review"), plan.sample
    opened.answer(waiting[:1], "sand")
    opened.answer(waiting[1:3], "Kelp", new=True)
    opened.answer(audited[:1], None, unsure=True)
    everything = opened.browse()
    accepted = np.setdiff1d(np.flatnonzero(plan.accepted[:1500]), audited)
    counts = {"answered": 3, "unsure": 1, "accepted": len(accepted), "waiting": len(waiting) - 3, "fitted": 1500}
    assert dict(everything["sources"]) == counts
    assert everything["withheld"].startswith("99 audit items")
    assert [item["id"] for item in everything["items"][:4]] == [audited[0], *waiting[2::-1]]
    shown = [item["id"] for page in range(20) for item in opened.browse("accepted", "sand", page=page)["items"]]
    assert set(shown) == set(accepted[predicted[accepted] == "sand"])
    assert opened.browse(search="KELP dive")["total"] == 2
    name = next(name for name in opened.session.items.names[audited[1:]] if len(name) == len("dive0-1000"))
    hidden = opened.browse(search=name)
    assert (hidden["total"], hidden["labels"], hidden["sources"]) == (0, [], [])


def test_mending_accepted_labels_by_browsing_does_not_move_the_corrected_cover(review, survey):
    """The sample already stands for those errors, so counting the corrections too would remove them twice."""
    opened, truth = review(), np.array(survey.truth)
    opened.answer_all([*opened.plan.sample, *opened.plan.waiting("review")])
    before = {row["class"]: row for row in opened.call("results")["cover"]}
    wrong = opened.session.unlabelled[:1500] & (opened.session.version.predicted[:1500] != truth)
    opened.correct(mended := np.flatnonzero(wrong & (truth == "sand")), "sand")
    after = {row["class"]: row for row in opened.call("results")["cover"]}
    assert after["sand"]["count"] - before["sand"]["count"] == len(mended) > 5
    assert after["sand"]["share"] == pytest.approx(before["sand"]["share"], abs=0.2 * len(mended) / 1500)


def test_the_unfamiliar_queue_starts_with_the_items_that_are_most_novel(review, survey, tmp_path):
    features = survey.features.copy()
    features[[5, 50, 500]] = 20 * np.eye(6)[3:]
    np.savez(tmp_path / "odd.npz", features=features)
    opened = review("--audit", 0, data=tmp_path / "odd.npz")
    novelty, queue = bl.load(survey.root / "model").novelty(features), opened.plan.waiting("unfamiliar")
    assert sorted(queue[:3]) == [5, 50, 500]
    assert novelty[queue] == pytest.approx(np.sort(novelty)[::-1][:75], abs=1e-4)


def test_the_groups_of_an_npz_reach_the_cover_and_the_export(review, survey, tmp_path, exported):
    np.savez(tmp_path / "sites.npz", features=survey.features, groups=np.repeat(["north", "south", "west"], 500))
    opened = review(data=tmp_path / "sites.npz")
    opened.answer_all(opened.plan.sample)
    results = opened.call("results", label="sand")
    assert ([row["group"] for row in results["groups"]], results["formats"]) == (["north", "south", "west"], ["csv"])
    opened.call("export", format="csv")
    assert [row["group"] for row in exported()[499:501]] == ["north", "south"]
    for group in ("", "north"):
        shares = [float(row["share"]) for row in exported("cover.csv") if row["group"] == group]
        assert sum(shares) == pytest.approx(1, abs=1e-4)


def test_a_thumbnail_is_black_beyond_the_photos_edge(review, marked_up, tmp_path):
    (table := tmp_path / "edge.csv").write_text("Name,Row,Column,Label\n=&amp;0.png,20,0,\n")
    opened = review("--images", marked_up.photos, model=marked_up.model, data=table)
    red = np.asarray(Image.open(io.BytesIO(opened.client.get("/token/thumbnail/0").data)))[..., 0]
    assert red[:, :7].max() < 25
    assert red[:, 9:].min() > 100


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the process's mappings.")
def test_the_kept_features_are_not_mapped_so_that_windows_can_replace_them(review, marked_up, tmp_path):
    opened = [review("--points", 2, model=marked_up.model, data=marked_up.photos) for _ in range(2)]
    assert (tmp_path / "review/features.safetensors").is_file()
    assert "review/features.safetensors" not in Path("/proc/self/maps").read_text()
    assert np.array_equal(*(each.session.items.features for each in opened))
