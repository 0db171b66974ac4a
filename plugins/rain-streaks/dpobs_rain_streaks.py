"""A dpobs synthesizer for rain streaks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis import Layer, Range, Shot, Synthesizer, interval, smooth_noise

_MIN_WIDTH_PIXELS = 4  # thinner streaks alias into dots


@SYNTHESIZERS.register_module()
class RainStreaks(Synthesizer[dict[str, Any]]):
    """Falling rain, motion-blurred into faint parallel streaks, in a near and a far layer.

    Each `Range` argument is a number, or a (low, high) range that is sampled uniformly.

    Args:
        distance: Distance from the lens to the near layer in meters. The far layer is at twice that distance.
        width_mm: Streak width in millimeters.
        length_mm: Streak length in millimeters.
        slant: Maximum angle from the vertical in degrees.
        cover: Approximate fraction of each layer that streaks cover, in [0.001, 1].
        opacity: Opacity at a streak's center, in [0, 1]. A drop occludes a pixel for only part of the exposure.
    """

    def __init__(
        self,
        distance: Range = (0.15, 0.45),
        width_mm: Range = (0.6, 1.6),
        length_mm: Range = (25, 90),
        slant: float = 25,
        cover: Range = (0.02, 0.1),
        opacity: Range = (0.3, 0.8),
    ) -> None:
        self.ranges = {
            "distance": interval("distance", distance, 0.02),
            "width_mm": interval("width_mm", width_mm, 0.1),
            "length_mm": interval("length_mm", length_mm, 1),
            "angle": interval("slant", (-slant, slant), -80, 80),
            "cover": interval("cover", cover, 0.001, 1),
            "opacity": interval("opacity", opacity, 0, 1),
            "sky_radiance": (0.2, 0.8),
        }

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> dict[str, Any]:
        """Sample the parameters that both layers share."""
        parameters = {name: rng.uniform(*bounds) for name, bounds in self.ranges.items()}
        return parameters | {"seed": rng.integers(999_999)}

    def render(self, parameters: Sequence[dict[str, Any]], shot: Shot) -> list[Layer]:
        """Render the near layer and the far layer."""
        batch = shot.batch(parameters)
        angle = batch["angle"].deg2rad()
        cos, sin = angle.cos(), angle.sin()
        # A drop refracts light from a wide field of view, which includes the sky.
        color = 0.5 * shot.mean_light() + batch["sky_radiance"][:, None]

        layers = []
        for index, distance_factor in enumerate((1, 2)):
            distance = distance_factor * batch["distance"]
            x, y = shot.on_pane(distance)
            pixel_size_mm = 1000 * distance / shot.windows.camera.focal_pixels
            width_mm = batch["width_mm"].maximum(_MIN_WIDTH_PIXELS * pixel_size_mm)
            across_streak = (x * cos + y * sin) / width_mm
            along_streak = (y * cos - x * sin) / batch["length_mm"]
            noise = smooth_noise(across_streak, along_streak, batch["seed"] + index)
            profile = (2 * (1 - noise / batch["cover"])).clamp(0, 1)
            layers.append(Layer.painted(color, batch["opacity"] * profile, distance))
        return layers
