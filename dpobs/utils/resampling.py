"""Pooling and resizing for inference. On the CPU, these kernels are 3 to 10 times faster than torch's.

Each function equals a torch operation up to rounding, and calls that operation unless `is_cpu_inference` holds. So
training, other devices and traced graphs are not affected.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.utils.image_ops import resize

_STRIP_PIXEL_COUNT = 2**18


def is_cpu_inference(values: Tensor) -> bool:
    """Return whether `values` is a float32 CPU tensor, and neither autograd nor a tracer records operations."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return values.is_cpu and values.dtype == torch.float32


def map_planes(kernel: Callable[[np.ndarray, np.ndarray], object], images: Tensor, size: Sequence[int]) -> Tensor:
    """Call `kernel(plane, output)` on every plane of (..., H, W) CPU `images`, and return the (..., *size) outputs."""
    outputs = images.new_empty(*images.shape[:-2], *size)
    input_array = images.detach().numpy()
    output_array = outputs.numpy()
    for index in np.ndindex(images.shape[:-2]):
        kernel(input_array[index], output_array[index])
    return outputs


def resize_planes(images: Tensor, size: Sequence[int], interpolation: int) -> Tensor:
    """Resize (..., H, W) CPU `images` to `size` (height, width) with an `interpolation` of OpenCV."""
    return map_planes(
        lambda plane, output: cv2.resize(plane, (size[1], size[0]), output, interpolation=interpolation), images, size
    )


def transpose_planes(images: Tensor) -> Tensor:
    """Compute `images.mT.contiguous()`."""
    if not is_cpu_inference(images):
        return images.mT.contiguous()
    return map_planes(cv2.transpose, images, images.mT.shape[-2:])


def average_pool(images: Tensor, stride: int) -> Tensor:
    """Compute `F.avg_pool2d(images, stride)`."""
    if not is_cpu_inference(images):
        return F.avg_pool2d(images, stride)
    height, width = (side // stride for side in images.shape[-2:])
    return resize_planes(images[..., : height * stride, : width * stride], (height, width), cv2.INTER_AREA)


def upsample_bilinear(images: Tensor, factor: int) -> Tensor:
    """Upsample (B, C, H, W) `images` bilinearly by `factor`."""
    if not is_cpu_inference(images):
        return F.interpolate(images, scale_factor=float(factor), mode="bilinear")
    return resize_planes(images, [factor * side for side in images.shape[2:]], cv2.INTER_LINEAR)


def resample(image: Tensor, size: Sequence[int], rows: slice = slice(None)) -> Tensor:
    """Compute `resize(image, size)[:, rows]`. On the CPU, only those rows are computed.

    Args:
        image: (C, H, W).
        size: The (height, width) of the whole resized image.
        rows: Consecutive rows of it.
    """
    if not is_cpu_inference(image) or tuple(image.shape[1:]) == tuple(size):
        return resize(image, size)[:, rows]
    indices, weights = (taps[rows] for taps in _compute_taps(image.shape[1], size[0]))
    source_rows = find_source_rows(image.shape[1], size[0], rows)
    indices = indices - source_rows.start
    source = image[:, source_rows]
    if size[1] >= image.shape[2]:
        widened = resize_planes(source, (source.shape[1], size[1]), cv2.INTER_LINEAR)
        return _combine_rows(widened, indices, weights)
    columns = transpose_planes(_combine_rows(source, indices, weights))
    return transpose_planes(_combine_rows(columns, *_compute_taps(image.shape[2], size[1])))


def find_source_rows(input_height: int, output_height: int, rows: slice) -> slice:
    """Return the rows of its input that `resample` reads for `rows` of its output."""
    indices = _compute_taps(input_height, output_height)[0][rows]
    return slice(int(indices[0, 0]), int(indices[-1, -1]) + 1)


def split_into_strips(size: Sequence[int], device: torch.device) -> Iterator[slice]:
    """Yield the row ranges in which to process an image of `size` (height, width), so that they stay in the cache.

    On other devices than the CPU, there is one range.
    """
    height, width = size
    strip_height = math.ceil(_STRIP_PIXEL_COUNT / width) if device.type == "cpu" else height
    for top in range(0, height, strip_height):
        yield slice(top, min(top + strip_height, height))


@lru_cache(maxsize=32)
def _compute_taps(input_length: int, output_length: int) -> tuple[Tensor, Tensor]:
    """Return the (output_length, tap count) ascending indices and the weights of `resize`'s triangle filter."""
    scale = input_length / output_length
    radius = max(scale, 1)
    centers = (np.arange(output_length)[:, None] + 0.5) * scale - 0.5
    indices = np.floor(centers - radius).astype(np.int64) + 1 + np.arange(math.ceil(2 * radius))
    weights = (radius - np.abs(indices - centers)).clip(min=0) * ((indices >= 0) & (indices < input_length))
    weights /= weights.sum(1, keepdims=True)
    return torch.from_numpy(indices.clip(0, input_length - 1)), torch.from_numpy(weights.astype(np.float32))


def _combine_rows(image: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Return the (C, len(indices), W) weighted sums of rows of a (C, H, W) `image`, which a bag sums in one pass."""
    channel_count, height, width = image.shape
    flat_indices = (indices + height * torch.arange(channel_count)[:, None, None]).flatten(0, 1)
    table = image.detach().contiguous().view(-1, width)
    sums = F.embedding_bag(flat_indices, table, mode="sum", per_sample_weights=weights.repeat(channel_count, 1))
    return sums.view(channel_count, -1, width)
