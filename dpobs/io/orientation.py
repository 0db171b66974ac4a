"""The eight EXIF orientations, numbered 1 to 8."""

import cv2
import numpy as np
from torch import Tensor

from dpobs.utils.resampling import transpose_planes

DEFAULT_ORIENTATION = 1  # the pixels are stored upright
OPENCV_DTYPES = (np.uint8, np.uint16, np.float32)  # the pixel types that OpenCV rearranges

_TRANSPOSE_ORIENTATION = 5  # a transpose without a flip
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
# The axes of a (..., H, W) image to flip after any transpose, keyed by `orientation % 4`.
_FLIPPED_AXES = {1: (), 2: (-1,), 3: (-2, -1), 0: (-2,)}


def is_transposed(orientation: int) -> bool:
    """Return whether `orientation` swaps height and width."""
    return orientation in _TRANSPOSED_ORIENTATIONS


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return stored (H, W, C) `pixels` upright, as an image viewer displays them. No data is copied."""
    if is_transposed(orientation):
        pixels = pixels.swapaxes(0, 1)
    return np.flip(pixels, tuple(axis - 1 for axis in _FLIPPED_AXES[orientation % 4]))


def make_contiguous(pixels: np.ndarray) -> np.ndarray:
    """Compute `np.ascontiguousarray(pixels)` for an (H, W, C) array, several times faster if it is rotated."""
    if not pixels.flags.c_contiguous and pixels.dtype in OPENCV_DTYPES:
        if abs(pixels.strides[0]) < abs(pixels.strides[1]):
            return cv2.transpose(make_contiguous(pixels.swapaxes(0, 1))).reshape(pixels.shape)
        if pixels.strides[1] < 0:
            return cv2.flip(make_contiguous(pixels[:, ::-1]), 1).reshape(pixels.shape)
    return np.ascontiguousarray(pixels)


def undo_orientation(image: Tensor, orientation: int) -> Tensor:
    """Invert `apply_orientation`, for an upright (C, H, W) tensor."""
    if flipped_axes := _FLIPPED_AXES[orientation % 4]:
        image = image.flip(flipped_axes)
    return transpose_planes(image) if is_transposed(orientation) else image


def resolve_orientation(exif_orientation: int, vertical_disparity: bool) -> int:
    """Return the orientation to undo so that the disparity runs along x, with the sensor's sign.

    A camera stores pixels in sensor orientation and only tags them, so its tag gives the axis and the sign. If the
    tag contradicts the disparity axis, the pixels themselves were rotated, and the sign convention applies to the
    upright image.

    Args:
        exif_orientation: The tag of the views' files.
        vertical_disparity: Whether the disparity of the upright views runs along y.
    """
    if is_transposed(exif_orientation) == vertical_disparity:
        return exif_orientation
    return _TRANSPOSE_ORIENTATION if vertical_disparity else DEFAULT_ORIENTATION
