"""Separating a sample into a scene and a layer, and compositing them again."""

import numpy as np
import pytest
import skimage.data
import torch

from dpobs.registry import SYNTHESIZERS
from dpobs.structures import Size
from dpobs.synthesis import Layer, Renderer, Synthesizer
from dpobs.synthesis.framing import fit_scene
from dpobs.synthesis.recompositing import extract_layer, recomposite

DROPS_AND_FENCE = dict(type="Stack", parts=[dict(type="Raindrops"), dict(type="Fence", distance=0.3)])


@SYNTHESIZERS.register_module(force=True)
class HalfFrameGlow(Synthesizer):
    """A plugin-style layer that covers half of the frame."""

    def draw(self, rng, camera, window):
        return None

    def render(self, parameters, shot):
        x, _ = shot.on_pane(0.2)
        return Layer.added(0.3 * (x > x.mean())[:, None].float(), 0.2)


def draw_sample(rng, synthesizer, noise=0.0, **options):
    renderer = Renderer(synthesizer, dict(profile="pixel4", width=400), sensor=dict(noise=noise), **options)
    scene = fit_scene(skimage.data.astronaut() * np.uint16(257), 1, renderer.camera)
    return renderer, renderer.draw(rng, scene, Size(96, 64))


def recomposite_entry(renderer, entry, scene=None, seed=0):
    layer = {name: values.float() for name, values in entry.items()}
    return recomposite(renderer, layer, layer["scene"] if scene is None else scene, torch.tensor([seed]))


@pytest.mark.parametrize(
    ("synthesizer", "options"),
    [
        (DROPS_AND_FENCE, dict(blend="linear")),
        (DROPS_AND_FENCE, dict(blend="gamma", mask_rule="changed")),
        (DROPS_AND_FENCE, dict(blend="freq_dp", picture=True, mask_rule="sharp")),
        (dict(type="HalfFrameGlow"), dict(blend="gamma")),
    ],
)
def test_layer_over_its_own_scene_reproduces_direct_rendering(rng, synthesizer, options):
    renderer, parameters = draw_sample(rng, synthesizer, **options)
    expected = renderer.render([parameters])
    actual = recomposite_entry(renderer, extract_layer(renderer, parameters))
    assert list(actual) == list(expected)
    assert 0.05 < expected["mask"].mean() < 0.95
    for name, values in expected.items():
        error = (actual[name] - values).abs()
        assert error.mean() < (0.01 if name.startswith("mask") else 0.1 / 255), name


@pytest.mark.parametrize("blend", ["linear", "gamma"])
def test_fence_over_another_scene_equals_rendering_over_that_scene(rng, blend):
    renderer, parameters = draw_sample(rng, dict(type="Fence", distance=0.2), blend=blend)
    inverted = parameters._replace(scene_crop=parameters.scene_crop._replace(pixels=~parameters.scene_crop.pixels))
    other_scene = extract_layer(renderer, inverted)["scene"].float()
    actual = recomposite_entry(renderer, extract_layer(renderer, parameters), other_scene)
    assert (actual["left"] - renderer.render([inverted])["left"]).abs().max() < 1.5 / 255


def test_new_noise_is_shared_by_input_and_target(rng):
    renderer, parameters = draw_sample(rng, dict(type="Fence", distance=0.3), noise=0.02)
    entry = extract_layer(renderer, parameters)
    first, second = (recomposite_entry(renderer, entry, seed=seed) for seed in (1, 50000))
    is_clear = (entry["opacity"][:, 0] == 0).expand_as(first["left"])
    assert is_clear.any()
    assert torch.equal(first["left"][is_clear], first["clean_left"][is_clear])
    assert (first["left"] - second["left"]).std() > 0.005
