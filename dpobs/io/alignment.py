"""Comparison of the images of a dataset: their offset and scene similarity."""

import math

import cv2
import torch.nn.functional as F
from torch import Tensor

_THUMBNAIL_SIDE = 32
_MIN_PHASE_CORRELATION_SIDE = 32
_MIN_RELIABLE_PEAK = 0.1


def compute_thumbnail(image: Tensor) -> Tensor:
    """Compute a high-pass thumbnail for comparing scenes.

    Args:
        image: (C, H, W).

    Returns:
        (1, 32, 32) with unit L2 norm. The inner product of two thumbnails of one scene is close to 1.
    """
    detail = _extract_coarse_detail(image)
    return detail / (detail.norm() + 1e-6)


def compute_contrast(image: Tensor) -> float:
    """Return the standard deviation of a (C, H, W) image's thumbnail before normalization.

    Near 0, the thumbnail carries no information about the scene.
    """
    return float(_extract_coarse_detail(image).std())


def compute_similarity(first: Tensor, second: Tensor) -> float:
    """Correlate the thumbnails of two (C, H, W) images, which may differ in size and brightness.

    Returns:
        A value in [-1, 1]: close to 1 for the same scene and close to 0 for unrelated scenes.
    """
    return float((compute_thumbnail(first) * compute_thumbnail(second)).sum())


def estimate_offset(first: Tensor, second: Tensor) -> tuple[float, bool]:
    """Estimate the translation between two (1, H, W) images by phase correlation.

    Returns:
        The length of the translation in pixels, and whether the correlation peak is high enough to rely on.
    """
    if min(first.shape[1:]) < _MIN_PHASE_CORRELATION_SIDE:
        return 0, False
    first_plane = first[0].numpy().copy()
    second_plane = second[0].numpy().copy()
    window = cv2.createHanningWindow(first_plane.shape[::-1], cv2.CV_32F)
    shift, peak = cv2.phaseCorrelate(first_plane, second_plane, window)
    return math.hypot(*shift), peak > _MIN_RELIABLE_PEAK


def _extract_coarse_detail(image: Tensor) -> Tensor:
    thumbnail = F.adaptive_avg_pool2d(image, _THUMBNAIL_SIDE).mean(0, keepdim=True)
    # The high-pass filter removes vignetting, which would correlate at every rotation and between any two scenes.
    return thumbnail - F.avg_pool2d(thumbnail, 5, stride=1, padding=2, count_include_pad=False)
