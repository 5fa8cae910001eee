import io
import json
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.review import refitting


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
    opened = review(model=marked_up.model, data=table)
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
    assert (
        "NOT certified: the review is not finished.\n2 labels by people"
        in cli("review", marked_up.model, marked_up.photos, *flags).stdout
    )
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


def test_the_unfamiliar_queue_starts_with_the_items_that_are_most_novel(review, survey, tmp_path):
    features = survey.features.copy()
    features[[5, 50, 500]] = 20 * np.eye(6)[3:]
    np.savez(tmp_path / "odd.npz", features=features)
    opened = review(data=tmp_path / "odd.npz")
    novelty, queue = bl.load(survey.root / "model").novelty(features), opened.plan.waiting("unfamiliar")
    assert sorted(queue[:3]) == [5, 50, 500]
    assert novelty[queue] == pytest.approx(np.sort(novelty)[::-1][:75], abs=1e-4)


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


def test_the_queue_is_in_the_librarys_order(review, survey):
    opened, stack = review("--order", "information"), bl.load(survey.root / "model")(survey.features)
    assert opened.plan.waiting()[0] == bl.review_order(stack, by="information")[0]
    shown = opened.call("state")["items"][0]
    assert shown["options"][0]["mean"] == pytest.approx(float(stack[shown["id"]].mean().max()), abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*saved answers")
def test_the_model_refits_by_itself_from_answers_corrections_and_new_classes(review, survey, tmp_path, exported):
    opened = review()
    session, doubted = opened.session, opened.call("state", queue="doubts")["items"][:3]
    assert sorted(item["name"] for item in doubted) == ["0", "1", "2"]
    assert set(session.items.splits[opened.plan.members("doubts")]) == {"train"}
    opened.answer([item["id"] for item in doubted], "coral")
    asked = opened.plan.waiting()[:97]
    opened.answer_all(asked[:95])
    assert not opened.answer(asked[95:96], " Kelp  bed", new=True)["refitting"]
    opened.answer(asked[96:], None, unsure=True)  # The hundredth.
    state, model = opened.settle(), bl.load(tmp_path / "review/models/2")
    trained = SurveyModel(model).labelled_items()
    label_of = dict(zip(trained.keys, trained.labels, strict=True))
    assert [label_of[session.items.keys[item["id"]]] for item in doubted] == ["coral"] * 3
    assert label_of.keys() - set(session.labelled.keys) == set(session.items.keys[asked[:96]])
    assert (state["version"], model.classes[-1], model.rare_classes) == (2, "Kelp bed", ("Kelp bed",))
    left = np.flatnonzero(session.unlabelled)
    assert state["items"][0]["id"] == left[bl.review_order(model(survey.features[left]))[0]]
    opened.call("export", format="csv")
    assert [list(row.values()) for row in exported("corrections.csv")] == [[name, "rock", "coral"] for name in "012"]

    opened.refitter.refit()
    assert sorted(path.name[:8] for path in (tmp_path / "review/models").iterdir()) == ["3", "original"]
    # Opened on other data, it still has those answers.
    np.savez(tmp_path / "other.npz", features=survey.features[:5] + 1)
    other = review(data=tmp_path / "other.npz")
    other.refitter.refit()
    assert sorted(SurveyModel(other.session.version.predictive).labelled_items().keys) == sorted(trained.keys)
    assert review("--model-version", 1).session.version.number == 1


def test_a_refit_that_fails_is_reported_and_one_that_an_audit_overtakes_is_dropped(review, monkeypatch):
    opened, refitted, free = review(), refitting._refitted, threading.Event()
    monkeypatch.setattr(refitting, "_refitted", Mock(side_effect=bl.InputError("The disk is full.")))
    opened.answer(opened.plan.waiting()[:100], "sand")
    assert opened.settle()["notices"][0]["text"].endswith("try again later: The disk is full.")
    monkeypatch.setattr(refitting, "_refitted", lambda *given: free.wait(60) and refitted(*given))
    assert opened.answer(opened.plan.waiting()[:50], "sand")["refitting"]
    opened.call("certify")
    free.set()
    state = opened.settle()
    assert (state["version"], state["step"], review().plan.step) == (1, "audit", "audit")


def test_a_model_without_its_labels_goes_straight_to_the_audit(review, survey, tmp_path):
    bl.load(survey.root / "model").save(tmp_path / "model")
    next((tmp_path / "model").glob("labels-*")).unlink()
    state = review(model=tmp_path / "model").call("state")
    assert (state["items"], [offer["action"] for offer in state["card"]["offers"]]) == ([], ["certify"])
    assert "cannot be refitted" in state["card"]["text"]


def test_a_primary_label_beats_two_votes_in_fit_in_review_and_in_the_export(review, marked_up, tmp_path, exported):
    first, second = marked_up.classes
    votes = [(first, "Primary"), (second, ""), (second, "")]
    lines = [f"=&amp;0,0.5,0.5,{label},{tag}" for label, tag in votes]
    header = "point.media.key,point.x,point.y,label.name,tag_names"
    (table := tmp_path / "s.csv").write_text("\n".join([header, *lines]))
    assert bl.load_dataset(table, images=marked_up.photos).labels.tolist() == [first]
    opened = review("--images", marked_up.photos, model=marked_up.model, data=table)
    assert opened.call("state", first=0)["items"][0]["given"] == first
    opened.refitter.refit()
    trained = SurveyModel(opened.session.version.predictive).labelled_items()
    assert (len(trained), trained.labels[0]) == (61, first)
    opened.call("export", format="csv")
    assert [row["label"] for row in exported()] == [first] * 3


def test_a_review_keeps_its_flags_its_lesson_and_who_answered(review, monkeypatch, exported, tmp_path):
    flags = ("--exclude", "rock", "--group-pattern", r"dive\d", "--max-error", 0.3, "--confidence", 0.95)
    first = review(*flags, "--annotator", "Ana")
    first.answer_all(first.plan.waiting()[:100])
    assert first.settle()["items"] == []
    first.call("teach")
    monkeypatch.setenv("LOGNAME", "ben")
    again = review()
    assert (again.plan.goal, again.plan.teaching.owed) == (first.plan.goal, 50)
    again.answer(again.plan.waiting()[:1], "sand")
    folder = tmp_path / "review/exports" / again.call("export", format="csv")["folder"]
    assert json.loads((folder / "summary.json").read_text())["annotators"] == {"Ana": 100, "ben": 1}
    found = {(row["group"], row["class"]) for row in exported("cover.csv")}
    assert found == {(group, label) for group in ("", "dive0", "dive1") for label in ("coral", "sand")}
    fresh = review("--forget-flags")
    assert (fresh.plan.goal.max_error, "exclude" in fresh.session.flags) == (0.05, False)


def test_browse_finds_labels_by_source_class_and_name(review):
    opened = review()
    opened.call("certify")
    opened.answer_all(sample := opened.plan.asked)
    plan, predicted, waiting = opened.plan, opened.session.version.predicted, opened.plan.waiting()
    opened.answer(waiting[:2], "Sea star", new=True)
    opened.answer(waiting[2:3], None, unsure=True)
    everything, accepted = opened.browse(), np.flatnonzero(plan.accepted)
    counts = {"answered": len(sample) + 2, "unsure": 1, "accepted": len(accepted), "waiting": len(waiting) - 3}
    assert dict(everything["sources"]) == counts | {"fitted": 1500}
    assert [item["id"] for item in everything["items"][:3]] == waiting[2::-1].tolist()
    shown = [item["id"] for page in range(20) for item in opened.browse("accepted", "sand", page=page)["items"]]
    assert set(shown) == set(accepted[predicted[accepted] == "sand"])
    assert opened.browse(search="SEASTAR dive")["total"] == 2


def test_the_groups_of_an_npz_reach_the_cover_and_the_export(review, survey, tmp_path, exported):
    np.savez(tmp_path / "sites.npz", features=survey.features, groups=np.repeat(["north", "south", "west"], 500))
    opened = review(data=tmp_path / "sites.npz")
    opened.call("certify")
    opened.answer_all(opened.plan.asked)
    results = opened.call("results")
    assert ([row["group"] for row in results["groups"][::3]], results["formats"]) == (
        ["north", "south", "west"],
        ["csv"],
    )
    opened.call("export", format="csv")
    assert [row["group"] for row in exported()[499:501]] == ["north", "south"]
    for group in ("", "north"):
        shares = [float(row["share"]) for row in exported("cover.csv") if row["group"] == group]
        assert sum(shares) == pytest.approx(1, abs=1e-4)


def test_an_answer_is_one_write_and_one_that_fails_late_leaves_nothing_behind(review, monkeypatch):
    opened, statements = review(), []
    opened.session.store._database.set_trace_callback(statements.append)
    first, second = opened.plan.waiting()[:2]
    opened.answer([first], "sand")
    assert statements.count("COMMIT") == 1

    def fail(_):
        raise OSError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(opened.session.store, "note_shown", fail)
        opened.answer([second], "sand", status=400)
    assert opened.call("state")["items"][0]["id"] == second
    assert (list(opened.session.answers), len(opened.session.store.histories())) == ([first], 1)
