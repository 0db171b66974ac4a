"""Fence surfaces, which map points of the fence plane to color and opacity: procedural or from a texture."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.structures import DISPLAY_GAMMA
from dpobs.synthesis.synthesizers.fence.patterns import FAMILIES, Strands

# (Linear RGB reflectance, gloss) by material. A reflectance of None is sampled at random.
_MATERIALS = {
    "galvanized": ((0.34, 0.35, 0.37), 0.6),
    "black": ((0.015, 0.015, 0.017), 0.15),
    "green": ((0.015, 0.1, 0.04), 0.15),
    "white": ((0.8, 0.8, 0.77), 0.1),
    "painted": (None, 0.15),
    "wood": ((0.34, 0.2, 0.1), 0.0),
    "hemp": ((0.42, 0.32, 0.18), 0.0),
}
_RUSTING_MATERIALS = ("galvanized", "black")
_RUST_PROBABILITY = 0.4
_RUST_COLOR = (0.16, 0.05, 0.015)
_SPECULAR_EXPONENT = 16


@dataclass(frozen=True)
class ProceduralSurface:
    """One shaded instance of a `FenceFamily`."""

    family: str
    pitch_mm: float
    gauge_mm: float
    variant: float
    color: tuple[float, ...]  # linear RGB reflectance
    gloss: float
    rust: float  # in [0, 1]
    light_direction: tuple[float, ...]  # a unit vector (u, v, toward the camera)
    ambient: float
    noise_texture: np.ndarray  # (2, h, w), for the stains and the grain

    @classmethod
    def draw(cls, rng: np.random.Generator, family_name: str) -> ProceduralSurface:
        """Sample the dimensions, material and lighting of a fence of the family `FAMILIES[family_name]`."""
        family = FAMILIES[family_name]
        material = family.materials[rng.integers(len(family.materials))]
        light_direction = rng.uniform((-1, -1, 0.2), (1, 0.2, 1))
        gauge_quantile = rng.random()
        pitch_quantile = 0.5 * gauge_quantile + 0.5 * rng.random()  # thicker strands correlate with a wider pitch
        variant = rng.random()
        material_color, gloss = _MATERIALS[material]
        color = material_color or tuple(rng.uniform(0.1, 0.85, 3) ** DISPLAY_GAMMA)
        rust = rng.uniform(0, 1)
        is_rusty = material in _RUSTING_MATERIALS and rng.random() < _RUST_PROBABILITY
        return cls(
            family=family_name,
            pitch_mm=float(np.interp(pitch_quantile, (0, 1), family.pitch_mm)),
            gauge_mm=float(np.interp(gauge_quantile, (0, 1), family.gauge_mm)),
            variant=variant,
            color=color,
            gloss=gloss,
            rust=rust if is_rusty else 0.0,
            light_direction=tuple(light_direction / np.linalg.norm(light_direction)),
            ambient=rng.uniform(0.3, 0.9),
            noise_texture=rng.standard_normal((2, 48, 48), np.float32),
        )

    def __call__(self, u: Tensor, v: Tensor, pixel_size_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate the surface.

        Args:
            u, v: (H, W) coordinates on the fence plane, in millimeters.
            pixel_size_mm: (H, W) size of a pixel on that plane, for antialiasing.

        Returns:
            Linear color (3, H, W), and opacity (H, W) in [0, 1].
        """
        first, second = FAMILIES[self.family].build_strands(u, v, self.pitch_mm, self.gauge_mm, self.variant)
        first_coverage = _compute_coverage(first, pixel_size_mm)
        second_coverage = _compute_coverage(second, pixel_size_mm)
        # The set that covers more of a pixel is shaded; at similar coverage, the z-order decides.
        use_first = first_coverage + 0.5 * (first.z_order > second.z_order) > second_coverage + 0.25
        across = torch.where(use_first, first.offset / first.half_width, second.offset / second.half_width)
        angle = torch.where(use_first, first.angle, second.angle)
        return self._compute_color(u, v, across.clamp(-1, 1), angle), torch.maximum(first_coverage, second_coverage)

    def _compute_color(self, u: Tensor, v: Tensor, across: Tensor, angle: Tensor) -> Tensor:
        """Shade strands with the given `Strands.angle`. `across` is the position over their width, in [-1, 1]."""
        family = FAMILIES[self.family]
        cos = angle.cos()
        sin = angle.sin()
        along = v * cos - u * sin

        normal_across = across**7 if family.is_flat else across  # boards are rounded only at their edges
        normal_z = (1 - normal_across**2).sqrt()
        light_u, light_v, light_z = self.light_direction
        diffuse = (normal_across * (cos * light_u + sin * light_v) + normal_z * light_z).clamp(min=0)

        noise_texture = torch.from_numpy(self.noise_texture)
        stains = _sample_texture(noise_texture, u / 150, v / 150)[0]
        grain = _sample_texture(noise_texture, across / 6, along / 600)[1]
        grain_contrast = 0.2 if family.is_flat else 0.05
        illumination = self.ambient + (1.4 - self.ambient) * diffuse
        shading = illumination * (1 + 0.1 * stains + grain_contrast * grain)
        if family.is_twisted:
            shading = shading * (0.75 + 0.25 * torch.sin(along * (math.pi / self.gauge_mm) + 2.5 * across))

        rust_weight = torch.sigmoid(3 * (stains + 3 * self.rust - 2.5)) if self.rust > 0 else torch.zeros_like(stains)
        albedo = u.new_tensor(self.color)[:, None, None].lerp(u.new_tensor(_RUST_COLOR)[:, None, None], rust_weight)
        specular = self.gloss * (1 - rust_weight) * diffuse**_SPECULAR_EXPONENT
        return albedo * shading.clamp(min=0) + specular


@dataclass(frozen=True)
class TextureSurface:
    """A photographed fence, tiled over the plane by mirroring.

    Args:
        texture: (4, h, w) linear RGB and opacity.
        width_mm: The width of the texture on the fence plane.
    """

    texture: Tensor
    width_mm: float

    def __call__(self, u: Tensor, v: Tensor, pixel_size_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate the surface; see `ProceduralSurface.__call__`."""
        height, width = self.texture.shape[1:]
        height_mm = self.width_mm * height / width
        rgba = _sample_texture(self.texture, 2 * u / self.width_mm, 2 * v / height_mm)
        return rgba[:3], rgba[3]


def _compute_coverage(strands: Strands, pixel_size_mm: Tensor) -> Tensor:
    """Return the antialiased fraction of each pixel that `strands` cover."""
    return ((strands.half_width - strands.offset.abs()) / pixel_size_mm + 0.5).clamp(0, 1)


def _sample_texture(texture: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Sample a (C, h, w) `texture` bilinearly at (H, W) coordinates. It spans [-1, 1] and is mirrored outside."""
    grid = torch.stack([x, y], dim=-1)[None]
    return F.grid_sample(texture[None].to(x), grid, padding_mode="reflection", align_corners=False)[0]
