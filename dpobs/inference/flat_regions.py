"""Suppression of a model's outputs where its input is flat, and therefore shows no obstruction.

Training crops are almost never flat. On flat input a network responds to its zero padding, its biases and the noise,
and changes the image by tens of 8-bit levels.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.inference.traceable_filters import trace_pooling
from dpobs.structures import Sample, is_image
from dpobs.utils.resampling import is_cpu_inference, map_planes, resample

_BLOCK_SIDE = 8  # pixels
_GRADIENT_LAG = 2  # blocks
_MIN_GRID_SIDE = 2 * _GRADIENT_LAG
_NEIGHBOR_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)

# The interior of an obstruction may be flat, so the window must reach its edge.
_MIN_WINDOW_RADIUS = 64  # pixels
_WINDOW_RADIUS_FRACTION = 1 / 12  # of the frame width

_QUANTIZATION_NOISE_STD = 1 / 255  # of 8-bit rounding and JPEG compression
# The tolerances are multiples of the noise's standard deviation. They cover the correlated noise of JPEG images.
_STD_TOLERANCE = 1.7
_GRADIENT_TOLERANCE = 3.2
_MAX_TOLERANCE = 12 / 255  # stronger noise is indistinguishable from texture
_FULL_WEIGHT_CONTRAST = 1.5  # relative to the tolerance


def suppress_flat_regions(outputs: Sample, inputs: Sample, frame_width: int) -> Sample:
    """Fade `outputs` to zero where every input image is constant or a linear ramp, up to its noise.

    A pixel keeps its outputs exactly if an edge or texture well above the noise lies within its window.

    Args:
        outputs: The (C, H, W) residuals and masks of a `Correction`.
        inputs: The model's (C, H, W) inputs, in [0, 1] and in its tone curve. If they include a `mask`, the user has
            located the obstruction, and nothing is suppressed.
        frame_width: The long side of a full frame at the model's working resolution, in pixels.
    """
    if "mask" in inputs:
        return outputs
    planes = [plane for name, values in inputs.items() if is_image(name) for plane in values.split(1)]
    window_radius = max(_MIN_WINDOW_RADIUS, _WINDOW_RADIUS_FRACTION * frame_width)
    block_radius = round(window_radius / _BLOCK_SIDE)
    weights = planes[0].new_zeros(())
    if torch.compiler.is_exporting():  # a traced graph cannot exit early
        weights = _compute_block_weights(_remove_hot_pixels(torch.cat(planes)), block_radius).amax(0, keepdim=True)
    else:
        for plane in planes:
            weights = torch.maximum(weights, _compute_block_weights(_remove_hot_pixels(plane), block_radius))
            if weights.min() == 1:
                return outputs
    weights = 1 - resample(1 - weights, planes[0].shape[1:])  # interpolation is exact for 0, but not for 1
    return {name: values * weights for name, values in outputs.items()}


def _remove_hot_pixels(image: Tensor) -> Tensor:
    """Clamp every pixel of a (C, H, W) `image` to the range of its 8 neighbors, which preserves 1-pixel lines."""
    return image.clamp(-_compute_neighbor_maximum(-image, -1), _compute_neighbor_maximum(image, 0))


def _compute_neighbor_maximum(image: Tensor, padding_value: float) -> Tensor:
    if is_cpu_inference(image):
        return _dilate(image, _NEIGHBOR_KERNEL, padding_value)
    padded = F.pad(image, (1, 1, 1, 1), value=padding_value)
    horizontal_neighbors = torch.maximum(padded[:, :, :-2], padded[:, :, 2:])
    row_maxima = torch.maximum(horizontal_neighbors, padded[:, :, 1:-1])
    return horizontal_neighbors[:, 1:-1].maximum(row_maxima[:, :-2]).maximum(row_maxima[:, 2:])


def _compute_block_weights(image: Tensor, block_radius: int) -> Tensor:
    """Return (C, rows, columns) weights: 0 where a window's contrast is within the noise tolerance, rising to 1."""
    rows, columns = (max(side // _BLOCK_SIDE, _MIN_GRID_SIDE) for side in image.shape[1:])
    pool = trace_pooling if torch.compiler.is_exporting() else F.adaptive_avg_pool2d
    means = pool(image, (rows, columns))
    variances = pool(image.square(), (rows, columns)) - means.square()
    standard_deviations = variances.clamp(min=0).sqrt()

    # The harmonic mean is dominated by the flattest blocks, so the wires of a fence do not count as noise.
    noise_std = 1 / _filter_mean(1 / (standard_deviations + _QUANTIZATION_NOISE_STD), block_radius)

    # Thin structures raise a block's standard deviation. Defocused ones vary the gradient, which shading does not.
    std_tolerance = (_STD_TOLERANCE * noise_std).clamp(max=_MAX_TOLERANCE)
    gradient_tolerance = (_GRADIENT_TOLERANCE * noise_std).clamp(max=_MAX_TOLERANCE)
    contrast = _filter_maximum(standard_deviations, block_radius) / std_tolerance
    for gradient in _compute_gradients(means):
        gradient_range = _filter_maximum(gradient, block_radius) + _filter_maximum(-gradient, block_radius)
        contrast = torch.maximum(contrast, gradient_range / gradient_tolerance)
    return ((contrast - 1) / (_FULL_WEIGHT_CONTRAST - 1)).clamp(0, 1)


def _compute_gradients(means: Tensor) -> tuple[Tensor, Tensor]:
    """Return the horizontal and vertical central differences of (C, rows, columns) `means`, in the same shape."""
    margin = _GRADIENT_LAG // 2
    horizontal = means[:, :, _GRADIENT_LAG:] - means[:, :, :-_GRADIENT_LAG]
    vertical = means[:, _GRADIENT_LAG:] - means[:, :-_GRADIENT_LAG]
    return F.pad(horizontal, (margin, margin, 0, 0), "replicate"), F.pad(vertical, (0, 0, margin, margin), "replicate")


def _filter_maximum(values: Tensor, radius: int) -> Tensor:
    """Return the maximum of (C, H, W) `values` over a square window of `radius` around every element."""
    side = 2 * radius + 1
    if is_cpu_inference(values):
        return _dilate(values, np.ones((side, side), np.uint8), -np.inf)
    row_maxima = F.max_pool2d(values, (1, side), stride=1, padding=(0, radius))
    return F.max_pool2d(row_maxima, (side, 1), stride=1, padding=(radius, 0))


def _dilate(values: Tensor, kernel: np.ndarray, padding_value: float) -> Tensor:
    """Return the maximum of (C, H, W) CPU `values` over the nonzero elements of `kernel` around every element."""
    return map_planes(
        lambda plane, output: cv2.dilate(plane, kernel, output, borderValue=(padding_value,)), values, values.shape[1:]
    )


def _filter_mean(values: Tensor, radius: int) -> Tensor:
    """Like `_filter_maximum`, for the mean."""
    side = 2 * radius + 1
    row_means = F.avg_pool2d(values, (1, side), stride=1, padding=(0, radius), count_include_pad=False)
    return F.avg_pool2d(row_means, (side, 1), stride=1, padding=(radius, 0), count_include_pad=False)
