"""The generator of LaMa (Suvorov et al., WACV 2022)."""

from itertools import pairwise

from torch import Tensor, nn

from dpobs.models.backbones.base import Backbone, BackboneOutput, compute_level_widths
from dpobs.models.layers import FourierBlock, FourierConv
from dpobs.models.layers.plain import to_channels_last
from dpobs.registry import BACKBONES


@BACKBONES.register_module()
class LaMaGenerator(Backbone):
    """LaMa's generator: Fourier blocks at reduced resolution. The defaults are big-lama's.

    The features are (B, width, H, W).

    Args:
        width: Channels at full resolution. They double with every downsampling.
        halvings: Number of 2× downsamplings.
        blocks: Number of Fourier blocks.
        global_share: Fraction of the blocks' channels in the global stream, in [0, 1).
        kernel_size: Kernel size of the stem.
    """

    tiles_exactly = False  # Fourier convolutions are global

    def __init__(
        self,
        in_channels: int,
        width: int = 64,
        halvings: int = 3,
        blocks: int = 18,
        global_share: float = 0.75,
        kernel_size: int = 7,
    ) -> None:
        super().__init__()
        widths = compute_level_widths(width, halvings + 1)
        self.out_channels = width
        self.size_multiple = 2**halvings
        self.smallest_size = 2 * self.size_multiple  # reflection padding needs two pixels
        self.stem = FourierConv(in_channels, width, kernel_size=kernel_size, padding_mode="reflect")
        self.downsample = nn.Sequential()
        for fine, coarse in pairwise(widths):
            output_ratio = global_share if coarse == widths[-1] else 0
            self.downsample.append(FourierConv(fine, coarse, (0, output_ratio), stride=2, padding_mode="reflect"))
        self.blocks = nn.Sequential(*(FourierBlock(widths[-1], global_share, "reflect") for _ in range(blocks)))
        self.upsample = nn.Sequential(*(_build_upsample(coarse, fine) for coarse, fine in pairwise(widths[::-1])))

    def forward(self, images: Tensor) -> BackboneOutput:
        features = self.downsample(self.stem(to_channels_last(images)))
        features = self.blocks(features)
        return BackboneOutput(self.upsample(features))


def _build_upsample(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.ConvTranspose2d(in_channels, out_channels, 3, stride=2, padding=1, output_padding=1),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
