"""3×3 convolution by Winograd's minimal filtering F(4×4, 3×3) (Lavin and Gray, CVPR 2016).

A tile of 4×4 outputs takes 36 multiplications per pair of channels instead of 144. The transforms cost the same for
every channel, so only wide layers gain.
"""

import math

import torch
from torch import Tensor, nn

from dpobs.utils.resampling import is_cpu_inference

_MIN_CHANNELS = 96
_MIN_PIXELS = 600  # on smaller inputs, transforming the weights costs more than it saves
_TILE_SIDE = 4
_WINDOW_SIDE = 6
_STRIP_ELEMENTS_PER_THREAD = 500_000  # of transformed inputs, which should stay in the cache
_MIN_STRIP_TILES = 128  # every strip reads all of the weights

# For the interpolation points 0, ±1, ±2 and infinity.
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_WEIGHT_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT_TRANSFORM = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


class WinogradConv2d(nn.Conv2d):
    """Computes the output of `conv` faster, for channels-last float32 inputs in CPU inference.

    The weights are transformed in every call, because storing them would take four times their memory.

    Args:
        conv: A layer for which `is_faster_than` holds.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(
            conv.in_channels, conv.out_channels, 3, padding=1, padding_mode=conv.padding_mode, device="meta"
        )
        # The shape stays (K, C, 3, 3), and the memory is in the order that `forward` reads.
        weight = conv.weight.detach().permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)
        self.weight = nn.Parameter(weight, conv.weight.requires_grad)
        self.bias = conv.bias
        self.train(conv.training)

    def reset_parameters(self) -> None:
        """Do nothing: the weights are copied, and initializing meta tensors would import torch's compiler."""

    @staticmethod
    def is_faster_than(conv: nn.Conv2d) -> bool:
        """Return whether `conv` is a wide, dense 3×3 convolution that keeps the size of its input."""
        geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
        return (
            geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
            and conv.padding_mode in ("zeros", "reflect")
            and min(conv.in_channels, conv.out_channels) >= _MIN_CHANNELS
        )

    def forward(self, features: Tensor) -> Tensor:
        is_channels_last = features.ndim == 4 and features.stride(1) == 1
        is_supported = is_channels_last and is_cpu_inference(features) and not torch.is_autocast_enabled("cpu")
        if not is_supported or math.prod(features.shape[2:]) < _MIN_PIXELS:
            return super().forward(features)
        batch_size, _, height, width = features.shape
        weights = _transform(_WEIGHT_TRANSFORM, self.weight.permute(2, 3, 1, 0)).flatten(0, 1)  # (36, C, K)
        # (B, tile rows, tile columns, C, 6, 6)
        windows = self._pad(features).unfold(1, _WINDOW_SIDE, _TILE_SIDE).unfold(2, _WINDOW_SIDE, _TILE_SIDE)
        row_count, column_count = windows.shape[1:3]
        output = features.new_empty(batch_size, row_count, _TILE_SIDE, column_count, _TILE_SIDE, self.out_channels)
        strip_tiles = _STRIP_ELEMENTS_PER_THREAD * torch.get_num_threads() / (len(weights) * self.in_channels)
        strip_count = math.ceil(row_count * column_count / max(strip_tiles, _MIN_STRIP_TILES))
        for sample_windows, sample_output in zip(windows, output, strict=True):
            for strip, strip_output in zip(
                sample_windows.chunk(strip_count), sample_output.chunk(strip_count), strict=True
            ):
                inputs = _transform(_INPUT_TRANSFORM, strip.permute(3, 4, 0, 1, 2))
                products = inputs.view(len(weights), -1, self.in_channels).bmm(weights)
                tiles = _transform(_OUTPUT_TRANSFORM, products.view(*inputs.shape[:-1], self.out_channels))
                torch.add(tiles.permute(2, 0, 3, 1, 4), 0 if self.bias is None else self.bias, out=strip_output)
        return output.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().permute(0, 3, 1, 2)

    def _pad(self, features: Tensor) -> Tensor:
        """Convert (B, C, H, W) `features` to (B, H', W', C), with the layer's padding and zeros up to whole tiles."""
        batch_size, channel_count, height, width = features.shape
        padded_size = [math.ceil(side / _TILE_SIDE) * _TILE_SIDE + 2 for side in (height, width)]
        padded = features.new_zeros(batch_size, *padded_size, channel_count)
        padded[:, 1 : height + 1, 1 : width + 1] = features.permute(0, 2, 3, 1)
        if self.padding_mode == "reflect":
            for lines, length in ((padded, height), (padded.transpose(1, 2), width)):
                lines[:, 0] = lines[:, 2]
                lines[:, length + 1] = lines[:, length - 1]
        return padded


def _transform(coefficients: tuple[tuple[float, ...], ...], tiles: Tensor) -> Tensor:
    """Multiply both leading axes of (N, N, ...) `tiles` by an (M, N) matrix, and return (M, M, ...)."""
    matrix = tiles.new_tensor(coefficients)
    output_side, input_side = matrix.shape
    rows = (matrix @ tiles.contiguous().view(input_side, -1)).view(output_side, input_side, -1)
    return matrix.expand(output_side, -1, -1).bmm(rows).view(output_side, output_side, *tiles.shape[2:])
