"""The evidence test, scale fusion and ghost removal, with an ideal model of a rendered grid."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch

from dpobs.inference.evidence import measure_evidence
from dpobs.inference.ghosts import estimate_ghosts
from dpobs.inference.refinement import refine_outputs
from dpobs.utils.image_ops import resize

SIZE = (192, 256)


def make_scene():
    return torch.from_numpy(skimage.data.camera()[100:292, 150:406])[None] / 255


def make_bars(pitch=64, width=4):
    return (torch.arange(SIZE[1]) % pitch < width).float().expand(1, *SIZE)


def shift_x(image, distance):
    return image.roll(distance, dims=2)


def blur(image, sigma):
    return torch.from_numpy(cv2.GaussianBlur(image[0].contiguous().numpy(), (0, 0), sigma))[None]


def render(scene, opacity, disparity, scene_disparity=0):
    """Return the inputs for a black layer before `scene`, and the exact outputs. Disparities are even, in pixels."""
    scenes = [shift_x(scene, sign * scene_disparity // 2) for sign in (1, -1)]
    opacities = [shift_x(opacity, sign * disparity // 2) for sign in (1, -1)]
    left, right = (view * (1 - view_opacity) for view, view_opacity in zip(scenes, opacities, strict=True))
    image = (left + right) / 2
    outputs = {"residual": sum(scenes) / 2 - image, "opacity": sum(opacities) / 2}
    return {"left": left, "right": right, "image": image}, outputs


def measure(inputs, outputs):
    return measure_evidence(inputs, outputs["residual"], outputs["opacity"])


@pytest.mark.parametrize("disparity", [2, 6, -6])
def test_layer_disparity_is_measured_with_either_sign(disparity):
    evidence = measure(*render(make_scene(), blur(make_bars(), 5), disparity))
    assert float(evidence.disparity.median()) == pytest.approx(abs(disparity), rel=0.3)
    assert evidence.support.min() == 1


def test_layer_before_a_background_behind_focus_is_supported():
    assert measure(*render(blur(make_scene(), 2), blur(make_bars(), 3), 4, scene_disparity=-2)).support.min() == 1


def test_region_that_is_near_as_a_whole_is_unchanged():
    inputs, outputs = render(blur(make_scene(), 2), blur(make_bars(pitch=128), 2) / 2, 4, scene_disparity=4)
    refined = refine_outputs(dict(inputs), dict(outputs), None)
    assert refined["residual"].abs().sum() < 0.1 * outputs["residual"].abs().sum()


def test_isolated_horizontal_line_is_unchanged():
    opacity = torch.zeros(1, *SIZE)
    opacity[:, 94:98] = 1
    inputs, outputs = render(torch.full((1, *SIZE), 0.8), blur(opacity, 2), 4)
    inputs["left"] = inputs["left"] + 0.004 * torch.randn(1, *SIZE)
    assert not refine_outputs(dict(inputs), outputs, None)["residual"].any()


def test_horizontal_wires_of_a_grid_are_supported():
    opacity = make_bars().clone()
    opacity[:, 94:98] = 1
    assert measure(*render(make_scene(), blur(opacity, 2), 4)).support.min() == 1


@pytest.mark.parametrize(("disparity", "expected_widths"), [(2, []), (6, [128]), (10, [128, 64])])
def test_coarse_passes_run_only_for_a_wide_blur(disparity, expected_widths):
    inputs, outputs = render(make_scene(), blur(make_bars(pitch=128, width=8), disparity), disparity)
    widths = []

    def predict_coarse(coarse_inputs):
        size = coarse_inputs["image"].shape[1:]
        widths.append(size[1])
        return {name: resize(values, size) for name, values in outputs.items()}

    refine_outputs(dict(inputs), dict(outputs), predict_coarse)
    assert widths == expected_widths


def test_colored_ghost_on_plain_sky_is_reduced():
    sky = torch.tensor([0.4, 0.6, 0.9])[:, None, None].expand(3, *SIZE)
    opacity = 0.8 * blur(make_bars(), 3)
    image = sky * (1 - opacity) + torch.tensor([0.1, 0.3, 0.1])[:, None, None] * opacity
    change = (sky - 0.2) * opacity  # assumes a gray wire
    error = image + change - sky
    assert (error - torch.cat(list(estimate_ghosts(image, change, opacity)))).norm() < 0.3 * error.norm()


def test_exact_restoration_of_a_textured_scene_has_no_ghost():
    inputs, outputs = render(make_scene(), blur(make_bars(), 3), 4)
    (ghost,) = estimate_ghosts(inputs["image"], outputs["residual"], outputs["opacity"])
    assert np.sqrt(ghost.square().mean().item()) < 1 / 255
    assert not ghost[outputs["residual"] == 0].any()
