"""Restoring files through `dpobs.apis`, with paths given as strings."""

import numpy as np
import pytest

import dpobs
from dpobs import apis
from dpobs.io.images import DecodedImage, read_image, write_image


@pytest.fixture(autouse=True)
def _write_views(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for side, view in zip(("left", "right"), pair, strict=True):
        write_image(tmp_path / f"in/a_{side}.png", DecodedImage(view))


def test_restore_capture_writes_the_restorer_output(pair, tmp_path):
    result = apis.restore_capture(
        "in/a_left.png", "in/a_right.png", output_path="out.png", mask_path="m.png", swap=True
    )
    expected = dpobs.load()(*pair, swap=True).image
    np.testing.assert_array_equal(result.image, expected)
    np.testing.assert_array_equal(read_image(tmp_path / "out.png").pixels, expected)
    assert read_image(tmp_path / "m.png").pixels.shape == (120, 160, 1)


def test_restore_capture_rejects_an_output_that_is_an_input():
    with pytest.raises(dpobs.DpobsError, match="would overwrite"):
        apis.restore_capture("in/a_left.png", "in/a_right.png", output_path="in/../in/a_right.png")


def test_restore_directory_skips_up_to_date_outputs():
    assert apis.restore_directory("in", "out").restored == ["a"]
    assert apis.restore_directory("in", "out").skipped == ["a"]
