"""Input files that the viewer's tests share."""

import cv2
import pytest
import skimage.data

from dpobs.io.encoding import to_uint8
from dpobs.viewer.rendering import load_embedded_photo, render_obstruction


@pytest.fixture(scope="session")
def view_paths(tmp_path_factory):
    """The paths of the 200×150 left and right views of a fence."""
    directory = tmp_path_factory.mktemp("views")
    sample = render_obstruction(load_embedded_photo("rocket")[:, 150:300, 220:420], "Fence", 0.3, seed=2)
    paths = [directory / "fence_left.png", directory / "fence_right.png"]
    for path, view in zip(paths, ("left", "right"), strict=True):
        cv2.imwrite(str(path), to_uint8(sample[view])[..., ::-1])
    return [str(path) for path in paths]


@pytest.fixture(scope="session")
def clean_view_paths(tmp_path_factory):
    """The paths of the 200×150 views of another scene, which is in focus and unobstructed."""
    directory = tmp_path_factory.mktemp("clean_views")
    scene = skimage.data.astronaut()[50:200, 120:320, ::-1]
    paths = [str(directory / "clean_left.png"), str(directory / "clean_right.png")]
    cv2.imwrite(paths[0], scene)
    cv2.imwrite(paths[1], cv2.add(scene, 1))
    return paths
