"""Fixtures that the whole test suite shares."""

import json
import multiprocessing
import os
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import torch

from dpobs.cli import main

ROOT = Path(__file__).parents[1]

multiprocessing.set_start_method("fork", force=True)  # matches the runner, for data loader tests that have none

if "PYTEST_XDIST_WORKER" in os.environ:  # avoid oversubscribing the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

TINY_CONFIG = f"""
_base_ = {str(ROOT / "configs" / "dprrn_compact.py")!r}
_small = dict(backbone=dict(widths=(4, 8)))
model = dict(detector=_small, remover=_small, fuser=_small)
synthesis = dict(camera=dict(width=400), region=(72, 56))
data = dict(samples=dict(train=8, val=2, test=3))
train_cfg = dict(layer_cache=dict(reuse=2, depth=2, margin=4))
stages = dict(
    detect=dict(epochs=1, batch_size=2, crop=(32, 32)),
    remove=dict(epochs=2, batch_size=2, crop=(40, 24)),
)
"""

TINY_FENCE_CONFIG = f"""
_base_ = {str(ROOT / "configs" / "fence_pipeline_pixel4.py")!r}
model = dict(
    threshold=0.05,
    segmenter=dict(
        guide=dict(width=4, blocks=1, max_disparity=1, step=0.5, volume_widths=(2, 2), volume_depth=1),
        backbone=dict(widths=(4, 8, 8, 8), blocks=1),
    ),
    inpainter=dict(backbone=dict(width=4, halvings=2, blocks=1)),
)
synthesis = dict(camera=dict(width=400), region=(72, 54))
data = dict(samples=dict(train=8, val=2, test=3))
train_cfg = dict(layer_cache=dict(reuse=2, depth=2, margin=4))
stages = dict(
    segment=dict(epochs=1, batch_size=2, crop=(32, 32)),
    inpaint=dict(
        epochs=1, batch_size=2, crop=(32, 32), losses=dict(perceptual=None),
        adversary=dict(discriminator=dict(width=4, halvings=2)),
    ),
)
"""


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def root():
    """The repository root."""
    return ROOT


def require_test_data(subdirectory):
    """Return the directory of third-party test data. Skip without it, but fail if it lacks `subdirectory`."""
    configured_directory = os.environ.get("DPOBS_TEST_DATA")
    directory = Path(configured_directory or ROOT.parent / "shared")
    if not configured_directory and not any((directory / name).is_dir() for name in ("data", "reference")):
        pytest.skip("requires the reference data; set DPOBS_TEST_DATA")
    if not (directory / subdirectory).is_dir():
        pytest.fail(f"{directory / subdirectory}: no such directory; restore it or correct DPOBS_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party data, which is not in the repository."""
    return require_test_data("data")


@pytest.fixture(scope="session")
def calibration(shared):
    """The paths of the calibrated Pixel 4 blur kernels of the left and right views."""
    return [str(shared / f"data/pixel4_calibration/blur_kernels_{view}.npy") for view in ("left", "right")]


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A flat directory of six small photos."""
    directory = tmp_path_factory.mktemp("photos")
    for index in range(6):
        top = index * 60
        cv2.imwrite(str(directory / f"photo {index}.png"), skimage.data.astronaut()[top : top + 120, 100:260])
    return directory


@pytest.fixture(scope="session")
def pair():
    """Left and right (120, 160, 3) uint8 views of a scene that is entirely in front of the focal plane."""
    scene = cv2.GaussianBlur(skimage.data.astronaut(), (0, 0), 1.5)
    return scene[100:220, 150:310].copy(), scene[100:220, 152:312].copy()


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """The path of a two-stage DPRRN config that trains in seconds."""
    path = tmp_path_factory.mktemp("config") / "tiny.py"
    path.write_text(TINY_CONFIG)
    return path


@pytest.fixture(scope="session")
def tiny_fence_config(tmp_path_factory):
    """The path of a two-stage fence pipeline config that trains in seconds."""
    path = tmp_path_factory.mktemp("config") / "tiny_fence.py"
    path.write_text(TINY_FENCE_CONFIG)
    return path


@pytest.fixture(scope="session")
def reference():
    """A function from an authors' network's name to its synthetic state dict and its golden outputs."""
    shared = require_test_data("reference")

    def load_reference(name):
        golden = np.load(shared / f"reference/{name}.golden.npz")
        fill_state_dict = runpy.run_path(shared / "reference/fill.py")["fill_state_dict"]
        keys = json.loads((shared / f"reference/{name}.keys.json").read_text())
        return fill_state_dict(keys, float(golden["gain"])), golden

    return load_reference


@pytest.fixture(scope="session")
def tiny_run(tiny_config, photos, tmp_path_factory):
    """The work directory of a finished run of the tiny config."""
    directory = tmp_path_factory.mktemp("run")
    assert main(["train", str(tiny_config), "--data", str(photos), "--work-dir", str(directory)]) == 0
    return directory


@pytest.fixture
def cli(capfd):
    """A function that runs a command, asserts exit status 0 and returns its stdout."""

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        output = capfd.readouterr()
        assert status == 0, output.err
        return output.out

    return run_command


@pytest.fixture
def run_failing_cli(capfd):
    """A function that runs a command, asserts exit status 1 and returns its single line of stderr."""

    def run_failing_command(*arguments):
        capfd.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        (line,) = capfd.readouterr().err.splitlines()
        return line

    return run_failing_command


@pytest.fixture
def register(monkeypatch):
    """A function that registers a class for one test, and returns its config."""

    def register_class(registry, component):
        registry.import_from_location()
        monkeypatch.setitem(registry.module_dict, component.__name__, component)
        return dict(type=component.__name__)

    return register_class


@pytest.fixture
def rng():
    return np.random.default_rng(0)
