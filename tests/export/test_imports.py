"""What each tool would make of our exports. The checkers follow its rules, and share no code with the writers."""

import csv
import json
from collections import defaultdict

import pytest

import bayes_llcm as bl
from bayes_llcm.datasets.items import MACHINE
from bayes_llcm.datasets.reader import Reader
from bayes_llcm.survey.export.outputs import LOCAL_FILES, Output, formats_for
from bayes_llcm.survey.export.predictions import input_columns

CODES = {"Sponge": "11", "+Sand": "22", "Rubble": "33"}  # The source's labelset, with each label's id.
HEADER = "Name,Row,Column,Label,Annotator"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def coralnet_import(path, names):
    """The points that replace each image's own, as (row, column, code)."""
    images = defaultdict(list)
    for row in rows_of(path):
        assert row["Name"] in names, "CoralNet would skip this row in silence."
        code = row.get("Label", "")
        if number := row.get("Label ID"):
            (code,) = (code for code in CODES if CODES[code] == number)
        assert code in ("", *CODES) and len(code) <= 10, "CoralNet would reject the file."
        images[row["Name"]].append((int(row["Row"]), int(row["Column"]), code))
    assert all(len(points) <= 1000 for points in images.values())
    return dict(images)


def toolbox_import(path):
    """The label of each point that it keeps, and whether it is verified."""
    rows = [row for row in rows_of(path) if row["Label"]]
    for row, rank in ((row, rank) for row in rows for rank in (1, 2) if row[f"Machine suggestion {rank}"]):
        labels = {other["Label"] for other in rows if other["Name"] == row["Name"]}
        assert row[f"Machine suggestion {rank}"] in labels, "With only this image open, it would import nothing."
        assert 0 <= float(row[f"Machine confidence {rank}"]) <= 1
    return [(row["Label"], {"True": True, "False": False}[row.get("Verified", "True")]) for row in rows]


@pytest.fixture(scope="module")
def fit(reef, tiny_hub_model, tmp_path_factory):
    """Fits to the reef, as a table of `header` and `line`. Sponge is on the left, and on the right sand or rubble."""
    backbone, points = bl.load_backbone(tiny_hub_model), rows_of(reef / "annotations.csv")

    def run(header=HEADER, line="{Name},{Row},{Column},{code},Ana", rubble=0, **keywords):
        folder, lines = tmp_path_factory.mktemp("fit"), [header]
        for number, point in enumerate(points):
            code = "Sponge" if int(point["Column"]) < 30 else "Rubble" if number < rubble else "+Sand"
            lines.append(line.format(**point, code=code, id=CODES[code]))
        (folder / "t.csv").write_text("\n".join(lines))
        settings = {"backbone": backbone, "members": 3, "patch_size": 4, **keywords}
        bl.fit_survey(folder / "t.csv", images=reef, out=folder / "model", **settings)
        return folder / "model"

    return run


@pytest.fixture(scope="module")
def model(fit):
    return fit()


@pytest.fixture
def export(cli, reef, tmp_path):
    """Predicts for a table's lines, or with none for the photos, and returns what the command says."""

    def run(model, lines, *flags, form="coralnet", **status):
        (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
        data = [tmp_path / "t.csv", "--images", reef] if lines else [reef / "images"]
        return cli("predict", model, *data, "--out", tmp_path / "o.csv", "--format", form, *flags, **status).stderr

    return run


ALL = ("--machine-labels", "all")
TABLE = [
    HEADER,
    "DIVE0_1.JPG,5,5,Rubble,Ana",
    "dive0_2.png,5,5,Sponge,Ana",
    "DIVE0_1.JPG,9,9,Rubble,robot",
    "DIVE0_1.JPG,9,50,,",
    "gone.png,1,1,,",
]


def test_coralnet_gets_its_own_names_and_codes_for_only_the_images_that_change(export, model, reef, tmp_path):
    said = export(model, TABLE, *ALL)
    assert coralnet_import(tmp_path / "o.csv", ["DIVE0_1.JPG", "dive0_2.png", "gone.png"]) == {
        "DIVE0_1.JPG": [(5, 5, "Rubble"), (9, 9, "Sponge"), (9, 50, "+Sand")]
    }
    assert all(each in said for each in ("replaces every point", "would change: 2.", "'+Sand' for a formula"))
    assert "cannot be told" not in said
    again = bl.load_dataset(tmp_path / "o.csv", images=reef)
    assert (again.labels.tolist(), len(again.left_out["Labelled by a machine"])) == (["Rubble"], 2)
    assert Reader(tmp_path / "o.csv", {"images": reef}, labelled=False).rows.provenance.codes == set(CODES)


def test_a_name_keeps_the_form_in_which_macos_wrote_its_accent(cli, model, reef, tmp_path):
    name = "re\u0301cif.png"
    (tmp_path / "récif.png").write_bytes((reef / "images/dive0_1.png").read_bytes())
    (tmp_path / "t.csv").write_text(f"{HEADER}\n{name},9,9,,", "utf-8")
    cli("predict", model, tmp_path / "t.csv", "--out", tmp_path / "o.csv", "--format", "coralnet", *ALL)
    assert coralnet_import(tmp_path / "o.csv", [name]) == {name: [(9, 9, "Sponge")]}


def test_a_code_named_review_reads_back(export, model, reef, tmp_path):
    export(model, [HEADER, "dive0_1.png,9,9,Review,Ana", "dive0_1.png,9,50,,"], *ALL)
    with pytest.warns(bl.ResultWarning, match="'Review' is taken as a class"):
        assert bl.load_dataset(tmp_path / "o.csv", images=reef).labels.tolist() == ["Review"]


def test_the_default_says_that_it_delivers_no_predictions(export, model, tmp_path):
    said = export(model, TABLE)
    assert all(each in said for each in ("ignores suggestions", "--machine-labels accepted", "nothing to import"))
    assert coralnet_import(tmp_path / "o.csv", []) == {}
    assert "accepted changed nothing" in export(model, TABLE, "--machine-labels", "accepted", "--k", 1e12)


def test_new_photos_get_points_up_to_the_limit(export, model, reef, tmp_path):
    names = [path.name for path in (reef / "images").iterdir()]
    export(model, [], "--grid", 2, "--area", 0, 0, 1, 1)
    points = [(10, 15, ""), (10, 45, ""), (30, 15, ""), (30, 45, "")]
    assert coralnet_import(tmp_path / "o.csv", names) == dict.fromkeys(names, points)
    assert "allows 1,000" in export(model, [], "--grid", 32, status=2)
    crowded = [f"dive0_{photo}.png,{each // 50},{each % 50},," for photo in (1, 2) for each in range(999 + photo)]
    assert "limit: dive0_2.png" in export(model, [HEADER, *crowded], *ALL)
    assert list(coralnet_import(tmp_path / "o.csv", names)) == ["dive0_1.png"]


def test_a_renamed_class_gets_its_code_back_and_a_made_up_one_stays_blank(export, fit, tmp_path):
    model = fit(rubble=60, merge={"Sponge": "Porifera", "+Sand": "bottom", "Rubble": "bottom"})
    said = export(model, [HEADER, "dive0_1.png,9,9,,", "dive0_1.png,9,50,,"], *ALL)
    assert coralnet_import(tmp_path / "o.csv", ["dive0_1.png"]) == {"dive0_1.png": [(9, 9, "Sponge"), (9, 50, "")]}
    assert "these have none: bottom" in said


def test_ids_go_under_label_id(export, fit, reef, tmp_path):
    header = "Name,Row,Column,Label ID,Annotator"
    model = fit(header, "{Name},{Row},{Column},{id},Ana")
    export(model, [header, "dive0_1.png,9,9,33,Ana", "dive0_1.png,9,50,,"], *ALL)
    assert coralnet_import(tmp_path / "o.csv", ["dive0_1.png"]) == {"dive0_1.png": [(9, 9, "Rubble"), (9, 50, "+Sand")]}
    assert bl.load_dataset(tmp_path / "o.csv", images=reef).labels.tolist() == ["33"]
    both = [
        "Name,Row,Column,Label code,Label ID,Annotator",
        "dive0_1.png,9,50,Sponge,11,robot",
        "a.png,1,1,+Sand,22,Ana",
    ]
    export(model, both, *ALL)
    assert coralnet_import(tmp_path / "o.csv", ["dive0_1.png"]) == {"dive0_1.png": [(9, 50, "+Sand")]}
    export(model, [], "--grid", 2, "--sample", 1, *ALL)
    assert [row["Label ID"] for row in rows_of(tmp_path / "o.csv")] == ["11", "22"] * 2
    assert "Toolbox cannot import a file of Label ID" in export(model, [], "--grid", 2, "--sample", 1, *ALL)
    export(model, ["Name,Row,Column,Label,Patch Size", "dive0_1.png,9,9,Review,224"], *ALL)
    assert toolbox_import(tmp_path / "o.csv") == []


def test_a_model_that_knows_no_codes_writes_only_what_could_be_one(export, fit, tmp_path):
    model = fit("image,y,x,label,who", merge={"+Sand": "Coarse white sand"})
    said = export(model, ["image,x,y", "images/dive0_1.png,9,9", "images/dive0_1.png,50,9"], *ALL)
    assert coralnet_import(tmp_path / "o.csv", ["dive0_1.png"]) == {"dive0_1.png": [(9, 9, "Sponge"), (9, 50, "")]}
    assert "labelset has Sponge" in said


def test_labels_that_may_be_a_machines_are_written_back_with_a_warning(export, model):
    said = export(model, ["Name,Row,Column,Label", "dive0_1.png,9,9,Sponge", "dive0_1.png,9,50,"], *ALL)
    assert "writes 1 of those labels back" in said
    assert "has the label 'NA'" in export(model, [HEADER, "dive0_1.png,9,9,NA,NA", "dive0_1.png,9,50,,"], *ALL)


def test_the_toolbox_takes_only_peoples_labels_as_verified(export, model, tmp_path):
    lines = ["dive0_1.png,5,5,Encrusting sponge,True", "dive0_1.png,9,9,Review,True", "dive0_1.png,9,50,Rubble,False"]
    said = export(model, ["Name,Row,Column,Label,Verified", *lines], *ALL)
    assert toolbox_import(tmp_path / "o.csv") == [("Encrusting sponge", True), ("Sponge", False), ("+Sand", False)]
    assert "Only the Toolbox" in said


def test_the_toolbox_gets_only_suggestions_that_are_labels_of_the_image(export, model, tmp_path):
    lines = ["dive0_1.png,9,9,Review,True", "dive0_2.png,9,9,Review,True", "dive0_2.png,9,50,Review,True"]
    export(model, ["Name,Row,Column,Label,Verified", *lines], *ALL)
    assert len(toolbox_import(tmp_path / "o.csv")) == 3
    assert [row["Machine suggestion 2"] for row in rows_of(tmp_path / "o.csv")] == ["", "+Sand", "Sponge"]


def test_images_that_may_lose_unlabelled_points_in_coralnet_are_named(export, model):
    lines = [f"dive0_{photo}.png,{row},9,Rubble,robot" for photo, rows in ((1, 3), (2, 2)) for row in range(rows)]
    said = export(model, [HEADER, *lines], *ALL)
    assert "deletes any point" in said and "1 have fewer than the 3 points of others, such as dive0_2.png" in said


def test_label_studios_urls_always_have_a_folder(export, model, reef, tmp_path):
    """It serves nothing that lies directly in its document root."""
    for lines, flags in (([], ["--grid", 1]), (["image,x,y", "dive0_1.png,9,9"], [])):
        said = export(model, lines, *flags, form="label-studio")
        urls = [task["data"]["image"] for task in json.loads((tmp_path / "o.csv").read_text())]
        assert f"{LOCAL_FILES}images/dive0_1.png" in urls
        assert f"LOCAL_FILES_DOCUMENT_ROOT={reef.resolve()}," in said


def test_the_inputs_own_columns_reach_the_exports_and_read_back(export, model, reef, tmp_path):
    header = "image,x,y,Site,Survey date,confidence,Split,Empty"
    lines = [header, "dive0_1.png,9,9,North,2031-03-01,low,test,", "dive0_2.png,50,7,South,=1+1,,test,"]
    own = {"site": ["North", "South"], "survey_date": ["2031-03-01", "=1+1"], "input_confidence": ["low", ""]}
    export(model, lines, form="csv")
    frame = bl.predict_survey(model, tmp_path / "t.csv", images=reef)
    assert ({name: frame[name].tolist() for name in own}, "empty" in frame) == (own, False)
    assert rows_of(tmp_path / "o.csv")[1]["survey_date"] == "'=1+1"
    (tmp_path / "o.csv").rename(tmp_path / "table.csv")
    export(model, lines, form="label-studio")
    (tmp_path / "o.csv").rename(tmp_path / "tasks.json")
    for name in ("table.csv", "tasks.json"):
        again = Reader(tmp_path / name, {"images": reef}, labelled=False).rows
        assert {key: again.ids[key.replace("_", " ")].tolist() for key in own} == own
        assert (again.places[:, :2].tolist(), again.labels.tolist()) == ([[9, 9], [50, 7]], ["Sponge", "+Sand"])
        assert (again.groups.tolist(), set(again.splits), set(again.authority)) == (own["site"], {""}, {MACHINE})


def test_a_reviews_answers_become_codes(model, reef, tmp_path):
    lines = [f"dive0_{photo}.png,5,5,Rubble,{'robot' if photo == 3 else 'Ana'}" for photo in range(5)]
    (tmp_path / "t.csv").write_text("\n".join([HEADER, *lines]))
    reader = Reader(tmp_path / "t.csv", {"images": reef}, labelled=False)
    rows = input_columns(reader.rows)
    rows["given_label"][:4] = ["Sponge", "new class", "", "Rubble"]
    notes = Output(reader, "coralnet", "none", LOCAL_FILES, bl.load(model)).write(tmp_path / "o.csv", [rows])
    imported = coralnet_import(tmp_path / "o.csv", reader.rows.images)
    assert [code for ((_, _, code),) in imported.values()] == ["Sponge", "", "", "Rubble"]
    assert "these have none: new class" in " ".join(notes)
    assert formats_for(reader) == ["csv", "coralnet", "label-studio"]
    assert formats_for(Reader(reef / "images", {}, labelled=False)) == ["csv", "label-studio"]


def test_biigle_gets_each_annotations_id_and_the_id_of_its_new_label(export, fit, model, reef, tmp_path):
    header = "filename,shape_name,points,label_hierarchy,label_id,annotation_id"
    line = '{Name},Point,"[{Column},{Row}]",Seafloor > {code},{id},1'
    new = [header, 'dive0_1.png,Point,"[9,9]",Unknown,7,501', 'dive0_1.png,Point,"[50,9]",Unknown,7,502']

    def requests():
        return [(row["annotation_id"], row["label_id"], row["new_label_id"]) for row in rows_of(tmp_path / "o.csv")]

    assert "no ids for its classes" in export(model, new, form="csv")
    export(model := fit(header, line), new, form="csv")
    assert requests() == [("501", "7", "11"), ("502", "7", "22")]
    assert bl.predict_survey(model, tmp_path / "t.csv", images=reef)["new_label_id"].tolist() == ["11", "22"]
    assert "blank for bottom" in export(fit(header, line, merge={"+Sand": "bottom"}), new, form="csv")
    assert requests() == [("501", "7", "11"), ("502", "7", "")]


def test_a_targeted_point_is_still_one_when_read_back(export, model, reef, tmp_path):
    lines = ["point.media.key,point.x,point.y,point.is_targeted", "dive0_1,0.1,0.5,True", "dive0_1,0.9,0.5,False"]
    export(model, lines, form="csv")
    rows = Reader(tmp_path / "o.csv", {"images": reef}, labelled=False).rows
    assert (rows.targeted.tolist(), rows.labels.tolist()) == ([True, False], ["Sponge", "+Sand"])
