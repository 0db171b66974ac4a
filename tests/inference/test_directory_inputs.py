import numpy as np
import pytest
import tifffile

from dpobs.inference.directory_inputs import find_inputs
from dpobs.inference.output_records import OutputRecords


@pytest.fixture
def find_input_names(tmp_path):
    """Return a function that creates empty files, and returns the names of each capture's files by role."""

    def find_input_names(names, model_inputs):
        for name in names.split():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        inputs = find_inputs(tmp_path, tmp_path / "out", model_inputs)
        assert not inputs.errors
        return [
            {role: path.relative_to(tmp_path).as_posix() for role, path in capture.paths.items()}
            for capture in inputs.captures
        ]

    return find_input_names


def test_per_view_targets_and_masks_are_not_captures(find_input_names):
    names = "left/a.png right/a.png clean_left/a.png clean_right/a.png mask_left/a.png mask_right/a.png clean/a.png"
    actual = find_input_names(f"{names} gt/b_L.png gt/b_R.png", ["left", "right", "image"])
    assert actual == [{"left": "left/a.png", "right": "right/a.png"}]


def test_raw_files_and_two_page_tiffs_are_captures(find_input_names, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 8, 8), np.uint8), photometric="minisblack")
    actual = find_input_names("b_left.dng b_right.dng c.dng c.jpg d.CR2", ["left", "right"])
    expected_pair = {"left": "b_left.dng", "right": "b_right.dng"}
    assert actual == [expected_pair, {"left": "a.tif"}, {"left": "c.dng"}, {"left": "d.CR2"}]


def test_single_image_model_skips_ground_truths_and_masks(find_input_names):
    actual = find_input_names("lq/a.png gt/a.png gt/b.png c.png c_mask.png clean_room.png", ["image"])
    assert actual == [{"left": "c.png"}, {"left": "clean_room.png"}, {"left": "lq/a.png"}]


def test_inpainter_reads_a_mask_as_the_hole(find_input_names):
    assert find_input_names("a.png a_mask.png", ["image", "mask"]) == [{"left": "a.png", "mask": "a_mask.png"}]


def test_results_in_another_output_directory_are_not_inputs(find_input_names, tmp_path):
    OutputRecords(tmp_path / "earlier").write_outputs("a", "key", {tmp_path / "earlier/a.png": b""})
    assert find_input_names("a.png", ["image"]) == [{"left": "a.png"}]
