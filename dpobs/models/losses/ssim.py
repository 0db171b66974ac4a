"""Structural similarity (Wang et al., 2004), used by both the loss and the metric."""

import torch
from torch import Tensor

from dpobs.models.layers.plain import to_channels_last
from dpobs.models.losses.base import Loss
from dpobs.registry import LOSSES
from dpobs.utils.filters import filter_separable

WINDOW_SIZE = 11
_WINDOW_SIGMA = 1.5
_C1 = 0.01**2
_C2 = 0.03**2


def compute_ssim_map(x: Tensor, y: Tensor) -> Tensor:
    """Compute per-pixel SSIM with an 11×11 Gaussian window and zero padding.

    Args:
        x: (B, C, H, W) images in [0, 1].
        y: Images of the same shape and range.

    Returns:
        (B, C, H, W) values in [-1, 1].
    """
    # The formula needs only the sum of the two variances, so four moments are filtered instead of five.
    moments = torch.cat([x, y, x * x + y * y, x * y], dim=1)
    mean_x, mean_y, mean_of_squares, mean_of_product = _apply_gaussian_window(moments).chunk(4, dim=1)
    product_of_means = mean_x * mean_y
    squares_of_means = mean_x**2 + mean_y**2
    luminance = (2 * product_of_means + _C1) / (squares_of_means + _C1)
    covariance = mean_of_product - product_of_means
    numerator = luminance * (2 * covariance + _C2)
    variance_sum = mean_of_squares - squares_of_means
    return numerator / (variance_sum + _C2)


@LOSSES.register_module()
class SSIMLoss(Loss):
    """Negative SSIM, averaged over all pixels including the border, as in DPRRN."""

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        return -compute_ssim_map(prediction, target).mean()


def _apply_gaussian_window(images: Tensor) -> Tensor:
    radius = WINDOW_SIZE // 2
    offsets = torch.arange(WINDOW_SIZE, dtype=images.dtype, device=images.device) - radius
    kernel = torch.softmax(-(offsets**2) / (2 * _WINDOW_SIGMA**2), 0)
    return filter_separable(to_channels_last(images), kernel, kernel, padding=radius).contiguous()
