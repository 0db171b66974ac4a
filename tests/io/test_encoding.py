import numpy as np
import pytest
import torch

from dpobs import DpobsError
from dpobs.io.capture import read_capture
from dpobs.io.color_profiles import build_profile_from_codes
from dpobs.io.images import DecodedImage, write_image


def test_pixel_app_files_are_linear_with_doubled_rows(tmp_path, rng):
    views = rng.integers(3331, 65536, (2, 756, 2016)).astype(">u2")
    for name, view in zip("lr", views, strict=True):
        (tmp_path / f"{name}.pgm").write_bytes(b"P5 2016 756 65535 " + view.tobytes())
    capture = read_capture(tmp_path / "l.pgm", tmp_path / "r.pgm")
    assert (capture.encoding.gamma, capture.encoding.black) == (1, 4096)
    assert capture.left.min() == pytest.approx((3331 - 4096) / (65535 - 4096), abs=1e-5)
    np.testing.assert_array_equal(capture.to_image(capture.left).pixels[..., 0], views[0].repeat(2, axis=0))
    assert torch.equal(read_capture(views[0].T, views[1].T).left, capture.left)


@pytest.mark.parametrize(
    ("minimum", "maximum", "expected"),
    [
        (1016, 16464, (1024, 16383, 1)),
        (0, 65535, (0, 65535, 2.2)),
        (0, 4095, (0, 65535, 2.2)),
    ],
)
def test_uint16_levels_are_detected(minimum, maximum, expected):
    view = np.linspace(minimum, maximum, 2016 * 1512).astype(np.uint16).reshape(1512, 2016)
    view[0, 0] = 0  # a dead pixel
    view[7, 7] = 65535  # a hot pixel
    encoding = read_capture(view, view[:, ::-1]).encoding
    assert (encoding.black, encoding.white, encoding.gamma) == expected


def test_bright_14_bit_scene_is_not_detected_as_raw():
    view = np.linspace(4000, 15000, 900).astype(np.uint16).reshape(30, 30)
    assert str(read_capture(view, view[::-1]).encoding) == "uint16, gamma 2.2, black 0, white 65535"


def test_transfer_option_also_applies_to_a_uint16_image():
    view = np.linspace(4000, 15000, 900).astype(np.uint16).reshape(30, 30)
    assert read_capture(view, view[::-1], view, transfer="linear").image_encoding.gamma == 1


def test_explicit_levels_override_detection(pair):
    capture = read_capture(*pair, transfer="linear", black_level=10, white_level=210)
    assert capture.encoding.gamma == 1
    assert capture.left[0, 0, 0] == pytest.approx((int(pair[0][0, 0, 0]) - 10) / 200)


def test_camera_option_selects_a_preset(pair):
    views = [view[..., 0].astype(np.uint16) for view in pair]
    assert str(read_capture(*views, camera="pixel-raw").encoding) == "uint16, linear, black 1024, white 16383"


def test_16_bit_camera_preset_rejects_uint8_views(pair):
    with pytest.raises(DpobsError, match="saves 16-bit views"):
        read_capture(*pair, camera="pixel-app")


@pytest.mark.parametrize("width", [80, 160])
@pytest.mark.parametrize("is_portrait", [False, True])
def test_rows_of_a_half_height_crop_are_doubled_across_the_disparity(pair, width, is_portrait):
    views = [view[:, :width, 1] * np.uint16(200) + np.uint16(4096) for view in pair]
    expected = views[0].repeat(2, axis=0)
    if is_portrait:
        views = [view.T for view in views]
        expected = expected.T
    capture = read_capture(*views, camera="pixel-app")
    np.testing.assert_array_equal(capture.to_image(capture.left).pixels[..., 0], expected)


@pytest.mark.parametrize(("transfer_code", "expected_gamma"), [(8, 1), (13, 2.2)])
def test_color_profile_declares_the_tone_curve(tmp_path, pair, transfer_code, expected_gamma):
    path = tmp_path / "a.tif"
    write_image(path, DecodedImage(pair[0] * np.uint16(9), build_profile_from_codes(path, 9, transfer_code)))
    encoding = read_capture(path).encoding
    assert (encoding.gamma, encoding.is_gamma_assumed) == (expected_gamma, False)
