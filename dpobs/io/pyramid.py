"""Band-pass pyramids, on which images of one scene agree whatever their exposure, tone curve and vignetting."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from torch import Tensor

from dpobs.structures import Size
from dpobs.utils.image_ops import select_green

_MIN_LEVEL_SIDE = 24
_BORDER_WIDTH = 3  # pixels of every level that the filters' padding corrupts; they are set to 0
_FINEST_PIXEL_COUNT = 504 * 378
_COARSEST_PIXEL_COUNT = 88 * 66
_BLACK_OFFSET = 0.1  # relative to the mean; bounds the noise that the logarithm amplifies
_INNER_SIGMA = 0.8
_OUTER_SIGMA = 2.0
_CONTRAST_WINDOW = (13, 13)
_NOISE_KERNEL = np.array([1, -2, 1], np.float32) / math.sqrt(6)  # unit gain for white noise, none for gradients
_BAND_NOISE_GAIN = 0.27  # of the band-pass filter, for white noise
_MIN_NOISE = 0.003  # the contrast that vignetting and banding leave in a uniform scene
_MIN_TEXTURE_TO_NOISE = 5


def get_size(image: np.ndarray | Tensor) -> Size:
    """Return the size of a (..., H, W) image."""
    return Size(image.shape[-1], image.shape[-2])


def scale_size(size: Size, factor: float) -> Size:
    """Return `size` times `factor`, rounded to at least one pixel."""
    return Size(max(1, round(size.width * factor)), max(1, round(size.height * factor)))


def compute_level_scales(size: Size, max_scale: float = 1) -> list[float]:
    """Return the scale factors of a pyramid from coarse to fine, none above `max_scale`. A tiny `size` has none."""
    # OpenCV downsamples several times faster by an integer factor.
    stride = max(1, round(math.sqrt(size.width * size.height / _FINEST_PIXEL_COUNT)))
    scale = min(1 / stride, max_scale)
    scales: list[float] = []
    while min(size) * scale >= _MIN_LEVEL_SIDE:
        if scales and size.width * size.height * scale**2 < _COARSEST_PIXEL_COUNT:
            break
        scales.insert(0, scale)
        scale /= 2
    return scales


def resize_plane(plane: np.ndarray, size: Size) -> np.ndarray:
    """Resize an (H, W) array by area averaging."""
    while plane.shape[1] >= 2 * size.width and not (plane.shape[0] % 2 or plane.shape[1] % 2):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)  # the vectorized case
    return plane if get_size(plane) == size else cv2.resize(plane, size, interpolation=cv2.INTER_AREA)


def compute_log_plane(images: Sequence[Tensor], size: Size) -> np.ndarray:
    """Return the logarithm of the summed green channels of (C, H, W) `images`, as an (H, W) array of `size`."""
    plane = np.maximum(sum(resize_plane(select_green(image)[0].cpu().numpy(), size) for image in images), 0)
    return np.log(plane + (_BLACK_OFFSET * float(plane.mean()) + 1e-6))


class Level:
    """One level of a pyramid. Its attributes are computed on first use.

    Args:
        log_plane: (H, W) result of `compute_log_plane`, at least as large as `size`.
        size: The size of this level.
    """

    def __init__(self, log_plane: np.ndarray, size: Size) -> None:
        self.size = size
        self._log_plane = log_plane

    @cached_property
    def band(self) -> np.ndarray:
        """The (H, W) band-pass filtered logarithm."""
        plane = resize_plane(self._log_plane, self.size)
        band = cv2.GaussianBlur(plane, (5, 5), _INNER_SIGMA) - cv2.GaussianBlur(plane, (11, 11), _OUTER_SIGMA)
        band[:_BORDER_WIDTH] = band[-_BORDER_WIDTH:] = 0
        band[:, :_BORDER_WIDTH] = band[:, -_BORDER_WIDTH:] = 0
        return band

    @cached_property
    def contrast(self) -> float:
        """The root mean square of `band`."""
        return _compute_rms(self.band)

    @cached_property
    def detail(self) -> np.ndarray:
        """`band` divided by its local contrast, so that a high-contrast fence does not outweigh the scene."""
        local_variance = cv2.blur(self.band * self.band, _CONTRAST_WINDOW)
        return self.band / np.sqrt(local_variance + ((self.contrast / 2) ** 2 + 1e-8))

    @cached_property
    def noise(self) -> float:
        """An upper estimate of the `contrast` that this image would have if the scene were uniform."""
        pixel_noise = _compute_rms(cv2.sepFilter2D(self._log_plane, -1, _NOISE_KERNEL, _NOISE_KERNEL))
        return max(_MIN_NOISE, _BAND_NOISE_GAIN * pixel_noise * self.size.width / self._log_plane.shape[1])


def has_texture(first: Level, second: Level) -> bool:
    """Return whether either level has texture that the noise of neither could hide, so that they must correlate."""
    return max(first.contrast, second.contrast) > _MIN_TEXTURE_TO_NOISE * max(first.noise, second.noise)


def search_shift(plane: np.ndarray, template: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlate an (h, w) `template` with an (H, W) `plane` at every shift. Both have a mean of about 0.

    Args:
        plane: The image to search.
        template: The image to locate, which may be larger than `plane`.
        margin: How far `template` may extend beyond the range in which one of the two contains the other, in pixels.

    Returns:
        The normalized correlations, and the (x, y) index at which the centers coincide, which may be fractional.
    """
    pad_y, pad_x = np.maximum(np.subtract(template.shape, plane.shape), 0) + margin
    padded = cv2.copyMakeBorder(plane, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_CONSTANT)
    correlations = cv2.matchTemplate(padded, template, cv2.TM_CCORR_NORMED)
    return correlations, (np.array(get_size(correlations)) - 1) / 2


def _compute_rms(plane: np.ndarray) -> float:
    return cv2.norm(plane) / math.sqrt(plane.size)
