"""The parametric dual-pixel kernels of RDPD (Abuolaim et al., ICCV 2021), which are constant over the frame."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from dpobs.optics.psf import PSFBank, concatenate_kernels, rescale_kernels
from dpobs.registry import PSF_BANKS


@cache
def build_butterworth_kernels(radius: int, order: int, cutoff: float, floor: float) -> Tensor:
    """Build RDPD's H_l and H_r. Under true convolution, they are the kernels of points nearer than focus.

    Args:
        radius: The blur radius in pixels.
        order, cutoff, floor: See `ButterworthPSF`.

    Returns:
        (2, k, k) kernels, left then right, each with sum 1.
    """
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    distance = np.hypot(x, y)
    ratio = (distance / (cutoff * radius)) ** (2 * order)
    profile = ratio / (1 + ratio)
    profile = floor + (1 - floor) * (profile - profile.min()) / np.ptp(profile)

    gaussian_size = (round((2 * radius + 1) / 7) + 1) | 1  # rounded up to an odd number
    sigma = 0.3 * ((gaussian_size - 1) / 2 - 1) + 0.8  # OpenCV's default formula
    disk = np.pad(profile * (distance <= radius), gaussian_size // 2)
    combined = cv2.GaussianBlur(disk, (gaussian_size, gaussian_size), sigma)
    left = torch.from_numpy(combined * np.linspace(0, 1, len(combined)))
    return (torch.stack([left, left.flip(0, 1)]) / left.sum()).float()


@PSF_BANKS.register_module()
class ButterworthPSF(PSFBank):
    """RDPD's kernels. A fractional radius uses the kernel of the next larger integer radius, scaled down.

    Args:
        order: The order of the radial Butterworth profile.
        cutoff: The profile's cutoff, as a fraction of the blur radius.
        floor: The profile's value at the center, relative to its maximum.
    """

    def __init__(self, order: int = 3, cutoff: float = 0.8, floor: float = 0.1) -> None:
        self.order = order
        self.cutoff = cutoff
        self.floor = floor

    def kernels(self, field: Tensor, radius: Tensor) -> Tensor:
        integer_radius = radius.abs().ceil().clamp(min=1)
        pairs = [
            build_butterworth_kernels(int(value), self.order, self.cutoff, self.floor)[None]
            for value in integer_radius.tolist()
        ]
        return rescale_kernels(concatenate_kernels(pairs).to(radius.device), -radius / integer_radius)
