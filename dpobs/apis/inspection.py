"""Inspect a config without data or weights: its merged text, and the size of its model."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from torch._subclasses import FakeTensorMode

from dpobs.assembly.components import build_model
from dpobs.comparison.cost import count_macs
from dpobs.errors import DpobsError
from dpobs.io.decoded_image import check_size
from dpobs.models.restorers import RestorationModel
from dpobs.structures import Sample, Size
from dpobs.utils.modules import count_parameters

_MAX_REAL_PIXELS = 4_000_000


class ModelComplexity(NamedTuple):
    """A model's parameter count, and the multiply-accumulate operations of its convolutions and matrix products."""

    parameter_count: int
    macs: int


def format_config(config: Mapping[str, Any]) -> str:
    """Return a loaded `config` as the source of a config file without bases."""
    return Config(dict(config)).pretty_text


def compute_complexity(config: Mapping[str, Any], size: tuple[int, int]) -> ModelComplexity:
    """Count the parameters of a config's model, and the MACs of one forward pass in "predict" mode.

    The pass runs on fake tensors, which need no memory. A model that reads tensor values runs on real ones instead.

    Args:
        config: A config returned by `load_config`.
        size: The (width, height) of the model's input. It is padded as in inference, but neither resized nor tiled.

    Raises:
        DpobsError: If the model cannot be built, or `size` exceeds 200 megapixels, or 4 with real tensors.
    """
    input_size = Size.from_config("size", size)
    check_size(f"size {input_size}", *input_size)
    model = build_model(config).eval().requires_grad_(False)
    parameter_count = count_parameters(model)
    # Meta tensors would not do, because `torch.autocast` rejects their device. A failed pass may leave fake state.
    with suppress(RuntimeError, TypeError), FakeTensorMode(allow_non_fake_inputs=True):  # from `Tensor.item`, `.numpy`
        return ModelComplexity(parameter_count, count_macs(model, _make_batch(model, input_size)))
    if input_size.width * input_size.height > _MAX_REAL_PIXELS:
        raise DpobsError(
            f"size {input_size}: this model does not run on fake tensors, and the limit for real ones is "
            f"{_MAX_REAL_PIXELS // 10**6} megapixels; pass a smaller size"
        )
    model = build_model(config).eval().requires_grad_(False)
    return ModelComplexity(parameter_count, count_macs(model, _make_batch(model, input_size)))


def _make_batch(model: RestorationModel, size: Size) -> Sample:
    return {name: torch.full((1, channels, size.height, size.width), 0.5) for name, channels in model.inputs.items()}
