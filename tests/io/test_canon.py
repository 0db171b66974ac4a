"""No Dual Pixel RAW file is available. These tests use a two-frame DNG, whose frames LibRaw selects in the same way."""

from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch

from dpobs import DpobsError
from dpobs.io import canon
from dpobs.io.canon import split_mosaic
from dpobs.io.capture import read_capture

BLACK_LEVEL = 2048
WHITE_LEVEL = 16383
DNG_TAGS = [
    (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
    (50708, "s", 0, "Stand-in"),  # UniqueCameraModel
    (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
    (33422, "B", 4, (0, 1, 1, 2)),  # CFAPattern: RGGB
    (50714, "H", 1, BLACK_LEVEL),
    (50717, "H", 1, WHITE_LEVEL),
]


def write_raw(path, *frames, tags=()):
    extra_tags = [*DNG_TAGS, *tags]
    with tifffile.TiffWriter(path) as file:
        for frame in frames:
            file.write((frame + BLACK_LEVEL).astype(np.uint16), photometric="cfa", extratags=extra_tags, metadata=None)
    return path


@pytest.fixture
def linear_views(pair):
    return [(view[..., 1] / 255) ** 2.2 * 6000 for view in pair]


def test_second_view_is_the_difference_except_at_saturated_pixels(tmp_path):
    left, right = split_mosaic(np.array([100.0, 40, 1000]), np.array([30.0, 41, 900]), 1000, tmp_path)
    assert left.tolist() == [60, 82, 1000]
    assert right.tolist() == [140, -2, 1000]


def test_both_views_are_developed_with_the_same_settings(tmp_path, linear_views):
    left, right = linear_views
    capture = read_capture(write_raw(tmp_path / "0.CR2", left + right, left))
    swapped = read_capture(write_raw(tmp_path / "1.CR2", left + right, right))
    assert capture.left.shape == (3, 120, 160)
    assert (capture.left - swapped.right).abs().mean() < 1e-3
    assert (capture.left - capture.right).abs().mean() > 0.01
    assert (capture.left[..., 10:-8] - capture.right[..., 8:-10]).abs().mean() < 1e-3  # the disparity is 2 px


@pytest.mark.parametrize(
    ("gains", "message"), [([1], "holds one frame"), ([1, 1], "holds one frame"), ([1, 0.1], "10% of the first")]
)
def test_file_without_second_view_is_rejected(tmp_path, linear_views, gains, message):
    path = write_raw(tmp_path / "a.cr2", *(linear_views[0] * gain for gain in gains))
    with pytest.raises(DpobsError, match=message):
        read_capture(path)


def test_non_raw_file_is_rejected(tmp_path):
    (tmp_path / "a.cr2").write_text("text")
    with pytest.raises(DpobsError, match=r"a\.cr2: not a raw file"):
        read_capture(tmp_path / "a.cr2")


@pytest.mark.parametrize("suffix", [".cr2", ".dng"])
@pytest.mark.parametrize(("orientation", "rotation_count"), [(3, 2), (6, 3), (8, 1)])
def test_rotated_file_has_the_same_views_and_an_upright_result(
    tmp_path, linear_views, suffix, orientation, rotation_count
):
    frames = (sum(linear_views), linear_views[0])
    landscape = read_capture(write_raw(tmp_path / "0.cr2", *frames))
    rotated = read_capture(write_raw(tmp_path / f"1{suffix}", *frames, tags=[(274, "H", 1, orientation)]))
    assert torch.equal(rotated.left, landscape.left)
    assert torch.equal(rotated.right, landscape.right)
    expected = np.rot90(landscape.to_image(landscape.image).pixels, rotation_count)
    np.testing.assert_array_equal(rotated.to_image(rotated.image).pixels, expected)


def test_highlights_that_clip_below_the_nominal_white_level_are_white(tmp_path, linear_views, monkeypatch):
    # Only Canon's maker notes give LibRaw a second level, so it is added to the properties of the DNG file.
    get_saturation_level = canon._get_saturation_level
    properties = SimpleNamespace(
        white_level=WHITE_LEVEL, black_level_per_channel=[BLACK_LEVEL] * 4, camera_white_level_per_channel=[13000] * 4
    )
    monkeypatch.setattr(canon, "_get_saturation_level", lambda frame: get_saturation_level(properties))
    combined = sum(linear_views) / 2
    single_view = linear_views[0] / 2
    combined[20:60, 20:60] = single_view[20:60, 20:60] = 13000 - BLACK_LEVEL
    as_shot_neutral = (50728, "2I", 3, (1, 2, 1, 1, 5, 8))
    capture = read_capture(write_raw(tmp_path / "a.dng", combined, single_view, tags=[as_shot_neutral]))
    assert capture.image[:, 30:50, 30:50].min() > 0.995
