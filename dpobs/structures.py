"""`Sample`, the flat dict of named tensors that datasets, models, losses and evaluators exchange, and `Size`.

Images are float tensors in [0, 1], encoded with `DISPLAY_GAMMA`, of shape (C, H, W), or (B, C, H, W) in a batch.
Masks have one channel. docs/architecture.md lists the keys.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dpobs.errors import DpobsError

Sample = dict[str, Tensor]
Shift = tuple[int, int]  # (x, y) in pixels

DISPLAY_GAMMA = 2.2


class Size(NamedTuple):
    """An image size in pixels. Width comes first, as in the papers and the configs."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"

    @classmethod
    def from_config(cls, key: str, value: object) -> Size:
        """Parse the `value` of the config key `key`.

        Raises:
            DpobsError: If `value` is not a pair of positive integers.
        """
        match value:
            case (int(width), int(height)) if width > 0 and height > 0:
                return cls(width, height)
        raise DpobsError(f"{key}={value!r}: give (width, height) in pixels, as two positive integers")


def is_mask(key: str) -> bool:
    """Return whether the sample key `key` names a mask."""
    return key.startswith("mask")


def is_image(key: str) -> bool:
    """Return whether the sample key `key` names an image, to which color and gamma transforms apply."""
    return not is_mask(key) and key != "radial"


def compute_radial_distance(frame: Size, window: tuple[int, int, int, int] | None = None) -> Tensor:
    """Compute each pixel's distance from the center of the frame.

    Args:
        frame: The size of the full frame.
        window: The (x, y, width, height) of a crop in pixels. None selects the full frame.

    Returns:
        A (1, height, width) tensor that is 0 at the frame's center and 1 at its corners.
    """
    x, y, width, height = window or (0, 0, *frame)
    # As tensors, the sizes stay dynamic in an exported graph.
    max_x = torch.full((), frame.width - 1)
    max_y = torch.full((), frame.height - 1)
    # Offsets are in half pixels, which keeps them integers.
    offset_x = 2 * torch.arange(x, x + width) - max_x
    offset_y = 2 * torch.arange(y, y + height)[:, None] - max_y
    squared_distance = offset_x**2 + offset_y**2
    squared_corner_distance = (max_x**2 + max_y**2).clamp(min=4)
    return (squared_distance / squared_corner_distance).sqrt()[None]


def stack_samples(samples: Sequence[Sample]) -> Sample:
    """Stack samples of equal size, with (C, H, W) tensors, into a batch with (B, C, H, W) tensors."""
    return {key: torch.stack([sample[key] for sample in samples]) for key in samples[0]}


def unstack_batch(batch: Sample) -> list[Sample]:
    """Split a batch with (B, C, H, W) tensors into B samples with (C, H, W) tensors."""
    return [dict(zip(batch, tensors, strict=True)) for tensors in zip(*batch.values(), strict=True)]
