"""Convolution builders and small layers without batch normalization."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.utils.resampling import is_cpu_inference

PaddingMode = Literal["zeros", "reflect"]


def to_channels_last(features: Tensor) -> Tensor:
    """Convert a (B, C, H, W) tensor to channels-last, the format that convolutions run fastest in and preserve."""
    # `contiguous(memory_format=...)` would keep the strides of a single-channel tensor.
    return features.to(memory_format=torch.channels_last)


def build_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    bias: bool = True,
    dilation: int = 1,
    padding_mode: PaddingMode = "zeros",
) -> nn.Conv2d:
    """Build a stride-1 `nn.Conv2d` with "same" padding. `kernel_size` must be odd."""
    padding = dilation * (kernel_size // 2)
    if padding == 0:
        padding_mode = "zeros"  # other modes copy the input even when the padding is 0
    return nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=bias, padding_mode=padding_mode
    )


def build_depthwise_conv(channels: int, bias: bool) -> nn.Conv2d:
    """Build a 3×3 depthwise convolution with "same" padding."""
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=bias)


def build_relu_stack(*layers: nn.Module) -> nn.Sequential:
    """Chain `layers`, with an in-place ReLU after every layer."""
    stack = nn.Sequential()
    for layer in layers:
        stack.extend([layer, nn.ReLU(inplace=True)])
    return stack


def shuffle_to_channels_first(features: Tensor) -> Tensor:
    """Compute `F.pixel_shuffle(features, 2).contiguous()` in a single copy."""
    subpixels = features.unflatten(1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3)  # (B, C, H, 2, W, 2)
    if is_cpu_inference(features) and features.is_contiguous(memory_format=torch.channels_last):
        # As one complex element, a pair of subpixels copies seven times faster than as an inner loop of length 2.
        subpixels = torch.view_as_real(torch.view_as_complex(subpixels).contiguous())
    return subpixels.contiguous().flatten(4).flatten(2, 3)


def add_upsampled(skip: Tensor, conv: nn.Module, features: Tensor) -> Tensor:
    """Compute `skip + F.pixel_shuffle(conv(features), 2)` for a 1×1 `conv` with a bias. It may overwrite `skip`."""
    if not is_cpu_inference(skip):
        return F.pixel_shuffle(conv(features), 2).add_(skip)
    # With the output channels ordered by subpixel, the shuffle is a view whose inner loop is contiguous.
    weight, bias = (
        conv.get_parameter(name).unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1) for name in ("weight", "bias")
    )
    subpixels = F.conv2d(features, weight, bias).unflatten(1, (2, 2, -1))  # (B, 2, 2, C, H, W)
    skip.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).add_(subpixels.permute(0, 3, 4, 1, 5, 2))
    return skip


def expand_in_chunks(
    features: Tensor, chunk_count: int, expand: nn.Conv2d, depthwise: nn.Conv2d | None = None
) -> list[Tensor]:
    """Compute `depthwise(expand(features)).chunk(chunk_count, dim=1)`.

    The chunks are convolved separately, because operations on channel slices of a channels-last tensor are slow.

    Args:
        features: (B, C, H, W).
        chunk_count: Must divide `expand.out_channels`.
        expand: A 1×1 convolution.
        depthwise: An optional depthwise convolution.

    Returns:
        `chunk_count` tensors of shape (B, expand.out_channels / chunk_count, H, W).
    """
    chunks = [features] * chunk_count
    layers = [expand] if depthwise is None else [expand, depthwise]
    for layer in layers:
        biases = [None] * chunk_count if layer.bias is None else layer.bias.chunk(chunk_count)
        weights = layer.weight.chunk(chunk_count)
        chunks = [
            F.conv2d(chunk, weight, bias, padding=layer.padding, groups=chunk.shape[1] // weight.shape[1])
            for chunk, weight, bias in zip(chunks, weights, biases, strict=True)
        ]
    return chunks


class ChannelNorm(nn.Module):
    """Layer normalization over the channels of a (B, C, H, W) tensor.

    Args:
        bias: If False, the layer has no bias and does not subtract the mean.
    """

    def __init__(self, channels: int, eps: float, bias: bool = True) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.movedim(1, -1)
        if self.bias is None:
            variance = pixels.var(-1, correction=0, keepdim=True)
            normalized = pixels * (variance + self.eps).rsqrt() * self.weight
        else:
            normalized = F.layer_norm(pixels, self.weight.shape, self.weight, self.bias, self.eps)
        return normalized.movedim(-1, 1)
