"""A U-Net that is fast on a CPU: it has only convolutions, and no layer at full resolution."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers.plain import add_upsampled, build_conv, to_channels_last
from dpobs.registry import BACKBONES


class _PlainBlock(nn.Module):
    """A residual block of two 3×3 convolutions without normalization."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = build_conv(channels, channels)
        self.conv2 = build_conv(channels, channels)
        self.conv2.weight.data *= 0.3  # without normalization, the block must start near the identity

    def forward(self, features: Tensor) -> Tensor:
        return self.conv2(self.conv1(features).relu_()).add_(features)


@BACKBONES.register_module()
class PlainUNet(Backbone):
    """A U-Net of residual blocks without normalization. The features are (B, widths[0], H / 2, W / 2).

    Args:
        widths: Channels per level, starting at half resolution.
        blocks: Number of encoder blocks per level. The decoder has one block per level.
    """

    output_stride = 2
    tiles_exactly = True

    def __init__(self, in_channels: int, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        if not widths or len(widths) != len(blocks):
            raise DpobsError(f"PlainUNet: widths={widths!r} and blocks={blocks!r} must have the same nonzero length")
        self.out_channels = widths[0]
        self.size_multiple = 2 ** len(widths)
        self.stem = nn.Conv2d(in_channels, widths[0], 4, stride=2, padding=1)
        self.encoder = nn.ModuleList(
            nn.Sequential(*(_PlainBlock(width) for _ in range(block_count)))
            for width, block_count in zip(widths, blocks, strict=True)
        )
        self.downsample = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.upsample = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(_PlainBlock(width) for width in widths[:-1])

    def forward(self, images: Tensor) -> BackboneOutput:
        features = self.encoder[0](self.stem(to_channels_last(images)))
        skips = []
        for level, downsample in enumerate(self.downsample, 1):
            skips.append(features)
            features = self.encoder[level](downsample(features))
        for level in reversed(range(len(skips))):
            features = add_upsampled(skips.pop(), self.upsample[level], features)
            features = self.decoder[level](features)
        return BackboneOutput(features)
