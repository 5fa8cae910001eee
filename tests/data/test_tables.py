import json
import re
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.datasets.tables import sheets

pytestmark = pytest.mark.filterwarnings("ignore:'NA' is taken|The hidden sheet|.* has no Annotator|.* rows become")
CLEAN = ["Name,Row,Column,Label", "a.jpg,2,3,éponge", "b.jpg,9,19,NA", "b.jpg,0,0,007"]
BIIGLE = "annotation_label_id,label_id,label_name,label_hierarchy,image_id,filename,shape_name,points,annotation_id"
SQUIDLE = (
    ",label.name,label.lineage_names,point.x,point.y,point.media.key,point.media.deployment.key,tag_names,needs_review"
)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for name in "abcdefgh":
        Image.new("RGB", (20, 10)).save(root / f"{name}.jpg")
    return root


@pytest.fixture
def load(photos, tmp_path):
    def write_and_load(*lines, **options):
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n", "utf-8")
        return bl.load_dataset(tmp_path / "table.csv", images=photos, **options)

    return write_and_load


def labelled(data):
    return dict(zip(data.names, data.labels, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "\r\n".join(CLEAN).encode("utf-8-sig"),
        "\r\n".join(["Moorea 2008", "", *CLEAN, ",,,", ""]).replace(",", ";").encode("cp1252"),
        "\n".join(CLEAN).replace(",", "\t").encode("utf-16"),
        "\n".join([" NAME , row,COLUMN , Label ", CLEAN[1], "", *CLEAN[2:]]).replace("2,3", "2.0, 3").encode(),
        "\n".join(["Name;Row;Column;Label", "A.JPG;2,0;3,0;e\u0301ponge", "b.jpg;9;19;NA", "b.jpg;0;0;007"]).encode(),
        "\n".join([*CLEAN[:2], CLEAN[0], *CLEAN[2:]]).encode(),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(photos, tmp_path, content):
    (tmp_path / "saved.csv").write_bytes(content)
    found = labelled(bl.load_dataset(tmp_path / "saved.csv", images=photos))
    assert {name.lower(): label for name, label in found.items()} == {
        "a.jpg@2,3": "éponge",
        "b.jpg@9,19": "NA",
        "b.jpg@0,0": "007",
    }


def test_a_workbook_reads_as_its_csv(load, photos, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Survey"], [], *(line.split(",") for line in CLEAN)]:
        book.active.append(
            [int(cell) if place in (1, 2) and cell.isdigit() else cell for place, cell in enumerate(row)]
        )
    old = book.copy_worksheet(book.active)
    old.sheet_state, old["D4"] = "hidden", "outdated"
    book.save(tmp_path / "table.xlsx")
    assert labelled(bl.load_dataset(tmp_path / "table.xlsx", images=photos)) == labelled(load(*CLEAN))


def test_points_at_the_corners_get_full_patches_and_those_outside_are_refused_by_line(load):
    data = load(CLEAN[0], *(f"a.jpg,{place},x" for place in ("0,0", "9,19", "10,0", "-1,0")), patch_size=32)
    assert [item.decode().size for item in data.items] == [(32, 32)] * 2
    assert data.left_out == {
        "The point is outside its image": ["a.jpg@10,0 (line 4 of table.csv)", "a.jpg@-1,0 (line 5 of table.csv)"]
    }


@pytest.mark.parametrize(
    ("column", "person", "machines"),
    [("Annotator", "Ana", ["robot", "Alleviate"]), ("Verified", "True", ["False", "0"])],
)
def test_machine_labels_are_not_truth(load, column, person, machines):
    rows = [f"a.jpg,1,1,sand,{person}", *(f"a.jpg,{row},1,rock,{who}" for row in (1, 2) for who in machines)]
    data = load(f"Name,Row,Column,Label code,{column}", *rows)
    assert (labelled(data), data.left_out) == ({"a.jpg@1,1": "sand"}, {"Labelled by a machine": ["a.jpg@2,1"]})


def test_biigle_archives_with_shapes_hierarchies_and_empty_volumes(photos, tmp_path):
    rows = [
        '1,5,Brown,Algae > Brown,1,a.jpg,Point,"[20,10]",1',
        '2,6,Brown,Sponge > Brown,1,a.jpg,Circle,"[8,5,3]",2',
        '3,7,Crab,Animal > Crustacea > Crab,2,b.jpg,Polygon,"[2,2,12,2,12,6]",3',
    ]
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr("../1-volume.csv", "\n".join([BIIGLE, *rows]))
        archive.writestr("2-empty.csv", BIIGLE)
    (tmp_path / "two.csv").write_text(BIIGLE)
    data = bl.load_dataset([tmp_path / "one.zip", tmp_path / "two.csv"], images=photos, patch_size=4)
    assert data.labels.tolist() == ["Algae > Brown", "Sponge > Brown", "Crab"]
    assert [item.boxes for item in data.items] == [((17, 7, 21, 11),), ((5, 2, 11, 8),), ((2, -1, 12, 9),)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.zip", "two.csv"]


def test_a_majority_wins_a_tie_is_listed_and_a_merge_can_end_it(load, tmp_path):
    header = "image_label_id,filename,label_name,label_hierarchy"
    votes = [("a", "Sand"), ("a", "Rock"), ("a", "Sand"), ("b", "Coral > Hard"), ("b", "Coral > Soft")]
    rows = [f"{row},{image}.jpg,{label.split()[-1]},{label}" for row, (image, label) in enumerate(votes)]
    assert labelled(data := load(header, *rows)) == {"a.jpg": "Sand"}
    assert data.left_out == {"Its labels are tied": ["b.jpg (line 5 of table.csv)"]}
    assert labelled(load(header, *rows, level=1)) == {"a.jpg": "Sand", "b.jpg": "Coral"}
    (tmp_path / "merge.csv").write_text("label;class\nCoral;Alive\nSand;Bare\n")
    assert labelled(load(header, *rows, merge=tmp_path / "merge.csv")) == {"a.jpg": "Bare", "b.jpg": "Alive"}


def test_squidle_fractions_primary_labels_and_whole_frames(load):
    rows = [
        '0,Sand,Substrate > Sand,"0,5","0,5",a,dive1,Secondary,False',
        "1,Rock,Substrate > Rock,0.5,0.5,a,dive1,Primary,False",
        "2,Sand,Substrate > Sand,1.0,1.0,a,dive1,,False",
        "3,Rock,Substrate > Rock,,,b,dive2,,False",
        "4,,,0.1,0.1,b,dive2,,False",
    ]
    data = load(SQUIDLE, *rows)
    assert labelled(data) == {"a@5,10": "Rock", "a@9,19": "Sand", "b": "Rock"}
    assert (data.groups.tolist(), data.left_out) == (["dive1", "dive1", "dive2"], {"Without a label": ["b@1,2"]})


def test_rows_that_need_review_only_train(load):
    rows = [f"0,{label},{label},0.{x},0.5,{key},,,{x > 2}" for key in "abcdefgh" for x, label in enumerate("PQPQ", 1)]
    data = load(SQUIDLE, *rows).with_splits()
    assert [len(data.part(split)) / len(set(data.part(split).groups)) for split in ("train", "validation", "test")] == [
        4,
        2,
        2,
    ]


def test_flags_name_any_columns_and_an_absent_image_is_reported(load):
    data = load(
        "Foto,Art,Tauchgang",
        r"D:\survey\a.jpg,1,x",
        "gone.jpg,2,y",
        columns={"image": "Foto", "label": "art", "group": "Tauchgang"},
    )
    assert (data.labels.tolist(), data.groups.tolist(), data.left_out) == (
        ["1"],
        ["x"],
        {"Its image is absent": ["gone.jpg"]},
    )


def test_one_name_in_two_folders_is_ambiguous_until_the_table_tells_them_apart(tmp_path):
    for dive in ("dive1", "dive2"):
        (tmp_path / dive).mkdir()
        (tmp_path / dive / "a.jpg").touch()
    (tmp_path / "t.csv").write_text("image,label\na.jpg,x")
    with pytest.raises(bl.InputError, match=r"ambiguous.*dive1/a\.jpg and dive2/a\.jpg"):
        bl.load_dataset(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("image,label,dive\ndive2/a.jpg,x,\na.jpg,y,dive1")
    assert [item.path.parent.name for item in bl.load_dataset(tmp_path / "t.csv").items] == ["dive2", "dive1"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([",Label_ID,Name,Short_Code", "0,59,Acropora,Acrop"], "list of label names"),
        (["Sand", "Rock"], "list of label names"),
        ([CLEAN[0]], "no rows"),
        ([CLEAN[0], 'a.jpg,"1,234",3,x'], "Line 2 .* decimals or thousands"),
        (["image;label;x;y", "a.jpg;x;1.200;3,5"], "Line 2 .* decimals or thousands"),
        ([CLEAN[0], "a.jpg,1,3,x", "a.jpg,one,3,x"], "Line 3 .* plain number"),
        ([CLEAN[0], "a.jpg,1,3,x,y"], "Line 2 .* 5 cells"),
        (["image,x,y,label", "a.jpg,0.5,0.5,x"], "fractions"),
        (["image,label,label", "a.jpg,x,y"], "two columns"),
        (["image,x,y,label,split", "a.jpg,1,1,x,train", "a.jpg,2,2,x,test"], "two splits .*line 3"),
        (["foto,art", "a.jpg,x"], "--image-column"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(load, lines, cause):
    with pytest.raises(bl.InputError, match=cause):
        load(*lines)


def test_an_archive_or_table_over_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as archive:
        archive.writestr("a.csv", "image,label")
        archive.filelist[0].file_size = sheets.MOST_BYTES + 1
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(sheets.MOST_BYTES + 1)
    for name in ("large.zip", "large.csv"):
        with pytest.raises(bl.InputError, match="limit of 4 GiB"):
            bl.load_dataset(tmp_path / name)


SAMPLES = [
    "\n".join(CLEAN),
    BIIGLE + '\n1,5,A,X > A,1,a.jpg,Point,"[2,1]",1\n2,6,B,B,1,b.jpg,Circle,"[8,5,3]",2',
    SQUIDLE + "\n0,A,A,0.5,0.5,a,d,Primary,False\n1,B,B,,,b,d,,True",
    "image,label,split,x,y\na.jpg,A,train,1,2\nb.jpg,B,test,3,4",
]
PIECES = st.sampled_from([b'"', b",", b";", b"\n", b"\r", b"[", b"]", b"-", b"1e99", b"nan", b"\0", b" > ", b"/", b"'"])


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
@settings(max_examples=250)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 9), PIECES | st.binary(max_size=4)), max_size=3),
)
def test_any_table_gives_a_result_or_our_error(photos, sample, edits):
    content = sample.encode()
    for back, length, noise in edits:
        start = len(content) - back % (len(content) + 1)
        content = content[:start] + noise + content[start + length :]
    (photos / "mangled.csv").write_bytes(content)
    try:
        data = bl.load_dataset(photos / "mangled.csv", patch_size=4)
    except bl.InputError as error:
        assert "mangled.csv" in str(error) or "ambiguous" in str(error)
    else:
        assert all(data.labels)
        assert all(min(item.decode().size) > 0 for item in data.items)


def test_inspect_needs_no_images(cli, reef, tmp_path):
    lines = (reef / "annotations.csv").read_text("utf-8") + "new.png,1,1,rock,robot\nnew.png,2,2,,\n"
    (tmp_path / "alone.csv").write_text(lines, "utf-8")
    found = json.loads(cli("inspect", tmp_path / "alone.csv", "--json").stdout)
    assert found["classes"] == {"=sand": 100, "éponge": 99, "rare": 1}
    assert [found[key] for key in ("items", "unlabelled", "missing_images", "rare_classes")] == [200, 2, 21, ["rare"]]
    assert "of which 1 are missing" in cli("inspect", tmp_path / "alone.csv", "--images", reef).stdout


@pytest.mark.parametrize(("pattern", "unit"), [(None, r"_(\d+)\."), (r"dive(\d)", r"dive(\d)")])
@pytest.mark.parametrize("seed", range(4))
def test_no_photo_or_dive_is_in_two_splits(reef, pattern, unit, seed):
    data = bl.load_dataset(reef / "annotations.csv", group_pattern=pattern).with_splits(seed)
    units = [re.search(unit, name)[1] for name in data.names]
    assert set(data.splits) == {"train", "validation", "test"}
    assert len(set(zip(units, data.splits, strict=True))) == len(set(units))


def test_one_dive_is_split_by_photo_with_a_warning(reef):
    with pytest.warns(bl.ResultWarning, match="split by photo"):
        data = bl.load_dataset(reef / "annotations.csv", group_pattern="dive").with_splits()
    assert len({(name.partition("@")[0], split) for name, split in zip(data.names, data.splits, strict=True)}) == 20


def test_features_come_from_an_npz_without_pickle(tmp_path):
    x = np.asfortranarray(np.arange(12.0).reshape(4, 3))
    np.savez_compressed(tmp_path / "ok.npz", X=x, y=[0, 1, 0, 1], groups=list("aabb"))
    data = bl.load_dataset(tmp_path / "ok.npz")
    assert (data.items.tolist(), data.labels.tolist(), data.groups.tolist()) == (x.tolist(), list("0101"), list("aabb"))
    for labels, cause in ((np.array(list("abab"), dtype=object), "could run code"), ([0, 1], "each of its 4 items")):
        np.savez(tmp_path / "bad.npz", features=x, labels=labels)
        with pytest.raises(bl.InputError, match=cause):
            bl.load_dataset(tmp_path / "bad.npz")


def test_a_missing_photo_never_takes_another_dives(tmp_path):
    (tmp_path / "dive1").mkdir()
    (tmp_path / "dive1/a.jpg").touch()
    for rows in ("dive1/a.jpg,x,\ndive2/a.jpg,y,", "a.jpg,x,dive1\na.jpg,y,dive2"):
        (tmp_path / "t.csv").write_text(f"image,label,dive\n{rows}")
        data = bl.load_dataset(tmp_path / "t.csv")
        assert (data.labels.tolist(), list(data.left_out)) == (["x"], ["Its image is absent"])


def test_singletons_pin_no_dive_and_two_dives_are_too_few(load):
    rows = [
        f"{key}.jpg,1,{x},{label},d{n // 2}"
        for n, key in enumerate("abcdefgh")
        for x, label in enumerate(["P", "Q", f"only{n}"])
    ]
    data = load(f"{CLEAN[0]},Dive", *rows).with_splits()
    assert len(set(zip(data.groups, data.splits, strict=True))) == 4
    assert len(data.left_out) == 4
    with pytest.raises(bl.InputError, match="too few dives"):
        load(f"{CLEAN[0]},Dive", *rows[:12]).with_splits()


def test_a_title_is_not_the_header_and_a_column_can_be_turned_off(load):
    assert load("File,class,,", *CLEAN).names.tolist()[0] == "a.jpg@2,3"
    assert load("image,label,x,y", "a.jpg,P,11.2,3.7", columns={"x": "none"}).names.tolist() == ["a.jpg"]
