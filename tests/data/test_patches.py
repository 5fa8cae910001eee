import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import bayes_llcm as bl


def test_a_patch_is_cut_from_the_stored_pixels_and_mirrored_at_the_edge(tmp_path):
    pixels, exif = np.random.default_rng(0).integers(0, 256, (10, 20, 3), dtype=np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "t.csv").write_text("Name,Row,Column,Label\na.jpg,5,15,x\na.jpg,0,19,y")
    with Image.open(tmp_path / "a.jpg") as stored:
        padded = np.pad(np.asarray(stored), [(3, 3), (3, 3), (0, 0)], "symmetric")
    for item, (row, column) in zip(
        bl.load_dataset(tmp_path / "t.csv", patch_size=6).items, [(5, 15), (0, 19)], strict=True
    ):
        assert np.array_equal(item.decode(), padded[row : row + 6, column : column + 6])


def test_each_photo_is_decoded_once_and_two_sizes_join_their_features(reef, tiny_hub_model, monkeypatch, cache):
    # One thread, since another that stalls for three photos decodes its own again.
    monkeypatch.setattr("bayes_llcm.backbones.pipeline.decoding_threads", lambda: 1)
    decoded, decode = [], bl.ImageFile.stored_pixels
    monkeypatch.setattr(
        bl.ImageFile, "stored_pixels", lambda file, content: decoded.append(file) or decode(file, content)
    )
    backbone = bl.load_backbone(tiny_hub_model)
    both, again, small, large = (
        bl.extract_features(backbone, bl.load_dataset(reef / "annotations.csv", patch_size=sizes).items)
        for sizes in ((4, 8), (4, 8), 4, 8)
    )
    assert len(decoded) == 3 * 20
    assert both.numpy() == pytest.approx(again.numpy())
    assert both.numpy() == pytest.approx(np.c_[small, large], abs=1e-4)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [13_300, 100_000])
def test_a_photo_over_the_pixel_limit_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "huge.png")
    content, header = (tmp_path / "huge.png").read_bytes(), b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0)
    (tmp_path / "huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(bl.InputError, match=r"huge\.png.*limit"):
        bl.ImageFile(tmp_path / "huge.png").decode()
