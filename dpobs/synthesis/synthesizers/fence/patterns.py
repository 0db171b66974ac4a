"""The geometry of procedural fences, in millimeters on the fence plane, with u to the right and v down."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Strands(NamedTuple):
    """A set of parallel wires or slats. At each point, the fields describe the nearest strand."""

    offset: Tensor  # signed distance from the center line
    half_width: Tensor | float
    angle: Tensor | float  # direction of increasing `offset`, in radians from u toward v
    z_order: Tensor | float  # where two sets cross, the one with the higher value is in front


class FenceFamily(NamedTuple):
    """A type of fence.

    Args:
        build_strands: Maps (u, v, pitch, gauge, variant) to two sets of strands. `variant`, in [0, 1], selects the
            proportions within the family.
        pitch_mm: The range of the strand spacing.
        gauge_mm: The range of the strand width.
        materials: Material names, sampled uniformly; a repeated name is more frequent.
        is_flat: Whether strands are shaded as boards instead of cylinders.
        is_twisted: Whether strands are shaded as rope.
    """

    build_strands: Callable[[Tensor, Tensor, float, float, float], list[Strands]]
    pitch_mm: tuple[float, float]
    gauge_mm: tuple[float, float]
    materials: tuple[str, ...]
    is_flat: bool = False
    is_twisted: bool = False


def _wrap_position(position: Tensor, period: float) -> Tensor:
    """Wrap `position` into [-period / 2, period / 2]."""
    return position - period * (position / period).round()


def _build_straight_strands(u: Tensor, v: Tensor, angle: float, pitch: float, width: float, z_order: float) -> Strands:
    offset = _wrap_position(u * math.cos(angle) + v * math.sin(angle), pitch)
    return Strands(offset, width / 2, angle, z_order)


def _build_zigzag_strands(
    u: Tensor, pitch: float, gauge: float, displacement: Tensor, slope: Tensor, z_order: Tensor
) -> list[Strands]:
    """Build two wire sets half a pitch apart with opposite `displacement`, so a wire touches both its neighbors."""
    return [
        Strands(
            offset=_wrap_position(u - start - sign * displacement, pitch) * (1 + slope**2).rsqrt(),
            half_width=gauge / 2,
            angle=-sign * slope.atan(),
            z_order=sign * z_order,
        )
        for start, sign in ((0, 1), (pitch / 2, -1))
    ]


def _compute_triangle_wave(position: Tensor, period: float, sharpness: float) -> tuple[Tensor, Tensor]:
    """Return a triangle wave in [-1, 1] and its derivative. A `sharpness` below 1 rounds the corners."""
    frequency = 2 * math.pi / period
    phase = position * frequency
    peak = math.asin(sharpness)
    sine = sharpness * phase.sin()
    slope = sharpness * phase.cos() * (1 - sine**2).rsqrt() * (frequency / peak)
    return sine.asin() / peak, slope


def _build_chain_link(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    wave, slope = _compute_triangle_wave(v, pitch * (1 + 0.3 * variant), sharpness=0.995)
    amplitude = pitch / 4 + gauge / 2  # a wire extends past its neighbor to hook around it
    return _build_zigzag_strands(u, pitch, gauge, amplitude * wave, amplitude * slope, z_order=slope)


def _build_hexagonal_wire(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    wave, slope = _compute_triangle_wave(v, pitch * (2 + 0.8 * variant), sharpness=0.9999)
    is_joined = wave.abs() > 0.5  # where two wires are twisted together
    twist_phase = v * (0.9 / gauge)
    displacement = pitch / 2 * wave.clamp(-0.5, 0.5) + is_joined * 0.45 * gauge * twist_phase.sin()
    slope = ~is_joined * pitch / 2 * slope
    return _build_zigzag_strands(u, pitch, gauge, displacement, slope, z_order=twist_phase.cos())


def _build_expanded_metal(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    # The zigzags are horizontal: u and v are exchanged, and the angles converted back.
    wave, slope = _compute_triangle_wave(u, pitch * (1.8 + 0.7 * variant), sharpness=0.98)
    amplitude = pitch / 4 - gauge / 3
    transposed = _build_zigzag_strands(v, pitch, gauge, amplitude * wave, amplitude * slope, z_order=wave)
    return [strands._replace(angle=math.pi / 2 - strands.angle) for strands in transposed]


def _build_welded_mesh(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    cell_aspect = 1 + int(3 * variant**2)
    return [
        _build_straight_strands(u, v, 0, pitch, gauge, z_order=1),
        _build_straight_strands(u, v, math.pi / 2, pitch * cell_aspect, gauge, z_order=0),
    ]


def _build_bars_with_rails(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    rail_pitch = 250 + 350 * variant
    return [
        _build_straight_strands(u, v, 0, pitch, gauge, z_order=1),
        _build_straight_strands(u, v, math.pi / 2, rail_pitch, 1.2 * gauge, z_order=0),
    ]


def _build_lattice(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    angle = math.radians(35 + 15 * variant)
    return [
        _build_straight_strands(u, v, angle, pitch, gauge, z_order=1),
        _build_straight_strands(u, v, -angle, pitch, gauge, z_order=0),
    ]


def _build_rope_net(u: Tensor, v: Tensor, pitch: float, gauge: float, variant: float) -> list[Strands]:
    angle = math.pi / 4 if variant > 0.5 else 0.0
    back = _build_straight_strands(u, v, angle, pitch, gauge, z_order=0)
    front = _build_straight_strands(u, v, angle + math.pi / 2, pitch, gauge, z_order=1)
    knot_weight = torch.exp(-((back.offset**2 + front.offset**2) / (1.3 * gauge) ** 2).clamp(max=20))
    half_width = gauge / 2 * (1 + 2.2 * knot_weight)
    return [back._replace(half_width=half_width), front._replace(half_width=half_width)]


_WIRE_MATERIALS = ("galvanized", "galvanized", "black", "green")
_BOARD_MATERIALS = ("wood", "wood", "white", "painted")

FAMILIES = {
    "chain_link": FenceFamily(_build_chain_link, (35, 80), (1.8, 4.0), _WIRE_MATERIALS),
    "welded_mesh": FenceFamily(_build_welded_mesh, (13, 50), (1.0, 3.5), (*_WIRE_MATERIALS, "white")),
    "hexagonal_wire": FenceFamily(_build_hexagonal_wire, (13, 50), (0.7, 1.6), _WIRE_MATERIALS),
    "bars": FenceFamily(_build_bars_with_rails, (35, 100), (4, 12), ("black", "galvanized", "white", "painted")),
    "lattice": FenceFamily(_build_lattice, (45, 100), (7, 16), _BOARD_MATERIALS, is_flat=True),
    "expanded_metal": FenceFamily(
        _build_expanded_metal, (14, 40), (1.5, 3.5), ("galvanized", "black", "painted"), is_flat=True
    ),
    "rope_net": FenceFamily(
        _build_rope_net, (25, 100), (1.5, 5), ("hemp", "white", "black", "painted"), is_twisted=True
    ),
    "pickets": FenceFamily(_build_bars_with_rails, (55, 100), (12, 28), _BOARD_MATERIALS, is_flat=True),
}
