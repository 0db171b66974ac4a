"""8-bit visualizations of a capture and its restoration, and the mask of the brush strokes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO

import cv2
import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from dpobs.inference.restorer import Result
from dpobs.io.capture import Capture
from dpobs.io.disparity import estimate_disparity_map
from dpobs.io.encoding import to_uint8
from dpobs.io.images import DecodedImage
from dpobs.utils.image_ops import compute_working_size, resize, to_luma
from dpobs.viewer.schemas import Stroke

_THUMBNAIL_LONG_SIDE = 1008
_FLICKER_FRAME_MS = 300


def draw_display_image(capture: Capture, image: DecodedImage) -> np.ndarray:
    """Convert the input or a restoration of `capture` to (H, W, C) uint8 at full size, without alpha.

    A linear or dark image is brightened by a gain that depends on `capture` alone, so all of its images are comparable.
    """
    exposure = capture.image_exposure
    values = replace(capture.image_encoding, half_height=False).decode(image.pixels[..., :3])
    if exposure.needs_preview(capture.image_encoding):
        thumbnail = _downscale(capture.image)
        preview_mean = exposure.to_preview(thumbnail, capture.image_encoding).mean()
        gain = preview_mean / exposure.normalize(thumbnail).mean().clamp(min=1e-6)
        values = exposure.normalize(values).mul_(gain)
    return to_uint8(values)


def draw_strokes(capture: Capture, strokes: Sequence[Stroke]) -> np.ndarray:
    """Return an (H, W) uint8 mask with the size of the upright `capture.image`: 255 under `strokes`, and else 0."""
    mask = capture.from_canonical(np.zeros((*capture.image.shape[1:], 1), np.uint8))[..., 0]
    for stroke in strokes:
        points = np.floor([stroke.points[0], *stroke.points]).astype(np.int32)  # OpenCV draws nothing for one point
        cv2.polylines(mask, [points], isClosed=False, color=(255,), thickness=math.ceil(stroke.width))
    return mask


def draw_mask(result: Result) -> np.ndarray:
    """Return a thumbnail of the predicted mask as (H, W, 1) uint8. `result.mask` must not be None."""
    return to_uint8(_downscale(torch.as_tensor(result.mask)[None]))


def downscale_views(capture: Capture) -> list[Tensor]:
    """Return the left and right views as display-encoded (C, H, W) thumbnails in the canonical orientation."""
    views = torch.stack([_downscale(capture.left), _downscale(capture.right)])
    return list(capture.view_exposure.to_preview(views, capture.encoding))


def draw_disparity(capture: Capture, views: Sequence[Tensor]) -> np.ndarray:
    """Color-map the disparity between the views.

    Args:
        capture: Provides the output orientation.
        views: The result of `downscale_views(capture)`.

    Returns:
        (H, W, 3) uint8: red in front of the focal plane, blue behind it, and light gray in focus or without texture.
    """
    disparity = estimate_disparity_map(*map(to_luma, views))[0]
    color_limit = max(1.0, float(disparity.abs()[::3, ::3].quantile(0.99)))
    normalized = 0.5 + disparity / (2 * color_limit)
    return capture.from_canonical(colormaps["coolwarm"](normalized.numpy(), bytes=True)[..., :3])


def encode_flicker_animation(capture: Capture, views: Sequence[Tensor]) -> bytes:
    """Encode an animated PNG that alternates between the views at equal brightness.

    Args:
        capture: Provides the output orientation.
        views: The result of `downscale_views(capture)`.
    """
    left, right = views
    matched_right = right * left.mean() / right.mean().clamp(min=1e-3)
    first, second = (_to_pillow(capture.from_canonical(to_uint8(frame))) for frame in (left, matched_right))
    buffer = BytesIO()
    first.save(buffer, "PNG", save_all=True, append_images=[second], duration=_FLICKER_FRAME_MS, compress_level=0)
    return buffer.getvalue()


def encode_bitmap(pixels: np.ndarray) -> bytes:
    """Encode (H, W, 1 or 3) uint8 `pixels` as BMP. Over loopback, compression takes longer than the transfer."""
    buffer = BytesIO()
    _to_pillow(pixels).save(buffer, "BMP")
    return buffer.getvalue()


def _downscale(values: Tensor) -> Tensor:
    return resize(values, compute_working_size(values.shape[1:], _THUMBNAIL_LONG_SIDE))


def _to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
