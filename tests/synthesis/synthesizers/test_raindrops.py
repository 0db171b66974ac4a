import math

import numpy as np
import pytest
import torch
from scipy import ndimage

from dpobs import DpobsError
from dpobs.optics import Window, Windows, build_camera
from dpobs.synthesis import Raindrops, Shot
from dpobs.synthesis.synthesizers.raindrops.footprints import select_visible_drops
from dpobs.synthesis.synthesizers.raindrops.refraction import Glass
from dpobs.synthesis.synthesizers.raindrops.synthesizer import RaindropParameters

CAMERA = build_camera("pixel4", width=800, centre_offset=(0, 0))
WINDOW = Window(136, 102, 528, 396)
CENTER_X, CENTER_Y = 264, 198  # the principal point, in window pixels
CENTER_DROP = (0, 0, 0.004)  # u, v and radius in meters
# Each pixel of this scene stores its x and y, so the radiance of a drop is the position that its rays sample.
COORDINATE_SCENE = torch.stack(torch.meshgrid(torch.arange(800.0), torch.arange(600.0), indexing="xy"))[None, None]


def render_layer(parameters, scene=COORDINATE_SCENE):
    return Raindrops().render([parameters], Shot(Windows.from_windows(CAMERA, [WINDOW]), scene))


def build_parameters(circles, tilt=90, scene_distance=10.0, sharpness=60.0):
    """Build the parameters of circular drops, given as (u, v, radius), on glass at 0.2 m."""
    glass = Glass(0.2, math.sin(math.radians(tilt)), math.cos(math.radians(tilt)))
    drops = np.pad(np.array(circles, float), ((0, 0), (0, 4)))
    drops, boxes = select_visible_drops(drops, sharpness, glass, CAMERA, WINDOW)
    return RaindropParameters(glass, drops, boxes, sharpness, math.radians(35), scene_distance, lighting=(0, 0, 0, 0))


def draw_parameters(seed=0, **options):
    return Raindrops(**options).draw(np.random.default_rng(seed), CAMERA, WINDOW)


def measure_drop_sizes(**options):
    """Return the heights and the widths of the connected components' bounding boxes."""
    layer = render_layer(draw_parameters(distance=0.2, radius_mm=3, density=0.08, **options))
    labels, _ = ndimage.label(layer.opacity[0, 0, 0])
    return np.array([labels[box].shape for box in ndimage.find_objects(labels)]).T


@pytest.mark.parametrize(
    ("tilt", "scene_distance", "pixel_offset", "expected"),
    [
        (90, 10, (0, 0), (0, 0)),
        (90, 10, (5, 0), (-43.21, 0)),
        (90, 10, (10, 0), (-98.84, 0)),
        (40, 6, (0, 0), (0, -44.79)),
        (40, 6, (5, 0), (-52.92, -38.41)),
        (40, 6, (0, 4), (0, -106.78)),
    ],
)
def test_refracted_rays_match_dprrn_renderer(tilt, scene_distance, pixel_offset, expected):
    layer = render_layer(build_parameters([CENTER_DROP], tilt, scene_distance))
    sampled_position = layer.radiance[0, 0, :, CENTER_Y + pixel_offset[1], CENTER_X + pixel_offset[0]]
    assert (sampled_position - torch.tensor([400, 300])).tolist() == pytest.approx(expected, abs=0.02)


def test_footprint_is_perspective_projection_of_circle():
    radius = 0.004 / 0.2 * CAMERA.focal_pixels
    y, x = np.mgrid[: WINDOW.height, : WINDOW.width]
    vertical = render_layer(build_parameters([CENTER_DROP]))
    np.testing.assert_array_equal(vertical.opacity[0, 0, 0] > 0, np.hypot(x - CENTER_X, y - CENTER_Y) <= radius)

    tilted = render_layer(build_parameters([CENTER_DROP], tilt=30))
    assert tilted.opacity.sum() == pytest.approx(math.pi * radius**2 / 2, rel=0.05)
    assert tilted.distance[0, 0, 0] < 0.2 < tilted.distance[0, -1, 0]


def test_coverage_and_total_reflection_fraction_match_dprrn_renderer():
    white_scene = torch.ones(1, 1, 1, 6, 8)
    layers = [render_layer(draw_parameters(seed, tilted=1.0, distance=(0.05, 0.25)), white_scene) for seed in range(40)]
    assert np.median([layer.opacity.mean() for layer in layers]) == pytest.approx(0.22, abs=0.03)
    reflected_fractions = [1 - layer.radiance.sum() / layer.opacity.sum() for layer in layers]
    assert np.median(reflected_fractions) == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(("sharpness", "expected_count"), [(60.0, 2), (3.0, 1)])
def test_adjacent_drops_merge_only_at_low_sharpness(sharpness, expected_count):
    layer = render_layer(build_parameters([(-0.0042, 0, 0.004), (0.0042, 0, 0.004)], sharpness=sharpness))
    _, component_count = ndimage.label(layer.opacity[0, 0, 0])
    assert component_count == expected_count


def test_running_drops_are_vertically_elongated():
    default_heights, _ = measure_drop_sizes()
    running_heights, _ = measure_drop_sizes(running=1.0)
    assert running_heights.max() > 2 * default_heights.max()


def test_uneven_drops_include_smaller_sizes():
    _, default_widths = measure_drop_sizes()
    _, uneven_widths = measure_drop_sizes(uneven=1.0)
    assert uneven_widths.min() < np.percentile(default_widths, 20) / 1.5


def test_highlights_add_radiance_only_inside_drops():
    black_scene = torch.zeros(1, 1, 1, 6, 8)
    assert render_layer(draw_parameters(), black_scene).radiance.max() == 0
    layer = render_layer(draw_parameters(highlights=1.0), black_scene)
    assert layer.radiance.max() > 0.1
    assert not layer.radiance[layer.opacity == 0].any()


def test_zero_density_renders_empty_layer():
    assert render_layer(draw_parameters(density=0, running=1.0, uneven=1.0, highlights=1.0)).opacity.max() == 0


@pytest.mark.parametrize("options", [dict(distance=(15, 25)), dict(radius_mm=(6, 1)), dict(tilted=2), dict(tilt="30")])
def test_invalid_argument_is_named_in_error(options):
    with pytest.raises(DpobsError, match=next(iter(options))):
        Raindrops(**options)
