import sqlite3
from contextlib import closing

import pytest
import torch
from PIL import Image
from torch import nn

import bayes_llcm as bl
from bayes_llcm.backbones.preprocessing import Preprocessing


@pytest.fixture
def seen():
    return []


@pytest.fixture
def module(seen, cache):
    network = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(2))
    network.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    return network


@pytest.fixture
def paths(tmp_path, class_folders):
    return sorted(class_folders(tmp_path / "data").glob("*/*"))


@pytest.mark.filterwarnings("ignore::bayes_llcm.ResultWarning")
def test_each_image_is_seen_once_whatever_the_methods(module, seen, paths):
    labels = [path.parent.name for path in paths]
    for make in (bl.LLCM, bl.MCDropout, bl.SingleHead):
        method = make(bl.Backbone(module, cache=True)).fit(paths, labels)
        bl.PosteriorPredictive(method)(paths[::-1])
    assert sum(seen) == 20


@pytest.mark.parametrize("change", ["image", "crop", "weights", "preprocessing", "transform"])
def test_a_change_never_gets_stale_features(module, paths, change):
    item, preprocess = bl.ImageFile(paths[0]), None
    before = bl.extract_features(bl.Backbone(module, cache=True), [item])
    if change == "image":
        Image.new("RGB", (12, 12), "red").save(paths[0])
    elif change == "crop":
        item = bl.ImageFile(paths[0], (0, 0, 6, 6))
    elif change == "weights":
        module[0].bias.data += 1
    else:
        preprocess = Preprocessing(std=(2.0,) * 3) if change == "preprocessing" else lambda image: torch.ones(3, 5, 5)
    cached, fresh = (bl.extract_features(bl.Backbone(module, preprocess, cache=on), [item]) for on in (True, False))
    assert torch.equal(cached, fresh)
    assert not torch.allclose(cached, before)


def test_a_damaged_entry_or_file_costs_only_time(module, seen, paths, cache):
    backbone = bl.Backbone(module, cache=True)
    expected = bl.extract_features(backbone, paths)
    (file,) = cache.glob("features/*.sqlite")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE features SET vector = zeroblob(32) WHERE rowid = 3")
    torch.testing.assert_close(bl.extract_features(backbone, paths), expected)
    assert seen == [20, 1]
    file.write_bytes(b"not a database" * 100)
    with pytest.warns(bl.ResultWarning, match="without the feature cache"):
        torch.testing.assert_close(bl.extract_features(backbone, paths), expected)


def test_the_callers_autocast_does_not_enter_the_cache(module, paths):
    with torch.autocast("cpu"):
        inside = bl.extract_features(bl.Backbone(module, cache=True), paths)
    assert torch.equal(inside, bl.extract_features(module, paths))
