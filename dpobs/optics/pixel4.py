"""A parametric model of the Pixel 4's spatially varying dual-pixel kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from dpobs.optics.psf import CALIBRATED_COVERAGE, GridPSF
from dpobs.registry import PSF_BANKS


class PupilShape(NamedTuple):
    """A soft-edged pupil that is split between two photodiodes. The defaults were fitted by tools/fit_psf.py.

    Pupil coordinates are in pupil radii. Field coordinates are in half widths of the calibrated area.
    """

    radius: float = 10.378  # in pixels, at the frame center
    radial_stretch: float = 0.304  # elongation toward the frame center, per squared field radius
    tangential_stretch: float = 0.072  # elongation perpendicular to that direction
    edge_width: float = 0.087
    rim_gain: float = 0.528  # extra brightness of the edge relative to the center
    gradient_x: float = 0.571  # brightness gradient toward the frame center, along x
    gradient_y: float = 0.834  # the same along y
    split_sharpness: float = 2.698  # steepness of the transition between the photodiodes
    split_shift: float = 0.912  # shift of the dividing line, per field x
    split_shift_cubic: float = 0.266  # the same per cubed field x
    crosstalk: float = 0.105  # fraction of the light that enters the wrong photodiode


def build_pupil_kernels(shape: PupilShape, rows: int = 6, columns: int = 8, kernel_radius: int = 24) -> Tensor:
    """Evaluate the pupil model at the centers of the calibration's square cells.

    Args:
        shape: The model parameters.
        rows, columns: The size of the cell grid.
        kernel_radius: The kernel size k is `2 * kernel_radius + 1`.

    Returns:
        (rows, columns, 2, k, k) float64 behind-focus kernels, left then right, each with sum 1.
    """
    field_x = ((2 * torch.arange(columns) + 1 - columns) / columns).double().view(1, -1, 1, 1)
    field_y = ((2 * torch.arange(rows) + 1 - rows) / columns).double().view(-1, 1, 1, 1)
    x = torch.arange(-kernel_radius, kernel_radius + 1).double() / shape.radius
    y = x[:, None]

    field_radius = torch.hypot(field_x, field_y)
    radial = (x * field_x + y * field_y) / field_radius / (1 + shape.radial_stretch * field_radius**2)
    tangential = (y * field_x - x * field_y) / field_radius / (1 + shape.tangential_stretch * field_radius**2)
    distance = torch.hypot(radial, tangential)
    pupil = torch.sigmoid((1 - distance) / shape.edge_width) * (1 + shape.rim_gain * distance**2)
    pupil = pupil * torch.exp(-shape.gradient_x * field_x * x - shape.gradient_y * field_y * y)

    split_shift = shape.split_shift * field_x + shape.split_shift_cubic * field_x**3
    right_fraction = torch.sigmoid(shape.split_sharpness * (x + split_shift))
    right_fraction = shape.crosstalk + (1 - 2 * shape.crosstalk) * right_fraction
    kernels = torch.stack([pupil * (1 - right_fraction), pupil * right_fraction], dim=2)
    return kernels / kernels.sum((-2, -1), keepdim=True)


@PSF_BANKS.register_module()
class Pixel4PSF(GridPSF):
    """The default PSF bank: the fitted `PupilShape` model, which needs no calibration files.

    Args:
        radius: The blur radius that the model's kernels stand for, in pixels.
        near: How to derive the kernels of points nearer than focus: "turn" rotates each kernel by 180°, and "swap"
            exchanges the views, as DPRRN does.
    """

    def __init__(self, radius: float = 13.0, near: str = "turn") -> None:
        super().__init__(build_pupil_kernels(PupilShape()), radius, CALIBRATED_COVERAGE, near)
