"""The synthesizer of fences near the lens."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.splits import SPLITS, get_declared_split, select_split_scenes
from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis.base import Layer, Shot, Synthesizer
from dpobs.synthesis.ranges import Range, interval
from dpobs.synthesis.synthesizers.fence.assets import read_fence_textures
from dpobs.synthesis.synthesizers.fence.patterns import FAMILIES
from dpobs.synthesis.synthesizers.fence.surfaces import ProceduralSurface, TextureSurface
from dpobs.utils.validation import validate_choice

UNSEEN_FAMILIES = ("hexagonal_wire", "lattice")  # by default, held out for the test split


class FenceParameters(NamedTuple):
    """The random parameters of one sample. The geometric ones transform color and opacity together."""

    surface: ProceduralSurface | TextureSurface
    distance: float  # meters
    slopes: tuple[float, ...]  # of the fence plane, along x and y
    roll: float  # radians
    shift_mm: tuple[float, ...]  # along x and y
    mirror_sign: int  # -1 flips the fence horizontally
    sag_mm: float
    rgb_gains: tuple[float, ...]
    scale: float = 1.0


@SYNTHESIZERS.register_module()
class Fence(Synthesizer[FenceParameters]):
    """Procedural or photographed fences. Ranges are sampled once per sample.

    Args:
        distance: The distance along the optical axis, in meters.
        families: The procedural families for training and validation. Defaults to all but `UNSEEN_FAMILIES`.
        test_families: The procedural families for the test split. Defaults to all.
        assets: A directory of photographed fences, which replace the procedural ones and are split like scenes.
        mask_marks: The color of the fence in the assets' masks, "white" or "black". Defaults to the less frequent one.
        asset_width_mm: The physical width that an asset represents.
        perspective: The maximum out-of-plane rotation about each axis, in degrees.
        roll: The maximum in-plane rotation, in degrees.
        sag_mm: The amplitude of the smooth deformation.
        brightness: A gain on the linear color, sampled log-uniformly.
        tint: The standard deviation of the log gain of each channel.
        density: Divides the strand pitch of procedural fences.
        scale: Multiplies all sizes of the fence, sampled log-uniformly. The ratio of blur to strand width equals that
            of an aperture `1 / scale` times as large, so one camera can stand in for many.

    Raises:
        DpobsError: If an argument is invalid, or the assets cannot be read.
    """

    def __init__(
        self,
        distance: Range = (0.1, 0.5),
        families: Sequence[str] | None = None,
        test_families: Sequence[str] | None = None,
        assets: str | None = None,
        mask_marks: str | None = None,
        asset_width_mm: Range = (300, 600),
        perspective: float = 20.0,
        roll: float = 15.0,
        sag_mm: Range = (0.0, 5.0),
        brightness: Range = (0.3, 1.6),
        tint: float = 0.1,
        density: Range = 1.0,
        scale: Range = 1.0,
    ) -> None:
        self.distance = interval("distance", distance, 0.02, 10)
        if families is None:
            families = [name for name in FAMILIES if name not in UNSEEN_FAMILIES]
        self.families = _validate_families("families", families)
        self.test_families = _validate_families("test_families", FAMILIES if test_families is None else test_families)
        if mask_marks:
            validate_choice("mask_marks", mask_marks, ("white", "black"))
        self.asset_directory = Path(assets).expanduser() if assets else None
        self.textures = read_fence_textures(self.asset_directory, mask_marks) if self.asset_directory else {}
        self.asset_width_mm = interval("asset_width_mm", asset_width_mm, 1)
        self.max_perspective = math.radians(interval("perspective", perspective, 0, 35)[0])
        self.max_roll = math.radians(interval("roll", roll, 0, 180)[0])
        self.sag_mm = interval("sag_mm", sag_mm, 0, 30)
        self.log_brightness = np.log(interval("brightness", brightness, 1e-3))
        self.tint = interval("tint", tint, 0, 2)[0]
        self.density = interval("density", density, 0.1, 4)
        self.scale = interval("scale", scale, 0.05, 4)

    def for_split(self, split: str) -> Fence:
        fence = copy.copy(self)
        if split == "test":
            fence.families = self.test_families
        # With fewer assets than splits, and none in a split directory, every split uses all of them.
        is_splittable = len(self.textures) >= len(SPLITS) or any(map(get_declared_split, self.textures))
        if self.asset_directory and is_splittable:
            fence.textures = select_split_scenes(self.textures, split, self.asset_directory)
        return fence

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> FenceParameters:
        return FenceParameters(
            surface=self._sample_surface(rng),
            distance=rng.uniform(*self.distance),
            slopes=tuple(np.tan(rng.uniform(-self.max_perspective, self.max_perspective, 2)).tolist()),
            roll=rng.uniform(-self.max_roll, self.max_roll),
            shift_mm=tuple(rng.uniform(-500, 500, 2).tolist()),
            mirror_sign=int(rng.choice([-1, 1])),
            sag_mm=rng.uniform(*self.sag_mm),
            rgb_gains=tuple(np.exp(rng.uniform(*self.log_brightness) + rng.normal(0, self.tint, 3)).tolist()),
            scale=_sample_log_uniform(rng, self.scale),
        )

    def depends_on_scene(self, parameters: FenceParameters) -> bool:
        return False

    def render(self, parameters: Sequence[FenceParameters], shot: Shot) -> Layer:
        focal_pixels = shot.windows.camera.focal_pixels
        samples = [
            _render_fence(fence, ray_x, ray_y, focal_pixels)
            for fence, ray_x, ray_y in zip(parameters, *shot.windows.rays(), strict=True)
        ]
        color, opacity, depth = (torch.stack(tensors) for tensors in zip(*samples, strict=True))
        return Layer.painted(color, opacity, depth)

    def _sample_surface(self, rng: np.random.Generator) -> ProceduralSurface | TextureSurface:
        if self.textures:
            texture = list(self.textures.values())[rng.integers(len(self.textures))]
            return TextureSurface(texture, rng.uniform(*self.asset_width_mm))
        surface = ProceduralSurface.draw(rng, self.families[rng.integers(len(self.families))])
        return replace(surface, pitch_mm=surface.pitch_mm / _sample_log_uniform(rng, self.density))


def _sample_log_uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """A fixed value consumes no random number."""
    return bounds[0] if bounds[0] == bounds[1] else float(np.exp(rng.uniform(*np.log(bounds))))


def _validate_families(key: str, names: Iterable[str]) -> list[str]:
    families = [validate_choice("fence family", name, FAMILIES) for name in names]
    if not families:
        raise DpobsError(f"{key} is empty; list at least one of: {', '.join(FAMILIES)}")
    return families


def _render_fence(
    fence: FenceParameters, ray_x: Tensor, ray_y: Tensor, focal_pixels: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return one sample's color (3, H, W), opacity (H, W) and depth (H, W), for `ray_x` (1, W) and `ray_y` (H, 1)."""
    slope_x, slope_y = fence.slopes
    depth = fence.distance / (1 + slope_x * ray_x + slope_y * ray_y).clamp(min=0.25)
    x_mm = ray_x * depth * (1000 / fence.scale * math.hypot(1, slope_x))
    y_mm = ray_y * depth * (1000 / fence.scale * math.hypot(1, slope_y))

    cos = math.cos(fence.roll)
    sin = math.sin(fence.roll)
    u = fence.mirror_sign * (x_mm * cos + y_mm * sin) + fence.shift_mm[0]
    v = y_mm * cos - x_mm * sin + fence.shift_mm[1]
    sag_u = 0.3 * fence.sag_mm * torch.sin(v / 45 + u / 130)
    sag_v = fence.sag_mm * torch.cos(u / 70 + v / 300)

    pixel_size_mm = depth * (1000 / fence.scale / focal_pixels)
    color, opacity = fence.surface(u + sag_u, v + sag_v, pixel_size_mm)
    color = color * color.new_tensor(fence.rgb_gains)[:, None, None]
    return color.clamp(max=1), opacity, depth
