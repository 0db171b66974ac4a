"""Edge losses."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.models.losses.base import Loss
from dpobs.models.losses.pointwise import CharbonnierLoss
from dpobs.registry import LOSSES
from dpobs.utils.filters import filter_separable

_PYRAMID_KERNEL = (0.05, 0.25, 0.4, 0.25, 0.05)
_SOBEL_KERNEL_SIZES = (3, 7, 11)
_SOBEL_PEAK_X = 0.03
_SOBEL_PEAK_Y = 0.02


@LOSSES.register_module()
class LaplacianLoss(CharbonnierLoss):
    """MPRNet's edge loss: the Charbonnier loss on the finest level of a Laplacian pyramid."""

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        error = prediction - target  # the pyramid is linear, so one pyramid of the difference suffices
        # Downsample by 2 and upsample by zero insertion; the factor of 4 preserves the mean.
        upsampled = torch.zeros_like(error)
        upsampled[..., ::2, ::2] = 4 * _apply_pyramid_blur(error)[..., ::2, ::2]
        return super().compare(error, _apply_pyramid_blur(upsampled))


@LOSSES.register_module()
class SobelLoss(Loss):
    """RDPD+'s multi-scale edge loss: the MSE of Sobel responses, summed over kernel sizes 3, 7 and 11.

    As in the authors' code, each kernel is scaled to a maximum of 0.03 along x and 0.02 along y.
    """

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        error = prediction - target
        scale_losses = []
        for kernel_size in _SOBEL_KERNEL_SIZES:
            smoothing, derivative = map(error.new_tensor, _build_sobel_kernels(kernel_size))
            gradient_x = _SOBEL_PEAK_X * filter_separable(error, derivative, smoothing)
            gradient_y = _SOBEL_PEAK_Y * filter_separable(error, smoothing, derivative)
            scale_losses.append(torch.stack([gradient_x, gradient_y]).square().mean())
        return torch.stack(scale_losses).sum()


def _build_sobel_kernels(kernel_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the 1-D smoothing and derivative kernels, each scaled to a maximum of 1."""
    smoothing = _build_binomial_kernel(kernel_size)
    derivative = np.convolve(_build_binomial_kernel(kernel_size - 1), [-1, 1])
    return smoothing / smoothing.max(), derivative / derivative.max()


def _build_binomial_kernel(kernel_size: int) -> np.ndarray:
    return np.array([math.comb(kernel_size - 1, index) for index in range(kernel_size)])


def _apply_pyramid_blur(images: Tensor) -> Tensor:
    kernel = images.new_tensor(_PYRAMID_KERNEL)
    return filter_separable(F.pad(images, (2, 2, 2, 2), "replicate"), kernel, kernel)
