"""Heads of one or two convolutions.

`forward` takes (B, in_channels, H, W) features and the input image, which only residual and gain heads read. It
returns a float32 tensor of shape (B, out_channels, upscale_factor * H, upscale_factor * W).
"""

from typing import get_args

from torch import Tensor, nn

from dpobs.models.layers.plain import PaddingMode, build_conv, shuffle_to_channels_first
from dpobs.registry import HEADS
from dpobs.utils.validation import validate_choice


class _ConvHead(nn.Module):
    """Base class of heads with one convolution to `out_channels + extra_channels` channels.

    Args:
        kernel_size: The side length of the convolution kernel.
        bias: Whether the convolution has a bias.
        padding_mode: As in `torch.nn.Conv2d`.
    """

    upscale_factor = 1
    extra_channels = 0

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "reflect",
    ) -> None:
        super().__init__()
        validate_choice("padding mode", padding_mode, get_args(PaddingMode))
        conv_channels = out_channels + self.extra_channels
        self.conv = build_conv(in_channels, conv_channels, kernel_size, bias, padding_mode=padding_mode)


@HEADS.register_module()
class LinearHead(_ConvHead):
    """Predicts the output image directly, with no activation."""

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return self.conv(features).float()


@HEADS.register_module()
class MaskHead(LinearHead):
    """Predicts the per-pixel logit of the obstruction mask."""


@HEADS.register_module()
class ResidualHead(_ConvHead):
    """Subtracts a predicted residual from the image, in float32 to preserve its bit depth."""

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return image - self.conv(features).float()


@HEADS.register_module()
class PictureHead(_ConvHead):
    """Predicts the output image in [0, 1] through a sigmoid."""

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return self.conv(features).float().sigmoid()


@HEADS.register_module()
class TanhResidualHead(_ConvHead):
    """Subtracts a predicted residual in [-1, 1] from the image."""

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return image - self.conv(features).float().tanh()


@HEADS.register_module()
class GainHead(_ConvHead):
    """Multiplies the image by a per-pixel gain that all channels share, and adds an offset.

    This inverts alpha blending: a gain above 1 undoes attenuation, and a gain of 0 inpaints.
    """

    extra_channels = 1

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        outputs = self.conv(features).float()
        gain = 1 + outputs[:, :1]
        return image * gain + outputs[:, 1:]


@HEADS.register_module()
class SubpixelHead(nn.Module):
    """Predicts maps at twice the resolution of the features, initialized near 0."""

    upscale_factor = 2

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.conv = build_conv(in_channels, 4 * out_channels, kernel_size)
        self.conv.weight.data *= 0.1
        self.conv.get_parameter("bias").data.zero_()

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return shuffle_to_channels_first(self.conv(features).float())


@HEADS.register_module()
class ClippedHead(nn.Module):
    """RDPD+'s head: three ReLU channels, projected to the output image and clamped to [0, 1]."""

    upscale_factor = 1

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.reduce = build_conv(in_channels, 3)
        self.project = build_conv(3, out_channels, 1)
        nn.init.kaiming_normal_(self.reduce.weight)
        nn.init.xavier_uniform_(self.project.weight, gain=0.1)
        # Start near 0.5. With the authors' initialization, a grayscale output can be clamped at every pixel and
        # receive no gradient.
        self.reduce.get_parameter("bias").data.fill_(0.5)
        self.project.get_parameter("bias").data.copy_(0.5 - 0.5 * self.project.weight.detach().sum((1, 2, 3)))

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return self.project(self.reduce(features).relu()).float().clamp(0, 1)
