"""Synthetic sensor noise for repainted pixels, which are otherwise smoother than their surroundings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.inference.analysis_grid import upsample_like
from dpobs.utils.image_ops import is_all_zero
from dpobs.utils.resampling import resample

_SAMPLE_STRIDE = 4  # pixels between the 2×2 blocks on which the noise is measured
_WINDOW_SIDE = 16  # blocks
_QUANTILE = 0.4  # below the median, so that edges do not count as noise
_GAUSSIAN_QUANTILE = 0.5244  # that quantile of the magnitude of a standard normal variable
_MAX_NOISE_STD = 0.03  # anything stronger is texture
_TILE_HEIGHT = 251  # the noise pattern repeats after this many rows, which is faster than sampling all


@dataclass(frozen=True)
class Grain:
    """The noise that replaces what a restoration removed. Its pattern depends only on the position and the channel.

    Attributes:
        noise_std: (C, h, w) at any resolution.
        size: The (height, width) of the image.
    """

    noise_std: Tensor
    size: Sequence[int]

    @classmethod
    def estimate(
        cls, crop_original: Callable[[slice, slice], Tensor], size: Sequence[int], grain_loss: Tensor
    ) -> Grain | None:
        """Measure the local noise level of an image. Return None if it is too small, or has lost no noise.

        Args:
            crop_original: Maps rows and columns to those (C, h, w) pixels of the image before restoration.
            size: The (height, width) of the image.
            grain_loss: (1, h, w) at any resolution: the standard deviation of the removed noise, relative to that
                level.
        """
        if min(size) < _SAMPLE_STRIDE * _WINDOW_SIDE or is_all_zero(grain_loss):
            return None
        return cls(upsample_like(_estimate_noise_std(crop_original), grain_loss).mul_(grain_loss), size)

    def add(self, restored: Tensor, rows: slice) -> Tensor:
        """Add the noise in place to `restored`, which is (C, h, W) in [0, 1] and holds `rows` of the image."""
        tile = _generate_tile(len(restored), self.size[1], restored.device)
        noise_std = resample(self.noise_std, self.size, rows)
        for tile_top in range(-(rows.start % _TILE_HEIGHT), restored.shape[1], _TILE_HEIGHT):
            top, bottom = max(tile_top, 0), min(tile_top + _TILE_HEIGHT, restored.shape[1])
            restored[:, top:bottom].addcmul_(noise_std[:, top:bottom], tile[:, top - tile_top : bottom - tile_top])
        return restored.clamp_(0, 1)


@lru_cache(maxsize=2)
def _generate_tile(channel_count: int, width: int, device: torch.device) -> Tensor:
    generators = [torch.Generator().manual_seed(channel) for channel in range(channel_count)]
    return torch.stack([torch.randn(_TILE_HEIGHT, width, generator=generator) for generator in generators]).to(device)


def _estimate_noise_std(crop_image: Callable[[slice, slice], Tensor]) -> Tensor:
    """Return a (C, rows, columns) CPU map of the noise in an image, from its diagonal Haar coefficients."""
    phases = (slice(0, -1, _SAMPLE_STRIDE), slice(1, None, _SAMPLE_STRIDE))
    top_left, top_right, bottom_left, bottom_right = (
        crop_image(rows, columns) for rows in phases for columns in phases
    )
    magnitudes = (top_left - top_right).sub_(bottom_left).add_(bottom_right).abs_().div_(2).cpu()
    windows = magnitudes.unfold(1, _WINDOW_SIDE, _WINDOW_SIDE).unfold(2, _WINDOW_SIDE, _WINDOW_SIDE).flatten(3)
    rank = round(_QUANTILE * _WINDOW_SIDE**2) - 1
    noise_std = torch.from_numpy(np.partition(windows.numpy(), rank)[..., rank]) / _GAUSSIAN_QUANTILE
    return -F.max_pool2d(-noise_std, 3, stride=1, padding=1).clamp(min=-_MAX_NOISE_STD)  # the least textured neighbor
