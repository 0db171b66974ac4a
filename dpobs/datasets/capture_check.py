"""The checks of `dpobs check` that need only the files of one capture."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.alignment import compute_contrast, compute_similarity, estimate_offset
from dpobs.io.capture import Capture
from dpobs.io.disparity import estimate_disparity_sign
from dpobs.structures import Sample
from dpobs.utils.image_ops import resize, to_luma

_DIFFERENT_SCENE_SIMILARITY = 0.2  # thumbnails below this similarity show different scenes
_NOISE_CONTRAST = 0.004  # the contrast that noise alone can produce
_MAX_OFFSET_PIXELS = 0.75
_MIN_SIGN_MAGNITUDE = 0.05  # a smaller result of `estimate_disparity_sign` is inconclusive
_MIN_OBSTRUCTION_CONTRAST = 0.02  # a capture that is this close to its ground truth differs only by rounding


@dataclass
class CheckReport:
    """The result of `check_directory`.

    Attributes:
        summary: For each topic, such as "sizes", the number of captures with each property.
        problems: A one-line message for each error.
        notes: A one-line message for each inference that the user should confirm.
    """

    summary: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_capture(files: Mapping[str, Path], capture: Capture, targets: Sample, report: CheckReport) -> Tensor:
    """Add one capture to `report`, and return the (1, H, W) luma of its ground truth, or else of its image.

    Args:
        files: Its paths by role.
        capture: Its inputs.
        targets: Its canonical ground truths and masks.
        report: Receives the counts, and the problems that do not prevent further checks.

    Raises:
        DpobsError: If the files show different scenes or are misaligned.
    """
    height, width, channels = capture.source.pixels.shape
    report.summary["sizes"][f"of {width}×{height} {'grayscale' if channels == 1 else 'color'}"] += 1
    report.summary["values"][f"read as {capture.encoding}"] += 1
    image = to_luma(capture.image_encoding.to_display(capture.image))
    clean = to_luma(targets["clean"]) if "clean" in targets else None
    left = to_luma(capture.encoding.to_display(capture.left))
    right = to_luma(capture.encoding.to_display(capture.right))

    if capture.has_two_views:
        capture.require_two_views()
        report.summary["axis"][f"along {'y' if capture.transposed else 'x'}"] += 1
    if clean is None:
        if capture.has_two_views:
            report.summary["alignment"]["without ground truth"] += 1
            _count_scene_disparity_sign(left, right, report)
        return image

    clean = resize(clean, image.shape[1:])  # the mean of the clean views may be smaller than a color image
    _check_alignment(clean, image, files.get("clean") or files["clean_left"], report)
    if capture.has_two_views:
        _check_view_order(capture, left - right, image - clean, report)
    return clean


def _count_scene_disparity_sign(left: Tensor, right: Tensor, report: CheckReport) -> None:
    sign = estimate_disparity_sign(left - right, left + right)
    if abs(sign) < _MIN_SIGN_MAGNITUDE:
        label = "mostly in focus"
    elif sign > 0:
        label = "mostly nearer than focus"
    else:
        label = "mostly behind focus, or swapped"
    report.summary["sign"][label] += 1


def _check_alignment(clean: Tensor, image: Tensor, clean_path: Path, report: CheckReport) -> None:
    offset, is_reliable = estimate_offset(clean, image)
    if not is_reliable:
        if compute_similarity(clean, image) < _DIFFERENT_SCENE_SIMILARITY and compute_contrast(clean) > _NOISE_CONTRAST:
            raise DpobsError(f"{clean_path}: shows a different scene than its capture; check the file names")
        report.summary["alignment"]["with too little texture to verify"] += 1
        return
    if offset > _MAX_OFFSET_PIXELS:
        raise DpobsError(f"{clean_path}: lies {offset:.1f} px off its capture, which degrades every metric; align them")
    report.summary["alignment"]["aligned with their ground truth"] += 1


def _check_view_order(capture: Capture, view_difference: Tensor, obstruction: Tensor, report: CheckReport) -> None:
    """Detect swapped views from `obstruction` (image minus ground truth), which is always nearer than focus."""
    sign = estimate_disparity_sign(view_difference, resize(obstruction, view_difference.shape[1:]))
    if abs(sign) < _MIN_SIGN_MAGNITUDE or obstruction.abs().max() < _MIN_OBSTRUCTION_CONTRAST:
        report.summary["sign"]["with no clear sign"] += 1
    elif sign > 0:
        report.summary["sign"]["with the correct sign"] += 1
    else:
        report.summary["sign"]["with swapped views"] += 1
        report.problems.append(
            f"{capture.view_names}: the obstruction lies behind focus, so the views are swapped; rename them"
        )
