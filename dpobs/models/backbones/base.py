"""The backbone interface.

A plugin's backbone may subclass `Backbone`. It may also be a plain `nn.Module` that declares `out_channels`,
`size_multiple` and `tiles_exactly`, on the instance or on the class, and returns a tensor.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.registry import BACKBONES

_REQUIRED_ATTRIBUTES = ("out_channels", "size_multiple", "tiles_exactly")
_MAX_LEVEL_COUNT = 16
_MAX_ITERATION_COUNT = 100


class BackboneOutput(NamedTuple):
    """The return value of `Backbone.forward`.

    Attributes:
        features: (B, out_channels, H / output_stride, W / output_stride), the input of the head.
        auxiliary_outputs: Intermediate predictions by name, for losses to supervise.
        coarse_features: Further feature maps, each at half the resolution of the previous one. A guide provides them.
    """

    features: Tensor
    auxiliary_outputs: Mapping[str, Tensor] = {}
    coarse_features: Sequence[Tensor] = ()


class Backbone(nn.Module, ABC):
    """Base class of networks that map images to features. The constructor takes `in_channels`.

    A backbone whose only non-local operation is a normalization may also define `frame_statistics(images)`. Tiled
    inference calls it on the full frame, and passes the returned tuple to `forward` as extra arguments for every tile.

    Attributes:
        out_channels: Channels of `BackboneOutput.features`.
        coarse_channels: Channels of `BackboneOutput.coarse_features`.
        output_stride: Input size divided by the size of `BackboneOutput.features`.
        size_multiple: Input height and width must be divisible by this.
        smallest_size: Minimum input height and width.
        tiles_exactly: Whether the receptive field is local, so that overlapping tiles reproduce the full-frame output.
        is_stateful: Whether `forward` currently carries state from one call to the next.
    """

    out_channels: int
    coarse_channels: Sequence[int] = ()
    output_stride: int = 1
    size_multiple: int
    smallest_size: int = 1
    tiles_exactly: bool
    is_stateful: bool = False

    @abstractmethod
    def forward(self, images: Tensor) -> BackboneOutput:
        """Compute the features of (B, in_channels, H, W) `images`."""

    def set_clip_mode(self, enabled: bool) -> None:
        """Start or stop treating calls as consecutive video frames. Only recurrent backbones override this."""


def build_backbone(config: Mapping[str, Any], in_channels: int) -> Any:
    """Build a registered backbone: a `Backbone` or a plugin's plain module.

    Raises:
        DpobsError: If the module does not declare a required attribute.
    """
    backbone = BACKBONES.build(config, in_channels=in_channels)
    if missing := [name for name in _REQUIRED_ATTRIBUTES if not hasattr(backbone, name)]:
        raise DpobsError(
            f"backbone {config['type']} does not declare {', '.join(missing)}; "
            "subclass dpobs.models.backbones.Backbone and set them, or run an image-to-image network as "
            "model=dict(type='ImageToImage', network=...)"
        )
    return backbone


def run_backbone(backbone: nn.Module, images: Tensor, *guides: object) -> BackboneOutput:
    """Call `backbone(images, *guides)`, and convert the result of a plugin's plain module to a `BackboneOutput`.

    A plain module returns the features, or a tuple of the features and the auxiliary outputs.
    """
    output = backbone(images, *guides)
    if isinstance(output, Tensor):
        return BackboneOutput(output)
    return BackboneOutput(*output)


def compute_level_widths(width: int, level_count: int) -> list[int]:
    """Return the channels of `level_count` resolution levels, which start at `width` and double with every level.

    Raises:
        DpobsError: If `level_count` is too large for any image.
    """
    if level_count > _MAX_LEVEL_COUNT:
        raise DpobsError(f"the network has {level_count:,} resolution levels; use at most {_MAX_LEVEL_COUNT}")
    return [width * 2**level for level in range(level_count)]


def validate_iteration_count(argument: str, count: int) -> None:
    """Check how often a backbone repeats layers with shared weights, which the size of a weights file does not limit.

    Raises:
        DpobsError: If `count`, the value of the constructor's `argument`, is out of range.
    """
    if not 1 <= count <= _MAX_ITERATION_COUNT:
        raise DpobsError(f"{argument}={count} is out of range; expected 1 to {_MAX_ITERATION_COUNT}")
