"""Nothing is dropped, overwritten or given away under the default settings."""

import shutil

import numpy as np
import pytest

import bayes_llcm as bl
from bayes_llcm.survey.model import SurveyModel

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


@pytest.mark.parametrize("kind", ["folder", "table", "paths"])
def test_what_is_saved_holds_no_absolute_path_and_moves_with_its_data(kind, class_folders, tiny_hub_model, tmp_path):
    project = tmp_path / "private place"
    paths = sorted(class_folders(project / "photos").rglob("*.png"))
    paths[0].write_bytes(b"")  # So that a name is among those left out.
    labels = [path.parent.name for path in paths]
    rows = [f"{path},{label},one" for path, label in zip(paths, labels, strict=True)]
    (project / "t.csv").write_text("\n".join(["image,label,dive", *rows]))
    data = {"folder": project / "photos", "table": project / "t.csv", "paths": (list(map(str, paths)), labels)}[kind]
    bl.fit_survey(data, "single-head", backbone=tiny_hub_model, out=project / "model")
    bl.compare(data, ["single-head"], backbone=tiny_hub_model, out=project / "compared")
    saved = [path for name in ("model", "compared") for path in (project / name).rglob("*") if path.is_file()]
    assert [path.name for path in saved if b"private place" in path.read_bytes()] == []
    moved = shutil.move(project, tmp_path / "moved")
    for items in (SurveyModel(bl.load(moved / "model")).labelled_items(), bl.Comparison.open(moved / "compared").data):
        assert sum(photo.path.is_file() for photo in items.photos) == 19


def test_compare_refuses_a_folder_with_results_for_other_data(blobs, tmp_path):
    (x, y), methods = blobs, ["single-head"]
    bl.compare(blobs, methods, out=tmp_path)
    before = (tmp_path / "comparison.json").read_bytes()
    for other in ((x[:90], y[:90]), (x.flip(0), y)):
        with pytest.raises(bl.InputError, match="holds results for other"):
            bl.compare(other, methods, out=tmp_path)
        with pytest.raises(bl.InputError, match="holds results for other"):
            bl.compare(other, methods).save(tmp_path)
    with pytest.raises(bl.InputError, match="other seeds"):
        bl.compare(blobs, ["laplace"], seeds=2, out=tmp_path)
    assert (tmp_path / "comparison.json").read_bytes() == before


def test_a_comparison_of_version_2_opens_with_its_features(project):
    comparison = bl.Comparison.open(project / "tests/stored/comparison-2")
    assert comparison.data.items.tolist() == np.load(project / "tests/stored/comparison-2/data.npz")["x"].tolist()
    assert len(comparison.stacks("single-head")[0]) == 6


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit DATA --out OUT --method single-head --members 5", "members"),
        ("fit DATA --out OUT --inference svi", "inference"),
        ("fit DATA --out OUT --dropout-p 0.1", "'p'"),
        ("fit DATA --out OUT --fast", "--fast"),
        ("fit DATA --out OUT --encoding cp1251", "--encoding"),
        ("compare DATA --out OUT --methods single-head --members 5", "members"),
        ("compare DATA --out OUT --methods llcm --dropout-at last", "'at'"),
        ("compare --out OUT --features final", "--features"),
        ("review OUT DATA --export csv --port 1", "--port"),
        ("review OUT DATA --export csv --machine-labels all", "--machine-labels"),
        ("review OUT DATA --export csv --url-prefix /", "--url-prefix"),
    ],
)
def test_a_flag_that_does_not_apply_is_refused(cli, blobs, tmp_path, line, cause):
    np.savez(tmp_path / "f.npz", features=blobs[0], labels=blobs[1])
    places = {"DATA": tmp_path / "f.npz", "OUT": tmp_path / "out"}
    assert cause in cli(*(places.get(word, word) for word in line.split()), status=2).stderr.splitlines()[-1]


@pytest.mark.parametrize("use", [bl.fit_survey, bl.compare])
@pytest.mark.parametrize("settings", [{"seed": 1}, {"members": 3}])
def test_a_setting_that_a_keyword_would_override_is_refused(use, settings, blobs):
    with pytest.raises(bl.InputError, match="leave it out of settings"):
        use(blobs, members=4, settings=settings)
