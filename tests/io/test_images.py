import errno
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

from dpobs import DpobsError
from dpobs.io.images import DecodedImage, check_header, read_image, write_image


def encode_png_chunk(chunk_type, data=b""):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [
        *[(name, dtype, channels) for name in ("a.png", "b é.TIF") for dtype in ("u1", "u2") for channels in (1, 3, 4)],
        ("a.pgm", "u2", 1),
        ("a.ppm", "u2", 3),
        ("a.pnm", "u2", 3),
        *[(name, "u1", channels) for name in ("a.avif", "a.tga") for channels in (1, 3, 4)],
        *[(name, "u2", channels) for name in ("a.jxl", "a.jp2", "a.j2k") for channels in (1, 3, 4)],
        ("a.jxl", "f4", 3),
        ("a.qoi", "u1", 4),
        ("a.bmp", "u1", 3),
        ("a.webp", "u1", 3),
        ("a.webp", "u1", 4),
        *[("a.tiff", dtype, channels) for dtype in ("f4", "f8") for channels in (1, 3)],
    ],
)
def test_round_trip_is_exact(tmp_path, rng, name, dtype, channels):
    pixels = rng.integers(0, 2**16, (7, 9, channels)).astype(dtype)
    write_image(tmp_path / name, DecodedImage(pixels))
    np.testing.assert_array_equal(read_image(tmp_path / name).pixels, pixels, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_and_channel_order_match_pillow(tmp_path, pair, orientation, suffix):
    path = tmp_path / f"a{suffix}"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pair[0]).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.array(ImageOps.exif_transpose(image), int)
    np.testing.assert_allclose(read_image(path).pixels, expected, atol=2)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".avif"])
def test_icc_profile_is_preserved(tmp_path, pair, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pair[0]).save(tmp_path / "in.png", icc_profile=profile)
    output_path = tmp_path / f"out{suffix}"
    write_image(output_path, read_image(tmp_path / "in.png"))
    assert read_image(output_path).icc_profile == profile
    with Image.open(output_path) as image:
        assert image.info["icc_profile"] == profile


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".pgm", ".tif", ".webp", ".avif", ".jxl", ".jp2"])
def test_truncated_file_is_rejected_without_writing_to_stderr(tmp_path, pair, suffix, capfd):
    path = tmp_path / f"a{suffix}"
    write_image(path, DecodedImage(pair[0][..., :1]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    read_file = check_header if suffix == ".jpg" else read_image
    with pytest.raises(DpobsError, match=f"a{suffix}: .*damaged"):
        read_file(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("stored_mode", "decoded_mode"), [("P", "RGB"), ("LA", "RGBA"), ("1", "L")])
def test_palette_grayscale_alpha_and_binary_modes_match_pillow(tmp_path, pair, stored_mode, decoded_mode, suffix):
    path = tmp_path / f"a{suffix}"
    image = Image.fromarray(pair[0]).convert(stored_mode)
    image.save(path)
    np.testing.assert_array_equal(read_image(path).pixels, np.atleast_3d(image.convert(decoded_mode)))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".webp", ".ppm"])
def test_randomly_corrupted_file_decodes_or_raises_dpobs_error(tmp_path, pair, rng, suffix):
    path = tmp_path / f"a{suffix}"
    write_image(path, DecodedImage(pair[0][:24, :24]))
    content = np.frombuffer(path.read_bytes(), np.uint8)
    messages = []
    for _ in range(60):
        corrupted = content[: rng.integers(1, 2 * len(content))].copy()
        corrupted[rng.integers(min(len(corrupted), 200), size=2)] = rng.integers(256, size=2)
        path.write_bytes(corrupted.tobytes())
        try:
            assert read_image(path).pixels.ndim == 3
        except DpobsError as error:
            messages.append(str(error))
    assert sum(message.startswith(str(path)) for message in messages) >= 20


@pytest.mark.parametrize(("white_level", "dtype"), [(100, "u1"), (4095, ">u2")])
def test_pgm_white_level_is_preserved(tmp_path, white_level, dtype):
    content = b"P5\n3 1\n%d\n" % white_level + np.array([0, 7, white_level], dtype).tobytes()
    (tmp_path / "a.pgm").write_bytes(content)
    image = read_image(tmp_path / "a.pgm")
    assert image.pixels.ravel().tolist() == [0, 7, white_level]
    assert image.white_level == white_level
    write_image(tmp_path / "b.pgm", image)
    assert (tmp_path / "b.pgm").read_bytes() == content


def test_damaged_exif_is_ignored(tmp_path, pair):
    Image.fromarray(pair[0]).save(tmp_path / "a.jpg", exif=b"Exif\0\0not a directory")
    assert read_image(tmp_path / "a.jpg").pixels.shape == pair[0].shape


@pytest.mark.parametrize(("height", "message"), [(10000, "damaged"), (10001, "200 megapixels")])
def test_pixel_limit_is_enforced_from_the_header(tmp_path, height, message):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 20000, height, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT"))
    with pytest.raises(DpobsError, match=message):
        read_image(tmp_path / "a.png")


def test_format_with_insufficient_bit_depth_is_rejected(tmp_path):
    with pytest.raises(DpobsError, match=r"uint16 image; use \.png"):
        write_image(tmp_path / "a.jpg", DecodedImage(np.zeros((4, 4, 1), np.uint16)))
    assert not list(tmp_path.iterdir())


def test_failed_write_preserves_the_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "a.png"
    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(DpobsError, match="No space left"):
        write_image(path, DecodedImage(np.zeros((4, 4, 1), np.uint8)))
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".avif", ".jxl", ".jp2", ".pnm", ".tif"])
def test_12_bit_image_round_trips_with_its_white_level(tmp_path, rng, suffix):
    pixels = rng.integers(0, 4096, (7, 9, 3), np.uint16)
    write_image(tmp_path / f"a{suffix}", DecodedImage(pixels, white_level=4095))
    image = read_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    assert image.white_level == 4095


@pytest.mark.parametrize(("name", "mode"), [("a.png", "L"), ("a.png", "P"), ("a.gif", "P")])
def test_color_key_becomes_alpha(tmp_path, pair, name, mode):
    image = Image.fromarray(pair[0]).convert(mode)
    image.save(tmp_path / name, transparency=image.getpixel((0, 0)))
    expected = np.where(np.array(image) == image.getpixel((0, 0)), 0, 255)
    np.testing.assert_array_equal(read_image(tmp_path / name).pixels[..., 3], expected)


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("a.heic", b"\0\0\0\x18ftypheic" + bytes(20), "HEIF"),
        ("a.jpg", b"\0\0\0\x18ftypheic" + bytes(20), "HEIF"),
        ("a.exr", b"v/1\x01" + bytes(20), "OpenEXR"),
        ("a.NEF", b"MM\0*" + bytes(20), "NEF raw"),
        ("a.psd", b"8BPS" + struct.pack(">H6xHIIHH14x", 1, 3, 1, 1, 8, 3), "PSD"),
    ],
)
def test_unsupported_format_is_named(tmp_path, name, content, format_name):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DpobsError, match=f"the {format_name} format is not supported"):
        read_image(tmp_path / name)


def test_image_above_the_pillow_limit_is_read_and_the_limit_is_unchanged(tmp_path, pair, monkeypatch):
    Image.fromarray(pair[0]).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(tmp_path / "a.jpg").pixels.shape == pair[0].shape
    assert Image.MAX_IMAGE_PIXELS == 100


def test_import_does_not_change_the_pillow_limit():
    script = "from PIL import Image; Image.MAX_IMAGE_PIXELS = 7; import dpobs.io.images; print(Image.MAX_IMAGE_PIXELS)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "7\n"
