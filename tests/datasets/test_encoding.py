import numpy as np
import pytest

from dpobs import DpobsError
from dpobs.datasets import open_dataset


@pytest.fixture
def write_capture(write_pixels, make_scene, tmp_path):
    """Return a function that writes a 16-bit capture, with values up to 200 * `gain`, and returns its ground truth."""

    def write_capture(name, gain, obstruction_value, hot_pixel=False):
        clean = make_scene(0).astype(np.uint16) * gain
        for role, offset in (("left", 1), ("right", 2)):
            view = clean + offset
            view[:8] = obstruction_value
            view[-1, -1] = 65535 if hot_pixel else 0
            write_pixels(tmp_path / f"{name}_{role}.png", view)
        write_pixels(tmp_path / f"{name}_clean.png", clean)
        return clean

    return write_capture


def test_dark_ground_truth_has_the_encoding_of_its_input(make_options, write_capture, tmp_path):
    clean = write_capture("test/a", gain=50, obstruction_value=60000)
    np.testing.assert_allclose(open_dataset(make_options(tmp_path), "test")[0]["clean"][0], clean / 65535, atol=1e-6)


def test_dark_capture_has_the_encoding_of_the_other_splits(make_options, write_capture, tmp_path):
    clean = write_capture("test/a", gain=4, obstruction_value=900)
    write_capture("train/b", gain=300, obstruction_value=900)
    sample = open_dataset(make_options(tmp_path), "test")[0]
    np.testing.assert_allclose(sample["left"][0, 8:-1], (clean[8:-1] + 1) / 65535, atol=1e-6)


def test_12_bit_dataset_is_recognized_despite_a_hot_pixel(make_options, write_capture, tmp_path):
    clean = write_capture("test/a", gain=4, obstruction_value=4000, hot_pixel=True)
    dataset = open_dataset(make_options(tmp_path), "test")
    np.testing.assert_allclose(dataset[0]["clean"][0], clean / 4095, atol=1e-6)
    assert "white at 4095" in dataset.notes[0]


@pytest.mark.parametrize(("peak", "expected_white"), [(13000, 65535), (16383, 16383)])
def test_14_bit_range_counts_only_if_it_saturates(make_options, write_capture, tmp_path, peak, expected_white):
    clean = write_capture("test/a", gain=60, obstruction_value=peak, hot_pixel=True)
    dataset = open_dataset(make_options(tmp_path), "test")
    np.testing.assert_allclose(dataset[0]["clean"][0], clean / expected_white, atol=1e-6)
    assert "data.encoding.white_level" in dataset.notes[0]


def test_one_frame_in_the_range_of_a_raw_frame_is_read_like_the_others(make_options, write_pixels, tmp_path):
    for index, value in enumerate((5000, 40000, 50000)):
        write_pixels(tmp_path / f"test/{index}.png", np.full((1512, 2016), value, np.uint16))
    assert open_dataset(make_options(tmp_path), "test").read_scene(tmp_path / "test/0.png")[0].mean() == 5000


def test_stated_encoding_applies_to_inputs_and_targets(make_options, write_capture, tmp_path):
    clean = write_capture("test/a", gain=4, obstruction_value=900)
    encoding = {"transfer": "linear", "black_level": 100, "white_level": 16383}
    sample = open_dataset(make_options(tmp_path, encoding=encoding), "test")[0]
    np.testing.assert_allclose(sample["clean"][0], ((clean - 100) / 16283) ** (1 / 2.2), atol=1e-5)
    np.testing.assert_allclose(sample["left"][0, 0], (800 / 16283) ** (1 / 2.2), atol=1e-5)


def test_dark_photo_has_the_encoding_of_its_dataset(make_options, write_pixels, make_scene, tmp_path):
    for gain in (4, 300):
        write_pixels(tmp_path / f"test/{gain}.png", make_scene(gain).astype(np.uint16) * gain)
    dataset = open_dataset(make_options(tmp_path), "test")
    np.testing.assert_allclose(dataset.read_scene(tmp_path / "test/4.png")[0][..., 0], make_scene(4) * 4.0, atol=1)


def test_unknown_encoding_key_is_rejected(make_options):
    with pytest.raises(DpobsError, match="did you mean 'white_level'"):
        make_options(encoding={"whitelevel": 4095})
