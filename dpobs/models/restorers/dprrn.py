"""DPRRN (Li, Monno and Okutomi, BMVC 2022): per-view raindrop detection and removal, followed by fusion."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from dpobs.errors import DpobsError
from dpobs.models.restorers.base import Branch, Mode, RestorationModel
from dpobs.registry import MODELS
from dpobs.structures import Sample
from dpobs.utils.image_ops import to_luma
from dpobs.utils.validation import build_from_config, validate_choice

_VIEWS = ("left", "right")
_FUSION_INPUTS = ("mask", "restored_left", "restored_right", "restored_initial")
_INIT_STD = 0.02


@MODELS.register_module()
class DPRRN(RestorationModel):
    """Dual-pixel raindrop removal network: two detectors, two removers and a fuser, with no shared weights.

    Predicts `restored`, `restored_left`, `restored_right` and their mean `restored_initial`. With a detector, it also
    predicts `mask`, `mask_left`, `mask_right`, `mask_logit_left` and `mask_logit_right`.

    Args:
        detector: `backbone` and `head` configs of the detectors. None is the paper's ablation without detection.
        remover: `backbone` and `head` configs of the removers.
        fuser: `backbone` and `head` configs of the fuser.
        channels: 1 for grayscale or 3 for color.
        fusion_inputs: The predictions that the fuser reads, in order. The default is the paper's.
        own_view_first: Swap the views for the right detector, as in the authors' code.
    """

    def __init__(
        self,
        detector: Mapping[str, Any] | None,
        remover: Mapping[str, Any],
        fuser: Mapping[str, Any],
        channels: int = 1,
        fusion_inputs: Sequence[str] = _FUSION_INPUTS,
        own_view_first: bool = False,
    ) -> None:
        if channels not in (1, 3):
            raise DpobsError(f"channels={channels} must be 1 for grayscale or 3 for color")
        for name in fusion_inputs:
            validate_choice("fusion input", name, _FUSION_INPUTS)
        super().__init__(dict.fromkeys(_VIEWS, channels))
        self.own_view_first = own_view_first
        self.fusion_inputs = [name for name in fusion_inputs if detector or name != "mask"]

        remover_channels = channels + 1 if detector else channels
        fuser_channels = sum(1 if name == "mask" else channels for name in self.fusion_inputs)
        self.detectors = nn.ModuleDict()
        if detector:
            self.detectors.update({view: _build_branch(detector, 2 * channels, 1) for view in _VIEWS})
        self.removers = nn.ModuleDict({view: _build_branch(remover, remover_channels, channels) for view in _VIEWS})
        self.fuser = _build_branch(fuser, fuser_channels, channels)
        self.apply(_init_weights)

    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        masks = self._detect(batch)
        if mode == "loss" and all(name in masks for name in requested_outputs):
            return masks
        return masks | self._restore(batch, masks)

    def predict_color(self, batch: Sample) -> Sample:
        """Detect once on the luma, then restore every channel. Per-channel masks would cause color artifacts."""
        masks = self._detect({view: to_luma(batch[view]) for view in _VIEWS})
        channel_outputs = [
            self._restore({view: batch[view][:, [channel]] for view in _VIEWS}, masks) for channel in range(3)
        ]
        images = {name: torch.cat([outputs[name] for outputs in channel_outputs], dim=1) for name in channel_outputs[0]}
        return masks | images

    def _detect(self, batch: Sample) -> Sample:
        """Return the masks and their logits, or an empty dict if there is no detector."""
        views = {view: 2 * batch[view] - 1 for view in _VIEWS}
        masks: Sample = {}
        for view, detector in self.detectors.items():
            view_order = _VIEWS[::-1] if self.own_view_first and view == "right" else _VIEWS
            logit = detector([views[name] for name in view_order], views[view])
            masks[f"mask_logit_{view}"] = logit
            masks[f"mask_{view}"] = logit.sigmoid()
        if masks:
            masks["mask"] = torch.maximum(masks["mask_left"], masks["mask_right"])
        return masks

    def _restore(self, batch: Sample, masks: Sample) -> Sample:
        """Run the removers and the fuser, which work in [-1, 1], and return their images in [0, 1]."""
        images: Sample = {}
        for view, remover in self.removers.items():
            image = 2 * batch[view] - 1
            inputs = [image, masks[f"mask_{view}"]] if masks else [image]
            images[f"restored_{view}"] = remover(inputs, image)
        images["restored_initial"] = (images["restored_left"] + images["restored_right"]) / 2
        predictions = masks | images
        images["restored"] = self.fuser([predictions[name] for name in self.fusion_inputs], images["restored_initial"])
        return {name: (image + 1) / 2 for name, image in images.items()}


def _build_branch(config: Mapping[str, Any], in_channels: int, out_channels: int) -> Branch:
    return build_from_config(Branch, {"in_channels": in_channels, "out_channels": out_channels, **config})


def _init_weights(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
        mean = 0.0 if isinstance(module, nn.Conv2d) else 1.0
        nn.init.normal_(module.weight, mean, _INIT_STD)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
