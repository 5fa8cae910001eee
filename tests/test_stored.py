"""What released versions wrote must open for ever. Never rewrite the samples: add new ones."""

import shutil

import pytest

import bayes_llcm as bl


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
