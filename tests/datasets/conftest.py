from dataclasses import replace

import cv2
import numpy as np
import pytest

from dpobs.assembly.components import data_options
from dpobs.assembly.config import load_config


@pytest.fixture(scope="session")
def make_options(tiny_config):
    """Return a function that builds the tiny config's `DataOptions` for a directory, with overridden fields."""
    options = data_options(load_config(tiny_config))

    def make_options(root=None, **overrides):
        return replace(options, root=None if root is None else str(root), **overrides)

    return make_options


@pytest.fixture
def write_pixels():
    """Return a function that writes BGR or grayscale pixels with OpenCV and creates the parent directories."""

    def write_pixels(path, pixels):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), pixels)

    return write_pixels


@pytest.fixture
def get_scene_names():
    """Return a function that collects the distinct scene names of a dataset's samples."""
    return lambda dataset: {dataset.scene_name(index) for index in range(len(dataset))}


@pytest.fixture
def make_scene():
    """Return a function from a seed to a smooth (64, 80) uint8 scene with values from 40 to 200."""

    def make_scene(seed):
        noise = np.random.default_rng(seed).integers(40, 200, (16, 20)).astype(np.uint8)
        return cv2.resize(noise, (80, 64))

    return make_scene


@pytest.fixture
def write_captures(make_scene, write_pixels, tmp_path):
    """Return a function that writes one file per role and index under `tmp_path`, from `{name}` templates.

    An input is 20 levels brighter than its ground truth in a 32×20 region, an eighth of the image, which gives
    an input PSNR of 31.14 dB.
    """

    def write_captures(layout, indices=(0, 1), directory="test"):
        for index in indices:
            clean = make_scene(index)
            mask = np.zeros_like(clean)
            mask[16:48, 30:50] = 1
            images = {"clean": clean, "clean_left": clean + 1, "clean_right": clean - 1, "mask": mask * 255}
            images |= {role.replace("clean_", ""): images[role] + 20 * mask for role in ("clean_left", "clean_right")}
            images["image"] = clean + 20 * mask
            for role, template in layout.items():
                write_pixels(tmp_path / directory / template.format(name=index), images[role])
        return tmp_path

    return write_captures
