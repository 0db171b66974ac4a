"""`dpobs check`."""

import cv2
import numpy as np
from skimage.data import astronaut

from dpobs.cli import main
from dpobs.io.images import DecodedImage, read_image, write_image


def test_swapped_misaligned_mismatched_and_leaked_captures_are_reported(cli, tmp_path, capfd):
    options = ["--cfg-options", "synthesis.region=(256, 192)", "synthesis.clear=0", "synthesis.sensor.behind_focus=0"]
    cli("synth", "fence_pipeline_compact", "-o", tmp_path / "valid", "--count", 4, "--split", "test", *options)
    assert "4 with the correct sign" in cli("check", tmp_path / "valid")

    def read_stored(role, index):
        return read_image(tmp_path / f"valid/test/{role}/{index:06d}.png").pixels

    valid = {role: read_stored(role, 0) for role in ("left", "right", "image", "clean")}
    captures = {
        "train/a": valid,
        "test/a": valid,
        "test/b": valid | {"left": valid["right"], "right": valid["left"]},
        "test/c": valid | {"clean": np.roll(valid["clean"], 3, axis=1)},
        "test/d": valid | {"clean": read_stored("clean", 1)},
        "test/e": valid | {"right": read_stored("right", 1)},
    }
    for name, images in captures.items():
        for role, pixels in images.items():
            write_image(tmp_path / f"invalid/{name}_{role}.png", DecodedImage(pixels))

    assert main(["check", str(tmp_path / "invalid")]) == 1
    problems = [line for line in capfd.readouterr().out.splitlines() if line.startswith("problem:")]
    phrases = [
        "the views are swapped",
        "lies 3.0 px off",
        "a different scene than",
        "different scenes",
        "the same scene",
        "the same scene",
    ]
    for phrase, problem in zip(phrases, problems, strict=True):
        assert phrase in problem


def test_unobstructed_capture_behind_focus_is_not_reported_as_swapped(cli, tmp_path):
    scene = cv2.GaussianBlur(astronaut()[:192, :258, 1], (0, 0), 2)
    left, right = scene[:, :-2], scene[:, 2:]  # mirrored below, which puts the scene behind focus
    clean = ((0.99 * left + 0.99 * right) / 2).round().astype(np.uint8)  # its residual has the scene's disparity
    for role, pixels in {"left": left, "right": right, "clean": clean}.items():
        write_image(tmp_path / f"a_{role}.png", DecodedImage(pixels[:, ::-1, None].copy()))
    assert "1 with no clear sign" in cli("check", tmp_path)


def test_dprrn_layout_and_real_captures_pass(cli, shared):
    assert "8 with the correct sign" in cli("check", shared / "data/dprrn_layout")
    assert "12 along x; 2 along y" in cli("check", shared / "data/captures")
