"""NAFNet (Chen et al., ECCV 2022): a U-Net whose only nonlinearities are products."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput, compute_level_widths
from dpobs.models.layers.plain import ChannelNorm, build_conv, build_depthwise_conv, expand_in_chunks, to_channels_last
from dpobs.registry import BACKBONES

_NORM_EPS = 1e-6


class _NAFBlock(nn.Module):
    """A spatial-mixing and a channel-mixing residual branch. Both use SimpleGate, the product of two channel halves."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial_norm = ChannelNorm(channels, _NORM_EPS)
        self.spatial_expand = build_conv(channels, 2 * channels, 1)
        self.spatial_depthwise = build_depthwise_conv(2 * channels, bias=True)
        self.attention = build_conv(channels, channels, 1)
        self.spatial_project = build_conv(channels, channels, 1)
        self.spatial_scale = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.channel_norm = ChannelNorm(channels, _NORM_EPS)
        self.channel_expand = build_conv(channels, 2 * channels, 1)
        self.channel_project = build_conv(channels, channels, 1)
        self.channel_scale = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        gated = torch.mul(
            *expand_in_chunks(self.spatial_norm(features), 2, self.spatial_expand, self.spatial_depthwise)
        )
        residual = self.spatial_project(gated * self.attention(gated.mean((2, 3), keepdim=True)))
        features = features.addcmul(residual, self.spatial_scale)

        gated = torch.mul(*expand_in_chunks(self.channel_norm(features), 2, self.channel_expand))
        return features.addcmul(self.channel_project(gated), self.channel_scale)


@BACKBONES.register_module()
class NAFNet(Backbone):
    """Nonlinear activation free network. The defaults are the authors' smaller SIDD model.

    The features are (B, width, H, W).

    Args:
        width: Channels at full resolution. They double with every level.
        encoder_blocks: Blocks per encoder level, from fine to coarse.
        middle_blocks: Blocks at the bottleneck.
        decoder_blocks: Blocks per decoder level, from coarse to fine.
    """

    tiles_exactly = False  # channel attention uses global average pooling

    def __init__(
        self,
        in_channels: int,
        width: int = 32,
        encoder_blocks: Sequence[int] = (2, 2, 4, 8),
        middle_blocks: int = 12,
        decoder_blocks: Sequence[int] = (2, 2, 2, 2),
    ) -> None:
        super().__init__()
        if len(encoder_blocks) != len(decoder_blocks):
            raise DpobsError(
                f"NAFNet: encoder_blocks={encoder_blocks!r} and decoder_blocks={decoder_blocks!r} "
                "must have the same length"
            )
        self.out_channels = width
        self.size_multiple = 2 ** len(encoder_blocks)
        widths = compute_level_widths(width, len(encoder_blocks))
        self.stem = build_conv(in_channels, width)
        self.encoder = nn.ModuleList(map(_build_stage, widths, encoder_blocks, strict=True))
        self.downsample = nn.ModuleList(nn.Conv2d(fine, 2 * fine, 2, stride=2) for fine in widths)
        self.middle = _build_stage(width * self.size_multiple, middle_blocks)
        self.upsample = nn.ModuleList(build_conv(2 * fine, 4 * fine, 1, bias=False) for fine in reversed(widths))
        self.decoder = nn.ModuleList(map(_build_stage, reversed(widths), decoder_blocks, strict=True))

    def forward(self, images: Tensor) -> BackboneOutput:
        features = self.stem(to_channels_last(images))
        skips = []
        for stage, downsample in zip(self.encoder, self.downsample, strict=True):
            skips.append(stage(features))
            features = downsample(skips[-1])
        features = self.middle(features)
        for upsample, stage in zip(self.upsample, self.decoder, strict=True):
            features = stage(F.pixel_shuffle(upsample(features), 2) + skips.pop())
        return BackboneOutput(features)


def _build_stage(channels: int, block_count: int) -> nn.Module:
    return nn.Sequential(*(_NAFBlock(channels) for _ in range(block_count)))
