"""Composition of the full-resolution result from a capture and its correction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpobs.inference.correction import Correction
from dpobs.inference.grain import Grain
from dpobs.inference.report import ChangeCounter
from dpobs.io.capture import Capture
from dpobs.io.decoded_image import DecodedImage
from dpobs.io.exposure import Exposure
from dpobs.utils.resampling import split_into_strips


class Composition(NamedTuple):
    """A restored image.

    Attributes:
        decoded: The image in the format of the capture.
        changes: The pixels that changed.
        predicted_changes: The pixels that would change without `strength` and `is_protected`. Without either, it is
            the same object as `changes`.
    """

    decoded: DecodedImage
    changes: ChangeCounter
    predicted_changes: ChangeCounter


@torch.no_grad()
def compose_image(
    capture: Capture, correction: Correction, model_gamma: float, strength: float, is_protected: Tensor | None
) -> Composition:
    """Apply `correction` to `capture.image` in strips, so that no full-size float image is allocated.

    A strip without a correction is only encoded.

    Args:
        model_gamma: The exponent of the tone curve in which `correction` applies.
        strength: Scales the correction, from 0 to 1.
        is_protected: (H, W), true where no pixel may change.
    """
    channel_count, *size = capture.image_shape
    exposure = capture.image_exposure
    is_normalized = exposure == Exposure(gamma=model_gamma) and capture.image_encoding.is_full_range

    def normalize(values: Tensor) -> Tensor:
        return values if is_normalized else exposure.normalize(values, model_gamma)

    grain = _estimate_grain(capture, correction, normalize)
    changes = ChangeCounter(size)
    predicted_changes = ChangeCounter(size) if strength < 1 or is_protected is not None else changes
    pixels = np.empty((*size, channel_count), capture.image_encoding.dtype)
    for rows in split_into_strips(size, capture.left.device):
        image = capture.crop_image(rows)
        strip_correction = correction.select_rows(rows)
        if not strip_correction.is_zero:
            normalized = normalize(image)
            corrected = strip_correction.apply(normalized)
            if grain is not None:
                corrected = grain.add(corrected, rows)
            if predicted_changes is not changes:
                predicted_changes.add_rows(normalized, corrected, rows)
                corrected = normalized.lerp(corrected, strength)
            if is_protected is not None:
                corrected = torch.where(is_protected[rows].to(image.device), normalized, corrected)
            changes.add_rows(normalized, corrected, rows)
            image = corrected if is_normalized else exposure.apply_change(image, normalized, corrected, model_gamma)
        pixels[rows] = capture.image_encoding.encode(image)
    return Composition(capture.wrap_pixels(pixels), changes, predicted_changes)


def _estimate_grain(capture: Capture, correction: Correction, normalize: Callable[[Tensor], Tensor]) -> Grain | None:
    grain_loss = correction.compute_grain_loss()
    if grain_loss is None:
        return None
    return Grain.estimate(
        lambda rows, columns: normalize(capture.crop_image(rows, columns)), capture.image_shape[1:], grain_loss
    )
