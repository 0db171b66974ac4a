"""A dpobs synthesizer for cobwebs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis import Layer, Range, Shot, Synthesizer, interval, smooth_noise

_SAG = 0.12  # of a spiral segment toward the hub, relative to its length
_WARP_SIZE_MM = 25
_DROP_SIZE_MM = 2.5


@SYNTHESIZERS.register_module()
class Cobweb(Synthesizer[dict[str, Any]]):
    """A lit orb web in front of the lens: spokes, a spiral that sags between them, and dew.

    Each argument is a number, or a (low, high) range that is sampled uniformly.

    Args:
        distance: Distance from the lens to the web in meters.
        pitch_mm: Distance between two turns of the spiral in millimeters.
        thread_mm: Width of a thread in millimeters, including its dust.
        dew: Approximate fraction of the threads' length that carries drops, in [0, 1].
        brightness: Radiance of the threads in linear light, where 1 is the scene's white.
    """

    def __init__(
        self,
        distance: Range = (0.08, 0.25),
        pitch_mm: Range = (2, 5),
        thread_mm: Range = (0.2, 0.5),
        dew: Range = (0.03, 0.1),
        brightness: Range = (0.8, 2.0),
    ) -> None:
        self.ranges = {
            "distance": interval("distance", distance, 0.02),
            "pitch_mm": interval("pitch_mm", pitch_mm, 0.5),
            "thread_mm": interval("thread_mm", thread_mm, 0.01),
            "dew": interval("dew", dew, 0, 1),
            "brightness": interval("brightness", brightness),
        }

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> dict[str, Any]:
        """Sample the parameters of one web."""
        parameters = {name: rng.uniform(*bounds) for name, bounds in self.ranges.items()}
        return parameters | {
            "hub": rng.uniform(-0.5, 0.5, 2),  # the (x, y) components of the camera ray through the center
            "spoke_count": rng.integers(18, 36),
            "rotation": rng.uniform(0, 2 * np.pi),
            "tint": rng.uniform(0.85, 1, 3),
            "seed": rng.integers(999_990),
        }

    def depends_on_scene(self, parameters: dict[str, Any]) -> bool:
        return False

    def render(self, parameters: Sequence[dict[str, Any]], shot: Shot) -> Layer:
        """Render the spokes and the spiral as one layer."""
        batch = shot.batch(parameters)
        x, y = shot.on_pane(batch["distance"])
        pixel_mm = x[:, :1, 1:2] - x[:, :1, :1]
        hub_x, hub_y = (1000 * batch["distance"][:, None] * batch["hub"]).unbind(1)
        warp = smooth_noise(x / _WARP_SIZE_MM, y / _WARP_SIZE_MM, batch["seed"])
        radius = torch.hypot(x - hub_x, y - hub_y)
        turns = (torch.atan2(y - hub_y, x - hub_x) + batch["rotation"]) / (2 * math.pi)

        sector_position = (turns * batch["spoke_count"]) % 1
        sector_width = radius * 2 * math.pi / batch["spoke_count"]
        spoke_distance = torch.minimum(sector_position, 1 - sector_position) * sector_width
        sag = 4 * _SAG * sector_position * (1 - sector_position) * sector_width
        spiral_position = ((radius + sag) / batch["pitch_mm"] + warp - turns) % 1
        spiral_distance = (spiral_position - 0.5).abs() * batch["pitch_mm"]

        drop_noise = smooth_noise(x / _DROP_SIZE_MM, y / _DROP_SIZE_MM, batch["seed"] + 1)
        drop_profile = ((batch["dew"] - drop_noise) / batch["dew"].clamp(min=1e-9)).clamp(min=0).sqrt()
        thread_width = batch["thread_mm"] + _DROP_SIZE_MM * drop_profile
        opacity = _compute_coverage(torch.minimum(spoke_distance, spiral_distance), thread_width, pixel_mm)
        color = batch["tint"] * (batch["brightness"] * (0.7 + 0.6 * warp))[:, None]
        return Layer.painted(color, opacity, batch["distance"])


def _compute_coverage(distance: Tensor, thread_width: Tensor, pixel_size: Tensor) -> Tensor:
    """Return the fraction of a pixel that a thread covers, whose axis is `distance` from the pixel's center."""
    overlap = (thread_width + pixel_size) / 2 - distance
    return (torch.minimum(overlap, thread_width) / pixel_size).clamp(0, 1)
