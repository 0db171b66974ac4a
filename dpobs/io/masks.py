"""Mask files: label images, painted images and images with transparency."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dpobs.io.images import read_image

_MAX_LABEL = 31  # integer masks with a smaller range hold labels, not paint
_PAINT_THRESHOLD = 1 / 3  # of the range: above JPEG ringing and below gray paint


def read_mask(path: Path) -> Tensor:
    """Read an image file as an upright (1, H, W) mask in [0, 1]. See `pixels_to_mask`."""
    return pixels_to_mask(read_image(path).pixels)


def pixels_to_mask(pixels: np.ndarray) -> Tensor:
    """Convert an image to a mask: its alpha channel if that varies, otherwise the maximum over its color channels.

    Args:
        pixels: (H, W, C) with 1, 3 or 4 channels.

    Returns:
        (1, H, W) in [0, 1], divided by its maximum because label files mark with 1 and painted files with 255.
    """
    has_varying_alpha = pixels.shape[2] == 4 and np.ptp(pixels[..., 3]) != 0
    values = pixels[..., 3] if has_varying_alpha else pixels[..., :3].max(2)
    maximum = float(values.max()) or 1
    return torch.from_numpy(values.astype(np.float32) / maximum)[None]


def pixels_to_hole(pixels: np.ndarray) -> Tensor:
    """Convert an image, as an editor saves it, to the region that an inpainter fills.

    With transparency, the hole is the smaller of the transparent and the opaque region, which covers both an erased
    photo and strokes on an empty layer. Otherwise it is the region that is brighter than the darkest value.

    Args:
        pixels: (H, W, C) with 1, 3 or 4 channels.

    Returns:
        (1, H, W) float32: 1 in the hole, and 0 elsewhere.
    """
    return torch.from_numpy(_find_hole(pixels).astype(np.float32))[None]


def _find_hole(pixels: np.ndarray) -> np.ndarray:
    is_integer = pixels.dtype.kind == "u"
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3]
        is_opaque = alpha > alpha.max() / 2
        if is_opaque.any() and not is_opaque.all():
            return is_opaque if is_opaque.mean() <= 0.5 else ~is_opaque
    values = pixels[..., :3].max(2)
    minimum = float(values.min())
    value_range = float(values.max()) - minimum
    if is_integer and value_range <= _MAX_LABEL:
        return values > min(minimum, _MAX_LABEL)  # a uniformly bright image is one hole
    if value_range == 0:
        return values > _PAINT_THRESHOLD
    return values > minimum + _PAINT_THRESHOLD * value_range
