"""Tiled inference: `plan_tiles` divides a frame into overlapping tiles, and `run_tiled` blends their predictions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dpobs.models.restorers import Branch
from dpobs.structures import Sample

MIN_TILE_SIDE = 384

_TILE_ALIGNMENT = 32  # tiles start at multiples of this, so that strided layers sample the same pixels as untiled


@dataclass(frozen=True)
class TilePlan:
    """A grid of overlapping tiles that covers a frame.

    Attributes:
        rows: The rows of every tile row, from top to bottom.
        columns: The columns of every tile column, from left to right.
        overlap: The number of pixels by which adjacent tiles overlap.
    """

    rows: tuple[slice, ...]
    columns: tuple[slice, ...]
    overlap: int

    @property
    def frame_size(self) -> tuple[int, int]:
        """The (height, width) that the tiles cover."""
        return self.rows[-1].stop, self.columns[-1].stop


def plan_tiles(size: Sequence[int], max_side: int, overlap: int = 128) -> TilePlan:
    """Divide a frame into tiles of nearly equal size.

    Args:
        size: The (height, width) of the frame.
        max_side: The limit on a tile's side, raised to `MIN_TILE_SIDE`. Alignment may exceed it by up to 32 pixels.
        overlap: The number of pixels by which adjacent tiles overlap.
    """
    height, width = size
    side = max(max_side, MIN_TILE_SIDE)
    return TilePlan(_split_axis(height, side, overlap), _split_axis(width, side, overlap), overlap)


def run_tiled(predict: Callable[[slice, slice], Sample], plan: TilePlan) -> Sample:
    """Predict every tile of `plan` and cross-fade the overlaps.

    Args:
        predict: Maps a tile's (rows, columns) to (C, tile height, tile width) tensors.
        plan: The tiles.

    Returns:
        The same keys as `predict`, as (C, H, W) tensors of the whole frame.
    """
    height, width = plan.frame_size
    outputs: Sample = {}
    for rows in plan.rows:
        row_weights = _compute_blend_weights(rows, height, plan.overlap)
        for columns in plan.columns:
            weights = row_weights[:, None] * _compute_blend_weights(columns, width, plan.overlap)
            for name, tile in predict(rows, columns).items():
                if name not in outputs:
                    outputs[name] = tile.new_zeros(len(tile), height, width)
                outputs[name][:, rows, columns].addcmul_(tile, weights.to(tile))
    return outputs


class TiledBranch(nn.Module):
    """Runs a `Branch` in tiles that all normalize with the whole frame's statistics. The batch size must be 1.

    Args:
        branch: A branch whose backbone implements `frame_statistics`.
        plan_tiles: Maps the input's (height, width) to its tiles, or to None to run it untiled.
    """

    def __init__(self, branch: Branch, plan_tiles: Callable[[Sequence[int]], TilePlan | None]) -> None:
        super().__init__()
        self.branch = branch
        self.plan_tiles = plan_tiles

    def forward(self, inputs: list[Tensor], image: Tensor) -> Tensor:
        """See `Branch.forward`."""
        plan = self.plan_tiles(image.shape[2:])
        if plan is None:
            return self.branch(inputs, image)
        statistics = self.branch.backbone.frame_statistics(torch.cat(inputs, dim=1))

        def predict_tile(rows: slice, columns: slice) -> Sample:
            tile_inputs = [tensor[..., rows, columns] for tensor in inputs]
            return {"output": self.branch(tile_inputs, image[..., rows, columns], *statistics)[0]}

        return run_tiled(predict_tile, plan)["output"][None]


def _split_axis(length: int, side: int, overlap: int) -> tuple[slice, ...]:
    tile_count = max(1, math.ceil((length - overlap) / (side - overlap)))
    starts = [
        round(index * (length - overlap) / tile_count / _TILE_ALIGNMENT) * _TILE_ALIGNMENT
        for index in range(tile_count)
    ]
    stops = [next_start + overlap for next_start in starts[1:]] + [length]
    return tuple(slice(start, stop) for start, stop in zip(starts, stops, strict=True))


def _compute_blend_weights(span: slice, length: int, overlap: int) -> Tensor:
    """Return a tile's weights along an axis of `length` pixels. The weights of all tiles sum to 1 at every pixel."""
    # The outer quarter of the overlap has weight 0, because the tile cuts off the receptive field of those pixels.
    ramp = ((torch.arange(overlap) + 0.5 - overlap / 4) / (overlap / 2)).clamp(0, 1)
    weights = torch.ones(span.stop - span.start)
    if span.start > 0:
        weights[:overlap] = ramp
    if span.stop < length:
        weights[-overlap:] *= 1 - ramp
    return weights
