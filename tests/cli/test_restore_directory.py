"""`dpobs restore` on a directory."""

import shutil

import numpy as np
import pytest

import dpobs
from dpobs.cli import main
from dpobs.io.images import DecodedImage, read_image, write_image


@pytest.fixture
def input_directory(pair, tmp_path, monkeypatch):
    """The directory "in" under the current directory, with three captures and an unrelated file."""
    monkeypatch.chdir(tmp_path)
    left, right = pair
    images = {
        "a_left.png": left,
        "a_right.png": right,
        "é b/L.PNG": left,
        "é b/R.PNG": right,
        "c_L.tif": left[..., 1:2] / np.float32(255),
        "c_R.tif": right[..., 1:2] / np.float32(255),
        "c.png": left[::2, ::2],
    }
    for name, pixels in images.items():
        write_image(tmp_path / "in" / name, DecodedImage(pixels))
    (tmp_path / "in/notes.txt").touch()
    return tmp_path / "in"


def test_outputs_match_single_captures_and_only_stale_outputs_are_recomputed(cli, input_directory, pair, tmp_path):
    def run_restore(*options):
        """Return the summary line."""
        return cli("restore", "in", "-o", "in/out", *options).splitlines()[-1]

    output_directory = input_directory / "out"
    assert run_restore() == "3 restored, 0 up to date, 0 failed"
    assert sorted(path.name for path in output_directory.glob("*.png")) == ["a.png", "c.png", "é b.png"]
    np.testing.assert_array_equal(read_image(output_directory / "a.png").pixels, dpobs.load()(*pair).image)
    assert read_image(output_directory / "c.png").pixels.shape == (60, 80, 3)
    assert run_restore() == "0 restored, 3 up to date, 0 failed"

    write_image(input_directory / "a_left.png", DecodedImage(pair[0] // 2 * 2))
    (output_directory / "c.png").unlink()
    assert run_restore() == "2 restored, 1 up to date, 0 failed"

    assert run_restore("--swap").startswith("3 restored")
    assert run_restore("--swap", "--model", "dprrn_compact").startswith("3 restored")
    assert run_restore("--mask", "masks").startswith("3 restored")
    assert read_image(tmp_path / "masks/a_mask.png").pixels.shape == (120, 160, 1)


def test_invalid_captures_are_reported_and_the_rest_are_restored(input_directory, tmp_path, capfd):
    truncated_path = input_directory / "a_left.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    shutil.copy(input_directory / "a_right.png", input_directory / "lone_right.png")
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "c.png").write_text("user file")

    assert main(["restore", "in", "-o", "out"]) == 1

    output = capfd.readouterr()
    assert output.out.splitlines()[-1] == "1 restored, 0 up to date, 3 failed"
    for message in ("a_left.png: the file is truncated", "lone_right.png: its other view", "c.png: exists"):
        assert message in output.err
    assert (output_directory / "c.png").read_text() == "user file"
    assert sorted(path.name for path in output_directory.glob("*.png")) == ["c.png", "é b.png"]


def test_restoring_into_the_input_directory_never_overwrites_user_files(
    run_failing_cli, input_directory, tmp_path, capfd
):
    link_target = tmp_path / "link_target"
    link_target.mkdir()
    for path in list(input_directory.glob("é b/*")):
        path.rename(link_target / path.name)
    (input_directory / "linked").symlink_to(link_target)
    (input_directory / "linked/loop").symlink_to(input_directory)
    color_image_bytes = (input_directory / "c.png").read_bytes()

    for summary in ("2 restored, 0 up to date, 1 failed", "0 restored, 2 up to date, 1 failed"):
        assert main(["restore", "in", "-o", "in", "--mask", "in/masks"]) == 1
        assert summary in capfd.readouterr().out

    (input_directory / "a.png").write_text("retouched")
    assert main(["restore", "in", "-o", "in", "--swap"]) == 1
    assert (input_directory / "a.png").read_text() == "retouched"
    assert (input_directory / "c.png").read_bytes() == color_image_bytes
    assert "is a file" in run_failing_cli("restore", "in", "-o", "in/notes.txt")


def test_images_outside_every_capture_are_listed_and_unpaired_views_fail(input_directory, capfd):
    shutil.copy(input_directory / "c.png", input_directory / "holiday.png")
    assert main(["restore", "in", "-o", "out"]) == 0
    assert "holiday.png: belongs to no pair" in capfd.readouterr().out

    shutil.copy(input_directory / "c.png", input_directory / "d0001L.png")
    (input_directory / "e_left.psd").touch()
    (input_directory / "drive").symlink_to("unmounted")
    assert main(["restore", "in", "-o", "out"]) == 1
    errors = capfd.readouterr().err
    for expected in ("d0001L.png: its other view", "e_left.psd: the format", "drive: is a broken symbolic link"):
        assert expected in errors
