"""The inpainter, which is the second stage of `SegmentThenInpaint`."""

from collections.abc import Collection, Mapping
from typing import Any

import torch

from dpobs.models.restorers.base import Branch, Mode, RestorationModel
from dpobs.registry import MODELS
from dpobs.structures import Sample


@MODELS.register_module()
class Inpainter(RestorationModel):
    """Inpaints a color image where `mask` exceeds 0.5, and leaves all other pixels unchanged.

    Predicts the binary `hole`, the network's full output `generated`, and the composite `restored`.

    Args:
        backbone: Config of a type in `BACKBONES`.
        head: Config of a type in `HEADS`.
        erase: Zero the hole in the network's input, as LaMa does. If False, the network also receives the part of the
            scene that a defocused obstruction transmits.
    """

    def __init__(self, backbone: Mapping[str, Any], head: Mapping[str, Any], erase: bool = True) -> None:
        super().__init__({"image": 3, "mask": 1})
        self.erase = erase
        self.branch = Branch(4, 3, backbone, head)

    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        image = batch["image"]
        hole = batch["mask"] > 0.5
        input_image = image * ~hole if self.erase else image
        generated = self.branch([input_image, hole.float()], input_image)
        return {"hole": hole.float(), "generated": generated, "restored": torch.where(hole, generated, image)}
