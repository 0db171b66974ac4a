"""A PSF bank from kernels that were measured on a real camera."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.optics.psf import CALIBRATED_COVERAGE, GridPSF
from dpobs.registry import PSF_BANKS


def read_kernel_grid(left_path: str, right_path: str, grid_shape: Sequence[int] = (6, 8)) -> Tensor:
    """Read the calibrated kernels of both views.

    Args:
        left_path, right_path: .npy files of shape (rows * columns, k, k) in row-major order, or (rows, columns, k, k).
        grid_shape: (rows, columns).

    Returns:
        (rows, columns, 2, k, k) kernels, left then right.

    Raises:
        DpobsError: If a file is unreadable or has invalid kernels, or if the two kernel sizes differ.
    """
    rows, columns = grid_shape
    left = _read_view_kernels(left_path, rows, columns)
    right = _read_view_kernels(right_path, rows, columns)
    if left.shape != right.shape:
        raise DpobsError(
            f"{left_path} has kernel size {left.shape[-1]} and {right_path} has {right.shape[-1]}; they must be equal"
        )
    return torch.stack([left, right], dim=2)


def _read_view_kernels(path: str, rows: int, columns: int) -> Tensor:
    try:
        kernels = np.array(np.load(path, allow_pickle=False), np.float32)
    except (OSError, ValueError, EOFError) as error:
        raise DpobsError(f"{path}: not a readable .npy array of kernels ({error})") from None
    size = kernels.shape[-1] if kernels.ndim else 0
    if kernels.shape not in ((rows * columns, size, size), (rows, columns, size, size)) or size % 2 == 0:
        raise DpobsError(f"{path}: has shape {kernels.shape}; expected ({rows * columns}, k, k) with k odd")
    if not (np.isfinite(kernels).all() and (kernels.sum((-2, -1)) > 0).all()):
        raise DpobsError(f"{path}: every kernel must be finite and have a positive sum")
    return torch.from_numpy(kernels).reshape(rows, columns, size, size)


@PSF_BANKS.register_module()
class CalibratedPSF(GridPSF):
    """A grid of behind-focus kernels from files in the format of Xin et al. (ICCV 2021).

    Args:
        left, right: The paths of the two views' .npy files; see `read_kernel_grid`.
        cells: The grid's (rows, columns).
        radius: The blur radius of the stored kernels, in pixels.
        coverage: The fraction of the frame width and height that the cells cover.
        near: How to derive the kernels of points nearer than focus: "turn" rotates each kernel by 180°, and "swap"
            exchanges the views, as DPRRN does.
    """

    def __init__(
        self,
        left: str,
        right: str,
        cells: Sequence[int] = (6, 8),
        radius: float = 13.0,
        coverage: float = CALIBRATED_COVERAGE,
        near: str = "turn",
    ) -> None:
        super().__init__(read_kernel_grid(left, right, cells), radius, coverage, near)
