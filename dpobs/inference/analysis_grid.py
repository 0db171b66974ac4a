"""Filters on the analysis grid: a frame at a quarter of its working resolution, as (C, h, w) tensors on the CPU."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.inference.traceable_filters import trace_pooling, trace_separable_filter
from dpobs.utils.resampling import resize_planes

GRID_STRIDE = 4  # pixels per cell


def downsample_to_grid(image: Tensor) -> Tensor:
    """Return the (C, h, w) cell means of a (C, H, W) `image`."""
    return _resize_planes(image, [math.ceil(side / GRID_STRIDE) for side in image.shape[1:]], cv2.INTER_AREA)


def upsample_like(cells: Tensor, reference: Tensor) -> Tensor:
    """Interpolate (C, h, w) `cells` bilinearly to the size of a (..., H, W) `reference`, on its device."""
    return _resize_planes(cells, reference.shape[-2:], cv2.INTER_LINEAR).to(reference.device)


def blur_gaussian(cells: Tensor, sigma: float) -> Tensor:
    """Blur every channel, with `sigma` in cells."""
    return _filter_planes(cells, lambda plane: cv2.GaussianBlur(plane, (0, 0), sigma))


def filter_high_pass(cells: Tensor, sigma: float) -> Tensor:
    """Subtract the Gaussian blur with `sigma` in cells."""
    return cells - blur_gaussian(cells, sigma)


def compute_window_mean(cells: Tensor, radius: int) -> Tensor:
    """Return the local mean under a triangular window, whose weight falls to 0 at an odd `radius` in cells."""
    box = (radius, radius)
    return _filter_planes(cells, lambda plane: cv2.blur(cv2.blur(plane, box), box))


def differentiate_x(cells: Tensor) -> Tensor:
    """Return the horizontal derivative per cell, in the same shape."""
    padded = F.pad(cells, (1, 1), "replicate")
    return (padded[..., 2:] - padded[..., :-2]) / 2


def apply_ramp(values: Tensor, bounds: tuple[float, float]) -> Tensor:
    """Map `values` linearly from `bounds` to [0, 1], and clamp them."""
    low, high = bounds
    return ((values - low) / (high - low)).clamp_(0, 1)


def _filter_planes(cells: Tensor, filter_plane: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    if torch.compiler.is_exporting():
        return trace_separable_filter(cells, filter_plane)
    return torch.from_numpy(np.stack([filter_plane(plane) for plane in cells.numpy()]))


def _resize_planes(image: Tensor, size: Sequence[int], interpolation: int) -> Tensor:
    """Resize a (C, H, W) `image` to `size` (height, width) on the CPU, several times faster than `F.interpolate`."""
    if torch.compiler.is_exporting():
        if interpolation == cv2.INTER_AREA:
            return trace_pooling(image, size, weight_by_area=True)
        return F.interpolate(image[None], list(size), mode="bilinear")[0]
    return resize_planes(image.float().cpu(), size, interpolation)
