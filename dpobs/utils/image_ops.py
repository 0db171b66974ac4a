"""Image operations on tensors: gamma, grayscale conversion, resizing and brightness matching."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_GAMMA_INPUT = 1e-12


def apply_gamma(values: Tensor, exponent: float | Tensor) -> Tensor:
    """Return `values ** exponent`, with `values` clamped to at least 1e-12, so that negative values are black."""
    # exp and log are vectorized on every CPU; pow is several times slower.
    return values.clamp(min=MIN_GAMMA_INPUT).log_().mul_(exponent).exp_()


def is_all_zero(values: Tensor) -> bool:
    """Return `not values.any()`, which is ten times slower for floats."""
    return not (values.amax() or values.amin())


def to_luma(image: Tensor) -> Tensor:
    """Return the (..., 1, H, W) BT.601 luma of a (..., 3, H, W) RGB image. A grayscale image is returned as is."""
    if image.shape[-3] == 1:
        return image
    red, green, blue = image.split(1, dim=-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def select_green(image: Tensor) -> Tensor:
    """Return the green channel, which is all that a phone's dual pixels record.

    Args:
        image: (..., 3, H, W) RGB, or (..., 1, H, W) grayscale, which is returned as is.

    Returns:
        A (..., 1, H, W) view of `image`.
    """
    return image if image.shape[-3] == 1 else image[..., 1:2, :, :]


def compute_working_size(size: Sequence[int], frame_width: int, scale: float | None = None) -> tuple[int, int]:
    """Compute the size at which a model processes an image.

    Args:
        size: The image's (height, width).
        frame_width: The maximum length of the longer side in pixels. A smaller image keeps its size.
        scale: A scale factor that overrides `frame_width`.

    Returns:
        The (height, width), each at least 1.
    """
    scale = scale or frame_width / max(frame_width, max(size))  # an export traces `max` only for integers
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(image: Tensor, size: Sequence[int]) -> Tensor:
    """Resize a (C, H, W) image bilinearly to `size`, which is (height, width), with antialiasing when downsampling."""
    if tuple(image.shape[1:]) == tuple(size):
        return image
    is_downsampling = size[0] < image.shape[1] or size[1] < image.shape[2]
    return F.interpolate(image[None], list(size), mode="bilinear", antialias=is_downsampling)[0]


def compute_brightness_gain(views: Sequence[Tensor], image: Tensor) -> Tensor:
    """Compute the gain that matches the views' mean green level to that of `image`.

    A phone brightens its color image, but not the views.

    Args:
        views: The dual-pixel views, each (C, H, W).
        image: The full (C, H, W) color image, not a crop.

    Returns:
        A scalar tensor.
    """
    view_mean = torch.stack([select_green(view) for view in views]).mean()
    return select_green(image).mean() / view_mean.clamp(min=1e-3)


def match_brightness(views: Sequence[Tensor], image: Tensor) -> list[Tensor]:
    """Return the (1, H, W) green channel of each view, multiplied by `compute_brightness_gain(views, image)`."""
    gain = compute_brightness_gain(views, image)
    return [select_green(view) * gain for view in views]
