"""Registration of a color image to the views of its capture, and detection of files that show another scene.

An exhaustive search over zoom and shift on the coarsest level of a pyramid gives candidates, and Gauss-Newton
iterations refine them from coarse to fine. OpenCV's ECC has no model of lens distortion, and keypoints are ambiguous on
a fence and missing in a defocused scene.
"""

import math
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.pyramid import (
    Level,
    compute_level_scales,
    compute_log_plane,
    get_size,
    has_texture,
    scale_size,
    search_shift,
)
from dpobs.io.warp import PARAMETER_PRIORS, Warp
from dpobs.structures import Size

_ASPECT_TOLERANCE = 0.02  # sensors have a few spare rows
_SEARCH_SCALES = 1.03 ** np.arange(-6, 6)
_SEARCH_MARGIN = 0.06  # of the long side
_CANDIDATE_COUNT = 3
_MIN_COARSE_CONTRAST = 0.3  # relative to the finest level; below it, the coarsest level may hold only aliasing
_BLOCK_SIDE = 8
_MAX_ITERATIONS = 6
_CONVERGED_STEP = 0.05  # root mean square, in pixels of the level
_RESIDUAL_VARIANCE = 0.05  # of a block's mean; weighs the data against `PARAMETER_PRIORS`

# Thresholds on the correlation of two levels. benchmarks/geometry.py prints its distribution.
_CERTAIN_CORRELATION = 0.9  # ends the search
_MIN_IMAGE_CORRELATION = 0.4
_MIN_VIEW_CORRELATION = 0.25
_MIN_WARP_GAIN = 0.005  # over the unwarped views; an offset of about 0.15 px on the finest level
_MIN_CANDIDATE_GAIN = 0.02  # over a more plausible candidate; the periods of a fence correlate equally
_MIN_ROTATION_GAIN = 0.1


class Registration(NamedTuple):
    """The geometric relation of a color image to its views.

    Attributes:
        rotation_count: The counterclockwise 90° rotations that orient the image like the views.
        warp: Aligns the views with the rotated image.
        correlation: Of the image and the warped views, at most 1. It is 0 for images that are too small to compare.
    """

    rotation_count: int
    warp: Warp
    correlation: float


def require_same_scene(left: Tensor, right: Tensor, view_names: str) -> None:
    """Raise `DpobsError` if two (C, H, W) views of one size have texture and are uncorrelated at any disparity."""
    size = get_size(left)
    scales = compute_level_scales(size)
    if not scales:
        return
    log_planes = [compute_log_plane([view], scale_size(size, scales[-1])) for view in (left, right)]
    left_level, right_level = (Level(plane, scale_size(size, scales[0])) for plane in log_planes)
    margin = math.ceil(_SEARCH_MARGIN * max(left_level.size))
    correlation = search_shift(left_level.detail, right_level.detail, margin)[0].max()
    if correlation < _MIN_VIEW_CORRELATION and has_texture(left_level, right_level):
        raise DpobsError(
            f"{view_names} show different scenes (correlation {correlation:.2f}, expected at least "
            f"{_MIN_VIEW_CORRELATION}); pass the two views of one capture"
        )


def register_image(image: Tensor, left: Tensor, right: Tensor, image_name: str) -> Registration:
    """Estimate the rotation of `image` and the warp of the views that align them.

    An image that is aligned, or has too little texture to tell, is taken for a centered crop of the views.

    Args:
        image: (C, H, W) at any resolution, exposure and tone curve.
        left: (C, H, W).
        right: Like `left`.
        image_name: Identifies `image` in error messages.

    Raises:
        DpobsError: If `image` has texture that no warp in the search range matches with the views.
    """
    view_size = get_size(left)
    image_sizes = [get_size(image), get_size(image.mT)] * 2  # by rotation count
    crop_sizes = [_fit_crop(size, view_size) for size in image_sizes]
    rotation_counts = sorted(range(4), key=lambda count: -math.prod(crop_sizes[count]))
    first_count = rotation_counts[0]
    default = Registration(first_count, Warp(view_size, crop_sizes[first_count]), 0)
    image_resolution = image_sizes[first_count].width / default.warp.size.width
    scales = compute_level_scales(default.warp.size, max_scale=image_resolution)
    if not scales:
        return default

    view_plane = compute_log_plane([left, right], scale_size(view_size, scales[-1]))
    view_levels = [Level(view_plane, scale_size(view_size, scale)) for scale in scales]
    image_plane = compute_log_plane([image], scale_size(get_size(image), scales[-1] / image_resolution))

    best = default
    is_textured = False
    for count in rotation_counts:
        rotated_plane = np.ascontiguousarray(np.rot90(image_plane, count))
        level_pairs = [
            _LevelPair(view_level, Level(rotated_plane, scale_size(crop_sizes[count], scale)))
            for view_level, scale in zip(view_levels, scales, strict=True)
        ]
        if count == first_count:
            is_textured = has_texture(*level_pairs[0])
        elif not compute_level_scales(crop_sizes[count], max_scale=scales[0]):
            continue
        warp, correlation = _estimate_warp(level_pairs, Warp(view_size, crop_sizes[count]))
        if count == first_count or correlation > best.correlation + _MIN_ROTATION_GAIN:
            best = Registration(count, warp, correlation)
        if best.correlation > _CERTAIN_CORRELATION:
            break

    if best.correlation >= _MIN_IMAGE_CORRELATION:
        return best
    if is_textured:
        raise DpobsError(
            f"{image_name}: does not show the scene of the views (correlation {best.correlation:.2f}, expected at "
            f"least {_MIN_IMAGE_CORRELATION}); pass the image of the same capture, not mirrored, stretched or zoomed "
            "by more than 15%"
        )
    return default._replace(correlation=best.correlation)


class _LevelPair(NamedTuple):
    """The views and the image at one scale."""

    views: Level
    image: Level

    def warp_views(self, warp: Warp) -> np.ndarray:
        map_x, map_y = warp.compute_maps(self.views.size, self.image.size)
        return cv2.remap(self.views.detail, map_x, map_y, cv2.INTER_LINEAR)

    def correlate(self, warp: Warp) -> float:
        """Return the normalized correlation of the image and the warped views, where they overlap."""
        warped = self.warp_views(warp)
        image = self.image.detail * (warped != 0)
        return float(np.vdot(warped, image)) / (cv2.norm(warped) * cv2.norm(image) + 1e-6)

    def refine(self, warp: Warp) -> Warp:
        """Run Gauss-Newton iterations, with a prior that keeps the parameters that the texture does not determine."""
        image = self.image.detail
        grid_size = scale_size(self.image.size, 1 / _BLOCK_SIDE)
        pixels_per_unit = warp.half_diagonal * self.image.size.width / warp.size.width
        jacobian = pixels_per_unit * warp.compute_jacobian(grid_size).reshape(len(PARAMETER_PRIORS), 2, -1)

        def average_blocks(plane: np.ndarray) -> np.ndarray:
            return cv2.resize(cv2.blur(plane, (_BLOCK_SIDE, _BLOCK_SIDE)), grid_size).ravel()

        gradients = [cv2.Sobel(image, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0)]
        xx, xy, yy = (average_blocks(gradients[row] * gradients[column]) for row, column in ((0, 0), (0, 1), (1, 1)))
        projected_jacobian = np.einsum("abn,pbn->pan", [[xx, xy], [xy, yy]], jacobian)
        image_energy = average_blocks(image * image)
        precision = _RESIDUAL_VARIANCE / PARAMETER_PRIORS**2
        initial_parameters = warp.parameters
        for _ in range(_MAX_ITERATIONS):
            warped = self.warp_views(warp)
            # Blocks that do not correlate (noise, clipped highlights, no overlap) get no weight.
            energy = np.sqrt(np.abs(average_blocks(warped * warped) * image_energy)) + 1e-3
            weights = np.maximum(average_blocks(warped * image) / energy, 0) ** 2
            residual = (image - warped) * (warped != 0)
            errors = np.stack([average_blocks(gradient * residual) for gradient in gradients])
            weighted_jacobian = (jacobian * weights).reshape(len(jacobian), -1)
            hessian = weighted_jacobian @ projected_jacobian.reshape(len(jacobian), -1).T + np.diag(precision)
            descent = weighted_jacobian @ errors.ravel() - precision * (warp.parameters - initial_parameters)
            step = np.linalg.solve(hessian, descent)
            warp = replace(warp, parameters=warp.parameters + step)
            if np.mean(np.tensordot(step, jacobian, 1) ** 2) < _CONVERGED_STEP**2:
                break
        return warp


def _fit_crop(image_size: Size, view_size: Size) -> Size:
    """Return the largest size within `view_size` that has the aspect ratio of `image_size`."""
    ratios = (view_size.width / image_size.width, view_size.height / image_size.height)
    rounding_error = 2 / min(*image_size, *view_size)  # either size may be off by a pixel
    if max(ratios) / min(ratios) - 1 < _ASPECT_TOLERANCE + rounding_error:
        return view_size
    return scale_size(image_size, min(ratios))


def _estimate_warp(level_pairs: list[_LevelPair], default: Warp) -> tuple[Warp, float]:
    """Return the best warp, which is `default` unless another is clearly better, and its correlation."""
    coarsest, finest = level_pairs[0], level_pairs[-1]
    warp = _estimate_coarse_warp(level_pairs[:2], default)
    reliable_pair = coarsest
    for pair in level_pairs[1:]:
        if pair.correlate(warp) < _MIN_IMAGE_CORRELATION / 2:  # noise dominates, or the scenes differ
            break
        warp = pair.refine(warp)
        reliable_pair = pair
    correlation = reliable_pair.correlate(warp)
    default_correlation = reliable_pair.correlate(default)
    if correlation < default_correlation + _MIN_WARP_GAIN:
        warp, correlation = default, default_correlation

    # A fine mesh before a uniform scene is not resolved on the coarsest level.
    may_be_aliased = coarsest.image.contrast < _MIN_COARSE_CONTRAST * finest.image.contrast
    if may_be_aliased and finest.correlate(warp) < _CERTAIN_CORRELATION:
        finer_warp, finer_correlation = _estimate_warp(level_pairs[1:], default)
        if finest.correlate(finer_warp) > finest.correlate(warp) + _MIN_CANDIDATE_GAIN:
            return finer_warp, finer_correlation
    return warp, max(correlation, coarsest.correlate(warp))


def _estimate_coarse_warp(level_pairs: list[_LevelPair], default: Warp) -> Warp:
    """Refine `default` and the results of a search on the first level, and return the best over all `level_pairs`."""

    def score_warp(warp: Warp) -> float:
        return fmean(pair.correlate(warp) for pair in level_pairs)

    coarsest = level_pairs[0]
    best_warp = coarsest.refine(default)
    best_score = score_warp(best_warp)
    if best_score + _MIN_CANDIDATE_GAIN >= 1:
        return best_warp
    for warp in map(coarsest.refine, _search_candidates(coarsest, default)):
        score = score_warp(warp)
        if score > best_score + _MIN_CANDIDATE_GAIN:
            best_warp, best_score = warp, score
    return best_warp


def _search_candidates(pair: _LevelPair, default: Warp) -> list[Warp]:
    """Return the zooms and shifts with the highest correlation, in descending order."""
    margin = math.ceil(_SEARCH_MARGIN * max(pair.views.size))
    view_pixels_per_pixel = default.view_size.width / pair.views.size.width
    candidates = []
    for scale in _SEARCH_SCALES:
        template = cv2.resize(pair.image.detail, scale_size(pair.image.size, scale))
        correlations, center = search_shift(pair.views.detail, template, margin)
        _, correlation, _, location = cv2.minMaxLoc(correlations)
        shift_x, shift_y = (location - center) * view_pixels_per_pixel
        candidates.append((correlation, default.with_similarity(scale, shift_x, shift_y)))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [warp for _, warp in candidates[:_CANDIDATE_COUNT]]
