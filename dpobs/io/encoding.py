"""Pixel encodings: black level, white level and tone curve, with presets for known cameras."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.color_profiles import detect_transfer
from dpobs.io.orientation import OPENCV_DTYPES
from dpobs.structures import DISPLAY_GAMMA
from dpobs.utils.image_ops import apply_gamma
from dpobs.utils.resampling import split_into_strips
from dpobs.utils.validation import validate_choice

TRANSFERS = {"linear": 1.0, "gamma": DISPLAY_GAMMA}

# The `Encoding` fields of every camera's 16-bit files. Their 8-bit files are ordinary images.
CAMERAS: dict[str, dict[str, Any]] = {
    "pixel-app": dict(black=4096, white=65535, gamma=1, half_height=True),
    "pixel-raw": dict(black=1024, white=16383, gamma=1),
    "canon": dict(black=0, white=65535),
}
_CAMERA_BY_SHAPE = {(756, 2016, 1): "pixel-app", (2016, 756, 1): "pixel-app", (1120, 1680, 3): "canon"}
_PIXEL_RAW_SHAPES = ((1512, 2016, 1), (2016, 1512, 1))
HALF_HEIGHT_ROW_COUNT = 756  # of a full frame

_PERCENTILE_STRIDE = 7  # percentiles are computed on a subsampled grid


@dataclass(frozen=True)
class Encoding:
    """Maps stored values to linear light: `((stored - black) / (white - black)) ** gamma`.

    Attributes:
        dtype: The type of the stored values.
        black: The black level, in stored units.
        white: The white level, in stored units.
        gamma: The exponent of the tone curve; 1 is linear.
        half_height: Whether the sensor's rows are stored at half the resolution of its columns.
        transposed: Whether the sensor's rows run along y. It matters only with `half_height`.
        is_gamma_assumed: Whether `gamma` is a default that neither the file nor the user has declared.
        is_black_assumed: The same for `black`.
    """

    dtype: np.dtype
    black: float
    white: float
    gamma: float = DISPLAY_GAMMA
    half_height: bool = False
    transposed: bool = field(default=False, compare=False)
    is_gamma_assumed: bool = field(default=False, compare=False)
    is_black_assumed: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if not -np.inf < self.black < self.white < np.inf:
            raise DpobsError(f"the black level ({self.black:g}) must lie below the white level ({self.white:g})")

    def __str__(self) -> str:
        curve = "linear" if self.gamma == 1 else f"gamma {self.gamma:g}"
        description = f"{self.dtype.name}, {curve}, black {self.black:g}, white {self.white:g}"
        return f"{description}, rows doubled" if self.half_height else description

    @property
    def is_full_range(self) -> bool:
        """Whether the levels span an integer dtype, so that every decoded value is in [0, 1]."""
        return self.dtype.kind == "u" and (self.black, self.white) == (0, np.iinfo(self.dtype).max)

    @classmethod
    def from_bit_depth(cls, bits: int) -> Encoding:
        """Return the encoding of an ordinary 8-bit or 16-bit image."""
        return cls(np.min_scalar_type(2**bits - 1), 0, 2**bits - 1)

    def apply_overrides(self, transfer: str | None, black_level: float | None, white_level: float | None) -> Encoding:
        """Return a copy in which every argument that is not None replaces the detected value.

        Raises:
            DpobsError: If `transfer` is not in `TRANSFERS`, or the black level is not below the white level.
        """
        return replace(
            self,
            gamma=self.gamma if transfer is None else TRANSFERS[validate_choice("transfer", transfer, TRANSFERS)],
            black=self.black if black_level is None else black_level,
            white=self.white if white_level is None else white_level,
            is_gamma_assumed=self.is_gamma_assumed and transfer is None,
            is_black_assumed=self.is_black_assumed and black_level is None and transfer != "gamma",
        )

    def decode(self, pixels: np.ndarray) -> Tensor:
        """Normalize the levels. The tone curve is unchanged.

        Args:
            pixels: (H, W, C) stored values.

        Returns:
            (C, H, W) float32 with square pixels, black at 0 and white at 1, not clipped.
        """
        values = torch.empty(pixels.shape[2], *pixels.shape[:2], dtype=torch.float32)
        for rows in split_into_strips(pixels.shape[:2], values.device):
            strip = values[:, rows]
            for plane, output in zip(_split_channels(pixels[rows]), strip.numpy(), strict=True):
                output[...] = plane
            if self.black:
                strip -= self.black
            strip /= self.white - self.black
        return self.to_square_pixels(values, height_axis=1)

    def encode(self, values: Tensor) -> np.ndarray:
        """Convert (C, H, W) `values` to (H, W, C) stored values. Inverts `decode`, but doubled rows stay doubled."""
        stored = values.detach().float() * (self.white - self.black)
        if self.black:
            stored += self.black
        if self.dtype.kind == "u":
            stored = stored.round_().clamp_(0, np.iinfo(self.dtype).max)
            if not stored.is_cpu:  # integers transfer faster, and on the CPU NumPy converts faster
                stored = stored.to(getattr(torch, self.dtype.name))
        return _merge_channels(stored.cpu().numpy().astype(self.dtype, copy=False))

    def to_square_pixels[Array: (np.ndarray, Tensor)](self, values: Array, height_axis: int) -> Array:
        """Repeat every row of the sensor if `half_height` is set.

        Args:
            values: An image whose width axis follows its height axis.
            height_axis: 0 for (H, W, C), or 1 for (C, H, W).
        """
        if not self.half_height:
            return values
        axis = height_axis + 1 if self.transposed else height_axis
        if isinstance(values, Tensor):
            return values.repeat_interleave(2, axis)
        return values.repeat(2, axis)

    def to_display(self, values: Tensor) -> Tensor:
        """Convert decoded `values` to `DISPLAY_GAMMA`, the tone curve of samples."""
        return apply_gamma(values, self.gamma / DISPLAY_GAMMA)


def detect_encoding(
    views: Sequence[np.ndarray],
    white_level: int | None = None,
    camera: str | None = None,
    icc_profile: bytes | None = None,
) -> Encoding:
    """Detect the encoding of `views` by the rules in docs/capturing.md.

    Args:
        views: (H, W, C) arrays of one shape and dtype.
        white_level: The white level in the file header, if any.
        camera: A key of `CAMERAS`, if the user specified one.
        icc_profile: The color profile in the file header, if any.

    Raises:
        DpobsError: If `camera` is unknown, or its levels need uint16 and `views` have another dtype.
    """
    dtype = views[0].dtype
    shape = views[0].shape
    if camera:
        preset = CAMERAS[validate_choice("camera", camera, CAMERAS)]
        if dtype != np.uint16 and preset["black"]:
            raise DpobsError(
                f"camera '{camera}' saves 16-bit views, but these are {dtype.name}; "
                "specify the black level and the white level instead"
            )
    if dtype == np.uint8:
        return Encoding(dtype, 0, white_level or 255)
    if dtype == np.uint16 and (camera := camera or _detect_camera(views, white_level)):
        return Encoding(dtype, **CAMERAS[camera], transposed=shape[0] > max(shape[1], HALF_HEIGHT_ROW_COUNT))
    white = 1 if dtype.kind == "f" else white_level or 65535
    transfer = "gamma" if camera else detect_transfer(icc_profile)
    if transfer:
        return Encoding(dtype, 0, white, TRANSFERS[transfer])
    return Encoding(dtype, 0, white, is_gamma_assumed=True, is_black_assumed=True)


def to_uint8(values: Tensor) -> np.ndarray:
    """Convert a (C, H, W) tensor in [0, 1] to an (H, W, C) uint8 array."""
    return Encoding.from_bit_depth(8).encode(values)


def _split_channels(pixels: np.ndarray) -> Sequence[np.ndarray]:
    """Return the (H, W) planes of (H, W, C) `pixels`. OpenCV deinterleaves several times faster than NumPy."""
    if pixels.dtype in OPENCV_DTYPES and pixels.shape[2] == 3 and pixels.flags.c_contiguous:
        return cv2.split(pixels)
    return np.unstack(pixels, axis=2)


def _merge_channels(planes: np.ndarray) -> np.ndarray:
    """Convert (C, H, W) `planes` to contiguous (H, W, C) pixels."""
    if planes.dtype in OPENCV_DTYPES and len(planes) == 3:
        return cv2.merge(list(planes))
    return np.ascontiguousarray(planes.transpose(1, 2, 0))


def _detect_camera(views: Sequence[np.ndarray], white_level: int | None) -> str | None:
    """Return the key of `CAMERAS` whose full frames have the shape and the range of the uint16 `views`, if any."""
    shape = views[0].shape
    if shape in _CAMERA_BY_SHAPE and not white_level:
        return _CAMERA_BY_SHAPE[shape]
    if shape not in _PIXEL_RAW_SHAPES or (white_level and white_level < CAMERAS["pixel-raw"]["white"]):
        return None
    # Percentiles ignore dead and hot pixels.
    subsampled = [view[::_PERCENTILE_STRIDE, ::_PERCENTILE_STRIDE] for view in views]
    minimum, maximum = np.percentile(subsampled, (0.1, 99.9))
    # Noise carries raw values slightly past the nominal levels of 1024 and 16383.
    return "pixel-raw" if minimum >= 800 and 1023 < maximum <= 17000 else None
