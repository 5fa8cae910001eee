"""What every study gets from common/study.py, on a study that does next to nothing."""

import json
import math
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
import update_docs
from common import latex, plots, records, study
from common.seeds import Spread, merged, over_seeds
from common.tables import interval, number, table
from matplotlib.figure import Figure
from scipy import stats


@dataclass(frozen=True)
class Settings:
    members: Annotated[int, "How many, at 100% of the cost."] = 3
    tau: float | None = 0.5
    prior: Literal["normal", "wide"] = "normal"
    fast: bool = True
    sizes: tuple[tuple[int, ...], ...] = ((1,),)
    backbone: str = "two-block-cnn"
    needs: Literal["nothing", "features", "images", "points"] = "nothing"
    jobs: tuple[str, ...] = ("a",)


def measure(run):
    data = [] if run.settings.needs == "nothing" else run.load(run.settings.needs, smoke_digits=30)
    jobs = run.earlier.get("jobs", {}) | dict.fromkeys(run.settings.jobs, run.seed)
    return {"score": run.settings.members + run.seed, "items": len(data), "jobs": jobs}


def tables(record):
    return {"Scores": table(["Score"], [[number(record["score"], ".1f")]])}


def figures(record):
    figure = Figure(figsize=(2, 1))
    plots.dots(figure.add_subplot(), {"Score": record["score"]})
    return {"dots": figure}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns every record in --out, by name."""

    def run(*flags, figures=lambda _: {}):
        monkeypatch.setattr(sys, "argv", list(map(str, ["toy", "--out", tmp_path / "out", *flags])))
        budgets = {"paper": Settings(9), "laptop": Settings(), "smoke": Settings(1)}
        study.main(measure, budgets, tables, figures, seeds={"paper": 2}, parts=["jobs"])
        return {path.stem: records.read(path) for path in (tmp_path / "out").glob("*.json")}

    return run


def test_each_setting_is_a_flag_over_the_budgets_default(run):
    flags = ["--tau", "none", "--prior", "wide", "--no-fast", "--sizes", "4", "4,8"]
    (record,) = run("--budget", "paper", *flags).values()
    changed = {"members": 9, "tau": None, "prior": "wide", "fast": False, "sizes": [[4], [4, 8]]}
    assert record["settings"].items() >= changed.items()
    assert record["score"].values.tolist() == [9, 10]


def test_help_shows_each_budgets_defaults(run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("--help")
    words = " ".join(capsys.readouterr().out.split())
    assert "How many, at 100% of the cost. (paper: 9; laptop: 3; smoke: 1)" in words
    assert "Repeat with N seeds. (paper: 2; laptop: 1; smoke: 1)" in words


@pytest.mark.parametrize(
    "flags",
    ["--members 0", "--members 1.5", "--tau nan", "--seeds 0", "--sizes 4,x", "--prior x", "--level 0", "--name a/b"],
)
def test_a_bad_value_names_its_flag(run, flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(*flags.split())
    assert f"argument {flags.split()[0]}" in capsys.readouterr().err


def test_seeds_give_the_mean_and_deviation_in_every_format(run, tmp_path):
    run("--seed", 1, "--seeds", 3, figures=figures)
    stem = tmp_path / "out/test_harness-laptop"
    assert "| 5.0 ± 1.0 |" in stem.with_suffix(".md").read_text("utf-8")
    assert r"5.0 ± 1.0 \\" in (source := stem.with_suffix(".tex").read_text("utf-8"))
    assert r"\label{tab:test_harness-laptop:scores}" in source
    assert Path(f"{stem}-dots.pdf").read_bytes().startswith(b"%PDF")
    assert Path(f"{stem}-dots.png").read_bytes().startswith(b"\x89PNG")


def test_only_the_same_run_replaces_a_result(run, tmp_path):
    def features(folder, value):
        (tmp_path / folder).mkdir(exist_ok=True)
        np.savez(tmp_path / folder / "same.npz", features=[[value], [1.0]], labels=[0, 1])
        return tmp_path / folder / "same.npz"

    first, second = features("a", 0), features("b", 2)
    others = [["--members", 4], ["--backbone", "timm/other"], ["--backbone", first], ["--backbone", second]]
    others += [["--seed", 1], ["--seeds", 2], ["--level", 1], ["--data", first], ["--data", second]]
    before = run()
    for count, flags in enumerate(others, 2):
        assert len(run(*flags)) == len(found := run(*flags)) == count
    assert found["test_harness-laptop"] == before["test_harness-laptop"]
    assert len(run("--data", features("a", 5))) == len(found) + 1
    assert str(tmp_path) not in json.dumps(found)


def test_a_stopped_run_keeps_its_finished_seeds_and_a_finished_one_is_measured_again(tmp_path, monkeypatch):
    measured = []

    def stopping_once(run):
        measured.append(run.seed)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return {"score": run.seed}

    def run():
        study.main(stopping_once, dict.fromkeys(("paper", "laptop", "smoke"), Settings()), tables, lambda _: {})

    monkeypatch.setattr(sys, "argv", ["toy", "--out", str(tmp_path), "--seeds", "4"])
    with pytest.raises(SystemExit, match="130"):
        run()
    run()
    assert measured == [0, 1, 2, 2, 3]
    assert records.read(tmp_path / "test_harness-laptop.json")["score"].values.tolist() == [0, 1, 2, 3]
    run()
    assert measured[5:] == [0, 1, 2, 3]


def test_a_result_with_no_identity_is_kept(run, tmp_path):
    records.write(path := tmp_path / "out/test_harness-laptop.json", {"study": "test_harness", "score": 7})
    assert len(run()) == 2
    run("--render", path)
    assert "| 7.0 |" in path.with_suffix(".md").read_text()


def test_rendering_does_not_replace_the_tables_of_another_result(run, tmp_path, capsys):
    run()
    records.write(path := tmp_path / "test_harness-laptop.json", {"study": "test_harness", "score": 7})
    with pytest.raises(SystemExit, match="2"):
        run("--render", path)
    assert "Choose another --out" in capsys.readouterr().err


def test_a_part_is_added_to_each_seeds_earlier_results(run):
    run("--seeds", 2)
    (record,) = run("--seeds", 2, "--jobs", "b").values()
    assert [each["jobs"] for each in record["by_seed"]] == [{"a": 0, "b": 0}, {"a": 1, "b": 1}]


@pytest.mark.parametrize(
    ("needs", "name"), [("features", "digits.npz"), ("images", "digits"), ("points", "digits.csv")]
)
def test_the_digits_stand_in_for_any_kind_of_data(run, needs, name):
    (record,) = run("--budget", "smoke", "--needs", needs).values()
    assert (record["data"], record["items"]) == (name, 30)


def test_the_reading_flags_reach_the_table(run, reef, tmp_path):
    (tmp_path / "odd.csv").write_text((reef / "annotations.csv").read_text("utf-8").replace("Label", "Sorte"), "utf-8")
    flags = ["--data", tmp_path / "odd.csv", "--images", reef / "images", "--label-column", "Sorte"]
    flags += ["--drop-label", "rare"]
    (record,) = run("--needs", "points", *flags).values()
    assert (record["items"], record["reading"]["columns"]) == (199, {"label": "Sorte"})


@pytest.mark.parametrize("needs", ["images", "points"])
def test_features_are_refused_where_pictures_are_needed(run, needs, tmp_path, capsys):
    np.savez(tmp_path / "x.npz", features=[[0.0], [1.0]], labels=[0, 1])
    with pytest.raises(SystemExit, match="2"):
        run("--needs", needs, "--data", tmp_path / "x.npz")
    assert f"x.npz has no {needs}" in capsys.readouterr().err


def test_a_difference_over_seeds_is_paired():
    first, second = [0.9, 0.7, 0.8], [0.88, 0.69, 0.77]
    gap, test = over_seeds(Spread(first) - Spread(second)), stats.ttest_rel(first, second).confidence_interval()
    assert (gap["low"], gap["high"]) == pytest.approx((test.low, test.high))
    assert f"{1 - Spread(first):+.0%}" == "+20% ± 10%"
    assert interval(over_seeds(0.5), ".1f") == "0.5"


def test_seeds_that_disagree_in_shape_lose_nothing():
    found = merged([{"n": 1000, "by": "a", "x": None, "l": [1]}, {"n": 1003, "by": "b", "x": 0.5, "l": [1, 2], "y": 1}])
    assert f"{found['n']:,}; {found['by']}; {found['x']:.1f}" == "1,001.5 ± 2.1; a or b; 0.5 (1 of 2 seeds)"
    assert (found["l"], found["y"]) == ([1, 2], 1)


def test_an_interval_over_items_is_widened_by_the_seeds():
    values = [1.0, 2.0, 3.0]
    found = merged([{"value": value, "low": value - 1, "high": value + 2} for value in values])
    across = stats.ttest_1samp(values, 0).confidence_interval().high - 2
    assert (found["low"], found["high"]) == pytest.approx((2 - math.hypot(1, across), 2 + math.hypot(2, across)))


AWKWARD = table(["a_b", "σ ÷ 2"], [["[50%] & #1 {x} $ ~^\\ <|>", "-0.1"], ["* é", "a*b*c"], ["`x_y`\nz", "a | b"]])


def test_latex_keeps_every_cell_as_text():
    lines = latex.document({"R&D": f"{AWKWARD}\n\nOn `a_b`."}, "toy").splitlines()
    assert r"\caption{R\&D. On a\_b.}" in lines
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")] == [
        r"a\_b & $\sigma$ ÷ 2 \\",
        r"\midrule",
        r"{[}50\%] \& \#1 \{x\} \$ \textasciitilde{}\textasciicircum{}\textbackslash{} "
        r"{$<$}{$|$}{$>$} & -0.1 \\",
        r"{*} é & a{*}b{*}c \\",
        r"x\_y z & a {$|$} b \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs pdflatex.")
def test_every_committed_table_compiles(tmp_path):
    paths = update_docs.RESULTS.glob("*.json")
    body = "\\clearpage\n".join(latex.document(update_docs.made(path, "tables"), path.stem) for path in paths)
    body += latex.document({"Awkward": AWKWARD}, "toy")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{body}\\end{{document}}\n", "utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]


def test_a_changed_result_outdates_its_table_number_and_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(update_docs, "RESULTS", tmp_path)
    monkeypatch.setitem(sys.modules, "toy", sys.modules[__name__])
    (page := tmp_path / "page.md").write_text(
        "It is <!-- number: toy-a > score : .2f --><!-- end -->.\n\n![](../studies/results/toy-a-dots.png)\n\n"
        "<!-- result: toy-a | Scores -->\n<!-- end -->\n"
    )
    for score in (1, 2):
        records.write(tmp_path / "toy-a.json", {"study": "toy", "score": score})
        update_docs.made.cache_clear()
        assert not update_docs.is_current(*next(update_docs.figures(page.read_text())))
        update_docs.update(page)
        assert re.findall(r"\d\.\d+(?=<| \|)", page.read_text()) == [f"{score}.00", f"{score}.0"]
        assert update_docs.is_current(*next(update_docs.figures(page.read_text())))


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("<!-- number: survey-compare-laptop > seed --><!-- end --> starts a line", "Put a word first"),
        ("A <!-- number: survey-compare-laptop > sede --><!-- end -->", "no 'sede'"),
        ("A <!-- number: survey-compare-laptop > seed -->0\n<!-- end -->", "cannot be read"),
        ("<!-- result: survey-compare-laptop: Fit -->\n<!-- end -->", "cannot be read"),
    ],
)
def test_a_mistyped_marker_is_not_passed_over(page, message):
    with pytest.raises((ValueError, LookupError), match=message):
        update_docs.updated(page)
