"""The raindrop network of CCN (Quan et al., CVPR 2021): cells from architecture search, all at full resolution."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.layers import ConvNorm
from dpobs.models.layers.plain import to_channels_last
from dpobs.registry import BACKBONES
from dpobs.utils.validation import validate_choice


class _Operation(NamedTuple):
    """An edge of a cell.

    Attributes:
        source: Index of the input state.
        kernel_sizes: The kernel sizes of a `_ResidualPair`. None selects `_SpatialAttention`.
        dilation: Dilation of the pair's first convolution.
    """

    source: int
    kernel_sizes: tuple[int, int] | None
    dilation: int = 1


# States 0 and 1 are the cell's inputs. Every further state is the sum of one pair of operations.
_GENOTYPES: dict[str, Sequence[tuple[_Operation, _Operation]]] = {
    "single_task": [  # the authors' TEST_V9
        (_Operation(1, (11, 5), dilation=2), _Operation(0, (11, 5))),
        (_Operation(2, (7, 5)), _Operation(1, (11, 7))),
        (_Operation(2, (5, 3)), _Operation(1, (11, 7))),
        (_Operation(2, (7, 5)), _Operation(3, (11, 7))),
    ],
    "cascade": [  # the authors' RD_V2
        (_Operation(1, (7, 5)), _Operation(0, None)),
        (_Operation(0, None), _Operation(1, (5, 3))),
        (_Operation(3, (5, 3)), _Operation(1, (7, 5))),
        (_Operation(4, (5, 3)), _Operation(3, (5, 3))),
    ],
}


class _ResidualPair(nn.Module):
    """Two convolutions, both with a shortcut from the block's input."""

    def __init__(self, width: int, kernel_sizes: tuple[int, int], dilation: int) -> None:
        super().__init__()
        self.conv1 = ConvNorm(width, width, kernel_sizes[0], dilation=dilation, padding_mode="reflect")
        self.conv2 = ConvNorm(width, width, kernel_sizes[1], padding_mode="reflect")

    def forward(self, features: Tensor) -> Tensor:
        hidden = (features + self.conv1(features)).relu_()
        return (features + self.conv2(hidden)).relu_()


class _SpatialAttention(nn.Module):
    """Returns a single-channel attention map. As in the authors' code, the map is never applied to the features."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        attention = self.conv(torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], dim=1))
        return attention * (1 + attention.sigmoid())


class _Cell(nn.Module):
    """A DARTS-style cell, which maps the outputs of the two preceding cells to `4 * width` channels."""

    def __init__(self, in_channels0: int, in_channels1: int, width: int, genotype: str) -> None:
        super().__init__()
        self.preprocess0 = ConvNorm(in_channels0, width, 1, bias=False)
        self.preprocess1 = ConvNorm(in_channels1, width, 1, bias=False)
        operations = [operation for pair in _GENOTYPES[genotype] for operation in pair]
        self.sources = [operation.source for operation in operations]
        self.operations = nn.ModuleList(
            _ResidualPair(width, kernel_sizes, dilation) if kernel_sizes else _SpatialAttention()
            for _, kernel_sizes, dilation in operations
        )

    def forward(self, input0: Tensor, input1: Tensor) -> Tensor:
        states = [self.preprocess0(input0.relu()), self.preprocess1(input1.relu())]
        for index in range(0, len(self.sources), 2):
            output0 = self.operations[index](states[self.sources[index]])
            output1 = self.operations[index + 1](states[self.sources[index + 1]])
            states.append(output0 + output1)
        return torch.cat(states[2:], dim=1)


@BACKBONES.register_module()
class CCN(Backbone):
    """CCN's raindrop network. The defaults are the authors' for raindrop removal.

    The features are (B, width, H, W).

    Args:
        width: Channels of every state in a cell.
        cells: Number of cells.
        genotype: "single_task" or "cascade". "cascade" with 2 cells is the raindrop block of the authors' full network.
    """

    size_multiple = 1
    smallest_size = 11  # reflection padding must be smaller than the input, and is up to 10 px
    tiles_exactly = True

    def __init__(self, in_channels: int, width: int = 64, cells: int = 3, genotype: str = "single_task") -> None:
        super().__init__()
        validate_choice("genotype", genotype, _GENOTYPES)
        self.out_channels = width
        self.stem = nn.ModuleList(
            ConvNorm(channels, width, padding_mode="reflect") for channels in (in_channels, width)
        )
        self.cells = nn.ModuleList()
        previous_channels = channels = width
        for _ in range(cells):
            self.cells.append(_Cell(previous_channels, channels, width, genotype))
            previous_channels, channels = channels, 4 * width
        self.reduce = ConvNorm(channels, width, padding_mode="reflect")

    def forward(self, images: Tensor) -> BackboneOutput:
        features = to_channels_last(images)
        for layer in self.stem:
            features = layer(features).relu_()
        previous = features
        for cell in self.cells:
            previous, features = features, cell(previous, features)
        return BackboneOutput(self.reduce(features).relu_())
