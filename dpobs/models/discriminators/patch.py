"""The PatchGAN discriminator of LaMa (Suvorov et al., WACV 2022)."""

from itertools import pairwise

from torch import Tensor, nn

from dpobs.models.backbones.base import compute_level_widths
from dpobs.registry import BACKBONES


@BACKBONES.register_module()
class PatchDiscriminator(nn.Module):
    """LaMa's discriminator, which predicts one logit per image patch. The defaults are big-lama's.

    Args:
        in_channels: Channels of the input image.
        width: Channels of the first layer. They double with every layer, up to `8 * width`.
        halvings: Number of stride-2 layers.
    """

    def __init__(self, in_channels: int = 3, width: int = 64, halvings: int = 4) -> None:
        super().__init__()
        widths = [min(channels, 8 * width) for channels in compute_level_widths(width, halvings + 1)]
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(layer_in, layer_out, 4, stride=2 if level < halvings else 1, padding=2),
                nn.BatchNorm2d(layer_out) if level > 0 else nn.Identity(),
                nn.LeakyReLU(0.2),
            )
            for level, (layer_in, layer_out) in enumerate(pairwise([in_channels, *widths]))
        )
        self.layers.append(nn.Sequential(nn.Conv2d(widths[-1], 1, 4, padding=2)))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the output of every layer. The last is the single-channel map of patch logits."""
        features = images
        outputs = []
        for layer in self.layers:
            features = layer(features)
            outputs.append(features)
        return outputs
