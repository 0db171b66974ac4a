"""Restormer (Zamir et al., CVPR 2022): a U-Net of transformer blocks that attend across channels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput, compute_level_widths
from dpobs.models.layers.plain import ChannelNorm, build_conv, build_depthwise_conv, expand_in_chunks, to_channels_last
from dpobs.registry import BACKBONES

_NORM_EPS = 1e-5


class _ChannelAttention(nn.Module):
    """Multi-Dconv head transposed attention (MDTA)."""

    def __init__(self, channels: int, head_count: int) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(head_count, 1, 1))
        self.expand = build_conv(channels, 3 * channels, 1, bias=False)
        self.depthwise = build_depthwise_conv(3 * channels, bias=False)
        self.project = build_conv(channels, channels, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        head_count = len(self.temperature)
        query, key, value = (chunk.flatten(2) for chunk in expand_in_chunks(features, 3, self.expand, self.depthwise))
        # Sums over all pixels need float32. Normalizing the C×C product is cheaper than normalizing its C×HW factors.
        with torch.autocast(features.device.type, enabled=False):
            query = query.float()
            key = key.float()
            query_norms = _compute_row_norms(query)
            key_norms = _compute_row_norms(key)
            cosines = query @ key.mT / query_norms / key_norms.mT
            cosines = cosines.unflatten(2, (head_count, -1)).unflatten(1, (head_count, -1))
            attention = (torch.einsum("bhihj->bhij", cosines) * self.temperature).softmax(-1)
        # Attention and the output projection are both linear in the channels, so they are fused into one matrix.
        projection = self.project.weight.view(features.shape[1], head_count, -1)
        fused = torch.einsum("ohi,bhij->bhjo", projection, attention)
        return (value.mT @ fused.flatten(1, 2)).mT.unflatten(2, features.shape[2:])


class _GatedFeedForward(nn.Module):
    """Gated-Dconv feed-forward network (GDFN)."""

    def __init__(self, channels: int, expansion: float) -> None:
        super().__init__()
        hidden_channels = int(channels * expansion)
        self.expand = build_conv(channels, 2 * hidden_channels, 1, bias=False)
        self.depthwise = build_depthwise_conv(2 * hidden_channels, bias=False)
        self.project = build_conv(hidden_channels, channels, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        gate, value = expand_in_chunks(features, 2, self.expand, self.depthwise)
        return self.project(F.gelu(gate) * value)


class _TransformerBlock(nn.Module):
    def __init__(self, channels: int, head_count: int, expansion: float, norm_bias: bool) -> None:
        super().__init__()
        self.attention_norm = ChannelNorm(channels, _NORM_EPS, norm_bias)
        self.attention = _ChannelAttention(channels, head_count)
        self.feed_forward_norm = ChannelNorm(channels, _NORM_EPS, norm_bias)
        self.feed_forward = _GatedFeedForward(channels, expansion)

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.attention(self.attention_norm(features))
        return features + self.feed_forward(self.feed_forward_norm(features))


@BACKBONES.register_module()
class Restormer(Backbone):
    """A U-Net of channel-attention transformer blocks. The defaults are the authors'.

    The features are (B, 2 * width, H, W).

    Args:
        width: Channels at full resolution, an even number. They double with every level.
        blocks: Transformer blocks per level, starting at full resolution.
        heads: Attention heads per level. They must divide the level's channels.
        refinement: Number of final blocks at full resolution.
        expansion: Channel expansion ratio of the feed-forward networks.
        norm_bias: If False, use the bias-free layer normalization of the authors' denoising models.
        stem_skip: Add the stem's features to the output, as the authors do for dual-pixel input.
    """

    tiles_exactly = False  # attention sums over all pixels

    def __init__(
        self,
        in_channels: int,
        width: int = 48,
        blocks: Sequence[int] = (4, 6, 6, 8),
        heads: Sequence[int] = (1, 2, 4, 8),
        refinement: int = 4,
        expansion: float = 2.66,
        norm_bias: bool = True,
        stem_skip: bool = False,
    ) -> None:
        super().__init__()
        widths = compute_level_widths(width, len(blocks))
        if len(blocks) < 2 or len(blocks) != len(heads):
            raise DpobsError(f"Restormer: blocks={blocks!r} and heads={heads!r} must have the same length, at least 2")
        if width % 2 or any(channels % head_count for channels, head_count in zip(widths, heads, strict=True)):
            raise DpobsError(f"Restormer: width={width} must be even, and heads={heads!r} must divide {widths}")
        self.out_channels = 2 * width
        self.size_multiple = 2 ** (len(blocks) - 1)

        def build_stage(channels: int, head_count: int, block_count: int) -> nn.Module:
            return nn.Sequential(
                *(_TransformerBlock(channels, head_count, expansion, norm_bias) for _ in range(block_count))
            )

        self.stem = build_conv(in_channels, width, bias=False)
        self.encoder = nn.ModuleList(map(build_stage, widths, heads, blocks, strict=True))
        self.downsample = nn.ModuleList(build_conv(fine, fine // 2, bias=False) for fine in widths[:-1])
        self.upsample = nn.ModuleList(build_conv(coarse, 2 * coarse, bias=False) for coarse in widths[1:])
        # At full resolution, the concatenation of the skip connection and the upsampled features is not reduced.
        self.reduce = nn.ModuleList([nn.Identity()])
        self.reduce.extend(build_conv(2 * channels, channels, 1, bias=False) for channels in widths[1:-1])
        decoder_widths = [2 * width, *widths[1:-1]]
        self.decoder = nn.ModuleList(map(build_stage, decoder_widths, heads[:-1], blocks[:-1], strict=True))
        self.refinement = build_stage(2 * width, heads[0], refinement)
        self.stem_skip = build_conv(width, 2 * width, 1, bias=False) if stem_skip else None

    def forward(self, images: Tensor) -> BackboneOutput:
        stem_features = self.stem(to_channels_last(images))
        skips = [self.encoder[0](stem_features)]
        for downsample, stage in zip(self.downsample, self.encoder[1:], strict=True):
            skips.append(stage(F.pixel_unshuffle(downsample(skips[-1]), 2)))
        features = skips.pop()
        for level in reversed(range(len(self.decoder))):
            features = torch.cat([F.pixel_shuffle(self.upsample[level](features), 2), skips.pop()], dim=1)
            features = self.decoder[level](self.reduce[level](features))
        features = self.refinement(features)
        if self.stem_skip is not None:
            features = features + self.stem_skip(stem_features)
        return BackboneOutput(features)


def _compute_row_norms(matrices: Tensor) -> Tensor:
    """Return the (B, C, 1) L2 norms of (B, C, N) `matrices`, with `F.normalize`'s lower bound of 1e-12."""
    return matrices.square().sum(2, keepdim=True).clamp(min=1e-24).sqrt()
