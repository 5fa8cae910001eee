"""Tables beside their photos, records, and cells that hold more than they seem to. The rows are invented."""

import gzip
import json
import math
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.datasets import finding
from bayes_llcm.datasets.reader import Reader
from bayes_llcm.datasets.tables import records
from bayes_llcm.errors import recorded_warnings

CASES = Path(__file__).with_name("cases")
BIIGLE = "label_id,label_name,image_id,filename,shape_name,points,attributes"


def load(path, **options):
    with recorded_warnings(silence=bl.ResultWarning) as said:
        return bl.load_dataset(path, **options), "\n".join(said)


def written(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), "utf-8")
    return path


def files(data, root):
    return [item.path.relative_to(root.resolve()).as_posix() for item in data.items]


@pytest.fixture
def inspect(tmp_path):
    return lambda *lines, name="t.csv", **options: bl.inspect_dataset(written(tmp_path / name, *lines), **options)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for name in "abcd":
        Image.new("RGB", (800, 600)).save(root / f"{name}.jpg")
    return root


@pytest.mark.parametrize("images", [None, CASES / "imagefolder"])
def test_each_table_has_the_photos_and_the_split_of_its_own_folder(images):
    data, said = load([CASES / f"imagefolder/{split}/metadata.csv" for split in ("train", "test")], images=images)
    expected = [f"train/00{n}.png" for n in range(1, 7)] + [f"test/00{n}.png" for n in range(1, 5)]
    assert (files(data, CASES / "imagefolder"), said, len(set(data.names))) == (expected, "", 10)
    assert data.splits.tolist() == ["train"] * 6 + ["test"] * 4
    assert "".join(label[0] for label in data.labels) == "kskskssk" + "ss"
    with pytest.raises(bl.InputError, match=r"pass those instead: .*test.metadata\.csv, .*train.metadata\.csv"):
        load(CASES / "imagefolder")


def test_a_photo_that_its_own_folder_lacks_is_not_taken_from_another(tmp_path):
    for dive, split in (("one", "train"), ("two", "test")):
        shutil.copytree(CASES / "imagefolder" / split, tmp_path / dive)
    (tmp_path / "two/002.png").unlink()
    data, _ = load([tmp_path / "one/metadata.csv", tmp_path / "two/metadata.csv"])
    assert (len(data), set(data.splits), data.left_out) == (9, {""}, {"Its image is absent": ["two/002.png"]})


@pytest.mark.parametrize("folders", [("2019/T1/", "2020/T1/"), ("", "later/")])
def test_tables_in_folders_of_one_name_or_inside_each_other_keep_their_photos(tmp_path, folders):
    for folder in folders:
        written(tmp_path / f"{folder}1.jpg")
    tables = [written(tmp_path / f"{folder}t.csv", "image,label", "1.jpg,P") for folder in folders]
    data, names = load(tables)[0], [f"{folder}1.jpg" for folder in folders]
    assert data.names.tolist() == files(data, tmp_path) == names
    (tmp_path / names[0]).unlink()
    data, _ = load(tables)
    assert (files(data, tmp_path), list(data.left_out)) == (names[1:], ["Its image is absent"])


def test_two_peoples_tables_of_the_same_photos_still_vote(photos, tmp_path):
    tables = [written(tmp_path / who / "t.csv", "image,label", "a.jpg,P", f"b.jpg,{who}") for who in ("ana", "ben")]
    data, _ = load(tables, images=photos)
    assert (data.names.tolist(), list(data.left_out)) == (["a.jpg"], ["Its labels are tied"])


def test_photos_of_one_name_are_found_by_one_comparison_each(tmp_path, monkeypatch):
    for number in range(1, 300):
        written(tmp_path / f"photos/{number}/medium.jpg")
    scored, score = [], finding._match_score
    monkeypatch.setattr(finding, "_match_score", lambda *given: scored.append(1) or score(*given))
    for header, row in (("image_url,label", "http://host/photos/{}/medium.jpg,P"), ("image,dive,label", "medium,{},P")):
        data, _ = load(written(tmp_path / "t.csv", header, *map(row.format, range(300))))
        assert [item.path.parent.name for item in data.items] == list(map(str, range(1, 300)))
        assert len(data.left_out["Its image is absent"]) == 1
    assert len(scored) == 2 * 299


def test_a_folder_that_fits_neither_copy_is_still_ambiguous(tmp_path):
    for folder in ("raw", "small"):
        written(tmp_path / folder / "a.jpg")
    with pytest.raises(bl.InputError, match="ambiguous"):
        load(written(tmp_path / "t.csv", "image,label,site", r"D:\survey\a.jpg,P,North"))


def test_a_benthicnet_row_without_an_image_is_listed(inspect):
    found = inspect("dataset,site,image,partition,substrate", "B,s,a,train,[0]", "B,s,,train,[1]")
    assert (found.items, found.left_out["Its row names no image"]["examples"]) == (1, ["line 3 of t.csv"])


def test_a_vote_that_would_join_most_rows_names_the_column_that_tells_them_apart(inspect):
    rows = [f"{image}.jpg,reef,{spot},{'PPQ'[spot]}" for image in "ab" for spot in range(3)]
    with pytest.raises(bl.InputError, match=r"6 rows .* 2 whole images .* differ in 'spot'\. "):
        inspect("image,note,spot,label", *rows)
    found = inspect("image,note,spot,label", *rows, columns={"x": "none"})
    assert (found.items, "changes nothing" in str(found.warnings)) == (2, False)
    assert inspect("image,note,annotator,label", *rows).classes == {"P": 2}
    with pytest.raises(bl.InputError, match="need a column each"):
        inspect("image,xy,label", 'a.jpg,"200,150",P', columns={"x": "xy", "y": "xy"})


@pytest.mark.parametrize(
    ("column", "cell"),
    [("location", "{}, 7"), ("punkt", "({}, 7)"), ("wkt", "POINT ({} 7)"), ("at", "x={};y=7"), ("roi", "{} 7 20 20")],
)
def test_a_place_in_one_cell_is_refused_whatever_its_column_is_called(inspect, column, cell):
    with pytest.raises(bl.InputError, match=f"'{column}' seems to hold a point"):
        inspect(f"image,{column},label", *(f'a.jpg,"{cell.format(x)}",P' for x in (100, 200)))


def test_two_observers_who_share_a_photos_points_do_not_vote(inspect):
    with pytest.raises(bl.InputError, match="differ in 'spot'"):
        inspect("image,spot,observer,label", *(f"a.jpg,{spot},{'AB'[spot % 2]},P" for spot in range(10)))
    assert inspect("image,depth,volunteer,label", *(f'a.jpg,"3,{n}",{n},P' for n in range(3))).classes == {"P": 1}


@pytest.mark.parametrize(("yes", "no"), [("x", ""), ("1", ""), ("Yes", "No")])
def test_a_column_of_marks_for_each_class_is_refused(inspect, yes, no):
    for columns in (None, {"label": "kelp"}):
        with pytest.raises(bl.InputError, match="a column for each class"):
            inspect("image,kelp,sand", f"a,{yes},{no}", f"b,{no},{yes}", columns=columns)


def test_a_list_of_labels_in_a_record_is_refused(inspect):
    with pytest.raises(bl.InputError, match="several labels"):
        inspect('{"image": "a", "labels": ["P"]}', '{"image": "b", "labels": ["P", "Q"]}', name="t.jsonl")


@pytest.mark.parametrize(
    "labels",
    [
        ["kelp", "sand", "kelp;sand", "sand; crab; kelp"],
        ["['kelp', 'sand']", "['sand']", "['sand', 'kelp']"],
        ["['kelp']", "['kelp', 'crab']"],
        ["kelp", "sand", "kelp\nsand", "sand\nkelp"],
        ["a", "b", "a b", "a c", "b c", "a b c"],
        ['[{""x"": 1}]'],
    ],
)
def test_several_tags_in_a_cell_are_refused(inspect, labels):
    with pytest.raises(bl.InputError, match=r"several labels|are records"):
        inspect("image,label", *(f'{row}.jpg,"{label}"' for row, label in enumerate(labels)))


def test_tags_that_all_follow_one_class_get_a_warning(inspect):
    assert "several labels" in str(inspect("image,label", "a,kelp;sand", "b,kelp;crab", "c,kelp").warnings)


def test_names_with_commas_or_spaces_are_classes_and_a_merge_settles_tags(inspect):
    names = ["Coral, hard", "Coral, soft", "Coral", "Hard Coral", "Acropora", "Acropora palmata", "Sand / mud"]
    found = inspect("image,label", *(f'{row}.jpg,"{name}"' for row, name in enumerate(names)))
    assert (list(found.classes), "several labels" in str(found.warnings)) == (names, False)
    found = inspect("image,label", "a,P", "b,Q", "c,P|Q", "d,Q|P", merge={"P|Q": "mixed", "Q|P": "mixed"})
    assert found.classes == {"mixed": 2, "P": 1, "Q": 1}


def test_one_column_of_several_that_can_all_be_present_is_a_question_of_its_own(inspect):
    found = inspect("image,kelp,sand", "a,1,1", "b,0,1", columns={"label": "kelp"})
    assert (found.items, "Only 'kelp' is used" in found.warnings[0]) == (2, True)


def test_biigle_volumes_are_groups_however_their_files_are_divided(tmp_path):
    image_ids = {
        "5-north.csv": [1, 2],
        "6-south.csv": [3],
        "71-ana.csv": [4, 5],
        "72-ben.csv": [5, 6],
        "8-none.csv": [],
    }
    with zipfile.ZipFile(report := tmp_path / "report.zip", "w") as archive:
        for name, ids in image_ids.items():
            archive.writestr(name, "\n".join([BIIGLE, *(f'1,P,{id},{id}.jpg,Point,"[1,1]",' for id in ids)]))
    groups = Reader(report, {}, labelled=True).voted().groups
    assert groups.tolist() == ["5/north", "5/north", "6/south", "71/ana", "71/ana", "71/ana"]
    found = bl.inspect_dataset(report, columns={"group": "none"})
    assert (found.groups, "changes nothing" in str(found.warnings)) == (0, False)


def test_one_name_in_two_volumes_is_two_photos_or_a_refusal_with_both_ways_out(photos, tmp_path):
    tables = [written(tmp_path / f"{id}-dive.csv", BIIGLE, f'1,P,{id},a.jpg,Point,"[1,1]",') for id in (1, 2)]
    found = bl.inspect_dataset(tables)
    assert (found.items, "count as one photo" in str(found.warnings)) == (2, False)
    with pytest.raises(bl.InputError, match="one photo, pass --group-column none"):
        load(tables, images=photos)
    assert len(load(tables, images=photos, columns={"group": "none"})[0]) == 1


def test_a_tag_that_ties_with_most_classes_is_named(inspect):
    labels = [(1, "Sponge"), (1, "VME taxon"), (2, "Coral"), (2, "VME taxon"), (3, "Coral"), (3, "Fish"), (4, "Coral")]
    labels += [(5, "Crab"), (5, "VME taxon")]
    lines = [BIIGLE, *(f',{label},1,a.jpg,Point,"[{x},1]",' for x, label in labels)]
    assert any("3 of the 4 ties" in each and "--drop-label 'VME taxon'" in each for each in inspect(*lines).warnings)
    assert (inspect(*lines).items, inspect(*lines, drop_labels="VME taxon").items) == (1, 4)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image,label,image_width,image_height,x,y", "{name}.jpg,P,{width},{height},{x},{y}"),
        ("image,label,ImageWidth,ImageHeight,x,y", "{name}.jpg,P,{width},{height},{x},{y}"),
        ("Name,Label,photo_width,photo_height,Column,Row", "{name}.jpg,P,{width},{height},{x},{y}"),
        ("image,label,width,height,x,y", "{name}.jpg,P,{width},{height},{x},{y}"),
        (BIIGLE, '1,P,,{name}.jpg,Point,"[{x},{y}]","{{""size"":9,""width"":{width},""height"":{height}}}"'),
    ],
)
def test_points_are_scaled_to_a_resized_photo_and_left_off_a_turned_one(photos, tmp_path, header, row):
    sizes = [("a", 4000, 3000), ("b", 600, 800), ("c", 800, 600)]
    rows = [row.format(name=name, width=w, height=h, x=x, y=250) for name, w, h in sizes for x in (100, 500)]
    data, said = load(written(tmp_path / "t.csv", header, *rows), images=photos)
    assert data.names.tolist() == ["a.jpg@50,20", "a.jpg@50,100", "c.jpg@250,100", "c.jpg@250,500"]
    assert data.left_out == {"Its image has another shape than the table states": ["b.jpg@250,100", "b.jpg@250,500"]}
    assert "not 4000 × 3000. Their points and regions are scaled" in said


def test_points_in_named_columns_are_scaled_too(photos, tmp_path):
    table = written(tmp_path / "t.csv", "image,label,u,v,image_width,image_height", "a.jpg,P,400,300,1600,1200")
    assert load(table, images=photos, columns={"x": "u", "y": "v"})[0].names.tolist() == ["a.jpg@150,200"]


def test_a_boxs_own_size_is_not_taken_for_its_photos(photos, tmp_path):
    table = written(tmp_path / "t.csv", "image,label,xmin,ymin,xmax,ymax,width,height", "a.jpg,P,10,20,50,50,40,30")
    data, said = load(table, images=photos)
    assert (data.places.tolist(), said) == ([[30, 35, 40, 30]], "")


def test_json_lines_keep_their_text_and_whole_numbers(photos, tmp_path):
    lines = ['{"image": "a.jpg", "label": "007", "date": 20310301}', "", '{"image": "b.jpg", "label": 3}']
    data, _ = load(written(tmp_path / "t.jsonl", *lines, '{"image": "c.jpg", "label": null}'), images=photos)
    assert (data.labels.tolist(), data.ids["date"].tolist()) == (["007", "3"], ["20310301", ""])
    assert data.left_out == {"Without a label": ["c.jpg"]}


def test_parquet_is_read_with_its_index_and_lists(photos, tmp_path):
    assert bl.inspect_dataset(CASES / "metadata.parquet").classes == {"kelp": 2, "sand": 2}
    table = pd.DataFrame({"image": ["a.jpg", "b.jpg"], "label": [3, None], "bbox": [[10, 20, 40, 20]] * 2})
    table.set_index("image").to_parquet(tmp_path / "t.parquet")
    data, _ = load(tmp_path / "t.parquet", images=photos)
    assert (data.labels.tolist(), data.places.tolist()) == (["3"], [[30, 30, 40, 20]])
    pd.DataFrame({"image": [{"bytes": b"x", "path": "a.jpg"}], "label": [0]}).to_parquet(tmp_path / "t.parquet")
    for path, cause in ((tmp_path / "t.parquet", "images themselves"), (written(tmp_path / "x.parquet", "x"), "valid")):
        with pytest.raises(bl.InputError, match=cause):
            load(path)


def test_a_format_that_is_not_read_is_not_blamed_on_its_encoding_alone(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"image,label\na.jpg,kelp\n", mtime=0))
    with pytest.raises(bl.InputError, match=r"t\.csv\.gz.*CSV"):
        load(tmp_path / "t.csv.gz")


def test_parquet_is_refused_for_bytes_and_not_for_a_columns_name(tmp_path):
    pd.DataFrame({"image": ["a.jpg"], "label": "P", "file.bytes": 3, "geometry": b"x"}).to_parquet(
        tmp_path / "t.parquet"
    )
    assert bl.inspect_dataset(tmp_path / "t.parquet").classes == {"P": 1}
    pd.DataFrame({"image": [b"\xff\xd8"], "label": "P"}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(bl.InputError, match=r"'image' .* holds bytes"):
        load(tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["metadata.jsonl", "label-studio.json", "coco.json", "metadata.parquet"])
def test_records_have_a_limit(monkeypatch, name):
    monkeypatch.setattr(records, "MOST_CELLS", 5)
    with pytest.raises(bl.InputError, match="limit of 5 cells"):
        load(CASES / name)


def test_label_studios_percents_become_pixels(photos):
    data, said = load(CASES / "label-studio.json", images=photos)
    assert (data.labels.tolist(), data.places[2].tolist(), said) == (
        ["kelp", "sand", "crab", "urchin"],
        [80 + 200 / 2, 120 + 60 / 2, 200, 60],
        "",
    )


def result(name="kind", id=None, size=(800, 600), **value):
    sides = dict(zip(("original_width", "original_height"), size, strict=False))
    return {"from_name": name, "value": value, **sides} | ({"id": id} if id else {})


def tasks(folder, *results, image="/data/upload/3/0f8a31bc-a.jpg", **more):
    task = {"id": 1, "data": {"photo": image, "site": "N"}, "annotations": [{"result": results}]} | more
    return written(folder / "t.json", json.dumps([task]))


@pytest.mark.parametrize(
    ("results", "place"),
    [
        ([result(x=50, y=10, width=25, height=10, rotation=90, rectanglelabels=["P"])], [370, 160, 60, 200]),
        ([result(x=50, y=50, radiusX=10, radiusY=5, rotation=90, ellipselabels=["P"])], [400, 300, 60, 160]),
        ([result(points=[[10, 10], [20, 10], [20, 30]], polygonlabels=["P"])], [120, 120, 80, 120]),
        ([result(x=100, y=50, width=0.5, keypointlabels=["P"])], [799, 300, 0, 0]),
        ([result(size=(), x=10, y=20, width=25, height=10, rectanglelabels=["P"])], [180, 150, 200, 60]),
        (
            [
                result("box", "r", x=0, y=0, width=5, height=5),
                result("l", "r", x=0, y=0, labels=["P"]),
                {"type": "relation"},
            ],
            [20, 15, 40, 30],
        ),
        ([result(taxonomy=[["Coral", "P"]]), result("note", text=["dim"])], [math.nan, math.nan, 0, 0]),
    ],
)
def test_label_studios_shapes(photos, tmp_path, results, place):
    data, said = load(tasks(tmp_path, *results), images=photos)
    assert (data.labels.tolist(), data.groups.tolist(), data.left_out, said) == (["P"], ["N"], {}, "")
    np.testing.assert_allclose(data.places, [place], atol=1e-4)


def test_label_studios_question_about_a_photo_is_no_class_of_its_regions(photos, tmp_path):
    table = tasks(tmp_path, result("quality", choices=["dim"]), result(x=5, y=5, keypointlabels=["P"]))
    data, said = load(table, images=photos)
    assert (data.labels.tolist(), said.count("also has 'quality'")) == (["P"], 1)
    assert load(table, images=photos, columns={"label": "quality"})[0].labels.tolist() == ["dim"]


def test_a_photo_is_found_by_the_name_that_label_studio_gave_its_upload(tmp_path):
    table = tasks(tmp_path, result(choices=["P"]), image="/data/upload/3/0f8a31bc-Dive_1_2.jpg")
    written(tmp_path / "Dive 1 (2).jpg")
    data, said = load(table)
    assert (files(data, tmp_path), said) == (["Dive 1 (2).jpg"], "")
    written(tmp_path / "Dive (1) 2.jpg")
    with pytest.raises(bl.InputError, match="absent"):
        load(table)


def test_label_studios_other_questions_predictions_and_skips_are_no_labels(tmp_path):
    def found(*results, columns=None, **more):
        return bl.inspect_dataset(tasks(tmp_path, *results, **more), columns=columns)

    both = result(choices=["P"]), result("quality", choices=["dim"])
    assert (found(*both).classes, "also has 'quality'" in found(*both).warnings[0]) == ({"P": 1}, True)
    assert found(*both, columns={"label": "quality"}).classes == {"dim": 1}
    assert list(found(result(choices=["P", "Q"])).left_out) == ["Its labels are tied"]
    assert list(found(predictions=[7, {"result": both[:1]}]).left_out) == ["Labelled by a machine"]
    assert list(found(annotations=[{"result": both[:1], "was_cancelled": True}]).left_out) == ["Without a label"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", '[{"image": "a.jpg", "choice": "P"}]', "not JSON-MIN"),
        ("t.json", '{"image": "a.jpg"}\n{"image": "b.jpg"}', r"end its name in \.jsonl"),
        ("t.json", '[{"data": {}, "annotations": [{"result": [{"value": {"rle": [1]}}]}]}]', "brush masks"),
        ("t.jsonl", '{"image": "a.jpg", "label": "P"}\n{"image": "b', "not valid JSON Lines"),
        ("t.jsonl", "[" * 200_000, "not valid JSON Lines"),
        ("t.jsonl", "", "is empty"),
        ("a.cpc", '"C:\\codes.txt","C:\\a.jpg",28800,21600,14400,10800\n0,21600', "CPCe"),
        ("data.yaml", "train: images/train\nnc: 2", "YOLO"),
    ],
    ids=lambda each: each[:20],
)
def test_other_files_are_refused_by_name(inspect, name, content, cause):
    with pytest.raises(bl.InputError, match=cause):
        inspect(content, name=name)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["images/train/a.jpg", "images/val/b.jpg", "labels/train/a.txt"], "YOLO"),
        (["train/images/a.jpg", "train/labels/a.txt", "valid/images/b.jpg"], "YOLO"),
        (["obj/a.jpg", "obj/a.txt"], "YOLO"),
        (["T1/a.jpg", "T1/a.cpc", "T2/b.jpg"], "CPCe"),
        (["kelp/a.jpg", "kelp/a.txt", "sand/b.jpg"], None),
    ],
)
def test_folders_with_a_file_of_labels_for_each_photo_are_refused_by_name(tmp_path, names, cause):
    for name in names:
        written(tmp_path / name)
    if cause is None:
        assert load(tmp_path)[0].labels.tolist() == ["kelp", "sand"]
    else:
        with pytest.raises(bl.InputError, match=cause):
            load(tmp_path)


def test_yolos_files_beside_the_photos_of_several_dives_are_refused(tmp_path):
    for dive in ("north", "south"):
        written(tmp_path / dive / "a.jpg")
    written(tmp_path / "south/a.txt", "3 0.5 0.5 0.1 0.1")
    with pytest.raises(bl.InputError, match="YOLO"):
        load(tmp_path)


def test_fifty_other_columns_stay_with_the_items(photos, tmp_path):
    header, row = ",".join(f"c{n}" for n in range(52)), "," + ",".join(map(str, range(1, 52)))
    data, said = load(written(tmp_path / "t.csv", f"image,label,id,{header}", f"a.jpg,P,9,{row}"), images=photos)
    assert (list(data.ids), data.ids["c7"].tolist()) == (["id", *(f"c{n}" for n in range(1, 50))], ["7"])
    assert "Only 50 other columns" in said and "not c50, c51." in said


def test_a_group_column_need_not_be_in_every_table(photos, tmp_path):
    train = written(tmp_path / "train.csv", "image,Art,Aux1", "a.jpg,P,North", "b.jpg,Q,South")
    export = written(tmp_path / "labels.csv", "image,label,decision,critical_k,source,group", "c.jpg,P,accept,,human,W")
    assert "'aux1'. Name the column with --group" in load([train, export], images=photos, columns={"label": "Art"})[1]
    data, said = load([train, export], images=photos, columns={"label": "Art", "group": "Aux1"})
    assert (data.groups.tolist(), data.labels.tolist(), said) == (["North", "South", "W"], list("PQP"), "")
    with pytest.raises(bl.InputError, match="has a column 'Aux2'"):
        load([train, export], images=photos, columns={"label": "Art", "group": "Aux2"})


@pytest.mark.parametrize("use", ["fit_survey", "compare"])
def test_a_column_that_float32_would_flatten_is_refused(tmp_path, use):
    x, y = np.c_[np.arange(40) % 3, 1.7e9 + np.arange(40.0), np.full(40, 1e12 + 1)], np.arange(40) % 2
    np.savez(tmp_path / "f.npz", features=x, labels=y)
    frame = pd.DataFrame(x, columns=["a", "time", "c"])
    for data, column in ((tmp_path / "f.npz", "number 1"), ((x.astype(int), y), "number 1"), ((frame, y), "'time'")):
        with pytest.raises(bl.InputError, match=f"{column}.*Subtract"):
            getattr(bl, use)(data)
    np.savez(tmp_path / "f.npz", features=x - [0, 1.7e9, 0], labels=y)
    assert bl.load_dataset(tmp_path / "f.npz").items[:, 1].tolist() == list(range(40))
