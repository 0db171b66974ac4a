"""The restorer that runs any image-to-image `nn.Module`."""

import inspect
from annotationlib import Format
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.models.restorers.single_network import SingleNetworkModel
from dpobs.registry import BACKBONES, MODELS

_MAX_SIZE_MULTIPLE = 512


@MODELS.register_module()
class ImageToImage(SingleNetworkModel):
    """A plain network from the concatenated inputs to the restored image, both in [0, 1]. Predicts `restored`.

    Args:
        network: Config of any `nn.Module` in `BACKBONES`. If its constructor has `in_channels` or `out_channels`,
            they default to the channels of the inputs and of the output.
        reads, channels, bgr: See `EndToEnd`.
        residual: Whether the network's output is added to the image.
        size_multiple: Inputs are padded to a multiple of this, from 1 to 512.

    Raises:
        DpobsError: If `size_multiple` is out of range.
    """

    def __init__(
        self,
        network: Mapping[str, Any],
        reads: Sequence[str] = ("image",),
        channels: int = 1,
        residual: bool = False,
        size_multiple: int = 32,
        bgr: bool = False,
    ) -> None:
        super().__init__(reads, channels, bgr)
        if not 1 <= size_multiple <= _MAX_SIZE_MULTIPLE:
            raise DpobsError(f"size_multiple={size_multiple} is out of range; expected 1 to {_MAX_SIZE_MULTIPLE}")
        self.min_size_multiple = size_multiple
        self.is_residual = residual
        channel_counts = {"in_channels": sum(self.inputs.values()), "out_channels": channels}
        factory = BACKBONES.get(network.get("type", ""))
        parameters = inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
        defaults = {name: count for name, count in channel_counts.items() if name in parameters}
        self.network = BACKBONES.build(network, **defaults)

    @property
    def size_multiple(self) -> int:
        return self.min_size_multiple

    @property
    def smallest_size(self) -> int:
        return 2 * self.size_multiple  # normalization and reflection padding fail on a single coarsest pixel

    @property
    def tiles_exactly(self) -> bool:
        return False  # the receptive field is unknown

    def run_network(self, inputs: list[Tensor], image: Tensor) -> tuple[Tensor, Mapping[str, Tensor]]:
        images = torch.cat(inputs, dim=1)
        network_name = type(self.network).__name__
        try:
            output = self.network(images)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise DpobsError(
                f"network {network_name} fails on an input of shape {tuple(images.shape)}: {cause}; "
                "check model.reads, model.channels and model.size_multiple"
            ) from error
        if not isinstance(output, Tensor) or output.shape != image.shape:
            actual = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise DpobsError(
                f"network {network_name} returned {actual}; expected one tensor of shape {tuple(image.shape)}, "
                "so check its output layer, model.channels and model.size_multiple"
            )
        return (image + output.float() if self.is_residual else output.float()), {}
