"""`compare` for a paper: one's own splits, sets and methods, and tables by set and seed."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score

import bayes_llcm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
NAME = "*a*b_c & 5% <x>"


def part(seed, noise=1.0):
    y = np.arange(60) % 3
    return (2 * np.eye(3)[y] + noise * np.random.default_rng(seed).normal(size=(60, 3))).astype(np.float32), y


SPLITS = {"train": part(0), "validation": part(1), "test": part(2)}
SHIFTED = {"noise 3": part(3, 3), "noise 1.5": part(4, 1.5), "other site": part(5)}
OTHER = np.random.default_rng(6).normal(0.6, 0.1, size=(40, 3))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    calls = []

    def mine(train, validation, seed):
        calls.append((train, validation, seed))
        fitted = LogisticRegression(C=0.01 + seed).fit(*train)
        return bl.PosteriorPredictive.from_heads(fitted.coef_[None], fitted.intercept_[None])

    methods = {"Laplace": bl.LastLayerLaplace(members=8, prior_scale=2), NAME: mine}
    sets = {"shifted": SHIFTED, "unfamiliar": {"other domain": OTHER}}
    return bl.compare(SPLITS, methods, 2, tmp_path_factory.mktemp("out"), average="logits", **sets), calls


def test_a_function_gets_the_splits_as_they_were_given_and_each_seed(run):
    comparison, calls = run
    assert [seed for *_, seed in calls] == [0, 1]
    for got, given in zip(calls[0][:2], SPLITS.values(), strict=False):
        assert all(np.array_equal(a, b) and a.dtype == b.dtype for a, b in zip(got, given, strict=True))
    assert comparison.table()["average"].tolist() == ["logits", "logits"]


def test_tables_by_set_and_seed_are_those_of_the_public_metrics(run):
    comparison = bl.Comparison.open(run[0].folder)
    assert comparison.sets == ("test", *SHIFTED, "other domain")
    by_seed, (x, y) = comparison.table(on="noise 3", by_seed=True), SHIFTED["noise 3"]
    assert by_seed.index.tolist() == [("Laplace", 0), ("Laplace", 1), (NAME, 0), (NAME, 1)]
    assert by_seed["accuracy"][NAME, 1] == accuracy_score(
        y, LogisticRegression(C=1.01).fit(*SPLITS["train"]).predict(x)
    )
    temperature = bl.fit_temperature(comparison.stacks("Laplace", "validation")[1], SPLITS["validation"][1])
    stack = comparison.stacks("Laplace", "noise 3")[1].using(temperature=temperature)
    expected = [bl.evaluate(stack, y)["nll"], bl.joint_nll(stack, y)]
    assert by_seed.loc[("Laplace", 1), ["nll", "joint_nll"]].tolist() == pytest.approx(expected)
    table = comparison.table(True, on="noise 3")
    assert table["nll_low"][NAME] < table["nll"][NAME] == pytest.approx(by_seed["nll"][NAME].mean())
    probs = LogisticRegression(C=1.01).fit(*SPLITS["train"]).predict_proba(np.r_[SPLITS["test"][0], OTHER])
    found = comparison.table(on="other domain", by_seed=True)["auroc_confidence"][NAME, 1]
    assert found == pytest.approx(roc_auc_score(np.arange(100) >= 60, -probs.max(1)))


def test_latex_has_the_best_in_bold_and_keeps_text_as_text(run):
    comparison = run[0]
    rows = comparison.to_latex(metrics=["nll"], digits=4).splitlines()[4:6]
    assert rows[1].startswith(r"{}*a*b\_c \& 5\% \textless{}x\textgreater{} & ")
    assert [r"\textbf" in row for row in rows] == (comparison.table()["nll"].rank() == 1).tolist()
    assert all(r"$\pm$" in row for row in rows) and "AUROC, novelty" in comparison.to_latex("other domain")


def test_the_plot_has_each_metric_by_severity(run):
    comparison = run[0]
    noise, sites = comparison.plot_shift(["nll"]).axes
    expected = [comparison.table(on=name)["nll"]["Laplace"] for name in ("test", "noise 1.5", "noise 3")]
    assert noise.lines[0].get_xdata().tolist() == [0, 1.5, 3]
    assert noise.lines[0].get_ydata().tolist() == pytest.approx(expected)
    assert [each.get_text() for each in sites.get_xticklabels()] == ["test", "other site"]


def test_the_report_opens_with_a_method_for_each_purpose(run):
    page = (run[0].folder / "report.html").read_text("utf-8").partition("</h1>")[2]
    assert all(f"For {purpose}" in page.partition("</dl>")[0] for purpose in run[0].recommendations)
    assert "of the time" in page and "Under shift" in page and "<x>" not in page


def test_a_method_added_without_a_set_has_no_figure_on_it_and_other_sets_replace_nothing(run, tmp_path):
    comparison = bl.Comparison.open(run[0].folder)
    comparison.save(tmp_path)
    with pytest.warns(bl.ResultWarning, match="no figures on noise 3"):
        comparison.add("late", validation=comparison.stacks(NAME, "validation"), test=comparison.stacks(NAME))
    assert comparison.table(on="noise 3")["nll"].isna().tolist() == [False, False, True]
    with pytest.raises(bl.InputError, match="other shifted or unfamiliar sets"):
        bl.compare(SPLITS, ["single-head"], 2, tmp_path, shifted={"noise 3": part(9)}, average="logits")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"data": {"train": part(0), "val": part(1)}}, "Each key of data"),
        ({"shifted": {"test": part(3)}}, "a name of its own"),
        ({"shifted": {"a": OTHER}}, "The set 'a': x comes without labels"),
        ({"shifted": {"a": (OTHER, [7] * 40)}}, "the label 7"),
        ({"unfamiliar": {"a": OTHER[:, :2]}}, "kind or shape"),
        ({"shifted": ["blur"]}, "for pictures"),
        ({"data": SPLITS | {"test": part(0)}}, "hold the same items"),
        ({"unfamiliar": OTHER}, "must map names"),
        ({"methods": {"a": lambda *_: bl.SingleHead(prior_scale=1).fit(*part(2))}}, "60 of the 60 test"),
        ({"average": "mean"}, "average must be"),
        ({"methods": {"a": lambda *_: 1}}, "returned a int"),
        ({"methods": {"llcm": "llcm", "LLCM": "bnn"}}, "shown as 'LLCM'"),
    ],
)
def test_mistakes_are_named(keywords, cause):
    with pytest.raises(bl.InputError, match=cause):
        bl.compare(**{"data": SPLITS, "methods": ["single-head"]} | keywords)


def test_a_function_gets_tensors_of_any_shape_where_no_backbone_is_shared():
    def mine(train, validation, seed):
        assert train[0].shape == (60, 1, 3) and train[1].dtype == torch.int64
        return bl.PosteriorPredictive.from_function(lambda batch: batch.transpose(0, 1))

    splits = {name: (torch.tensor(x)[:, None], torch.tensor(y)) for name, (x, y) in SPLITS.items()}
    table = bl.compare(splits, {"mine": mine}, shifted={"again": splits["test"]}).table(on="again")
    assert table["accuracy"]["mine"] == (SPLITS["test"][0].argmax(1) == SPLITS["test"][1]).mean()


def test_corruptions_get_worse_with_their_severity():
    y = np.arange(60) % 2
    pixels = np.random.default_rng(0).integers(90, 110, (60, 4, 4, 3)) + 60 * y[:, None, None, None]
    images = [Image.fromarray(each) for each in pixels.astype(np.uint8)]
    comparison = bl.compare(
        (images, y), ["single-head"], backbone=torch.nn.Flatten(), shifted=["haze", "blur", "noise"]
    )
    confidence = [comparison.stacks("single-head", f"haze {each}")[0].mean()[:, 1].mean() for each in (1, 2, 3)]
    assert len(comparison.sets) == 10 and confidence == sorted(confidence, reverse=True)


def test_seeds_reach_numpy_a_repeated_run_is_named_and_a_later_method_gets_every_set():
    def noisy(train, validation, seed):
        return bl.PosteriorPredictive.from_heads(np.random.normal(size=(2, 3, 3)), None)

    methods = {"noisy": noisy, "fixed": lambda train, *_: bl.LastLayerLaplace(members=2, prior_scale=1).fit(*train)}
    shifted = {"noise 1e-1": part(3), "noise 1e-3": part(4), "CIFAR 10.1": part(5)}
    with pytest.warns(bl.ResultWarning, match="'fixed' gave the same predictions"):
        comparison = bl.compare(SPLITS, methods, 2, shifted=shifted, average="logits")
    expected = SPLITS["test"][0] @ np.random.RandomState(1).normal(size=(2, 3, 3)).transpose(0, 2, 1)
    np.testing.assert_allclose(comparison.stacks("noisy")[1].logits, expected, atol=1e-5)
    comparison.add("late", bl.PosteriorPredictive(bl.SingleHead(prior_scale=1).fit(*SPLITS["train"])))
    assert comparison.stacks("late", "CIFAR 10.1")[0].average == "logits"
    assert [axes.lines[0].get_xdata().tolist() for axes in comparison.plot_shift("nll").axes] == [
        [0, 1e-3, 0.1],
        [0, 1],
    ]
