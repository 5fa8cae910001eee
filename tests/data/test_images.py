import struct
import zlib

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


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_in_a_16_bit_file_are_refused_not_guessed(tmp_path, name, bits):
    image = Image.fromarray(np.array([[0, 2**bits - 1]], dtype=np.uint16))
    (image.convert("I") if name.endswith("pgm") else image).save(tmp_path / name)
    for item in (tmp_path / name, image):
        with pytest.raises(bl.InputError, match="at most 14 bits"):
            bl.extract_features(None, [item])


def colour_png(path, value):
    """One pixel of 16-bit RGB, which Pillow cannot write."""
    header, pixel = struct.pack(">2I5B", 1, 1, 16, 2, 0, 0, 0), struct.pack(">B3H", 0, value, value, value)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(pixel), b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return bl.ImageFile(path)


def test_16_bit_colour_is_held_to_the_same_rule(tmp_path):
    assert colour_png(tmp_path / "a.png", 32768).decode().getpixel((0, 0)) == (128, 128, 128)
    for value in (255, 16383):
        with pytest.raises(bl.InputError, match=r"a\.png.*at most 14 bits"):
            colour_png(tmp_path / "a.png", value).decode()


@pytest.mark.parametrize("brightest", [400, 4095])
def test_a_file_that_states_its_12_bits_is_scaled_by_them(tmp_path, brightest):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095\n" + struct.pack(">2H", 0, brightest))
    # Width, height, bits, black is zero, and the place and length of the pixels.
    tags = {256: 2, 257: 1, 258: 12, 262: 1, 273: 8, 279: 3}
    entries = b"".join(struct.pack("<2H2I", tag, 3, 1, value) for tag, value in tags.items())
    pixels = brightest.to_bytes(3, "big") + b"\0"
    (tmp_path / "a.tif").write_bytes(b"II*\0\x0c\0\0\0" + pixels + struct.pack("<H", len(tags)) + entries + bytes(4))
    for name in ("a.pgm", "a.tif"):
        assert bl.ImageFile(tmp_path / name).decode().getpixel((1, 0))[0] == round(255 * brightest / 4095)


def test_floats_run_from_0_to_1(tmp_path):
    Image.fromarray(np.float32([[0, 0.2]])).save(tmp_path / "a.tif")
    assert bl.ImageFile(tmp_path / "a.tif").decode().getpixel((1, 0))[0] == 51
    Image.fromarray(np.float32([[0, 4095]])).save(tmp_path / "a.tif")
    with pytest.raises(bl.InputError, match="outside 0 to 1"):
        bl.ImageFile(tmp_path / "a.tif").decode()


def test_a_16_bit_photo_is_turned_and_its_dark_crop_stays_dark(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.array([[2570, 65535]], dtype=np.uint16)).save(tmp_path / "a.png", exif=exif)
    assert bl.ImageFile(tmp_path / "a.png").decode().size == (1, 2)
    assert bl.ImageFile(tmp_path / "a.png", (0, 0, 1, 1)).decode().getpixel((0, 0)) == (10, 10, 10)
