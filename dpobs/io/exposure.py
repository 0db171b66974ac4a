"""Exposure normalization: the mapping from decoded values to the input of a model, and back.

Files with more than 8 bits rarely declare their levels or their tone curve, and raw data fills little of its range.
The mapping is estimated from percentiles and averages, so no single pixel affects it. A result is mapped back, so
it keeps the levels of its input whatever the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from dpobs.io.encoding import Encoding
from dpobs.structures import DISPLAY_GAMMA
from dpobs.utils.image_ops import MIN_GAMMA_INPUT, apply_gamma
from dpobs.utils.resampling import is_cpu_inference

_MAX_PROBE_PIXELS = 100_000  # the statistics are computed on evenly spaced rows
_SHADOW_PERCENTILE = 0.1
_HIGHLIGHT_PERCENTILE = 99.9
_PREVIEW_WHITE_PERCENTILE = 99.5
_MIN_PREVIEW_WHITE = 0.05  # limits the gain on nearly black images
_MAX_DARK_HIGHLIGHT = 0.4  # an image with dimmer highlights is amplified
_AMPLIFIED_HIGHLIGHT = 0.75  # in the display tone curve; typical of the training samples
_MIN_RANGE = 2e-4  # 13 levels of 16 bits; limits the gain
_MAX_BLACK = 0.065  # a sensor's black level is at most 1/16 of its range
_LEVEL_BIN_COUNT = 12
_MIN_TEXTURED_PIXELS = 100
# `_estimate_linearity` is a linear score. These were chosen for the PSNR of restored renderings of validation photos.
_NOISE_SLOPE_WEIGHT = 2
_LINEARITY_BIAS = -1.4


@dataclass(frozen=True)
class Exposure:
    """Maps decoded values to linear light in [0, 1]: `clamp((values - black) / (white - black)) ** gamma`.

    Attributes:
        black: The decoded value that a model sees as black.
        white: The decoded value that a model sees as white.
        gamma: The exponent of the tone curve, from 1 (linear) to `DISPLAY_GAMMA`.
    """

    black: float = 0
    white: float = 1
    gamma: float = DISPLAY_GAMMA

    def __str__(self) -> str:
        return f"gamma {self.gamma:.2g}, {self.black:.2%} to {self.white:.2%} of the range"

    def normalize(self, values: Tensor, gamma: float = DISPLAY_GAMMA) -> Tensor:
        """Convert decoded `values` to a new tensor in [0, 1], with the tone curve `gamma`."""
        scaled = self._scale_levels(values)
        return scaled if gamma == self.gamma else _convert_gamma(scaled, self.gamma / gamma)

    def apply_change(self, values: Tensor, before: Tensor, after: Tensor, gamma: float) -> Tensor:
        """Return decoded `values` plus `after - before` in decoded units. Values outside the normalized range survive.

        Args:
            before: `normalize(values, gamma)`.
            after: In the same range and tone curve. Where it equals `before`, the result is exactly `values`.
        """
        change = after - before
        if gamma != self.gamma:  # the round trip through the tone curve is inexact, so the sign marks the changes
            magnitude = _convert_gamma(after, gamma / self.gamma).sub_(self._scale_levels(values)).abs_()
            return values.addcmul(magnitude, change.sign_(), value=self.white - self.black)
        return values.add(change, alpha=self.white - self.black)

    def needs_preview(self, encoding: Encoding) -> bool:
        """Return whether an image with this exposure and `encoding` is linear, dark or too bright to display."""
        return encoding.gamma == 1 or self.white != 1

    def to_preview(self, values: Tensor, encoding: Encoding) -> Tensor:
        """Convert decoded (..., H, W) `values` for display. If `needs_preview`, their highlights are scaled to 1."""
        if not self.needs_preview(encoding):
            return values
        display = self.normalize(values)
        highlight = float(np.percentile(_select_rows(display), _PREVIEW_WHITE_PERCENTILE))
        return display.div_(max(highlight, _MIN_PREVIEW_WHITE))

    def _scale_levels(self, values: Tensor) -> Tensor:
        if (self.black, self.white) == (0, 1):
            return values.clamp(0, 1)
        return (values - self.black).div_(self.white - self.black).clamp_(0, 1)


def estimate_exposure(images: Sequence[Tensor], encoding: Encoding) -> Exposure:
    """Estimate the exposure that brings `images` into the range and tone curve that models are trained on.

    8-bit values are never changed, even if they are stored as uint16 or float. The black level and the tone curve are
    estimated only if `encoding` merely assumes them.

    Args:
        images: Decoded (C, H, W) tensors of one shape that share an exposure, such as the two views.
        encoding: The encoding that `images` were decoded with.
    """
    if encoding.dtype == np.uint8:
        return Exposure(gamma=encoding.gamma)
    probes = np.stack([_select_rows(image) for image in images])
    shadow, highlight = _compute_percentiles(probes, _SHADOW_PERCENTILE, _HIGHLIGHT_PERCENTILE)
    levels = probes * 255
    has_8_bit_levels = np.abs(levels - np.rint(levels)).max() <= 1e-3
    if highlight - shadow < _MIN_RANGE or (has_8_bit_levels and highlight <= 1):
        return Exposure(gamma=encoding.gamma)

    linearity = 0.0
    gamma = encoding.gamma
    if encoding.is_gamma_assumed:
        linearity = _estimate_linearity(probes.mean(0))
        gamma = DISPLAY_GAMMA ** (1 - linearity)
    is_dark = highlight < _MAX_DARK_HIGHLIGHT
    black = 0.0
    if encoding.is_black_assumed:
        # In a dark image, a black level can exceed the signal. Otherwise only linear data is likely to have one.
        black = min(max(shadow, 0), _MAX_BLACK * max(highlight, 1)) * (1 if is_dark else linearity)
    white = 1.0
    if is_dark:
        white = black + max(highlight - black, _MIN_RANGE) / _AMPLIFIED_HIGHLIGHT ** (DISPLAY_GAMMA / gamma)
    elif encoding.dtype.kind == "f":
        white = max(highlight, 1)
    return Exposure(black, white, gamma)


def _convert_gamma(values: Tensor, exponent: float) -> Tensor:
    """Compute `apply_gamma`. In CPU inference it uses OpenCV's logarithm and exponential, which are 3 times faster."""
    if not is_cpu_inference(values):
        return apply_gamma(values, exponent)
    result = values.clamp(min=MIN_GAMMA_INPUT).contiguous()
    rows = result.numpy().reshape(-1, result.shape[-1])
    cv2.log(rows, rows)
    result *= exponent
    cv2.exp(rows, rows)
    return result


def _select_rows(image: Tensor) -> np.ndarray:
    """Return evenly spaced rows of a (..., H, W) image. Rows stay whole, so that neighboring pixels show the noise."""
    stride = -(-image.shape[-2] * image.shape[-1] // _MAX_PROBE_PIXELS)
    return image[..., ::stride, :].cpu().numpy()


def _compute_percentiles(values: np.ndarray, *percentiles: float) -> list[float]:
    """Like `np.percentile`, whose selection is several times slower than a vectorized sort."""
    ordered = np.sort(values, axis=None)
    results = []
    for percentile in percentiles:
        index, fraction = divmod(percentile / 100 * (ordered.size - 1), 1)
        neighbors = ordered[int(index) : int(index) + 2]
        results.append(float(neighbors[0] + fraction * (neighbors[-1] - neighbors[0])))
    return results


def _estimate_linearity(rows: np.ndarray) -> float:
    """Score (C, H, W) `rows` from 0 (gamma-encoded) to 1 (linear), whatever their black level and gain.

    Linear data is mostly far darker than its highlights, and its noise and texture grow with about the square root
    of the level, whereas a display curve makes them constant. Neither cue is certain, so the score is continuous:
    an intermediate tone curve costs far less than the wrong one.
    """
    shadow, highlight = _compute_percentiles(rows, _SHADOW_PERCENTILE, 99.5)
    values = (rows - shadow) / max(highlight - shadow, _MIN_RANGE)
    green = values[len(values) // 2]
    levels = (green[:, :-2] + green[:, 1:-1] + green[:, 2:]) / 3
    curvature = np.abs(np.diff(green, n=2))
    is_textured = (levels > 0.002) & (levels < 0.95) & (curvature > 1e-6)
    levels = levels[is_textured]
    curvature = curvature[is_textured]
    if levels.size < _MIN_TEXTURED_PIXELS or np.ptp(levels) < 0.01:
        return 0.0
    bins = np.array_split(np.argsort(levels), _LEVEL_BIN_COUNT)
    log_levels = np.log([levels[indices].mean() for indices in bins])
    log_noise = np.log([_compute_percentiles(curvature[indices], 25)[0] for indices in bins])
    noise_slope = np.polyfit(log_levels.astype(float), log_noise.astype(float), 1)[0]
    darkness = -np.log(values.clip(0.002, 1)).mean()
    return float(np.clip(darkness + _NOISE_SLOPE_WEIGHT * noise_slope + _LINEARITY_BIAS, 0, 1))
