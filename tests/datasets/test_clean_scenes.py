import numpy as np
import pytest

from dpobs import DpobsError
from dpobs.datasets import CleanPairs, open_dataset

# The tiny config's centered 72×56 region within the 160×120 views.
REGION = np.s_[32:88, 44:116]


@pytest.mark.parametrize(("bit_depth", "dtype"), [(8, np.uint8), (12, np.uint16), (16, np.uint16)])
def test_scene_is_independent_of_dataset_bit_depth(make_options, write_pixels, pair, tmp_path, bit_depth, dtype):
    write_pixels(tmp_path / "test/a.png", np.rint(pair[0] / 255 * (2**bit_depth - 1)).astype(dtype))
    (actual,) = open_dataset(make_options(tmp_path), "test").read_scene(tmp_path / "test/a.png")
    np.testing.assert_allclose(actual, pair[0][..., ::-1] * 257.0, atol=8)


def test_generated_scenes_are_capped_and_limited_to_training(make_options, photos):
    options = make_options(photos, generated=45)
    train = open_dataset(options, "train")
    assert "4 photos and 1 generated" in train.description
    assert "generated" not in open_dataset(options, "val").description
    assert train.scene_name(4) == "<generated 0>"
    assert train[4]["clean"].std() > 0.01


def test_clean_pairs_are_detected_and_require_both_views(make_options, write_pixels, pair, tmp_path):
    for index in range(3):
        for side, view in zip(("left", "right"), pair, strict=True):
            write_pixels(tmp_path / f"test/{index}_{side}.png", view)
    dataset = open_dataset(make_options(tmp_path), "test")
    assert type(dataset) is CleanPairs
    np.testing.assert_array_equal((dataset[0]["clean_right"][0] * 255).round(), pair[1][REGION][..., 1])

    (tmp_path / "test/2_right.png").unlink()
    with pytest.raises(DpobsError, match=r"2_left\.png: its other view is missing"):
        open_dataset(make_options(tmp_path), "test")


def test_clean_pairs_read_color_image_and_match_view_brightness(make_options, write_pixels, pair, tmp_path):
    rgb = pair[0] // 4 + pair[1] // 4  # aligned with the mean of the views, at half their brightness
    for role, pixels in (("left", pair[0][..., 1]), ("right", pair[1][..., 1]), ("rgb", rgb)):
        write_pixels(tmp_path / f"test/a_{role}.png", pixels)
    sample = open_dataset(make_options(tmp_path, picture=True), "test")[0]
    np.testing.assert_array_equal((sample["clean"][0] * 255).round(), rgb[REGION][..., 2])
    np.testing.assert_allclose(sample["clean_right"][0] * 255, pair[1][REGION][..., 1] / 2, atol=1.5)
