"""`dpobs restore` on one capture."""

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image
from skimage.metrics import peak_signal_noise_ratio

from dpobs.io.images import DecodedImage, read_image, write_image


@pytest.fixture
def view_directory(pair, tmp_path, monkeypatch):
    """The current directory, which contains the views l.png and r.png."""
    monkeypatch.chdir(tmp_path)
    for name, view in zip(("l.png", "r.png"), pair, strict=True):
        cv2.imwrite(name, view)
    return tmp_path


def test_capture_app_views_restore_a_full_resolution_color_image(cli, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = cv2.resize(skimage.data.coffee(), (4032, 3024))
    green = cv2.resize(scene[..., 1], (2016, 756), interpolation=cv2.INTER_AREA)
    linear_view = 4096 + (green / 255) ** 2.2 * 30000
    cv2.imwrite("l.pgm", (linear_view + rng.normal(0, 40, linear_view.shape)).astype(np.uint16))
    cv2.imwrite("r.pgm", linear_view.astype(np.uint16))
    cv2.imwrite("image.bmp", scene[..., ::-1])

    cli("restore", "l.pgm", "r.pgm", "--image", "image.bmp", "-o", "out.bmp")

    restored = read_image(tmp_path / "out.bmp").pixels
    assert restored.shape == scene.shape
    assert (restored == scene).all(2).mean() > 0.9


@pytest.mark.parametrize(
    ("left", "right", "shape", "dtype"),
    [
        ("pixel_app/20210705_161427_778_left.pgm", "pixel_app/20210705_161427_778_right.pgm", (1512, 2016, 1), "u2"),
        ("pixel4_raw14/009_left.png", "pixel4_raw14/009_right.png", (1512, 2016, 1), "u2"),
        ("canon_r6m2/box_001/l.png", "canon_r6m2/box_001/r.png", (512, 768, 3), "u1"),
    ],
)
def test_real_clean_capture_keeps_its_shape_dtype_and_content(cli, shared, tmp_path, left, right, shape, dtype):
    paths = [shared / "data/captures" / name for name in (left, right)]
    cli("restore", *paths, "-o", tmp_path / "out.png")
    restored = read_image(tmp_path / "out.png").pixels
    expected = np.mean([read_image(path).pixels for path in paths], axis=0)
    expected = expected.repeat(shape[0] // len(expected), axis=0)  # the capture app's views have half the height
    assert (restored.shape, restored.dtype) == (shape, dtype)
    assert peak_signal_noise_ratio(expected, restored.astype(float), data_range=expected.max()) > 30


def test_preview_of_linear_output_has_display_brightness(cli, pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, view in zip(("l.png", "r.png"), pair, strict=True):
        linear_view = 1024 + (view[..., 1:2] / 255) ** 2.2 * 2000
        write_image(tmp_path / name, DecodedImage(linear_view.astype(np.uint16)))
    command = ["restore", "l.png", "r.png", "-o", "out.png", "--camera", "pixel-raw"]
    assert "looks dark" in cli(*command)
    cli(*command, "--preview", "preview.jpg")
    assert read_image(tmp_path / "preview.jpg").pixels.mean() == pytest.approx(pair[0][..., 1].mean(), rel=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.png r.png -o out.png", "none.png: No such file"),
        ("l.png empty.png -o out.png", "empty.png: the file is empty"),
        ("l.png text.png -o out.png", "text.png: not an image"),
        ("l.png . -o out.png", ".: Is a directory"),
        ("l.png l.png -o out.png", "are identical"),
        ("l.png -o out.png", "reads a left and a right view"),
        ("l.png r.png -o ./l.png", "l.png: would overwrite"),
        ("l.png r.png -o out.png --mask out.png", "would overwrite"),
        ("l.png r.png --image text.png -o text.png", "text.png: would overwrite"),
        ("l.png r.png -o out", "needs one of these suffixes"),
        ("l.png r.png -o out.pgm", "cannot hold a 3-channel"),
        ("l.png r.png -o text.png/out.png", "cannot be written"),
        ("l.png r.png -o out.png --model dprrn_compat", "did you mean 'dprrn_compact'"),
        ("l.png r.png -o out.png --model text.png", "not a valid safetensors file"),
        ("l.png r.png -o out.png --scale 0", "scale 0 is out of range"),
        ("l.png r.png -o out.png --device cuda:99", "not available"),
        ("l.png r.png -o out.png --black-level 300", "must lie below"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(run_failing_cli, view_directory, arguments, message):
    (view_directory / "empty.png").touch()
    (view_directory / "text.png").write_text("plain text")
    expected_files = {path: path.read_bytes() for path in view_directory.iterdir()}
    assert message in run_failing_cli("restore", *arguments.split())
    assert {path: path.read_bytes() for path in view_directory.iterdir()} == expected_files


@pytest.mark.parametrize(
    ("flags", "expected_make", "has_gps"),
    [((), "Make", False), (("--metadata", "all"), "Make", True), (("--metadata", "none"), None, False)],
)
@pytest.mark.parametrize("arguments", ["in/a_left.png in/a_right.png -o out/a.png", "in -o out"])
def test_metadata_option_selects_the_exif_data(cli, pair, view_directory, arguments, flags, expected_make, has_gps):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: "Make", ExifTags.IFD.GPSInfo: {ExifTags.GPS.GPSLatitudeRef: "N"}})
    (view_directory / "in").mkdir()
    for side, view in zip(("left", "right"), pair, strict=True):
        Image.fromarray(view[:32, :32]).save(f"in/a_{side}.png", exif=exif)
    cli("restore", *arguments.split(), *flags)
    with Image.open("out/a.png") as image:
        actual = image.getexif()
    assert (actual.get(ExifTags.Base.Make), ExifTags.IFD.GPSInfo in actual) == (expected_make, has_gps)
