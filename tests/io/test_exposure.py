import numpy as np
import pytest
import skimage.data
import torch

from dpobs.io.capture import read_capture
from dpobs.io.exposure import Exposure


def normalize_view(pixels, **decode_options):
    capture = read_capture(pixels, pixels, axis="x", **decode_options)
    return capture.view_exposure.normalize(capture.left)


@pytest.fixture
def raw_frame(rng):
    """A linear frame with shot noise, in electrons above black."""
    return rng.poisson((skimage.data.astronaut()[::2, ::2, 1] / 255) ** 2.2 * 3000)


@pytest.mark.parametrize("convert", [np.uint8, lambda view: view * np.uint16(257), lambda view: view / 255])
def test_dark_8_bit_values_are_not_normalized(pair, convert):
    assert read_capture(*(convert(view // 8) for view in pair)).view_exposure == Exposure(0, 1, 2.2)


def test_model_input_is_invariant_to_black_level_and_gain(raw_frame):
    expected = normalize_view(raw_frame.astype(np.uint16))
    actual = normalize_view((4 * raw_frame + 1024).astype(np.uint16))
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)


def test_linear_frame_is_converted_to_the_display_tone_curve(raw_frame):
    actual = normalize_view((raw_frame + 1024).astype(np.uint16))[0].numpy()
    expected = (raw_frame / 3000) ** (1 / 2.2)
    np.testing.assert_allclose(actual / actual.mean(), expected / expected.mean(), atol=0.03)


def test_hot_and_dead_pixels_do_not_change_the_model_input(raw_frame):
    pixels = (raw_frame + 1024).astype(np.uint16)
    expected = normalize_view(pixels)
    pixels[0, :2] = (0, 65535)
    torch.testing.assert_close(normalize_view(pixels)[:, 1:], expected[:, 1:], atol=0.005, rtol=0)


def test_stated_levels_are_not_estimated(raw_frame):
    capture = read_capture((raw_frame + 1024).astype(np.uint16), transfer="gamma", black_level=0, white_level=4095)
    assert capture.view_exposure == Exposure(0, 1, 2.2)
