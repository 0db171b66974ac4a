"""The synthesizer of ray-traced raindrops on vertical or tilted glass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis.base import Layer, Shot, Synthesizer
from dpobs.synthesis.ranges import Range, interval, validate_probability
from dpobs.synthesis.synthesizers.raindrops.footprints import (
    DROP_COLUMN_COUNT,
    MAX_DEPTH_RATIO,
    rasterize_drops,
    sample_drop_centers,
    sample_trails,
    select_visible_drops,
)
from dpobs.synthesis.synthesizers.raindrops.refraction import Glass, trace_rays

# The `sharpness` of `rasterize_drops` and the `min_spacing` of `sample_drop_centers`.
_SEPARATE_DROPS = (60.0, 1.6)
_MERGING_DROPS = (3.0, 1.2)


class RaindropParameters(NamedTuple):
    """The random parameters of one sample."""

    glass: Glass
    drops: np.ndarray  # (N, 7); see `footprints`
    boxes: np.ndarray  # (N, 4); see `select_visible_drops`
    sharpness: float
    contact_angle: float  # radians
    scene_distance: float  # meters
    lighting: tuple[float, float, float, float]  # sky radiance, sun radiance, and the x and y of the sun's ray


@SYNTHESIZERS.register_module()
class Raindrops(Synthesizer[RaindropParameters]):
    """Drops that refract the scene. The defaults follow the DPRRN paper: spherical caps on vertical glass.

    Ranges are sampled once per sample.

    Args:
        distance: The distance to the glass along the optical axis, in meters.
        scene_distance: The distance to the scene in meters.
        radius_mm: The mean footprint radius.
        density: The number of candidate drops per footprint area of glass. Overlapping candidates are rejected.
        contact_angle: The angle between the water surface and the glass, in degrees.
        tilt: The angle of tilted glass from the horizontal, in degrees. Below 90, its top is nearer.
        tilted: The probability of tilted glass.
        uneven: The probability of mixed drop sizes and irregular outlines.
        merged: The probability that neighboring drops merge.
        running: The probability that some drops leave a trail. This implies merging.
        highlights: The probability that drops show the sky and a sun glint from outside the frame.

    Raises:
        DpobsError: If an argument is out of range.
    """

    def __init__(
        self,
        distance: Range = (0.15, 0.25),
        scene_distance: Range = 10.0,
        radius_mm: Range = (1.5, 6.0),
        density: Range = (0.14, 0.45),
        contact_angle: Range = (30, 45),
        tilt: Range = (30, 45),
        tilted: float = 0.0,
        uneven: float = 0.0,
        merged: float = 0.0,
        running: float = 0.0,
        highlights: float = 0.0,
    ) -> None:
        self.distance = interval("distance", distance, 0.02, 2)
        self.scene_distance = interval("scene_distance", scene_distance, self.distance[1])
        self.radius_mm = interval("radius_mm", radius_mm, 0.3, 20)
        self.density = interval("density", density, 0, 3)
        self.contact_angle = interval("contact_angle", contact_angle, 1, 90)
        self.tilt = interval("tilt", tilt, 20, 160)
        effects = dict(tilted=tilted, uneven=uneven, merged=merged, running=running, highlights=highlights)
        self.effect_probabilities = np.array([validate_probability(name, value) for name, value in effects.items()])

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> RaindropParameters:
        enabled = rng.random(len(self.effect_probabilities)) < self.effect_probabilities
        is_tilted, is_uneven, is_merged, is_running, has_highlights = enabled
        tilt = math.radians(rng.uniform(*self.tilt) if is_tilted else 90)
        glass = Glass(rng.uniform(*self.distance), math.sin(tilt), math.cos(tilt))
        sharpness, min_spacing = _MERGING_DROPS if is_merged or is_running else _SEPARATE_DROPS
        radius = rng.uniform(*self.radius_mm) / 1000

        centers = sample_drop_centers(rng, glass, camera, window, radius, rng.uniform(*self.density), min_spacing)
        drops = np.zeros((len(centers), DROP_COLUMN_COUNT))
        drops[:, :2] = centers
        radius_jitter = min(0.0005, radius / 3)
        drops[:, 2] = radius + radius_jitter * rng.uniform(-1, 1, len(drops))
        if is_uneven:
            drops[:, 2] *= rng.lognormal(-0.3, 0.4, len(drops)).clip(0.25, 1.5)
            drops[:, 3:] = rng.uniform(-1, 1, (len(drops), 4)) * [0.12, 0.1, 0.06, 0.06]
            drops[:, 3] += 0.1  # gravity elongates drops along v
        if is_running:
            has_trail = rng.random(len(drops)) < rng.uniform(0.05, 0.2)
            drops = np.concatenate([drops, sample_trails(rng, drops[has_trail])])
        drops, boxes = select_visible_drops(drops, sharpness, glass, camera, window)

        sky_radiance, sun_radiance = rng.uniform((0.1, 0), (0.9, 4))
        if not has_highlights:
            sky_radiance = sun_radiance = 0.0
        return RaindropParameters(
            glass=glass,
            drops=drops,
            boxes=boxes,
            sharpness=sharpness,
            contact_angle=math.radians(rng.uniform(*self.contact_angle)),
            scene_distance=rng.uniform(*self.scene_distance),
            lighting=(sky_radiance, sun_radiance, rng.uniform(-0.5, 0.5), rng.uniform(-0.7, -0.2)),
        )

    def render(self, parameters: Sequence[RaindropParameters], shot: Shot) -> Layer:
        device = shot.scene.device
        rows = [
            (*sample.glass, sample.sharpness, sample.contact_angle, sample.scene_distance, *sample.lighting)
            for sample in parameters
        ]
        scalars = torch.tensor(rows, dtype=torch.float32, device=device).T.contiguous()  # (10, B), in one transfer
        glass_fields = scalars[:3]
        sharpness, contact_angle, scene_distance = scalars[3:6]
        lighting = scalars[6:]
        drops = torch.from_numpy(np.concatenate([sample.drops for sample in parameters])).to(device)
        boxes = torch.from_numpy(np.concatenate([sample.boxes for sample in parameters])).to(device)
        drop_counts = torch.tensor([len(sample.drops) for sample in parameters], device=device)
        drop_sample_index = torch.repeat_interleave(drop_counts)

        glass = Glass(*glass_fields[:, :, None, None])
        ray_x, ray_y = shot.windows.rays()
        depth = glass.compute_depth(ray_y, MAX_DEPTH_RATIO)
        points = torch.stack(torch.broadcast_tensors(*glass.to_pane(ray_x, ray_y, depth)))  # (2, B, H, W)
        pixels = rasterize_drops(drops, boxes, drop_sample_index, sharpness[drop_sample_index], points)
        pixel_sample_index = pixels.flat_index // points[0, 0].numel()

        def expand_to_pixels(values: Tensor) -> Tensor:
            """Map (B,) per-sample values to the N covered pixels."""
            return values.index_select(0, pixel_sample_index)

        def scatter_to_image(values: Tensor) -> Tensor:
            """Map the (N,) values of the covered pixels to (B, H, W), with zeros elsewhere."""
            return values.new_zeros(points[0].numel()).index_copy_(0, pixels.flat_index, values).view(points.shape[1:])

        rays, is_transmitted = trace_rays(
            Glass(*map(expand_to_pixels, glass_fields)),
            points.flatten(1)[:, pixels.flat_index],
            pixels.offset,
            pixels.radius,
            expand_to_pixels(contact_angle),
            expand_to_pixels(scene_distance),
        )
        refracted_scene = shot.look(scatter_to_image(rays[0]), scatter_to_image(rays[1]))
        radiance = refracted_scene * scatter_to_image(is_transmitted.float())[:, None, None]
        sky, sun, sun_x, sun_y = map(expand_to_pixels, lighting)
        if sky.any():
            highlights = _compute_highlights(rays, is_transmitted, sky, sun, sun_x, sun_y)
            radiance = radiance + scatter_to_image(highlights)[:, None, None]
        opacity = scatter_to_image(torch.ones_like(pixels.radius))[:, None, None]
        return Layer(radiance, opacity, depth)


def _compute_highlights(
    rays: Tensor, is_transmitted: Tensor, sky: Tensor, sun: Tensor, sun_x: Tensor, sun_y: Tensor
) -> Tensor:
    """Return the (N,) radiance that the sky and the sun add along (2, N) refracted `rays`."""
    sun_weight = (((rays[0] - sun_x) ** 2 + (rays[1] - sun_y) ** 2) / -0.02).clamp_(min=-30).exp_()
    sky_weight = torch.sigmoid(-8 * (rays[1].clamp(-3, 3) + 0.3))
    # A totally reflected ray eventually exits the drop in some direction, so it receives a fraction of the sky light.
    return torch.where(is_transmitted, sky * sky_weight + sun * sun_weight, 0.15 * sky)
