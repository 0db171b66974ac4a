"""The attentive discriminator of AttGAN (Qian et al., CVPR 2018), following the authors' code."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.models.layers.plain import build_conv, build_relu_stack, to_channels_last
from dpobs.registry import BACKBONES


@BACKBONES.register_module()
class AttentiveDiscriminator(nn.Module):
    """AttGAN's discriminator, which weights its features by a predicted attention map.

    Args:
        in_channels: Channels of the input image.
        widths: Channels of the full-resolution convolutions.
        grid: Side length to which the last features are pooled. The authors' 224 px crops give 14 without pooling.
        hidden: Width of the classifier's hidden layer.
    """

    def __init__(
        self,
        in_channels: int = 3,
        widths: Sequence[int] = (8, 16, 64, 128, 128, 128),
        grid: int = 14,
        hidden: int = 1024,
    ) -> None:
        super().__init__()
        width = widths[-1]
        self.grid_size = grid
        self.features = build_relu_stack(*(build_conv(*channels, 5) for channels in pairwise([in_channels, *widths])))
        self.to_attention = build_conv(width, 1, 5)
        self.reduce = build_relu_stack(
            nn.Conv2d(width, width // 2, 5, stride=4, padding=1),
            nn.Conv2d(width // 2, width // 4, 5, stride=4, padding=1),
        )
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(width // 4 * grid**2, hidden), nn.Linear(hidden, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the (B, 1, H, W) attention map and the (B, 1, 1, 1) logits."""
        features = self.features(to_channels_last(images))
        attention = self.to_attention(features)
        pooled = F.adaptive_avg_pool2d(self.reduce(features * attention), self.grid_size)
        return [attention, self.classifier(pooled)[..., None, None]]
