"""Freq-DP Net's structural branch: a symmetric U-Net of fast Fourier convolutions."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers import ConvNorm, FourierBlock, FourierConv
from dpobs.models.layers.plain import to_channels_last
from dpobs.registry import BACKBONES, FUSIONS


@BACKBONES.register_module()
class FFCUNet(Backbone):
    """A U-Net of fast Fourier convolutions. The features are (B, widths[0], H, W).

    Args:
        widths: Channels per level, starting at full resolution.
        global_share: Fraction of the channels in the global stream below full resolution, in [0, 1). 0 gives an
            ordinary U-Net.
        blocks: Residual blocks per level below full resolution, in both the encoder and the decoder.
        guide_channels: Channels of the guide features at 1/2, 1/4, ... resolution.
        fusion: Config of the layer that merges the guides into the decoder. The default is `StructuralAttentionGate`.
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        global_share: float = 0.5,
        blocks: int = 1,
        guide_channels: Sequence[int] = (),
        fusion: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if len(widths) < len(guide_channels) + 2:
            raise DpobsError(
                f"FFCUNet: widths={widths!r} needs at least {len(guide_channels) + 2} items, "
                f"2 more than the {len(guide_channels)} guide levels"
            )
        if not 0 <= global_share < 1:
            raise DpobsError(f"FFCUNet: global_share={global_share} must be in [0, 1)")
        self.out_channels = widths[0]
        self.size_multiple = 2 ** (len(widths) - 1)
        self.tiles_exactly = global_share == 0

        def build_blocks(level: int) -> list[nn.Module]:
            if level == 0:
                return [FourierConv(widths[0], widths[0])]
            return [FourierBlock(widths[level], global_share) for _ in range(blocks)]

        self.encoder = nn.ModuleList([FourierConv(in_channels, widths[0])])
        for level in range(1, len(widths)):
            input_ratio = 0.0 if level == 1 else global_share
            downsample = FourierConv(widths[level - 1], widths[level], (input_ratio, global_share), stride=2)
            self.encoder.append(nn.Sequential(downsample, *build_blocks(level)))
        decoder_levels = range(len(widths) - 1)
        self.reduce = nn.ModuleList(ConvNorm(widths[level + 1], widths[level], 1) for level in decoder_levels)
        self.decoder = nn.ModuleList(nn.Sequential(*build_blocks(level)) for level in decoder_levels)
        self.fusions = nn.ModuleList(
            FUSIONS.build(fusion or {"type": "StructuralAttentionGate"}, channels=width, guide_channels=guide_width)
            for width, guide_width in zip(widths[1:], guide_channels, strict=False)
        )

    def forward(self, images: Tensor, guides: Sequence[Tensor] = ()) -> BackboneOutput:
        """Compute the features of `images`. `guides[i]` is (B, guide_channels[i], H / 2^(i+1), W / 2^(i+1))."""
        features = to_channels_last(images)
        skips = []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        for level in reversed(range(len(self.decoder))):
            upsampled = F.interpolate(self.reduce[level](features), scale_factor=2.0, mode="bilinear")
            features = self.decoder[level](upsampled + skips[level])
            if 0 < level <= len(guides):
                features = self.fusions[level - 1](features, guides[level - 1])
        return BackboneOutput(features)
