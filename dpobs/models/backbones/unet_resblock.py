"""The residual U-Net that all five DPRRN networks use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers import ConvNorm, ResidualBlock
from dpobs.models.layers.plain import to_channels_last
from dpobs.registry import BACKBONES

_STRIP_HEIGHT = 64  # rows that `frame_statistics` convolves at a time, to bound its memory


class _UpsampleBlock(nn.Module):
    """A decoder level: the upsampled features and the skip connection pass one residual block each, and are summed."""

    def __init__(self, coarse_channels: int, channels: int) -> None:
        super().__init__()
        self.reduce = ConvNorm(coarse_channels, channels)
        self.main = ResidualBlock(channels, channels)
        self.skip = ResidualBlock(channels, channels)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.main(self.reduce(F.interpolate(coarse, scale_factor=2.0)).relu_()) + self.skip(skip)


@BACKBONES.register_module()
class UNetResBlock(Backbone):
    """DPRRN's U-Net of residual blocks. The features are (B, widths[0], H, W).

    Args:
        widths: Channels per level, starting at full resolution.
    """

    tiles_exactly = False  # the stem's instance normalization is global

    def __init__(self, in_channels: int, widths: Sequence[int] = (32, 64, 128, 256)) -> None:
        super().__init__()
        if not (widths and all(type(width) is int and width > 0 for width in widths)):
            raise DpobsError(f"widths={widths!r} must hold one positive integer per level, as in (32, 64, 128, 256)")
        self.out_channels = widths[0]
        self.size_multiple = 2 ** (len(widths) - 1)
        self.stem = nn.Conv2d(in_channels, widths[0], 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.encoder = nn.ModuleList([ResidualBlock(widths[0], widths[0], project=False)])
        self.encoder.extend(ResidualBlock(fine, coarse) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(_UpsampleBlock(coarse, fine) for coarse, fine in pairwise(widths[::-1]))

    def frame_statistics(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the statistics of the stem's output over a full frame, for `forward` to use on its tiles.

        Args:
            images: (1, in_channels, H, W).

        Returns:
            The mean and the variance, both of shape (widths[0],).
        """
        padded = F.pad(images, (0, 0, 1, 1))
        moment_sums = torch.zeros(2, self.out_channels, device=images.device)
        for row in range(0, images.shape[2], _STRIP_HEIGHT):
            strip = padded[:, :, row : row + _STRIP_HEIGHT + 2]
            features = F.conv2d(strip, self.stem.weight, padding=(0, 1)).float()
            moment_sums += torch.stack([features.sum((0, 2, 3)), features.square().sum((0, 2, 3))])
        mean, mean_square = moment_sums / images[0, 0].numel()
        return mean + self.stem.get_parameter("bias"), (mean_square - mean**2).clamp(min=0)

    def forward(self, images: Tensor, mean: Tensor | None = None, variance: Tensor | None = None) -> BackboneOutput:
        """Compute the features of `images`. For a tile, pass the `mean` and `variance` from `frame_statistics`."""
        features = self.stem(images)
        features = F.instance_norm(features) if mean is None else F.batch_norm(features, mean, variance)
        features = to_channels_last(features.relu())
        skips = [self.encoder[0](features)]
        for level in range(1, len(self.encoder)):
            skips.append(self.encoder[level](self.pool(skips[-1])))
        features = skips.pop()
        for block in self.decoder:
            features = block(features, skips.pop())
        return BackboneOutput(features)
