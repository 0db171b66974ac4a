"""Unoptimized reference implementations, which are the baselines of the speed benchmarks."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np
import torch
import torch.nn.functional as F
from scipy.signal import convolve2d
from torch import Tensor, nn

from dpobs.models.layers import ResidualBlock
from dpobs.models.layers.plain import ChannelNorm

_SSIM_C1 = 1e-4
_SSIM_C2 = 9e-4
_GRID_ROWS = 6
_GRID_COLUMNS = 8


def force_channels_first(model: nn.Module) -> nn.Module:
    """Add hooks to `model` that undo its conversion to the channels-last memory format, and return it."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d | ResidualBlock):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        elif isinstance(module, ChannelNorm):
            module.register_forward_hook(lambda _, inputs, output: output.contiguous())
    return model


def extract_convolutions(model: nn.Module, batch: dict[str, Tensor]) -> Callable[[], None]:
    """Return a function that runs only the 2-D convolutions of `model(batch)`, in torch's direct float32 kernels."""
    calls = []
    inputs_by_shape: dict[torch.Size, Tensor] = {}

    def record_call(conv: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        features = inputs_by_shape.setdefault(inputs[0].shape, inputs[0].detach().clone())
        calls.append((conv, features))

    # With gradients enabled, the model takes no inference shortcut, and calls every layer as a module.
    with ExitStack() as hooks, torch.enable_grad():
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                hooks.enter_context(module.register_forward_pre_hook(record_call))
        model(batch)

    @torch.no_grad()
    def run_convolutions() -> None:
        for conv, features in calls:
            nn.Conv2d.forward(conv, features)

    return run_convolutions


def compute_ssim_map(x: Tensor, y: Tensor) -> Tensor:
    """Compute the SSIM map of two (B, C, H, W) images with five non-separable 11×11 Gaussian convolutions."""
    taps = torch.softmax(-((torch.arange(11, device=x.device) - 5) ** 2) / 4.5, 0)  # sigma = 1.5
    window = (taps[:, None] * taps).expand(x.shape[1], 1, -1, -1)
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        F.conv2d(values, window, padding=5, groups=len(window)) for values in (x, y, x * x, y * y, x * y)
    )
    covariance = mean_xy - mean_x * mean_y
    variance_sum = mean_xx - mean_x * mean_x + mean_yy - mean_y * mean_y
    numerator = (2 * mean_x * mean_y + _SSIM_C1) * (2 * covariance + _SSIM_C2)
    denominator = (mean_x * mean_x + mean_y * mean_y + _SSIM_C1) * (variance_sum + _SSIM_C2)
    return numerator / denominator


def correlate(left: Tensor, right: Tensor, shifts: Sequence[float]) -> Tensor:
    """Compute the (B, len(shifts), H, W) cost volume of (B, C, H, W) features, with one row-wise FFT pair per shift."""
    width = left.shape[-1]
    phase = torch.fft.rfftfreq(width, device=left.device) * (-2j * math.pi)
    costs = []
    for shift in shifts:
        shifted_right = torch.fft.irfft(torch.fft.rfft(right) * (phase * shift).exp(), width)
        costs.append((left * shifted_right).sum(1))
    return torch.stack(costs, dim=1)


def convolve_grid(planes: np.ndarray, kernels: np.ndarray, width: int, height: int) -> None:
    """Convolve every plane with every kernel, cell by cell on a 6×8 grid, and discard the results.

    Args:
        planes: (N, height + padding, width + padding) images, with a padding of at least K - 1.
        kernels: (M, K, K) blur kernels.
        width: The output width.
        height: The output height.
    """
    cell_width = width // _GRID_COLUMNS
    cell_height = height // _GRID_ROWS
    padding = kernels.shape[-1] - 1
    for plane, kernel, row, column in itertools.product(planes, kernels, range(_GRID_ROWS), range(_GRID_COLUMNS)):
        top, left = row * cell_height, column * cell_width
        cell = plane[top : top + cell_height + padding, left : left + cell_width + padding]
        convolve2d(cell, kernel, "valid")
