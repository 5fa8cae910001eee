"""`inspect` on small files in the shapes of public ones, with no images. Their rows are invented."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases")
LINE_4 = {"Its split is not train, validation or test": ["North_Shoal/T1/T1_003 (line 4 of partition-dropped.csv)"]}
SPECIES, D_JPG = {"Asterias rubens": 2, "Echinus esculentus": 2}, "/data/upload/3/d.jpg"
NO_PHOTO = {"Its row names no image": ["line 4 of inaturalist-no-photo.csv"]}


@pytest.mark.parametrize(
    ("arguments", "expected", "warning"),
    [
        ("toolbox-review.csv", {"classes": {"kelp": 1, "sand": 1}, "unlabelled": 2}, None),
        ("toolbox-shapes.csv", {"shapes": {"region": 2, "point": 1}}, None),
        ("coralnet-no-annotator.csv", {"items": 2}, "count as people's. Export it again from CoralNet with"),
        ("boxes.csv", {"shapes": {"region": 6}, "classes": {"wrasse": 3, "goby": 3}}, None),
        ("coco.json", {"shapes": {"region": 1}, "classes": {"sponge": 1}}, None),
        ("squidle-flat.csv", {"shapes": {"point": 3}, "photos": 2, "groups": 2}, None),
        ("partition-dropped.csv", {"items": 4, "splits": {"train": 2, "test": 2}, "left_out": LINE_4}, "'dropped'"),
        ("r-write-table.tsv", {"classes": {"kelp": 1, "sand": 2}, "splits": {"train": 1, "test": 1}}, None),
        ("site-and-dive.csv", {"groups": 4}, "'North/1' and 'South/1' are two groups"),
        ("video-column.csv", {"groups": 2}, None),
        ("taxonomy.csv", {"items": 3}, "could be in 'phylum' or 'species'. Pick one with --label-column"),
        ("inaturalist-no-photo.csv", {"classes": SPECIES, "left_out": NO_PHOTO}, "with no image url are left out: 1"),
        ("inaturalist-page-url.csv", {"classes": SPECIES, "photos": 4}, None),
        ("short-rows.csv", {"classes": {"crab": 2, "urchin": 2}}, "stop before the column 'substrate'"),
        ("metadata.jsonl", {"classes": {"kelp": 2, "sand": 2}}, None),
        ("label-studio.json", {"shapes": {"image": 2, "region": 2}, "left_out": {"Without a label": [D_JPG]}}, None),
        ("cp1251.csv", {"items": 2}, "read as Windows-1252, which gives"),
        ("cp1251.csv --encoding cp1251", {"classes": {"коралл": 1, "песок": 1}}, None),
    ],
)
def test_what_inspect_finds(cli, arguments, expected, warning):
    name, *flags = arguments.split()
    found = json.loads(cli("inspect", CASES / name, *flags, "--json").stdout)
    found["left_out"] = {why: each["examples"] for why, each in found["left_out"].items() if "absent" not in why}
    assert {key: found[key] for key in expected} == expected
    said = [each for each in found["warnings"] if not each.startswith(("These classes are in", "Fitting needs"))]
    assert [warning in each for each in said] == [True] if warning else not said


def test_older_squidle_points_are_said_to_be_fractions(cli):
    assert "in fractions of the image" in cli("inspect", CASES / "squidle-flat.csv").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("biigle-video.csv", "is a BIIGLE video report"),
        ("point-in-one-cell.csv", "'point coordinate' seems to hold a point or a box in each cell"),
        ("one-hot.csv", "a column for each class: kelp, sand, sponge. Make one column of labels"),
        ("one-hot.csv --label-column KELP", "a column for each class: kelp, sand, sponge. Make one column of labels"),
    ],
)
def test_what_inspect_refuses(cli, arguments, cause):
    name, *flags = arguments.split()
    assert cause in cli("inspect", CASES / name, *flags, status=2).stderr
