"""A dpobs synthesizer for dirt on glass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis import Layer, Range, Shot, Synthesizer, interval, smooth_noise


@SYNTHESIZERS.register_module()
class Dirt(Synthesizer[dict[str, Any]]):
    """Opaque mud and specks, and translucent grease smudges, on a pane.

    Each argument is a number, or a (low, high) range that is sampled uniformly.

    Args:
        distance: Distance from the lens to the pane in meters.
        mud: Approximate fraction of the pane that mud covers, in [0, 1].
        specks: The same for specks.
        smudges: The same for smudges.
        size_mm: Size of a mud splash in millimeters. Specks are a tenth of that, and smudges are larger.
    """

    def __init__(
        self,
        distance: Range = (0.06, 0.3),
        mud: Range = (0.0, 0.15),
        specks: Range = (0.0, 0.05),
        smudges: Range = (0.0, 0.35),
        size_mm: Range = (5, 14),
    ) -> None:
        self.ranges = {
            "mud": interval("mud", mud, 0, 1),
            "specks": interval("specks", specks, 0, 1),
            "smudges": interval("smudges", smudges, 0, 1),
            "distance": interval("distance", distance, 0.02),
            "size_mm": interval("size_mm", size_mm, 1),
        }

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> dict[str, Any]:
        """Sample the parameters of one pane."""
        mud_albedo = rng.uniform(0.05, 0.5) * rng.uniform((0.9, 0.6, 0.3), (1, 0.8, 0.55))
        parameters = {name: rng.uniform(*bounds) for name, bounds in self.ranges.items()}
        return parameters | {
            "mud_albedo": mud_albedo,
            "wipe_angle": rng.uniform(0, np.pi),
            "seed": rng.integers(999_990),
        }

    def render(self, parameters: Sequence[dict[str, Any]], shot: Shot) -> Layer:
        """Render mud, specks and smudges as one layer."""
        batch = shot.batch(parameters)
        x, y = (coordinate_mm / batch["size_mm"] for coordinate_mm in shot.on_pane(batch["distance"]))

        speck_noise = smooth_noise(10 * x, 10 * y, batch["seed"])
        mud_noise = smooth_noise(x, y / 1.4, batch["seed"] + 1, octaves=3)  # stretched along y: mud sags as it dries
        mud_thickness = _compute_thickness(mud_noise, batch["mud"])
        speck_thickness = _compute_thickness(speck_noise, batch["specks"])
        solid_opacity = (4 * torch.maximum(mud_thickness, speck_thickness)).clamp(max=1)

        cos, sin = batch["wipe_angle"].cos(), batch["wipe_angle"].sin()
        smudge_noise = smooth_noise((x * cos + y * sin) / 1.5, (y * cos - x * sin) / 5, batch["seed"] + 2, octaves=3)
        smudge_opacity = 0.6 * _compute_thickness(smudge_noise, batch["smudges"]) * (1 - solid_opacity)
        opacity = solid_opacity + smudge_opacity

        ambient_light = shot.mean_light()
        solid_color = batch["mud_albedo"] * (0.15 + ambient_light) * (0.7 + 0.6 * speck_noise[:, None])
        smudge_color = 1.2 * ambient_light.expand_as(solid_color)  # grease scatters the scene's light into the lens
        solid_fraction = solid_opacity / opacity.clamp(min=1e-6)
        color = torch.lerp(smudge_color, solid_color, solid_fraction[:, None])
        return Layer.painted(color, opacity, batch["distance"])


def _compute_thickness(noise: Tensor, coverage: Tensor) -> Tensor:
    """Return the thickness of the patches where `noise < coverage`: 0 at their edge, and 1 where `noise` is 0."""
    return (1 - noise / coverage.clamp(min=1e-9)).clamp(min=0) * (coverage > 0)
