"""A U-Net with a timm encoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers import ConvNorm
from dpobs.models.layers.plain import to_channels_last
from dpobs.models.pretrained import load_frozen_network
from dpobs.registry import BACKBONES
from dpobs.utils.validation import create_unknown_name_error


@BACKBONES.register_module()
class TimmUNet(Backbone):
    """A U-Net with any timm encoder. The features are (B, width, H, W).

    An encoder with a fixed input size, such as most transformers, runs on tiles of that size.

    Args:
        encoder: Name of a timm model that supports `features_only`, with or without a tag such as ".a1_in1k".
        pretrained: Start training from timm's weights. Only training downloads them.
        width: Decoder channels at full resolution. They double with every level.
        largest_width: Upper limit of the decoder channels.
    """

    tiles_exactly = False  # many encoders use global pooling

    def __init__(
        self, in_channels: int, encoder: str, pretrained: bool = False, width: int = 16, largest_width: int = 256
    ) -> None:
        import timm

        super().__init__()
        # A source prefix such as "hf-hub:" would let a weights file make timm download or read other files.
        if ":" in encoder or not timm.is_model(encoder):
            raise create_unknown_name_error("timm encoder", encoder, timm.list_models())
        self.in_channels = in_channels
        self.encoder_name = encoder
        self.pretrained = pretrained
        try:
            self.encoder: Any = timm.create_model(encoder, in_chans=in_channels, features_only=True)
        except (RuntimeError, TypeError, AssertionError) as error:
            raise DpobsError(
                f"encoder={encoder!r}: timm cannot build it with features_only=True ({error}); choose another encoder"
            ) from None
        encoder_channels = self.encoder.feature_info.channels()
        self.encoder_strides = self.encoder.feature_info.reduction()
        encoder_config = self.encoder.pretrained_cfg
        self.tile_size = encoder_config["input_size"][1:] if encoder_config.get("fixed_input_size") else None
        self.onnx_unsupported_operation = "a loop over tiles of a fixed size" if self.tile_size else None
        self.out_channels = width
        self.size_multiple = max(self.encoder_strides)
        self.smallest_size = 3 * self.size_multiple  # some encoders convolve their last level without padding

        # The decoder has a level at every power of two, including strides at which the encoder has no features.
        self.decoder_strides = [2**level for level in reversed(range(self.size_multiple.bit_length()))]
        self.decoder = nn.ModuleList()
        coarse_channels = 0
        for stride in self.decoder_strides:
            skip_channels = sum(encoder_channels[index] for index in self._get_skip_indices(stride))
            if stride == 1:
                skip_channels += in_channels
            channels = min(width * stride, largest_width)
            conv1 = ConvNorm(coarse_channels + skip_channels, channels)
            conv2 = ConvNorm(channels, channels)
            self.decoder.append(nn.Sequential(conv1, nn.ReLU(), conv2, nn.ReLU()))
            coarse_channels = channels
        # Small features start a residual head near the identity. With a large initial error, the fastest descent
        # drives every ReLU to zero.
        conv2.get_parameter("norm.weight").data.fill_(0.1)

    def load_pretrained(self) -> None:
        """Load timm's weights into the encoder if `pretrained` is set."""
        if self.pretrained:
            source = load_frozen_network(self.encoder_name, in_chans=self.in_channels, features_only=True)
            self.encoder.load_state_dict(source.state_dict())

    def forward(self, images: Tensor) -> BackboneOutput:
        images = to_channels_last(2 * images - 1)
        skips = self._encode_tiles(images, *self.tile_size) if self.tile_size else self._encode(images)
        features = None
        for stride, block in zip(self.decoder_strides, self.decoder, strict=True):
            inputs = [] if features is None else [features]
            inputs += [skips[index] for index in self._get_skip_indices(stride)]
            if stride == 1:
                inputs.append(images)
            size = [length // stride for length in images.shape[2:]]
            features = block(torch.cat([F.interpolate(tensor, size, mode="bilinear") for tensor in inputs], dim=1))
        assert features is not None
        return BackboneOutput(features)

    def _get_skip_indices(self, stride: int) -> list[int]:
        """Return the indices of the encoder outputs that feed the decoder level at `stride`."""
        return [index for index, skip_stride in enumerate(self.encoder_strides) if stride <= skip_stride < 2 * stride]

    def _encode(self, images: Tensor) -> list[Tensor]:
        """Return the encoder's feature maps in NCHW order."""
        is_nhwc = str(getattr(self.encoder, "output_fmt", "")).endswith("NHWC")
        return [features.movedim(-1, 1) if is_nhwc else features for features in self.encoder(images)]

    def _encode_tiles(self, images: Tensor, tile_height: int, tile_width: int) -> list[Tensor]:
        """Encode non-overlapping tiles, and stitch their feature maps."""
        height, width = images.shape[2:]
        padded = F.pad(images, (0, -width % tile_width, 0, -height % tile_height), "replicate")
        encoded_tiles = [
            [self._encode(tile) for tile in row.split(tile_width, dim=3)] for row in padded.split(tile_height, dim=2)
        ]
        skips = []
        for index, stride in enumerate(self.encoder_strides):
            rows = [torch.cat([tile[index] for tile in row], dim=3) for row in encoded_tiles]
            skips.append(torch.cat(rows, dim=2)[..., : height // stride, : width // stride])
        return skips
