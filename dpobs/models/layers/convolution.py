"""Convolutions with batch normalization."""

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dpobs.models.layers.plain import PaddingMode, build_conv


class ConvNorm(nn.Module):
    """A convolution with "same" padding, followed by batch normalization. The arguments are `nn.Conv2d`'s."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        bias: bool = True,
        dilation: int = 1,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__()
        self.conv = build_conv(in_channels, out_channels, kernel_size, bias, dilation, padding_mode)
        self.norm: nn.Module = nn.BatchNorm2d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.conv(features))

    def fuse_norm(self) -> None:
        """Fuse the batch normalization into the convolution, in place. Requires eval mode."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()


class ResidualBlock(nn.Module):
    """ResNet's basic block: two 3×3 convolutions and a shortcut.

    Args:
        project: Use a 1×1 convolution as the shortcut. If False, `in_channels` must equal `out_channels`.
    """

    def __init__(self, in_channels: int, out_channels: int, project: bool = True) -> None:
        super().__init__()
        self.conv1 = ConvNorm(in_channels, out_channels)
        self.conv2 = ConvNorm(out_channels, out_channels)
        self.shortcut = ConvNorm(in_channels, out_channels, 1) if project else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        residual = self.conv2(self.conv1(features).relu_())
        return residual.add_(self.shortcut(features)).relu_()
