import numpy as np
import pytest

from dpobs import DpobsError
from dpobs.optics import Window, build_camera
from dpobs.registry import SYNTHESIZERS
from dpobs.structures import Size
from dpobs.synthesis import Renderer
from dpobs.synthesis.framing import fit_scene

CAMERA = dict(profile="pixel4", width=400)
BLOTCHES = dict(type="Blotches")
OPAQUE_PLANE = dict(type="Blotches", cover=1, opacity=1, size_mm=5000)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (dict(type="OneOf", weights=(3, 1, 0)), (0.75, 0.25, 0)),
        (dict(type="Stack", chances=(0.5, 0.2, 0)), (0.5 / 0.6, 0.2 / 0.6, 0)),  # P(at least one part) = 0.6
    ],
)
def test_part_frequencies_match_configured_probabilities(rng, config, expected):
    mixture = SYNTHESIZERS.build(config | {"parts": [BLOTCHES] * 3})
    camera = build_camera(**CAMERA)
    samples = [mixture.draw(rng, camera, Window(0, 0, 8, 8)) for _ in range(1500)]
    frequencies = [np.mean([index in sample for sample in samples]) for index in range(3)]
    assert frequencies == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("near_first", [True, False])
def test_nearer_part_occludes_farther_part_in_any_order(rng, near_first):
    near_dark = OPAQUE_PLANE | dict(distance=0.1, brightness=0.005)
    far_bright = OPAQUE_PLANE | dict(distance=0.3, brightness=1.0)
    parts = [near_dark, far_bright] if near_first else [far_bright, near_dark]
    renderer = Renderer(dict(type="Stack", parts=parts), CAMERA, sensor=dict(vignetting=0, imbalance=0, noise=0))
    scene = fit_scene(np.full((300, 400, 1), 30000, np.uint16), 1, renderer.camera)
    batch = renderer.render([renderer.draw(rng, scene, Size(48, 48)) for _ in range(4)])
    assert batch["image"].median() < 0.2


def test_obstruction_type_is_that_of_the_drawn_part():
    stack = dict(type="Stack", parts=[BLOTCHES, dict(type="Fence")])
    mixture = SYNTHESIZERS.build(dict(type="OneOf", parts=[stack, BLOTCHES], names=[None, "dirt"]))
    draws = [{0: {0: None}}, {0: {1: None}}, {0: {0: None, 1: None}}, {1: None}]
    assert [mixture.get_obstruction_type(draw) for draw in draws] == ["Blotches", "Fence", "Stack", "dirt"]


@pytest.mark.parametrize(
    "arguments",
    [
        dict(parts=[]),
        dict(names=["a"]),
        dict(names=[1, 2]),
        dict(weights=[1]),
        dict(weights=[0, 0]),
        dict(weights=[1, -1]),
    ],
)
def test_invalid_argument_is_named_in_error(arguments):
    with pytest.raises(DpobsError, match=next(iter(arguments))):
        SYNTHESIZERS.build(dict(type="OneOf", parts=[BLOTCHES, BLOTCHES]) | arguments)
