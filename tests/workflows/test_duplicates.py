import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits, make_moons

import bayes_llcm as bl
from bayes_llcm.datasets import duplicates
from bayes_llcm.datasets.duplicates import clumps_of, scenes_of

pytestmark = pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")


def clumped(clumps=60, size=7, width=80):
    """Rows, their labels and their clumps. The labels are arbitrary, so only a row's own clump can give one away."""
    picker, clump = np.random.default_rng(0), np.arange(clumps * size) // size
    return picker.normal(size=(clumps, width))[clump] + 0.25 * picker.normal(size=(len(clump), width)), clump % 3, clump


def footage(clips=15):
    """Four frames of each clip, which shift and zoom under noise and one bright caption; and their clips."""
    picker, frames = np.random.default_rng(0), []
    for _ in range(clips):
        ground = Image.fromarray((128 + 400 * gaussian_filter(picker.normal(size=(100, 100)), 2.5)).clip(0, 255))
        for box in ((5, 5, 95, 95), (10, 2, 100, 92), (0, 0, 100, 100), (11, 11, 89, 89)):
            pixels = np.asarray(ground.resize((96, 96), box=box)) + picker.normal(0, 5, (96, 96))
            pixels[20:28, 20:70] = 255 * (np.arange(50) // 4 % 2)
            frames.append(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    return frames, np.arange(4 * clips) // 4


def fit(data, **options):
    return bl.fit_survey(data, bl.SingleHead(prior_scale=3), **options)


def saved(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


@pytest.mark.parametrize("shape", [(60, 7, 80), (60, 2, 80), (12, 60, 40), (30, 5, 1000)])
def test_the_clumps_are_found(shape):
    x, y, clump = clumped(*shape)
    assert clumps_of(1e3 + 10 * x, y).tolist() == clump.tolist()


def test_searching_in_halves_joins_no_two_clumps_and_parts_few(monkeypatch):
    monkeypatch.setattr(duplicates, "_MOST_COMPARED", 400)
    x, y, clump = clumped(200, 5)
    found = clumps_of(x, y)
    assert len(set(zip(found, clump, strict=True))) == len(set(found)) < 300


def test_ordinary_data_is_not_clumped():
    y = np.arange(600) % 3
    blobs = [(np.random.default_rng(0).normal(size=(600, width)) + 100 * y[:, None], y) for width in (2, 8, 50)]
    for x, y in (*blobs, load_digits(return_X_y=True), make_moons(500, noise=0.1, random_state=0)):
        assert clumps_of(x, y) is None


def test_clumped_rows_all_count_and_get_a_second_accuracy():
    x, y, clump = clumped()
    usual, across = fit((x, y)).scores.values()
    assert (usual.items, across.items) == (420, 420)
    assert across.accuracy.value < 0.55 < 0.9 < usual.accuracy.value
    (grouped,) = fit((x, y, clump)).scores.values()
    assert grouped.accuracy.value == across.accuracy.value


def test_compare_splits_clumped_rows_as_any_others_and_gives_both_accuracies(tmp_path):
    x, y, _ = clumped()
    path = saved(tmp_path, features=x, labels=y)
    with pytest.warns(bl.ResultWarning, match=r"(9.|100)% accurate in validation, and [1-5].% across clumps"):
        splits = bl.compare(path, ["single-head"], seed=3).data.splits
    assert splits.tolist() == bl.load_dataset(path).with_splits(3).splits.tolist()


def test_equal_rows_are_independent_in_the_accuracy_and_the_guarantee():
    picker = np.random.default_rng(0)
    x = picker.choice([0.5, 1.5, 2.5], size=(800, 1), p=[0.9, 0.05, 0.05])
    y = (x[:, 0] > 1) ^ (picker.random(800) < np.where(x[:, 0] > 1, 0.4, 0.02))
    fitted = fit((x, y), max_error=0.15)
    true = bl.evaluate(fitted.predictive(x), y)["accuracy"]
    assert fitted.scores["cross-validation"].accuracy.value == pytest.approx(true, abs=0.03)
    assert (fitted.predictive.threshold.guaranteed, fitted.predictive.threshold.units) == (True, 200)


def test_the_scenes_are_the_clips_in_any_order():
    frames, clip = footage()
    order = np.random.default_rng(0).permutation(len(clip))
    found = scenes_of([frames[row] for row in order])
    assert len(set(zip(found, clip[order], strict=True))) == len(set(found)) == 15


@pytest.mark.parametrize("side", [8, 64])
def test_drawings_that_are_alike_are_one_scene_only_if_identical(side):
    digits = load_digits()
    ones = [Image.fromarray(np.uint8(15 * each)).resize((side, side)) for each in digits.images[digits.target == 1]]
    assert scenes_of([*ones[:60], ones[0].copy()]).tolist() == [*range(60), 0]


def test_frames_stay_in_one_split_and_all_count(tiny_hub_model):
    frames, clip = footage()
    data = bl.compare((frames, clip % 2), ["single-head"], backbone=tiny_hub_model).data
    assert (len(data), len(set(zip(clip, data.splits, strict=True)))) == (60, 15)
    fitted = fit((frames, np.where(clip == 0, 9, clip % 2)), backbone=tiny_hub_model)
    assert (fitted.scores["cross-validation"].items, len(set(fitted.data.groups))) == (60, 15)
    assert fitted.predictive.rare_classes == (9,)


def test_a_test_picture_of_a_training_scene_is_left_out_and_listed(tiny_hub_model, tmp_path):
    frames, clip = footage()
    for row, frame in enumerate(frames):
        folder = tmp_path / ("test" if row == 1 or row >= 48 else "train") / str(clip[row] % 2)
        folder.mkdir(parents=True, exist_ok=True)
        frame.save(folder / f"{row}.png")
    fitted = fit(tmp_path, backbone=tiny_hub_model)
    assert fitted.scores["test"].items == 12
    assert list(fitted.data.left_out.values()) == [["test/0/1.png"]]


@pytest.mark.parametrize("kind", ["npz", "table"])
def test_a_group_in_two_splits_is_refused(kind, class_folders, tiny_hub_model, tmp_path):
    y, groups, splits = np.arange(20) % 2, np.arange(20) // 4, np.where(np.arange(20) < 14, "", "test")
    path, options = saved(tmp_path, features=np.eye(20), labels=y, groups=groups, splits=splits), {}
    if kind == "table":
        class_folders(tmp_path, ["0", "1"])
        rows = [f"{y[row]}/{row // 2}.png,{y[row]},{groups[row]},{splits[row]}" for row in range(20)]
        (path := tmp_path / "t.csv").write_text("\n".join(["image,label,dive,split", *rows]))
        options = {"backbone": tiny_hub_model}
    assert any("two splits: 1, such as '3'" in each for each in bl.inspect_dataset(path).warnings)
    for use in (bl.fit_survey, bl.compare):
        with pytest.raises(bl.InputError, match="two splits: 1, such as '3'"):
            use(path, **options)
    assert fit(path, columns={"group": "none"}, **options).scores["test"].items == 6


def test_two_groups_are_not_parted_to_fill_three_splits(blobs):
    with pytest.raises(bl.InputError, match="too few dives"):
        bl.compare((*blobs, np.arange(150) % 2), ["single-head"])


def test_enlarged_pictures_are_not_one_scene_by_chance():
    small = [*(15 * load_digits().images[:400]), *np.random.default_rng(0).integers(255, size=(200, 8, 8, 3))]
    pictures = [Image.fromarray(each.astype(np.uint8)).resize((64, 64), Image.BICUBIC) for each in small]
    assert len(set(scenes_of(pictures))) == len(pictures)
