"""Fusion layers: they merge (B, guide_channels, H, W) guide features into (B, channels, H, W) decoder features."""

import torch
from torch import Tensor, nn

from dpobs.models.layers.convolution import ConvNorm
from dpobs.registry import FUSIONS


@FUSIONS.register_module()
class StructuralAttentionGate(nn.Module):
    """Freq-DP Net's gate: multiplies the features by the sigmoid of a 1×1 convolution of the guide."""

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(guide_channels, channels, 1)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        return features * self.conv(guide).sigmoid()


@FUSIONS.register_module()
class Concatenation(nn.Module):
    """Concatenates the features and the guide, then reduces them to `channels` with a 1×1 convolution."""

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__()
        self.reduce = ConvNorm(channels + guide_channels, channels, 1)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        return self.reduce(torch.cat([features, guide], dim=1)).relu_()
