"""The attentive generator of AttGAN (Qian et al., CVPR 2018), following the authors' code."""

import torch
from torch import Tensor, nn

from dpobs.models.backbones.base import Backbone, BackboneOutput, validate_iteration_count
from dpobs.models.layers.plain import build_conv, build_relu_stack, to_channels_last
from dpobs.models.layers.recurrence import ConvLSTM
from dpobs.registry import BACKBONES

_MIDDLE_DILATIONS = (1, 1, 2, 4, 8, 16, 1, 1)


class _RecurrentAttention(nn.Module):
    """Refines a raindrop attention map over `steps` iterations, and returns the unbounded map of every step."""

    def __init__(self, in_channels: int, width: int, block_count: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.stem = build_conv(in_channels + 1, width)
        self.blocks = nn.ModuleList(
            build_relu_stack(build_conv(width, width), build_conv(width, width)) for _ in range(block_count)
        )
        self.lstm = ConvLSTM(width)
        self.to_attention = build_conv(width, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        attention = torch.full_like(images[:, :1], 0.5)
        state = None
        attention_maps = []
        for _ in range(self.steps):
            features = self.stem(_concatenate_attention(images, attention)).relu()
            for block in self.blocks:
                features = features + block(features)  # both terms are non-negative, so the authors' ReLU is omitted
            state = self.lstm(features, state)
            attention = self.to_attention(state.hidden).float()
            attention_maps.append(attention)
        return attention_maps


@BACKBONES.register_module()
class AttentiveGenerator(Backbone):
    """AttGAN's generator: recurrent attention followed by an autoencoder. The defaults are the authors'.

    The features are (B, width / 2, H, W). The auxiliary outputs are `attention_1` to `attention_{steps}`, the last map
    again as `attention` and clamped to [0, 1] as `mask`, and the images `restored_quarter` and `restored_half`.

    Args:
        width: Channels of the autoencoder at full resolution. They double at half and at quarter resolution.
        attention_width: Channels of the attention network.
        attention_blocks: Number of residual blocks in the attention network.
        steps: Number of attention iterations.
    """

    size_multiple = 4
    tiles_exactly = True

    def __init__(
        self, in_channels: int, width: int = 64, attention_width: int = 32, attention_blocks: int = 5, steps: int = 4
    ) -> None:
        super().__init__()
        validate_iteration_count("steps", steps)
        half_width = 2 * width
        quarter_width = 4 * width
        self.out_channels = width // 2
        self.attention = _RecurrentAttention(in_channels, attention_width, attention_blocks, steps)
        self.encode_full = build_relu_stack(build_conv(in_channels + 1, width, 5))
        self.encode_half = build_relu_stack(
            nn.Conv2d(width, half_width, 3, stride=2, padding=1), build_conv(half_width, half_width)
        )
        self.middle = build_relu_stack(
            nn.Conv2d(half_width, quarter_width, 3, stride=2, padding=1),
            *(build_conv(quarter_width, quarter_width, dilation=dilation) for dilation in _MIDDLE_DILATIONS),
        )
        self.upsample_half = _build_upsample(quarter_width, half_width)
        self.decode_half = build_relu_stack(build_conv(half_width, half_width))
        self.upsample_full = _build_upsample(half_width, width)
        self.decode_full = build_relu_stack(build_conv(width, self.out_channels))
        self.to_quarter_image = build_relu_stack(build_conv(quarter_width, in_channels))
        self.to_half_image = build_relu_stack(build_conv(half_width, in_channels))
        # With the default bias, the ReLU of a single grayscale channel is often dead from the start.
        for to_image in (self.to_quarter_image, self.to_half_image):
            nn.init.constant_(to_image.get_parameter("0.bias"), 0.5)

    def forward(self, images: Tensor) -> BackboneOutput:
        attention_maps = self.attention(images)
        attention = attention_maps[-1]
        full = self.encode_full(_concatenate_attention(images, attention))
        half = self.encode_half(full)
        quarter = self.middle(half)
        half = self.decode_half(self.upsample_half(quarter) + half)
        auxiliary_outputs = {f"attention_{step}": step_map for step, step_map in enumerate(attention_maps, 1)}
        auxiliary_outputs |= {
            "attention": attention,
            "mask": attention.clamp(0, 1),
            "restored_quarter": self.to_quarter_image(quarter),
            "restored_half": self.to_half_image(half),
        }
        return BackboneOutput(self.decode_full(self.upsample_full(half) + full), auxiliary_outputs)


def _build_upsample(in_channels: int, out_channels: int) -> nn.Module:
    """Build a 2× upsampling. The 2×2 average removes the transposed convolution's checkerboard artifacts."""
    return nn.Sequential(
        nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1),
        nn.ReflectionPad2d((1, 0, 1, 0)),
        nn.AvgPool2d(2, stride=1),
        nn.ReLU(),
    )


def _concatenate_attention(images: Tensor, attention: Tensor) -> Tensor:
    return to_channels_last(torch.cat([images, attention], dim=1))
