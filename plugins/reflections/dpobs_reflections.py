"""A dpobs synthesizer for window reflections, with a loss and a metric for their removal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpobs.evaluation import Evaluator
from dpobs.models.losses import Term
from dpobs.optics import Camera, Window
from dpobs.registry import EVALUATORS, LOSSES, SYNTHESIZERS
from dpobs.synthesis import Layer, Range, Shot, Synthesizer, interval, smooth_noise

_PANEL_ASPECT_RATIO = 1.6  # height over width


@SYNTHESIZERS.register_module()
class Reflections(Synthesizer[dict[str, Any]]):
    """A window's reflection of the room behind the camera, as an additive layer that occludes nothing.

    The room is a grid of lit panels, textured with a magnified and rotated part of the scene. Each argument is a
    number, or a (low, high) range that is sampled uniformly.

    Args:
        distance: Optical path length in meters: from the lens to the glass, and back to the reflected object.
        strength: Maximum added radiance, in linear units where white is 1.
        lit: Approximate fraction of the panels that are bright enough to be visible, in [0, 1].
    """

    def __init__(self, distance: Range = (0.15, 0.6), strength: Range = (0.15, 0.6), lit: Range = (0.3, 0.7)) -> None:
        self.ranges = {
            "distance": interval("distance", distance, 0.02),
            "strength": interval("strength", strength, 0, 4),
            "lit": interval("lit", lit, 0, 1),
            "panel_width_mm": (15, 50),
            "panel_angle": (-0.3, 0.3),
            "texture_angle": (1, 2 * np.pi - 1),  # never near 0, where the texture would align with the scene
        }

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> dict[str, Any]:
        """Sample the parameters of one reflection."""
        parameters = {name: rng.uniform(*bounds) for name, bounds in self.ranges.items()}
        return parameters | {"tint": rng.uniform(0.7, 1, 3), "seed": rng.integers(1_000_000)}

    def render(self, parameters: Sequence[dict[str, Any]], shot: Shot) -> Layer:
        """Render the reflection as one additive layer."""
        batch = shot.batch(parameters)
        x, y = _rotate_coordinates(*shot.on_pane(batch["distance"]), batch["panel_angle"])
        column = (x / batch["panel_width_mm"]).floor()
        row = (y / batch["panel_width_mm"] / _PANEL_ASPECT_RATIO).floor()
        panel_noise = smooth_noise(column, row, batch["seed"])
        is_lit = panel_noise < batch["lit"]
        brightness = is_lit * (1 - 0.7 * panel_noise / batch["lit"].clamp(min=1e-6))

        ray_x, ray_y = _rotate_coordinates(*shot.windows.rays(), batch["texture_angle"])
        texture = shot.look(0.6 * ray_x, 0.6 * ray_y).mean(1)
        radiance = batch["tint"] * (0.3 + 0.7 * texture.sqrt()) * (batch["strength"] * brightness)[:, None]
        return Layer.added(radiance, batch["distance"])


@LOSSES.register_module()
class ExclusionLoss(Term):
    """Penalizes edges that the restored image and the removed component have in common.

    Unrelated images rarely share an edge, so a shared edge is residual reflection or removed scene content.

    Args:
        prediction: The key of the restored image.
        weight: The loss weight.
    """

    def __init__(self, prediction: str = "restored", weight: float = 1.0) -> None:
        super().__init__(prediction, weight)

    def measure(self, predictions: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the mean absolute product of the two components' gradients, summed over both axes, as a scalar."""
        restored = predictions[self.prediction]
        removed = batch["image"] - restored
        axis_losses = [(restored.diff(dim=axis) * removed.diff(dim=axis)).abs().mean() for axis in (-2, -1)]
        return torch.stack(axis_losses).sum()


@EVALUATORS.register_module()
class ReflectionLeft(Evaluator):
    """The fraction of the reflection that remains after restoration: 1 for the input, and 0 for the ground truth."""

    lower_is_better = True

    def __call__(self, prediction: dict[str, Tensor], sample: dict[str, Tensor]) -> dict[str, float]:
        """Return the error's projection onto the reflection as `reflection_left`, or {} without a reflection."""
        reflection = sample["image"] - sample["clean"]
        if not reflection.any():
            return {}
        error = prediction["restored"] - sample["clean"]
        return {"reflection_left": float((error * reflection).sum().abs() / reflection.square().sum())}


def _rotate_coordinates(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
