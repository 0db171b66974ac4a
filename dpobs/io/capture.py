"""A dual-pixel capture in canonical form, with the metadata needed to write a result in the input's format.

In canonical form, images are (C, H, W) tensors with black at 0, white at 1 and the disparity along x.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.disparity import is_disparity_vertical
from dpobs.io.encoding import HALF_HEIGHT_ROW_COUNT, Encoding, detect_encoding
from dpobs.io.exposure import Exposure, estimate_exposure
from dpobs.io.images import DecodedImage
from dpobs.io.masks import pixels_to_hole
from dpobs.io.metadata import select_metadata
from dpobs.io.orientation import (
    apply_orientation,
    is_transposed,
    make_contiguous,
    resolve_orientation,
    undo_orientation,
)
from dpobs.io.registration import register_image, require_same_scene
from dpobs.io.views import View, drop_redundant_channels, load_view, load_view_pair
from dpobs.io.warp import Warp
from dpobs.utils.validation import validate_choice

_SINGLE_IMAGE_HINT = "or use a single-image model, such as one trained from nafnet_compact"
_MIN_FULL_FRAME_SIDE = 512  # a narrower image is a crop, whose shape does not reveal the sensor's long side
_MIN_DECODED_FLOAT = -0.25  # relative to white; many lower values indicate a wrong black level rather than noise
_MAX_NEGATIVE_FRACTION = 0.01


@dataclass(frozen=True)
class Capture:
    """The views of one capture and its optional color image, in canonical form.

    Attributes:
        left: (C, H, W) with C of 1 or 3, in the tone curve of `encoding`. Grayscale stored as RGB has one channel.
        right: Like `left`.
        encoding: The encoding of the views.
        view_names: Identifies the views in error messages.
        has_two_views: False if a single image is used for both views.
        color_image: An image of the same capture, oriented like the views and never resampled.
        image_encoding: The encoding of `image`, and therefore of the result.
        source: The shape, alpha channel and selected metadata of `image`. Its color values are not retained.
        orientation: The EXIF orientation that makes the canonical views upright.
        rotation_count: The counterclockwise 90° rotations from the upright `image` to the upright views.
        warp: The warp that has aligned the upright views with `color_image`, or None if they needed none.
        is_swapped: Whether the caller asked to exchange the views.
        has_known_order: False if the disparity is vertical and neither an EXIF tag nor an option gives its sign.
    """

    left: Tensor
    right: Tensor
    encoding: Encoding
    view_names: str
    has_two_views: bool
    color_image: Tensor | None
    image_encoding: Encoding
    source: DecodedImage
    orientation: int
    rotation_count: int
    warp: Warp | None
    is_swapped: bool
    has_known_order: bool

    @property
    def transposed(self) -> bool:
        """Whether the disparity is vertical when the views are upright."""
        return is_transposed(self.orientation)

    @property
    def image(self) -> Tensor:
        """The (C, H, W) image to restore: `color_image`, or else the mean of the views."""
        return self.crop_image(slice(None))

    @property
    def image_shape(self) -> torch.Size:
        """The shape of `image`, without the cost of computing it."""
        return (self.left if self.color_image is None else self.color_image).shape

    def crop_image(self, rows: slice, columns: slice = slice(None)) -> Tensor:
        """Return `image[:, rows, columns]`, without computing its other pixels."""
        if self.color_image is not None:
            return self.color_image[:, rows, columns]
        return (self.left[:, rows, columns] + self.right[:, rows, columns]).mul_(0.5)

    def to_device(self, device: torch.device) -> Capture:
        """Return this capture with its tensors on `device`."""
        if device == self.left.device:
            return self
        color_image = None if self.color_image is None else self.color_image.to(device)
        return replace(self, left=self.left.to(device), right=self.right.to(device), color_image=color_image)

    @cached_property
    def view_exposure(self) -> Exposure:
        """The mapping from `left` and `right` to the input of a model."""
        return estimate_exposure([self.left, self.right], self.encoding)

    @cached_property
    def image_exposure(self) -> Exposure:
        """The mapping from `image` to the input of a model."""
        if self.color_image is None:
            return self.view_exposure
        return estimate_exposure([self.color_image], self.image_encoding)

    def describe_views(self) -> str:
        """Describe how the views are decoded and normalized, their disparity axis and their registration."""
        axis = "y" if self.transposed else "x"
        description = f"{_describe_values(self.encoding, self.view_exposure)}; disparity along {axis}"
        return description if self.warp is None else f"{description}; registered to the image with {self.warp}"

    def describe_image(self) -> str:
        """Describe how `image` is decoded and normalized."""
        return _describe_values(self.image_encoding, self.image_exposure)

    def require_two_views(self) -> None:
        """Raise `DpobsError` if there is only one view, or if the views are identical and not uniform."""
        if not self.has_two_views:
            raise DpobsError(f"this model reads a left and a right view; pass both, {_SINGLE_IMAGE_HINT}")
        if torch.equal(self.left, self.right) and (self.left != self.left[:, :1, :1]).any():
            raise DpobsError(
                f"{self.view_names} are identical; pass the two views of a dual-pixel capture, {_SINGLE_IMAGE_HINT}"
            )

    def read_hole(self, view: View) -> Tensor:
        """Read an inpainting mask that is aligned with the upright `image`.

        Returns:
            (1, H, W) in canonical form: 1 in the hole, and 0 elsewhere. See `pixels_to_hole`.

        Raises:
            DpobsError: If `view` is invalid or differs from `image` in size.
        """
        name, mask_image = load_view(view, "the hole")
        hole = self.to_canonical(pixels_to_hole(mask_image.pixels))
        if hole.shape[1:] != self.image_shape[1:]:
            height, width = mask_image.pixels.shape[:2]
            raise DpobsError(f"{name}: {width}×{height} is not the size of the image to restore; resize the mask")
        return hole

    def to_canonical(self, values: Tensor) -> Tensor:
        """Orient a (C, H, W) tensor that is aligned with the upright `image` like the canonical views."""
        return _orient_to_canonical(values, self.rotation_count, self.orientation)

    def from_canonical(self, pixels: np.ndarray) -> np.ndarray:
        """Invert `to_canonical`, for an (H, W, C) array."""
        return make_contiguous(np.rot90(apply_orientation(pixels, self.orientation), -self.rotation_count))

    def to_image(self, values: Tensor) -> DecodedImage:
        """Encode canonical `values` with the shape and the tone curve of `image`, and call `wrap_pixels`."""
        return self.wrap_pixels(self.image_encoding.encode(values))

    def wrap_pixels(self, canonical_pixels: np.ndarray) -> DecodedImage:
        """Convert a result to the format of the input.

        Args:
            canonical_pixels: (H, W, C) stored values of `image_encoding`, oriented like `image`.

        Returns:
            An upright image with the dtype, levels, channels, alpha and metadata of `source`.
        """
        pixels = self.from_canonical(canonical_pixels)
        source_pixels = self.source.pixels
        if source_pixels.shape[2] > pixels.shape[2]:
            rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
            alpha = self.image_encoding.to_square_pixels(source_pixels[..., 3:], height_axis=0)  # empty for RGB
            pixels = np.concatenate([rgb, alpha], axis=2)
        return replace(self.source, pixels=pixels)


@torch.no_grad()
def read_capture(
    left: View,
    right: View | None = None,
    image: View | None = None,
    *,
    transfer: str | None = None,
    black_level: float | None = None,
    white_level: float | None = None,
    camera: str | None = None,
    axis: str | None = None,
    swap: bool = False,
    metadata: str | None = None,
) -> Capture:
    """Read a capture from paths, (H, W[, C]) arrays or ([C,] H, W) tensors.

    The keyword arguments describe the views. Those left at None are detected as docs/capturing.md explains.

    Args:
        left: The left view. Without `right`, a raw file, a two-page TIFF, or one image that is used for both views.
        right: The right view.
        image: A color image of the same capture, at any resolution and any multiple of 90° rotation. It may be
            shifted, zoomed, distorted or cropped; the views are warped to match it.
        transfer: The tone curve, "linear" or "gamma".
        black_level: The stored value of black.
        white_level: The stored value of white.
        camera: A key of `CAMERAS`, which presets the tone curve and the levels.
        axis: The disparity axis of the upright views, "x" or "y".
        swap: Whether to exchange the views.
        metadata: The EXIF data that a result keeps: "all", "none", or None for all except private data.

    Raises:
        DpobsError: If an input or an option is invalid, or the inputs do not match.
    """
    (left_name, right_name), view_pixels, source = load_view_pair(left, right)
    encoding = detect_encoding(view_pixels, source.white_level, camera, source.icc_profile)
    encoding = encoding.apply_overrides(transfer, black_level, white_level)
    stored_encoding = replace(encoding, half_height=False)  # the rows are doubled once the sensor's axis is known
    left_view = _decode_pixels(view_pixels[0], stored_encoding, left_name)
    right_view = _decode_pixels(view_pixels[1], stored_encoding, right_name)
    del view_pixels  # large frames need the memory
    has_two_views = right is not None or left_name != right_name
    view_names = f"{left_name} and {right_name}" if has_two_views else left_name
    if has_two_views:
        require_same_scene(left_view, right_view, view_names)

    if axis:
        vertical_disparity = validate_choice("axis", axis, ("x", "y")) == "y"
    else:
        vertical_disparity = _detect_vertical_disparity(left_view, right_view, encoding, source.orientation)
    orientation = resolve_orientation(source.orientation, vertical_disparity)
    has_known_order = bool(axis) or swap or not vertical_disparity or is_transposed(source.orientation)
    encoding = replace(encoding, transposed=vertical_disparity)
    left_view = encoding.to_square_pixels(left_view, height_axis=1)
    right_view = encoding.to_square_pixels(right_view, height_axis=1)

    color_image = None
    image_encoding = encoding
    rotation_count = 0
    warp = None
    if image is not None:
        image_name, source = load_view(image, "the image")
        # An 8-bit image is the camera's processed output. A deeper one comes from the program that wrote the views.
        if source.pixels.dtype == encoding.dtype and encoding.dtype != np.uint8:
            color_image, image_encoding = _decode_image(source, image_name, transfer, black_level, white_level)
        else:
            color_image, image_encoding = _decode_image(source, image_name)
        rotation_count, warp, _ = register_image(color_image, left_view, right_view, image_name)
        left_view, right_view = warp.apply(left_view, right_view)
        color_image = _orient_to_canonical(color_image, rotation_count, orientation)

    left_view = undo_orientation(left_view, orientation)
    right_view = undo_orientation(right_view, orientation)
    # Only alpha is read again, so otherwise the shape is enough. Pixels are copied, as the caller may reuse its buffer.
    retained_pixels = source.pixels if source.pixels.shape[2] == 4 else source.pixels[:1, :1]
    source = replace(source, pixels=np.broadcast_to(retained_pixels.copy(), source.pixels.shape))
    return Capture(
        left=right_view if swap else left_view,
        right=left_view if swap else right_view,
        encoding=encoding,
        view_names=view_names,
        has_two_views=has_two_views,
        color_image=color_image,
        image_encoding=image_encoding,
        source=select_metadata(source, metadata),
        orientation=orientation,
        rotation_count=rotation_count,
        warp=None if warp is None or warp.is_identity else warp,
        is_swapped=swap,
        has_known_order=has_known_order,
    )


def read_display_image(path: Path) -> Tensor:
    """Read a single image file as an upright (C, H, W) grayscale or RGB tensor in the tone curve of samples.

    Raises:
        DpobsError: If the file is unreadable or its values are out of range.
    """
    name, image = load_view(path, "the image")
    values, encoding = _decode_image(image, name)
    return encoding.to_display(values)


def _detect_vertical_disparity(left: Tensor, right: Tensor, encoding: Encoding, exif_orientation: int) -> bool:
    """Return whether the disparity of the upright views runs along y."""
    height, width = left.shape[1:]
    if encoding.half_height and max(height, width) > HALF_HEIGHT_ROW_COUNT:  # only a row of the sensor is this long
        return height > width
    measured = is_disparity_vertical(left, right)
    if measured is not None:
        return measured
    is_portrait_frame = height > width >= _MIN_FULL_FRAME_SIDE and not encoding.half_height
    return is_transposed(exif_orientation) or is_portrait_frame


def _describe_values(encoding: Encoding, exposure: Exposure) -> str:
    if exposure == Exposure(gamma=encoding.gamma):
        return str(encoding)
    return f"{encoding} (normalized for the model as {exposure})"


def _orient_to_canonical(values: Tensor, rotation_count: int, orientation: int) -> Tensor:
    if rotation_count:
        values = values.rot90(rotation_count, (1, 2))
    return undo_orientation(values, orientation)


def _decode_image(
    image: DecodedImage,
    name: str,
    transfer: str | None = None,
    black_level: float | None = None,
    white_level: float | None = None,
) -> tuple[Tensor, Encoding]:
    """Detect the encoding of a single image and decode it."""
    (pixels,) = drop_redundant_channels(image.pixels)
    encoding = detect_encoding([pixels], image.white_level, icc_profile=image.icc_profile)
    encoding = encoding.apply_overrides(transfer, black_level, white_level)
    return _decode_pixels(pixels, encoding, name), encoding


def _decode_pixels(pixels: np.ndarray, encoding: Encoding, name: str) -> Tensor:
    values = encoding.decode(pixels)
    if encoding.dtype.kind != "f" or values.amin() >= _MIN_DECODED_FLOAT:
        return values
    threshold = _MIN_DECODED_FLOAT * max(1, float(values.abs().median()))
    if torch.count_nonzero(values < threshold) > _MAX_NEGATIVE_FRACTION * values.numel():
        raise DpobsError(
            f"{name}: float values range from {pixels.min():g} to {pixels.max():g}, far below the black level "
            f"{encoding.black:g}; rescale them, or specify the black level"
        )
    return values
