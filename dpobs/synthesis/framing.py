"""Positioning a scene in the camera's virtual frame, and cropping it."""

from typing import NamedTuple

import cv2
import numpy as np

from dpobs.optics import Camera, Window
from dpobs.structures import Shift, Size

# Drops minify the scene several times, so refraction samples a thumbnail of the frame.
_THUMBNAIL_WIDTH = 200

_ZOOM_RANGE = (0.6, 1.3)
_TRANSPOSE_PROBABILITY = 0.4
_CHANNEL_SHUFFLE_PROBABILITY = 0.3


class Scene(NamedTuple):
    """A clean scene at the frame's resolution.

    Args:
        pixels: (H, W, V * C) gamma-encoded uint16.
        thumbnail: A downsampled copy of `pixels`.
        view_count: V: 1 for a photo, 2 for a real dual-pixel pair, and 3 for a pair with its color image.
    """

    pixels: np.ndarray
    thumbnail: np.ndarray
    view_count: int


class SceneCrop(NamedTuple):
    """The scene data of one sample.

    Args:
        window: The crop's position in the frame, without the margin.
        pixels: (V, C, H + 2m, W + 2m) uint16, covering `window` and a margin m.
        thumbnail: (V, C, h, w) uint16, covering the whole frame.
    """

    window: Window
    pixels: np.ndarray
    thumbnail: np.ndarray


def fit_scene(pixels: np.ndarray, view_count: int, camera: Camera) -> Scene:
    """Downsample a scene to the smallest size that covers the camera's frame. Smaller scenes keep their size.

    Args:
        pixels: (H, W, V * C) gamma-encoded uint16.
        view_count: V; see `Scene`.
        camera: Defines the frame size.
    """
    height, width = pixels.shape[:2]
    cover_scale = max(camera.width / width, camera.size.height / height)
    pixels = _resize_pixels(pixels, min(1, cover_scale))
    return Scene(pixels, _resize_pixels(pixels, _compute_thumbnail_scale(camera)), view_count)


def augment_photo(rng: np.random.Generator, photo: Scene) -> Scene:
    """Randomly zoom, transpose and channel-shuffle a single-view scene, so that a long run cannot memorize it."""
    scale = np.exp(rng.uniform(*np.log(_ZOOM_RANGE)))
    transpose = rng.random() < _TRANSPOSE_PROBABILITY
    channel_order = np.arange(photo.pixels.shape[2])
    if rng.random() < _CHANNEL_SHUFFLE_PROBABILITY:
        channel_order = rng.permutation(channel_order)
    pixels = _resize_pixels(photo.pixels, scale, channel_order)
    thumbnail = _resize_pixels(photo.thumbnail, scale, channel_order)
    if transpose:
        pixels = pixels.swapaxes(0, 1)
        thumbnail = thumbnail.swapaxes(0, 1)
    return Scene(pixels, thumbnail, view_count=1)


def sample_crop(
    rng: np.random.Generator, scene: Scene, camera: Camera, region: Size, crop: Size, margin: int, shift: Shift = (0, 0)
) -> SceneCrop:
    """Take a random crop from the center region of the frame. A scene that is too small is mirror-padded.

    A real pair stays centered in the frame, since its blur and vignetting depend on the position. A photo is
    positioned at random, so that all of its content is seen at all field positions.

    Args:
        rng: The source of randomness.
        scene: The scene to crop.
        camera: Defines the frame size.
        region: The size of the center region.
        crop: The size of the crop.
        margin: Additional pixels on each side of the crop.
        shift: The (x, y) translation of the scene in the frame, in pixels. The window does not move.
    """
    # All arrays are (x, y) pairs in pixels, and origins are relative to the frame.
    frame_size = np.array(camera.size)
    scene_size = np.array(scene.pixels.shape[1::-1])
    crop_size = np.array(crop)
    is_real_pair = scene.view_count > 1

    region_size = np.minimum(region, scene_size) if is_real_pair else np.array(region)
    region_origin = (frame_size - np.maximum(region_size, crop_size)) // 2
    crop_origin = region_origin + rng.integers(0, np.maximum(region_size - crop_size, 0) + 1)
    if is_real_pair:
        scene_origin = (frame_size - scene_size) // 2
    else:
        slack = scene_size - crop_size
        scene_origin = crop_origin - rng.integers(np.minimum(slack, 0), np.maximum(slack, 0) + 1)
    scene_origin = scene_origin + shift

    pixels = _crop_mirrored(scene.pixels, scene.view_count, crop_origin - scene_origin - margin, crop_size + 2 * margin)
    scale = _compute_thumbnail_scale(camera)
    thumbnail_start, thumbnail_size = np.rint(np.array([-scene_origin, frame_size]) * scale).astype(int)
    thumbnail = _crop_mirrored(scene.thumbnail, scene.view_count, thumbnail_start, thumbnail_size)
    return SceneCrop(Window(int(crop_origin[0]), int(crop_origin[1]), *crop), pixels, thumbnail)


def _compute_thumbnail_scale(camera: Camera) -> float:
    return min(1, _THUMBNAIL_WIDTH / camera.width)


def _resize_pixels(pixels: np.ndarray, scale: float, channel_order: np.ndarray | None = None) -> np.ndarray:
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    interpolation = cv2.INTER_AREA if scale <= 1 else cv2.INTER_CUBIC
    planes = [cv2.resize(plane, size, interpolation=interpolation) for plane in cv2.split(pixels)]
    if channel_order is not None:
        planes = [planes[index] for index in channel_order]
    return np.stack(planes, axis=-1)


def _crop_mirrored(pixels: np.ndarray, view_count: int, start: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Crop (H, W, V * C) `pixels` to (V, C, h, w), with unlimited mirror padding. `start` and `size` are (x, y)."""
    rows, _ = _mirror_indices(start[1], size[1], pixels.shape[0])
    columns, is_mirrored = _mirror_indices(start[0], size[0], pixels.shape[1])
    pixels = pixels.take(rows, axis=0).take(columns, axis=1)
    views = pixels.transpose(2, 0, 1).reshape(view_count, -1, *pixels.shape[:2])
    if view_count == 1:
        return views
    # Mirroring along x negates the disparity, so the left and right views are swapped in mirrored columns.
    swapped = views[[1, 0, 2][:view_count]]
    return np.where(is_mirrored, swapped, views)


def _mirror_indices(start: int, count: int, axis_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` indices from `start`, reflected into [0, axis_length), and which of them are mirrored."""
    indices = np.arange(start, start + count) % (2 * axis_length)
    is_mirrored = indices >= axis_length
    return np.where(is_mirrored, 2 * axis_length - 1 - indices, indices), is_mirrored
