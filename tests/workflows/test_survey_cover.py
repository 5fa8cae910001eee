import numpy as np
import pandas as pd
import pytest
import seabed_cover
from common.simulated_photos import photos
from common.surveys import Survey
from PIL import Image
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

import bayes_llcm as bl
from bayes_llcm.cli import wording
from bayes_llcm.datasets.items import make_items, texts
from bayes_llcm.datasets.points import annotated_area

LABELSET = """Label_ID,Name,Short_Code,Functional_Group
1,Porites,Porit,Hard coral
2,Acropora,Acrop,Hard coral
3,Sand,Sand,Soft
4,Off,Off,Other
5,Tape,Tape,Other
"""


@pytest.fixture(scope="module")
def points():
    """Two sites and years, each with 3 transects of 4 photos of 10 to 29 points. Photos' names recur."""
    picker, rows = np.random.default_rng(0), []
    for site, year, transect, photo in np.ndindex(2, 2, 3, 4):
        place = {"site": ["north", "south"][site], "year": 2020 + 4 * year, "line": transect}
        mix = picker.dirichlet([3 - year, 1, 2 + site, 0.3])
        labels = picker.choice(["Porit", "Acrop", "Sand", "Off"], picker.integers(10, 30), p=mix)
        rows += [{**place, "image": f"{transect}-{photo}.jpg", "label": label} for label in labels]
    return pd.DataFrame(rows)


def by_regression(hits, clusters):
    """A mean as a regression on a constant, with the cluster-robust sandwich that Stata and statsmodels use."""
    x, y = np.ones((len(hits), 1)), hits.to_numpy(float)
    bread = np.linalg.inv(x.T @ x)
    mean = bread @ x.T @ y
    scores = np.array([x[clusters == each].T @ (y - x @ mean)[clusters == each] for each in set(clusters)])
    return mean[0], np.sqrt(len(scores) / (len(scores) - 1) * bread @ scores.T @ scores @ bread)[0, 0]


@pytest.mark.parametrize(
    ("header", "unit", "cluster"),
    [("line", (), "image"), ("line", "line", "line"), ("Transect", (), "line"), ("Transect", "photo", "image")],
)
def test_shares_and_errors_are_those_of_a_cluster_sample(points, header, unit, cluster):
    table = bl.survey_cover(points.rename(columns={"line": header}), ["site", "year"], unit=unit, exclude="Off")
    assert list(table)[:8] == ["site", "year", "class", "share", "low", "high", "photos", "points"]
    assert len(table) == 12
    for row in table.to_dict("records"):
        own = points[(points.site == row["site"]) & (points.year == row["year"]) & (points.label != "Off")]
        assert (row["share"], row["se"]) == pytest.approx(
            by_regression(own.label == row["class"], own[cluster].to_numpy())
        )
        assert (row["photos"], row["points"], row["replicates"]) == (12, len(own), own[cluster].nunique())
        assert row["low"] < row["share"] < row["high"]


def test_transects_are_numbered_within_their_sites(points):
    assert set(bl.survey_cover(points, "year", unit="line")["replicates"]) == {6}


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_sites_and_transects_go_by_other_names_and_a_unit_may_hold_whole_sites(points):
    table = bl.survey_cover(points.rename(columns={"site": "Reef", "line": "Transect ID"}), "year")
    pd.testing.assert_frame_equal(table, bl.survey_cover(points, "year", unit="line"))
    islands = points.assign(island=points.site, site=points.site + points.line.astype(str))
    assert set(bl.survey_cover(islands, unit="island")["replicates"]) == {2}


@pytest.mark.parametrize("gap", [None, "NA"])
def test_a_gap_among_the_transects_is_not_passed_over_in_silence(points, gap):
    with pytest.warns(bl.ResultWarning, match="no transect, so photos are the replicates"):
        bl.survey_cover(points.assign(transect=points.line.astype(object).where(points.index > 5, gap)))


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_years_dates_and_sites_as_people_save_them_give_the_clean_result(points):
    def change(labels, by, versus):
        return bl.survey_cover(labels, by, versus=versus)[["difference", "low", "high"]].to_numpy()

    clean, is_first = change(points, ["site", "year"], 2020), (points.image == "0-0.jpg")
    dated = points.assign(date=pd.to_datetime(points.year, format="%Y"))
    assert change(dated, ["site", "date"], "2020-01-01") == pytest.approx(clean)
    assert change(points, "site", "NORTH") == pytest.approx(change(points, "site", "north"))
    for labels in (
        points.astype({"year": float}),
        [points[is_first].astype({"year": float}), points[~is_first]],
        points.assign(site=points.site.mask(is_first, points.site.str.title())),
        points.set_index(["site", "year"]),
    ):
        assert change(labels, pd.Index(["site", "year"]), 2020) == pytest.approx(clean)


def test_a_table_of_counts_is_not_taken_for_points(points):
    counts = points.value_counts().reset_index()
    with pytest.raises(bl.InputError, match=r"^data frame 1 seems to have a row for each photo and class.*'count'"):
        bl.survey_cover(counts)
    assert bl.survey_cover(points.assign(count=20))["points"][0] == len(points)


def test_dates_with_short_years_are_named(points):
    with pytest.raises(bl.InputError, match="'5/4/20' have no year of four digits"):
        bl.survey_cover(points.drop(columns="year").assign(date="5/4/20"), "year")


def test_whole_images_get_wilsons_interval():
    labels = pd.DataFrame({"image": range(2000), "label": [7] * 300 + [8] * 1700})
    found, exact = bl.survey_cover(labels).set_index("class").loc[7], stats.binomtest(300, 2000)
    assert [found.low, found.high] == pytest.approx(list(exact.proportion_ci(0.9, "wilson")), abs=5e-5)


def test_a_difference_is_within_the_other_columns_and_agrees_with_the_shares(points):
    points = points[(points.site == "north") | (points.year == 2024)]
    shares = bl.survey_cover(points, ["site", "year"]).set_index(["site", "year", "class"])
    found = bl.survey_cover(points, ["site", "year"], versus=2020).set_index(["site", "year", "class"])
    new, old, change = (
        shares.loc["north", 2024, "Sand"],
        shares.loc["north", 2020, "Sand"],
        found.loc["north", 2024, "Sand"],
    )
    assert change.difference == pytest.approx(new.share - old.share)
    assert change.low == pytest.approx(change.difference - np.hypot(new.share - new.low, old.high - old.share))
    assert found.loc["south"].difference.isna().all() and "no 2020" in found.loc["south"].note.iloc[0]


def test_a_design_that_gives_no_interval_says_so(points):
    one = points[points.image == "0-0.jpg"]
    table = bl.survey_cover(one, ["site", "year"])
    assert table.share.notna().all() and table.low.isna().all() and table.note.str.contains("only one photo").all()
    assert bl.survey_cover(one, ["site", "year"], versus="north").note.str.contains("only one photo").all()
    rare = pd.concat([points, points[:1].assign(label="Urchin")])
    table = bl.survey_cover(rare, "site").query("`class` == 'Urchin'")
    assert table.note.str.contains("rough").all() and (table.high > table.share).all()


def test_a_machines_labels_get_no_interval_and_photos_that_wait_for_a_person_are_left_out():
    rows = pd.DataFrame({"Name": np.arange(6).repeat(4), "Row": range(24), "Column": 5, "Label": ["a", "b"] * 12})
    rows = rows.assign(Aux1=["x"] * 8 + ["y"] * 16, Annotator=["Ana"] * 11 + ["robot"] + ["Ana"] * 4 + ["robot"] * 8)
    with pytest.warns(bl.ResultWarning, match="only a machine has labelled are left out of cover: 8"):
        table = bl.survey_cover(rows, "Aux1").set_index("Aux1")
    assert table.low.isna().tolist() == [False, False, True, True] and "no audit" in table.note["y"].iloc[0]
    assert bl.survey_cover(rows.assign(Annotator="robot")).high.isna().all()


@pytest.mark.filterwarnings("error")
def test_a_labelset_merges_and_an_excluded_label_joins_no_group(points, tmp_path):
    (tmp_path / "labelset.csv").write_text(LABELSET)
    points = pd.concat([points, points[:5].assign(label="Tape")])
    table = bl.survey_cover(points, merge=tmp_path / "labelset.csv", exclude=["Off"]).set_index("class")
    counts = points.label.value_counts()
    assert table["count"].to_dict() == {"Hard coral": counts.Porit + counts.Acrop, "Soft": counts.Sand, "Other": 5}
    assert table.share.sum() == pytest.approx(1)


def test_the_command_takes_a_table_a_year_and_writes_tables_and_figures(cli, points, tmp_path):
    for year, rows in points.groupby("year"):
        rows = rows.assign(image=rows.site + "_" + rows.image, Date=f"15/04/{year}").drop(columns=["site", "year"])
        rows.to_csv(tmp_path / f"{year}.csv", index=False, sep=";")
    flags = ["--group-pattern", "(?P<site>.*)_", "--by", "site", "--out", tmp_path / "out"]
    said = cli("cover", *sorted(tmp_path.glob("*.csv")), *flags, "--by", "year", "--versus", 2020).output
    assert "Cover minus that of 2020" in said and "Each photo is a replicate" in said
    for name, versus in (("cover", None), ("differences", 2020)):
        written, expected = (
            pd.read_csv(tmp_path / f"out/{name}.csv"),
            bl.survey_cover(points, ["site", "year"], versus=versus),
        )
        pd.testing.assert_frame_equal(
            written.drop(columns="note"), expected.drop(columns="note"), check_dtype=False, atol=1e-6
        )
    assert all("south" in (tmp_path / "out" / name).read_text("utf-8") for name in ("cover.svg", "cover-by-year.svg"))
    cli("cover", tmp_path / "2020.csv", *flags)
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["cover.csv", "cover.svg"]


def test_the_figures_show_the_tables_numbers(points):
    table = bl.survey_cover(points, ["site", "year"])
    (axes,) = bl.plot_cover(table, classes=["Sand"]).axes
    sand = table[table["class"] == "Sand"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([*sand.share, *(1 - sand.share)])
    (axes,) = bl.plot_cover(table, "year", ["Sand"]).axes
    assert np.concatenate([line.get_ydata() for line in axes.lines]) == pytest.approx(sand.share.to_numpy())
    assert [each[:, 1] for each in axes.collections[0].get_segments()] == pytest.approx(
        sand[["low", "high"]][:2].to_numpy()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "reef"}, "none of the labels' columns: site, year"),
        ({"by": "site", "versus": "east"}, "site has north, south"),
        ({"versus": "north"}, "--by"),
        ({"exclude": ["off"]}, "'off' is no class"),
        ({"by": "source"}, "none of the labels' columns"),
        ({"merge": {"Porit": np.nan}}, "'Porit' has nan"),
        ({"merge": {"coral": ["Porit", "Acrop"]}}, "give each label one class"),
        ({"group_pattern": "dive"}, "finds nothing"),
    ],
)
def test_mistakes_are_named(points, options, message):
    with pytest.raises(bl.InputError, match=message):
        bl.survey_cover(points, **options)


@pytest.mark.slow
@pytest.mark.parametrize("case", seabed_cover.CASES)
def test_intervals_hold_the_seabeds_cover_even_where_the_classifier_is_biased(case):
    picker, settings = np.random.default_rng(0), seabed_cover.Settings(points=30)
    made = photos(200, picker)
    pool, truth = Survey(made.stack.mean().numpy(), made.labels, made.groups), np.bincount(made.labels) / 4000
    found = [seabed_cover.outcomes(pool, truth, 15, case, settings, picker) for _ in range(80)]
    holds, differs = np.concatenate(found, 1)[:2].mean((1, 2))
    assert 0.86 < holds < 0.96 and differs < 0.13


def test_points_fall_where_the_training_points_were(reef, reef_model):
    def extent(**options):
        rows = bl.predict_survey(reef_model, reef / "images", **options)
        return rows.column.min(), rows.row.min(), rows.column.max(), rows.row.max()

    assert extent(points=200) == (0, 0, 59, 36)
    assert extent(points=200, area=(0, 0, 1, 1)) == (0, 0, 59, 39)
    assert extent(grid=2, area=(0.5, 0.5, 0.9, 0.9)) == (36, 24, 48, 32)
    with pytest.raises(bl.InputError, match="fractions of a photo"):
        extent(area=(10, 10, 90, 90))


def test_a_frame_that_moves_between_photos_stays_outside_the_area(tmp_path):
    Image.new("RGB", (1000, 500)).save(tmp_path / "a.png")
    picker, photo_of = np.random.default_rng(0), np.arange(21).repeat(50)
    inside = 0.2 + 0.6 * picker.random((len(photo_of), 2)) + np.linspace(-0.05, 0.05, 21)[photo_of, None]
    columns = {"photo_of": photo_of, "shapes": texts(["point"] * len(inside))}
    columns["places"] = np.c_[inside * [1000, 500], 0 * inside]
    items = make_items("", [bl.ImageFile(tmp_path / "a.png")] * 21, texts(photo_of), **columns)
    assert annotated_area(items) == pytest.approx([0.2, 0.2, 0.8, 0.8], abs=0.015)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Turf looks like Porit, and is rarer."""
    picker, out = np.random.default_rng(0), tmp_path_factory.mktemp("fitted") / "model"
    columns = picker.choice(4, 400, p=[0.4, 0.25, 0.25, 0.1])
    x = 3 * np.eye(3)[columns % 3] + picker.normal(size=(400, 3))
    y = np.array(["Porit", "Acrop", "Sand", "<b>Turf"])[columns]
    method = bl.AnchoredLLCM(members=5, prior_scale=3)
    return bl.fit_survey((x, y, np.arange(400) // 10), method, 0.3, estimate=True, out=out), x, y, out


def test_predict_merges_a_finer_model_without_its_threshold(fitted, tmp_path):
    (tmp_path / "labelset.csv").write_text(LABELSET)
    model, x, _, _ = fitted
    with pytest.warns(bl.ResultWarning, match="default rule decides"):
        rows = bl.predict_survey(model.predictive, x, merge=tmp_path / "labelset.csv")
    stack = model.predictive(x).merge({"Porit": "Hard coral", "Acrop": "Hard coral", "Sand": "Soft"})
    assert rows.label.tolist() == stack.to_frame()["label"].tolist()
    assert rows.confidence.to_numpy() == pytest.approx(stack.mean().amax(1).numpy(), abs=1e-4)
    assert rows.confidence[rows.decision == "accept"].min() >= 0.9
    with pytest.raises(bl.InputError, match="use --exclude"):
        bl.survey_cover(rows, drop_labels="Soft")
    with pytest.raises(bl.InputError, match="changes none"), pytest.warns(bl.ResultWarning, match="'Kelp'"):
        bl.predict_survey(model.predictive, x, merge={"Kelp": "Algae"})


def test_the_model_check_agrees_with_scikit_learn_and_names_the_missed_class(fitted, tmp_path):
    model, _, y, out = fitted
    predicted, table = np.array(model.predictive.classes)[model.data.held_out_probs.argmax(1)], model.classes
    precision, recall, _, support = precision_recall_fscore_support(
        y, predicted, labels=table.index, zero_division=np.nan
    )
    assert (
        pytest.approx(np.array([precision, recall, support]), nan_ok=True)
        == table[["precision", "recall", "labels"]].to_numpy().T
    )
    assert ((table.recall_low <= table.recall + 1e-9) & (table.recall < table.recall_high)).all()
    assert table.needs_labels[table.needs_labels != ""].to_dict() == {"<b>Turf": "Most of it is missed"}
    assert "Their recall: <b>Turf" in "\n".join(wording.fit(model, False, out))
    page = (out / "check.html").read_text("utf-8")
    assert "<h3>&lt;b&gt;Turf taken for Porit" in page and "<b>Turf" not in page
    (tmp_path / "model").mkdir()
    model.predictive.save(tmp_path / "model")
    (tmp_path / "model/check.html").write_text(page, "utf-8")
    model.predictive.save(tmp_path / "model")
    assert not (tmp_path / "model/check.html").exists()
