"""Unveil, the default model for all obstruction types."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.models.restorers.base import Branch, Mode, RestorationModel
from dpobs.registry import MODELS
from dpobs.structures import Sample
from dpobs.utils.image_ops import to_luma
from dpobs.utils.resampling import average_pool, is_cpu_inference, map_planes, upsample_bilinear

_CELL_SIZE = 16  # pixels
_BRIGHTNESS_WINDOW = 5  # cells
_PRESENCE_WINDOW = 13  # cells, a radius of about 100 px
_BRIGHTNESS_OFFSET = 0.03  # bounds the noise amplification in black regions
_MASK_THRESHOLD_LOGIT = -2.2  # opacity 0.1, the threshold of the ground-truth masks
_GATE_CLOSED_LOGIT = -5  # opacity 0.007
_GATE_OPEN_LOGIT = -3  # opacity 0.05
_MIN_VIEW_DIFFERENCE = 1e-5
_FILL_PRIOR_WEIGHT = 0.01  # weight of the coarser level's mean in `_compute_neighborhood_mean`


@MODELS.register_module()
class Unveil(RestorationModel):
    """Estimates the opacity and a correction with one network. Pixels without opacity stay exactly unchanged.

    Inputs and outputs are relative to the local brightness, which cancels the exposure and the vignetting of both
    views. The correction is an offset, which inpaints, plus gains on the image's detail, its contrast and the view
    difference, which invert the alpha blending.

    Predicts `restored` and `mask_opacity_logit`. "predict" mode adds `mask_opacity`, `mask`, and `detail_gain`, which
    is used to upsample the correction.

    Args:
        backbone: Config of a type in `BACKBONES`.
        head: Config of a type in `HEADS`.
        cues: Add two input channels: a local disparity estimate and the log magnitude of the view difference.
        gains: If False, the correction has no gain terms.
        fill: Pull pixels toward the mean of their unobstructed neighborhood. If False, flat regions keep ghosting.
        gate: Multiply the correction by a gate that closes at low opacity. If False, clear pixels may change.
        presence: Opacities (low, high). In "predict" mode, the correction fades in as the peak opacity within about
            100 px rises from low to high. Real obstructions have an opaque core, and most false positives do not.
    """

    accepts_grayscale = True
    min_size_multiple = _CELL_SIZE

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        cues: bool = True,
        gains: bool = True,
        fill: bool = True,
        gate: bool = True,
        presence: Sequence[float] | None = None,
    ) -> None:
        super().__init__({"image": 3, "left": 3, "right": 3})
        if presence is not None and not (len(presence) == 2 and 0 <= presence[0] < presence[1] <= 1):
            raise DpobsError(f"presence={presence!r} must be None or (low, high) with 0 <= low < high <= 1")
        self.use_cues = cues
        self.use_gains = gains
        self.use_fill = fill
        self.use_gate = gate
        self.presence = presence
        self.split_sizes = [1, 3]  # opacity logit, RGB offset
        if gains:
            self.split_sizes += [1, 1, 1]  # difference gain, detail gain, contrast gain
        if fill:
            self.split_sizes += [1, 1, 1]  # confidence, luma gain, chroma gain
        in_channels = 6 if cues else 4  # RGB image, view difference, two cues
        self.branch = Branch(in_channels, sum(self.split_sizes), backbone, head)

    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        image = batch["image"]
        image_luma, left_luma, right_luma = (to_luma(batch[name]) for name in ("image", "left", "right"))
        brightness = _compute_local_brightness(image_luma)
        left_brightness = _compute_local_brightness(left_luma)
        right_brightness = _compute_local_brightness(right_luma)
        difference = (batch["left"] + _BRIGHTNESS_OFFSET) / left_brightness
        difference = difference - (batch["right"] + _BRIGHTNESS_OFFSET) / right_brightness
        luma_difference = to_luma(difference)
        inputs = [(image / brightness - 1).expand(-1, 3, -1, -1), 6 * luma_difference]
        if self.use_cues:
            inputs += _compute_cues(luma_difference, left_luma / left_brightness + right_luma / right_brightness)

        # One `split`, because the backward pass of every separate slice would allocate a gradient for all channels.
        logit, offset, *coefficients = self.branch(inputs, image).split(self.split_sizes, dim=1)
        logit = 4 * logit - 2
        correction = (offset if image.shape[1] == 3 else to_luma(offset)) * brightness
        gate = self._compute_gate(logit, luma_difference)
        outputs = {"mask_opacity_logit": logit}
        if mode == "predict":
            outputs["mask_opacity"] = logit.sigmoid()
            outputs["mask"] = (3 * (logit - _MASK_THRESHOLD_LOGIT)).sigmoid()
            if self.presence:
                gate = gate * _compute_presence_gate(outputs["mask_opacity"], *self.presence)

        if self.use_gains:
            difference_gain, detail_gain, contrast_gain = coefficients[:3]
            if difference.shape[1] > image.shape[1]:
                difference = luma_difference
            correction = correction.addcmul(difference_gain * brightness, difference, value=3)
            correction = correction.addcmul(detail_gain, image - _apply_box_filter(image), value=3)
            correction = correction.addcmul(contrast_gain, image - brightness)
            if mode == "predict":
                outputs["detail_gain"] = (3 * detail_gain + contrast_gain) * gate
        if self.use_fill:
            correction = _add_fill(correction, image, logit, *coefficients[-3:])
        outputs["restored"] = image + correction * gate
        return outputs

    def _compute_gate(self, opacity_logit: Tensor, luma_difference: Tensor) -> Tensor:
        """Return the correction's weight in [0, 1]. It is 0 for identical views, which carry no disparity."""
        views_differ = luma_difference.abs().amax((1, 2, 3), keepdim=True) > _MIN_VIEW_DIFFERENCE
        if not self.use_gate:
            return views_differ.long()
        ramp = (opacity_logit - _GATE_CLOSED_LOGIT) / (_GATE_OPEN_LOGIT - _GATE_CLOSED_LOGIT)
        return ramp.clamp(0, 1) * views_differ


def _compute_local_brightness(luma: Tensor) -> Tensor:
    """Return the smooth local mean of (B, 1, H, W) `luma`, plus `_BRIGHTNESS_OFFSET`."""
    cells = average_pool(luma, _CELL_SIZE)
    cells = F.avg_pool2d(cells, _BRIGHTNESS_WINDOW, 1, _BRIGHTNESS_WINDOW // 2, count_include_pad=False)
    return upsample_bilinear(cells + _BRIGHTNESS_OFFSET, _CELL_SIZE)


def _compute_cues(view_difference: Tensor, view_sum: Tensor) -> list[Tensor]:
    """Return a local disparity estimate and the log magnitude of `view_difference`, both scaled to about [-1, 1].

    For a small disparity, the view difference is the horizontal gradient of the views' mean times the disparity.
    """
    gradient = F.pad(view_sum[..., 2:] - view_sum[..., :-2], (1, 1)) / 4
    disparity = _apply_box_filter(view_difference * gradient) / (_apply_box_filter(gradient * gradient) + 1e-4)
    return [(disparity / 3).tanh(), (view_difference.abs() + 0.003).log() / 2 + 2]


def _compute_presence_gate(opacity: Tensor, low: float, high: float) -> Tensor:
    """Return a weight that ramps from 0 to 1 as the local peak of `opacity` rises from `low` to `high`."""
    cell_peaks = F.max_pool2d(average_pool(opacity, 4), _CELL_SIZE // 4)
    peaks = F.max_pool2d(cell_peaks, _PRESENCE_WINDOW, 1, _PRESENCE_WINDOW // 2)
    return upsample_bilinear(((peaks - low) / (high - low)).clamp(0, 1), _CELL_SIZE)


def _add_fill(
    correction: Tensor, image: Tensor, opacity_logit: Tensor, confidence: Tensor, luma_gain: Tensor, chroma_gain: Tensor
) -> Tensor:
    """Add to `correction` a term that pulls the corrected image toward the mean of its unobstructed neighborhood."""
    estimate = image + correction
    weight = (4 * confidence - 2 * (opacity_logit.detach() - _GATE_OPEN_LOGIT)).sigmoid()
    residual = _compute_neighborhood_mean(estimate, weight) - _apply_box_filter(estimate)
    luma_residual = to_luma(residual)
    correction = correction.addcmul(luma_gain, luma_residual, value=3)
    if image.shape[1] == 3:
        correction = correction.addcmul(chroma_gain, residual - luma_residual, value=3)
    return correction


def _compute_neighborhood_mean(image: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted local mean of `image`. Where `weight` is near 0, coarser pyramid levels fill in."""
    pyramid = [average_pool(torch.cat([image * weight, weight], dim=1), 4)]  # strides 4, 8 and 16
    pyramid += [average_pool(pyramid[0], factor) for factor in (2, 4)]
    mean = average_pool(image, _CELL_SIZE)
    for level, scale_factor in zip(reversed(pyramid), (2, 2, 4), strict=True):
        smoothed = _apply_box_filter(level)
        weighted_sum = smoothed[:, :-1] + _FILL_PRIOR_WEIGHT * mean
        weight_sum = smoothed[:, -1:] + _FILL_PRIOR_WEIGHT
        mean = upsample_bilinear(weighted_sum / weight_sum, scale_factor)
    return mean


def _apply_box_filter(images: Tensor) -> Tensor:
    """Return the 3×3 mean. Summing slices is several times faster than `avg_pool2d`."""
    if is_cpu_inference(images):
        return map_planes(
            lambda plane, output: cv2.blur(plane, (3, 3), output, borderType=cv2.BORDER_REPLICATE),
            images,
            images.shape[2:],
        )
    # Not F.pad: Inductor fails on the backward pass of a channels-last replication pad.
    padded = torch.cat([images[..., :1], images, images[..., -1:]], dim=-1)
    row_sums = (padded[..., :-2] + padded[..., 1:-1]).add_(padded[..., 2:])
    padded = torch.cat([row_sums[..., :1, :], row_sums, row_sums[..., -1:, :]], dim=-2)
    return (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :]).div_(9)
