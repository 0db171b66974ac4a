"""MPRNet (Zamir et al., CVPR 2021): U-Nets on the quadrants and on the halves, then a full-resolution stage."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers.channel_attention import ChannelAttentionBlock, build_shallow_extractor
from dpobs.models.layers.plain import build_conv, to_channels_last
from dpobs.registry import BACKBONES

_HEIGHT_DIM = 2
_WIDTH_DIM = 3


class _Encoder(nn.Module):
    """A U-Net encoder. With `has_previous_stage`, it adds that stage's encoder and decoder features at every level."""

    def __init__(self, widths: Sequence[int], block_count: int, prelu: nn.PReLU, has_previous_stage: bool) -> None:
        super().__init__()
        fusion_widths = widths if has_previous_stage else ()
        self.levels = nn.ModuleList(_build_blocks(width, block_count, prelu) for width in widths)
        self.downsample = nn.ModuleList(build_conv(fine, coarse, 1, bias=False) for fine, coarse in pairwise(widths))
        self.from_encoder = nn.ModuleList(build_conv(width, width, 1, bias=False) for width in fusion_widths)
        self.from_decoder = nn.ModuleList(build_conv(width, width, 1, bias=False) for width in fusion_widths)

    def forward(self, features: Tensor, encoded: Sequence[Tensor] = (), decoded: Sequence[Tensor] = ()) -> list[Tensor]:
        outputs: list[Tensor] = []
        for level, blocks in enumerate(self.levels):
            if level > 0:
                features = self.downsample[level - 1](F.avg_pool2d(features, 2))
            features = blocks(features)
            if encoded:
                features = features + self.from_encoder[level](encoded[level])
                features = features + self.from_decoder[level](decoded[level])
            outputs.append(features)
        return outputs


class _Decoder(nn.Module):
    """A U-Net decoder. Its inputs and outputs are ordered from fine to coarse."""

    def __init__(self, widths: Sequence[int], block_count: int, prelu: nn.PReLU) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_build_blocks(width, block_count, prelu) for width in widths)
        self.skips = nn.ModuleList(ChannelAttentionBlock(width, prelu) for width in widths[:-1])
        self.upsample = nn.ModuleList(_build_upsample(width_pair) for width_pair in pairwise(widths))

    def forward(self, encoded: Sequence[Tensor]) -> list[Tensor]:
        outputs = [self.levels[-1](encoded[-1])]
        for level in reversed(range(len(self.upsample))):
            features = self.upsample[level](outputs[0]) + self.skips[level](encoded[level])
            outputs.insert(0, self.levels[level](features))
        return outputs


class _SupervisedAttention(nn.Module):
    """Predicts a stage's restored image, and gates the features for the next stage by it. Returns both."""

    def __init__(self, width: int, image_channels: int) -> None:
        super().__init__()
        self.value = build_conv(width, width, 1, bias=False)
        self.to_image = build_conv(width, image_channels, 1, bias=False)
        self.gate = build_conv(image_channels, width, 1, bias=False)

    def forward(self, features: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        restored = images + self.to_image(features)
        return features + self.value(features) * self.gate(restored).sigmoid(), restored


@BACKBONES.register_module()
class MPRNet(Backbone):
    """Multi-stage progressive restoration network. The defaults are the authors' for deraining.

    The features are (B, last_width, H, W). The auxiliary outputs are `restored_stage1` and `restored_stage2`.

    Args:
        widths: Channels per U-Net level, starting at full resolution.
        blocks: Blocks per U-Net level.
        last_width: Channels of the last stage, which has one group of blocks per U-Net level.
        last_blocks: Blocks per group in the last stage.
    """

    tiles_exactly = False  # the split into quadrants and the channel attention are global

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int] = (40, 60, 80),
        blocks: int = 2,
        last_width: int = 56,
        last_blocks: int = 8,
    ) -> None:
        super().__init__()
        width = widths[0]
        levels = range(len(widths))
        self.out_channels = last_width
        self.size_multiple = 2 ** len(widths)
        self.prelu = nn.PReLU()
        self.shallow = nn.ModuleList(build_shallow_extractor(in_channels, width, self.prelu) for _ in range(3))
        self.encoders = nn.ModuleList(
            _Encoder(widths, blocks, self.prelu, has_previous_stage=stage > 0) for stage in range(2)
        )
        self.decoders = nn.ModuleList(_Decoder(widths, blocks, self.prelu) for _ in range(2))
        self.attention = nn.ModuleList(_SupervisedAttention(width, in_channels) for _ in range(2))
        self.fuse = nn.ModuleList(build_conv(2 * width, channels, bias=False) for channels in (width, last_width))
        self.groups = nn.ModuleList(
            _build_blocks(last_width, last_blocks, self.prelu).append(build_conv(last_width, last_width, bias=False))
            for _ in levels
        )
        self.upsample_encoded = nn.ModuleList(_build_upsample(widths[: level + 1]) for level in levels)
        self.upsample_decoded = nn.ModuleList(_build_upsample(widths[: level + 1]) for level in levels)
        self.from_encoder = nn.ModuleList(build_conv(width, last_width, 1, bias=False) for _ in levels)
        self.from_decoder = nn.ModuleList(build_conv(width, last_width, 1, bias=False) for _ in levels)

    def forward(self, images: Tensor) -> BackboneOutput:
        images = to_channels_last(images)
        halves = _split_halves(images, _HEIGHT_DIM)

        # Stage 1 encodes the quadrants and decodes the halves.
        encoded = self.encoders[0](self.shallow[0](_split_halves(halves, _WIDTH_DIM)))
        encoded = [_merge_halves(level_features, _WIDTH_DIM) for level_features in encoded]
        decoded = self.decoders[0](encoded)
        features, restored_halves = self.attention[0](decoded[0], halves)

        # Stage 2 encodes the halves and decodes the full image.
        features = self.fuse[0](torch.cat([self.shallow[1](halves), features], dim=1))
        encoded = self.encoders[1](features, encoded, decoded)
        encoded = [_merge_halves(level_features, _HEIGHT_DIM) for level_features in encoded]
        decoded = self.decoders[1](encoded)
        features, restored = self.attention[1](decoded[0], images)

        # Stage 3 stays at full resolution.
        features = self.fuse[1](torch.cat([self.shallow[2](images), features], dim=1))
        for level, group in enumerate(self.groups):
            features = features + group(features)
            features = features + self.from_encoder[level](self.upsample_encoded[level](encoded[level]))
            features = features + self.from_decoder[level](self.upsample_decoded[level](decoded[level]))
        return BackboneOutput(
            features, {"restored_stage1": _merge_halves(restored_halves, _HEIGHT_DIM), "restored_stage2": restored}
        )


def _build_blocks(channels: int, block_count: int, prelu: nn.PReLU) -> nn.Sequential:
    return nn.Sequential(*(ChannelAttentionBlock(channels, prelu) for _ in range(block_count)))


def _build_upsample(widths: Sequence[int]) -> nn.Sequential:
    """Build one 2× upsampling per level, from `widths[-1]` channels to `widths[0]`."""
    layers = nn.Sequential()
    for coarse, fine in pairwise(widths[::-1]):
        # The two layers commute, and the convolution is cheaper before the upsampling.
        layers.append(build_conv(coarse, fine, 1, bias=False))
        layers.append(nn.Upsample(scale_factor=2, mode="bilinear"))
    return layers


def _split_halves(features: Tensor, dim: int) -> Tensor:
    """Split `features` in two along `dim`, and concatenate the halves along the batch dimension."""
    length = features.shape[dim] // 2  # `chunk` cannot be exported along a dynamic dimension
    return to_channels_last(torch.cat([features.narrow(dim, start, length) for start in (0, length)]))


def _merge_halves(halves: Tensor, dim: int) -> Tensor:
    """Invert `_split_halves`."""
    return torch.cat(halves.chunk(2), dim=dim)
