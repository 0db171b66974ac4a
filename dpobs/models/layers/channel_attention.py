"""The channel attention block that MPRNet and DGUNet share."""

from torch import Tensor, nn

from dpobs.models.layers.plain import build_conv

_REDUCTION_RATIO = 4


class SharedPReLU(nn.Module):
    """Applies a PReLU that is registered in another module, so that the state dict holds its slope only once."""

    def __init__(self, prelu: nn.PReLU) -> None:
        super().__init__()
        self._prelu = (prelu,)  # a tuple is not registered as a submodule, and `deepcopy` preserves the sharing

    def forward(self, features: Tensor) -> Tensor:
        return self._prelu[0](features)


class ChannelAttentionBlock(nn.Module):
    """MPRNet's residual block: two 3×3 convolutions, scaled by a squeeze-and-excitation gate.

    Args:
        prelu: The activation between the convolutions. The caller registers it.
    """

    def __init__(self, channels: int, prelu: nn.PReLU) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv(channels, channels, bias=False),
            SharedPReLU(prelu),
            build_conv(channels, channels, bias=False),
        )
        hidden_channels = max(1, channels // _REDUCTION_RATIO)
        self.gate = nn.Sequential(
            build_conv(channels, hidden_channels, 1, bias=False),
            nn.ReLU(),
            build_conv(hidden_channels, channels, 1, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        residual = self.body(features)
        return features.addcmul(residual, self.gate(residual.mean((2, 3), keepdim=True)))


def build_shallow_extractor(in_channels: int, width: int, prelu: nn.PReLU) -> nn.Module:
    """Build a stage's shallow feature extractor, which maps (B, in_channels, H, W) to (B, width, H, W)."""
    return nn.Sequential(build_conv(in_channels, width, bias=False), ChannelAttentionBlock(width, prelu))
