"""Value noise, a building block for obstruction shapes."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_TABLE_SIZE = 512
_BICUBIC_STD = 0.87  # the standard deviation of the unit-variance table after bicubic interpolation

# Each seed and octave reads the table from a different flat offset.
_SEED_STRIDE = 40_503
_OCTAVE_STRIDE = 77_777


def smooth_noise(x: Tensor, y: Tensor, seed: Tensor, octaves: int = 1) -> Tensor:
    """Evaluate smooth noise with a feature size of about 1 unit.

    The value depends only on the coordinates and the seed, so overlapping crops agree.

    Args:
        x, y: Coordinates that broadcast to (B, H, W).
        seed: (B, 1, 1) integers below 1,000,000.
        octaves: The number of octaves. Each has half the feature size and half the amplitude of the previous one.

    Returns:
        (B, H, W) values, uniformly distributed in [0, 1]: `smooth_noise(...) < 0.2` selects about 20% of the area.
    """
    x, y, seed = torch.broadcast_tensors(x, y, seed.long())
    table = _get_noise_table(x.device).expand(len(x), -1, -1, -1)
    noise = torch.zeros_like(x)
    for octave in range(octaves):
        frequency = 2**octave
        offset = (seed[:, :1, :1] * _SEED_STRIDE + octave * _OCTAVE_STRIDE) % _TABLE_SIZE**2
        coordinates = torch.stack([x * frequency + offset % _TABLE_SIZE, y * frequency + offset // _TABLE_SIZE], dim=-1)
        grid = coordinates * (2 / _TABLE_SIZE) - 1
        values = F.grid_sample(table, grid, "bicubic", "reflection", align_corners=False)
        noise += values[:, 0] / frequency
    std = _BICUBIC_STD * sum(4.0**-octave for octave in range(octaves)) ** 0.5
    return torch.special.ndtr(noise / std)  # the normal CDF maps Gaussian values to uniform ones


@cache
def _get_noise_table(device: torch.device) -> Tensor:
    # NumPy guarantees that the stream of RandomState, unlike that of Generator, never changes.
    table = np.random.RandomState(0).standard_normal((1, 1, _TABLE_SIZE, _TABLE_SIZE))
    return torch.from_numpy(table).to(device, torch.float32)
