"""The single-network restorer that every baseline uses."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from dpobs.models.restorers.base import Branch
from dpobs.models.restorers.single_network import SingleNetworkModel
from dpobs.registry import MODELS


@MODELS.register_module()
class EndToEnd(SingleNetworkModel):
    """One backbone and one head that restore `image`, or the mean of the views if `image` is not an input.

    Predicts `restored`. "loss" mode also returns all auxiliary outputs of the backbone, and "predict" mode only its
    `mask`. The network works on values in [0, 1].

    Args:
        backbone: Config of a type in `BACKBONES`.
        head: Config of a type in `HEADS`.
        reads: The inputs to concatenate, in order, from "image", "left", "right" and "radial". "radial" is every
            pixel's distance from the center of the frame.
        channels: Channels of the restored image, 1 or 3. Views that accompany `image` are grayscale.
        bgr: Whether the network's inputs and outputs are in BGR order.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        reads: Sequence[str] = ("image",),
        channels: int = 1,
        bgr: bool = False,
    ) -> None:
        super().__init__(reads, channels, bgr)
        self.branch = Branch(sum(self.inputs.values()), channels, backbone, head)

    def run_network(self, inputs: list[Tensor], image: Tensor) -> tuple[Tensor, Mapping[str, Tensor]]:
        return self.branch.forward_with_auxiliary(inputs, image)
