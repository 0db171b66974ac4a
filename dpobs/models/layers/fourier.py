"""Fast Fourier convolution (Chi et al., NeurIPS 2020) as LaMa uses it, without the local Fourier unit.

Features are one (B, C, H, W) tensor: the local stream's channels, followed by the global stream's.
"""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dpobs.models.layers.convolution import ConvNorm
from dpobs.models.layers.plain import PaddingMode


class SpectralTransform(nn.Module):
    """A 1×1 convolution in the frequency domain, whose receptive field is the entire image."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.reduce = ConvNorm(in_channels, hidden_channels, 1, bias=False)
        self.spectral_conv = ConvNorm(2 * hidden_channels, 2 * hidden_channels, 1, bias=False)
        self.expand = nn.Conv2d(hidden_channels, out_channels, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        features = self.reduce(features).relu_()
        # Half precision supports few FFT sizes, and lacks the dynamic range of a spectrum.
        with torch.autocast(features.device.type, enabled=False):
            spectrum = torch.fft.rfft2(features.float().contiguous(), norm="ortho")
            interleaved = torch.view_as_real(spectrum).movedim(-1, 2).flatten(1, 2)  # real and imaginary channels
            interleaved = self.spectral_conv(interleaved).relu_()
            spectrum = torch.view_as_complex(interleaved.unflatten(1, (-1, 2)).movedim(2, -1).contiguous())
            spatial = torch.fft.irfft2(spectrum, features.shape[2:], norm="ortho")
        return self.expand(features + spatial.to(features.dtype))


class FourierConv(nn.Module):
    """Convolutions within and between the two streams, followed by batch normalization and ReLU.

    Args:
        global_ratios: The fractions of the input and output channels that belong to the global stream, in [0, 1).
            With (0, 0) the layer is an ordinary convolution.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        global_ratios: tuple[float, float] = (0, 0),
        kernel_size: int = 3,
        stride: int = 1,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__()
        global_in = int(in_channels * global_ratios[0])
        global_out = int(out_channels * global_ratios[1])
        local_in = in_channels - global_in
        local_out = out_channels - global_out

        def build_path(path_in: int, path_out: int) -> nn.Conv2d | None:
            if path_in == 0 or path_out == 0:
                return None
            padding = kernel_size // 2
            return nn.Conv2d(path_in, path_out, kernel_size, stride, padding, bias=False, padding_mode=padding_mode)

        self.local_in_channels = local_in
        self.stride = stride
        self.local_to_local = build_path(local_in, local_out)
        self.local_to_global = build_path(local_in, global_out)
        self.global_to_local = build_path(global_in, local_out)
        self.global_to_global = SpectralTransform(global_in, global_out) if global_in and global_out else None
        self.local_norm: nn.Module = nn.BatchNorm2d(local_out)
        self.global_norm: nn.Module | None = nn.BatchNorm2d(global_out) if global_out else None

    def forward(self, features: Tensor) -> Tensor:
        local_input = features[:, : self.local_in_channels]
        global_input = features[:, self.local_in_channels :]
        local_output = _sum_paths((self.local_to_local, local_input), (self.global_to_local, global_input))
        local_output = self.local_norm(local_output)
        if self.global_norm is None:
            return local_output.relu_()
        if self.stride > 1 and self.global_to_global is not None:
            global_input = F.avg_pool2d(global_input, self.stride)
        global_output = _sum_paths((self.local_to_global, local_input), (self.global_to_global, global_input))
        return torch.cat([local_output, self.global_norm(global_output)], dim=1).relu_()

    def fuse_norm(self) -> None:
        """Fuse each stream's batch normalization into the convolutions that it sums, in place. Requires eval mode."""
        if isinstance(self.local_norm, nn.BatchNorm2d):
            _fuse_norm_into_paths(self.local_norm, self.local_to_local, self.global_to_local)
            self.local_norm = nn.Identity()
        if isinstance(self.global_norm, nn.BatchNorm2d):
            spectral_output = None if self.global_to_global is None else self.global_to_global.expand
            _fuse_norm_into_paths(self.global_norm, self.local_to_global, spectral_output)
            self.global_norm = nn.Identity()


class FourierBlock(nn.Module):
    """A residual block of two Fourier convolutions, with no activation after the sum.

    Args:
        global_ratio: The fraction of the channels that belongs to the global stream, in [0, 1).
    """

    def __init__(self, channels: int, global_ratio: float, padding_mode: PaddingMode = "zeros") -> None:
        super().__init__()
        self.conv1 = FourierConv(channels, channels, (global_ratio, global_ratio), padding_mode=padding_mode)
        self.conv2 = FourierConv(channels, channels, (global_ratio, global_ratio), padding_mode=padding_mode)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv2(self.conv1(features))


def _fuse_norm_into_paths(norm: nn.BatchNorm2d, *paths: nn.Conv2d | None) -> None:
    """Scale the weights of every bias-free path that is not None, and give the first one the bias of `norm`."""
    for index, conv in enumerate(path for path in paths if path is not None):
        fused = fuse_conv_bn_eval(conv, norm)
        conv.weight = fused.weight
        if index == 0:
            conv.bias = fused.bias


def _sum_paths(*paths: tuple[nn.Module | None, Tensor]) -> Tensor:
    """Sum `layer(features)` over the (layer, features) pairs whose layer is not None."""
    outputs = [layer(features) for layer, features in paths if layer is not None]
    return reduce(Tensor.add_, outputs)
