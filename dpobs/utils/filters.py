"""Image filters."""

import torch.nn.functional as F
from torch import Tensor


def filter_separable(images: Tensor, kernel_x: Tensor, kernel_y: Tensor, padding: int = 0) -> Tensor:
    """Cross-correlate each channel with a separable kernel, first along x and then along y.

    Args:
        images: (B, C, H, W) images.
        kernel_x: The (KX,) horizontal kernel.
        kernel_y: The (KY,) vertical kernel.
        padding: The zero padding on each side, in pixels.

    Returns:
        (B, C, H + 2 * padding - KY + 1, W + 2 * padding - KX + 1) filtered images.
    """
    channels = images.shape[1]
    filtered = F.conv2d(images, kernel_x.expand(channels, 1, 1, -1), padding=(0, padding), groups=channels)
    return F.conv2d(filtered, kernel_y.expand(channels, 1, 1, -1).mT, padding=(padding, 0), groups=channels)
