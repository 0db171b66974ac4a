"""Freq-DP Net's disparity branch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers import ResidualBlock
from dpobs.models.layers.correlation import correlate
from dpobs.registry import BACKBONES

_MAX_DISPARITY_STEPS = 256


@BACKBONES.register_module()
class CostVolume(Backbone):
    """Freq-DP Net's guide: 3-D convolutions over the subpixel cost volume of two views.

    The input is the left and right views, concatenated along the channels. The features are at 1/2 resolution, and the
    coarse features at 1/4, 1/8, ... Level `i` has `volume_widths[i] * len(shifts)` channels.

    Args:
        width: Channels of the half-resolution feature extractor that the views share.
        blocks: Number of residual blocks in the extractor.
        max_disparity: Largest shift, in pixels at half resolution.
        step: Distance between shifts, in pixels at half resolution.
        volume_widths: Channels of the 3-D convolutions per level.
        volume_depth: Number of 3-D convolutions per level.
    """

    output_stride = 2
    tiles_exactly = False  # a phase shift reads the entire row

    def __init__(
        self,
        in_channels: int,
        width: int = 32,
        blocks: int = 3,
        max_disparity: float = 4.0,
        step: float = 0.25,
        volume_widths: Sequence[int] = (8, 16, 32),
        volume_depth: int = 2,
    ) -> None:
        super().__init__()
        if not 0 < step <= max_disparity <= _MAX_DISPARITY_STEPS * step:
            raise DpobsError(
                f"CostVolume: max_disparity={max_disparity} must be 1 to {_MAX_DISPARITY_STEPS} times step={step}, "
                "and both must be positive"
            )
        if not volume_widths:
            raise DpobsError(f"CostVolume: volume_widths={volume_widths!r} needs at least 1 item")
        self.shifts = [index * step for index in range(round(max_disparity / step) + 1)]
        self.out_channels, *self.coarse_channels = (channels * len(self.shifts) for channels in volume_widths)
        self.size_multiple = 2 ** len(volume_widths)
        self.extractor = nn.Sequential(
            nn.Conv2d(in_channels // 2, width, 4, stride=2, padding=1, bias=False, padding_mode="replicate"),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            *(ResidualBlock(width, width, project=False) for _ in range(blocks)),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
        )
        self.stages = nn.ModuleList(
            nn.Sequential(
                _build_conv3d_block(stage_in, stage_out, stride=2 if level > 0 else 1),
                *(_build_conv3d_block(stage_out, stage_out) for _ in range(volume_depth - 1)),
            )
            for level, (stage_in, stage_out) in enumerate(pairwise([1, *volume_widths]))
        )

    def compute_costs(self, views: Tensor) -> Tensor:
        """Compute the cosine similarity of the two views' features at every shift.

        Args:
            views: (B, in_channels, H, W), the left view's channels first.

        Returns:
            (B, len(shifts), H / 2, W / 2).
        """
        features = self.extractor(torch.cat(views.chunk(2, dim=1)))
        left, right = F.normalize(features.float(), dim=1, eps=1e-4).chunk(2)
        return correlate(left, right, self.shifts)

    def forward(self, images: Tensor) -> BackboneOutput:
        volume = self.compute_costs(images)[:, None]
        pyramid = []
        for stage in self.stages:
            volume = stage(volume.contiguous(memory_format=torch.channels_last_3d))
            pyramid.append(volume.flatten(1, 2))
        return BackboneOutput(pyramid[0], coarse_features=pyramid[1:])


def _build_conv3d_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    """Build Conv3d, BatchNorm3d and ReLU. `stride` applies to height and width, not to the disparity dimension."""
    conv = nn.Conv3d(in_channels, out_channels, 3, stride=(1, stride, stride), padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(out_channels), nn.ReLU(inplace=True))
