"""How much a restoration changed, and the message that reports it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dpobs.inference.view_order import ViewOrder

_MAX_COUNTED_PIXELS = 400_000  # larger images are counted on evenly spaced rows
_MIN_CHANGE = 0.5 / 255
_MIN_VISIBLE_CHANGE = 10 / 255
_MIN_VISIBLE_FRACTION = 0.0005


class ChangeCounter:
    """Counts the pixels that change in any channel of an image with `size` (height, width)."""

    def __init__(self, size: Sequence[int]) -> None:
        self._row_stride = math.ceil(math.prod(size) / _MAX_COUNTED_PIXELS)
        self._pixel_count = math.ceil(size[0] / self._row_stride) * size[1]
        self._changed_count = 0
        self._visible_count = 0

    @property
    def changed_fraction(self) -> float:
        """The fraction of pixels that changed by at least half an 8-bit level."""
        return self._changed_count / self._pixel_count

    @property
    def is_visible(self) -> bool:
        """Whether enough pixels changed strongly enough for an obstruction to have been removed."""
        return self._visible_count / self._pixel_count >= _MIN_VISIBLE_FRACTION

    def add_rows(self, before: Tensor, after: Tensor, rows: slice) -> None:
        """Count `rows` of the image, given as two (C, h, W) tensors in [0, 1] with the model's tone curve."""
        counted_rows = slice(-rows.start % self._row_stride, None, self._row_stride)
        max_change = (after[:, counted_rows] - before[:, counted_rows]).abs_().amax(0)
        self._changed_count += int(torch.count_nonzero(max_change >= _MIN_CHANGE))
        self._visible_count += int(torch.count_nonzero(max_change >= _MIN_VISIBLE_CHANGE))


def describe_outcome(changes: ChangeCounter, view_order: ViewOrder, is_swapped: bool) -> str:
    """Describe a restoration in one line. `is_swapped` is whether the user passed `--swap`."""
    description = f"{changes.changed_fraction:.1%} of the pixels changed"
    if not changes.is_visible:
        if changes.changed_fraction >= _MIN_VISIBLE_FRACTION:
            description = f"only faint corrections were applied, to {changes.changed_fraction:.1%} of the pixels"
        description = f"no obstruction was found ({description})"
    if view_order is ViewOrder.SWAPPED:
        return f"{description}; the views were swapped, because only that order finds an obstruction"
    if view_order is ViewOrder.SUSPECT:
        remedy = "omit --swap (swap=False)" if is_swapped else "pass --swap (swap=True)"
        return f"{description}, but the other view order finds an obstruction; if one is still visible, {remedy}"
    return description
