"""The architectures whose authors' checkpoints can be imported, and the detection of a checkpoint's variant."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dpobs.zoo.converters import key_renames
from dpobs.zoo.converters.key_renames import BACKBONE_PREFIX, RenameRules

Tensors = dict[str, Tensor]

# The authors run these networks at native resolution. Memory limits that to the width of a Pixel frame.
_NATIVE_FRAME_WIDTH = 2016


class Architecture(NamedTuple):
    """How to convert an authors' state dict to the model of a shipped config.

    Attributes:
        config: Name of the shipped config.
        renames: Rules that rename the state-dict keys.
        convert_tensors: Takes the renamed tensors and returns overrides for the config's `model`. It may also split,
            merge or negate tensors in place.
        frame_width: Working frame width in pixels. None keeps the config's.
    """

    config: str
    renames: RenameRules
    convert_tensors: Callable[[Tensors], dict[str, Any]] = lambda tensors: {}
    frame_width: int | None = None


def _count_children(tensors: Tensors, module_path: str) -> int:
    """Return the length of the backbone's `ModuleList` or `Sequential` at `module_path`."""
    prefix = f"{BACKBONE_PREFIX}{module_path}."
    return len({key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)})


def _get_conv_channels(tensors: Tensors, module_path: str, dim: int = 0) -> int:
    """Return the output channels (`dim=0`) or input channels (`dim=1`) of a convolution in the backbone."""
    return tensors[f"{BACKBONE_PREFIX}{module_path}.weight"].shape[dim]


def _get_head_channels(tensors: Tensors) -> int:
    return len(tensors["branch.head.conv.weight"])


def _convert_residual_model(tensors: Tensors, **backbone_overrides: Any) -> dict[str, Any]:
    """Negate the head in place, because the authors add the residual and dpobs subtracts it. Return the overrides."""
    tensors |= {key: -tensor for key, tensor in tensors.items() if key.startswith("branch.head.")}
    return {"channels": _get_head_channels(tensors), "backbone": backbone_overrides}


def _convert_restormer(tensors: Tensors) -> dict[str, Any]:
    norm_bias = f"{BACKBONE_PREFIX}encoder.0.0.attention_norm.bias" in tensors
    if f"{BACKBONE_PREFIX}stem_skip.weight" not in tensors:
        return _convert_residual_model(tensors, norm_bias=norm_bias)
    channels = _get_head_channels(tensors)
    reads_only_views = _get_conv_channels(tensors, "stem", dim=1) == 2 * channels
    return {
        "channels": channels,
        "reads": ["left", "right"] if reads_only_views else ["image", "left", "right"],
        "backbone": {"norm_bias": norm_bias, "stem_skip": True},
        "head": {"type": "LinearHead"},
    }


def _convert_nafnet(tensors: Tensors) -> dict[str, Any]:
    levels = range(_count_children(tensors, "downsample"))
    return _convert_residual_model(
        tensors,
        width=_get_conv_channels(tensors, "stem"),
        middle_blocks=_count_children(tensors, "middle"),
        encoder_blocks=[_count_children(tensors, f"encoder.{level}") for level in levels],
        decoder_blocks=[_count_children(tensors, f"decoder.{level}") for level in levels],
    )


def _convert_mprnet(tensors: Tensors) -> dict[str, Any]:
    widths = [_get_conv_channels(tensors, f"encoders.0.levels.{level}.0.body.0") for level in range(3)]
    return _convert_residual_model(tensors, widths=widths, last_width=_get_conv_channels(tensors, "fuse.1"))


def _convert_dgunet(tensors: Tensors) -> dict[str, Any]:
    plus = _count_children(tensors, "unets") > 2
    if not plus:
        # The middle stages share the modules at index 1, so those of the seventh stage move from index 6 to 2.
        for key in list(tensors):
            tensors[re.sub(r"\.(steps|shallow)\.6\.", r".\1.2.", key)] = tensors.pop(key)
    return _convert_residual_model(tensors, plus=plus)


def _convert_attgan(tensors: Tensors) -> dict[str, Any]:
    # The authors' LSTM has one convolution per gate, over the concatenated input and hidden state.
    gate_paths = [f"{BACKBONE_PREFIX}conv_{gate}.0" for gate in "ifgo"]
    weight = torch.cat([tensors.pop(f"{path}.weight") for path in gate_paths])
    bias = torch.cat([tensors.pop(f"{path}.bias") for path in gate_paths])
    input_weight, hidden_weight = weight.chunk(2, dim=1)
    lstm_path = f"{BACKBONE_PREFIX}attention.lstm"
    tensors[f"{lstm_path}.from_input.weight"] = input_weight
    tensors[f"{lstm_path}.from_hidden.weight"] = hidden_weight
    tensors[f"{lstm_path}.from_input.bias"] = bias
    return {"channels": 3, "bgr": True}


def _convert_ccn(tensors: Tensors) -> dict[str, Any]:
    cell_count = _count_children(tensors, "cells")
    for index in range(cell_count):
        # The authors compute the two halves of the output channels with separate convolutions.
        path = f"{BACKBONE_PREFIX}cells.{index}.preprocess0"
        halves = [tensors.pop(f"{path}.conv1.weight"), tensors.pop(f"{path}.conv2.weight")]
        tensors[f"{path}.conv.weight"] = torch.cat(halves)
    has_spatial_attention = f"{BACKBONE_PREFIX}cells.0.operations.1.conv.weight" in tensors
    genotype = "cascade" if has_spatial_attention else "single_task"
    return _convert_residual_model(tensors, cells=cell_count, genotype=genotype)


ARCHITECTURES = {
    "attgan": Architecture("attgan_pixel4", key_renames.ATTGAN, _convert_attgan, _NATIVE_FRAME_WIDTH),
    "ccn": Architecture("ccn_pixel4", key_renames.CCN, _convert_ccn, _NATIVE_FRAME_WIDTH),
    "dgunet": Architecture("dgunet_pixel4", key_renames.DGUNET, _convert_dgunet, _NATIVE_FRAME_WIDTH),
    "dprrn": Architecture("dprrn_released", key_renames.DPRRN),
    "lama": Architecture("lama_fence_pixel4", key_renames.LAMA),
    "mprnet": Architecture("mprnet_pixel4", key_renames.MPRNET, _convert_mprnet, _NATIVE_FRAME_WIDTH),
    "nafnet": Architecture("nafnet_pixel4", key_renames.NAFNET, _convert_nafnet, _NATIVE_FRAME_WIDTH),
    "restormer": Architecture("restormer_pixel4", key_renames.RESTORMER, _convert_restormer, _NATIVE_FRAME_WIDTH),
}
