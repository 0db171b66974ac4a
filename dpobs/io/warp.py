"""A smooth geometric transform from a color image to its views: affine, perspective and radial lens distortion."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch
from numpy.polynomial.polynomial import polyvander
from torch import Tensor

from dpobs.structures import Size

_DEGREE = 5
_AFFINE_PRIOR = 0.02  # standard deviations of the parameters, in half diagonals
_QUADRATIC_PRIOR = 0.002
_RADIAL_PRIORS = (0.02, 0.005)  # of the coefficients of r² and r⁴


def _build_basis() -> tuple[np.ndarray, np.ndarray]:
    """Return the polynomial coefficients (parameter, axis, power of y, power of x) and the priors of all parameters."""
    fields = []
    priors = []
    for y_power, x_power in ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)):
        for axis in (0, 1):
            coefficients = np.zeros((2, _DEGREE + 1, _DEGREE + 1))
            coefficients[axis, y_power, x_power] = 1
            fields.append(coefficients)
            priors.append(_AFFINE_PRIOR if x_power + y_power < 2 else _QUADRATIC_PRIOR)
    for order, prior in enumerate(_RADIAL_PRIORS, 1):  # (x, y) * (x² + y²) ** order, expanded binomially
        coefficients = np.zeros((2, _DEGREE + 1, _DEGREE + 1))
        for index in range(order + 1):
            y_power, x_power = 2 * index, 2 * (order - index)
            coefficients[0, y_power, x_power + 1] = math.comb(order, index)
            coefficients[1, y_power + 1, x_power] = math.comb(order, index)
        fields.append(coefficients)
        priors.append(prior)
    return np.stack(fields), np.array(priors)


_BASIS, PARAMETER_PRIORS = _build_basis()


@dataclass(frozen=True, eq=False)
class Warp:
    """Maps every point of the color image to the point of the views that shows the same content.

    Coordinates are relative to the center of the frame, in half diagonals of `size`, so a warp applies at any
    resolution. With all parameters at 0, the image is a centered crop of the views.

    Attributes:
        view_size: The size of the views.
        size: The size of the warped views, which has the aspect ratio of the image.
        parameters: The weights of the displacement fields, with the shape of `PARAMETER_PRIORS`.
    """

    view_size: Size
    size: Size
    parameters: np.ndarray = field(default_factory=lambda: np.zeros_like(PARAMETER_PRIORS))

    def __str__(self) -> str:
        shift_x, shift_y = self.parameters[:2] * self.half_diagonal
        zoom = 1 / (1 + (self.parameters[2] + self.parameters[5]) / 2)
        description = f"shift ({shift_x:+.1f}, {shift_y:+.1f}) px, zoom {zoom:.3f}"
        return description if self.size == self.view_size else f"{description}, cropped to {self.size}"

    @property
    def half_diagonal(self) -> float:
        """The unit of the coordinates, in pixels of the views."""
        return math.hypot(*self.size) / 2

    @property
    def is_identity(self) -> bool:
        """Whether `apply` would return its input unchanged."""
        return self.size == self.view_size and not self.parameters.any()

    def with_similarity(self, scale: float, shift_x: float, shift_y: float) -> Warp:
        """Return the warp that scales about the center by `scale`, then shifts by pixels of the views."""
        parameters = np.zeros_like(self.parameters)
        parameters[:2] = shift_x / self.half_diagonal, shift_y / self.half_diagonal
        parameters[[2, 5]] = scale - 1
        return replace(self, parameters=parameters)

    def compute_jacobian(self, grid_size: Size) -> np.ndarray:
        """Return the (parameter, 2, H, W) derivatives of the (x, y) displacement on a grid that covers the image."""
        y_powers, x_powers = self._compute_powers(grid_size)
        return y_powers @ _BASIS @ x_powers.T

    def compute_maps(self, source_size: Size, output_size: Size) -> np.ndarray:
        """Return the (2, H, W) float32 maps of `cv2.remap` from views of `source_size` to `output_size`."""
        coefficients = np.tensordot(self.parameters, _BASIS, 1)
        coefficients[0, 0, 1] += 1
        coefficients[1, 1, 0] += 1
        for axis in (0, 1):
            coefficients[axis] *= self.half_diagonal * source_size[axis] / self.view_size[axis]
            coefficients[axis, 0, 0] += (source_size[axis] - 1) / 2
        y_powers, x_powers = self._compute_powers(output_size)
        return (y_powers @ coefficients).astype(np.float32) @ x_powers.T.astype(np.float32)

    def apply(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """Resample two (C, H, W) views of `view_size` to `size`. Beyond their frame, the border pixels repeat."""
        if self.is_identity:
            return left, right
        map_x, map_y = self.compute_maps(self.view_size, self.size)
        warped = np.empty((2, len(left), self.size.height, self.size.width), np.float32)
        for view, warped_view in zip((left, right), warped, strict=True):
            for plane, warped_plane in zip(view.numpy(), warped_view, strict=True):
                cv2.remap(plane, map_x, map_y, cv2.INTER_LINEAR, warped_plane, cv2.BORDER_REPLICATE)
        return torch.from_numpy(warped[0]), torch.from_numpy(warped[1])

    def _compute_powers(self, grid_size: Size) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, degree + 1) and (W, degree + 1) powers of the y and x coordinates of the cell centers."""
        x, y = (
            ((np.arange(count) + 0.5) / count - 0.5) * length / self.half_diagonal
            for count, length in zip(grid_size, self.size, strict=True)
        )
        return polyvander(y, _DEGREE), polyvander(x, _DEGREE)
