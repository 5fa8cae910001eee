import gzip
import shutil
from urllib.error import URLError

import pytest
import torch
import torchvision

import bayes_llcm as bl


def test_idx_files_read_as_torchvision_reads_them(idx_folder, cache, monkeypatch):
    raw = cache / "data/MNIST/raw"
    raw.mkdir(parents=True)
    for path in idx_folder.iterdir():
        (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [])
    for split, count in (("train", 300), ("test", 100)):
        theirs, *ours = (bl.load_standard_set("mnist", split, folder) for folder in (None, idx_folder, raw))
        assert (theirs.images.shape, theirs.images.max()) == ((count, 1, 28, 28), pytest.approx(240 / 255))
        for each in ours:
            assert torch.equal(each.images, theirs.images)
            assert each.labels.tolist() == theirs.labels.tolist()


def test_class_folders_get_the_sets_size(tmp_path, class_folders):
    class_folders(tmp_path / "train", count=3)
    loaded = bl.load_standard_set("cifar10", "train", tmp_path)
    assert (loaded.images.shape, loaded.labels.tolist()) == ((6, 3, 32, 32), ["coral"] * 3 + ["sand"] * 3)
    assert bl.load_standard_set("mnist", "test", tmp_path / "train").images.shape == (6, 1, 28, 28)
    with pytest.raises(bl.InputError, match="no test images"):
        bl.load_standard_set("cifar10", "test", tmp_path)


def test_a_failed_download_says_what_to_pass(cache, monkeypatch):
    def offline(self):
        raise URLError("no network")

    monkeypatch.setattr(torchvision.datasets.CIFAR10, "download", offline)
    with pytest.raises(bl.InputError, match=r"Cannot download cifar100 .*--data"):
        bl.load_standard_set("cifar100", "test")


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-1], lambda raw: raw + b"0", lambda raw: b"<html>" * 9, lambda raw: b""]
)
def test_a_damaged_idx_file_is_named(idx_folder, tmp_path, damage):
    path = shutil.copytree(idx_folder, tmp_path / "copy") / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(gzip.decompress(path.read_bytes())))
    with pytest.raises(bl.InputError, match="t10k-images"):
        bl.load_standard_set("mnist", "test", path.parent)
