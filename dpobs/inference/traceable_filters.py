"""Placeholders for the filters that an export cannot trace: OpenCV's, and pooling to a dynamic size.

Each adds one node to the graph, which `onnx_filters` implements. They are valid only while
`torch.compiler.is_exporting()`.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

FILTER_DOMAIN = "dpobs.filters"
_MAX_KERNEL_RADIUS = 512


def trace_separable_filter(image: Tensor, filter_plane: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """Trace `filter_plane` on every channel of a (C, H, W) `image`. Its kernel is measured as the impulse response.

    Args:
        filter_plane: A normalized linear filter of an (H, W) float32 array, with the same symmetric kernel along both
            axes and OpenCV's default border.
    """
    impulse = np.zeros((1, 2 * _MAX_KERNEL_RADIUS + 1), np.float32)
    impulse[0, _MAX_KERNEL_RADIUS] = 1
    response = filter_plane(impulse)[0]
    radius = _MAX_KERNEL_RADIUS - int(np.flatnonzero(response)[0])
    kernel = response[_MAX_KERNEL_RADIUS - radius : _MAX_KERNEL_RADIUS + radius + 1].tolist()
    return torch.onnx.ops.symbolic(
        f"{FILTER_DOMAIN}::filter_separable",
        [image],
        {"kernel": kernel},
        dtype=image.dtype,
        shape=image.shape,
        version=1,
    )


def trace_pooling(image: Tensor, size: Sequence[int], weight_by_area: bool = False) -> Tensor:
    """Trace the average pooling of a (C, H, W) `image` to `size`, which is (height, width).

    Args:
        weight_by_area: Whether a partly covered pixel has a partial weight, as in `cv2.INTER_AREA`, rather than a
            full one, as in `F.adaptive_avg_pool2d`.
    """
    return torch.onnx.ops.symbolic(
        f"{FILTER_DOMAIN}::pool_average",
        [image, torch.full((), size[0]), torch.full((), size[1])],
        {"max_weight": 2**31 if weight_by_area else 1},
        dtype=image.dtype,
        shape=(image.shape[0], *size),
        version=1,
    )
