"""Ray tracing through a spherical cap of water on a glass pane (Hao et al., ICCV Workshops 2019).

The camera is a pinhole with x right, y down and z forward. Lengths are in meters and angles in radians.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

WATER_REFRACTIVE_INDEX = 1.33


class Glass(NamedTuple):
    """A pane through (0, 0, distance) with the normal (0, -cos_tilt, sin_tilt). A tilt of 90° is vertical.

    Pane coordinates (u, v) point right and down along the pane. The fields are scalars or tensors.
    """

    distance: Any
    sin_tilt: Any
    cos_tilt: Any

    def compute_depth(self, ray_y: Any, max_ratio: float) -> Any:
        """Return the z at which rays intersect the pane, capped at `max_ratio * distance` since rays can miss it."""
        return self.distance / (1 - ray_y * self.cos_tilt / self.sin_tilt).clip(1 / max_ratio)

    def to_pane(self, ray_x: Any, ray_y: Any, depth: Any) -> tuple[Any, Any]:
        """Return the (u, v) of the rays (x, y, 1) that intersect the pane at `depth`."""
        return ray_x * depth, ray_y * depth / self.sin_tilt

    def to_ray(self, u: Any, v: Any) -> tuple[Any, Any]:
        """Return the x and y of the rays through (u, v). This is the inverse of `to_pane`."""
        depth = self.distance + v * self.cos_tilt
        return u / depth, v * self.sin_tilt / depth


def trace_rays(
    glass: Glass, point: Tensor, offset: Tensor, radius: Tensor, contact_angle: Tensor, scene_distance: Tensor
) -> tuple[Tensor, Tensor]:
    """Trace N camera rays through drops to the scene.

    Args:
        glass: The pane of each ray, with (N,) fields.
        point: (2, N) u and v at which the ray enters the drop.
        offset: (2, N) the same point relative to the drop's center, in footprint radii.
        radius: (N,) the footprint radius.
        contact_angle: (N,) the angle between the water surface and the pane.
        scene_distance: (N,) the z of the scene plane.

    Returns:
        The (2, N) x and y of the unrefracted camera rays to the same scene points, and an (N,) boolean that is true
        where the ray is transmitted and false where it undergoes total internal reflection.
    """
    # Vectors are in the (u, v, normal) basis, in which refraction at the pane only scales the first two components.
    entry = torch.stack([point[0], point[1] + glass.distance * glass.cos_tilt, glass.distance * glass.sin_tilt])
    tangential = entry[:2] * (_compute_dot(entry, entry).rsqrt() / WATER_REFRACTIVE_INDEX)
    direction = torch.cat([tangential, (1 - _compute_dot(tangential, tangential)).sqrt()[None]])

    # Intersect the ray with the drop's sphere, scaled to unit radius so that the exit point is also the normal.
    origin = torch.cat([offset * contact_angle.sin(), contact_angle.cos()[None]])
    projection = _compute_dot(direction, origin)
    cos_incident = (projection**2 - _compute_dot(origin, origin) + 1).clamp(min=0).sqrt()
    path_length = cos_incident - projection
    normal = origin + path_length * direction
    sphere_radius = radius / contact_angle.sin()
    exit_point = entry + path_length * sphere_radius * direction

    # Snell's law at the water-air surface.
    cos_refracted_squared = 1 - WATER_REFRACTIVE_INDEX**2 * (1 - cos_incident**2)
    cos_refracted = cos_refracted_squared.clamp(min=0).sqrt()
    refracted = WATER_REFRACTIVE_INDEX * direction + (cos_refracted - WATER_REFRACTIVE_INDEX * cos_incident) * normal

    exit_point = _to_camera_basis(glass, exit_point)
    refracted = _to_camera_basis(glass, refracted)
    length = (scene_distance - exit_point[2]) / refracted[2].clamp(min=1e-3)
    return (exit_point[:2] + length * refracted[:2]) / scene_distance, cos_refracted_squared >= 0


def _compute_dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0)


def _to_camera_basis(glass: Glass, vector: Tensor) -> Tensor:
    u, v, normal = vector
    return torch.stack([u, v * glass.sin_tilt - normal * glass.cos_tilt, v * glass.cos_tilt + normal * glass.sin_tilt])
