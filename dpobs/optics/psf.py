"""The PSF bank interface, kernel utilities, and a bank that interpolates a grid of kernels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.utils.validation import validate_choice

# The Pixel 4 calibration covers this fraction of the frame width and height, around the center.
CALIBRATED_COVERAGE = 2 / 3
NEAR_RULES = ("turn", "swap")

_MIN_TRIMMED_MASS = 0.998


class PSFBank(ABC):
    """Base class of the sources of dual-pixel blur kernels, for any field position and blur radius.

    Attributes:
        lenses: The number of lenses that the bank models. The renderer picks one per sample at random.
    """

    lenses = 1

    def lens(self, index: int) -> PSFBank:
        """Return the bank of one lens, for `index` in [0, lenses)."""
        return self

    @abstractmethod
    def kernels(self, field: Tensor, radius: Tensor) -> Tensor:
        """Compute the left and right kernels of N points.

        Args:
            field: (N, 2) x and y field coordinates in [-1, 1].
            radius: (N,) signed blur radius in pixels. Where it is negative, the left kernel's centroid is to the
                right of the right kernel's.

        Returns:
            (N, 2, k, k) kernels for true convolution, not cross-correlation. k is odd and each kernel sums to 1.
        """


def compute_centroids(kernels: Tensor) -> Tensor:
    """Return the (..., 2) x and y centroids of normalized (..., k, k) `kernels`, in pixels from the kernel center."""
    return _compute_marginal_means(kernels, _build_tap_offsets(kernels.shape[-1] // 2, kernels))


def compute_standard_deviations(kernels: Tensor) -> Tensor:
    """Return the (..., 2) standard deviations along x and y of normalized (..., k, k) `kernels`, in pixels."""
    second_moments = _compute_marginal_means(kernels, _build_tap_offsets(kernels.shape[-1] // 2, kernels) ** 2)
    return (second_moments - compute_centroids(kernels) ** 2).sqrt()


def concatenate_kernels(batches: Sequence[Tensor]) -> Tensor:
    """Concatenate `batches` of (N, 2, k, k) kernels, zero-padding them to the largest k."""
    size = max(batch.shape[-1] for batch in batches)
    return torch.cat([F.pad(batch, [(size - batch.shape[-1]) // 2] * 4) for batch in batches])


def rescale_kernels(kernels: Tensor, scale: Tensor, shift: Tensor | None = None) -> Tensor:
    """Translate and then scale kernel pairs.

    Each tap is distributed over the pixels around its new position with triangular weights, which preserves mass and
    centroid at any scale.

    Args:
        kernels: (N, 2, k, k).
        scale: (N,) factors. Zero gives the identity kernel, and a negative factor also rotates by 180°.
        shift: (N, 2) x and y translations in pixels.

    Returns:
        (N, 2, k', k'), where k' is the smallest odd size that holds all results.
    """
    if shift is None:
        shift = scale.new_zeros(len(scale), 2)
    input_offsets = _build_tap_offsets(kernels.shape[-1] // 2, kernels)
    positions = scale[:, None, None] * (input_offsets + shift[..., None])  # (N, 2, k), for x and y
    filter_radius = scale.abs().clamp(min=1)[:, None, None, None]
    output_radius = math.ceil(float(positions.abs().max() + filter_radius.max()) - 1 - 1e-4)
    output_offsets = _build_tap_offsets(output_radius, kernels)
    weights = (1 - (output_offsets[:, None] - positions[:, :, None]).abs() / filter_radius).clamp(min=0)
    weights = weights / weights.sum(-2, keepdim=True)
    weights_x = weights[:, :1]
    weights_y = weights[:, 1:]
    return weights_y @ kernels @ weights_x.mT


class GridPSF(PSFBank):
    """Interpolates bilinearly between kernels at the centers of a cell grid. Outside it, the border kernels apply.

    Args:
        grid: (rows, columns, 2, k, k) behind-focus kernels, left then right.
        radius: The blur radius of the kernels in `grid`, in pixels.
        coverage: The fraction of the frame width and height that the cells cover.
        near: How to derive the kernels of points nearer than focus. "turn" rotates each kernel by 180°, which is
            physically correct; "swap" exchanges the views, as DPRRN does. They agree only at the frame center.

    Raises:
        DpobsError: If `near` is unknown.
    """

    def __init__(self, grid: Tensor, radius: float, coverage: float, near: str) -> None:
        self.radius = radius
        self.coverage = coverage
        self.near = validate_choice("near-side rule", near, NEAR_RULES)
        pairs = grid.flatten(0, 1).float()
        pairs = pairs / pairs.sum((-2, -1), keepdim=True)
        # Center each pair: an off-center pair would translate the obstruction when it is scaled.
        pairs = rescale_kernels(pairs, torch.ones(len(pairs)), shift=-compute_centroids(pairs).mean(1))
        pairs = _trim_kernels(pairs)
        self.kernel_size = pairs.shape[-1]
        # (1, 2 * k * k, rows, columns), the layout that grid_sample interpolates.
        self.table = pairs.reshape(*grid.shape[:2], -1).permute(2, 0, 1)[None].contiguous()

    def kernels(self, field: Tensor, radius: Tensor) -> Tensor:
        coordinates = field[None, None] / self.coverage
        taps = F.grid_sample(self.table.to(field.device), coordinates, padding_mode="border", align_corners=False)
        pairs = taps[0, :, 0].T.reshape(-1, 2, self.kernel_size, self.kernel_size)
        if self.near == "swap":
            pairs = torch.where(radius[:, None, None, None] < 0, pairs.flip(1), pairs)
            radius = radius.abs()
        return rescale_kernels(pairs, radius / self.radius)


def _build_tap_offsets(kernel_radius: int, reference: Tensor) -> Tensor:
    return torch.arange(-kernel_radius, kernel_radius + 1, dtype=reference.dtype, device=reference.device)


def _compute_marginal_means(kernels: Tensor, values: Tensor) -> Tensor:
    """Return the (..., 2) means of (k,) `values`, weighted by the x and the y marginal of `kernels`."""
    return torch.stack([kernels.sum(-2) @ values, kernels.sum(-1) @ values], dim=-1)


def _trim_kernels(kernels: Tensor) -> Tensor:
    """Crop the border while every kernel retains `_MIN_TRIMMED_MASS`. The kernel size sets the cost of the blur."""
    while kernels.shape[-1] > 1 and kernels[..., 1:-1, 1:-1].sum((-2, -1)).min() > _MIN_TRIMMED_MASS:
        kernels = kernels[..., 1:-1, 1:-1]
    return kernels / kernels.sum((-2, -1), keepdim=True)
