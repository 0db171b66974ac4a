"""Splitting (N, C, H, W) arguments into the arguments of single captures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeGuard

from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.io.views import View


class CaptureArguments(NamedTuple):
    """The inputs of one capture.

    Attributes:
        views: `left`, `right` and `image`. The last two may be None.
        masks: By argument name.
        batch_index: The index of the capture in its batch, or None if there is no batch.
    """

    views: tuple[Any, ...]
    masks: dict[str, Any]
    batch_index: int | None

    @contextmanager
    def name_errors(self) -> Iterator[None]:
        """Prefix a `DpobsError` with `batch_index`."""
        try:
            yield
        except DpobsError as error:
            if self.batch_index is None:
                raise
            raise DpobsError(f"batch index {self.batch_index}: {error}") from None


def is_batch(view: View | None) -> TypeGuard[Tensor]:
    """Return whether `view` is an (N, C, H, W) tensor."""
    return isinstance(view, Tensor) and view.ndim == 4


def split_batch(views: Mapping[str, View | None], masks: Mapping[str, View | None]) -> list[CaptureArguments]:
    """Return the arguments of every capture. Unless `views["left"]` is a batch, there is one capture.

    Args:
        views: `left`, `right` and `image`, in that order.
        masks: By argument name. An (N, C, H, W) or (N, H, W) tensor has one mask per capture, and any other mask
            applies to all captures.

    Raises:
        DpobsError: If the batch is empty, or another argument does not have its length.
    """
    left = views["left"]
    if not is_batch(left):
        return [CaptureArguments(tuple(views.values()), dict(masks), None)]
    if len(left) == 0:
        raise DpobsError(f"left has shape {tuple(left.shape)}; a batch needs at least one capture")
    # Otherwise, 3 or 4 masks would be read as the channels of one.
    masks = {
        name: mask[:, None] if isinstance(mask, Tensor) and mask.ndim == 3 and len(mask) == len(left) else mask
        for name, mask in masks.items()
    }
    for name, argument in {**views, **masks}.items():
        is_shared = argument is None or (name in masks and not is_batch(argument))
        if not is_shared and not (is_batch(argument) and len(argument) == len(left)):
            actual = f"has shape {tuple(argument.shape)}" if isinstance(argument, Tensor) else "is not a tensor"
            raise DpobsError(f"{name} {actual}; expected an (N, C, H, W) tensor with N={len(left)}, like left")
    return [
        CaptureArguments(
            tuple(_select_item(view, index) for view in views.values()),
            {name: _select_item(mask, index) for name, mask in masks.items()},
            index,
        )
        for index in range(len(left))
    ]


def _select_item(argument: View | None, index: int) -> View | None:
    return argument[index] if is_batch(argument) else argument
