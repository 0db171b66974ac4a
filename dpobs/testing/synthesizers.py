"""The contract check of synthesizers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.optics import compute_blur_radius
from dpobs.structures import Sample, Size, is_mask
from dpobs.synthesis import Renderer
from dpobs.synthesis.framing import fit_scene
from dpobs.synthesis.renderer import SampleParameters
from dpobs.testing.assertions import assert_true, copy_by_pickle, prefix_failures

_CAMERA: dict[str, Any] = {"profile": "pixel4", "width": 800}
_IDEAL_SENSOR = {"vignetting": 0, "imbalance": 0, "noise": 0, "disparity": 0}
_CROP = Size(192, 144)
_BATCH_SIZE = 6


class _SceneFormat(NamedTuple):
    channel_count: int
    view_count: int
    has_color_image: bool = False


_SCENE_FORMATS = {
    "a grayscale photo": _SceneFormat(channel_count=1, view_count=1),
    "a color photo": _SceneFormat(channel_count=3, view_count=1),
    "a dual-pixel pair": _SceneFormat(channel_count=1, view_count=2),
    "a color photo with picture=True": _SceneFormat(channel_count=3, view_count=1, has_color_image=True),
}


def check_synthesizer(synthesizer: Mapping[str, Any]) -> None:
    """Check that a synthesizer satisfies the `Synthesizer` contract.

    For each scene format, this checks shapes and value ranges, determinism, independence from the rest of the batch,
    the sign of the disparity, and that unobstructed pixels are unchanged.

    Args:
        synthesizer: A config, `dict(type=..., ...)`.

    Raises:
        DpobsError: If the config is invalid, or a layer has the wrong shape or value range.
        AssertionError: If any other check fails.
    """
    for format_name, scene_format in _SCENE_FORMATS.items():
        renderer = Renderer(
            synthesizer, _CAMERA, sensor=_IDEAL_SENSOR, bits=16, picture=scene_format.has_color_image, split="train"
        )
        parameters = _draw_parameters(renderer, scene_format)
        batch = renderer.render(parameters)
        with prefix_failures(f"{synthesizer['type']}, on {format_name}"):
            _check_batch(batch, channel_count=1 if scene_format.has_color_image else scene_format.channel_count)
            _check_determinism(renderer, batch, _draw_parameters(renderer, scene_format))
            _check_disparity_sign(batch)
            _check_unobstructed_pixels(renderer, batch, parameters)


def _draw_parameters(renderer: Renderer, scene_format: _SceneFormat) -> list[SampleParameters]:
    """Sample a batch with fixed seeds. The scene is smooth, so all edges in the result belong to the obstruction."""
    y, x = np.mgrid[:600, :800] / 200
    planes = [0.5 + 0.2 * np.sin(x + phase) * np.cos(y - phase) for phase in range(scene_format.channel_count)]
    pixels = (np.stack(planes * scene_format.view_count, axis=2) * 65535).astype(np.uint16)
    scene = fit_scene(pixels, scene_format.view_count, renderer.camera)
    return [renderer.draw(np.random.default_rng(seed), scene, _CROP) for seed in range(_BATCH_SIZE)]


def _check_batch(batch: Sample, channel_count: int) -> None:
    shape = tuple(batch["left"].shape)
    expected_shape = (_BATCH_SIZE, channel_count, _CROP.height, _CROP.width)
    assert_true(shape == expected_shape, f"the views have shape {shape}; expected {expected_shape}")
    for name, values in batch.items():
        assert_true(((values >= 0) & (values <= 1)).all(), f"{name} has values outside [0, 1]")
    assert_true(batch["mask"].any(), f"all {_BATCH_SIZE} masks are empty; increase the opacity or the coverage")


def _check_determinism(renderer: Renderer, batch: Sample, parameters: Sequence[SampleParameters]) -> None:
    """Check that `parameters`, sampled again with the seeds of `batch`, reproduce it as a batch and individually."""
    parameters = copy_by_pickle(parameters, "the result of `draw` must be picklable for data loader workers")
    repeated = renderer.render(parameters)
    assert_true(
        all(torch.equal(batch[name], repeated[name]) for name in batch),
        "the same seed produced different samples; take all randomness from the `rng` argument of `draw`",
    )
    last_sample = renderer.render(parameters[-1:])
    assert_true(
        all((batch[name][-1:] - last_sample[name]).abs().mean() < 1e-4 for name in batch if not is_mask(name)),
        "a sample depends on the rest of its batch; compute means and maxima per sample",
    )


def _check_disparity_sign(batch: Sample) -> None:
    """If the obstruction is further right in the left view, `left - right` is anticorrelated with its x gradient."""
    left = batch["left"] - batch["clean_left"]
    right = batch["right"] - batch["clean_right"]
    gradient_x = torch.gradient(left + right, dim=-1)[0]
    assert_true(
        ((left - right) * gradient_x).sum() < 0,
        "the disparity has the wrong sign for an object nearer than focus; check that `distance` is in meters",
    )


def _check_unobstructed_pixels(renderer: Renderer, batch: Sample, parameters: Sequence[SampleParameters]) -> None:
    """Check that images and masks are affected only within the blur kernel's support around the layers."""
    margin = renderer.margin
    may_change = torch.zeros_like(batch["mask"], dtype=torch.bool)
    for layer in renderer.render_obstruction_layers(parameters):
        radiance = layer.radiance.amax((1, 2))
        has_opacity = layer.opacity[:, 0, 0] > 0
        has_stray_radiance = (radiance > 1e-6) & ~has_opacity
        assert_true(
            not has_stray_radiance[~layer.is_additive].any(),
            "radiance is nonzero where opacity is 0; multiply radiance by opacity, and return glow as a second layer",
        )
        max_blur_radius = float(compute_blur_radius(renderer.camera, layer.depth).abs().max())
        kernel_radius = math.ceil(2 * max_blur_radius) + 2
        support = _dilate_mask(((radiance > 0) | has_opacity)[:, None], kernel_radius)
        may_change |= support[..., margin:-margin, margin:-margin]
    for name, target_name in (("left", "clean_left"), ("right", "clean_right"), ("image", "clean")):
        is_changed = batch[name] != batch[target_name]
        assert_true(not (is_changed & ~may_change).any(), f"{name} differs from {target_name} at unobstructed pixels")
    assert_true(not (batch["mask"].bool() & ~may_change).any(), "mask includes unobstructed pixels")


def _dilate_mask(mask: Tensor, radius: int) -> Tensor:
    """Dilate a boolean (B, 1, H, W) `mask` with a square of side `2 * radius + 1`."""
    size = 2 * radius + 1
    dilated = F.max_pool2d(mask.float(), (1, size), stride=1, padding=(0, radius))
    return F.max_pool2d(dilated, (size, 1), stride=1, padding=(radius, 0)) > 0
