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

import bayes_llcm as bl
from bayes_llcm.survey.model import SurveyModel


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


def test_the_unfamiliar_queue_starts_with_the_items_that_are_most_novel(review, survey, tmp_path):
    features = survey.features.copy()
    features[[5, 50, 500]] = 20 * np.eye(6)[3:]
    np.savez(tmp_path / "odd.npz", features=features)
    opened = review("--audit", 0, data=tmp_path / "odd.npz")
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
