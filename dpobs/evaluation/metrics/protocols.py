"""Evaluation protocols: the preprocessing that is applied to both images before PSNR or SSIM."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dpobs.models.losses.ssim import WINDOW_SIZE
from dpobs.utils.image_ops import to_luma

_DPRRN_SIZE_MULTIPLE = 8


class Protocol(NamedTuple):
    """An evaluation protocol.

    Attributes:
        preprocess: Maps a (C, H, W) image in [0, 1] to the float64 tensor that is compared.
        border: The width of the border that SSIM excludes, in pixels.
        suffix: Appended to the metric names.
    """

    preprocess: Callable[[Tensor], Tensor]
    border: int
    suffix: str


def _convert_to_limited_range_luma(image: Tensor) -> Tensor:
    """Apply the DPRRN authors' preprocessing. Its scale factor of 219/255 raises PSNR by 1.32 dB."""
    # A side that is shorter than the multiple is not cropped.
    height, width = (side - side % _DPRRN_SIZE_MULTIPLE or side for side in image.shape[-2:])
    # The authors' code round-trips through [-1, 1] in float32, so the floor lowers 63 of the 256 exact levels by one.
    normalized = (image[..., :height, :width].float() - 0.5) / 0.5
    levels = ((normalized + 1) / 2 * 255).clamp(0, 255).floor().double()
    return (16 + 219 / 255 * to_luma(levels)) / 255


PROTOCOLS = {
    "plain": Protocol(Tensor.double, border=WINDOW_SIZE // 2, suffix=""),
    "dprrn": Protocol(_convert_to_limited_range_luma, border=0, suffix="_dprrn"),
}
