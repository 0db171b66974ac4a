import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base

from dpobs import DpobsError
from dpobs.io.capture import read_capture
from dpobs.io.images import DecodedImage, read_image, write_image

COPYRIGHT = "© Zoë".encode()
DATE = "2020:01:02 03:04:05"
SECRETS = (b"gps datum", b"maker note", b"serial number", b"thumbnail bytes")


def build_exif(orientation=1):
    exif = Image.Exif()
    exif.endian = "<"
    exif.update({Base.Make: "Make", Base.Model: "Model", Base.Copyright: COPYRIGHT, Base.Orientation: orientation})
    exif[IFD.GPSInfo] = {GPS.GPSMapDatum: "gps datum"}
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: DATE,
        Base.MakerNote: b"maker note",
        Base.BodySerialNumber: "serial number",
    }
    block = bytearray(exif.tobytes()[6:])
    # Pillow does not write the thumbnail's directory, so it is appended and linked from the first directory.
    (tag_count,) = struct.unpack_from("<H", block, 8)
    struct.pack_into("<I", block, 10 + 12 * tag_count, len(block))
    block += struct.pack("<HHHIIHHIII", 2, 513, 4, 1, len(block) + 30, 514, 4, 1, 15, 0) + b"thumbnail bytes"
    return b"Exif\0\0" + bytes(block)


def rewrite_image(source_path, output_path, **decode_options):
    capture = read_capture(source_path, **decode_options)
    write_image(output_path, capture.to_image(capture.image))
    return output_path


def assert_descriptive_metadata(path):
    with Image.open(path) as image:
        exif = image.getexif()
        assert (exif[Base.Make], exif[Base.Model]) == ("Make", "Model")
        assert exif[Base.Copyright].encode("latin-1") == COPYRIGHT
        assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == DATE
        assert exif.get(Base.Orientation, 1) == 1
        assert image.size == (120, 160)
        assert image.info.get("dpi", (exif.get(Base.XResolution),))[0] == pytest.approx(300, abs=0.01)


@pytest.fixture
def photo(tmp_path, pair):
    """A portrait JPEG file with descriptive and private metadata."""
    Image.fromarray(pair[0]).save(tmp_path / "in.jpg", exif=build_exif(orientation=6), dpi=(300, 300))
    return tmp_path / "in.jpg"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif", ".jxl", ".jp2"])
def test_default_keeps_descriptive_metadata_and_drops_private_data(tmp_path, photo, suffix):
    output_path = rewrite_image(photo, tmp_path / f"out{suffix}")
    assert [secret for secret in SECRETS if secret in output_path.read_bytes()] == []
    if suffix not in (".jxl", ".jp2"):  # Pillow does not read their EXIF data
        assert_descriptive_metadata(output_path)
    assert_descriptive_metadata(rewrite_image(output_path, tmp_path / "second.jpg"))


def test_all_keeps_private_data_and_resets_the_orientation(tmp_path, photo):
    output_path = rewrite_image(photo, tmp_path / "out.jpg", metadata="all")
    assert all(secret in output_path.read_bytes() for secret in SECRETS)
    assert_descriptive_metadata(output_path)


def test_none_drops_exif_data_and_dpi(tmp_path, photo):
    with Image.open(rewrite_image(photo, tmp_path / "out.png", metadata="none")) as image:
        assert (dict(image.getexif()), image.info.get("dpi")) == ({}, None)


def test_invalid_policy_is_rejected(photo):
    with pytest.raises(DpobsError, match="metadata"):
        read_capture(photo, metadata="some")


def test_randomly_corrupted_exif_data_does_not_prevent_writing(tmp_path, pair, rng):
    for index in range(40):
        exif = np.frombuffer(build_exif(orientation=3), np.uint8).copy()
        exif[rng.integers(6, len(exif), 3)] = rng.integers(16, size=3)
        Image.fromarray(pair[0][:8, :8]).save(tmp_path / "in.png", exif=exif.tobytes())
        for name in ("out.tif", "out.png"):
            output_path = rewrite_image(tmp_path / "in.png", tmp_path / name, metadata=(None, "all")[index % 2])
            np.testing.assert_array_equal(read_image(output_path).pixels, read_image(tmp_path / "in.png").pixels)


@pytest.mark.parametrize(
    ("color_space", "channels", "name"), [(b"CMYK", 3, "a.png"), (b"GRAY", 4, "a.tif"), (b"GRAY", 1, "a.webp")]
)
def test_profile_of_another_color_space_is_not_attached(tmp_path, color_space, channels, name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes().replace(b"RGB ", color_space, 1)
    write_image(tmp_path / name, DecodedImage(np.zeros((4, 4, channels), np.uint8), profile))
    with Image.open(tmp_path / name) as image:
        assert not image.info.get("icc_profile")


def test_cmyk_jpeg_is_converted_to_rgb(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "a.jpg", icc_profile=bytes(16) + b"CMYK" + bytes(200))
    image = read_image(tmp_path / "a.jpg")
    assert (image.pixels[0, 0].tolist(), image.icc_profile) == ([255, 0, 0], None)
