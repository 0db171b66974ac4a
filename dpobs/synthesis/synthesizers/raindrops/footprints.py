"""Placement of drops on the glass, and rasterization of their footprints.

Drops are the rows of an (N, 7) array: u, v and radius in meters, then four outline coefficients. These weight the
cosine and sine of the second (oval) and third (three-lobed) angular harmonics; all zero is a circle.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from dpobs.optics import Camera, Window
from dpobs.synthesis.synthesizers.raindrops.refraction import Glass

DROP_COLUMN_COUNT = 7

# Tilted glass extends to a horizon with unboundedly many drops, so it is dry beyond this multiple of its distance.
MAX_DEPTH_RATIO = 3.0

_WEIGHT_CUTOFF = 3.5  # a drop's metaball weight is truncated below exp(-_WEIGHT_CUTOFF)


class DropPixels(NamedTuple):
    """The N pixels of a batch that are covered by water, each with the spherical cap that fits the surface there."""

    flat_index: Tensor  # (N,) into (B, H, W)
    offset: Tensor  # (2, N) from the cap's center, in footprint radii
    radius: Tensor  # (N,) footprint radius in meters


def sample_drop_centers(
    rng: np.random.Generator,
    glass: Glass,
    camera: Camera,
    window: Window,
    radius: float,
    density: float,
    min_spacing: float,
) -> np.ndarray:
    """Sample drop centers uniformly over the part of `glass` that can be visible in `window`.

    Args:
        radius: The mean footprint radius in meters.
        density: The expected number of candidates per footprint area.
        min_spacing: A candidate within this many radii of an earlier drop is rejected.

    Returns:
        (N, 2) u and v.
    """
    ray_x, ray_y = camera.to_ray(window.x + np.array([[0], [window.width]]), window.y + np.array([0, window.height]))
    u, v = glass.to_pane(ray_x, ray_y, glass.compute_depth(ray_y, MAX_DEPTH_RATIO))
    low = np.array([u.min(), v.min()]) - 2 * radius
    high = np.array([u.max(), v.max()]) + 2 * radius
    candidate_count = rng.poisson(density * np.prod(high - low) / (np.pi * radius**2))
    centers = rng.uniform(low, high, (candidate_count, 2))

    close_pairs = cKDTree(centers).query_pairs(min_spacing * radius, output_type="ndarray")
    keep = [True] * len(centers)
    for later, earlier in sorted(close_pairs[:, ::-1].tolist()):
        if keep[earlier]:
            keep[later] = False
    return centers[np.array(keep, bool)]


def sample_trails(rng: np.random.Generator, drops: np.ndarray) -> np.ndarray:
    """Sample the trails above (N, 7) `drops` that ran down the glass, as (M, 7) chains of small drops that merge."""
    trails = [np.zeros((0, DROP_COLUMN_COUNT))]
    for u, v, radius in drops[:, :3]:
        offsets = np.arange(0.8, rng.uniform(4, 16), 0.3)  # up the glass, in radii
        trail = np.zeros((len(offsets), DROP_COLUMN_COUNT))
        trail[:, 0] = u + radius * np.cumsum(np.cumsum(rng.normal(0, 0.012, len(offsets))))  # a smooth random walk
        trail[:, 1] = v - radius * offsets
        trail[:, 2] = radius * (0.3 + 0.4 * np.exp(-offsets / 2) + 0.06 * np.sin(offsets * rng.uniform(0.5, 2)))
        trails.append(trail)
    return np.concatenate(trails)


def select_visible_drops(
    drops: np.ndarray, sharpness: float, glass: Glass, camera: Camera, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """Select the drops that can affect `window`.

    Args:
        drops: (N, 7).
        sharpness: See `rasterize_drops`.

    Returns:
        The (M, 7) visible drops, and their (M, 4) bounding boxes as x, y, width and height in window pixels.
    """
    max_distortion = np.hypot(drops[:, 3], drops[:, 4]) + np.hypot(drops[:, 5], drops[:, 6])
    support_radius = drops[:, 2] * np.sqrt(1 + _WEIGHT_CUTOFF / sharpness) / (1 - max_distortion)
    corner_u = drops[:, 0] + support_radius * np.array([[-1], [1], [-1], [1]])
    corner_v = drops[:, 1] + support_radius * np.array([[-1], [-1], [1], [1]])
    depth = glass.distance + corner_v * glass.cos_tilt
    corners = np.stack(camera.to_pixel(*glass.to_ray(corner_u, corner_v)), axis=-1) - (window.x, window.y)
    window_size = (window.width, window.height)
    box_origin = np.ceil(corners.min(0)).clip(0, window_size)
    box_size = np.ceil(corners.max(0)).clip(0, window_size) - box_origin
    is_visible = (box_size > 0).all(1) & (depth.min(0) > 0) & (depth.max(0) < MAX_DEPTH_RATIO * glass.distance)
    boxes = np.hstack([box_origin, box_size])
    return drops[is_visible].astype(np.float32), boxes[is_visible].astype(np.int64)


def rasterize_drops(
    drops: Tensor, boxes: Tensor, sample_index: Tensor, sharpness: Tensor, points: Tensor
) -> DropPixels:
    """Rasterize drops as metaballs. The cost is proportional to the total box area, not to drops times pixels.

    A drop has the weight exp(sharpness · (1 - offset²)) at a point, and water covers the points where the weights sum
    to at least 1. An isolated drop is thus an exact cap, and a lower `sharpness` makes neighbors merge more.

    Args:
        drops, boxes: The results of `select_visible_drops`, concatenated over the batch.
        sample_index: (N,) the batch index of each drop.
        sharpness: (N,) the sharpness of each drop.
        points: (2, B, H, W) the u and v of every pixel on the glass.
    """
    drop_index, pixel_index = _enumerate_box_pixels(boxes, sample_index, *points.shape[-2:])

    def expand_to_pixels(values: Tensor) -> Tensor:
        return values.contiguous().index_select(0, drop_index)

    def sum_over_drops(values: Tensor) -> Tensor:
        return values.new_zeros(points[0].numel()).index_add_(0, pixel_index, values)

    radius = expand_to_pixels(drops[:, 2])
    offset_u = (points[0].flatten().index_select(0, pixel_index) - expand_to_pixels(drops[:, 0])) / radius
    offset_v = (points[1].flatten().index_select(0, pixel_index) - expand_to_pixels(drops[:, 1])) / radius
    if drops[:, 3:].any():
        angle = torch.atan2(offset_v, offset_u)
        harmonics = ((2 * angle).cos(), (2 * angle).sin(), (3 * angle).cos(), (3 * angle).sin())
        stretch = 1 + sum(expand_to_pixels(drops[:, 3 + index]) * harmonic for index, harmonic in enumerate(harmonics))
        offset_u = offset_u * stretch
        offset_v = offset_v * stretch
    weight = (expand_to_pixels(sharpness) * (1 - offset_u * offset_u - offset_v * offset_v)).clamp_(min=-30).exp_()

    total_weight = sum_over_drops(weight)
    covered = (total_weight >= 1).nonzero()[:, 0]
    weighted_sums = [sum_over_drops(weight * values)[covered] for values in (offset_u, offset_v, radius)]
    means = torch.stack(weighted_sums) / total_weight[covered]
    offset = means[:2] / torch.hypot(means[0], means[1]).clamp(min=1)
    return DropPixels(covered, offset, radius=means[2])


def _enumerate_box_pixels(boxes: Tensor, sample_index: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return the box index and the flat (B, H, W) index of every pixel of the (N, 4) `boxes`."""
    areas = boxes[:, 2] * boxes[:, 3]
    box_index = torch.repeat_interleave(areas)
    top_left = ((sample_index * height + boxes[:, 1]) * width + boxes[:, 0]).index_select(0, box_index)
    box_start = (areas.cumsum(0) - areas).index_select(0, box_index)
    box_width = boxes[:, 2].contiguous().index_select(0, box_index)
    index_in_box = torch.arange(len(box_index), device=box_index.device) - box_start
    row = ((index_in_box + 0.5) / box_width).long()
    return box_index, top_left + index_in_box + row * (width - box_width)
