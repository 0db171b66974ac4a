"""Estimates of the disparity between two views: its axis, its sign and a coarse map.

All use one first-order model: for a small shift, `right - left` is the disparity times the image gradient.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.io.pyramid import Level, compute_log_plane
from dpobs.structures import Size
from dpobs.utils.resampling import average_pool

_AXIS_ANALYSIS_SIDE = 500  # the views are downsampled to about this long side, and at least by 2
_BLOCK_SIDE = 32
_MIN_EVIDENCE_RATIO = 2  # between the two axes
_COARSE_WINDOW = (5, 5)


def is_disparity_vertical(left: Tensor, right: Tensor) -> bool | None:
    """Detect the disparity axis of two (C, H, W) views.

    In every block, an axis is credited with the variance of `left - right` that its gradient explains and the other
    axis's gradient does not. A straight edge is therefore evidence for neither axis.

    Returns:
        True for y, False for x, or None if the views are too small or the evidence is inconclusive.
    """
    stride = max(2, max(left.shape[1:]) // _AXIS_ANALYSIS_SIDE)
    if min(left.shape[1:]) < stride * (_BLOCK_SIDE + 2):
        return None
    left, right = (average_pool(view, stride).mean(0, keepdim=True) for view in (left, right))
    view_sum = left + right
    difference = (left - right)[:, 1:-1, 1:-1]
    gradient_x = _differentiate_x(view_sum[:, 1:-1])
    gradient_y = view_sum[:, 2:, 1:-1] - view_sum[:, :-2, 1:-1]
    vertical = _compute_explained_variance(difference, gradient_y, control=gradient_x)
    horizontal = _compute_explained_variance(difference, gradient_x, control=gradient_y)
    if max(vertical, horizontal) > _MIN_EVIDENCE_RATIO * min(vertical, horizontal) + 1e-9:
        return vertical > horizontal
    return None


def estimate_disparity_map(left: Tensor, right: Tensor) -> Tensor:
    """Estimate the local disparity by Gaussian-weighted least squares.

    Args:
        left: (1, H, W) in [0, 1], on the CPU.
        right: Like `left`.

    Returns:
        (1, H, W) in pixels, positive where the content lies further right in `left`. Textureless areas tend to 0.
    """
    if left.shape[2] < 3:  # too narrow for a central difference
        return torch.zeros_like(left)
    left, right = (_blur_gaussian(view, sigma=1) + 0.03 for view in (left, right))  # the offset avoids division by 0
    right = right * _blur_gaussian(left, sigma=16) / _blur_gaussian(right, sigma=16)  # the views vignette differently
    gradient = F.pad(_differentiate_x(left + right), (1, 1)) / 4  # per pixel, of the views' mean
    return _blur_gaussian((right - left) * gradient, sigma=3) / (_blur_gaussian(gradient**2, sigma=3) + 1e-5)


def estimate_disparity_sign(difference: Tensor, content: Tensor) -> float:
    """Estimate on which side of the focal plane `content` lies.

    Args:
        difference: (1, H, W), the left view minus the right view.
        content: (1, H, W), the image or the component of it to locate.

    Returns:
        A correlation from 1 (nearer than the focal plane) to -1 (behind it).
    """
    difference = F.avg_pool2d(difference, 3, ceil_mode=True)
    gradient = _differentiate_x(F.avg_pool2d(content, 3, ceil_mode=True))
    local_mean = F.avg_pool2d(difference, (1, 15), stride=1, padding=(0, 7), count_include_pad=False)
    high_pass = difference[..., 1:-1] - local_mean[..., 1:-1]
    return float(-(high_pass * gradient).sum() / (high_pass.norm() * gradient.norm() + 1e-9))


def estimate_coarse_disparity(left: Tensor, right: Tensor, size: Size) -> np.ndarray:
    """Estimate the local disparity at a low resolution, whatever the exposure and the tone curve.

    Args:
        left: (C, H, W).
        right: Like `left`.
        size: The size of the result, at most that of the views.

    Returns:
        An (h, w) array in pixels of `size`, with the sign of `estimate_disparity_map`.
    """
    left_band, right_band = (Level(compute_log_plane([view], size), size).band for view in (left, right))
    gradient = cv2.Sobel(left_band + right_band, -1, 1, 0, ksize=1, scale=1 / 4)
    covariance = cv2.blur((right_band - left_band) * gradient, _COARSE_WINDOW)
    return covariance / (cv2.blur(gradient * gradient, _COARSE_WINDOW) + 1e-5)


def _differentiate_x(image: Tensor) -> Tensor:
    """Return the unscaled central difference of a (..., W) tensor, as (..., W - 2)."""
    return image[..., 2:] - image[..., :-2]


def _blur_gaussian(image: Tensor, sigma: float) -> Tensor:
    return torch.from_numpy(cv2.GaussianBlur(image[0].numpy(), (0, 0), sigma))[None]


def _compute_block_covariance(first: Tensor, second: Tensor) -> Tensor:
    mean_product = average_pool(first * second, _BLOCK_SIDE)
    return mean_product - average_pool(first, _BLOCK_SIDE) * average_pool(second, _BLOCK_SIDE)


def _compute_explained_variance(target: Tensor, regressor: Tensor, control: Tensor) -> float:
    """Sum over all blocks the variance of `target` that `regressor` explains once `control` is regressed out."""
    cross_covariance = _compute_block_covariance(regressor, control)
    coefficient = cross_covariance / (_compute_block_covariance(control, control) + 1e-6)
    covariance = _compute_block_covariance(target, regressor) - coefficient * _compute_block_covariance(target, control)
    variance = _compute_block_covariance(regressor, regressor) - coefficient * cross_covariance
    return float((covariance**2 / (variance.clamp(min=0) + 2e-6)).sum())
