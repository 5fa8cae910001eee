import numpy as np
import pytest
from PIL import Image

import bayes_llcm as bl


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_16_bits_are_scaled_not_clipped(tmp_path, name):
    Image.fromarray(np.array([[0, 255, 32768, 65535]], dtype=np.uint16)).save(tmp_path / name)
    assert bl.extract_features(None, [tmp_path / name])[0, :4].tolist() == pytest.approx([0, 0.004, 0.5, 1], abs=0.003)


def test_exif_turns_a_photo_but_never_a_crop(tmp_path):
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste("white", (0, 0, 8, 8))
    exif[0x0112] = 6
    image.save(tmp_path / "turned.jpg", exif=exif)
    assert bl.ImageFile(tmp_path / "turned.jpg").decode().size == (16, 32)
    assert np.asarray(bl.ImageFile(tmp_path / "turned.jpg", (0, 0, 8, 8)).decode()).min() > 240


@pytest.mark.parametrize("kept", [0, 700])
def test_a_cut_or_empty_jpeg_is_named(tmp_path, kept):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(bl.InputError, match=r"cut\.jpg"):
        bl.extract_features(None, [path])
