"""Exponential moving average (EMA) of model weights."""

import copy

import torch
from torch import Tensor

from dpobs.models.restorers import RestorationModel


class ModelEMA:
    """EMA of `source`'s parameters and floating-point buffers, with decay `min(decay, step / (step + 9))`.

    The decay warms up from 0, so that one value suits runs of any length.

    Args:
        source: The model that is being trained.
        decay: The maximum decay, between 0 and 1.

    Attributes:
        model: A copy of `source` that holds the average.
    """

    def __init__(self, source: RestorationModel, decay: float) -> None:
        self.model = copy.deepcopy(source)
        self.decay = decay
        self._ema_tensors = _get_floating_point_tensors(self.model)
        self._source_tensors = _get_floating_point_tensors(source)

    def update(self, step: int) -> None:
        """Update the average after optimizer step `step`, counted from 0 within the stage."""
        decay = min(self.decay, step / (step + 9))
        torch._foreach_lerp_(self._ema_tensors, self._source_tensors, 1 - decay)


def _get_floating_point_tensors(model: RestorationModel) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
