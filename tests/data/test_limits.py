"""Small files that would fill the memory or Python's stack."""

import gzip
import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import bayes_llcm as bl
from bayes_llcm._common.files import parse_json
from bayes_llcm.datasets.tables import sheets

HUGE = 65 << 20


def packed(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method, compresslevel=1) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def features():
    np.save(content := io.BytesIO(), np.zeros((1024, HUGE // 4096), np.float32))
    return content.getvalue()


BOMBS = {
    "one.zip": lambda: packed({"a.csv": bytes(HUGE)}),
    "many.zip": lambda: packed({f"{number}.csv": bytes(HUGE // 64) for number in range(64)}),
    "nested.zip": lambda: packed({"inner.zip": packed({"a.csv": bytes(HUGE)})}),
    "book.xlsx": lambda: packed({"xl/workbook.xml": b"", "xl/sharedStrings.xml": bytes(HUGE)}),
    "data.npz": lambda: packed({"features.npy": features()}),
    "t10k-images-idx3-ubyte.gz": lambda: gzip.compress(struct.pack(">4I", 0x803, 65, 1024, 1024) + bytes(HUGE), 1),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_file_that_unpacks_to_too_much_is_refused_before_it_is_unpacked(tmp_path, name):
    (path := tmp_path / name).write_bytes(BOMBS[name]())
    load_dataset, load_standard_set = bl.load_dataset, bl.load_standard_set  # Imports are not to be traced.
    tracemalloc.start()
    try:
        with pytest.raises(bl.InputError, match=f"{name} unpacks to 65 MiB.*100 times"):
            load_standard_set("mnist", "test", tmp_path) if name.endswith(".gz") else load_dataset(path)
        assert tracemalloc.get_traced_memory()[1] < HUGE / 4
    finally:
        tracemalloc.stop()


def test_large_features_open_if_their_file_is_large_too(tmp_path):
    np.savez(tmp_path / "data.npz", features=np.zeros((1024, HUGE // 4096), np.float32), labels=np.arange(1024) % 2)
    assert len(bl.load_dataset(tmp_path / "data.npz")) == 1024


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (packed({"a.csv": "image,label"}, zipfile.ZIP_BZIP2), "Deflate"),
        (packed({"a.csv": "image,label", "b.zip": packed({"c.zip": packed({})})}), "ZIP of ZIPs"),
    ],
    ids=["bzip2", "nested twice"],
)
def test_an_archive_whose_size_cannot_be_checked_is_refused(tmp_path, content, cause):
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(bl.InputError, match=cause):
        bl.load_dataset(tmp_path / "a.zip")


def test_an_archive_that_outgrows_the_memory_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "open_text", lambda *_: bytes(1 << 62))
    (tmp_path / "a.zip").write_bytes(packed({"a.csv": "image,label"}))
    with pytest.raises(bl.InputError, match=r"a\.zip unpacks to more than the memory holds"):
        bl.load_dataset(tmp_path / "a.zip")


@pytest.mark.parametrize("depth", [101, 200_000])
@pytest.mark.parametrize("name", ["model.json", "comparison.json", "coco.json"])
def test_json_that_is_nested_too_deep_is_refused(tmp_path, name, depth):
    (tmp_path / name).write_text('{"a":' * depth + "0" + "}" * depth)
    read = {"model.json": bl.load, "comparison.json": bl.Comparison.open}.get(name)
    with pytest.raises(bl.InputError, match="limit of 100 levels"):
        read(tmp_path) if read else bl.load_dataset(tmp_path / name)


def test_json_at_the_limit_is_read():
    text = "[" * 100 + "]" * 100
    assert str(parse_json(text)) == text


def test_a_stack_whose_header_is_nested_too_deep_is_refused(tmp_path):
    save_file({"probs": np.ones((1, 1, 1))}, tmp_path / "stack", {"bayes_llcm.stack": "[" * 200_000 + "]" * 200_000})
    with pytest.raises(bl.InputError, match="limit of 100 levels"):
        bl.MemberStack.load(tmp_path / "stack")
