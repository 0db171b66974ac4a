"""Loading and validating the images of a capture, given as files, arrays or tensors."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.canon import is_raw, read_raw_views
from dpobs.io.images import DecodedImage, inspect_pages, read_image

View = str | os.PathLike[str] | np.ndarray | Tensor

_GRAYSCALE_PROBE_STRIDE = 64


class ViewPair(NamedTuple):
    """Two views that agree in size, dtype, orientation and white level.

    Attributes:
        names: Identify the left and the right view in error messages.
        pixels: Both views as (H, W, C) without alpha. C is 1 if both are grayscale.
        left_image: The left view with its alpha channel and metadata.
    """

    names: tuple[str, str]
    pixels: list[np.ndarray]
    left_image: DecodedImage


def load_view(view: View, role: str) -> tuple[str, DecodedImage]:
    """Load one image.

    Args:
        view: A path, an (H, W[, C]) array or a ([C,] H, W) tensor.
        role: Identifies an array or a tensor in error messages, such as "the left view".

    Returns:
        The name to use in error messages (the path, or else `role`), and the image.

    Raises:
        DpobsError: If `view` is unreadable or a raw file, or has an unsupported shape or dtype, or non-finite values.
    """
    if isinstance(view, str | os.PathLike):
        if is_raw(Path(view)):
            raise DpobsError(f"{view}: a raw file contains both views; pass it as the only view")
        name = str(view)
        image = read_image(Path(view))
    else:
        name = role
        image = DecodedImage(_convert_to_pixels(view, role))
    _validate_values(image.pixels, name)
    return name, image


def load_view_pair(left: View, right: View | None) -> ViewPair:
    """Load both views. If `right` is None, `left` is a raw file or a two-page TIFF, or else is used for both.

    Raises:
        DpobsError: If a view is invalid, or the views do not match.
    """
    images = _read_two_view_file(Path(left)) if right is None and isinstance(left, str | os.PathLike) else None
    if images:
        left_name = str(left)
        right_name = "its second view"
        left_image, right_image = images
    else:
        left_name, left_image = load_view(left, "the left view")
        right_name, right_image = (left_name, left_image) if right is None else load_view(right, "the right view")

    left_pixels, right_pixels = drop_redundant_channels(left_image.pixels, right_image.pixels)
    if left_pixels.shape != right_pixels.shape or left_pixels.dtype != right_pixels.dtype:
        raise DpobsError(
            f"{left_name} is {_describe_pixels(left_pixels)} but {right_name} is {_describe_pixels(right_pixels)}; "
            "pass the two views of one capture"
        )
    for label, left_value, right_value in (
        ("EXIF orientations", left_image.orientation, right_image.orientation),
        ("white levels", left_image.white_level, right_image.white_level),
    ):
        if left_value != right_value:
            raise DpobsError(
                f"{left_name} and {right_name} have different {label} ({left_value} and {right_value}); "
                "save both with the same settings"
            )
    return ViewPair((left_name, right_name), [left_pixels, right_pixels], left_image)


def drop_redundant_channels(*images: np.ndarray) -> list[np.ndarray]:
    """Drop the alpha channel of (H, W, C) `images`, and keep a single channel if all of them are grayscale."""
    channel_count = 1 if all(_is_grayscale(pixels[..., :3]) for pixels in images) else 3
    return [pixels[..., :channel_count] for pixels in images]


def _read_two_view_file(path: Path) -> tuple[DecodedImage, DecodedImage] | None:
    """Return the left and right views that `path` contains, or None if it is a single image."""
    if is_raw(path):
        return read_raw_views(path)
    page_count, is_mosaic = inspect_pages(path)
    if is_mosaic:
        return read_raw_views(path)
    if page_count == 1:
        return None
    if page_count > 2:
        raise DpobsError(f"{path}: has {page_count} full-size pages; expected 2, the left and the right view")
    left, right = (read_image(path, page_index=index) for index in range(2))
    for image in (left, right):
        _validate_values(image.pixels, str(path))
    return left, right


def _validate_values(pixels: np.ndarray, name: str) -> None:
    if pixels.dtype.kind == "f":
        if not np.isfinite(pixels).all():
            raise DpobsError(f"{name}: contains NaN or infinite values")
    elif pixels.dtype not in (np.uint8, np.uint16):
        raise DpobsError(f"{name}: dtype {pixels.dtype.name} is not supported; use uint8, uint16 or float")


def _convert_to_pixels(view: np.ndarray | Tensor, role: str) -> np.ndarray:
    """Return `view` as an (H, W, C) array in native byte order."""
    if isinstance(view, Tensor):
        layout = "(C, H, W)"
        tensor = view.detach().cpu()
        if tensor.dtype == torch.bfloat16:  # NumPy has no such dtype
            tensor = tensor.float()
        pixels = (tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy()
    else:
        layout = "(H, W, C)"
        pixels = np.asarray(view)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or np.atleast_3d(pixels).shape[2] not in (1, 3, 4):
        raise DpobsError(f"{role} has shape {tuple(np.shape(view))}; expected (H, W) or {layout} with C of 1, 3 or 4")
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def _is_grayscale(pixels: np.ndarray) -> bool:
    # A few rows are enough to rule out nearly every color image, so they are compared first.
    return all(
        np.array_equal(rows[..., 0], rows[..., channel])
        for rows in (pixels[::_GRAYSCALE_PROBE_STRIDE], pixels)
        for channel in range(1, pixels.shape[2])
    )


def _describe_pixels(pixels: np.ndarray) -> str:
    height, width, channels = pixels.shape
    return f"{width}×{height} {'grayscale' if channels == 1 else 'color'} {pixels.dtype.name}"
