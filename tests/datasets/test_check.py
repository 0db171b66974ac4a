import os
import subprocess
import sys

import pytest

from dpobs import DpobsError
from dpobs.apis import check_directory

PLUGIN_SOURCE = """
from dpobs.datasets import EmbeddedScenes, StoredSet
from dpobs.datasets.base import NoSuchSplitError
from dpobs.io.pairing import CaptureFiles
from dpobs.registry import DATASETS

@DATASETS.register_module()
class RigCaptures(StoredSet):
    sample_label = "rig captures"

    @classmethod
    def recognises(cls, directory):
        return (directory / "rig.txt").is_file()

    def find_captures(self):
        if self.split != "test":
            raise NoSuchSplitError("only a test split")
        return [
            CaptureFiles(path.parent.name, {"left": path, "right": path.with_name("cam1.png")})
            for path in sorted(self.options.directory.glob("*/cam0.png"))
        ]

@DATASETS.register_module()
class RigScenes(EmbeddedScenes):
    @classmethod
    def recognises(cls, directory):
        return (directory / "scenes.txt").is_file()
"""


@pytest.fixture
def run_check_with_plugin(tmp_path):
    """Return a function that runs `dpobs check` in a new process, with `PLUGIN_SOURCE` installed or as `--plugin`."""
    site_directory = tmp_path / "site"
    dist_info = site_directory / "rig-1.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: rig\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[dpobs.plugins]\nrig = rig\n")
    (site_directory / "rig.py").write_text(PLUGIN_SOURCE)

    def run_check(directory, is_installed=True):
        environment = dict(os.environ)
        command = [sys.executable, "-m", "dpobs", "check", directory]
        if is_installed:
            environment["PYTHONPATH"] = str(site_directory)
        else:
            command += ["--plugin", site_directory / "rig.py"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run_check


def test_stored_plugin_dataset_is_checked(run_check_with_plugin, write_pixels, pair, tmp_path):
    directory = tmp_path / "data"
    for name, views in {"valid": pair, "mispaired": (pair[0], pair[1][::-1, ::-1])}.items():
        for index, view in enumerate(views):
            write_pixels(directory / name / f"cam{index}.png", view)
    (directory / "rig.txt").touch()
    process = run_check_with_plugin(directory)
    assert "pairing: 2 rig captures" in process.stdout, process.stderr
    assert "splits: 1 in test" in process.stdout
    assert f"cam0.png and {directory / 'mispaired/cam1.png'} show different scenes" in process.stdout
    assert process.returncode == 1


def test_other_plugin_dataset_is_reported_and_paired_by_name(run_check_with_plugin, write_pixels, pair, tmp_path):
    write_pixels(tmp_path / "data/photo.png", pair[0])
    (tmp_path / "data/scenes.txt").touch()
    process = run_check_with_plugin(tmp_path / "data", is_installed=False)
    assert process.returncode == 0, process.stderr
    assert "RigScenes dataset, which is not a StoredSet" in process.stdout
    assert "pairing: 1 photos" in process.stdout


def test_all_pairing_errors_are_reported(write_pixels, pair, tmp_path):
    for name, view in {"a_left": pair[0], "a_right": pair[1], "b_left": pair[0], "c_right": pair[1]}.items():
        write_pixels(tmp_path / f"{name}.png", view)
    report = check_directory(tmp_path)
    assert report.summary["pairing"] == {"pairs": 1}
    assert len(report.problems) == 2


def test_dpdd_ground_truth_is_paired_by_order(write_pixels, pair, tmp_path):
    files = {"l/source/1_L": pair[0], "r/source/1_R": pair[1], "c/source/1": pair[0], "c/target/2": pair[0]}
    for name, pixels in files.items():
        write_pixels(tmp_path / f"test_{name}.png", pixels)
    report = check_directory(tmp_path)
    assert report.summary["alignment"] == {"aligned with their ground truth": 1}


def test_directory_without_images_is_rejected(tmp_path):
    with pytest.raises(DpobsError, match="contains no images"):
        check_directory(tmp_path)


def test_near_duplicates_are_found_in_a_flat_directory(write_pixels, make_scene, tmp_path):
    for index in range(3):  # each split takes one
        write_pixels(tmp_path / f"{index}.png", make_scene(0) + index)
    assert [problem.count("show the same scene") for problem in check_directory(tmp_path).problems] == [1, 1]


def test_training_sample_below_the_crop_is_reported(write_captures, tiny_config):
    directory = write_captures({"image": "lq/{name}.png", "clean": "gt/{name}.png"}, directory="train")
    report = check_directory(directory, config=tiny_config, options={"stages.remove.crop": (96, 32)})
    assert "is 80×64 at the working scale, smaller than crop=96×32" in report.problems[0]
