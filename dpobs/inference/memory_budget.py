"""Planning whether a frame runs whole or in tiles.

The plan depends on an estimate from the model's layers, not on free memory, so it is the same on every machine.
"""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from dpobs.inference.tiling import MIN_TILE_SIDE, TiledBranch, TilePlan, plan_tiles
from dpobs.models.restorers import Branch, RestorationModel

_MAX_UNTILED_BYTES = {"fast": 2e9, "exact": 8e9}
_TILE_BYTES = 6e8
_BRANCH_TILE_BYTES = 1.6e9
_BRANCH_TILE_OVERLAP = 64  # one branch has a smaller receptive field than a whole model

_PROBE_SIDE = 32
_FLOAT32_BYTES = 4
_LIVE_FEATURE_MAP_COUNT = 6  # how many tensors of the largest convolution's size are alive at once
_IO_CHANNEL_COUNT = 48  # of the model's inputs and outputs, in addition to its features


@dataclass(frozen=True)
class InferencePlan:
    """How to run one frame.

    Attributes:
        model: The module to call, which may tile some of its branches itself.
        tiles: The tiles to call it on, or None for the whole frame.
    """

    model: RestorationModel
    tiles: TilePlan | None = None


@dataclass(frozen=True)
class MemoryEstimate:
    """The peak memory of a forward pass, in bytes per input pixel.

    Attributes:
        model: Of everything except `branches`.
        branches: Of every branch whose backbone implements `frame_statistics`, and can therefore be tiled separately.
    """

    model: float
    branches: dict[Branch, float]


class MemoryBudget:
    """Plans inference in bounded memory.

    Args:
        model: A model in eval mode. It is not modified.
        precision: "fast" or "exact", which sets the memory limit.
    """

    def __init__(self, model: RestorationModel, precision: str) -> None:
        self.model = model
        self.precision = precision

    def plan_frame(self, size: Sequence[int], at_working_scale: bool) -> InferencePlan:
        """Plan the inference of one frame.

        Args:
            size: The (height, width) of the model's input.
            at_working_scale: Whether `size` follows from the weights rather than from a user's scale factor.
        """
        pixel_count = size[0] * size[1]
        # A recurrent model has one state for the whole frame, so the frames of a clip cannot be tiled.
        if pixel_count <= 2 * MIN_TILE_SIDE**2 or self.model.is_stateful:
            return InferencePlan(self.model)
        # Where tiling changes the result, both precisions must tile alike at the scale that is evaluated.
        precision = "exact" if at_working_scale and not self.model.tiles_exactly else self.precision
        bytes_per_pixel = self._estimate.model
        if pixel_count * bytes_per_pixel <= _MAX_UNTILED_BYTES[precision]:
            return InferencePlan(self._model_with_tiled_branches)
        max_side = int((_TILE_BYTES / bytes_per_pixel) ** 0.5)
        return InferencePlan(self._model_with_tiled_branches, plan_tiles(size, max_side))

    @cached_property
    def _estimate(self) -> MemoryEstimate:
        return estimate_memory(self.model)

    @cached_property
    def _model_with_tiled_branches(self) -> RestorationModel:
        """A copy of `model` with a `TiledBranch` around every tileable branch, whose weights are not copied."""
        if not self._estimate.branches:
            return self.model
        # `deepcopy` takes the object in its memo as the copy of the object with that id.
        memo: dict[int, Any] = {
            id(branch): TiledBranch(branch, partial(self._plan_branch_tiles, bytes_per_pixel))
            for branch, bytes_per_pixel in self._estimate.branches.items()
        }
        return copy.deepcopy(self.model, memo)

    def _plan_branch_tiles(self, bytes_per_pixel: float, size: Sequence[int]) -> TilePlan | None:
        if size[0] * size[1] * bytes_per_pixel <= _MAX_UNTILED_BYTES[self.precision]:
            return None
        return plan_tiles(size, int((_BRANCH_TILE_BYTES / bytes_per_pixel) ** 0.5), _BRANCH_TILE_OVERLAP)


@torch.no_grad()
def estimate_memory(model: RestorationModel) -> MemoryEstimate:
    """Estimate the memory of `model` from its largest convolution, by running it on a small input."""
    side = max(_PROBE_SIDE, model.size_multiple, model.smallest_size)
    conv_bytes: dict[nn.Module, float] = {}
    branch_bytes: dict[Branch, float] = {}

    def record_conv(conv: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        element_count = max(inputs[0].numel(), output.numel())
        conv_bytes[conv] = _FLOAT32_BYTES * _LIVE_FEATURE_MAP_COUNT * element_count / side**2

    def record_branch(branch: Branch, inputs: tuple[Any, ...], output: Tensor) -> None:
        branch_bytes[branch] = max(conv_bytes.pop(module, 0) for module in branch.modules())

    device = next(model.parameters()).device
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                hooks.enter_context(module.register_forward_hook(record_conv))
            elif isinstance(module, Branch) and hasattr(module.backbone, "frame_statistics"):
                hooks.enter_context(module.register_forward_hook(record_branch))
        model({name: torch.zeros(1, channels, side, side, device=device) for name, channels in model.inputs.items()})
    return MemoryEstimate(max(conv_bytes.values(), default=0) + _FLOAT32_BYTES * _IO_CHANNEL_COUNT, branch_bytes)
