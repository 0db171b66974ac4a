"""The record that every image decoder returns and every encoder accepts, and the limit on its size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dpobs.errors import DpobsError
from dpobs.io.orientation import DEFAULT_ORIENTATION

MAX_PIXELS = 200_000_000

_PARTIAL_BIT_DEPTHS = {2**bits - 1: bits for bits in range(9, 16)}  # keyed by white level


@dataclass(frozen=True)
class DecodedImage:
    """The pixels and header metadata of an image file.

    Attributes:
        pixels: Upright (H, W, C) grayscale, RGB or RGBA, in the file's dtype. Alpha is not premultiplied.
        icc_profile: The embedded color profile, if any.
        white_level: The maximum value that the header declares, if it is not the dtype's.
        orientation: The EXIF orientation that has been applied to `pixels`.
        exif: The EXIF block, starting at its TIFF header. Its orientation tag is reset when the image is written.
        dpi: The horizontal and vertical resolution in pixels per inch.
    """

    pixels: np.ndarray
    icc_profile: bytes | None = None
    white_level: int | None = None
    orientation: int = DEFAULT_ORIENTATION
    exif: bytes | None = None
    dpi: tuple[float, float] | None = None

    @property
    def lossless_suffix(self) -> str:
        """The suffix of a format that stores `pixels` without loss."""
        return ".tif" if self.pixels.dtype.kind == "f" else ".png"

    @property
    def bit_depth(self) -> int:
        """The bits per sample: 9 to 15 if `white_level` is the maximum of that many bits, otherwise the dtype's."""
        return _PARTIAL_BIT_DEPTHS.get(self.white_level or 0, 8 * self.pixels.itemsize)


def compute_white_level(bit_depth: int, dtype: np.dtype) -> int | None:
    """Return the maximum of `bit_depth` bits, or None if `dtype` is not an unsigned integer with unused bits."""
    return 2**bit_depth - 1 if dtype.kind == "u" and bit_depth < 8 * dtype.itemsize else None


def check_size(source: Path | str, width: float, height: float) -> None:
    """Raise `DpobsError`, naming `source`, if `width * height` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise DpobsError(f"{source}: larger than the limit of {MAX_PIXELS // 10**6} megapixels; reduce its size")
