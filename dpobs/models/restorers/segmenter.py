"""The obstruction segmenter, which is the first stage of `SegmentThenInpaint`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.restorers.base import Branch, Mode, RestorationModel
from dpobs.registry import BACKBONES, MODELS
from dpobs.structures import Sample
from dpobs.utils.validation import validate_choice

_VIEW_CHANNELS = {"left": 1, "right": 1}
_INPUT_CHANNELS = {"image": 3} | _VIEW_CHANNELS


@MODELS.register_module()
class Segmenter(RestorationModel):
    """Segments the obstruction in a color image. Predicts `mask` and `mask_logit`.

    Args:
        backbone: Config of a type in `BACKBONES`. With a `guide`, it must take `guide_channels`.
        head: Config of a type in `HEADS`.
        guide: Config of a second backbone on the two grayscale views. Its feature pyramid guides `backbone`'s decoder.
        reads: The inputs of `backbone`, from "image", "left" and "right".
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        guide: Mapping[str, Any] | None = None,
        reads: Sequence[str] = ("image",),
    ) -> None:
        backbone_inputs = {name: _INPUT_CHANNELS[validate_choice("input", name, _INPUT_CHANNELS)] for name in reads}
        super().__init__(backbone_inputs | _VIEW_CHANNELS if guide else backbone_inputs)
        self.backbone_inputs = list(backbone_inputs)
        self.guide = BACKBONES.build(guide, in_channels=2) if guide else None
        if self.guide is not None:
            backbone = {**backbone, "guide_channels": _get_pyramid_channels(self.guide)}
        self.branch = Branch(sum(backbone_inputs.values()), 1, backbone, head)

    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        guides = []
        if self.guide is not None:
            guides.append(_compute_pyramid(self.guide, torch.cat([batch["left"], batch["right"]], dim=1)))
        inputs = [2 * batch[name] - 1 for name in self.backbone_inputs]
        logit = self.branch(inputs, inputs[0], *guides)
        return {"mask_logit": logit, "mask": logit.sigmoid()}


def _get_pyramid_channels(guide: nn.Module) -> Any:
    """Return the guide's channels per level. A plugin's plain module declares them all in `out_channels`."""
    if not hasattr(guide, "out_channels"):
        raise DpobsError(
            f"guide {type(guide).__name__} does not declare out_channels; "
            "subclass dpobs.models.backbones.Backbone and set it"
        )
    if isinstance(guide, Backbone):
        return [guide.out_channels, *guide.coarse_channels]
    return guide.out_channels


def _compute_pyramid(guide: nn.Module, views: Tensor) -> Any:
    """Return the guide's feature maps from fine to coarse. A plugin's plain module returns them directly."""
    output = guide(views)
    if isinstance(output, BackboneOutput):
        return [output.features, *output.coarse_features]
    return output
