import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from dpobs import DpobsError
from dpobs.io.capture import read_capture
from dpobs.io.images import read_image, write_image


def test_alpha_is_not_premultiplied(tmp_path, pair):
    pixels = np.dstack([pair[0], np.full(pair[0].shape[:2], 100, np.uint8)])
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, pixels)


@pytest.mark.parametrize("seed", range(12))
def test_random_layouts_decode_exactly(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 40, 2), 3)
    pixels = rng.integers(0, 256, shape).astype(rng.choice(["u1", "u2", "f2", "f4"]))
    planar_config = rng.choice(["contig", "separate"]).item()
    tifffile.imwrite(
        tmp_path / "a.tif",
        pixels.transpose(2, 0, 1) if planar_config == "separate" else pixels,
        photometric="rgb",
        planarconfig=planar_config,
        compression=rng.choice(["none", "lzw", "zlib", "packbits"]).item(),
        byteorder=rng.choice(["<", ">"]).item(),
        bigtiff=seed % 3 == 0,
        tile=(16, 16) if seed % 2 else None,
    )
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, pixels, strict=True)


def test_premultiplied_alpha_is_divided_out(tmp_path):
    pixels = np.array([[[20, 10, 0, 51], [9, 8, 7, 255]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert read_image(tmp_path / "a.tif").pixels.tolist() == [[[100, 50, 0, 51], [9, 8, 7, 255]]]


@pytest.mark.parametrize(("name", "subifds", "subfile_type"), [("a.dng", 1, 1), ("a.tif", 0, 1), ("a.tif", 0, 0)])
def test_leading_thumbnail_is_skipped(tmp_path, pair, name, subifds, subfile_type):
    expected = pair[0] * np.uint16(200)
    with tifffile.TiffWriter(tmp_path / name) as file:
        file.write(pair[0][::4, ::4], subifds=subifds, subfiletype=subfile_type, metadata=None)
        file.write(expected, metadata=None)
    capture = read_capture(tmp_path / name)
    assert not capture.has_two_views
    np.testing.assert_array_equal(capture.to_image(capture.image).pixels, expected, strict=True)


def test_file_with_only_a_thumbnail_is_rejected(tmp_path, pair):
    tifffile.imwrite(tmp_path / "a.tif", pair[0], subfiletype=1)
    with pytest.raises(DpobsError, match="only a thumbnail"):
        read_image(tmp_path / "a.tif")


def test_two_pages_are_the_two_views(tmp_path, pair):
    tifffile.imwrite(tmp_path / "a.tif", np.stack(pair), photometric="rgb")
    actual = read_capture(tmp_path / "a.tif")
    expected = read_capture(*pair)
    assert actual.has_two_views
    assert torch.equal(actual.left, expected.left)
    assert torch.equal(actual.right, expected.right)


def test_three_pages_are_rejected(tmp_path, pair):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([*pair, pair[0]]), photometric="rgb")
    with pytest.raises(DpobsError, match="has 3 full-size pages"):
        read_capture(tmp_path / "a.tif")


def test_12_bit_file_keeps_its_brightness(tmp_path):
    pixels = np.array([[0, 819, 4095]] * 2, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, bitspersample=12)
    for name in ("b.tif", "b.png"):
        write_image(tmp_path / name, read_image(tmp_path / "a.tif"))
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert file.pages.first.bitspersample == 12
        np.testing.assert_array_equal(file.asarray(), pixels)
    with Image.open(tmp_path / "b.png") as image:
        assert np.array(image)[0].tolist() == [0, 13107, 65535]
