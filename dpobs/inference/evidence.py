"""The physical evidence for a predicted correction: the removed layer must have a disparity of its own.

To first order, `right - left` is the sum over the layers of each one's disparity times its horizontal gradient. The
model supplies the two layers, the one that it removes and the background that remains, so both disparities follow by
regression. No test depends on the sign convention of the views.
"""

from dataclasses import dataclass

from torch import Tensor

from dpobs.inference.analysis_grid import (
    GRID_STRIDE,
    apply_ramp,
    blur_gaussian,
    compute_window_mean,
    differentiate_x,
    downsample_to_grid,
    filter_high_pass,
)
from dpobs.structures import Sample
from dpobs.utils.image_ops import to_luma

# Lengths are in cells of the analysis grid.
_HIGH_PASS_SIGMA = 4  # removes the difference in vignetting between the views
_LOCAL_SIGMA = 2.5
_WINDOW_RADIUS = 61
_NOISE_STD = 0.004
_MIN_GRADIENT_VARIANCE = 1e-6
_EPSILON = 1e-9

# A test's result ramps from 0 to 1 over its range.
_HORIZONTAL_GRADIENT_RANGE = (0.015, 0.04)  # the horizontal fraction of the removed layer's squared gradient
_CORRELATION_RANGE = (0.1, 0.2)  # of that horizontal gradient with the view difference
_OBSTRUCTED_OPACITY_RANGE = (0.1, 0.2)
_MIN_NEAR_DISPARITY = 0.2  # relative to the removed layer's
_SAME_DEPTH_RANGE = (0.45, 0.63)  # the disparity of the near background, relative to the removed layer's
_NEAR_FRACTION_RANGE = (0.15, 0.3)  # the near background's part of the view difference that it and the layer cause
# False positives rarely cover this much of a window and also correlate this well with the view difference.
_COVERAGE_RANGE = (0.17, 0.3)
_CONCLUSIVE_CORRELATION_RANGE = (0.4, 0.55)
_SUPPORTED_FRACTION_RANGE = (0.35, 0.65)  # of the removed layer's energy in the whole frame


@dataclass(frozen=True)
class Evidence:
    """(1, h, w) maps on the analysis grid.

    Attributes:
        support: From 0, where the removed content belongs to the scene, to 1, where it is a separate layer.
        disparity: The magnitude of the removed layer's disparity in pixels, which is proportional to its blur radius.
        energy: The squared luma of the removed layer.
    """

    support: Tensor
    disparity: Tensor
    energy: Tensor


def measure_evidence(inputs: Sample, change: Tensor, opacity: Tensor) -> Evidence:
    """Measure the evidence for a correction.

    Args:
        inputs: `left`, `right` and `image`, as (C, H, W) tensors in [0, 1].
        change: (C, H, W), the restored image minus `image`.
        opacity: (1, H, W), the model's estimate.
    """
    difference = _to_grid_luma(inputs["right"]) - _to_grid_luma(inputs["left"])
    difference = filter_high_pass(difference, _HIGH_PASS_SIGMA)
    layer = -_to_grid_luma(change)
    background = _to_grid_luma(inputs["image"]) - layer
    layer_band = filter_high_pass(layer, _HIGH_PASS_SIGMA)
    layer_gradient = differentiate_x(layer_band)
    background_gradient = differentiate_x(filter_high_pass(background, _HIGH_PASS_SIGMA))
    weight = (blur_gaussian(difference.square(), _LOCAL_SIGMA) + _NOISE_STD**2).rsqrt()  # a few edges must not dominate

    def average(values: Tensor) -> Tensor:
        return compute_window_mean(weight * values, _WINDOW_RADIUS)

    # The layer's disparity is fitted per window, and the background's per cell. Positive is the layer's side of focus.
    signed_covariance = average(layer_gradient * difference)
    covariance = signed_covariance.abs()
    variance = average(layer_gradient.square()).clamp(min=0)
    disparity = covariance / (variance + _EPSILON)
    background_covariance = blur_gaussian(background_gradient * difference, _LOCAL_SIGMA)
    background_variance = blur_gaussian(background_gradient.square(), _LOCAL_SIGMA)
    background_shift = background_covariance / (background_variance + _MIN_GRADIENT_VARIANCE)
    background_disparity = signed_covariance.sign() * background_shift

    # A horizontal line, or anything in focus, does not appear in the view difference.
    vertical_variance = average(differentiate_x(layer_band.mT).mT.square())
    is_measurable = apply_ramp(variance / (variance + vertical_variance + _EPSILON), _HORIZONTAL_GRADIENT_RANGE)
    near_difference = difference - background_gradient * background_shift * (background_disparity < 0)
    correlation = covariance / (variance * average(near_difference.square()).clamp(min=0) + _EPSILON**2).sqrt()
    has_disparity = is_measurable * apply_ramp(correlation, _CORRELATION_RANGE)

    # If the unobstructed pixels around the layer are as near as the layer, the whole region is the subject.
    is_obstructed = apply_ramp(downsample_to_grid(opacity), _OBSTRUCTED_OPACITY_RANGE)
    is_near = (1 - is_obstructed) * (background_disparity > _MIN_NEAR_DISPARITY * disparity)
    near_covariance = average(is_near * background_covariance.abs())
    near_disparity = near_covariance / (average(is_near * background_variance).clamp(min=0) + _EPSILON)
    is_same_depth = apply_ramp(near_disparity / (disparity + _EPSILON), _SAME_DEPTH_RANGE)
    is_dominant = apply_ramp(near_covariance / (covariance + near_covariance + _EPSILON), _NEAR_FRACTION_RANGE)
    coverage = compute_window_mean(is_obstructed, _WINDOW_RADIUS)
    is_conclusive = apply_ramp(coverage, _COVERAGE_RANGE) * apply_ramp(correlation, _CONCLUSIVE_CORRELATION_RANGE)
    is_subject = is_same_depth * is_dominant * (1 - is_conclusive)

    # Where most of a correction fails, the remainder is usually a false positive at a border, with less context.
    support = has_disparity * (1 - is_subject)
    energy = layer.square()
    support *= apply_ramp((support * energy).sum() / (energy.sum() + _EPSILON), _SUPPORTED_FRACTION_RANGE)
    return Evidence(support, GRID_STRIDE * disparity, energy)


def _to_grid_luma(image: Tensor) -> Tensor:
    return to_luma(downsample_to_grid(image))
