"""Tables in the shapes of real exports. The rows are invented."""

import io
import json
import math
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.datasets.classes import class_ids, classified
from bayes_llcm.datasets.items import count_toward_cover, make_items, texts
from bayes_llcm.datasets.reader import Reader
from bayes_llcm.datasets.votes import vote
from bayes_llcm.errors import recorded_warnings

BIIGLE = "label_id,label_name,label_hierarchy,filename,shape_name,points,attributes"
OURS = "item,label,critical_k,decision,source"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for name in ("a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.PNG"):
        Image.new("RGB", (200, 100)).save(root / name)
    return root


def load(path, **options):
    """The items, and all that was said of them."""
    with recorded_warnings(silence=bl.ResultWarning) as said:
        return bl.load_dataset(path, **options), "\n".join(said)


@pytest.fixture
def read(photos, tmp_path):
    def write_and_load(*lines, name="t.csv", saved_as="utf-8", **options):
        (tmp_path / name).write_bytes(("\n".join(lines) + "\n").encode(saved_as))
        return load(tmp_path / name, images=photos, **options)

    return write_and_load


def labelled(data):
    return dict(zip(data.names, data.labels, strict=True))


def test_the_toolboxs_review_is_no_label_and_its_shapes_are_regions(read):
    rows = ["a.jpg,70,100,40,Polygon,coral", "a.jpg,20,20,224,Patch,kelp", "a.jpg,9,9,224,Patch,Review"]
    data, said = read("Name,Row,Column,Patch Size,Annotation Type,Label,Verified", *(f"{row},TRUE" for row in rows))
    assert (data.places.tolist(), data.shapes.tolist()) == ([[100, 70, 40, 40], [20, 20, 0, 0]], ["region", "point"])
    assert (count_toward_cover(data).tolist(), said) == ([False, True], "")
    assert data.left_out == {"Without a label": ["a.jpg@9,9"]}


def test_a_shape_without_its_size_is_mentioned(read):
    data, said = read("Name,Row,Column,Annotation Type,Label,Verified", "a.jpg,70,100,Polygon,coral,True")
    assert (count_toward_cover(data).tolist(), "no Patch Size, as on line 2" in said) == ([False], True)


@pytest.mark.parametrize("header", ["image,y,x,label,note", "Name,Row,Column,Label,Annotator"])
def test_points_that_may_not_be_random_are_left_out_of_cover_or_mentioned(read, header):
    rows = ["a.jpg,1,1,P,Ana,True", "a.jpg,2,2,Q,Ana,False"]
    data, said = read(f"{header},is_targeted", *rows)
    assert (count_toward_cover(data).tolist(), said) == ([False, True], "")
    for column in ("targeted", "Random", "is_random"):
        assert "Add a column is_targeted" in read(f"{header},{column}", *rows)[1]
    assert not read(f"{header},random", "a.jpg,1,1,P,Ana,0.731")[1]


def test_a_dive_whose_site_is_blank_on_some_rows_is_not_parted(read):
    rows = ["a.jpg,P,North,1", "b.jpg,P,South,1", "c.jpg,Q,North,2", "d.jpg,Q,,2"]
    assert read("image,label,site,dive", *rows)[0].groups.tolist() == ["North/1", "South/1", "2", "2"]
    data, said = read("image,label,site,dive", *rows[:3], "d.jpg,Q,,1")
    assert (data.groups.tolist(), "some rows leave blank" in said) == (["1", "1", "2", "1"], True)


def test_the_advice_for_a_code_named_review_keeps_it(read):
    assert "head the column Label code" in read("Name,Row,Column,Label", "a.jpg,1,1,Review", "a.jpg,2,2,Sand")[1]
    assert read("Name,Row,Column,Label code", "a.jpg,1,1,Review")[0].labels.tolist() == ["Review"]


@pytest.mark.parametrize(
    ("column", "is_class", "is_said"),
    [("Annotator", True, True), ("Label ID", True, True), ("Long Label", False, False), ("Note", False, True)],
)
def test_review_is_a_code_only_in_coralnets_own_table(read, column, is_class, is_said):
    data, said = read(f"Name,Row,Column,Label,{column}", "a.jpg,1,1,Review,7", "a.jpg,2,2,Sand,8")
    assert ("Review" in data.labels, "'Review' is taken as" in said) == (is_class, is_said)


@pytest.mark.parametrize(
    ("header", "row", "sign"),
    [
        ("Name,Row,Column,Label", "1,1,sand", "no Annotator column"),
        ("image,label,annotator", "sand,model_v2", "annotator 'model_v2'"),
        ("image,label,Verified", "sand,FALSE", "verified 'FALSE'"),
        ("image,label,confidence", "sand,0.62", "confidence '0.62'"),
        ("image,label,is_machine", "sand,1", "is machine '1'"),
        ("point.media.key,label.name,likelihood", "sand,0.5", "likelihood"),
        ("Name,Row,Column,Label,Annotator", "1,1,sand,NA", "or an empty one"),
        ("Name,Row,Column,Label,Annotator", "1,1,sand,YOLOv8", "annotator 'YOLOv8'"),
        ("Name,Row,Column,Label,Annotator,Confirmed?", "1,1,sand,Ana,No", "confirmed? 'No'"),
        ("image,label,Machine confidence 1", "sand,62", "confidence 1 '62'"),
        ("image,label,Confidence (%)", "sand,62", "'62'"),
        ("image,label,isGroundTruth", "sand,0", "'0'"),
        ("image,label,model_name", "sand,v3", "'v3'"),
        ("image,label,identificationVerificationStatus", "sand,PredictedByMachine", "PredictedByMachine"),
        ("image,label,label_type", "sand,machine", "label type 'machine'"),
        ("image,label,Origin of label", "sand,model", "origin of label 'model'"),
        ("image,label,type", "sand,automatic", "type 'automatic'"),
        ("image,label,source", "sand,pseudo-label", "source 'pseudo-label'"),
        ("image,label,type", "sand,Pseudodiploria", None),
        ("image,label,camera_model,bleaching_status,bleaching_score", "sand,TG-6,pale,3", None),
        ("image,label,annotator,verified,confidence", "sand,Aisha,yes,1.0", None),
        ("Name,Row,Column,Label,Annotator,Machine confidence 1", "1,1,sand,Ana,62", None),
    ],
)
def test_labels_that_may_be_a_machines_get_a_warning(read, header, row, sign):
    data, said = read(header, f"a.jpg,{row}")
    assert (data.labels.tolist(), said) == (["sand"], data.provenance.maybe_machine)
    assert sign in said if sign else not said


def test_only_labelled_rows_can_be_a_machines_and_a_blank_is_not_verified(read):
    assert not read("image,label,score", "a.jpg,P,1", "b.jpg,,0.4")[1]
    assert not read("image,label,verified", "a.jpg,P,", "b.jpg,P,")[1]
    assert "Line 3" in read("image,label,verified", "a.jpg,P,yes", "b.jpg,P,")[1]


@pytest.mark.parametrize("label", ["NA", "No label", "not_annotated", "Unclassified", "needs review", "?", "[]"])
def test_a_placeholder_is_a_class_until_it_is_dropped(read, label):
    lines = ["image,label", "a.jpg,P", f"b.jpg,{label}"]
    assert f"{label!r} is taken as a class. If it means no label, leave it out with --drop-label" in read(*lines)[1]
    data, said = read(*lines, drop_labels=label)
    assert (data.labels.tolist(), said) == (["P"], "")


@pytest.mark.parametrize(
    "error", ["Coral > #REF!", "#REF!", "#N/A", "#NAME?", "#DIV/0!", "#BEZUG!", "#¡VALOR!", "Err:502"]
)
def test_a_spreadsheet_error_is_no_class(read, error):
    data, said = read("image,label", "a.jpg,#1", f"b.jpg,{error}")
    assert (labelled(data), data.left_out) == ({"a.jpg": "#1"}, {"Without a label": ["b.jpg"]})
    assert f"{error} on line 3" in said


def test_a_dropped_label_takes_its_descendants_and_has_no_vote(read, cli, tmp_path):
    rows = ["a.jpg,Junk > Blur", "b.jpg,Junk", "b.jpg,Sand", "c.jpg,Tape", "d.jpg,Coral > Blur"]
    data, _ = read("image,label", *rows, merge={"Tape": "Gear"}, drop_labels=["Junk", "Gear"])
    assert labelled(data) == {"b.jpg": "Sand", "d.jpg": "Blur"}
    assert data.left_out == {"Its label was dropped": ["a.jpg", "c.jpg"]}
    found = json.loads(cli("inspect", tmp_path / "t.csv", "--drop-label", "Junk", "--json").stdout)
    assert found["classes"] == {"Sand": 1, "Tape": 1, "Blur": 1}


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("width,height,xmin,ymin,xmax,ymax", "200,100,10,20,50,40", {}),
        ("X2,Y2,X1,Y1", "50,40,10,20", {}),
        ("bbox_x,bbox_y,bbox_width,bbox_height,width,height", "10,20,40,20,200,100", {}),
        ("left,top,width,height", "10,20,40,20", {}),
        ("x,y,w,h", "10,20,40,20", {}),
        ("bbox", '"[10, 20, 40, 20]"', {}),
        ("bounding_box", '"(10, 20, 40, 20)"', {}),
        ("bbox", "[10 20 40 20]", {}),
        ("top_left_x,top_left_y,bottom_right_x,bottom_right_y", "10,20,50,40", {}),
        ("min_row,min_col,max_row,max_col", "20,10,40,50", {}),
        ("xmin_px,ymin_px,xmax_px,ymax_px", "10,20,50,40", {}),
        ("x,y,x2,y2", "10,20,50,40", {}),
        ("cx,cy,w,h", "30,30,40,20", {"columns": {"x": "cx", "y": "cy", "width": "w", "height": "h"}}),
        ("x_center,y_center,width,height", "0.15,0.3,0.2,0.2", {"fractions": True}),
        ("L,O,B,H", "10,20,40,20", {"columns": {"x": "L", "y": "O", "width": "B", "height": "H"}}),
    ],
)
def test_a_box_is_a_region_however_it_is_written(read, header, cells, options):
    data, _ = read(f"filename,class,{header}", f"a.jpg,goby,{cells}", **options)
    assert (data.places.tolist(), data.shapes.tolist()) == ([pytest.approx([30, 30, 40, 20])], ["region"])


def test_a_box_of_zeros_is_no_box(read):
    data, said = read("image,label,xmin,ymin,xmax,ymax", "a.jpg,empty,0,0,0,0", "b.jpg,goby,0,0,9,9")
    assert (data.shapes.tolist(), "as on line 2" in said) == (["image", "region"], True)


@pytest.mark.parametrize("header", ["width,height,x1,y1,x2,y2", "image_width,image_height,x,y,u,v"])
def test_places_that_were_measured_on_another_size_get_a_warning(read, header):
    rows = ["a.jpg,P,200,100,1,2,3,4", "b.jpg,P,100,200,1,2,3,4", "c.jpg,P,,,1,2,3,4"]
    assert "says: 1. b.jpg is stored as 200 × 100, not 100 × 200" in read(f"image,label,{header}", *rows)[1]


@pytest.mark.parametrize(
    ("header", "cells", "role", "mention"),
    [
        ("X coordinate,Y coordinate", "1,2", "x", "whole images, but their coordinates could be in 'x coordinate' or"),
        ("x1,y1,x2,y2,x3,y3", "1,1,9,1,9,9", "x", "whole images"),
        ("polygon", '"[[1,1],[9,1],[9,9]]"', "x", "'polygon'"),
        ("x,y,radius", "5,5,3", "x", "taken as points, but their coordinates could be in 'radius'"),
        ("set", "test", "split", "without splits, but they could be in 'set'"),
        ("Aux1", "North", "group", "could be in 'aux1'"),
        ("sequence_id", "7", "group", "could be in 'sequence id'"),
    ],
)
def test_a_column_that_may_matter_is_named_until_its_flag_is_given(read, header, cells, role, mention):
    lines = [f"image,label,{header}", f"a.jpg,P,{cells}"]
    assert mention in read(*lines)[1]
    assert not read(*lines, columns={role: "none"})[1]


def test_other_columns_are_not_named(read):
    header = "image,label,utm_x,utm_y,points,Aux1,taxonomic_status,x_resolution,y_resolution,class_id"
    assert not read(header, "a.jpg,P,500100,6100200,50,,valid,300,300,4")[1]
    assert not read("image,label,cruise", "a.jpg,P,1", group_pattern="^.")[1]


def test_a_plain_tables_targeted_points_stay_out_of_cover(read):
    data, _ = read("image,label,x,y,is_targeted", "a.jpg,P,1,1,TRUE", "a.jpg,P,2,2,FALSE")
    assert count_toward_cover(data).tolist() == [False, True]


def test_a_photos_size_beside_points_is_no_box(read):
    data, said = read("image,label,x,y,width,height", "a.jpg,P,1,2,200,100", "b.jpg,Q,3,4,200,100")
    assert (data.shapes.tolist(), "taken as the photo's" in said) == (["point"] * 2, True)


def test_fractions_come_by_a_flag_and_may_touch_the_far_edge(read):
    data, said = read("image,label,x,y", "a.jpg,P,0.25,0.5", "a.jpg,Q,1,1", fractions=True)
    assert (data.names.tolist(), said) == (["a.jpg@50,50", "a.jpg@99,199"], "")


def coco(*annotations):
    images = [{"id": 1, "file_name": "a.jpg", "location": "N"}, {"id": 2, "file_name": "b.jpg", "location": "S"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "éponge"}]})


def test_coco_gives_regions_and_lists_images_without_any(read):
    box, outline = {"bbox": [10, 10, 40, 30]}, {"segmentation": [[0, 0, 20, 0, 20, 10]]}
    content = coco(*({"id": id, "image_id": 1, "category_id": 7} | each for id, each in enumerate([box, outline])))
    data, said = read(content, name="t.json", saved_as="utf-8-sig")
    assert (data.places.tolist(), data.labels.tolist()) == ([[30, 25, 40, 30], [10, 5, 20, 10]], ["éponge"] * 2)
    assert (data.groups.tolist(), data.left_out, said) == (["N", "N"], {"Without a label": ["b.jpg"]}, "")


def test_coco_tells_namesakes_apart_and_places_keypoints(read):
    categories = [{"id": id, "name": "Brown", "supercategory": parent} for id, parent in enumerate(["Alga", "Sponge"])]
    places = [{"keypoints": [30, 40, 2, 0, 0, 0]}, {"bbox": [0, 0, 0, 0]}]
    annotations = [{"image_id": 1, "category_id": id} | place for id, place in enumerate(places)]
    images = [{"id": 1, "file_name": "a.jpg", "width": 400, "height": 200}]
    data, said = read(
        json.dumps({"images": images, "annotations": annotations, "categories": categories}), name="t.json"
    )
    assert labelled(data) == {"a.jpg@20,15": "Alga > Brown", "a.jpg": "Sponge > Brown"}
    assert "not 400 × 200" in said and "\n" not in said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (coco({"image_id": 9}), "Annotation 1 .* image 9"),
        (coco({"image_id": 1, "category_id": 8}), "Annotation 1 .* category 8"),
        (coco({"image_id": 1, "bbox": [1, 2]}), "left, top, width, height"),
        ('[{"data": 1}]', "not COCO"),
        ('{"images": [', "not valid JSON"),
    ],
)
def test_json_that_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(bl.InputError, match=cause):
        read(content, name="t.json")


def test_older_squidle_headers_and_targeted_points(read):
    header = ",media_key,class_id,label_id,deployment_key,class_name,x,y,is_targeted"
    rows = ["0,a.jpg ,7,101,A,sponge,0.25,0.5,False", "1,a.jpg,8,102,A,urchin,0.75,0.1,True", "2,b,7,103,B,sponge,,,"]
    data, said = read(header, *rows)
    assert (data.names.tolist(), data.groups.tolist(), said) == (["a.jpg@50,50", "a.jpg@10,150", "b"], list("AAB"), "")
    assert (count_toward_cover(data).tolist(), class_ids(data)) == ([True, False, True], {"sponge": "7", "urchin": "8"})


def test_squidle_points_that_were_turned_into_pixels(read):
    data, said = read("media_key,class_name,x,y", "a,P,50,40", "a,P,1,1", "a,P,7,9")
    assert (data.names.tolist(), "taken as pixels" in said) == (["a@40,50", "a@1,1", "a@9,7"], True)


def test_benthicnets_points_are_cut_from_inside_a_tar(tmp_path):
    photo = Image.new("RGB", (40, 20), "red")
    photo.paste("blue", (20, 0, 40, 20))
    photo.save(tmp_path / "p.png")
    with tarfile.open(tmp_path / "Bank.tar", "w") as tar:
        tar.add(tmp_path / "p.png", "Bank/s1/p.png")
    header = "dataset,site,image,annotation_column,annotation_row,catami_substrate"
    rows = ["0.25,0.5,Soft", "0.25,0.5,Soft > Sand", "0.75,0.5,[Hard; Hard > Rock]"]
    (tmp_path / "t.csv").write_text("\n".join([header, *(f"Bank,s1,p,{row}" for row in rows)]))
    data, _ = load(tmp_path / "t.csv", patch_size=4)
    assert labelled(data) == {"Bank/s1/p@10,10": "Sand", "Bank/s1/p@10,30": "Rock"}
    assert bl.extract_features(None, data.items).reshape(2, 3, 16).mean(2).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_a_comparison_finds_its_points_inside_a_tar_again(benthicnet, tiny_hub_model, tmp_path):
    lines = benthicnet.read_text("utf-8").splitlines()
    rows = [f"{lines[0]},annotation_column,annotation_row", *(f"{line},0.25,0.5" for line in lines[31:])]
    (tmp_path / "t.csv").write_text("\n".join(rows), "utf-8")
    reading = {"images": benthicnet.parent, "patch_size": 4}
    made = bl.compare(tmp_path / "t.csv", ["single-head"], backbone=tiny_hub_model, out=tmp_path / "out", **reading)
    opened = bl.Comparison.open(tmp_path / "out")
    assert opened.data.names.tolist() == made.data.names.tolist()
    assert [each.decode() for each in opened.data.items] == [each.decode() for each in made.data.items]
    assert opened.data.items[0].decode().size == (4, 4)


def test_a_tilted_ellipse_is_cropped_by_its_outline(read):
    centre, turn = np.array([100, 50]), np.array([[0.8, 0.6], [-0.6, 0.8]])
    angles = np.linspace(0, 2 * math.pi, 4001)
    outline = centre + np.c_[30 * np.cos(angles), 20 * np.sin(angles)] @ turn
    data, _ = read(BIIGLE, f'1,A,A,a.jpg,Ellipse,"{outline[:-1:1000].ravel().tolist()}",')
    assert data.places[0] == pytest.approx([*centre, *np.ptp(outline, axis=0)], abs=0.01)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["A", "A > b", "A > b > c", "A > d", "E"])), min_size=1))
def test_a_label_beats_its_ancestors_and_takes_their_votes(ballots):
    item_of = np.unique([item for item, _ in ballots], return_inverse=True)[1]
    labels = texts(label for _, label in ballots)
    rows, _ = classified(make_items("", [], labels, labels=labels), {}, None, ())
    for item, winner in enumerate(vote(rows, item_of).labels):
        cast = labels[item_of == item]
        support = Counter({label: sum(label.startswith(other) for other in cast) for label in cast})
        leaders = [label[-1] for label, count in support.items() if count == max(support.values())]
        assert winner == (leaders[0] if len(leaders) == 1 else "")


def test_rows_that_become_one_item_are_mentioned(read):
    said = read("image,label,u,v", "a.jpg,P,1,1", "b.jpg,P,1,1", "b.jpg,P,2,2")[1]
    assert "2 rows become 1 item " in said and "line 3" in said and "--x-column" in said


@pytest.mark.parametrize(
    ("header", "cells", "groups", "mention"),
    [
        ("site,dive", ["N,1", "N,2", "S,1", "S,1"], ["N/1", "N/2", "S/1", "S/1"], "'N/1' and 'S/1'"),
        ("site,dive", ["N,1", "N,2", "S,3", "S,3"], list("1233"), None),
        ("cruise,site", ["1,N", "2,N", "1,S", "2,S"], list("NNSS"), None),
        ("site,dive", ["N,1", "N,", "S,NA", "S,"], list("1NSS"), "'NA' is taken"),
        ("Study Site", list("xxyy"), list("xxyy"), None),
        ("video_path", list("xxyy"), list("xxyy"), None),
        ("video", list("xxyy"), list("xxyy"), None),
        ("Dive,Site_Name,transect", [",N,1", ",N,2", ",S,1", ",S,2"], list("NNSS"), None),
        ("site", ["Récif 01", "recif_1", "1-2", "12"], ["Récif 01", "Récif 01", "1-2", "12"], "one dive or site"),
        ("site", ["N", "NA", "NA", "#N/A"], ["N", "b.jpg", "c.jpg", "d.jpg"], "'NA', '#N/A' is taken to mean no"),
    ],
)
def test_each_dive_or_site_is_one_group(read, header, cells, groups, mention):
    data, said = read(
        f"image,label,{header}", *(f"{image}.jpg,P,{row}" for image, row in zip("abcd", cells, strict=True))
    )
    assert data.groups.tolist() == groups
    assert mention in said if mention else not said


def test_a_group_that_follows_from_the_label_is_doubted(read):
    rows = ["a.jpg,Porites,coral", "b.jpg,Ulva,algae", "c.jpg,Porites,coral"]
    assert "kinds of organism" in read("image,label,group", *rows, "d.jpg,Ulva,algae")[1]
    assert not read("image,label,group", *rows, "d.jpg,Ulva,coral")[1]


def test_a_dive_within_its_site_finds_its_own_folder(tmp_path):
    for site in ("North", "South"):
        (tmp_path / site / "1").mkdir(parents=True)
        (tmp_path / site / "1/a.jpg").touch()
    (tmp_path / "t.csv").write_text("image,label,site,dive\na.jpg,P,South,1\na.jpg,Q,North,1\na.jpg,R,West,1")
    assert load(tmp_path / "t.csv")[0].left_out == {"Its image is absent": ["a.jpg"]}
    assert [item.path.parts[-3] for item in load(tmp_path / "t.csv")[0].items] == ["South", "North"]


def test_columns_that_could_be_the_label_are_named_until_one_is_picked(read):
    lines = ["image,phylum,class,species", "a.jpg,Cnidaria,Anthozoa,Porites"]
    assert "'class', but could be in 'phylum' or 'species'. Pick one with --label-column" in read(*lines)[1]
    data, said = read(*lines, columns={"label": "species"})
    assert (data.labels.tolist(), said) == (["Porites"], "")
    assert "in 'corrected label'" in read("Name,Row,Column,Label,Annotator,Corrected label", "a.jpg,1,1,P,Ana,Q")[1]


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"level": 2}, "--level 2"),
        ({"merge": {"P": "P"}}, "--merge"),
        ({"drop_labels": ["Q"]}, "--drop-label 'Q'"),
        ({"fractions": True}, "--fractions"),
        ({"columns": {"x": "none"}}, "--x-column none"),
        ({"columns": {"split": "none"}}, "--split-column none"),
    ],
)
def test_an_idle_flag_gets_a_warning(read, options, flag):
    assert f"{flag} changes nothing" in read("image,label", "a.jpg,P", **options)[1]


def test_a_match_to_another_extension_is_mentioned_once(read):
    said = read("image,label", "a,P", "b.png,P", "e.jpg,Q", "c.jpg,Q")[1]
    assert "letter case: 2, such as b.png to b.jpg" in said and "\n" not in said


def test_a_biigle_project_report_with_backslashed_quotes(photos, tmp_path):
    volumes = {
        "1": [BIIGLE, r'5,A,A,a.jpg,Point,"[2,1]","{\"size\":1,\"name\":\"x\"}"'],
        "2": [BIIGLE, r'6,B,B,b.jpg,Point,"[2,1]","{""note"":""a 5\" crab, \"big\"""}"'],
        "3": [BIIGLE, r'7,C,C,c.jpg,Point,"[2,1]","{""note"":""a 5\"" crab""}"'],
        "4": [BIIGLE],
        "5": ["video_annotation_label_id,label_name,video_filename", "1,A,tow.mp4"],
    }
    with zipfile.ZipFile(tmp_path / "project.zip", "w") as project:
        for name, lines in volumes.items():
            with zipfile.ZipFile(content := io.BytesIO(), "w") as volume:
                volume.writestr(f"{name}.csv", "\n".join(lines))
            project.writestr(f"{name}.zip", content.getvalue())
    data, said = load(tmp_path / "project.zip", images=photos)
    assert (class_ids(data), "5.csv is a BIIGLE video report" in said) == ({"A": "5", "B": "6", "C": "7"}, True)


@pytest.mark.parametrize(("separator", "quote"), [("\t", '"'), (" ", '"'), (",", ""), (" ", "")])
def test_rs_row_names_are_no_column(read, separator, quote):
    lines = ["'image'|'label'|'split'", "'1'|'a.jpg'|'P'|'train'", "'2'|'b.jpg'|'Q'|NA"]
    data, said = read(*(line.replace("|", separator).replace("'", quote) for line in lines))
    assert (labelled(data), data.splits.tolist(), said) == ({"a.jpg": "P", "b.jpg": "Q"}, ["train", ""], "")


@pytest.mark.parametrize(
    "lines",
    [
        ["image,label", "r1,a.jpg,P", "r2,b.jpg,Q"],
        ["image,label,note", "1,a.jpg,P,", "2,b.jpg,Q,"],
        ['"image","label"', '"a.jpg","P",', '"b.jpg","Q",'],
        ['"image","label","note"', r'"1","a.jpg","P","5\""', r'"2","b.jpg","Q","C:\photos\"'],
    ],
)
def test_row_names_are_told_from_a_separator_at_the_end(read, lines):
    assert labelled(read(*lines)[0]) == {"a.jpg": "P", "b.jpg": "Q"}


def test_a_last_row_of_totals_is_no_item(read):
    data, said = read("image,label,x,y", "a.jpg,Total,1,2", "b.jpg,Q,3,4", "Total,2,4,6")
    assert (data.labels.tolist(), data.left_out, "Line 4" in said) == (["Total", "Q"], {}, True)
    assert read("image,label", "a.jpg,P", "b.jpg,Total")[0].labels.tolist() == ["P", "Total"]


def test_labels_that_look_alike_or_only_share_a_name_are_mentioned(read):
    assert "taken as two classes" in read("image,label", "a.jpg,Mud", "b.jpg,M\u200bud")[1]
    assert read("image,label", "a.jpg,Mud", "b.jpg,Mud\0")[0].labels.tolist() == ["Mud", "Mud"]
    lines = ["image_label_id,filename,label_id,label_name", "1,a.jpg,5,Brown", "2,b.jpg,6,Brown", "3,c.jpg,7,Mud"]
    assert "several ids count as one: Brown." in read(*lines)[1]


def test_rows_of_an_unknown_split_are_listed_and_still_predicted(read, photos, tmp_path):
    data, _ = read("image,label,split", "a.jpg,P,train", "b.jpg,Q,dropped", "c.jpg,Q,test")
    assert data.left_out == {"Its split is not train, validation or test": ["b.jpg (line 3 of t.csv)"]}
    assert Reader(tmp_path / "t.csv", {"images": photos}, labelled=False).whole().problems.tolist() == [""] * 3


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["id,name,parent_id,color", "1,Brown,,f00", "2,Brown,1,f00"], "list of label names"),
        (["Media,Label_ID,Taxon", "a.jpg,1,P"], "header is: Media, Label_ID, Taxon. Name yours with --image-column,"),
        (["Survey", "image,Art", "a.jpg,P"], "header is: image, Art. Name yours with --label-column"),
        (["a.jpg", "b.jpg"], "has no header"),
        ([",label", "a.jpg,P", "b.jpg,Q"], "images as row names"),
        (["id,name,label_id", "1,IMG_001,4", "2,IMG_002,4"], "header is: id, name, label_id. Name yours with --label"),
        (["0 0.5 0.5 0.1 0.1", "1 0.5 0.5 0.1 0.1"], "YOLO"),
        (["video_annotation_label_id,label_id,label_name,video_filename", "1,2,P,t.mp4"], "video report"),
        (["image,label,subset", "a.jpg,P,2019"], "Line 2 .* --split-column none"),
        (["image,label", "a.jpg,Coral, hard", "b.jpg,Coral, soft"], "3 cells"),
        (["image,label,xmin,ymin,xmax,ymax", "a.jpg,P,1,2,3,"], "Line 2 .* part of a box"),
        (["image,label,xmin,ymin,xmax,ymax", "a.jpg,P,0.1,0.2,0.3,0.4"], "pass --fractions"),
        ([OURS, "0,P,,accept,human"], "after their .npz"),
    ],
)
def test_a_refusal_gives_the_true_reason(read, lines, cause):
    with pytest.raises(bl.InputError, match=cause):
        read(*lines)


@pytest.mark.parametrize("label", ["éponge", "Größe", "sjøstjerne", "gorgone à polypes", "Neptune’s cup"])
def test_windows_1252_is_read_and_mentioned(read, label):
    data, said = read("image,label", f"a.jpg,{label}", saved_as="cp1252")
    assert (data.labels.tolist(), f"read as Windows-1252, which gives {label!r}" in said) == ([label], True)


def test_a_guessed_encoding_is_shown_by_the_labels_or_by_a_header_that_fails(read):
    said = read("site,image,label", "Côte,a.jpg,éponge", "Côte,b.jpg,épave", saved_as="cp1252")[1]
    assert "gives 'Côte', 'éponge', 'épave'." in said
    with pytest.raises(bl.InputError, match=r"if that is garbled, .* --encoding"):
        read("фото,вид", "a.jpg,P", saved_as="cp1251", columns={"image": "фото", "label": "вид"})


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
def test_a_first_accent_far_down_is_read(read, encoding):
    data, said = read("image,label,note", f"a.jpg,P,{'x' * 300_000}", "b.jpg,éponge,", saved_as=encoding)
    assert (data.labels.tolist(), bool(said)) == (["P", "éponge"], encoding == "cp1252")


def test_an_encoding_can_be_named_for_the_table_and_the_merge(read, tmp_path):
    coral, sand, ground = "коралл", "песок", "грунт"
    lines = ["image,label", f"a.jpg,{coral}", f"b.jpg,{sand}"]
    assert "'êîðàëë', 'ïåñîê'. If that is wrong, name its encoding" in read(*lines, saved_as="cp1251")[1]
    (tmp_path / "merge.csv").write_text(f"label,class\n{sand},{ground}", "cp1251")
    data, said = read(*lines, saved_as="cp1251", encoding="cp1251", merge=tmp_path / "merge.csv")
    assert (data.labels.tolist(), said) == ([coral, ground], "")
    for encoding, cause in (("utf-8", "not all text in utf-8"), ("klingon", "no encoding"), ("hex", "no encoding")):
        with pytest.raises(bl.InputError, match=cause):
            read(*lines, saved_as="cp1251", encoding=encoding)


def test_a_named_encoding_that_garbles_a_unicode_file_is_mentioned(read):
    assert "t.csv looks like Unicode" in read("image,label", "a.jpg,коралл", encoding="cp1251")[1]
    assert not read("image,label", "a.jpg,коралл", encoding="UTF8")[1]
    assert not read("image,label", "a.jpg,coral", encoding="cp1251")[1]


def test_an_export_joins_the_class_folders_and_corrects_them(photos, tmp_path):
    for name in ("train/kelp/1.jpg", "test/kelp/2.jpg", "train/sand/3.jpg"):
        (tmp_path / "classes" / name).parent.mkdir(parents=True)
        (tmp_path / "classes" / name).touch()
    export = tmp_path / "export/labels.csv"
    export.parent.mkdir()
    export.write_text(f"{OURS},image\n0,crab,,accept,human,a.jpg\n1,kelp,9,accept,machine,b.jpg")
    data, _ = load([tmp_path / "classes", export], images=photos)
    assert [(item.path.name, label) for item, label in zip(data.items, data.labels, strict=True)] == [
        ("2.jpg", "kelp"),
        ("1.jpg", "kelp"),
        ("3.jpg", "sand"),
        ("a.jpg", "crab"),
    ]
    assert data.left_out == {"Labelled by a machine": ["b.jpg"]}
    with pytest.raises(bl.InputError, match="--images"):
        load([tmp_path / "classes", export])
    export.write_text(f"{OURS},image\n0,sand,,accept,human,test/kelp/2.jpg\n1,kelp,9,accept,machine,train/sand/3.jpg")
    data, said = load([export, tmp_path / "classes"])
    assert (data.labels.tolist(), data.splits.tolist()) == (["sand", "kelp", "sand"], ["test", "train", "train"])
    assert (data.left_out, said) == ({}, "")


def test_an_export_labels_its_npz_beside_the_one_that_was_fitted(tmp_path):
    old, new, export = (tmp_path / name for name in ("old.npz", "new.npz", "labels.csv"))
    np.savez(old, features=[[9.0]], labels=["kelp"])
    np.savez(new, features=[[0.0], [1], [2], [3]], groups=[1.0, 1, 2, math.nan])
    export.write_text(f"{OURS}\n2,sand,,accept,human\n0,kelp,9,accept,machine\n1,,,review,human\n3,crab,,accept,human")
    data, _ = load([new, export])
    assert (data.items.tolist(), data.labels.tolist(), data.groups.tolist()) == (
        [[2], [3]],
        ["sand", "crab"],
        ["2", "3"],
    )
    assert data.left_out == {"Labelled by a machine": ["0"], "Without a label": ["1"]}
    data, _ = load([old, new, export])
    assert (data.items.tolist(), data.labels.tolist()) == ([[9], [2], [3]], ["kelp", "sand", "crab"])
    assert len(set(data.groups)) == 3
    with pytest.raises(bl.InputError, match=r"Line 2 .* '2', which .*old\.npz lacks"):
        load([old, export])


def test_an_unlabelled_npz_keeps_its_groups(tmp_path):
    np.savez(tmp_path / "new.npz", features=np.eye(3), groups=["b", "a", "b"])
    reader = Reader(tmp_path / "new.npz", {}, labelled=False)
    assert (reader.has_groups, reader.whole().groups.tolist()) == (True, ["b", "a", "b"])
    assert [chunk.groups.tolist() for chunk in reader.chunks(2)] == [["b", "a"], ["b"]]
