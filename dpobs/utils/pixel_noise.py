"""Gaussian noise as a function of a per-sample seed, at the cost of one copy on any device."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

MAX_NOISE_SEED = 2**21


# As an operator, its cached sequence stays out of compiled graphs.
@torch.library.custom_op("dpobs::generate_noise", mutates_args=(), schema="(Tensor seeds, SymInt[] shape) -> Tensor")
def generate_noise(seeds: Tensor, shape: Sequence[int]) -> Tensor:
    """Return standard normal noise that depends neither on the rest of the batch nor on a generator's state.

    Each sample is a slice of one fixed random sequence, and its seed is the offset.

    Args:
        seeds: (B,) integers from 0 to `MAX_NOISE_SEED`, in any dtype.
        shape: The shape of one sample's noise.

    Returns:
        (B, *shape) float32 values on the device of `seeds`.
    """
    length = math.prod(shape)
    return _get_sequence(length, seeds.device).unfold(0, length, 1)[seeds.long()].unflatten(1, tuple(shape))


@generate_noise.register_fake
def _allocate_noise(seeds: Tensor, shape: Sequence[int]) -> Tensor:
    return seeds.new_empty(len(seeds), *shape, dtype=torch.float32)


@lru_cache(maxsize=8)
def _get_sequence(length: int, device: torch.device) -> Tensor:
    values = np.random.default_rng(0).standard_normal(MAX_NOISE_SEED + length, np.float32)
    return torch.from_numpy(values).to(device)
