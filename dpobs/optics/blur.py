"""Seamless, spatially varying dual-pixel defocus blur."""

import math

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from dpobs.optics.camera import Windows
from dpobs.optics.psf import PSFBank, concatenate_kernels

_CELLS_PER_FRAME_WIDTH = 8


def apply_defocus(planes: Tensor, radius: Tensor, bank: PSFBank, windows: Windows) -> Tensor:
    """Blur `planes` with the left and the right view's kernels.

    The crop is divided into cells with a kernel at each corner. An output pixel is the bilinear interpolation of its
    cell's four convolutions, so the effective kernel varies continuously.

    Args:
        planes: (B, C, H + 2m, W + 2m), with any margin m around `windows`. Replicate padding is added if the kernel
            radius exceeds the margin.
        radius: Signed blur radius in pixels; broadcasts to (B, H + 2m, W + 2m).
        bank: The source of the kernels.
        windows: The crops' positions in the frame, and their lenses.

    Returns:
        (B, 2, C, H, W), left then right.
    """
    width, height = windows.size
    margin = (planes.shape[-1] - width) // 2
    max_cell_size = windows.camera.width / _CELLS_PER_FRAME_WIDTH
    column_count = math.ceil(width / max_cell_size)
    row_count = math.ceil(height / max_cell_size)
    cell_width = math.ceil(width / column_count)
    cell_height = math.ceil(height / row_count)
    corner_x = torch.arange(column_count + 1, device=planes.device) * cell_width
    corner_y = torch.arange(row_count + 1, device=planes.device) * cell_height

    radius = radius.expand(len(planes), *planes.shape[-2:])
    corner_radius = radius[:, (corner_y + margin).clamp(max=radius.shape[1] - 1)]
    corner_radius = corner_radius[:, :, (corner_x + margin).clamp(max=radius.shape[2] - 1)]
    kernels = _compute_corner_kernels(bank, windows, corner_x, corner_y, corner_radius)

    # A tile is a cell plus the kernel radius on each side, enlarged to a fast FFT size.
    kernel_radius = kernels.shape[-1] // 2
    tile_height = next_fast_len(cell_height + 2 * kernel_radius, real=True)
    tile_width = next_fast_len(cell_width + 2 * kernel_radius, real=True)
    pad_start = kernel_radius - margin  # negative padding crops
    pad_right = (column_count - 1) * cell_width + tile_width - planes.shape[-1] - pad_start
    pad_bottom = (row_count - 1) * cell_height + tile_height - planes.shape[-2] - pad_start
    padded = F.pad(planes, (pad_start, pad_right, pad_start, pad_bottom), "replicate")
    tiles = padded.unfold(2, tile_height, cell_height).unfold(3, tile_width, cell_width)
    return _convolve_tiles(tiles, kernels, cell_width, cell_height)[..., :height, :width]


def _compute_corner_kernels(bank: PSFBank, windows: Windows, x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
    """Return (B, Y, X, 2, k, k) kernels at the crop coordinates `x` (X,) and `y` (Y,), for a (B, Y, X) `radius`."""
    field_x, field_y = windows.camera.to_field(*windows.to_frame(x, y))
    field = torch.stack(torch.broadcast_tensors(field_x, field_y), dim=-1)
    if any(windows.lens_indices):
        samples = zip(windows.lens_indices, field.flatten(1, 2), radius.flatten(1), strict=True)
        kernels = concatenate_kernels([bank.lens(index).kernels(points, radii) for index, points, radii in samples])
    else:
        kernels = bank.kernels(field.flatten(0, 2), radius.flatten())
    return kernels.unflatten(0, radius.shape)


def _convolve_tiles(tiles: Tensor, kernels: Tensor, cell_width: int, cell_height: int) -> Tensor:
    """Convolve each tile with its four corner kernels by FFT, and interpolate the results bilinearly.

    Args:
        tiles: (B, C, rows, columns, tile_height, tile_width).
        kernels: (B, rows + 1, columns + 1, 2, k, k).

    Returns:
        (B, 2, C, rows * cell_height, columns * cell_width).
    """
    batch_size, channel_count, row_count, column_count = tiles.shape[:4]
    start = kernels.shape[-1] - 1  # earlier outputs of the circular convolution wrap around
    # With the left and right kernels as the real and imaginary parts, one transform serves both views.
    kernel_spectra = torch.fft.fft2(torch.complex(*kernels.unbind(3)), tiles.shape[-2:])[:, None]
    weight_y = torch.arange(cell_height, device=tiles.device)[:, None] / cell_height
    weight_x = torch.arange(cell_width, device=tiles.device).repeat_interleave(2) / cell_width

    def convolve_corner(tile_spectra: Tensor, row: int, column_offset: int) -> Tensor:
        """Return (B, C, columns, cell_height, 2 * cell_width), with the two views interleaved along x."""
        corner_spectra = kernel_spectra[:, :, row, column_offset : column_offset + column_count]
        blurred = torch.fft.ifft2(tile_spectra * corner_spectra, norm="forward")
        return torch.view_as_real(blurred[..., start : start + cell_height, start : start + cell_width]).flatten(-2)

    views = tiles.new_empty(batch_size, 2, channel_count, row_count, cell_height, column_count, cell_width)
    for row in range(row_count):  # one row of cells fits in the CPU cache
        spectra = torch.fft.fft2(tiles[:, :, row].to(kernel_spectra.dtype), norm="forward")
        left_edge = convolve_corner(spectra, row, 0).lerp(convolve_corner(spectra, row + 1, 0), weight_y)
        right_edge = convolve_corner(spectra, row, 1).lerp(convolve_corner(spectra, row + 1, 1), weight_y)
        cells = left_edge.lerp_(right_edge, weight_x).unflatten(-1, (cell_width, 2))
        views[:, :, :, row] = cells.permute(0, 5, 1, 3, 2, 4)
    return views.flatten(-2).flatten(3, 4)
