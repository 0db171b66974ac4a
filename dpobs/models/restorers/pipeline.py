"""The two-stage restorer: segmentation followed by inpainting."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
import torch.nn.functional as F

from dpobs.errors import DpobsError
from dpobs.models.restorers.base import Mode, RestorationModel
from dpobs.registry import MODELS
from dpobs.structures import Sample


@MODELS.register_module()
class SegmentThenInpaint(RestorationModel):
    """Segments the obstruction, then inpaints it. Predicts the outputs of both models.

    The inpainter trains on predicted masks, with the segmenter frozen.

    Args:
        segmenter: Config of a model that predicts `mask`.
        inpainter: Config of a model that reads `mask`.
        threshold: Mask value above which a pixel belongs to the hole, in (0, 1).
        dilation: Radius in pixels by which the hole is dilated.
    """

    def __init__(
        self, segmenter: Mapping[str, Any], inpainter: Mapping[str, Any], threshold: float = 0.5, dilation: int = 0
    ) -> None:
        if not (0 < threshold < 1 and dilation >= 0):
            raise DpobsError(
                f"SegmentThenInpaint: threshold={threshold} must be in (0, 1), and dilation={dilation} at least 0"
            )
        segmenter_model = MODELS.build(segmenter)
        inpainter_model = MODELS.build(inpainter)
        inpainter_inputs = {name: channels for name, channels in inpainter_model.inputs.items() if name != "mask"}
        super().__init__(segmenter_model.inputs | inpainter_inputs)
        self.segmenter = segmenter_model
        self.inpainter = inpainter_model
        self.threshold = threshold
        self.dilation = dilation

    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        if mode == "loss" and set(requested_outputs) <= {"mask", "mask_logit"}:
            return self.segmenter(batch, "predict")  # some models compute `mask` only in this mode
        with torch.no_grad():
            masks = self.segmenter.eval()(batch, "predict")
            self.segmenter.train(self.training)
        hole = (masks["mask"] > self.threshold).float()
        hole = F.max_pool2d(hole, 2 * self.dilation + 1, stride=1, padding=self.dilation)
        return masks | self.inpainter(batch | {"mask": hole}, "predict")
