"""RDPD+ (Abuolaim et al., ICCV 2021): a U-Net with a convolutional LSTM at its bottleneck."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers.plain import build_conv, build_relu_stack, to_channels_last
from dpobs.models.layers.recurrence import ConvLSTM, LSTMState, apply_keras_hard_sigmoid
from dpobs.registry import BACKBONES


@BACKBONES.register_module()
class RecurrentUNet(Backbone):
    """RDPD+'s U-Net with a convolutional LSTM. The defaults are the authors'.

    The features are (B, widths[0], H, W). Inside `RestorationModel.clip()`, the LSTM state carries over from one call
    to the next. Frames are independent outside it, and also if the weights were never trained on clips, because the
    recurrent convolution is then still random.

    Args:
        widths: Channels per level, starting at full resolution. The last item is the LSTM's.
        dropout: Dropout probability on the LSTM's input, in [0, 1).
    """

    tiles_exactly = True

    def __init__(self, in_channels: int, widths: Sequence[int] = (32, 64, 128, 256, 512), dropout: float = 0.4) -> None:
        super().__init__()
        if len(widths) < 2 or not 0 <= dropout < 1:
            raise DpobsError(
                f"RecurrentUNet: widths={widths!r} needs at least 2 items, and dropout={dropout} must be in [0, 1)"
            )
        self.out_channels = widths[0]
        self.size_multiple = 2 ** (len(widths) - 1)
        self._state: LSTMState | None = None
        self.trained_on_clips = nn.Buffer(torch.zeros(()))
        self.encoder = nn.ModuleList(
            _build_double_conv(*channels) for channels in pairwise([in_channels, *widths[:-1]])
        )
        self.expand = build_conv(widths[-2], widths[-1])
        self.dropout = nn.Dropout(dropout)
        self.lstm = ConvLSTM(widths[-1], apply_keras_hard_sigmoid)
        self.upsample = nn.ModuleList(nn.Conv2d(coarse, fine, 2) for coarse, fine in pairwise(widths[::-1]))
        self.decoder = nn.ModuleList(_build_double_conv(2 * width, width) for width in reversed(widths[:-1]))
        self._init_weights()

    def _init_weights(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        nn.init.orthogonal_(self.lstm.from_hidden.weight)
        _, forget_bias, _, _ = self.lstm.get_parameter("from_input.bias").detach().chunk(4)
        nn.init.ones_(forget_bias)

    def set_clip_mode(self, enabled: bool) -> None:
        self.is_stateful = enabled
        self._state = None

    def forward(self, images: Tensor) -> BackboneOutput:
        features = to_channels_last(images)
        skips = []
        for block in self.encoder:
            skips.append(block(features))
            features = F.max_pool2d(skips[-1], 2)
        features = self._run_lstm(self.dropout(self.expand(features).relu_()))
        for upsample, block in zip(self.upsample, self.decoder, strict=True):
            # Padding on the right and the bottom is Keras's "same" padding for a 2×2 kernel.
            features = F.pad(F.interpolate(features, scale_factor=2.0), (0, 1, 0, 1))
            features = upsample(features).relu_()
            features = block(torch.cat([skips.pop(), features], dim=1))
        return BackboneOutput(features)

    def _run_lstm(self, features: Tensor) -> Tensor:
        previous_state = self._state
        if previous_state is not None:
            if previous_state.hidden.shape != features.shape:
                raise DpobsError("all frames of a clip must have one size, and be either all grayscale or all color")
            if self.training:
                self.trained_on_clips.fill_(1)
            if not self.trained_on_clips:
                previous_state = None
        state = self.lstm(features, previous_state)
        if self.is_stateful:
            self._state = state
        return state.hidden


def _build_double_conv(in_channels: int, out_channels: int) -> nn.Module:
    return build_relu_stack(build_conv(in_channels, out_channels), build_conv(out_channels, out_channels))
