"""What released versions wrote must open for ever. Never rewrite the samples: add new ones."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from torch import nn

import bayes_llcm as bl
from bayes_llcm.inputs.patches import patch_at


def test_a_stack_of_version_1(project):
    stack = bl.MemberStack.load(project / "tests/stored/stack-1.safetensors")
    assert (stack.classes, stack.average, stack.temperature) == (("sand", "coral"), "logits", 2.0)
    assert stack.probs.flatten().tolist() == pytest.approx([0.9, 0.1, 0.5, 0.5])


def test_a_comparison_of_version_1_opens_and_takes_a_method_without_its_images(project, tmp_path):
    comparison = bl.Comparison.open(shutil.copytree(project / "tests/stored/comparison-1", tmp_path / "copy"))
    assert comparison.methods[:2] == ("llcm", "bnn")
    test = comparison.data.part("test")
    assert bl.k_sigma(comparison.stacks("single-head")[0]).label.tolist() == test.labels.tolist() == ["coral", "sand"]
    with pytest.warns(bl.ResultWarning, match="images=NEW_FOLDER"):
        comparison.add("again", validation=comparison.stacks("bnn", "validation"), test=comparison.stacks("bnn"))
    assert "can no longer be read" in (tmp_path / "copy/report.html").read_text("utf-8")


def test_a_review_of_version_1_keeps_its_answers_its_refit_and_its_models_labels(cli, project, tmp_path):
    folder = shutil.copytree(project / "tests/stored/review-1", tmp_path / "copy")
    model = bl.load(folder / "model")
    assert (model.threshold.max_error, model.threshold.guaranteed) == (0.25, True)
    cli("review", folder / "model", folder / "new.npz", "--export", "csv")
    (export,) = (folder / "model-review/exports").iterdir()
    rows = list(csv.DictReader((export / "labels.csv").read_text("utf-8-sig").splitlines()))
    expected = [("human", "kelp"), ("human", ""), ("machine", "coral"), ("machine", "sand")]
    assert [(row["source"], row["label"]) for row in rows] == expected  # The third's answer was undone.
    assert '"model_version": 2' in (export / "summary.json").read_text()
    assert (export / "corrections.csv").read_text("utf-8-sig").split()[1:] == ["0,coral,sand"]


def test_a_review_of_version_1_is_brought_up_to_date_with_every_row_and_can_then_be_certified(cli, project, tmp_path):
    def select(statement):
        with closing(sqlite3.connect(folder / "model-review/answers.sqlite")) as database:
            return database.execute(statement).fetchall()

    folder = shutil.copytree(project / "tests/stored/review-1", tmp_path / "copy")
    before = select("SELECT * FROM answers")
    said = cli("review", folder / "model", folder / "new.npz", "--max-error", 0.1, "--export", "csv").stdout
    assert "The audit has not started" in said
    assert select("SELECT * FROM answers") == [(*row, *[None] * 4) for row in before] != []
    assert select("PRAGMA user_version") == [(3,)]


def checked_export(cli, model, folder):
    """Exports a stored review, and checks its labels and certificate against those stored beside it."""
    cli("review", model, folder / "new.npz", "--out", folder / "review", "--export", "csv")
    (export,) = (folder / "review/exports").iterdir()
    expected = json.loads((folder / "expected.json").read_text())
    rows = list(csv.DictReader((export / "labels.csv").read_text("utf-8-sig").splitlines()))
    assert [f"{row['source']} {row['label']}" for row in rows] == expected["labels"]
    assert json.loads((export / "certificate.json").read_text()).items() >= expected["certificate"].items()
    return export


def test_a_review_of_version_2_keeps_its_certificate_and_the_labels_that_it_accepted(cli, project, tmp_path):
    folder = shutil.copytree(project / "tests/stored/review-2", tmp_path / "copy")
    checked_export(cli, project / "tests/stored/review-1/model", folder)


def test_a_review_of_version_3_keeps_its_own_model_its_flags_and_its_certificate(cli, project, tmp_path):
    folder = shutil.copytree(project / "tests/stored/review-3", tmp_path / "copy")
    (model,) = (folder / "review/models").glob("original-*")
    export = checked_export(cli, model, folder)
    summary = json.loads((export / "summary.json").read_text())
    assert (summary["excluded"], list(summary["annotators"])) == (["sand"], ["expert"])


def sample_backbone():
    """Exact weights, so that its hash is the same everywhere."""
    network = nn.Sequential(nn.Linear(2, 3), nn.ReLU())
    network.load_state_dict({"0.weight": torch.tensor([[1.0, 0], [0, 1], [0.5, -0.25]]), "0.bias": torch.ones(3)})
    return network


@pytest.mark.parametrize("kind", ["committee", "chains", "dropout", "drawn", "joined"])
def test_a_model_of_version_1_gives_the_stack_that_it_gave(project, kind):
    folder = project / "tests/stored/model-1"
    stack = bl.load(folder / kind, sample_backbone())([[0.5, 2.0], [3.0, -1.0]])
    expected = bl.MemberStack.load(folder / f"{kind}.safetensors")
    assert (stack.classes, stack.temperature) == (("sand", "coral"), 1.5)
    torch.testing.assert_close(stack.probs, expected.probs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["given-heads", "given-modules"])
def test_the_users_own_members_give_the_logits_that_were_saved(project, kind):
    """Two members: the sample backbone's linear layer, and its negative."""
    modules = nn.Linear(2, 3) if kind == "given-modules" else None
    stack = bl.load(project / "tests/stored/model-1" / kind, modules)([[0.5, 2.0]])
    assert (stack.classes, stack.temperature) == (("sand", "coral", "kelp"), 1.5)
    assert stack.logits.tolist() == [[[1.5, 3.0, 0.75]], [[-1.5, -3.0, -0.75]]]


def test_a_model_of_version_2_gives_the_stack_that_it_gave(project):
    """It pools the layers of a tiny ViT, and is tried on a whole image, a point and a region."""
    folder = project / "tests/stored/model-2"
    photo = bl.ImageFile(folder / "photo.png")
    items = [photo, *(patch_at(photo, (20, 12, extent, extent), (12,)) for extent in (0, 12))]
    stack = bl.load(folder / "layers", bl.load_backbone(folder / "backbone"))(items)
    expected = bl.MemberStack.load(folder / "layers.safetensors")
    torch.testing.assert_close(stack.probs, expected.probs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["committee", "tuned"])
def test_a_model_of_version_3_gives_the_stack_that_it_gave(project, kind):
    """The tuned one holds the last block of version 2's tiny ViT, which it finds by a relative path."""
    folder, photo = project / "tests/stored/model-3", bl.ImageFile(project / "tests/stored/model-2/photo.png")
    model, expected = bl.load(folder / kind), bl.MemberStack.load(folder / f"{kind}.safetensors")
    stack = model([photo, patch_at(photo, (20, 12, 0, 0), (12,))] if kind == "tuned" else [[0.5, 2.0], [3.0, -1.0]])
    assert (stack.classes, stack.temperature) == (("coral", "sand"), 1.5)
    torch.testing.assert_close(stack.probs, expected.probs, atol=2e-3, rtol=0)
    assert len(model.method.backbone.trained_on) == {"committee": 0, "tuned": 64}[kind]
