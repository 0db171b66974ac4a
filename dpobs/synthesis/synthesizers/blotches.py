"""Generic obstructions from thresholded noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis.base import Layer, Shot, Synthesizer
from dpobs.synthesis.noise import smooth_noise
from dpobs.synthesis.ranges import Range, interval, validate_probability


@SYNTHESIZERS.register_module()
class Blotches(Synthesizer[dict[str, Any]]):
    """Random shapes of any color on a plane: specks, smears, streaks, threads or large objects.

    Ranges are sampled once per sample, log-uniformly for `distance`, `size_mm`, `stretch` and `brightness`.

    Args:
        distance: The distance to the plane in meters.
        size_mm: The width of the shapes.
        stretch: The length of the shapes divided by their width.
        brightness: The radiance of the shapes, in linear light.
        cover: The approximate fraction of the plane that is covered.
        opacity: The opacity in the interior of the shapes.
        threads: The probability that a sample has curved lines instead of patches.
        pattern: The weight in [0, 1] of a rotated copy of the scene in the shapes' color.

    Raises:
        DpobsError: If an argument is out of range.
    """

    def __init__(
        self,
        distance: Range = (0.05, 0.35),
        size_mm: Range = (1.0, 10.0),
        stretch: Range = (1.0, 3.0),
        brightness: Range = (0.01, 1.0),
        cover: Range = (0.02, 0.25),
        opacity: Range = (0.3, 1.0),
        threads: float = 0.0,
        pattern: Range = 0.0,
    ) -> None:
        scales = dict(distance=distance, size_mm=size_mm, stretch=stretch, brightness=brightness)
        self.log_ranges = {name: np.log(interval(name, value, 0.005)) for name, value in scales.items()}
        fractions = dict(cover=cover, opacity=opacity, pattern=pattern)
        self.ranges = {name: interval(name, value, 0, 1) for name, value in fractions.items()}
        self.thread_probability = validate_probability("threads", threads)

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> dict[str, Any]:
        parameters: dict[str, float] = {name: np.exp(rng.uniform(*bounds)) for name, bounds in self.log_ranges.items()}
        parameters |= {name: rng.uniform(*bounds) for name, bounds in self.ranges.items()}
        return parameters | {
            "angle": rng.uniform(0, 2 * np.pi),
            "edge_sharpness": 30 ** rng.random(),
            "roughness": rng.uniform(0, 0.3) / parameters["stretch"],
            "texture_contrast": rng.uniform(0, 0.8),
            "tint": np.exp(rng.normal(0, rng.uniform(0, 0.5), 3)),
            "has_threads": rng.random() < self.thread_probability,
            "seed": rng.integers(999_999),
        }

    def depends_on_scene(self, parameters: dict[str, Any]) -> bool:
        return parameters["pattern"] > 0

    def render(self, parameters: Sequence[dict[str, Any]], shot: Shot) -> Layer:
        batch = shot.batch(parameters)
        x, y = shot.on_pane(batch["distance"])
        cos = batch["angle"].cos()
        sin = batch["angle"].sin()
        x, y = x * cos + y * sin, y * cos - x * sin

        # Shape: the level set of a noise field, whose coordinates are warped by finer noise.
        u = x / batch["size_mm"]
        v = y / (batch["size_mm"] * batch["stretch"])
        detail = smooth_noise(4 * u, 4 * v, batch["seed"] + 1) - 0.5
        warp = batch["roughness"] * detail
        noise = smooth_noise(u + warp, v - warp, batch["seed"])
        noise = torch.where(batch["has_threads"] > 0, (2 * noise - 1).abs(), noise)  # threads follow the 0.5 contour
        thickness = (batch["cover"] - noise) / batch["cover"].clamp(min=1e-6)  # 0 at the outline, at most 1 inside
        coverage = (thickness * batch["edge_sharpness"] * (1 + batch["size_mm"] / 10)).clamp(0, 1)

        brightness = batch["brightness"] * (1 + batch["texture_contrast"] * detail)
        color = batch["tint"] * brightness[:, None]
        if batch["pattern"].any():
            distance_mm = 1000 * batch["distance"]
            scene_color = shot.look(x / distance_mm, y / distance_mm).mean(1)
            color = color.lerp(scene_color.expand_as(color), batch["pattern"][:, None])
        return Layer.painted(color.clamp(max=1), batch["opacity"] * coverage, batch["distance"])
