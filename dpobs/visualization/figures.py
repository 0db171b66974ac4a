"""Figures that show samples and predictions as rows of captioned panels."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from torch import Tensor

from dpobs.io.encoding import to_uint8
from dpobs.structures import Sample
from dpobs.utils.image_ops import compute_working_size, resize

_DIFFERENCE_GAIN = 4
_CONTACT_SHEET_PANEL_SIDE = 528
_PANEL_GAP = 4
_CAPTION_HEIGHT = 24
_CAPTION_ORIGIN = (4, 17)
_FONT_SCALE = 0.55
_WHITE = 255


def draw_result_row(sample: Sample, prediction: Sample) -> np.ndarray:
    """Draw the input, predicted mask, result, ground truth and error. Panels without a prediction are omitted.

    Args:
        sample: (C, H, W) tensors in [0, 1].
        prediction: The model's outputs. Without `restored`, the ground truth panel shows the mask.

    Returns:
        An (H, W, 3) uint8 figure.
    """
    panels = {"input": sample["image"], "mask": prediction.get("mask")}
    if "restored" in prediction:
        error = (prediction["restored"] - sample["clean"]).abs().mean(0, keepdim=True)
        panels["result"] = prediction["restored"]
        panels["ground truth"] = sample["clean"]
        panels[f"error x{_DIFFERENCE_GAIN}"] = error * _DIFFERENCE_GAIN
    else:
        panels["ground truth"] = sample.get("mask")
    return draw_captioned_row(panels)


def draw_contact_sheet(samples: Sequence[Sample]) -> np.ndarray:
    """Draw one row per sample: its image, the difference of its views, its mask if any, and its ground truth.

    Returns:
        An (H, W, 3) uint8 figure.
    """
    rows = [_draw_sample_row(sample) for sample in samples]
    width = max(row.shape[1] for row in rows)
    padded_rows = [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=_WHITE) for row in rows]
    return np.vstack(padded_rows)


def draw_captioned_row(panels: Mapping[str, Tensor | None]) -> np.ndarray:
    """Draw images side by side, each below its caption.

    Args:
        panels: (1, H, W) or (3, H, W) images in [0, 1] of equal height, keyed by caption. None values are skipped.

    Returns:
        An (H, W, 3) uint8 figure.
    """
    drawn_panels = [_draw_panel(caption, image) for caption, image in panels.items() if image is not None]
    return np.hstack(drawn_panels)[:, :-_PANEL_GAP]


def _draw_sample_row(sample: Sample) -> np.ndarray:
    view_difference = (sample["left"] - sample["right"]).mean(0, keepdim=True)
    panels = {"image": sample["image"], f"left - right, x{_DIFFERENCE_GAIN}": 0.5 + _DIFFERENCE_GAIN * view_difference}
    panels |= {key: sample[key] for key in ("mask", "clean") if key in sample}
    size = compute_working_size(sample["image"].shape[1:], _CONTACT_SHEET_PANEL_SIDE)
    return draw_captioned_row({caption: resize(image, size) for caption, image in panels.items()})


def _draw_panel(caption: str, image: Tensor) -> np.ndarray:
    pixels = to_uint8(image.expand(3, -1, -1))
    pixels = np.pad(pixels, ((_CAPTION_HEIGHT, 0), (0, _PANEL_GAP), (0, 0)), constant_values=_WHITE)
    return cv2.putText(
        pixels, caption, _CAPTION_ORIGIN, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA
    )
