from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_llcm as bl
from bayes_llcm.inputs.folds import held_out_folds


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_only_visible_images_in_class_folders_are_data(tmp_path):
    hidden = [".ipynb_checkpoints/x.jpg", ".DS_Store", "sand/._a.JPG"]
    data = bl.load_dataset(touch(tmp_path, *hidden, "sand/a.JPG", "rock/c.TIF", "rock/notes.txt", "loose.png"))
    assert (data.names.tolist(), data.labels.tolist()) == (["rock/c.TIF", "sand/a.JPG"], ["rock", "sand"])
    assert sorted(data.left_out.values()) == [["loose.png"], ["rock/notes.txt"]]


def test_a_split_is_seeded_and_stratified(tmp_path):
    data = bl.load_dataset(touch(tmp_path, *(f"{'ab'[n % 3 == 0]}/{n}.jpg" for n in range(75)), "rare/0.jpg"))
    first, again, other = (data.with_splits(seed) for seed in (0, 0, 1))
    assert Counter(first.part("train").labels) == {"a": 30, "b": 15, "rare": 1}
    assert Counter(first.part("test").labels) == Counter(first.part("validation").labels) == {"a": 10, "b": 5}
    assert first.splits.tolist() == again.splits.tolist() != other.splits.tolist()


def test_a_given_test_split_stays_and_its_new_class_is_named(tmp_path):
    train = [f"Train/{label}/{n}.jpg" for label in "ab" for n in range(5)]
    data = bl.load_dataset(touch(tmp_path, *train, "test/b/0.jpg", "test/new/0.jpg")).with_splits()
    assert data.part("test").names.tolist() == ["test/b/0.jpg"]
    assert data.part("validation").labels.tolist() == ["a", "b"]
    assert data.left_out == {"Of the class 'new', which training lacks": ["test/new/0.jpg"]}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no images"),
        (["a/0.HEIC"], "such as a/0.HEIC"),
        (["a.jpg"], "none in a class folder"),
        ([f"a/{n}.jpg" for n in range(9)], "one class"),
        (["a/0.jpg", "b/0.jpg"], "at least five"),
        (["test/a/0.jpg", "test/b/0.jpg"], "no usable training images"),
    ],
)
def test_unusable_folders_are_named(tmp_path, names, cause):
    with pytest.raises(bl.InputError, match=cause) as error:
        bl.load_dataset(touch(tmp_path, *names)).with_splits()
    assert str(tmp_path) in str(error.value)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 8)), min_size=1), st.integers(0, 9))
def test_folds_part_no_group_and_empty_no_class(rows, seed):
    targets, groups = np.array(rows).T
    folds = held_out_folds(targets, groups, 5, seed)
    assert np.all(np.sum(folds, axis=0) <= 1)
    for held in folds:
        assert not set(groups[held]) & set(groups[~held])
        assert set(targets[~held]) == set(targets)


def test_classes_one_level_down_are_noticed(tmp_path):
    inner = ["coral/0.jpg", "sand/0.jpg"]
    data = bl.load_dataset(
        touch(tmp_path / "a", *(f"{top}/{name}" for top in ("training", "testing") for name in inner))
    )
    assert (set(data.labels), set(data.splits)) == ({"coral", "sand"}, {"train", "test"})
    with pytest.warns(bl.ResultWarning, match="If 'coral' is a class"):
        bl.load_dataset(touch(tmp_path / "b", *(f"{top}/{name}" for top in ("dive1", "dive2") for name in inner)))
